"""Starts `kensa`, its hosts and `pytest` from a server that has their imports done.

Most of a short run's time is imports. A forked command is still a process of its own, with its own
folder, variables, streams and exit code. But its parent is the server, its hash seed is the
server's, and Kensa's modules are already loaded. A test that depends on those is marked `fresh`.
"""

import contextlib
import fcntl
import json
import os
import py_compile
import select
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

# Holds the process that owns the servers, and their folder. Workers of xdist inherit it.
_SESSION = "KENSA_TESTS_SERVERS"
_MODULES = ("kensa", "kensa.host", "pytest")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "COV")
_APPLIED_BY_SERVER = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_IGNORED = ("LANGUAGE", "PYTHONHASHSEED")


@contextlib.contextmanager
def servers():
    """Lets this process and its children start servers, which end when it does."""
    if _SESSION in os.environ or sys.platform != "linux":
        yield
        return
    with tempfile.TemporaryDirectory(prefix="kensa-warm-") as folder:
        os.environ[_SESSION] = f"{os.getpid()}:{folder}"
        yield
        del os.environ[_SESSION]


def can_start(command, env):
    """Whether a fork would behave as a new interpreter does."""
    words = [word for word in command[1:4] if word not in ("-u", "-P")]
    return (
        (command[0], words[:1]) == (sys.executable, ["-m"])
        and words[1] in _MODULES
        and _start_up_variables(env) == _STARTED_WITH
        # pytest warns of a plugin that is imported before it can rewrite the asserts.
        and "PYTEST_DISABLE_PLUGIN_AUTOLOAD" in env
    )


def _start_up_variables(env):
    return {
        name: value
        for name, value in env.items()
        if name.startswith(_READ_AT_START) and name not in (*_APPLIED_BY_SERVER, *_IGNORED)
        if not name.startswith(("LANGFUSE", "LANGSMITH"))
    }


_STARTED_WITH = _start_up_variables(os.environ)


def server_with(sdks):
    """The address of the server that has imported these SDKs. None outside `servers()`."""
    if _SESSION not in os.environ:
        return None
    owner, folder = os.environ[_SESSION].split(":", 1)
    address = Path(folder, "-".join(["server", *sdks]))
    with open(Path(folder, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not address.exists():
            _start_server(address, owner, sdks)
    return str(address)


def _start_server(address, owner, sdks):
    here = Path(__file__).parent
    # Kensa leaves frames of this name out of the stacks that it shows, as it does runpy's.
    program = py_compile.compile(here / "warm_server.py", f"{address}.pyc", "<frozen server>")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(address))
        listener.listen()
        listener.set_inheritable(True)
        os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", program, str(listener.fileno()), owner, *sdks],
            _STARTED_WITH | {"PYTHONPATH": str(here), "PATH": os.environ["PATH"]},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, f"{address}.log", os.O_WRONLY | os.O_CREAT, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setpgroup=0,
        )


class WarmProcess(subprocess.Popen):
    def __init__(self, address, command, **options):
        self._address, self._waiting = address, threading.Lock()
        super().__init__(command, **options)

    def _execute_child(self, args, _program, _preexec, _close, pass_fds, cwd, env, *others):
        pipes = others[3:9]  # The two ends of each standard stream, or -1.
        streams = [pipes[0], pipes[3], pipes[5]]
        start = args.index("-m")
        order = {
            "module": args[start + 1],
            "args": args[start + 2 :],
            "flags": args[1:start],
            "cwd": os.path.abspath(cwd or "."),
            "env": dict(os.environ if env is None else env),
            "descriptors": [0, 1, 2, *pass_fds],
        }
        given = [number if each == -1 else each for number, each in enumerate(streams)]
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._server.connect(self._address)
            socket.send_fds(self._server, [json.dumps(order).encode()], [*given, *pass_fds])
            self.pid = int(self._server.recv(32))
        except (ConnectionError, ValueError):
            self._server.close()
            log = Path(f"{self._address}.log").read_text()
            raise RuntimeError(f"The server of warm processes has died.\n{log}") from None
        self._close_pipe_fds(*pipes)

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self._waiting.acquire(timeout=-1 if timeout is None else timeout):
            try:
                if self.returncode is None and select.select([self._server], [], [], timeout)[0]:
                    with self._server:
                        self.returncode = int(self._server.recv(32))
            finally:
                self._waiting.release()
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def start_hosts_from(address):
    """In a runner. A host starts its spawned trials itself, so those stay new interpreters."""

    class Popen(subprocess.Popen):
        def __new__(cls, command, *args, **options):
            if isinstance(command, list) and can_start(command, options.get("env") or os.environ):
                return WarmProcess(address, command, *args, **options)
            return super().__new__(cls)

    subprocess.Popen = Popen
