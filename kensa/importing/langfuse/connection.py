"""Checks Langfuse credentials, and remembers where they are kept: never the keys themselves."""

import contextlib
import os
import re
from urllib.parse import urlsplit

import msgspec

from kensa.core.errors import UsageError
from kensa.core.files import KENSA_DIR, encode, read_document, write_file
from kensa.records.connection import CONNECTION_SCHEMA, Connection
from kensa.traces.dialects.values import as_dict, as_list

CONNECTION_FILE = KENSA_DIR / "connections" / "langfuse.json"
_CLOUD = "https://cloud.langfuse.com"


def connect(endpoint: str | None, **variables: str) -> tuple[Connection, str]:
    """Store the connection if it works. Gives it, and the name of its project."""
    for option, name in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise UsageError(
                f"--{option.replace('_', '-')} takes the name of an environment variable, "
                "not the key itself."
            )
    connection = Connection(endpoint=choose_endpoint(endpoint), **variables)
    project = _project_name(connection)
    write_file(CONNECTION_FILE, msgspec.json.format(encode(connection)) + b"\n")
    return connection, project


def load_connection() -> Connection:
    """The stored one, or else what Langfuse's own variables say."""
    if CONNECTION_FILE.exists():
        return read_document(CONNECTION_FILE, Connection, CONNECTION_SCHEMA)
    return Connection(endpoint=choose_endpoint(None))


def check_connection() -> str:
    """Describes the connection if it works, and raises UsageError if it does not."""
    connection = load_connection()
    return f"Project {_project_name(connection)!r} at {connection.endpoint}"


def choose_endpoint(given: str | None) -> str:
    named = (given, os.environ.get("LANGFUSE_BASE_URL"), os.environ.get("LANGFUSE_HOST"), _CLOUD)
    endpoint = next(filter(None, named)).strip().rstrip("/").removesuffix("/api/public")
    with contextlib.suppress(ValueError):
        parts = urlsplit(endpoint)
        is_bare = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_bare:
            return endpoint
    raise UsageError(
        f"The Langfuse endpoint must be an address such as {_CLOUD}, with no password or query. "
        "It comes from --endpoint, LANGFUSE_BASE_URL or LANGFUSE_HOST."
    )


def _project_name(connection: Connection) -> str:
    from kensa.importing.langfuse.client import Client

    with contextlib.closing(Client(connection, None)) as client:
        projects = as_list(client.get("projects").get("data"))
    if not projects:
        raise UsageError(
            f"The keys in {connection.public_key_env} and {connection.secret_key_env} belong to no "
            f"project at {connection.endpoint}. Use a project's keys, not an organisation's."
        )
    return str(as_dict(projects[0]).get("name"))
