"""The vendors that kiln knows, from the vendors.json that it writes beside this package."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from typing import Any

from kiln_selftest import payload, search_path
from kiln_selftest.usage import UsageError

_ASK_KILN = """
import json
from kiln.selftest import manifests
from kiln.util import platforms
print(json.dumps(manifests.of_vendors(platforms.native())))
"""


def detect() -> dict[str, Any]:
    """The manifest of the first vendor with a clue that matches. The last has no clues, and takes what is left."""
    *known, default = _entries()
    found = next((entry for entry in known if any(map(_matches, entry["clues"]))), default)
    return dict(found["manifest"])


def packages() -> list[str]:
    """The distributions that belong to one vendor or another."""
    names = []
    for entry in _entries():
        stack = entry["manifest"]["stack"]
        names += [clue["package"] for clue in entry["clues"] if "package" in clue]
        names += [*stack["overlays"], *stack["provides"]]
    return names


def _matches(clue: dict[str, str]) -> bool:
    if "variable" in clue:
        text = os.environ.get(clue["variable"])
    else:
        text = search_path.version_of(clue["package"]) if "package" in clue else search_path.read(clue["file"])
    return bool(text and re.search(clue.get("pattern", "."), text))


@cache
def _entries() -> list[dict[str, Any]]:
    return list(json.loads(payload.VENDORS.read_bytes() if payload.VENDORS.exists() else _from_checkout())["vendors"])


def _from_checkout() -> bytes:
    """A checkout has no vendors.json, but it has the kiln that writes one."""
    source = payload.PACKAGE.parent
    venv = source.parent / ".venv/bin/python"
    done = subprocess.run(
        [venv if venv.exists() else sys.executable, "-c", _ASK_KILN],
        cwd=source,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode != 0:
        raise UsageError(
            f"cannot tell this Python's vendor: there is no {payload.VENDORS}, and no kiln here to make one",
            "in a checkout, run `make setup`; or describe the device with --manifest",
        )
    return done.stdout.splitlines()[-1]
