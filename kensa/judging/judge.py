"""`judge()`: asks a model whether an output meets criteria, and tells the trial what came of it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kensa.authoring.discarding import is_discarded
from kensa.authoring.trial import OpenTrial, current_trial
from kensa.core.errors import JudgeError, UsageError
from kensa.core.settings import load_settings
from kensa.core.text import clip, count
from kensa.judging.client import Answer
from kensa.judging.decision import Decision, decide
from kensa.judging.showing import refuse_unread, sections_for
from kensa.records.settings import Settings
from kensa.records.trial import Fault, Judgement

# A result file keeps this much of each text, for every judge call of every trial.
MAX_STORED_CHARS = 2000
MAX_STORED_QUOTES = 10


@dataclass(frozen=True, kw_only=True)
class JudgeResult:
    """What the judge decided. Its truth value is `passed`."""

    passed: bool
    reasoning: str = ""
    evidence: list[str] = field(default_factory=list)
    """The judge's quotes that were found in what it was shown."""
    provider: str | None = None
    model: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    error: str | None = None
    """Why the judge could not decide. `passed` is then false."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def require(self) -> Callable[[], None]:
        """`require()` asserts that the output passed."""
        return _Requirement(self)


@dataclass(frozen=True)
class _Requirement:
    """A plain method would pass if it were asserted without its brackets."""

    result: JudgeResult

    def __call__(self) -> None:
        __tracebackhide__ = True
        if self.result.error is not None:
            raise JudgeError(self.result.error)
        if not self.result.passed:
            raise AssertionError(self.result.reasoning or "The judge failed the output.")

    def __bool__(self) -> bool:
        raise UsageError("require was never called. Write result.require(), with no assert.")


def judge(
    output: Any,
    criteria: str,
    *,
    input: Any = None,
    trace: Any = None,
    context: Any = None,
    model: str | None = None,
) -> JudgeResult:
    """Ask a model whether `output` meets `criteria`.

    The judge also sees `input`, `context` and the tool calls of `trace`, if given. If it cannot
    decide, the trial is a `judge` error, whatever the test goes on to assert.
    """
    __tracebackhide__ = True
    if not isinstance(criteria, str) or not criteria.strip():
        raise UsageError(
            f"judge() needs its criteria as text, not {criteria!r:.60}. "
            'Write judge(output, "Promises no refund.").'
        )
    refuse_unread(output=output, input=input, context=context)
    trial = current_trial()
    settings = trial.settings if trial else load_settings()
    result, remedy = _forced(settings), None
    if result is None:
        try:
            shown = sections_for(output, input=input, trace=trace, context=context)
            decision = decide(criteria, shown, settings, model)
        except JudgeError as error:
            decision = Decision(answer=Answer(error=str(error)))
        result, remedy = _result_of(decision), decision.answer.remedy
    if trial:
        _record(trial, criteria, result)
        if result.error is not None:
            trial.blame(Fault(kind="judge", message=result.error, remedy=remedy))
        elif not result.passed and is_discarded(sys._getframe(1)):
            trial.warn(
                f"The judge failed {clip(criteria, 120)!r}, and nothing uses that answer. "
                "Write judge(...).require()."
            )
    return result


def _forced(settings: Settings) -> JudgeResult | None:
    if settings.no_judge:
        forced_by, outcome = "--no-judge", "pass"
    elif settings.judge_result:
        forced_by, outcome = f"KENSA_JUDGE_RESULT={settings.judge_result}", settings.judge_result
    else:
        return None
    reasoning = f"{forced_by}: no judge was asked."
    return JudgeResult(
        passed=outcome == "pass",
        reasoning=reasoning,
        metadata={"forced_by": forced_by},
        error=reasoning if outcome == "error" else None,
    )


def _result_of(decision: Decision) -> JudgeResult:
    answer = decision.answer
    error = answer.error and f"The judge could not decide. {answer.error}"
    return JudgeResult(
        passed=decision.passed is True,
        reasoning=error or decision.reasoning,
        evidence=decision.evidence,
        provider=answer.chosen.provider if answer.chosen else None,
        model=answer.chosen.model if answer.chosen else None,
        metadata={
            "attempts": answer.attempts,
            "input_tokens": answer.usage.input_tokens if answer.usage else None,
            "output_tokens": answer.usage.output_tokens if answer.usage else None,
            "dropped_evidence": decision.invented,
        },
        error=error,
    )


def _record(trial: OpenTrial, criteria: str, result: JudgeResult) -> None:
    quotes = result.evidence[:MAX_STORED_QUOTES]
    trial.add_judgement(
        Judgement(
            criteria=clip(criteria, MAX_STORED_CHARS),
            passed=result.passed,
            reasoning=clip(result.reasoning, MAX_STORED_CHARS),
            evidence=[clip(quote, MAX_STORED_CHARS // MAX_STORED_QUOTES) for quote in quotes],
            model=result.model,
            error=result.error,
            forced_by=result.metadata.get("forced_by"),
        )
    )
    if invented := result.metadata.get("dropped_evidence"):
        trial.warn(
            f"The judge gave {count(len(invented), 'quote')} not found in what it was shown, such "
            f"as {clip(invented[0], 120)!r}. Kensa dropped that evidence; check the verdict."
        )
