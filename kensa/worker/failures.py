"""Puts an exception into words: a message, the user's frames, and the line in the test."""

import os
import traceback
from pathlib import Path

import pytest

from kensa.core.errors import KensaError
from kensa.core.output import is_plumbing
from kensa.core.text import clip
from kensa.worker import pytest_private

# Room for a long diff or a deep stack, while 10,000 failures still fit in memory.
MAX_MESSAGE_CHARS = 4000
MAX_DETAIL_CHARS = 6000


def is_assertion(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(is_assertion(inner) for inner in error.exceptions)
    return isinstance(error, AssertionError | pytest.fail.Exception)


def message_of(error: BaseException) -> str:
    if isinstance(error, AssertionError | KensaError | pytest.fail.Exception) and error.args:
        notes = getattr(error, "__notes__", [])
        lines = str(error).splitlines()
        if notes:  # A check's own explanation says more than pytest's chain of reprs.
            lines = [line for line in lines if not line.lstrip(" +").startswith("where ")]
        text = "\n".join([*notes, *lines] if lines == ["assert False"] else [*lines, *notes])
        text = text.removesuffix("\nassert False")
    else:
        text = "".join(traceback.format_exception_only(error))
    return clip(text.strip(), MAX_MESSAGE_CHARS)


def detail_of(error: BaseException) -> str | None:
    """The traceback, or None for an error whose message says it all."""
    if isinstance(error, KensaError) or not getattr(error, "pytrace", True):
        return None
    parts = traceback.format_exception(error)
    text = "".join(part for part in parts if not is_plumbing(part.partition("\n")[0]))
    return clip(text.replace(f'File "{os.getcwd()}{os.sep}', 'File "').strip(), MAX_DETAIL_CHARS)


def line_in(path: Path, error: BaseException) -> int | None:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
    return lines[-1] if lines else None


def shorten_expected_error(report: pytest.CollectReport) -> None:
    """A bad case or case file needs its place and cause, not a traceback."""
    error = pytest_private.collection_error(report)
    if isinstance(error, KensaError):
        report.longrepr = placed(error)


def placed(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_plumbing(f'File "{frame.filename}"')]
    place = f"{os.path.relpath(own[-1].filename)}:{own[-1].lineno}: " if own else ""
    return place + message_of(error)
