"""Finds the names that a model wrote where an agent could run them: in code, or as a call.

Code agents, ReAct prompts and dispatching tools take their calls from text, so no API shows them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kensa.core.text import clip
from kensa.traces.calls import Calls, ToolCall
from kensa.traces.dialects.values import parsed
from kensa.traces.tool_names import MAX_NAME_CHARS

_NAME = r"[^\W\d](?:[\w.-]{0,198}\w)?"
_LABEL = r"(?i:action|(?:tool|function)(?:[ _]?(?:name|call))?|call|command|invoke|use[ _]tool)"
# Each names a tool outright, whatever tools the agent is known to have.
_DECLARED = re.compile(
    "|".join(
        (
            r"^[ \t*#>-]{0,8}Action(?: ?\d+)?\**:[ \t*`\"']{0,8}(\w[\w .-]{0,80}?)[ \t*`\"']{0,8}"
            r"\r?\n\s{0,8}\**Action(?: ?\d+)? Input",
            rf"<(?:function|tool)[=:]({_NAME})",
            rf"<(?:invoke|tool|function|tool_call|tool_use) name=[\"']({_NAME})",
            rf"(?:\[TOOL_CALLS\] ?|\bto=functions\.)({_NAME})",
        )
    ),
    re.MULTILINE,
)
_SHAPED = re.compile(
    "|".join(
        (
            rf"(?<![\w-])({_NAME})(?:\((?!e?s\))|\[|[\"']?:? ?\{{| \(\w+ ?=| \([\"'{{])",
            rf"(?<!\w){_LABEL}(?: ?\d+)?[*\"']{{0,2}} ?[:=][\s*`\"'\[]{{0,8}}({_NAME})",
            rf"\b(?:CALL|TOOL|ACTION|RUN|USE) ({_NAME})",
            rf"[\"']?\bname[\"']? ?[:=] ?[\"']({_NAME})[\"']",
            rf"(?:<(?:{_LABEL}|name)>\s{{0,20}}|\[\[)({_NAME})(?:\s{{0,20}}<|\]\])",
            rf"<({_NAME})(?:/?>| /| \w+=)",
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
_TOKEN = re.compile(rf"(?<!\w){_NAME}")
_MAX_QUOTE_CHARS = 200


@dataclass(frozen=True, slots=True)
class Written:
    name: str
    quote: str
    at_ns: int
    inside: ToolCall | None
    """The call whose arguments hold it. None in a reply's text."""
    is_shaped: bool
    """It stands where a call's name would, and not just somewhere in code."""
    is_declared: bool


def find_written(calls: Calls) -> list[Written]:
    """Each name once for each reply or call that holds it."""
    sources: list[tuple[Any, int, ToolCall | None]] = [
        *((turn.text, turn.end_ns or turn.start_ns, None) for turn in calls.turns),
        *((call.arguments, call.start_ns, call) for call in calls.tools),
    ]
    found: list[Written] = []
    for value, at_ns, inside in sources:
        best: dict[str, Written] = {}
        for name, quote, rank in _in_value(value):
            if name not in best or rank > best[name].is_shaped + best[name].is_declared:
                best[name] = Written(name, quote, at_ns, inside, rank > 0, rank > 1)
        found += best.values()
    return found


def writes_call(text: str) -> bool:
    """Whether a reply holds code, or something in the shape of a call."""
    return any(rank or name != text.strip() for name, _, rank in _in_value(text))


def _in_value(value: Any) -> Iterator[tuple[str, str, int]]:
    """Each name with its quote, and 0 if it is in code, 1 if shaped as a call, 2 if declared."""
    waiting = [(value, False)]
    while waiting:
        value, is_code = waiting.pop()
        if isinstance(value, dict):
            waiting += [(each, bool(_CODE_KEY.search(str(key)))) for key, each in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [(each, is_code) for each in value]
        elif isinstance(value, str):
            unescaped = value.replace("\\_", "_")  # Some models escape a name as Markdown.
            yield from _matches(_DECLARED, unescaped, 2)
            yield from _matches(_SHAPED, unescaped, 1)
            if isinstance(data := parsed(value), dict | list):
                waiting.append((data, is_code))
                continue
            if len(whole := value.strip()) <= MAX_NAME_CHARS:
                yield whole, whole, 0
            if is_code:
                yield from _in_code(value)
                continue
            yield from _in_code("\n".join(_STATEMENT.findall(value)))
            for block in _BLOCK.finditer(value):
                if isinstance(data := parsed(code := block[1] or block[3] or ""), dict | list):
                    waiting.append((data, False))
                else:
                    yield from _in_code(code)


def _in_code(code: str) -> Iterator[tuple[str, str, int]]:
    for token, quote, _ in _matches(_TOKEN, _SENTENCE.sub('""', code), 0):
        yield from ((name, quote, 0) for name in (token, *re.findall(r"\w+", token)))


def _matches(pattern: re.Pattern[str], text: str, rank: int) -> Iterator[tuple[str, str, int]]:
    seen = set()
    for found in pattern.finditer(text):
        if (name := found[found.lastindex or 0]) not in seen:
            seen.add(name)
            rest = text[found.start() : found.start() + 2 * _MAX_QUOTE_CHARS]
            yield name, clip(rest.partition("\n")[0].strip(), _MAX_QUOTE_CHARS), rank
