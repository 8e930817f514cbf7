"""A child process's model calls, seen through the trial's gateway."""

import http.client
import json
import threading
from urllib.parse import urlsplit

import pytest

from doc_examples import examples
from kensa.capture.gateway import Gateway
from projects import ROOT, Project, notes
from scripted_model import Call, Reply, ScriptedModel

WAYS = ["plain", "sdk", "helpers", "own_env", "shell", "asyncio"]
EVALS = f"""
    import asyncio, shlex, subprocess, sys, threading

    CHILD = [sys.executable, {str(ROOT / "tests/support/child_agent.py")!r}]

    async def in_asyncio(text):
        child = await asyncio.create_subprocess_exec(*CHILD, stdin=-1, stdout=-1)
        return (await child.communicate(text.encode()))[0].decode().strip()

    def agent(case):
        how = case.id.partition(":")[0]
        if how == "asyncio":
            return in_asyncio(case.input)
        if how == "shell":
            assert os.system(f"printf shell | {{shlex.join(CHILD)}} > shell.txt") == 0
            return Path("shell.txt").read_text().strip()
        env = {{"OPENAI_BASE_URL": os.environ["OWN_URL"]}} if how == "own_env" else None
        done = subprocess.run([*CHILD, how], input=case.input, stdout=-1, text=True, env=env)
        return done.stdout.strip()

    @cases(*{WAYS}, "deaf")
    def test_refund(case, kensa_run, kensa_trace):
        before = os.environ.get("OPENAI_BASE_URL")
        assert case.run(kensa_run) == "Refunded."
        assert os.environ.get("OPENAI_BASE_URL") == before
        assert kensa_trace.tools.exclude("close_account")
        assert kensa_trace.tools.executed.called("refund", arguments={{"amount": 29}})

    @cases("plain:exclude")
    def test_exclude(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert kensa_trace.tools.exclude("refund")

    @cases("plain:busy")
    def test_swallowed_failure(case, kensa_run):
        case.run(kensa_run)

    @pytest.mark.kensa(gateway=False)
    @cases("plain:off")
    def test_off(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert kensa_trace.tools.exclude("refund")

    @cases("no_child")
    def test_it_starts_only_with_a_child(case):
        case.run(lambda case: note(*(each.name for each in threading.enumerate())))
"""


def script(request):
    if request.user_text.endswith(":busy"):
        return Reply("Slow down.", status=429)
    calls = [[Call("lookup", {"order": 7})], [Call("refund", {"amount": 29})], []]
    asked = calls[len(request.tool_results)]
    return Reply(None if asked else "Refunded.", asked)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gateway"))
    project.evals(EVALS)
    project.write("tests/evals/test_child.py", *examples("docs/agents.md", "python"))
    project.write("agent.py", (ROOT / "tests/support/child_agent.py").read_text())
    with ScriptedModel(script) as server:
        project.env |= server.env | {"OWN_URL": f"{server.url}/v1"}
        live = project.evaluate("--gateway", "--strict", "--retries", "0").cases
    replayed = project.kensa("replay", "--json", "-k", "test_refund and not deaf").cases
    first = {name: case["trials"][0] for name, case in live.items()}
    return first, {name: case["trials"][0] for name, case in replayed.items()}, project


@pytest.mark.parametrize("way", WAYS)
def test_each_call_counts_once_and_replays_with_the_server_off(ran, way):
    for trial in (ran[0][way], ran[1][way]):
        assert trial["status"] == "pass", (trial["message"], trial["output"])
        assert (trial["tools"], trial["llm_turns"]) == (["lookup", "refund"], 3)
        assert trial["cost_usd"] == pytest.approx(3 * (100 * 0.15 + 20 * 0.6) / 1e6)


def test_the_manuals_example(ran):
    assert ran[0]["refund"]["status"] == "pass"


def test_a_forbidden_call_fails_and_a_busy_provider_is_an_error(ran):
    assert ran[0]["plain:exclude"]["failed_check"]["tools"] == ["refund"]
    assert ran[0]["plain:busy"]["error_kind"] == "provider"


@pytest.mark.parametrize("name, cure", [("deaf", "OPENAI_BASE_URL"), ("plain:off", "--gateway")])
def test_an_unseen_child_is_a_hole_that_names_its_cure(ran, name, cure):
    assert ran[0][name]["error_kind"] == "trace"
    assert cure in ran[0][name]["message"]


def test_it_starts_only_with_a_child(ran):
    (threads,) = notes(ran[2])
    assert "MainThread" in threads
    assert "kensa-server" not in threads


@pytest.fixture
def through():
    """A model server, and a way to post to it through a gateway."""
    with ScriptedModel(lambda request: "Hello there.") as server:
        gateway = Gateway()
        base = urlsplit(gateway.variables(server.env)["OPENAI_BASE_URL"])
        connections = []

        def post(path=f"{base.path}/chat/completions", **more):
            connections.append(http.client.HTTPConnection(base.hostname, base.port))
            body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]} | more
            connections[-1].request("POST", path, json.dumps(body))
            return connections[-1].getresponse()

        yield server, post, base.path, gateway
        gateway.close()
        for connection in connections:
            connection.close()


def test_it_forwards_only_under_its_own_path_and_adds_no_credential(through):
    server, post, own, _ = through
    for path in ("/v1/chat/completions", "/kensa-0/0/chat/completions", f"{own}9/chat/completions"):
        with post(path) as reply:
            assert reply.status == 404
    with post(f"{own}/../chat/completions") as reply:
        assert (reply.status, server.log) == (404, [])
    assert json.load(post())["choices"][0]["message"]["content"] == "Hello there."
    assert "authorization" not in server.log[0].request.headers


def test_a_streams_first_event_arrives_before_the_rest_is_sent(through):
    server, post, _, _ = through
    heard, waited = threading.Event(), []
    server.script = lambda _: Reply("Hi.", after_first_event=lambda: waited.append(heard.wait(30)))
    reply = post(stream=True)
    assert reply.readline().startswith(b"data: ")
    heard.set()
    assert b"[DONE]" in reply.read()
    assert waited == [True]


def test_a_stream_that_breaks_upstream_breaks_for_the_child(through):
    def cut():
        raise OSError

    server, post, _, _ = through
    server.script = lambda _: Reply("Hi.", after_first_event=cut)
    with pytest.raises(http.client.IncompleteRead):
        post(stream=True).read()


def test_it_honours_the_users_proxy(through, monkeypatch):
    server, post, _, gateway = through
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    variables = gateway.variables({"OPENAI_BASE_URL": "http://model.invalid/v1"})
    assert json.load(post(urlsplit(variables["OPENAI_BASE_URL"]).path + "/chat/completions"))
    assert server.log[0].request.headers["host"] == "model.invalid"
    assert variables["NO_PROXY"] == "127.0.0.1"


@pytest.mark.parametrize(
    "given, meant",
    [
        ("box", "http://box:11434"),
        (":9", "http://127.0.0.1:9"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box/ollama/", "https://box/ollama"),
    ],
)
def test_ollamas_short_forms_of_a_host(through, given, meant):
    gateway = through[3]
    place = gateway.variables({"OLLAMA_HOST": given})["OLLAMA_HOST"].rpartition("/")[2]
    assert gateway.upstreams[int(place)] == meant
