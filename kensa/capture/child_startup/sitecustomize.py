"""Python imports this as it starts. A Python that would not is given it as its script."""

from __future__ import annotations

import os
import sys
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_kensa_child"


def _module(name: str) -> ModuleType:
    if _PACKAGE not in sys.modules:
        sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = [_HERE]
    return __import__(f"{_PACKAGE}.{name}", fromlist=[name])


def _start(variable: str | None) -> None:
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    if _PACKAGE in sys.modules:
        return
    if gateway := os.environ.get("KENSA_SPOOL_GATEWAY"):
        _module("kensa_requests").show_requests(gateway)
    elif spool := os.environ.get("KENSA_SPOOL"):
        _module("kensa_requests").report_models(spool)
    if variable:  # Last, since the guard takes each later audit hook for the child's own.
        _module("kensa_guard").Guard(variable).start()


def _import_the_usual_one() -> None:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start(os.environ.get("KENSA_SPOOL_MOCKS"))
    _import_the_usual_one()
elif __name__ == "__main__":
    _start(sys.argv[1])
    _module("kensa_launch").run(sys.argv[2:])
