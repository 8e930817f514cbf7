"""Finds what importing the evals left behind that forked trials could not safely share."""

import contextlib
import gc
import os
import socket
import stat
import sys
import threading

from kensa.core import platform

# OpenTelemetry's threads restart themselves in a child. Native ones, such as BLAS's, are not seen.
_FORK_AWARE_THREADS = ("OtelBatch", "OtelPeriodic")

FileIdentity = tuple[int, int]


def snapshot() -> set[FileIdentity]:
    """The files that are open before any of the user's code has run."""
    return {_identity(os.fstat(descriptor)) for descriptor, _, _ in platform.open_descriptors()}


def find_hazard(own: set[FileIdentity]) -> str | None:
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not thread.name.startswith(
            _FORK_AWARE_THREADS
        ):
            return f"the thread {thread.name!r} was started at import"
    if grpc := sys.modules.get("grpc._channel"):
        kinds = (grpc.Channel, getattr(sys.modules.get("grpc.aio._channel"), "Channel", None))
        if any(type(each) in kinds for each in gc.get_objects()):
            return "a gRPC channel was made at import"
    if _shared_descriptor(own):
        gc.collect()  # It may belong to an object that is already garbage.
    return _shared_descriptor(own)


def _shared_descriptor(own: set[FileIdentity]) -> str | None:
    for descriptor, name, readable in platform.open_descriptors():
        status = os.fstat(descriptor)
        if _identity(status) in own:
            continue
        if stat.S_ISSOCK(status.st_mode):
            with (
                socket.socket(fileno=os.dup(descriptor)) as duplicate,
                contextlib.suppress(OSError),
            ):
                peer = duplicate.getpeername()
                if isinstance(peer, tuple):
                    return f"a connection to {peer[0]}:{peer[1]} was opened at import"
                return "an event loop or a local socket was opened at import"
        elif stat.S_ISFIFO(status.st_mode):
            return "a pipe to another process was opened at import"
        elif stat.S_ISREG(status.st_mode) and readable:
            # Children would share one position in it.
            return f"the file {os.path.basename(name)!r} was opened at import"
    return None


def _identity(status: os.stat_result) -> FileIdentity:
    return status.st_dev, status.st_ino
