"""The files of an image's build context: kiln's own, the user's, and the locked ones."""

import json
from collections.abc import Iterator
from pathlib import Path

from kiln import __version__
from kiln.build import manifest, own_files
from kiln.build.plan import ImagePlan
from kiln.dockerfile import installer
from kiln.dockerfile.context import under
from kiln.formats.lockfile import Target
from kiln.selftest import payload
from kiln.stack import patches
from kiln.stack.model import Stack
from kiln.store import wheels
from kiln.util import resources
from kiln.util.files import Files, tree


def source_files(stack: Stack, target: Target, plan: ImagePlan) -> Files:
    """All but the locked files."""
    own = own_files.of(stack)
    pins = "".join(f"{name}=={version}\n" for name, version in stack.dependencies.pins.items())
    compat_name, compat_wheel = compat()
    return {
        "Dockerfile": plan.dockerfile().encode(),
        **installer.script_files(stack, target, plan.layers),
        **_patch_files(stack, target),
        **under("ops", tree(resources.OPS)),
        "wheels/ops/skip-bytecode.txt": b"",  # the folder must exist, even where the base has every tool
        f"wheels/compat/{compat_name}": compat_wheel,
        **under("payload", payload.own_files(stack.platform)),
        **under("record", own.checks),
        "record/manifest.json": manifest.of(stack, target, plan, own).encode(),
        **dict.fromkeys(("record/constraints.txt", "constraints/constraints.txt"), pins.encode()),
        **(under("service", _service_scripts()) if plan.service.setup_arguments or plan.service.hub_links else {}),
        **{
            f"files/{number}/entry/{name}".rstrip("/"): path
            for number, found in enumerate(own.entries.values())
            for name, path in found.items()
        },
        **dict(_project_files(stack, target, own)),
    }


def _service_scripts() -> dict[str, Path]:
    return tree(resources.TEMPLATES / "service") | {"reproducible.py": resources.SCRIPTS / "reproducible.py"}


def _patch_files(stack: Stack, target: Target) -> Files:
    """A patch that changes only Python files lies over the installed package, so that it compiles nothing."""
    listed = {name: installer.patches_of(stack, name) for name in stack.dependencies.patches}
    listed |= {
        each.name: patches.around_a_build(listed[each.name])[1] for each in target.sources if each.name in listed
    }
    return {"patches/patches.json": json.dumps(listed).encode()} if listed else {}


def compat() -> tuple[str, bytes]:
    """kiln_compat as a wheel: its file name and bytes."""
    contents = {
        name if name.endswith(".pth") else f"kiln_compat/{name}": path.read_bytes()
        for name, path in tree(resources.COMPAT).items()
    }
    return wheels.make("kiln-compat", __version__, contents)


def _project_files(stack: Stack, target: Target, own: own_files.OwnFiles) -> Iterator[tuple[str, Path | bytes]]:
    for number, ((path, files), project) in enumerate(zip(own.projects.items(), target.projects, strict=True)):
        spec = installer.build_spec(stack, project.name, project.version)
        yield from under(f"projects/{number}/{'sdist' if path.is_file() else 'source'}", files).items()
        yield f"projects/{number}/recipe.json", json.dumps(spec).encode()
        yield f"wheels/project-{number}/skip-bytecode.txt", b""  # the folder must exist, even with no tools
