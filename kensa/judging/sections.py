"""Shows values to a model as data, each inside tags that its content cannot close."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from kensa.core.errors import JudgeError
from kensa.core.jsonable import MAX_DEPTH, jsonable
from kensa.core.text import encodable

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_TOO_DEEP = '"[nested too deeply]"'


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON. Raises JudgeError rather than leave a part out."""
    data = jsonable(value)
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


def in_sections(sections: Mapping[str, str]) -> str:
    """The tags carry a hash of all the content, which no content can be made to contain.

    A random mark would serve as well, but equal input must give an equal request for replay.
    """
    mark = hashlib.sha256(json.dumps(sections).encode()).hexdigest()[:24]
    tagged = (f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in sections.items())
    heading = f"Only tags that end in {mark} open or close a section."
    return encodable("\n\n".join([heading, *tagged]))
