"""What a cache, and a trial of `kensa blame`, serve and what they send."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from kensa.capture.roles import acting_as
from scripted_model import Reply
from trials import Trial, ask, in_turn

CACHE = {"on_miss": dict.fromkeys(("agent", "user", "judge"), "live")}


def sent(model, agent, recording, **options):
    model.log.clear()
    with Trial(recording=recording, **options) as trial:
        trial.run(agent)
    trial.passed()
    return sorted(entry.request.user_text for entry in model.log)


def recorded(agent):
    with Trial(allow_provider_errors=True) as trial:
        trial.run(agent)
    return trial.recording


def asking(model, texts, **options):
    return lambda: [ask(model.client(**options), text) for text in texts]


def test_a_cache_is_live_from_the_first_change_but_the_judges_is_its_own(model):
    def agent(texts, criteria):
        with acting_as("judge"):
            ask(model.client(), criteria)
        asking(model, texts)()

    recording = recorded(lambda: agent("abc", "j"))
    assert sent(model, lambda: agent("axc", "j"), recording, serving=CACHE) == ["c", "x"]
    assert sent(model, lambda: agent("abc", "k"), recording, serving=CACHE) == ["k"]


@pytest.mark.parametrize(
    "failure",
    [Reply(status=500), Reply(drop_connection=True), Reply(raw_body=b"<html>Bad gateway</html>")],
)
def test_a_cache_never_serves_a_providers_error(model, failure):
    model.script = in_turn(failure, Reply("Hello."))
    recording = recorded(asking(model, "a"))
    assert sent(model, asking(model, "a"), recording, serving=CACHE) == ["a"]


def test_a_cache_serves_the_reply_that_followed_a_retry(model):
    model.script = in_turn(Reply(status=429, headers={"retry-after-ms": "1"}), Reply("Hello."))
    recording = recorded(asking(model, "a", max_retries=1))
    assert sent(model, asking(model, "a"), recording, serving=CACHE) == []


def test_a_cache_serves_no_reply_whose_ignored_value_is_too_short_to_replace(model):
    model.script = lambda request: f"You said {request.user_text[-1]}."
    recording = recorded(asking(model, ["id 3"]))
    options = {"serving": CACHE, "settings": {"replay_ignore": [r"id \d"]}}
    assert sent(model, asking(model, ["id 4"]), recording, **options) == ["id 4"]


def test_kept_replies_are_served_in_whatever_order_parallel_calls_come(model):
    recording = recorded(asking(model, "abcd"))
    keep = {"keep": 2}

    def at_once():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda text: ask(model.client(), text), "dcba"))

    assert sent(model, at_once, recording, serving=keep) == ["c", "d"]
    assert sent(model, asking(model, "cxab"), recording, serving=keep) == ["c", "x"]
    model.log.clear()
    with Trial(recording=recording, serving=keep) as trial:
        trial.run(asking(model, "ax"))
    trial.errored("replay", "differs")
    assert (model.log, type(trial.error)) == ([], openai.BadRequestError)


def test_equal_requests_get_their_replies_in_the_order_of_sending(model):
    model.script = in_turn(Reply("First."), Reply("Second."))
    first, second = recorded(asking(model, "aa"))
    said = []
    with Trial(recording=[second, first]) as replay:  # As if the second had ended first.
        replay.run(lambda: said.extend(asking(model, "aa")()))
    assert [each.choices[0].message.content for each in said] == ["First.", "Second."]


def test_a_cache_is_live_for_another_api_version_or_order_of_an_answers_fields(model):
    def agent(version="1", fields=("why", "verdict")):
        schema = {"type": "object", "properties": {name: {} for name in fields}}
        form = {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}
        client = model.client(default_query={"api-version": version})
        return lambda: ask(client, "a", response_format=form)

    recording = recorded(agent())
    changes = [agent(), agent("2"), agent(fields=("verdict", "why"))]
    assert [sent(model, each, recording, serving=CACHE) for each in changes] == [[], ["a"], ["a"]]
