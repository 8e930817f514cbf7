"""The time, as no test can replace it. Order, ownership, durations and timeouts all rest on this.

freezegun replaces the functions of the `time` module, wherever they were imported to, so this is a
second instance of that module. time-machine reaches even that, but only its wall clock.
"""

import importlib.util
import os
from importlib.machinery import BuiltinImporter, ModuleSpec
from typing import Any

EPOCH_VARIABLE = "KENSA_SPOOL_EPOCH_NS"
"""Set for a trial's children, so that their times and the trial's can be put in one order."""

_time: Any = importlib.util.module_from_spec(ModuleSpec("time", BuiltinImporter))  # type: ignore[arg-type]
BuiltinImporter.exec_module(_time)

EPOCH_NS = int(os.environ.get(EPOCH_VARIABLE) or _time.time_ns() - _time.perf_counter_ns())


def now_ns() -> int:
    """Since 1970. It never goes back."""
    return EPOCH_NS + int(_time.perf_counter_ns())


def monotonic() -> float:
    return float(_time.perf_counter())


def sleep(duration_s: float) -> None:
    _time.sleep(duration_s)
