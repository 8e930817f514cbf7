"""What a test attached with pytest's `record_property`, cut to a bound."""

import itertools
from typing import Any

import pytest

from kensa.core.files import encode
from kensa.core.jsonable import jsonable
from kensa.core.text import clip

# Room for a few tables' rows, while 10,000 trials still fit in memory.
_MAX_PROPERTIES = 50
_MAX_CHARS = 4000


def properties_of(item: pytest.Item) -> dict[str, Any]:
    """Of a name that was recorded twice, the later value."""
    recorded = jsonable({str(name): value for name, value in item.user_properties})
    kept = itertools.islice(recorded.items(), _MAX_PROPERTIES)
    return {clip(name, 200): _bounded(value) for name, value in kept}


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else encode(value).decode()
    return clip(text, _MAX_CHARS) if len(text) > _MAX_CHARS else value
