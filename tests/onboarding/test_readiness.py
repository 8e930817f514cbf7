"""Many harnesses are tried in one real run, and each is judged on its own two trials."""

import msgspec
import pytest

from idea_folder import kensa_in
from kensa.onboarding.readiness import diagnose
from kensa.records.run import Run
from projects import Project

EXPECTED = {
    "constant": "stub",
    "constant_object": "stub",
    "constant_with_a_timestamp": "stub",
    "constant_after_io": "stub",
    "echo": "stub",
    "echo_dressed_up": "stub",
    "echo_in_an_object": "stub",
    "echo_after_io": "stub",
    "echo_cut_short_after_io": "stub",
    "reversal": "unverified",
    "random_text": "unverified",
    "only_a_span": "unverified",
    "model": "ready",
    "model_with_one_answer": "ready",
    "tool": "ready",
    "remote": "ready",
    "remote_that_quotes": "ready",
    "raises": "broken",
    "returns_nothing": "broken",
    "returns_a_stream": "broken",
    "skips": "broken",
}
HARNESSES = """
    import subprocess, time, uuid
    import kensa, pytest

    def io(answer):
        subprocess.run(["true"])
        return answer

    def reply(case):
        return "I track orders." if "Hello" in case.input else "Your order number."

    call_model = kensa.record_llm_call(model="m", input_tokens=1, output_tokens=1)
    HARNESSES = dict(
        constant=lambda case: "ok",
        constant_object=lambda case: {"answer": "ok"},
        constant_with_a_timestamp=lambda case: f"ok at {time.time_ns()}",
        constant_after_io=lambda case: io("ok"),
        echo=lambda case: case.input,
        echo_dressed_up=lambda case: f"You said: {case.input.upper()!r}.",
        echo_in_an_object=lambda case: {"input": case.input, "output": case.input},
        echo_after_io=lambda case: io(f"Echo: {case.input}"),
        echo_cut_short_after_io=lambda case: io(f"Re: {case.input[:20]}..."),
        reversal=lambda case: case.input[::-1],
        random_text=lambda case: uuid.uuid4().hex,
        only_a_span=kensa.record_span("agent")(reply),
        model=call_model(reply),
        model_with_one_answer=call_model(lambda case: "ok"),
        tool=kensa.record_tool_call("lookup")(reply),
        remote=lambda case: io(reply(case)),
        remote_that_quotes=lambda case: io([case.input, reply(case)]),
        raises=lambda case: 1 / 0,
        returns_nothing=lambda case: None,
        returns_a_stream=lambda case: (word for word in case.input),
        skips=lambda case: pytest.skip("later"),
    )

    @pytest.fixture(params=HARNESSES)
    def kensa_run(request):
        return HARNESSES[request.param]
"""


@pytest.fixture(scope="module")
def diagnoses(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("harnesses"))
    project.write("tests/evals/conftest.py", HARNESSES)
    kensa_in(project, "init")
    run = msgspec.convert(project.kensa("eval", "--json").json, Run)
    trials = {}
    for case in run.cases:
        trials.setdefault(case.params, []).extend(case.trials)
    return {name: diagnose(each) for name, each in trials.items()}


def test_each_harness_is_judged_by_what_happened(diagnoses):
    assert {name: each.status for name, each in diagnoses.items()} == EXPECTED


def test_each_problem_has_its_cause_and_a_cure(diagnoses):
    assert {name for name, each in diagnoses.items() if not each.cure} == {"model", "tool"}
    assert "the same answer, 'ok'" in diagnoses["constant"].message
    assert "echoes its input" in diagnoses["echo"].message
    assert "ZeroDivisionError" in diagnoses["raises"].message
    assert "stream" in diagnoses["returns_a_stream"].message
