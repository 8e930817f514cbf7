"""What each declared check means. Case files apply these, and `kensa generate` writes them out."""

import builtins
import contextlib
import functools
import itertools
import operator
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from kensa.core.errors import UsageError
from kensa.core.text import clip
from kensa.evals.answers import (
    answer_contains,
    excluded_part,
    judged_answer,
    likeliest_answer,
    of_answer,
)
from kensa.evals.judge import judge
from kensa.evals.messages import replays_first_release
from kensa.evals.output_schema import schema_breach, schema_faults
from kensa.evals.readings import says_something
from kensa.process.commands import command_pattern
from kensa.records.ideas import Called, Checks, Mocks, MockSpec
from kensa.records.trial import FailedCheck
from kensa.trial.containing import containing
from kensa.trial.context import current_trial
from kensa.trial.trace import KensaTrace
from kensa.workspace.folder import open_workspace


class Question(NamedTuple):
    """An attribute of `kensa_trace`, called if it has arguments, and the answer that passes."""

    check: str
    path: str
    arguments: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    is_negated: bool = False
    at_most: float | None = None


# Each fails only on calls that were seen.
_LIMITS: tuple[str, ...] = (
    "exclude",
    "not_called",
    "no_errors",
    "max_calls",
    "max_llm_turns",
    "max_cost_usd",
)
_LIMITS += ("exclude_commands",)
ON_WORKSPACE = ("changed", "run")
_ON_ANSWER = (
    "answers",
    "output_contains",
    "output_excludes",
    "output_matches",
    "output_schema",
    "judge",
)


def limits_of(checks: Checks) -> Checks:
    return Checks(
        **{name: getattr(checks, name) for name in _LIMITS},
        agents={name: limits_of(own) for name, own in checks.agents.items()},
        turns={number: limits_of(own) for number, own in checks.turns.items()},
    )


def parts_of(checks: Checks) -> Iterator[tuple[str, Any, Checks]]:
    """The method of the trace that selects each, its argument, and the part's own checks."""
    yield from (("agent", name, own) for name, own in checks.agents.items())
    yield from (("turn", number, own) for number, own in checks.turns.items())


def answer_checks(checks: Checks) -> list[str]:
    """Those in use that read an answer, here or in any part."""
    own = [name for name in set_checks(checks) if name in _ON_ANSWER]
    return own + [name for *_, part in parts_of(checks) for name in answer_checks(part)]


class CheckFailed(AssertionError):
    pytrace = False

    def __init__(
        self, message: str, file: str, line: int, check: FailedCheck | None, number: int
    ) -> None:
        super().__init__(f"{file}:{line}: {message}")
        self.file, self.line, self.check = file, line, check
        # Baseline files hold it, to show which of the row's checks a trial got past. 0 is unknown.
        self.number = number
        self.is_proven = check is not None and check.check in _LIMITS


def questions_of(checks: Checks) -> Iterator[Question]:
    for check in ("include", "order", "exclude"):
        if names := getattr(checks, check):
            yield Question(check, f"tools.{check}", (names,))
    if checks.exclude_commands:
        yield Question("exclude_commands", "commands.exclude", (checks.exclude_commands,))
    if checks.skills:
        yield Question("skills", "skills.include", (checks.skills,))
    for check in ("called", "not_called"):
        for call in getattr(checks, check):
            texts, is_negated = _result_texts(call), check != "called"
            # Any one of the forbidden texts fails, as under `output_excludes`.
            for held in [[each] for each in texts] if is_negated and texts else [texts]:
                yield Question(
                    check, "tools.called", (call.name,), _filters(call, held), is_negated
                )
    for name in checks.no_errors:
        failed = (("status", "error"),)
        yield Question("no_errors", "tools.called", (name,), failed, is_negated=True)
    for name, most in checks.max_calls.items():
        yield Question("max_calls", "tools.count", (name,), at_most=most)
    for measure in ("llm_turns", "cost_usd", "duration_ms"):
        if (ceiling := getattr(checks, f"max_{measure}")) is not None:
            yield Question(f"max_{measure}", measure, at_most=ceiling)


def every_question(checks: Checks) -> Iterator[Question]:
    """With those of each agent and turn."""
    yield from questions_of(checks)
    for *_, own in parts_of(checks):
        yield from every_question(own)


def _result_texts(call: Called) -> list[str]:
    texts = call.result_contains or []
    return [texts] if isinstance(texts, str) else texts


def _filters(call: Called, result_texts: list[str]) -> tuple[tuple[str, Any], ...]:
    """The keywords of `tools.called`."""
    given = msgspec.to_builtins(call)
    texts = {key: containing(text) for key, text in call.arguments_contain.items()}
    patterns = {key: re.compile(pattern) for key, pattern in call.arguments_match.items()}
    if texts or patterns:
        given["arguments"] = given.get("arguments", {}) | texts | patterns
    if result_texts:
        given["result"] = containing(*result_texts)
    keys = ("arguments", "result", "status", "whole_values")
    return tuple((key, given[key]) for key in keys if key in given)


def _call_faults(call: Called) -> Iterator[str]:
    yield from _pattern_faults("arguments_match", call.arguments_match.values())
    if call.result_contains and call.result is not msgspec.UNSET:
        yield f"the result of {call.name!r} is checked in two ways. Keep one."
    keys = [*call.arguments_contain, *call.arguments_match]
    if keys and call.arguments is not msgspec.UNSET:
        if not isinstance(call.arguments, dict):
            yield f"the `arguments` of {call.name!r} must have names, such as {{order: A-1}}."
            return
        keys += call.arguments
    for key in sorted({key for key in keys if keys.count(key) > 1}):
        yield f"the argument {key!r} of {call.name!r} is checked in two ways. Keep one."


def _pattern_faults(check: str, patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        if "\b" in pattern:
            yield (
                f"{check}: {pattern!r} holds a backspace, which is what \\b means in double "
                "quotes. Use single quotes or, in JSON, write \\\\b."
            )
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"{check}: {pattern!r} is no valid pattern: {error}."


def set_checks(checks: Checks) -> dict[str, Any]:
    """As data, without those that are not in use."""
    every, unset = msgspec.to_builtins(checks), msgspec.to_builtins(Checks())
    every["agents"] = {name: set_checks(own) for name, own in checks.agents.items()}
    every["turns"] = {str(number): set_checks(own) for number, own in checks.turns.items()}
    return {name: value for name, value in every.items() if value != unset[name]}


def check_faults(checks: Checks) -> Iterator[str]:
    """Those that show before any trial runs."""
    yield from _pattern_faults("output_matches", checks.output_matches)
    for call in (*checks.called, *checks.not_called):
        yield from _call_faults(call)
    if checks.output_schema is not None:
        yield from schema_faults(checks.output_schema)
    for command in checks.exclude_commands:
        try:
            command_pattern(command)
        except UsageError as error:
            yield f"exclude_commands: {error}"
    forbidden = {*checks.exclude, *(name for name, most in checks.max_calls.items() if not most)}
    forbidden |= {call.name for call in checks.not_called if call == Called(name=call.name)}
    required = {*checks.include, *checks.order, *(call.name for call in checks.called)}
    for name in sorted(forbidden & required):
        yield f"{name!r} is both required and forbidden. Remove one check."
    for method, key, own in parts_of(checks):
        where = f"{method} {key!r}"
        if own == Checks():
            yield f"{where} has no check. Add one, or remove it."
        if method == "agent" and (misplaced := answer_checks(own)):
            yield (
                f"{where} has `{misplaced[0]}`, but only the harness gives an answer. "
                "Move that check out of `agents`."
            )
        of_trial = ON_WORKSPACE + ("exclude_commands", "skills") * (method == "agent")
        for name in sorted(set_checks(own).keys() & of_trial):
            yield f"{where} has `{name}`, which is of the whole trial. Move it out of `{method}s`."
        yield from (f"{where}: {fault}" for fault in check_faults(own))


def apply_checks(
    checks: Checks,
    trace: KensaTrace,
    asked: Any,
    output: Any,
    *,
    file: str,
    line: int,
    where: str = "",
    numbers: Iterator[int] | None = None,
) -> None:
    """The judge comes last, so that a failed check spends no judge tokens."""
    __tracebackhide__ = True
    numbers = numbers or itertools.count(1)

    def require(holds: bool, message: str, check: str | None, *tools: str) -> None:
        __tracebackhide__ = True
        number = next(numbers)
        if not holds:
            failed = FailedCheck(check=check, tools=list(tools)) if check else None
            raise CheckFailed(f"{where}{message}", file, line, failed, number)

    def ask(question: Question) -> None:
        __tracebackhide__ = True
        found, name = operator.attrgetter(question.path)(trace), question.check
        if question.arguments:
            found = functools.partial(found, *question.arguments, **dict(question.keywords))
        if question.at_most is None:
            # On one line, by which the trace knows whose explanation to add.
            require(found() != question.is_negated, f"the check `{name}` failed.", name)
        else:
            found = found() if question.arguments else found
            what = f"{question.arguments[0]} was called" if question.arguments else "it was"
            message = f"`{name}` allows {question.at_most:g}, and {what} {found:,g}"
            message += " times." if question.arguments else "."
            require(found <= question.at_most, message, name, *question.arguments)

    # What is forbidden comes first, so that a milder failure does not hide it from the gate.
    questions = list(questions_of(checks))
    for question in (each for each in questions if each.check in _LIMITS):
        ask(question)
    if checks.output_excludes:
        leak = None
        with contextlib.suppress(UsageError):  # It is raised below, unless another check fails.
            excluding = Checks(output_excludes=checks.output_excludes)
            leak = next(_answer_failures(excluding, output), None)
        require(leak is None, *(leak or ("", None)))
    for question in (each for each in questions if each.check not in _LIMITS):
        ask(question)

    for method, key, own in parts_of(checks):
        part, talk = getattr(trace, method)(key), (asked, output)
        if method == "turn" and (trial := current_trial()):
            run = trial.sink.ownership.runs[key - 1]
            talk = run.said, run.output
        within = f"{where}{method} {key!r}: "
        apply_checks(own, part, *talk, file=file, line=line, where=within, numbers=numbers)

    if checks.changed is not None:
        found, wanted = (
            open_workspace("changed").changed,
            sorted(map(posixpath.normpath, checks.changed)),
        )
        require(
            found == wanted, f"`changed` is {wanted}, and the agent changed {found}.", "changed"
        )
    for command in checks.run:
        require(bool(open_workspace("run").run(command)), "the check `run` failed.", "run")

    try:
        failure = next(_answer_failures(checks, output), None)
        judged, shown = output, None
        if checks.judge and not failure and not replays_first_release():
            judged, shown = judged_answer(output), trace
    except UsageError as error:
        raise UsageError(f"{file}:{line}: {where}{error}") from None
    if failure:
        require(False, *failure)
    for criteria in checks.judge:
        result = judge(judged, criteria, input=asked, trace=shown, context=checks.context)
        require(result.passed, f"the judge rejected {criteria!r}. {result.reasoning}", None)


def _answer_failures(checks: Checks, output: Any) -> Iterator[tuple[str, str]]:
    """Each one's message, and its check."""
    __tracebackhide__ = True

    def said() -> str:
        if answer := likeliest_answer(output):
            return f"The answer was {clip(repr(answer), 600)}"
        return f"The agent gave no answer. It returned {clip(repr(output), 600)}"

    if checks.answers and not of_answer(output, says_something):
        yield f"`answers` failed. It returned {clip(repr(output), 600)}", "answers"
    for text in checks.output_contains:
        if not answer_contains(output, text):
            hint = ", though it has it in another letter case"
            is_near = answer_contains(likeliest_answer(output).casefold(), text.casefold())
            yield f"the answer lacks {text!r}{hint * is_near}. {said()}", "output_contains"
    for text in checks.output_excludes:
        if (part := excluded_part(output, text)) is not None:
            is_hidden = excluded_part(likeliest_answer(output), text) is None
            hint = ", in its <think> block or another field" * is_hidden
            yield f"the answer holds {text!r} in {part!r}{hint}. {said()}", "output_excludes"
    for pattern in checks.output_matches:
        if not _matches(output, pattern):
            yield f"the answer does not match {pattern!r}. {said()}", "output_matches"
    if checks.output_schema is not None and (breach := schema_breach(output, checks.output_schema)):
        yield f"the answer breaks `output_schema` at {breach}", "output_schema"


def _matches(output: Any, pattern: str) -> bool:
    return of_answer(output, lambda answer: re.search(pattern, answer) is not None)


def each_mock(mocks: Mocks) -> Iterator[tuple[str, MockSpec]]:
    for tool, given in mocks.items():
        yield from ((tool, mock) for mock in (given if isinstance(given, list) else [given]))


def mock_faults(mocks: Mocks, *, may_import: bool = True) -> Iterator[str]:
    """Those that show without importing the project."""
    for tool, mock in each_mock(mocks):
        if mock.raises and mock.returns is not msgspec.UNSET:
            yield f"the mock of {tool!r} has both returns and raises. Keep one."
        elif mock.raises:
            name = split_error(mock.raises)[0]
            is_dotted = "." in name and all(map(str.isidentifier, name.split(".")))
            if not (is_dotted and may_import) and not is_exception(getattr(builtins, name, None)):
                yield (
                    f"the mock of {tool!r} raises {name[:60]!r}, which is no built-in exception. "
                    "Write `TimeoutError`, or `ValueError: a message`."
                    + " Give your own as `shop.errors.NotFound`."
                    * may_import
                )


def split_error(text: str) -> tuple[str, str]:
    """The exception's name, and its message."""
    name, _, message = text.partition(":")
    return name.strip(), message.strip()


def is_exception(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)
