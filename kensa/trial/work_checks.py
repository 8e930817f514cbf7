"""`kensa_trace.commands` and `kensa_trace.skills`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from kensa.core import clock
from kensa.core.errors import UsageError
from kensa.core.text import clip, one_line
from kensa.process.commands import CommandPattern, command_pattern
from kensa.records.trial import FailedCheck
from kensa.records.work import Command
from kensa.traces.tool_names import as_name
from kensa.trial.checks import CheckLog
from kensa.trial.scope import Scope
from kensa.trial.work import WorkLog

_SHOWN_COMMANDS = 8
_SHOWN_CHARS = 200

Wanted = str | re.Pattern[str]


class _Checks:
    _name: str

    def __init__(self, checks: CheckLog, work: WorkLog, scope: Scope) -> None:
        __tracebackhide__ = True
        if scope.agent is not None:
            raise UsageError(
                f"Nothing shows which agent's the {self._name} are. Leave out agent()."
            )
        self._checks, self._work, self._scope = checks, work, scope
        work.was_read = True

    def __repr__(self) -> str:
        return f"kensa_trace.{self._scope}{self._name}"

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        self._checks.refuse(
            "check_not_called",
            f"{self!r} is no check, and would always be true. Use {self!r}.include(...).",
        )

    def _answer(self, check: str, decisive: Sequence[str], explanation: str) -> bool:
        __tracebackhide__ = True
        failed = FailedCheck(check=f"{self._name}.{check}")
        return self._checks.answer(not decisive, failed, lambda: explanation)


class Commands(_Checks):
    """The programs that ran at the model's request. One that was denied counts as tried."""

    _name = "commands"

    @property
    def calls(self) -> list[Command]:
        __tracebackhide__ = True
        return self._checks.reading(self._all("calls"))

    def include(self, *commands: Wanted | Iterable[Wanted]) -> bool:
        __tracebackhide__ = True
        patterns, found = _patterns(commands), self._seen()
        missing = [repr(each.text) for each in patterns if not _matching(each, found)]
        if missing:
            self._all("include")
        said = f"Never ran: {', '.join(missing)}." if missing else "They all ran."
        return self._answer("include", missing, f"{said} {_listed('It ran', found)}")

    def exclude(self, *commands: Wanted | Iterable[Wanted]) -> bool:
        __tracebackhide__ = True
        patterns, found = _patterns(commands), self._seen()
        tried = self._work.not_installed(self._checks.snapshot())
        found += [each for each in self._in_scope(tried) if each not in found]
        ran = {one.text: calls for one in patterns if (calls := _matching(one, found))}
        if not ran:
            self._all("exclude")
        said = (_listed(f"{text!r} is forbidden, and it ran", calls) for text, calls in ran.items())
        return self._answer("exclude", list(ran), "\n".join(said) or "None of them ran.")

    def _seen(self) -> list[Command]:
        return self._in_scope(self._work.commands(self._checks.snapshot())[0])

    def _in_scope(self, found: list[Command]) -> list[Command]:
        return [each for each in found if self._scope.turn in (None, each.turn)]

    def _all(self, check: str) -> list[Command]:
        __tracebackhide__ = True
        snapshot, question = self._checks.snapshot(), f"{self._scope}commands.{check}"
        self._work.relied_ns = self._work.relied_ns or clock.now_ns()
        if self._work.is_logged and self._checks.sink.ownership.runs:
            self._checks.note_reliance(question)
        else:
            self._checks.rely_on(snapshot, "tools", question)
        if doubt := self._work.commands(snapshot)[1]:
            self._checks.refuse("unseen_command", f"{question} cannot be known. {doubt}")
        return self._seen()


class Skills(_Checks):
    """The workspace's skills whose body reached the model."""

    _name = "skills"

    @property
    def names(self) -> list[str]:
        __tracebackhide__ = True
        self._rely("names")
        return self._checks.reading(self._used())

    def include(self, *names: str | Iterable[str]) -> bool:
        __tracebackhide__ = True
        used = self._used()
        if missing := [each for each in self._known(names) if each not in used]:
            self._rely("include")
        said = f"Not used: {', '.join(missing)}. " if missing else ""
        return self._answer("include", missing, said + _skills_used(used))

    def exclude(self, *names: str | Iterable[str]) -> bool:
        __tracebackhide__ = True
        used = self._used()
        if not (found := [each for each in self._known(names) if each in used]):
            self._rely("exclude")
        said = f"Forbidden, and used: {', '.join(found)}." if found else _skills_used(used)
        return self._answer("exclude", found, said)

    def _used(self) -> list[str]:
        return self._work.used_skills(self._checks.snapshot(), self._scope.turn)

    def _known(self, given: Sequence[Any]) -> list[str]:
        __tracebackhide__ = True
        for name in (names := _flat(given)):
            if not isinstance(name, str) or name not in self._work.skills:
                known = ", ".join(map(repr, self._work.skills))
                cure = f"It has: {known}." if known else "Add it with kensa_workspace.add_skill."
                self._checks.refuse("unknown_skill", f"The workspace has no skill {name!r}. {cure}")
        return names

    def _rely(self, check: str) -> None:
        __tracebackhide__ = True
        snapshot, question = self._checks.snapshot(), f"{self._scope}skills.{check}"
        self._checks.rely_on(snapshot, "turns", question)
        sink = self._checks.sink
        is_unread = any(c.span_ids[0] not in sink.log.sent for c in snapshot.totals.calls.turns)
        if is_unread and not self._work.is_played:
            self._checks.refuse(
                "unread_request",
                f"{question} cannot be known. Kensa did not capture what a model was sent. "
                "If a child process calls the model, pass --gateway.",
            )


def _flat(given: Sequence[Any]) -> list[Any]:
    __tracebackhide__ = True
    lists = (each if isinstance(each, list | tuple | set | frozenset) else [each] for each in given)
    if not (found := [as_name(one) for each in lists for one in each]):
        raise UsageError("This check names nothing, and would always be true. Give it a name.")
    return found


def _patterns(given: Sequence[Any]) -> list[CommandPattern]:
    __tracebackhide__ = True
    return [command_pattern(each) for each in _flat(given)]


def _matching(pattern: CommandPattern, commands: list[Command]) -> list[Command]:
    return [each for each in commands if pattern.matches([each.program, *each.arguments])]


def _listed(lead: str, commands: list[Command]) -> str:
    lines = [
        f"  {one_line(clip(each.line, _SHOWN_CHARS))}{' (denied)' * each.is_denied}"
        for each in commands[:_SHOWN_COMMANDS]
    ]
    more = [f"  and {len(commands) - len(lines):,} more"] * (len(commands) > len(lines))
    return "\n".join([f"{lead}:", *lines, *more]) if commands else f"{lead} no program."


def _skills_used(used: list[str]) -> str:
    return f"The model read: {', '.join(used)}." if used else "No skill's body reached the model."
