"""Does what an orderly exit would, for a process that leaves by `os._exit`."""

import atexit
import contextlib
import io
import logging
import sys

import pytest

_import_time_files: list[io.IOBase] = []


def flush_before_fork(objects: list[object]) -> None:
    """Each child would write again whatever a file had buffered when it was forked."""
    kinds = (io.TextIOWrapper, io.BufferedWriter)
    _import_time_files.extend(each for each in objects if type(each) in kinds)  # type: ignore[misc]
    _flush_files()


def forget_exit_handlers() -> None:
    """Those of import time are the host's: one may remove a folder that other trials need."""
    atexit._clear()


def flush_before_exit(config: pytest.Config) -> None:
    if trace := sys.modules.get("opentelemetry.trace"):
        with contextlib.suppress(Exception):  # Not every provider can flush.
            trace.get_tracer_provider().force_flush()
    atexit._run_exitfuncs()
    logging.shutdown()
    _flush_files()
    if (plugin := config.pluginmanager.get_plugin("_cov")) and plugin.cov_controller:
        plugin.cov_controller.cov.stop()
        plugin.cov_controller.cov.save()


def _flush_files() -> None:
    for file in (sys.stdout, sys.stderr, *_import_time_files):
        with contextlib.suppress(ValueError, OSError):
            file.flush()
