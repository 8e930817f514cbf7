"""Where the scaffold lives, and `.kensa/settings.json`."""

from pathlib import Path
from typing import Any

import msgspec

from kensa.core.files import KENSA_DIR, encode, read_document, write_file
from kensa.records.project import PROJECT_SCHEMA, ProjectSettings

CONFTEST = Path("tests/evals/conftest.py")
SMOKE_EVAL = Path("tests/evals/test_kensa_smoke.py")
SETTINGS_FILE = KENSA_DIR / "settings.json"


def update_settings(**changes: object) -> None:
    """Fields that this Kensa does not know are kept."""
    fields = msgspec.to_builtins(ProjectSettings())
    if SETTINGS_FILE.exists():
        fields |= read_document(SETTINGS_FILE, dict[str, Any], PROJECT_SCHEMA)
    write_file(SETTINGS_FILE, msgspec.json.format(encode(fields | changes)) + b"\n")
