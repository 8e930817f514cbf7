"""What a model is asked for, how values are shown to it, and how its reply is validated."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from kensa.core.errors import JudgeError, UsageError
from kensa.core.jsonable import MAX_DEPTH, jsonable
from kensa.core.text import encodable
from kensa.judge.images import data_url

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_TOO_DEEP = '"[nested too deeply]"'
# Local models may think aloud first, and servers that enforce no schema often add a fence.
_THINKING = re.compile(r"\s*<think>.*?</think>", re.S)
_FENCED = re.compile(r"```(?:json)?(.*)```", re.S)


def as_text(value: Any, *, refuse_binary: bool = False) -> str:
    """Text as it is, and anything else as JSON. Raises JudgeError rather than leave a part out."""
    binary: list[bytes] = []

    def image_in(part: Any) -> str | None:
        # The method is how Pillow and others give a notebook their picture.
        part = part._repr_png_() if hasattr(type(part), "_repr_png_") else part
        if not isinstance(part, bytes | bytearray | memoryview):
            return None
        if (url := data_url(data := bytes(part))) is None and _is_binary(data):
            binary.append(data)
        return url or data.decode("utf-8", "backslashreplace")

    data = jsonable(value, image_in)
    if binary and refuse_binary:
        raise UsageError(
            f"The judge cannot read {len(binary[0]):,} bytes that begin {binary[0][:8]!r}: they "
            "are neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Convert them first."
        )
    if isinstance(value, str | bytes | bytearray):
        return str(data)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    if _TOO_DEEP in text:
        raise JudgeError(
            f"A {type(value).__name__} holds itself, or is nested over {MAX_DEPTH} deep. "
            "Nothing is cut silently: give it only the part that matters."
        )
    # An address differs in every process, and replay matches requests.
    return _ADDRESS.sub(">", text)


def _is_binary(data: bytes) -> bool:
    return b"\0" in data or data.decode("utf-8", "ignore").encode() != data


def in_sections(sections: Mapping[str, str]) -> str:
    """The tags carry a hash of all the content, which no content can be made to contain.

    A random mark would serve as well, but equal input must give an equal request for replay.
    """
    mark = hashlib.sha256(json.dumps(sections).encode()).hexdigest()[:24]
    tagged = (f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in sections.items())
    heading = f"Only tags that end in {mark} open or close a section."
    return encodable("\n\n".join([heading, *tagged]))


def flat_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Both providers' strict modes need every property required, and no others allowed."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def read_structure(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError with what is wrong."""
    from jsonschema import Draft202012Validator

    thinking = _THINKING.match(text)
    text = text[thinking.end() if thinking else 0 :].strip()
    fenced = _FENCED.fullmatch(text)
    try:
        fields: dict[str, Any] = json.loads(
            fenced[1] if fenced else text, object_pairs_hook=_without_repeats
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError("it is not one JSON object" if text else "it is empty") from error
    if fault := next(Draft202012Validator(schema).iter_errors(fields), None):
        raise ValueError(f"{fault.path[0]}: {fault.message}" if fault.path else fault.message)
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two verdicts in one object, neither is the answer."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it gives a field twice")
    return fields
