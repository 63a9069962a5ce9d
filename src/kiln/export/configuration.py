"""The variables and volumes that the user gives an exported service. Only values that were typed are written out."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kiln.host import run_options
from kiln.host.service_runtime import ServiceRuntime
from kiln.stack.service import VARIABLE
from kiln.util.errors import BadInput, Finding
from kiln.util.secrets import is_secret


@dataclass(frozen=True)
class Configuration:
    env: Mapping[str, str] = field(default_factory=dict)
    passed_on: list[str] = field(default_factory=list)  # names, whose values Compose takes from its own environment
    env_files: list[Path] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)  # Kubernetes' Secrets, whose keys become variables
    volumes: list[str] = field(default_factory=list)  # SOURCE:TARGET[:OPTIONS]


def parse(
    env: list[str], env_files: list[Path], secrets: list[str], volumes: list[str], *, for_cluster: bool
) -> Configuration:
    passed_on = [entry for entry in env if VARIABLE.fullmatch(entry)]
    if for_cluster and (passed_on or env_files):
        message = "a cluster cannot read this machine's variables or files, and kiln copies none into a manifest"
        fix = "Run `kubectl create secret generic NAME --from-env-file FILE`, and give --secret NAME."
        raise BadInput("usage", message, fix)
    if unnamed := [entry for entry in env if "=" not in entry and entry not in passed_on]:
        raise BadInput("usage", f"--env {unnamed[0]} cannot be passed on", "Use letters, digits and _ in its name.")
    typed = run_options.variables(entry for entry in env if "=" in entry)
    return Configuration(
        typed, passed_on, [each.absolute() for each in env_files], secrets, _volumes(volumes, for_cluster)
    )


def _volumes(entries: list[str], for_cluster: bool) -> list[str]:
    by_target = {}
    for volume in (run_options.volume(entry, remote=for_cluster) for entry in entries):
        source, target, *options = volume.split(":")
        if for_cluster and (options not in ([], ["ro"], ["rw"]) or not (source[0] == "/" or is_object_name(source))):
            fix = "Write CLAIM:/folder or /path/on/the/node:/folder, and add :ro if it is only read."
            raise BadInput("usage", f"--volume {volume} means nothing to Kubernetes", fix)
        if target.rstrip("/") in by_target:
            raise BadInput("usage", f"two volumes are to be mounted at {target}", "Give each a folder of its own.")
        by_target[target.rstrip("/")] = volume
    return list(by_target.values())


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(r"[a-z0-9]+((\.|-+)[a-z0-9]+)*", text))


def remarks(
    given: Configuration, runtime: ServiceRuntime, present: list[str], *, for_cluster: bool
) -> Iterator[Finding]:
    """`present` are the variables that the container has anyway."""
    privately = "--secret" if for_cluster else "--env NAME or --env-file"
    for name in (name for name, value in given.env.items() if is_secret(name, value)):
        message = f"{name} looks like a secret, and its value is in the exported file"
        yield Finding("warning", "export.secret", message, f"To keep it out, use {privately}.")
    names = [*present, *given.env, *given.passed_on, *run_options.variables_in(given.env_files)]
    if not given.secrets:  # whose keys only the cluster knows
        yield from runtime.unset_variables(names, f"If it needs them, add --env NAME=VALUE, or {privately}.")
