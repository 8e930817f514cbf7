"""Reads a tool's result as the model got it: the fields of a printed object, and signs of failure.

Most loops send the model the error that they catch.
"""

import ast
import contextlib
import datetime
import re
import warnings
from typing import Any

from kensa.core.jsonable import jsonable
from kensa.traces.dialects.tool_spans import read_arguments

_ERROR_FIELDS = frozenset(
    {
        "error",
        "errors",
        "errormessage",
        "errormsg",
        "errorcode",
        "exception",
        "traceback",
        "iserror",
    }
)
_NO_ERROR = ("none", "null", "false", "ok", "0")
_OPENS_WITH_ERROR = re.compile(
    r"""\W{0,4}(?:
        (?i:(?:tool[ _]?(?:call[ _]|execution[ _]|use[ _])?|fatal\ |internal\ |unexpected\ )?
            (?:error|exception)
            (?:\ ?[:(!\]>]|\ -|\.?\s*$|\.\ |\n|\ \d{3}\b
                |\ (?:while|when|in|during|from|code|occurred|\w+ing)\b(?!\ is\b)))
        |(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?:[:(]|\s*$)
        |Traceback\ \(most\ recent\ call\ last\)
        |An\ (?:unexpected\ )?(?:error|exception)\ (?:has\ )?occurred  # The OpenAI Agents SDK.
        |(?i:(?:the\ )?tool\ (?:\S+\ ){0,2}failed\b|failed\ to\ (?:run|execute|call)\b
            |(?:sorry,\ )?something\ went\ wrong\b)
        |MCP\ error\ -?\d+\b
        |Unknown\ tool:  # Strands.
    )""",
    re.VERBOSE,
)
_FAILED_WITH_CAUSE = re.compile(
    r"""\W{0,4}(?:failed\ to|unable\ to|could\ not|couldn['\u2019]t)
        \ (?!(?:find|locate)\ [^:]*:\s+\S*[\d@'"]\S*\s*$)  # What was looked for is no cause.
        (?:(?![.!?:]\s).)+(?<!\ for)(?<!\ matching)(?<!\ named)(?<!\ query):\s+\S""",
    re.VERBOSE | re.IGNORECASE,
)
# A longer text that opens so is more likely a document, such as a ticket.
_MAX_FAILURE_CHARS = 1000
# A text about errors, as a search returns. "Error handling request" is a failure.
_ABOUT_ERRORS = re.compile(
    r"""\W{0,4}(?:error|exception)\ (?:
        (?:handling|logging(?!\ in\b)|reporting|tracking|monitoring)
            (?:\ ?[:.,*\n]|\ [-\u2013\u2014]\ |\s*$
                |\ (?:in|with|and|guide|basics|best|patterns|should|must|can|lets|works)\b)
        |(?:code\ )?(?:\w+ing|\d+)(?:\ \([\w ]+\))?\ (?:usually\ |often\ )?
            (?:means|indicates|occurs|happens|appears|is\ (?:returned|raised|caused))\b
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# Pydantic AI and LangGraph end with these, whatever the error's own words.
_CLOSINGS = ("Fix the errors and try again.", "Please fix your mistakes.")
_TEXT_BLOCKS = ("text", "input_text", "output_text")
# What ADK, Gemini's SDK and MCP wrap a bare value in.
_WRAPPERS = ({"result"}, {"output"}, {"content"}, {"type", "text"})
# Python's parser takes a hundred times the text's size in memory.
MAX_LITERAL_CHARS = 100_000
_OBJECT = re.compile(r"(?P<bare>\w+=)|[\[(]?(?:[\w.<>]|\[\w+\])+\(\w+=|\{'")
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NOT_PYTHON = re.compile(
    rf"(?<!\\)(?P<text>{_TEXT})|(?<![\w.])(?P<scope>(?:\w{{1,200}}\.)+<locals>\.)"
    rf"|<[\w.]+: (?P<member>{_TEXT}|-?\d+)>|(?P<other><[^<>]*>)|(?<!,)(?P<gap> )(?=\w+=)"
)


def as_fields(result: Any) -> Any:
    """The data in `str` of a Pydantic model or a dataclass. Anything else stays as it is."""
    is_short = isinstance(result, str) and len(result) <= MAX_LITERAL_CHARS
    if not (is_short and (start := _OBJECT.match(result))):
        return result

    def as_python(found: re.Match[str]) -> str:
        other = repr(found["other"]) if found["other"] else ", " if found["gap"] else ""
        return found["text"] or found["member"] or other

    code = _NOT_PYTHON.sub(as_python, result)
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return jsonable(_data(ast.parse(f"_({code})" if start["bare"] else code, mode="eval").body))
    return result


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Attribute(ast.Name("datetime"), "date" | "datetime" as kind)):
            zone = datetime.UTC if re.search(r"(?i)utc|TzInfo\(0\)", ast.unparse(node)) else None
            value = getattr(datetime, kind)(*map(_data, node.args))
            return value.replace(tzinfo=zone) if zone else value
        case ast.Call(args=[]):
            return {each.arg: _data(each.value) for each in node.keywords}
        case ast.Call(args=[ast.Constant(str(text))]):  # Such as a Decimal or a UUID.
            return text
        case ast.Call() | ast.Name("nan" | "inf"):
            return ast.unparse(node)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [*map(_data, items)]
        case ast.Dict(keys, values):
            return dict(zip(map(_data, keys), map(_data, values), strict=True))
    return ast.literal_eval(node or "")


def is_unread_object(result: Any) -> bool:
    """Whether it is a printed object whose fields cannot be read."""
    is_printed = isinstance(result, str) and bool(
        _OBJECT.match(result) or " object at 0x" in result
    )
    return is_printed and isinstance(as_fields(result), str)


def shows_failure(result: Any) -> bool:
    """False does not show that the tool worked."""
    result = read_arguments(result)
    if isinstance(result, str):
        opens = _OPENS_WITH_ERROR.match(result) and not _ABOUT_ERRORS.match(result)
        is_short = len(result) <= _MAX_FAILURE_CHARS
        has_cause = is_short and _FAILED_WITH_CAUSE.match(result)
        if opens or has_cause or result.rstrip().endswith(_CLOSINGS):
            return True
        result = as_fields(result)
    if isinstance(result, list):
        blocks = [each for each in result if isinstance(each, dict) and "type" in each]
        texts = [each.get("text") for each in blocks[:1] if each["type"] in _TEXT_BLOCKS]
        is_blocks = len(blocks) == len(result)
        return is_blocks and (
            any(b["type"] == "error" for b in blocks) or any(map(shows_failure, texts))
        )
    if not isinstance(result, dict):
        return False
    if result.keys() in _WRAPPERS:
        return any(shows_failure(each) for each in result.values() if each != "text")
    fields = {str(name).lower().replace("_", ""): value for name, value in result.items()}
    says_so = str(fields.get("status")).lower() == "error" or fields.get("success") is False
    return says_so or any(
        fields[name] and str(fields[name]).lower() not in _NO_ERROR
        for name in _ERROR_FIELDS & fields.keys()
    )
