"""A program's start that the filter holds, and that may go on with other arguments.

The filter can only allow or refuse a call. So the thread is traced, as by a debugger, until the
new program is loaded. Its arguments are changed before its first instruction. See ptrace(2).
"""

import contextlib
import ctypes
import errno
import os
import signal
import struct
import sys
from collections.abc import Callable
from pathlib import Path

from kensa.process import libc, seccomp
from kensa.process.platform import OWN_THREAD_ONLY

_DETACH, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
_STOP_AT_EXEC, _AT_EXEC, _GENERAL_REGISTERS = 0x10, 4, 1
_ANY_THREAD = 0x40000000
# How many registers there are, and which is the stack pointer.
_REGISTERS = {"x86_64": (27, 19), "aarch64": (34, 31)}
_WORD, _STACK_ALIGNMENT = 8, 16


class HeldStart:
    def __init__(self, listener: int, call: seccomp.Notification) -> None:
        self._listener = listener
        self._call = call
        self._stopped = 0
        self._signal = 0

    def environment(self) -> dict[str, str]:
        address = self._call.arguments[3 if self._call.call == "execveat" else 2]
        texts = map(os.fsdecode, seccomp.read_texts(self._call.thread, address))
        return dict(each.partition("=")[::2] for each in texts)

    def change_arguments(self, change: Callable[[list[str]], list[str]]) -> None:
        """Raises OSError if it cannot be done, as when a debugger has the process already."""
        libc.call("ptrace", _SEIZE, self._call.thread, 0, _STOP_AT_EXEC)
        seccomp.answer(self._listener, self._call)
        with contextlib.suppress(OSError):  # So that it stops even if the call fails.
            libc.call("ptrace", _INTERRUPT, self._call.thread, 0, 0)
        # Not by id, since a thread that starts a program takes the id of its process.
        pid, status = os.waitpid(-1, _ANY_THREAD | OWN_THREAD_ONLY)
        if sys.platform == "linux" and os.WIFSTOPPED(status):
            self._stopped, event = pid, status >> 16
            self._signal = 0 if event else os.WSTOPSIG(status)
            if event == _AT_EXEC:
                _change_stack(pid, change)

    def release(self, *, is_refused: bool) -> None:
        if not self._stopped:
            seccomp.answer(self._listener, self._call, errno.EACCES * is_refused)
            return
        with contextlib.suppress(OSError):
            if is_refused and sys.platform == "linux":
                os.kill(self._stopped, signal.SIGKILL)
            try:
                libc.call("ptrace", _DETACH, self._stopped, 0, self._signal)
            except ProcessLookupError:  # It was killed. Its parent is told once its tracer is.
                os.waitpid(self._stopped, _ANY_THREAD | OWN_THREAD_ONLY)


def _change_stack(pid: int, change: Callable[[list[str]], list[str]]) -> None:
    """A new program's stack holds the count of its arguments, their addresses, those of its
    variables, and the kernel's auxiliary vector. A changed copy is written below it."""
    if sys.platform != "linux":
        return
    count, place = _REGISTERS[os.uname().machine]
    registers = (ctypes.c_uint64 * count)()
    vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
    libc.call("ptrace", _GET_REGISTERS, pid, _GENERAL_REGISTERS, vector)
    if vector[1] != ctypes.sizeof(registers):
        raise OSError("It is not a 64-bit program.")
    top = registers[place]
    old = seccomp.read_texts(pid, top + _WORD)
    after_arguments = top + _WORD * (len(old) + 2)
    variables = seccomp.read_texts(pid, after_arguments)
    size = _WORD * (len(variables) + 1) + len(Path(f"/proc/{pid}/auxv").read_bytes())
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:

        def push(data: bytes) -> int:
            nonlocal top
            top = (top - len(data)) & -_STACK_ALIGNMENT
            if os.pwrite(memory.fileno(), data, top) < len(data):
                raise OSError("Its stack is full.")
            return int(top)

        listed = os.pread(memory.fileno(), _WORD * len(old), top + _WORD)
        addresses = dict(zip(old, struct.unpack(f"{len(old)}Q", listed), strict=True))
        words = map(os.fsencode, change(list(map(os.fsdecode, old))))
        new = [addresses.get(each) or push(each + b"\0") for each in words]
        rest = os.pread(memory.fileno(), size, after_arguments)
        registers[place] = push(struct.pack(f"{len(new) + 2}Q", len(new), *new, 0) + rest)
    libc.call("ptrace", _SET_REGISTERS, pid, _GENERAL_REGISTERS, vector)
