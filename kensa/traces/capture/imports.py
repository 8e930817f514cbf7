"""Patches a library when the application imports it, so that Kensa need not import it first."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Patch = Callable[[Any], None]


def when_imported(patches: dict[str, Patch]) -> None:
    sys.meta_path.insert(0, _Finder(patches))
    for name, patch in patches.items():
        if module := sys.modules.get(name):
            patch(module)


class _Finder:
    def __init__(self, patches: dict[str, Patch]) -> None:
        self._patches = dict(patches)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if target or (patch := self._patches.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)  # Asks the other finders.
        finally:
            self._patches[name] = patch
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec, patch)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec, patch: Patch) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)
