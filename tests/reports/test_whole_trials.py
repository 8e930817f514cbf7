import shutil

import pytest

from kensa.records.settings import Settings
from kensa.records.span import Span
from kensa.traces.steps import steps_of
from kensa.traces.totals import Totals
from scripted_model import Reply
from trials import APIS, Trial, ask, model, served, tool_loop  # noqa: F401


def sent(steps):
    return [
        ([(each.role, each.tool or each.text) for each in step.sent], step.offered_tools)
        for step in steps
        if step.kind == "model"
    ]


@pytest.mark.parametrize("api", APIS)
def test_each_request_keeps_only_what_it_adds(model, api):  # noqa: F811
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(api), api, run_tool=lambda *_: "ok"))
    assert sent(trial.evidence.steps) == [
        ([("user", "Refund order 7")], ["lookup", "refund"]),
        ([("tool", "lookup")], None),
        ([("tool", "refund")], None),
    ]


def test_a_conversation_may_begin_earlier_and_change_its_system_prompt(model):  # noqa: F811
    def agent():
        for system, texts in [("Sell.", "abc"), ("Sell.", "abcde"), ("Refund.", "abcdefg")]:
            said = [("system", system), *zip(["user", "assistant"] * 4, texts, strict=False)]
            ask(model.client(), messages=[{"role": role, "content": text} for role, text in said])

    model.script = lambda request: Reply("Yes.")
    with Trial() as trial:
        trial.run(agent)
    assert [messages for messages, _ in sent(trial.evidence.steps)] == [
        [("system", "Sell."), ("user", "a"), ("assistant", "b"), ("user", "c")],
        [("user", "e")],
        [("system", "Refund."), ("user", "g")],
    ]


def test_history_that_an_instrumentor_repeats_is_kept_once():
    def span(number, system, *texts):
        roles = zip(["user", "assistant"] * 3, texts, strict=False)
        messages = [{"role": role, "content": text} for role, text in [("system", system), *roles]]
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}
        times = {"start_ns": number * 10, "end_ns": number * 10 + 5}
        return Span(trace_id="t", span_id=str(number), name="chat", attributes=attributes, **times)

    spans = [span(1, "Sell.", *"a"), span(2, "Sell.", *"abc"), span(3, "Refund.", *"abcde")]
    assert [messages for messages, _ in sent(steps_of(Totals(spans, Settings()), [])[0])] == [
        [("system", "Sell."), ("user", "a")],
        [("user", "c")],
        [("system", "Refund."), ("user", "e")],
    ]


def test_a_long_trial_is_shown_whole_from_its_log_and_in_brief_without(project, model):  # noqa: F811
    project.evals(f"""
        import httpx

        def agent(case):
            system = "Be brief. " * 500 + "MID " + "Go. " * 999
            read = {{"name": "read", "description": "Reads."}}
            body = {{"model": "gpt-4o-mini", "messages": [{{"role": "system", "content": system}}]}}
            body["tools"] = [{{"type": "function", "function": read}}]
            with httpx.Client(headers={{"authorization": "Bearer none"}}, trust_env=False) as http:
                http.post("{model.url}/v1/chat/completions", json=body)
            for n in range(400):
                result = "x" * 99 + f"{{n}}!"
                try:
                    with record_tool_call("read", arguments={{"page": n}}, result=result):
                        assert n != 250, "torn page"
                except AssertionError:
                    pass
            return "Done."

        @cases("long")
        def test_it(case, kensa_run):
            case.run(kensa_run)
    """)
    assert project.evaluate("--html-report", "page.html").code == 0
    whole = project.kensa("show", "--trial", "1", env={"COLUMNS": "200"}).out
    for text in ("MID", '"description": "Reads."', "x200!", "AssertionError: torn page"):
        assert text in whole
    assert (
        whole.index("input")
        < whole.index("sent system")
        < whole.index("x399!")
        < whole.index("Done.")
    )
    assert "did not fit" not in whole
    assert "x200!" in (project.path / "page.html").read_text()

    shutil.rmtree(project.path / ".kensa/traces")
    brief = project.kensa("show", "--trial", "1").out
    for text in ("Be brief.", '{"page": 200}', "failed", "shown in brief"):
        assert text in brief
