"""Gives this process another version of a file, wherever Python opens or imports it."""

import atexit
import builtins
import functools
import io
import os
import shutil
import tempfile
import tokenize
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


class OtherFiles:
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self.unread = {path for path, content in contents.items() if content != _usual(path)}
        """Those that differ from the usual version, and that nothing has opened yet."""
        self._paths = {os.path.realpath(path): path for path in contents}
        self._names = {os.path.basename(each) for each in (*contents, *self._paths)}
        self._copies: dict[str, str] = {}
        if not contents:
            return
        folder = tempfile.mkdtemp(prefix="kensa-")
        atexit.register(_remove, folder, os.getpid())
        for number, (path, content) in enumerate(contents.items()):
            self._copies[path] = os.path.join(folder, f"{number}-{os.path.basename(path)}")
            Path(self._copies[path]).write_bytes(content)
        self._patch()

    def _copy_of(self, given: object, *, is_read: bool = True) -> str | None:
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        name = os.fsdecode(given)
        # Every file that is opened comes this way, so the first test touches no disk.
        if os.path.basename(name) not in self._names:
            return None
        if (path := self._paths.get(os.path.realpath(name))) is None:
            return None
        if is_read:
            self.unread.discard(path)
        return self._copies[path]

    def _patch(self) -> None:
        plain_open, get_code = io.open, SourceFileLoader.get_code
        get_data = SourceFileLoader.get_data

        def open_file(file: Any, *args: Any, **options: Any) -> Any:
            # Through an opener, so that the file's `name` is still the one that was asked for.
            if (copy := self._copy_of(file)) and len(args) < 7 and not options.get("opener"):
                options["opener"] = lambda _, flags: os.open(copy, flags)
            return plain_open(file, *args, **options)

        def code_of(loader: SourceFileLoader, name: str) -> Any:
            # Past __pycache__, which has the usual version and must never get this one.
            if self._copy_of(path := loader.get_filename(name)):
                return loader.source_to_code(loader.get_data(path), path)
            return get_code(loader, name)

        opening = _builtin(open_file, plain_open)
        for module, name in ((builtins, "open"), (io, "open"), (tokenize, "_builtin_open")):
            setattr(module, name, opening)
        for name, method in (
            ("get_code", code_of),
            ("get_data", lambda loader, path: get_data(loader, self._copy_of(path) or path)),
        ):
            setattr(SourceFileLoader, name, method)
        for name in ("open", "stat"):
            self._redirect(name)

    def _redirect(self, name: str) -> None:
        original = getattr(os, name)

        def call(path: Any, *args: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                path = self._copy_of(path, is_read=name == "open") or path
            return original(path, *args, **options)

        setattr(os, name, redirected := _builtin(call, original))
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in abilities:
                abilities.add(redirected)


def _usual(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def _builtin(function: Callable[..., Any], original: Callable[..., Any]) -> Any:
    """Like the original, it does not turn into a method when a class holds it."""
    return staticmethod(functools.wraps(original)(function))


def _remove(folder: str, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)
