"""The folder that kiln copies into an image, and how the self-test uses libraries that the stack must never see."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
SUITES = PACKAGE / "suites"
VENDORS = PACKAGE.parent / "vendors.json"
LIBRARIES = PACKAGE.parent / "lib"

# Tests say `import pytest`, and must get the one that is running them.
_SHARED_WITH_TESTS = {"pytest", "_pytest"}


def child_command(role: str, *arguments: str) -> list[str]:
    return [sys.executable, str(PACKAGE / "__main__.py"), f"--as-{role}", *arguments]


@contextmanager
def own_libraries() -> Iterator[None]:
    """Serve imports from the payload's `lib` folder within the block, and forget them after it.

    Modules imported inside keep their references. Code under test that later imports `packaging`
    gets the stack's, or an ImportError if the stack has none.
    """
    if not LIBRARIES.is_dir():  # in a checkout they are simply installed
        yield
        return
    private = {entry.stem for entry in LIBRARIES.iterdir()} - _SHARED_WITH_TESTS
    displaced = {name: sys.modules.pop(name) for name in _loaded(private)}
    sys.path.insert(0, str(LIBRARIES))
    try:
        yield
    finally:
        sys.path.remove(str(LIBRARIES))
        for name in _loaded(private):
            del sys.modules[name]
        sys.modules.update(displaced)


def _loaded(packages: set[str]) -> list[str]:
    return [name for name in sys.modules if name.partition(".")[0] in packages]
