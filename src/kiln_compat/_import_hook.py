"""Tells a listener each time one of a few modules has finished importing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class ImportWatcher:
    """A finder that finds nothing itself: it asks the others, and listens in on their loader."""

    def __init__(self, names: set[str], listener: Callable[[], None]) -> None:
        self._names = names
        self._listener = listener
        self._searching: set[str] = set()
        self._executed: dict[str, ModuleType] = {}

    def is_imported(self, name: str) -> bool:
        """Whether the module has run to its end. sys.modules alone also holds those that are half way."""
        module = sys.modules.get(name)
        if module is None:
            return False
        half_way = getattr(getattr(module, "__spec__", None), "_initializing", False)
        return not half_way or self._executed.get(name) is module

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names or name in self._searching:
            return None
        self._searching.add(name)  # another hook of this kind will ask us in turn
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _ListeningLoader(spec, self._finished)  # type: ignore[assignment]
                    return spec
        finally:
            self._searching.discard(name)
        return None

    def _finished(self, name: str) -> None:
        if name in sys.modules:
            self._executed[name] = sys.modules[name]
            self._listener()


class _ListeningLoader:
    """Stands in for a loader until the module runs. Loaders can be shared, so the real one is not altered."""

    def __init__(self, spec: ModuleSpec, finished: Callable[[str], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._finished = finished

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._finished(self._spec.name)


def is_installed(package: str) -> bool:
    """Looks for a top-level package without importing it, or importlib.util."""
    if package in sys.modules:
        return sys.modules[package] is not None
    return any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
