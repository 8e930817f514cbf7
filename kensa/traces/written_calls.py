"""Finds the names that a model wrote where an agent could run them: in code, or as a call.

Code agents, ReAct prompts and dispatching tools take their calls from text, so no API shows them.
"""

import enum
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kensa.core.text import clip
from kensa.traces.calls import Calls, ModelCall, ToolCall
from kensa.traces.dialects.values import as_dict, parsed
from kensa.traces.tool_calls import spelling
from kensa.traces.tool_names import MAX_NAME_CHARS
from kensa.traces.written_commands import NAME, commands_in, is_identifier, without_mentions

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
_PART = re.compile(rf"{_BLOCK.pattern}|(?P<line>(?:(?!```|~~~|<\w+>)[^\n])+)", re.DOTALL)
_LABELLED = re.compile(rf"(?<!\w){_LABEL}[*\"']{{0,2}} ?[:=]")
_FIELD = re.compile(rf'"(\w+)": ?"({NAME})"')
_TOOL_KEY = re.compile(rf"{_LABEL}|\w*(?:tool|function)\w*|name|op(?:eration)?|method", re.I)
_ARGUMENTS_KEY = re.compile(r'"\w*(?:arg(?:ument)?s|param(?:eter)?s|input)":')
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


def find_written(calls: Calls, spoken: Mapping[str, set[str]]) -> list[Written]:
    """Each name once for each reply or call that holds it.

    `spoken` has the tools that a reply may speak of in the shape of a call, by its first span's id.
    """
    texts = (_unspoken(turn, spoken.get(turn.span_ids[0]), calls) for turn in calls.turns)
    sources: list[tuple[Any, int, ToolCall | None]] = [
        *((text, t.end_ns or t.start_ns, None) for text, t in zip(texts, calls.turns, strict=True)),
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


def _unspoken(turn: ModelCall, names: set[str] | None, calls: Calls) -> str | None:
    """The reply without what only speaks of these tools. Blocks of code stay as they are."""
    if not (names and turn.text):
        return turn.text

    def was_made(name: str, text: str) -> bool:
        made = (c for c in calls.tools if c.name == name and c.start_ns <= turn.start_ns)
        return any(all(str(v) in text for v in as_dict(c.arguments).values()) for c in made)

    def kept(part: re.Match[str]) -> str:
        if part["line"] is None or _LABELLED.search(part[0]):
            return part[0]
        return without_mentions(part[0], names, was_made)

    def kept_field(field: re.Match[str]) -> str:
        is_data = field[2] in names and not _TOOL_KEY.fullmatch(field[1])
        return f'"{field[1]}": ""' if is_data else field[0]

    text = _PART.sub(kept, turn.text)
    return text if _ARGUMENTS_KEY.search(text) else _FIELD.sub(kept_field, text)


def is_under_tool_key(name: str, arguments: Any) -> bool:
    """Whether a dispatcher would take it for the tool to run, as in `{"op": "refund"}`."""
    fields = _FIELD.findall(spelling(arguments) or "")
    return any(value == name and _TOOL_KEY.fullmatch(key) for key, value in fields)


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
