"""Gives this process another version of a file or a folder, wherever Python opens or imports it."""

import atexit
import functools
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kensa.capture import patches
from kensa.capture.patches import Args, Kwargs, Wrapper
from kensa.core.files import files_in
from kensa.records.control import FileVersion

_LIBRARIES = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))


class OtherFiles:
    def __init__(self, contents: Mapping[str, FileVersion]) -> None:
        self.unread = {path for path, content in contents.items() if _differs(path, content)}
        """Those that differ from the usual version, and that nothing has opened yet."""
        self._paths = {os.path.realpath(path): path for path in contents}
        self._names = {os.path.basename(each) for each in (*contents, *self._paths)}
        self._has_folders = any(map(os.path.isdir, contents)) or any(
            isinstance(each, dict) for each in contents.values()
        )
        self._copies: dict[str, str] = {}
        self._open = open
        if not contents:
            return
        folder = tempfile.mkdtemp(prefix="kensa-")
        atexit.register(_remove, folder, os.getpid())
        for number, (path, content) in enumerate(contents.items()):
            self._copies[path] = os.path.join(folder, f"{number}-{os.path.basename(path)}")
            _write(Path(self._copies[path]), content)
        patches.install(
            "other_files",
            open_file=self._open_file,
            get_code=self._get_code,
            get_data=self._redirect,
            open_path=self._redirect,
            stat_path=functools.partial(self._redirect, is_read=False),
            list_path=self._redirect,
        )

    @property
    def paths(self) -> list[Path]:
        return [Path(each) for each in self._paths]

    def usual(self, path: Path) -> bytes | None:
        """What is on disk."""
        try:
            with self._open(path, "rb") as file:
                return file.read()
        except OSError:
            return None

    def copy_of(self, given: object, *, is_read: bool = True) -> str | None:
        """Where the variant's version is, if it has one. Nothing is there if it is `none`."""
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        name = os.fsdecode(given)
        # Every import comes this way, and only the project's own paths are worth a look for links.
        parts = (
            os.path.abspath(name).split(os.sep) if self._has_folders else [os.path.basename(name)]
        )
        if self._names.isdisjoint(parts) and name.startswith(_LIBRARIES):
            return None
        real = os.path.realpath(name)
        for varied, path in self._paths.items():
            if real == varied or real.startswith(varied + os.sep):
                if "evals" in real[len(varied) :].split(os.sep):
                    return None  # A skill's own evals measure every version of it.
                # To look for what is absent is to use that version.
                if is_read or not os.path.lexists(self._copies[path]):
                    self.unread.discard(path)
                return self._copies[path] + real[len(varied) :]
        return None

    def _open_file(self, wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
        copy = self.copy_of(args[0] if args else kwargs.get("file"))
        # Through an opener, so that the file's `name` is still the one that was asked for.
        if copy and len(args) < 8 and not kwargs.get("opener"):
            kwargs = kwargs | {"opener": lambda _, flags: os.open(copy, flags)}
        return wrapped(*args, **kwargs)

    def _get_code(self, wrapped: Wrapper, loader: Any, args: Args, kwargs: Kwargs) -> Any:
        # Past __pycache__, which has the usual version and must never get this one.
        if self.copy_of(path := loader.get_filename(*args, **kwargs)):
            return loader.source_to_code(loader.get_data(path), path)
        return wrapped(*args, **kwargs)

    def _redirect(
        self, wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs, *, is_read: bool = True
    ) -> Any:
        if not args and "path" not in kwargs:
            return wrapped(**kwargs)
        path, *rest = args or [kwargs.pop("path")]
        if kwargs.get("dir_fd") is None:
            path = self.copy_of(path, is_read=is_read) or path
        return wrapped(path, *rest, **kwargs)


def _write(path: Path, content: FileVersion) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        path.mkdir()
        for name, (data, is_executable) in content.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
            (path / name).chmod(0o755 if is_executable else 0o644)


def _differs(path: str, content: FileVersion) -> bool:
    if content is None:
        return os.path.lexists(path)
    try:
        if isinstance(content, bytes):
            return Path(path).read_bytes() != content
        return files_in(Path(path)) != content
    except OSError:
        return True


def _remove(folder: str, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)
