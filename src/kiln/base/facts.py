"""What a base image really holds, learnt by running it once rather than guessed."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln.engine import container
from kiln.engine.client import Engine, Image
from kiln.findings import Refused
from kiln.lock.model import Base
from kiln.stack.model import Stack

_SYSTEM = '. /etc/os-release; echo "$ID $VERSION_ID"; getconf GNU_LIBC_VERSION'
# The scripts are arguments. They are shifted away first, since a sourced script sees its caller's.
_SOURCE_SCRIPTS = 'scripts=("$@"); set --; for script in "${scripts[@]}"; do . "$script" >&2 || exit; done; env -0'
_SHELL_VARIABLES = {"_", "SHLVL", "PWD", "OLDPWD", "HOME", "HOSTNAME", "TERM", "container"}
_PYTHON = """
import importlib.metadata, json, sys
found = [(each.metadata["Name"], each.version) for each in importlib.metadata.distributions()]
print(json.dumps({"python": "%d.%d" % sys.version_info[:2], "packages": found}))
"""


def read(engine: Engine, image: Image, stack: Stack) -> Base:
    def output(command: list[str], purpose: str, env: dict[str, str] | None = None) -> str:
        outcome = container.capture(engine, container.Container(image.id, command, env=env or {}))
        if outcome.status:
            raise Refused(
                "base.facts",
                f"cannot {purpose} in {stack.base}: {outcome.stderr.decode(errors='replace').strip()[-500:]}",
                "Check that `base` names an image of the kind that this stack extends, with glibc.",
            )
        return outcome.stdout.decode(errors="replace")

    system, glibc = output(["sh", "-c", _SYSTEM], "find glibc").strip().splitlines()[-2:]
    env = {}
    if scripts := stack.settings.env_scripts:
        listing = output(["bash", "-c", _SOURCE_SCRIPTS, "bash", *scripts], "run the SDK's environment scripts")
        env = _changed_variables(listing, image.env)
    python, installed = None, {}
    if stack.settings.adopt:
        found = json.loads(output(["python3", "-c", _PYTHON], "run python3", env).splitlines()[-1])
        python, installed = found["python"], _versions(found["packages"])
        if python != stack.python:
            raise Refused(
                "adopt.python",
                f"{stack.base} has Python {python}, and the stack says {stack.python}",
                f'Set python = "{python}".',
            )
    user = image.config.get("User") or None
    return Base("local", glibc.split()[-1], os=system.strip(), python=python, user=user, env=env, installed=installed)


def _changed_variables(listing: str, before: dict[str, str]) -> dict[str, str]:
    after = dict(entry.partition("=")[::2] for entry in listing.split("\0") if entry)
    return {
        name: value
        for name, value in sorted(after.items())
        if before.get(name) != value
        and name not in _SHELL_VARIABLES
        and not name.lower().endswith("_proxy")  # Podman passes the host's into every container
        and re.fullmatch(r"\w+", name)
        and "\n" not in value
    }


def _versions(packages: list[list[str | None]]) -> dict[str, str]:
    """The first of two copies on the path is the one that imports. A version that is none cannot be required."""
    versions: dict[str, str] = {}
    for name, version in packages:
        with suppress(InvalidVersion):
            if name and version:
                versions.setdefault(canonicalize_name(name), str(Version(version)))
    return dict(sorted(versions.items()))
