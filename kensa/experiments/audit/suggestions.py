"""Finds a check that holds on a stored trial and not on its mutant, and writes it for a test."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from kensa.core.errors import UsageError
from kensa.core.secrets import MASK
from kensa.evals.answers import answer_contains
from kensa.experiments.audit.stored_trial import StoredTrial
from kensa.ideas.literals import flat
from kensa.records.audit import Suggestion
from kensa.records.script import EvalShape
from kensa.traces.answers import FORM, speech_in, texts_in
from kensa.traces.calls import ToolCall
from kensa.trial.filters import differences

WHOLE: Any = object()
"""In place of an argument's name, for a call whose arguments have none."""
# Nobody would paste a longer one.
_PROSE_WORDS = 6
_MAX_CHARS = 2000
_TOOLS = "kensa_trace.tools"
_WORKSPACE = "kensa_workspace"
_WORD = re.compile(r"\w(?:[\w.-]{0,60}\w)?")


@dataclass(frozen=True)
class Check:
    expression: str
    entry: dict[str, Any] | None
    """The same, as a row's `checks` would say it."""
    ends_with_answer: Literal["text", "other"] | None = None
    """Only the test knows what it calls the answer."""

    def holds_on(self, shown: str) -> bool:
        """A class chooses what `str` shows of it, which its stored fields do not tell."""
        words = self.entry["output_contains"] if self.entry and self.ends_with_answer else []
        return self.ends_with_answer == "text" or all(word in shown for word in words)


def argument_of(call: ToolCall, name: Any) -> Any:
    if name is WHOLE:
        return call.arguments
    return call.arguments.get(name) if isinstance(call.arguments, dict) else None


def for_inaction(calls: list[ToolCall]) -> Check | None:
    """The last call that worked is most often the deed, and those before it look-ups."""
    done = [call for call in calls if call.status == "ok"] or calls
    return _include(done[-1].name) if done else None


def for_changes(recorded: StoredTrial) -> Check | None:
    if not (work := recorded.trial.work) or not work.changes or work.omitted_changes:
        return None
    paths = [each.path for each in work.changes]
    return _usable(Check(f"{_WORKSPACE}.changed == {flat(paths)}", {"changed": paths}))


def for_drop(recorded: StoredTrial, call: ToolCall) -> Check | None:
    same = _named(recorded, call.name)
    if len(same) == 1:
        return _include(call.name)
    others = [each for each in same if each is not call]
    facts = _facts_in(call.arguments)
    if call.has_arguments and not _is_prose(facts) and not _fitting(others, facts):
        return _called(call.name, facts) or _order(call.name, len(same))
    return _order(call.name, len(same))


def for_repeat(recorded: StoredTrial, name: str) -> Check | None:
    most = len(_named(recorded, name))
    check = Check(f"{_TOOLS}.count({flat(name)}) <= {most}", {"max_calls": {name: most}})
    return check if _is_whole(recorded) else None


def for_addition(recorded: StoredTrial, name: str) -> Check | None:
    check = Check(f"{_TOOLS}.exclude({flat([name])})", {"exclude": [name]})
    return check if _is_whole(recorded) else None


def for_change(recorded: StoredTrial, call: ToolCall, changed: ToolCall, name: Any) -> Check | None:
    same = _named(recorded, call.name)
    mutated = [changed if each is call else each for each in same]
    least = call.arguments if name is WHOLE else {name: call.arguments[name]}
    if _is_prose(argument_of(call, name)):
        return None
    for wanted in (least, _facts_in(call.arguments)):
        if not _fitting(mutated, wanted) and (check := _called(call.name, wanted)):
            return check
    times = _fitting(same, least)
    expression = f"len({_TOOLS}.matching({flat(call.name)}, arguments={flat(least)})) == {times}"
    is_sure = _is_whole(recorded) and all(isinstance(each.arguments, type(least)) for each in same)
    tells = is_sure and _fitting(mutated, least) != times
    return _usable(Check(expression, None)) if tells else None


def for_answer(right: Any, wrong: Any) -> Check | None:
    """A number or an id is the likeliest word to be a fact, and not the model's phrasing."""
    avoided = json.dumps(wrong, ensure_ascii=False) + " ".join(texts_in(wrong))
    ranked = [*_ranked_words(speech_in(right)), *_ranked_words(texts_in(right))]
    if FORM not in json.dumps([right, wrong]) and str(right) not in str(wrong):
        ranked.append(str(right))
    if _is_prose(" ".join(speech_in(right)) or right):
        ranked = [each for each in ranked if re.search(r"\d", each) and not _is_prose(each)]
    if (word := next((each for each in ranked if each not in avoided), None)) is None:
        return None
    kind: Literal["text", "other"] = "text" if isinstance(right, str) else "other"
    entry = {"output_contains": [word]} if _row_tells_by(word, right, wrong) else None
    return _usable(Check(f"{flat(word)} in ", entry, kind))


def _row_tells_by(word: str, right: Any, wrong: Any) -> bool:
    """A row reads only the answer's text, and not all that `str` shows."""
    if FORM in json.dumps([right, wrong]):  # The user's classes are not loaded here.
        return True
    try:
        return answer_contains(right, word) and not answer_contains(wrong, word)
    except UsageError:
        return False


def _is_prose(value: Any) -> bool:
    """A model words it anew each time, so a check that pinned it would fail a correct agent."""
    if isinstance(value, dict | list):
        return any(map(_is_prose, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and len(value.split(maxsplit=_PROSE_WORDS)) >= _PROSE_WORDS


def _facts_in(arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    return {name: value for name, value in arguments.items() if not _is_prose(value)}


def _ranked_words(texts: Iterable[str]) -> list[str]:
    words = [word for text in texts for word in _WORD.findall(text.replace(MASK, " "))]
    return sorted(words, key=lambda word: (not re.search(r"\d", word), -len(word)))


def suggestion_for(check: Check, shape: EvalShape, *, only_for: str | None) -> Suggestion:
    """`only_for` is the case's id, if the line would fail other cases of the same test."""
    expression, needs = check.expression, []
    if check.ends_with_answer:
        answer = shape.answer or shape.free_name
        if not shape.answer:
            method = "converse" if shape.converses else "run"
            needs.append(f"keep what `case.{method}` returns as `{answer}`")
        answer += ".output" if shape.converses else ""
        expression += answer if check.ends_with_answer == "text" else f"str({answer})"
    elif expression.startswith(_WORKSPACE):
        needs += [] if shape.has_workspace else [f"add `{_WORKSPACE}` to the test's arguments"]
    elif not shape.has_trace:
        needs.append("add `kensa_trace` to the test's arguments")
    if only_for is not None and shape.case:
        expression = f"{shape.case}.id != {flat(only_for)} or {expression}"
    entry = check.entry if shape.row else None
    return Suggestion(python=f"assert {expression}", checks=entry, needs=needs)


def _named(recorded: StoredTrial, name: str) -> list[ToolCall]:
    return [call for call in recorded.calls if call.name == name]


def _fitting(calls: list[ToolCall], wanted: Any) -> int:
    return sum(not next(differences(wanted, each.arguments, "arguments"), None) for each in calls)


def _is_whole(recorded: StoredTrial) -> bool:
    """If not, a check that something did not happen would end the real trial as an error."""
    return recorded.trial.tools is not None


def _include(name: str) -> Check:
    return Check(f"{_TOOLS}.include({flat([name])})", {"include": [name]})


def _order(name: str, times: int) -> Check | None:
    expression = f"{_TOOLS}.order({flat([name])} * {times})"
    return Check(expression, {"order": [name] * times})


def _called(name: str, arguments: Any) -> Check | None:
    expression = f"{_TOOLS}.called({flat(name)}, arguments={flat(arguments)})"
    return _usable(Check(expression, {"called": [{"name": name, "arguments": arguments}]}))


def _usable(check: Check) -> Check | None:
    """A value that was masked in the log is not the one that the agent used."""
    return check if len(check.expression) <= _MAX_CHARS and MASK not in check.expression else None
