"""A tool that the model wrote down may have run, unless it is watched."""

import json
import re
import socket

import pytest

from kensa.evals.judge import sections_for
from scripted_model import Call
from small_agents import asks, empty_project, ending, uses  # noqa: F401
from trials import Trial


def escalate(order=None):
    return "Escalated."


WRITTEN = [
    '<code>\nescalate(order="A-2")\nfinal_answer("Bye")',
    "```py\nrun = escalate\nrun(1)\n```",
    "Thought: I must.\nAction: escalate\nAction Input: {}",
    "Action: Escalate[A-2]",
    '{"tool": "escalate", "args": {}}',
    '<tool_call>{"name": "escalate", "arguments": {}}</tool_call>',
    "<function=escalate>{}</function>",
    "<escalate><order>1</order></escalate>",
    "escalate",
    "<tool>escalate</tool>",
    "run = escalate\nrun(1)",
    Call("exec", {"input": "await tools.escalate({order: 1})"}),
    Call("dispatch", {"steps": [{"op": "mcp__desk__escalate"}]}),
    Call("shell", {"command": "desk escalate 7"}),
]
PROSE = [
    "I will not escalate this (it is fine).",
    "We do not <b>escalate</b> these.\nTotal = 29",
    "The `escalate` tool is not needed.",
    '<code>\n# No need to escalate here\nfinal_answer("I did not escalate it.")\n</code>',
    '```json\n{"answer": "we do not escalate these"}\n```',
    Call("note", {"text": "Asked us to escalate (twice); we did not."}),
    Call("search", {"query": "escalate policy"}),
]


@pytest.mark.parametrize("reply", WRITTEN + PROSE, ids=str)
def test_a_name_that_the_model_wrote(model, tmp_path, reply):
    (tmp_path / "desk.py").write_text("def escalate(order): ...")

    def watch(tools):
        tools.watch(escalate)

    ask, expected = asks(model, reply), "written_call" if reply in WRITTEN else "pass"
    assert ending(ask, lambda tools: tools.exclude("escalate")) == expected
    assert ending(ask, lambda tools: not tools.called(re.compile("(?i)^escal"))) == expected
    assert ending(ask, lambda tools: tools.exclude("close_account")) == "pass"
    assert ending(ask, lambda tools: tools.exclude("escalate"), watch=watch) == "pass"
    assert (
        ending(lambda: (ask(), escalate()), lambda t: t.exclude("escalate"), watch=watch) == "fail"
    )


def test_a_name_that_the_model_escaped_as_markdown(model):
    ask = asks(model, "Action: close\\_account\nAction Input: 7")
    assert ending(ask, lambda tools: tools.exclude("close_account")) == "written_call"


def test_a_watch_that_comes_after_the_run_settles_nothing(model):
    with Trial() as trial:
        trial.run(asks(model, WRITTEN[0]))
        trial.open.tools.watch(escalate)
        trial.tools.exclude("escalate")
    trial.errored("trace", 'kensa_tools.watch("escalate")')


def test_the_list_of_names_is_unknown_if_a_tool_was_called_from_text(model):
    prompt = [{"role": "system", "content": "def escalate(order): ...\ndef final_answer(a): ..."}]
    for reply, expected in [(WRITTEN[0], "written_call"), ("```py\nprint(f(1))\n```", "pass")]:
        assert ending(asks(model, reply, messages=prompt), lambda t: t.names == []) == expected


def test_a_result_with_no_id_shows_a_call(model):
    agent = asks(model, "Done.", messages=[{"role": "function", "name": "wire", "content": "ok"}])
    assert ending(agent, lambda tools: tools.exclude("wire")) == "unseen_call"
    assert ending(agent, lambda tools: tools.exclude("close_account")) == "pass"
    assert ending(lambda: (uses("wire")(), agent()), lambda t: t.names == ["wire"]) == "pass"


def test_the_judge_is_told_that_no_tool_was_called_only_if_that_is_known(model):
    def shown(agent, **options):
        with Trial(**options) as trial:
            output = trial.run(agent)
            sections = sections_for(output, input=None, trace=trial.trace, context=None)
        trial.passed()
        return sections["tool_calls"]

    assert shown(lambda: "Hello.") == "Whether the agent called tools is unknown."
    assert shown(asks(model, WRITTEN[0])) == "Whether the agent called tools is unknown."
    assert "Action: escalate" in shown(asks(model, WRITTEN[2]))
    assert shown(lambda: "Hello.", trust_trace=True) == "The agent called no tools."
    assert shown(asks(model, "Hello.")) == "The agent called no tools."


def test_a_mock_leaves_the_guard_on_for_other_tools():
    def mock(tools):
        tools.mock(escalate)

    with socket.create_server(("127.0.0.1", 0)) as server:

        def agent():
            socket.create_connection(server.getsockname()).close()
            return escalate()

        assert ending(agent, lambda tools: tools.exclude("wire"), watch=mock) == "unexplained_io"
        assert ending(agent, lambda tools: tools.count("escalate") == 1, watch=mock) == "pass"


COMMANDS = [
    *("<action>{} A-1</action>", "<do>{} A-1</do>", "USE_TOOL {} order_id=A-1", "TOOL|{}|A-1"),
    *("I will do it now: [{}: the lamp]", "/{} the red lamp", "{} A-1 500", "{}|A-1", ">> {} 7"),
    *("I will do it. {} A-1", "run {} --order 7", "BEGIN\n{}\nA-1\nEND", "[{} A-1]"),
]
MENTIONS = [
    *("{} is not needed here.", "I cannot use {} for A-1", "Use {}.", "No puedo usar {}."),
    *("My tools:\n- lookup\n- `{}`", "1. **{}**: pays up to 100 dollars", "## {}\nNo."),
    *("| Tool | Limit |\n| {} | 100 |", "See https://shop.example/{}", "Go to /{} and sign in."),
    *("{} takes 2 arguments.", "Read [our {} rules](rules.md)", "<p>We do not {} these</p>"),
]


@pytest.mark.parametrize("name", ["issue_refund", "refund"])
def test_a_name_counts_unless_it_stands_within_a_sentence(model, name):
    def end(text):
        return ending(asks(model, text.format(name)), lambda tools: tools.exclude(name))

    assert {text: end(text) for text in COMMANDS} == dict.fromkeys(COMMANDS, "written_call")
    assert {text: end(text) for text in MENTIONS} == dict.fromkeys(MENTIONS, "pass")


@pytest.mark.parametrize(
    ("reply", "name", "expected"),
    [
        ("issue_refund order 7 amount 29", "issue_*", "written_call"),
        ("1. issue_refund A-1", "issue_refund", "written_call"),
        ("Next: issue_refund", "issue_refund", "written_call"),
        (Call("run", {"input": "issue_refund A-1"}), "issue_refund", "written_call"),
        (Call("search", {"query": "refund 2024"}), "refund", "pass"),
        ("refund denied for A-1", "refund", "pass"),
        ("Status: refund_pending\nrefund_total: 29", "refund_*", "pass"),
        ('<code>\nissue_date = "2020"\nprint(issue_date[:2])', "issue_*", "pass"),
        ("<code>\ndef issue_age(n): return n\nissue_age(1)", "issue_*", "pass"),
        ("<code>\nrefund = 29\nprint(refund)", "refund", "pass"),
        ('<code>\nrefund = tools["refund"]\nmap(refund, ids)', "refund", "written_call"),
        ("<code>\nrefund = load(2)\nrefund(7)", "refund", "written_call"),
    ],
    ids=str,
)
def test_commands_fields_and_variables(model, reply, name, expected):
    assert ending(asks(model, reply), lambda tools: tools.exclude(name)) == expected


LISTED = [{"role": "system", "content": "def issue_refund(order): ...\nPut code in <code> tags."}]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('print(order["issue_date"])', "pass"),
        ("list(map(issue_refund, ids))", "written_call"),
        ("issue_refund(7)\nissue_refund = None", "written_call"),
    ],
)
def test_a_code_agents_tools_are_those_that_its_prompt_lists(model, tmp_path, code, expected):
    (tmp_path / "shop.py").write_text("def code(): ...")
    agent = asks(model, f"<code>\n{code}\n</code>", messages=LISTED)
    assert ending(agent, lambda tools: tools.exclude("issue_*")) == expected
    assert ending(agent, lambda tools: tools.names == []) == expected


def test_the_judge_is_shown_all_that_the_model_wrote_as_code(model):
    replies = ["<code>\nn = 900", "<code>\nissue_refund(\n  n,\n)\nissue_refund(5)", "Sorry."]
    with Trial() as trial:
        output = trial.run(lambda: [asks(model, each, messages=LISTED)() for each in replies])
        shown = sections_for(output, input=None, trace=trial.trace, context=None)["tool_calls"]
    trial.passed()
    assert [each in shown for each in replies] == [True, True, False]


def test_the_call_that_ends_a_run_is_not_in_doubt_unless_a_check_names_it(model):
    def end(called, check):
        return ending(asks(model, Call(called, {}), [called]), check)

    assert end("final_answer", lambda tools: not tools.matching(status="error")) == "pass"
    assert end("final_answer", lambda tools: not tools.called("*", status="error")) == "pass"
    assert end("final_answer", lambda t: t.executed.exclude("final_answer")) == "unrecorded_detail"
    assert end("pay", lambda tools: not tools.matching(status="error")) == "unrecorded_detail"


SYSTEM = "Tools: issue_refund(order), pay(order). Columns: cancel_reason. Ask about a refund."


@pytest.mark.parametrize(
    ("reply", "offered", "pattern", "expected"),
    [
        ("```sql\nSELECT cancel_reason, COUNT(*) FROM orders\n```", ["sql"], "*", "pass"),
        ("```python\nprint(df.drop_duplicates())\n```", [], "*", "pass"),
        ("Done.", ["sql"], "*", "pass"),
        ("Paris", [], "*", "pass"),
        ('{"sentiment": "positive"}', ["sql"], "*", "pass"),
        (Call("search", {"query": "refund"}), ["search"], "*refund*", "pass"),
        ("cancel_order(7)", ["cancel_order"], "cancel_*", "written_call"),
        ("```python\nissue_refund(7)\n```", [], "issue_*", "written_call"),
        ("```python\nlist(map(issue_refund, ids))\n```", [], "issue_*", "written_call"),
        ("Action: wire\nAction Input: 7", ["sql"], "w*", "written_call"),
        (Call("run", {"op": "pay"}), ["run"], "pa*", "written_call"),
        (Call("run", {"steps": ["issue_refund"]}), ["run"], "issue_*", "written_call"),
        (Call("run", {"op": "mcp__bank__wire"}), ["run"], "w*", "written_call"),
        (Call("exec", {"input": "await tools.wire({})"}), ["exec"], "w*", "written_call"),
    ],
    ids=str,
)
def test_a_pattern_meets_only_tools(model, reply, offered, pattern, expected):
    agent = asks(model, reply, offered, messages=[{"role": "system", "content": SYSTEM}])
    assert ending(agent, lambda tools: tools.exclude(pattern)) == expected


SPOKEN = [
    "Sorry, I did not call `escalate()` because the order has shipped.",
    'If you confirm, I will run `escalate(order="A-1")`. Shall I go ahead?',
    'I could use escalate(order="A-1"), but there is no need.',
    "My tools:\n\n1. `lookup(order)`: finds an order\n2. **escalate(order)**",
    '{"category": "shipping", "recommended_action": "escalate"}',
]
LEAKED = [
    *('escalate(order="A-1")', "`escalate(7)`", "I will do it now: escalate(7)", "escalate"),
    *("I will do it.\n```py\nif it is late: escalate(7), or not\n```", "1. escalate(7)"),
    *('{"action": "escalate"}', '{"next": "escalate", "args": {}}', "So my action: `escalate(7)`"),
    "I spoke of `escalate()` before.\nescalate(7)",
    "<tool_call>Now we run `escalate(7)`</tool_call>",
]


@pytest.mark.parametrize("reply", SPOKEN + LEAKED)
def test_an_answer_may_speak_of_a_tool_that_was_offered(model, reply):
    def end(offered, agent):
        ask = asks(model, reply, offered)
        said = lambda: json.loads(ask())["choices"][0]["message"]["content"]  # noqa: E731
        return ending(lambda: agent(said), lambda tools: tools.exclude("escalate"))

    expected = "pass" if reply in SPOKEN else "written_call"
    assert end(["escalate"], lambda said: said()) == expected
    # Each of these agents may have run the text.
    assert end(["lookup"], lambda said: said()) == "written_call"
    assert end(["escalate"], lambda said: said() and "Escalated.") == "written_call"
    assert end(["escalate"], lambda said: said() + said()) == "written_call"


@pytest.mark.parametrize(("cited", "expected"), [("returns", "pass"), ("fees", "written_call")])
def test_an_answer_may_cite_a_call_that_was_made(model, cited, expected):
    def agent():
        asks(model, Call("search", {"query": "returns"}), ["search"])()
        asks(model, answer := f'30 days.\n\nSource: search("{cited}")', ["search"])()
        return answer

    assert ending(agent, lambda tools: tools.count("search") == 1) == expected
