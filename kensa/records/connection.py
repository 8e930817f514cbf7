"""How to reach a trace service: its endpoint and the names of variables, never a secret."""

from kensa.records.base import Record

CONNECTION_SCHEMA = "kensa.connection/1"


class Connection(Record, frozen=True, kw_only=True):
    schema: str = CONNECTION_SCHEMA
    provider: str = "langfuse"
    endpoint: str
    public_key_env: str = "LANGFUSE_PUBLIC_KEY"
    secret_key_env: str = "LANGFUSE_SECRET_KEY"
