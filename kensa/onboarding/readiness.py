"""Judges from the smoke eval's trials whether the harness reached a real agent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kensa.core.text import clip
from kensa.onboarding.project import CONFTEST, SMOKE_EVAL
from kensa.records.project import Readiness
from kensa.records.trial import Trial

# An echo may be cut short.
_QUOTED_CHARS = 10
_CALL_THE_AGENT = f"Make kensa_run in {CONFTEST} call your agent with case.input."
_ASK_DIFFERENTLY = f"If it does, put two requests that your agent really handles in {SMOKE_EVAL}."
_RECORD_CALLS = (
    "If it is your real agent, wrap its model calls in kensa.record_llm_call or its tools in "
    "kensa.record_tool_call."
)


@dataclass(frozen=True)
class Diagnosis:
    status: Readiness
    message: str
    cure: str | None = None
    """Beside `ready`, something that is worth a look all the same."""


def diagnose(trials: Sequence[Trial]) -> Diagnosis:
    for trial in trials:
        if trial.status in {"error", "fail"}:
            return _broken(trial)
    ran = [trial for trial in trials if trial.status == "pass" and _said(trial, "input")]
    if not ran:
        return Diagnosis(
            "broken",
            "The smoke eval never called the harness.",
            f"{SMOKE_EVAL} must call case.run(kensa_run), and not be skipped.",
        )
    stubbed = _stubbed(ran)
    if any(step.kind == "model" and step.status == "ok" for trial in ran for step in trial.steps):
        return _ready("made model calls", stubbed)
    if any(step.kind == "tool" for trial in ran for step in trial.steps):
        return _ready("called tools", stubbed)
    if stubbed:
        message = f"The harness is a stub: it {stubbed}, and no model call or tool was seen."
        return Diagnosis("stub", message, f"{_CALL_THE_AGENT} {_ASK_DIFFERENTLY}")
    # Kensa leaves the turns unknown when the agent did I/O in which it saw no model call.
    if all(trial.llm_turns is None for trial in ran) and _inputs_differ(ran):
        return Diagnosis(
            "ready",
            "The harness reached something outside its process, which answered each input "
            "differently. No model call or tool was seen.",
            "Checks on the output work. For tools, turns and cost, set `gateway = true` for a "
            "child process, or `remote_agent` for a service that exports its spans to Kensa. Or "
            "report its calls with kensa.record_tool_call and kensa.record_llm_call.",
        )
    return Diagnosis(
        "unverified",
        "Nothing shows that the harness reached an agent: no model call or tool was seen.",
        f"{_CALL_THE_AGENT} {_RECORD_CALLS}",
    )


def _ready(evidence: str, stubbed: str | None) -> Diagnosis:
    message = f"The harness reached an agent that {evidence}."
    if stubbed:
        cure = "Check that the harness passes on case.input and returns the agent's answer."
        return Diagnosis("ready", f"{message} Yet it {stubbed}.", cure)
    return Diagnosis("ready", message)


def _broken(trial: Trial) -> Diagnosis:
    cures = {
        "provider": "Check the model API's key, address and quota.",
        "timeout": "See what the agent waits for, or raise KENSA_TRIAL_TIMEOUT.",
        "agent": f"Mend the agent, or how {CONFTEST} calls it. The inputs are in {SMOKE_EVAL}.",
    }
    cure = cures.get(trial.error_kind or "", f"Mend {CONFTEST}.")
    what = f"ended in an error ({trial.error_kind})" if trial.error_kind else "failed"
    return Diagnosis(
        "broken",
        f"The smoke eval {what}: {clip(trial.message or 'no message', 2000)}",
        f"{cure} `kensa eval {SMOKE_EVAL}` shows more.",
    )


def _stubbed(trials: Sequence[Trial]) -> str | None:
    answers = [_said(trial, "output") for trial in trials]
    if _inputs_differ(trials) and len(set(map(_words, answers))) == 1:
        return f"gave different inputs the same answer, {clip(answers[0], 80)!r}"
    pairs = [(_words(_said(each, "input")), _words(_said(each, "output"))) for each in trials]
    # An agent that returns the whole conversation quotes its input too, but adds words of its own.
    questions = " ".join(question for question, _ in pairs)
    own = {
        frozenset(word for word in answer.split() if word not in questions) for _, answer in pairs
    }
    quoted = all(question[:_QUOTED_CHARS] in answer for question, answer in pairs)
    return "echoes its input" if quoted and len(own) == 1 else None


def _inputs_differ(trials: Sequence[Trial]) -> bool:
    return len({_said(trial, "input") for trial in trials}) > 1


def _said(trial: Trial, kind: str) -> str:
    return "\n".join(step.text or "" for step in trial.steps if step.kind == kind)


def _words(text: str) -> str:
    """Without case, punctuation and numbers, in which an echo or a timestamp may differ."""
    return " ".join(re.findall(r"[^\W\d_]+", text.casefold()))
