"""The base of every record."""

import msgspec


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A frozen fact. Decoding ignores unknown fields, so a format can grow within a version."""


class Tagged(Record, frozen=True, kw_only=True, tag=True, tag_field="event"):
    """A record that shares a stream with others, and names its own type."""
