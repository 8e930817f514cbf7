"""Short digests that are the same on every machine and Python, so that they can be committed."""

import hashlib
import json
from typing import Any


def digest_of(value: Any) -> str:
    """Of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
