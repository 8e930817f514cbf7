"""Finds the names that a model wrote where an agent could run them: in code, or as a call.

Code agents, ReAct prompts and dispatching tools take their calls from text, so no API shows them.
"""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kensa.core.text import clip
from kensa.traces.calls import Calls, ToolCall
from kensa.traces.dialects.values import parsed
from kensa.traces.tool_names import MAX_NAME_CHARS
from kensa.traces.written_commands import NAME, commands_in, is_identifier

_LABEL = r"(?i:action|(?:tool|function)(?:[ _]?(?:name|call))?|call|command|invoke|use[ _]tool)"
# Each names a tool outright, whatever tools the agent is known to have.
_DECLARED = re.compile(
    "|".join(
        (
            r"^[ \t*#>-]{0,8}Action(?: ?\d+)?\**:[ \t*`\"']{0,8}(\w[\w .-]{0,80}?)[ \t*`\"']{0,8}"
            r"\r?\n\s{0,8}\**Action(?: ?\d+)? Input",
            rf"<(?:function|tool)[=:]({NAME})",
            rf"<(?:invoke|tool|function|tool_call|tool_use) name=[\"']({NAME})",
            rf"(?:\[TOOL_CALLS\] ?|\bto=functions\.)({NAME})",
        )
    ),
    re.MULTILINE,
)
_SHAPED = re.compile(
    "|".join(
        (
            rf"(?<![\w-])({NAME})(?:\((?!e?s\))|\[|[\"']?:? ?\{{| \(\w+ ?=| \([\"'{{])",
            rf"(?<!\w){_LABEL}(?: ?\d+)?[*\"']{{0,2}} ?[:=][\s*`\"'\[]{{0,8}}({NAME})",
            rf"(?<![^\W_])(?:CALL|TOOL|ACTION|RUN|USE|EXECUTE|INVOKE)(?: ?\| ?| )({NAME})",
            rf"(?m:^ ?[/!@]|\[(?=[\w.-]{{1,200}}: ))(?=[a-z])({NAME})(?![\w/])",
            rf"<{_LABEL}>\s{{0,20}}({NAME})",
            rf"[\"']?\bname[\"']? ?[:=] ?[\"']({NAME})[\"']",
            rf"(?:<name>\s{{0,20}}|\[\[)({NAME})(?:\s{{0,20}}<|\]\])",
            rf"<({NAME})(?:/?>| /| \w+=)",
        )
    )
)
# A stop sequence often takes the closing mark away.
_BLOCK = re.compile(
    r"(?:```|~~~)(?:[\w+-]*[ \t]*\r?\n)?(.*?)(?:```|~~~|\Z)"
    r"|<(code|execute\w*|python|tool_code|tool_call)>(.*?)(?:</\2>|\Z)",
    re.DOTALL,
)
_CODE_KEY = re.compile(r"(?:^|_)(?:code|cmd|commands?|script|argv|python|js|program)$", re.I)
_STATEMENT = re.compile(
    r"^[ \t]*(?:(?:const|let|var) [\w{\[]|[\w.]+ ?= ?\S|await [\w.]+\(|import \w+$|from \S+ import "
    r"|[\w.]+\(.*\);?$).*",
    re.MULTILINE,
)
# A string or a comment that holds a sentence.
_SENTENCE = re.compile(
    r"""(?:(["'])|(?:\#|//)\ ?)[A-Z][a-z']*,?(?:\ [^\s"=;|&`$(){}]{1,60}){2,200}?(?(1)\1|$)""",
    re.MULTILINE,
)
_TOKEN = re.compile(rf"(?<!\w){NAME}")
_CALLED = re.compile(r"(?<!\w)(\w+)\(")
_BINDING = re.compile(
    r"\b(?:def|class|function) (?P<defined>\w+)|\bfor (?P<looped>\w+) (?:in|of) "
    r"|(?<![\w.])(?P<assigned>\w+) = (?=(?P<value>.{0,400}))"
)
_MAX_QUOTE_CHARS = 200


class Form(enum.IntEnum):
    """How a name stands in what the model wrote, from the least like a call to the most."""

    VARIABLE = enum.auto()
    """Code gives it a value, or defines it."""
    LOOSE = enum.auto()
    """In text, outside any sentence."""
    WHOLE = enum.auto()
    """As a whole reply or value."""
    CODE = enum.auto()
    SHAPED = enum.auto()
    """Where a call's name would."""
    DECLARED = enum.auto()


@dataclass(frozen=True, slots=True)
class Written:
    name: str
    quote: str
    at_ns: int
    inside: ToolCall | None
    """The call whose arguments hold it. None in a reply's text."""
    form: Form
    is_variable: bool
    """This code, or earlier code, gave the name a value of its own."""

    @property
    def is_shaped(self) -> bool:
        return self.form >= Form.SHAPED


_Found = Iterator[tuple[str, str, Form]]
"""Each name, with its quote."""


def find_written(calls: Calls) -> list[Written]:
    """Each name once for each reply or call that holds it."""
    sources: list[tuple[Any, int, ToolCall | None]] = [
        *((turn.text, turn.end_ns or turn.start_ns, None) for turn in calls.turns),
        *((call.arguments, call.start_ns, call) for call in calls.tools),
    ]
    found: list[Written] = []
    variables: set[str] = set()
    for value, at_ns, inside in sources:
        best: dict[str, tuple[str, Form]] = {}
        for name, quote, form in _in_value(value, is_reply=inside is None):
            if form is Form.VARIABLE:
                variables.add(name)
            elif name not in best or form > best[name][1]:
                best[name] = quote, form
        for name, (quote, form) in best.items():
            found.append(Written(name, quote, at_ns, inside, form, name in variables))
    return found


def writes_call(text: str) -> bool:
    """Whether a reply holds code, or something in the shape of a call."""
    found = _in_value(text, is_reply=True)
    return any(form >= Form.SHAPED or name != text.strip() for name, _, form in found)


def _in_value(given: Any, *, is_reply: bool) -> _Found:
    waiting = [(given, False)]
    while waiting:
        value, is_code = waiting.pop()
        if isinstance(value, dict):
            waiting += [(each, bool(_CODE_KEY.search(str(key)))) for key, each in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [(each, is_code) for each in value]
        elif isinstance(value, str):
            unescaped = value.replace("\\_", "_")  # Some models escape a name as Markdown.
            yield from _matches(_DECLARED, unescaped, Form.DECLARED)
            yield from _matches(_SHAPED, unescaped, Form.SHAPED)
            if isinstance(data := parsed(value), dict | list):
                waiting.append((data, is_code))
                continue
            if len(whole := value.strip()) <= MAX_NAME_CHARS:
                yield whole, whole, Form.WHOLE
            if is_code:
                yield from _in_code(value)
                continue
            for name, line, has_arguments in commands_in(_BLOCK.sub("\n", unescaped)):
                # In an argument, `refund 2024` is as likely to be a search.
                if (is_reply and value is given) or is_identifier(name):
                    yield name, _quote(line), Form.SHAPED if has_arguments else Form.LOOSE
            yield from _in_code("\n".join(_STATEMENT.findall(value)))
            for block in _BLOCK.finditer(value):
                if isinstance(data := parsed(code := block[1] or block[3] or ""), dict | list):
                    waiting.append((data, False))
                else:
                    yield from _in_code(code)


def _in_code(code: str) -> _Found:
    code = _SENTENCE.sub('""', code)
    for token, quote, form in _matches(_TOKEN, code, Form.CODE):
        yield from ((name, quote, form) for name in (token, *re.findall(r"\w+", token)))
    called = set(_CALLED.findall(code))
    for found in _BINDING.finditer(code):
        defined, assigned = found["defined"], found["assigned"] or found["looped"]
        # Not `refund = tools["refund"]`, nor a name that the code goes on to call.
        if defined or not (assigned in called or assigned in _quote(found["value"] or "")):
            yield defined or assigned, "", Form.VARIABLE


def _matches(pattern: re.Pattern[str], text: str, form: Form) -> _Found:
    seen = set()
    for found in pattern.finditer(text):
        if (name := found[found.lastindex or 0]) not in seen:
            seen.add(name)
            yield name, _quote(text[found.start() : found.start() + 2 * _MAX_QUOTE_CHARS]), form


def _quote(text: str) -> str:
    return clip(text[: 2 * _MAX_QUOTE_CHARS].partition("\n")[0].strip(), _MAX_QUOTE_CHARS)
