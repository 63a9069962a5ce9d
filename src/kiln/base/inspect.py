"""What a base image really holds, learnt by running it once rather than guessed."""

import json
import re
import shlex
from contextlib import suppress
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import Base
from kiln.stack.model import Stack
from kiln.util.errors import BadInput, Refused

_SYSTEM = '. /etc/os-release; echo "$ID $VERSION_ID"; getconf GNU_LIBC_VERSION'
_PYTHONS = "for minor in $(seq 10 30); do if command -v python3.$minor >/dev/null; then echo 3.$minor; fi; done"
_SHELL_VARIABLES = {"_", "SHLVL", "PWD", "OLDPWD", "HOME", "HOSTNAME", "TERM", "PS1", "container"}
# With no driver in sight, an SDK's script may put its link-time stubs on the path. Kept, they could hide the real one.
_DROP_STUBS = """
IFS=: read -ra kiln_folders <<<"${LD_LIBRARY_PATH-}"
kiln_kept=
for kiln_folder in "${kiln_folders[@]}"; do
    for kiln_stubs in %s; do
        if [ "$kiln_folder" -ef "$kiln_stubs" ]; then continue 2; fi
    done
    kiln_kept=${kiln_kept:+$kiln_kept:}$kiln_folder
done
LD_LIBRARY_PATH=$kiln_kept
"""
_PYTHON = """
import importlib.metadata, json, os, re, shutil, subprocess, sys
found = [(each.metadata["Name"], each.version) for each in importlib.metadata.distributions()]
programs = {}
for path in filter(None, map(shutil.which, sys.argv[1:])):
    status, printed = subprocess.getstatusoutput(f"'{path}' --version")
    if status == 0 and (version := re.search(r"\\d+(\\.\\d+)+", printed)):
        programs.setdefault(os.path.basename(path), version[0])
print(json.dumps({"python": "%d.%d" % sys.version_info[:2], "packages": found, "programs": programs}))
"""
_REQUIREMENTS = """
import importlib.metadata, json, sys
print(json.dumps({name: importlib.metadata.requires(name) or [] for name in sys.argv[1:]}))
"""


def read(engine: Engine, image: Image, stack: Stack) -> Base:
    output = partial(_output, engine, image, stack)
    system, glibc, *pythons = output(["sh", "-c", f"{_SYSTEM}; {_PYTHONS}"], "find glibc").strip().splitlines()
    env = {}
    if stack.base.env_scripts:
        listing = output(["bash", "-c", _capture_script(stack)], "run the SDK's environment scripts")
        env = _changed_variables(listing, image.env)
    elif folders := image.env.get("LD_LIBRARY_PATH"):  # an SDK's image may end it in a colon
        env = _changed_variables(f"LD_LIBRARY_PATH={folders}", image.env)
    python, installed, programs = None, {}, {}
    if stack.base.adopt:
        command = ["python3", "-c", _PYTHON, "cmake", "ninja", *stack.vendor.sdk_compiler]
        found = json.loads(output(command, "run python3", env).splitlines()[-1])
        python, installed, programs = found["python"], _versions(found["packages"]), found["programs"]
        if python != stack.base.python:
            raise Refused(
                "adopt.python",
                f"{stack.base.image} has Python {python}, and the stack says {stack.base.python}",
                f'Set python = "{python}".',
            )
    user = image.config.get("User") or None
    return Base(
        "local",
        glibc.split()[-1],
        os=system.strip(),
        python=python,
        user=user,
        env=env,
        installed=installed,
        pythons=pythons or ["none"],
        programs=programs,
    )


def extras(engine: Engine, image: Image, stack: Stack, base: Base, names: list[str]) -> dict[str, list[str]]:
    """What the extras of these installed packages require."""
    printed = _output(engine, image, stack, ["python3", "-c", _REQUIREMENTS, *names], "run python3", base.env)
    found = json.loads(printed.splitlines()[-1])
    return {name: [line for line in found[name] if re.search(r";.*\bextra *==", line)] for name in names}


def _output(
    engine: Engine, image: Image, stack: Stack, command: list[str], purpose: str, env: dict[str, str] | None = None
) -> str:
    outcome = container.capture(engine, container.Container(image.id, command, env=env or {}))
    if outcome.status:
        raise Refused(
            "base.facts",
            f"cannot {purpose} in {stack.base.image}: {outcome.stderr.decode(errors='replace').strip()[-500:]}",
            "Check that `base` names an image of the kind that this stack extends, with glibc.",
        )
    return outcome.stdout.decode(errors="replace")


def _capture_script(stack: Stack) -> str:
    """An entry is a script and its arguments. One with a * is a pattern, and may match nothing."""
    lines = []
    for entry in stack.base.env_scripts:
        try:
            script, *arguments = shlex.split(entry)
        except ValueError as error:
            raise BadInput(
                "stack.value",
                f"{stack.path}: `env_scripts`: {entry!r} is not a script with its arguments",
                "Close its quotes, or remove it.",
            ) from error
        pattern = "*".join(map(shlex.quote, script.split("*")))
        unless_absent = '[ -e "$kiln_script" ] || continue; ' if "*" in script else ""
        source = f'. "$kiln_script" {shlex.join(arguments)} >&2 || {{ echo "$kiln_script failed" >&2; exit 1; }}'
        lines.append(f"for kiln_script in {pattern}; do {unless_absent}{source}; done")
    if stubs := stack.checks.selftest.driver_stubs:
        lines.append(_DROP_STUBS % shlex.join(stubs))
    return "\n".join([*lines, "env -0"])


def _changed_variables(listing: str, before: dict[str, str]) -> dict[str, str]:
    after = dict(entry.partition("=")[::2] for entry in listing.split("\0") if entry)
    for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        if name in after:  # scripts repeat what ENV has, and an empty entry means the working folder
            after[name] = ":".join(dict.fromkeys(filter(None, after[name].split(":"))))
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
