"""A receipt on disk: which command it is for, and whether it still holds."""

from __future__ import annotations

import json
import os
import sys
import zlib

from kiln import __version__, places
from kiln.receipt import seen

FOLDER = "receipts"
# All that an unchanged build reads of the environment. Named in full, since any other may hold a secret.
VARIABLES = (
    *("KILN_BASE", "KILN_CONFIG", "KILN_ENGINE", "KILN_HOME", "KILN_HOST_ROOT"),
    *("DOCKER_CERT_PATH", "DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST", "DOCKER_TLS_VERIFY"),
    *("HOME", "PATH", "PYTHONPATH", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
)


def occasion(words: list[str]) -> str:
    """The command, and who gives it where. One receipt serves it with and without --json."""
    host = os.uname()
    return json.dumps(
        [
            [word for word in words if word != "--json"],
            [os.environ.get(name) for name in VARIABLES],
            [os.getcwd(), os.getuid(), host.nodename, host.machine, sys.executable, __file__, __version__],
        ]
    )


def path_of(occasion: str) -> str:
    return os.path.join(places.home(), FOLDER, f"{zlib.crc32(occasion.encode()):08x}.json")


def answer(words: list[str]) -> tuple[str, str] | None:
    """What the command would say on stderr and print on stdout, if it has a receipt and nothing has changed."""
    try:
        asked = occasion(words)
        with open(path_of(asked), "rb") as file:
            receipt = json.load(file)
        if receipt["occasion"] != asked or any(seen.mark(path) != mark for path, mark in receipt["files"].items()):
            return None
        if receipt["docker"]:
            from kiln.receipt import daemon

            if not daemon.still_has(**receipt["docker"]):
                return None
        return receipt["said"], receipt["json" if "--json" in words else "text"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
