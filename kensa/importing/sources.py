"""Turns the options of `kensa import` into the sources that it reads."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kensa.core.errors import UsageError
from kensa.importing.files import read_files
from kensa.importing.items import Item, Progress
from kensa.importing.runs import is_run, read_run

DEFAULT_LIMIT = 1000
_AGO = re.compile(r"(\d{1,5}) ?([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def choose_sources(
    kind: str,
    given: Sequence[str],
    progress: Progress,
    *,
    since: str | None,
    until: str | None,
    limit: int | None,
) -> dict[str, Iterable[Item]]:
    """By name. A file's records are recognised by their shape, whatever `kind` says."""
    if kind == "langfuse" and not given:
        from kensa.importing.langfuse.fetching import Range, fetch_traces

        start, end = parse_time(since, "--since"), parse_time(until, "--until")
        if start and end and start >= end:
            raise UsageError(f"--since {since} is not before --until {until}.")
        return {"langfuse": fetch_traces(Range(start, end, limit or DEFAULT_LIMIT), progress)}
    if since or until or limit:
        raise UsageError(
            "--since, --until and --limit apply only to --from langfuse with no --source. "
            "A file or a run is imported whole."
        )
    if kind == "run" and not given:
        return {"the latest run": read_run(None, progress)}
    if not given:
        raise UsageError("Say what to import: --source FILE, --from langfuse or --from run.")
    return {
        name: read_run(name, progress)
        if kind == "run" or is_run(Path(name))
        else read_files(Path(name), progress)
        for name in given
    }


def parse_time(text: str | None, option: str) -> datetime | None:
    if text is None:
        return None
    if ago := _AGO.fullmatch(text.strip().lower()):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} must be a date (2026-03-31), a time (2026-03-31T09:00, in UTC unless it has "
            f"an offset) or an age (30m, 12h, 7d, 2w), not {text!r}."
        ) from None
