"""What the image offers a process that starts with no shell and no entrypoint."""

import os
import re
import shutil
import sys
from pathlib import Path

from kiln_selftest.inspection import loader, toolchain
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import require_none, skip, warn

_EXPORT = re.compile(r"^\s*(?:export\s+)?LD_LIBRARY_PATH=(\S+)", re.MULTILINE)


def test_toolchain(manifest: Manifest) -> None:
    programs = [] if manifest.foreign else manifest.programs
    missing = [f"{program} is not on PATH" for program in programs if not shutil.which(program)]
    if not (manifest.has_compiler or missing):
        skip(toolchain.LEFT_OUT)
    faults = toolchain.faults() if manifest.has_compiler else []
    fixes = [toolchain.FIX] * bool(faults) + ["add the SDK's bin folder to `paths.PATH`"] * bool(missing)
    require_none([*faults, *missing], fix="; ".join(fixes))


def test_environment(manifest: Manifest, image_env: dict[str, str]) -> None:
    if manifest.foreign:
        skip("a foreign image declares no environment")
    for_the_test = {*manifest.serve.get("test_env", {}), *manifest.serve.get("test_secrets", [])}
    # Values stay out of the report: they may be secrets.
    faults = [
        f"{name} {'differs from the stack file' if name in image_env else 'is not set'}"
        for name, value in manifest.env.items()
        if name not in for_the_test and not _is_kept(name, value, image_env.get(name), manifest)
    ]
    python = shutil.which("python")
    if python is None:
        faults.append("python is not on PATH")
    elif not os.path.samefile(python, sys.executable) or (
        not manifest.adopt and not os.path.samefile(Path(python).parent, Path(sys.executable).parent)
    ):
        faults.append(f"python on PATH is {python}, not the stack's {sys.executable}")
    require_none(faults, fix="set it with ENV: `docker exec` and Kubernetes skip .bashrc and the entrypoint")


def _is_kept(name: str, value: str, actual: str | None, manifest: Manifest) -> bool:
    """Whoever starts the container chooses the cards, and a runtime may add to search paths."""
    chooses_cards = name == manifest.device_variable if manifest.device_variable else name.endswith("_VISIBLE_DEVICES")
    if actual is None or chooses_cards:
        return actual is not None
    if name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        return set(value.split(":")) <= set(actual.split(":"))
    return actual == value


def test_shell_only_paths() -> None:
    """Libraries that are opened by name at run time leave no trace for image.libraries to follow."""
    known = {*loader.environment_folders(os.environ), *map(os.path.dirname, loader.cached_libraries())}
    known = set(map(os.path.realpath, [*known, *loader.trusted_folders()]))
    home = Path(os.path.expanduser("~"))
    scripts = [home / ".bashrc", home / ".profile", Path("/etc/profile"), Path("/etc/bash.bashrc")]
    faults = [
        f"only {script} puts {folder} on LD_LIBRARY_PATH"
        for script in [*scripts, *sorted(Path("/etc/profile.d").glob("*.sh"))]
        if os.access(script, os.R_OK)
        for value in _EXPORT.findall(script.read_text(errors="replace"))
        for folder in re.findall(r"(?:^|[:\"'])(/[^:\"'$;]+)", value)
        if os.path.realpath(folder) not in known and any(Path(folder).glob("*.so*"))
    ]
    if faults:
        warn("\n".join([*faults, "Set it with ENV, or start the server through `bash -ic`."]))


def test_build_warnings(manifest: Manifest) -> None:
    """Optional steps of the build leave their output here when they fail."""
    folder = manifest.beside("warnings")
    if logs := sorted(folder.iterdir()) if folder else []:
        warn("\n".join(f"{log.name}:\n{log.read_text(errors='replace').strip()[-4000:]}" for log in logs))
