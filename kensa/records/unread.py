"""What may have reached a model unseen, so that no report says that nothing was live."""

from collections.abc import Iterable

from kensa.records.base import Record

MAX_ADDRESSES = 20


class Unread(Record, frozen=True, kw_only=True):
    """Traffic that Kensa did not read. It may be a database's, or a paid model's."""

    addresses: list[str] = []
    """The first few that the agent had a connection to, each a `host:port` or a socket's path."""
    unwatched_child: bool = False
    """True if a child process ran while the kernel was not reporting connections."""
    cut_off: bool = False
    """True if a trial ended before it could give its connections."""


def all_unread(parts: Iterable[Unread | None]) -> Unread | None:
    """None if they hold no doubt."""
    found = [each for each in parts if each]
    whole = Unread(
        addresses=sorted({address for each in found for address in each.addresses})[:MAX_ADDRESSES],
        unwatched_child=any(each.unwatched_child for each in found),
        cut_off=any(each.cut_off for each in found),
    )
    return None if whole == Unread() else whole
