"""Would each installed binary load? Answered as the loader would, without loading anything.

Python processes load libraries by full path before the modules that need them, and often globally.
So a library counts as found if any wheel ships it, and a symbol if any reachable binary defines it.
"""

import contextlib
import ctypes
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kiln_selftest.inspection import elf, loader
from kiln_selftest.inspection.elf import Binary

# No SDK or driver library defines these, so a missing library is no excuse for a missing one.
_TORCH_SYMBOL = re.compile(rb"_Z(?:T[VIS]|GV)?Z?N[KRO]*(?:3c10|2at|5torch|6caffe2)|aoti_torch_")
_SHOWN_SYMBOLS = 4


@dataclass
class _Closure:
    found: dict[str, Binary] = field(default_factory=dict)  # by the name asked for
    missing: dict[str, Binary] = field(default_factory=dict)  # the name, and who asked for it


class Linkage:
    def __init__(self, paths: Mapping[str, str], env: Mapping[str, str]) -> None:
        """`paths` maps the name under which each binary is reported to its file."""
        python = elf.read(os.path.realpath(sys.executable))
        assert python, f"{sys.executable} is not an ELF file"
        self._machine = python.machine
        self._environment = loader.environment_folders(env)
        self.damaged: dict[str, str] = {}
        self.binaries: dict[str, Binary] = {}
        for name, path in paths.items():
            try:
                binary = elf.read(path)
            except elf.Damaged as error:
                self.damaged[name] = str(error)
                continue
            if binary and binary.machine == self._machine:  # the rest is code for a device
                self.binaries[name] = binary

        self._elsewhere: dict[str, list[str]] = {}
        for binary in self.binaries.values():
            for name in {os.path.basename(binary.path), binary.soname}:
                self._elsewhere.setdefault(name, []).append(binary.path)
        for path in loader.cached_libraries():
            self._elsewhere.setdefault(os.path.basename(path), []).append(path)

        self._closures = {binary: self._close(binary) for binary in (python, *self.binaries.values())}
        reachable = set(self._closures).union(*(c.found.values() for c in self._closures.values()))
        self._defined = set[bytes]().union(*(binary.defined for binary in reachable))

    def missing_libraries(self, name: str) -> Iterator[tuple[str, str]]:
        """Each library that cannot be found, with the file that asks for it."""
        for library, asker in self._closures[self.binaries[name]].missing.items():
            yield library, asker.path

    def loaded_with(self, name: str) -> list[str]:
        """The paths of the libraries that loading this binary brings in."""
        return [library.path for library in self._closures[self.binaries[name]].found.values()]

    def missing_versions(self, name: str) -> Iterator[tuple[str, str]]:
        """Each symbol version, such as GLIBC_2.38, with the library that is too old to have it."""
        binary = self.binaries[name]
        for needed, versions in binary.versions_needed.items():
            library = self._closures[binary].found.get(needed)
            if library and library.versions:
                yield from ((version, library.path) for version in versions if version not in library.versions)

    def missing_symbols(self, name: str) -> list[bytes]:
        binary = self.binaries[name]
        missing = binary.undefined - self._defined
        # A library may count on what its users link to.
        scopes = (scope for root, scope in self._closures.items() if root is binary or binary in scope.found.values())
        if missing and any(scope.missing for scope in scopes):
            missing = {symbol for symbol in missing if is_torch_symbol(symbol)}
        return sorted(missing)

    def _close(self, root: Binary) -> _Closure:
        closure = _Closure()
        queue = deque([(root, list[str]())])
        while queue:
            binary, inherited = queue.popleft()
            rpath = inherited if binary.runpath else [*binary.rpath, *inherited]
            folders = [*([] if binary.runpath else rpath), *self._environment, *binary.runpath]
            for needed in binary.needed:
                if needed in closure.found:
                    continue
                if library := self._locate(needed, folders):
                    closure.found[needed] = library
                    closure.missing.pop(needed, None)
                    queue.append((library, rpath))
                else:
                    closure.missing.setdefault(needed, binary)
        return closure

    def _locate(self, needed: str, folders: list[str]) -> Binary | None:
        candidates = [
            *(os.path.join(folder, needed) for folder in folders),
            *self._elsewhere.get(needed, []),
            *(os.path.join(folder, needed) for folder in loader.trusted_folders()),
        ]
        for path in filter(os.path.isfile, candidates):
            folder, name = os.path.split(path)
            with contextlib.suppress(elf.Damaged):
                # $ORIGIN is the folder in which the name was found, even if the name is a link.
                library = elf.read(os.path.join(os.path.realpath(folder), name))
                if library and library.machine == self._machine:
                    return library
        return None


def is_torch_symbol(symbol: bytes) -> bool:
    return bool(_TORCH_SYMBOL.match(symbol))


def describe_symbols(symbols: list[bytes]) -> str:
    shown = ", ".join(_demangle(symbol) for symbol in symbols[:_SHOWN_SYMBOLS])
    return shown + (f" and {len(symbols) - _SHOWN_SYMBOLS} more" if len(symbols) > _SHOWN_SYMBOLS else "")


def _demangle(symbol: bytes) -> str:
    """The symbol as an ImportError spells it, and its C++ name."""
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol.decode()
    demangle.restype = ctypes.c_char_p
    readable = demangle(symbol, None, None, ctypes.byref(ctypes.c_int())) if symbol[:2] == b"_Z" else None
    return symbol.decode() + (f" ({readable.decode().partition('(')[0]})" if readable else "")
