"""What the steps that install and build wheels mount: kiln's scripts, uv, the wheels, and each build's spec."""

import shutil
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kiln.formats.lockfile import Package, Target
from kiln.stack import patches
from kiln.stack.model import Stack
from kiln.store import layout, wheels
from kiln.util import resources
from kiln.util.files import Files, replacing, tree

_HEADERS = ["torch/include/*", "torch/share/*"]


def script_files(stack: Stack, target: Target, layers: Iterable[str]) -> Files:
    asked = stack.dependencies
    lists = {
        "skip-bytecode.txt": asked.skip_bytecode,
        "leave-out.txt": [*([] if stack.service.image.compiler else _HEADERS), *asked.leave_out],
        "strip.txt": asked.strip,
    }
    return {
        **{f"installer/{name}": path for name, path in tree(resources.SCRIPTS).items()},
        **{f"wheels/{layer}/{name}": _for_layer(lists[name], layer, target) for layer in layers for name in lists},
    }


def wheel_files(stack: Stack, packages: Iterable[Package], built: Mapping[str, Path] = {}) -> Files:
    """`built` has the wheel of each source."""
    files: Files = {}
    for package in packages:
        path = layout.path_of(package.sha256, package.file) if package.is_wheel else built[package.name]
        depth = len(wheels.covered_by(package.name, stack.dependencies.overlays))
        if package.layer == "installer":
            files["installer/uv"] = _installer(package)
        else:
            files[f"wheels/{package.layer}{f'/overlay-{depth}' * bool(depth)}/{path.name}"] = path
    return files


def build_spec(
    stack: Stack, name: str, version: str, subdirectory: str | None = None, *, is_source: bool = False
) -> dict[str, Any]:
    """What templates/scripts/build_project.py is told of one build."""
    before = patches.around_a_build(patches_of(stack, name))[0] if is_source else []
    return {
        "name": name,
        "version": version,
        "subdirectory": subdirectory or "",
        "env": stack.dependencies.build_of(name).env,
        "patches": before,
        "config_settings": stack.dependencies.build_of(name).config_settings,
        "inputs": [],
    }


def patches_of(stack: Stack, name: str) -> list[patches.Patch]:
    return [patches.read(Path(file)) for file in stack.dependencies.patches.get(name, [])]


def _installer(package: Package) -> Path:
    """The uv program for the image's platform, unpacked beside its wheel in the store."""
    wheel = layout.path_of(package.sha256, package.file)
    program = wheel.with_name("uv")
    with zipfile.ZipFile(wheel) as archive:
        member = next(each for each in archive.infolist() if each.filename.endswith(".data/scripts/uv"))
        if not program.exists() or program.stat().st_size != member.file_size:
            with replacing(program) as scratch, scratch.open("wb") as file:
                shutil.copyfileobj(archive.open(member), file)
                scratch.chmod(0o755)
    return program


def _for_layer(patterns: list[str], layer: str, target: Target) -> bytes:
    if layer in ("torch", "pins"):  # stacks share these layers, so a pattern for another package must not reach them
        own = tuple(package.name.replace("-", "_") for package in target.packages if package.layer == layer)
        patterns = [pattern for pattern in patterns if pattern.lstrip("!").startswith(("*", *own))]
    return "".join(f"{pattern}\n" for pattern in patterns).encode()
