"""The build context: every file that a Dockerfile may mount, by its name there."""

import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from kiln import __version__
from kiln.build import manifest
from kiln.build.plan import Plan, numbered
from kiln.engine import mounts
from kiln.formats.lockfile import Package, Target
from kiln.formats.manifest import ROOT
from kiln.lock import projects
from kiln.selftest import payload
from kiln.stack import patches, user_files
from kiln.stack.model import Stack
from kiln.store import layout, wheels
from kiln.util import resources
from kiln.util.digests import fingerprint, sha256_of
from kiln.util.files import Files, mode_of, replacing, tree, write_atomically

T = TypeVar("T")

_INSTALLER_SCRIPTS = ("install.py", "install_kit.py", "build_project.py", "bytecode.py", "patch.py", "settle.py")


def os_files(dockerfile: str) -> Files:
    return {
        "Dockerfile": dockerfile.encode(),
        **_under("os", tree(resources.SCRIPTS, lambda p: p.suffix != ".sh")),
    }


def deb_files(plan: Plan) -> Files:
    """What an OS stage with locked debs has besides."""
    debs = plan.locked_os.added if plan.locked_os else []
    return {
        **_under("dpkg", {name: resources.DPKG / name for name in ("install.sh", "settle.sh")}),
        **{f"debs/{deb.layer}/{deb.name}.deb": layout.path_of(deb.sha256, deb.file) for deb in debs},
        "debs/os/.keep": b"",
        "mounts.tar": mounts.as_tar(),
    }


def os_key(plan: Plan, stage: str, *base: str) -> str:
    """All that the OS stage depends on. That of an unlocked one stays as it is, since bundles hold such stages."""
    if plan.locked_os is None:
        return fingerprint(os_files(stage), *base)[:16]
    scripts = {name: source for name, source in deb_files(plan).items() if not name.startswith("debs/")}
    debs = (f"{deb.layer} {deb.sha256}" for deb in plan.locked_os.debs)
    return fingerprint(os_files(stage) | scripts, *base, *debs)[:16]


def foundation_files(plan: Plan, target: Target, dockerfile: str) -> Files:
    """What each build of a stack has, whichever stage it is for."""
    return {
        **os_files(dockerfile),
        "mounts.tar": mounts.as_tar(),
        **{f"installer/{name}": resources.SCRIPTS / name for name in _INSTALLER_SCRIPTS},
        **{f"wheels/{layer}/skip-bytecode.txt": _skip_list(plan.stack, layer, target) for layer in plan.layers},
    }


def own_files(plan: Plan, target: Target, dockerfile: str) -> Files:
    """What comes from kiln and from the user. With the lock in the manifest, these decide the whole image."""
    checks, serve = plan.stack.checks, plan.stack.service.serve
    tests, kernels = _numbered(plan.stack, "tests", checks.tests), _numbered(plan.stack, "kernels", checks.kernels)
    tests |= _numbered(plan.stack, "serve-tests", serve.tests if serve else [])
    entries = {path: user_files.of_entry(plan.stack, path) for path in plan.stack.service.files}
    hashes = {path: fingerprint(dict(found)) for path, found in entries.items()}
    record = manifest.of(plan, target, [f"{ROOT}/{name}" for name in kernels if name.endswith(".py")], hashes)
    pins = "".join(f"{name}=={version}\n" for name, version in plan.stack.dependencies.pins.items())
    return {
        **foundation_files(plan, target, dockerfile),
        **_patch_files(plan.stack, target),
        **_under("ops", tree(resources.OPS)),
        "wheels/ops/skip-bytecode.txt": b"",  # the folder must exist, even where the base has every tool
        **_under("kit", payload.own_files(plan.stack.platform)),
        **_under("compat", tree(resources.COMPAT)),
        **_under("record", {**tests, **kernels}),
        "record/manifest.json": record.encode(),
        **dict.fromkeys(("record/constraints.txt", "constraints/constraints.txt"), pins.encode()),
        **(_under("service", _service_scripts()) if plan.service.setup_arguments else {}),
        **{
            f"files/{number}/entry/{name}".rstrip("/"): path
            for number, found in enumerate(entries.values())
            for name, path in found.items()
        },
        **dict(_project_files(plan.stack, target)),
    }


def _service_scripts() -> dict[str, Path]:
    return tree(resources.TEMPLATES / "service") | {"settle.py": resources.SCRIPTS / "settle.py"}


def whole(own: Files, plan: Plan, target: Target, built: Mapping[str, Path] = {}) -> Files:
    """`own` and what follows from it: the locked wheels and models, the installer, and kiln_compat as a wheel."""
    files = {name: source for name, source in own.items() if not name.startswith("compat/")}
    compat_name, compat_wheel = compat()
    files |= {f"wheels/compat/{compat_name}": compat_wheel, **_under("kit", payload.library_files())}
    tools = [each for each in target.tools if not each.layer.startswith("source-")]
    files |= wheel_files(plan.stack, [*target.packages, *tools], built)
    for model in target.models:
        files |= {f"models/{model.name}/{each.path}": layout.path_of(each.sha256, each.file) for each in model.files}
    return files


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


def recipe(
    stack: Stack, name: str, version: str, subdirectory: str | None = None, *, is_source: bool = False
) -> dict[str, Any]:
    """What templates/scripts/build_project.py is told of one build."""
    before = patches.around_a_build(_patches_of(stack, name))[0] if is_source else []
    env = stack.dependencies.builds[name].env if name in stack.dependencies.builds else {}
    return {
        "name": name,
        "version": version,
        "subdirectory": subdirectory or "",
        "env": env,
        "patches": before,
        "inputs": [],
    }


def _patches_of(stack: Stack, name: str) -> list[patches.Patch]:
    return [patches.read(Path(file)) for file in stack.dependencies.patches.get(name, [])]


def _patch_files(stack: Stack, target: Target) -> Files:
    """A patch that changes only Python files lies over the installed package, so that it compiles nothing."""
    listed = {name: _patches_of(stack, name) for name in stack.dependencies.patches}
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


def write(files: Files, folder: Path) -> None:
    """Make `folder` hold exactly these files. Unchanged ones are left alone, so the engine need not reread them."""
    for path in list(folder.rglob("*")):
        if not path.is_dir() and str(path.relative_to(folder)) not in files:
            path.unlink()
    for name, source in files.items():
        _write_one(source, folder / name)
    # Whatever the user's umask, any UID in the image must be able to read what is copied there.
    for subfolder, _, _ in os.walk(folder, topdown=False):
        if os.listdir(subfolder) or os.path.relpath(subfolder, folder) in files:
            os.chmod(subfolder, 0o755)
        else:
            os.rmdir(subfolder)


def _write_one(source: Path | bytes, path: Path) -> None:
    if isinstance(source, Path) and source.is_dir():  # an empty one
        if path.is_file():
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():  # a project's folder has become a file
        shutil.rmtree(path)
    if isinstance(source, Path) and source.is_relative_to(layout.root()):
        if not (path.exists() and path.samefile(source)):
            path.unlink(missing_ok=True)
            try:
                os.link(source, path)
            except OSError:  # a file system without hard links
                shutil.copy2(source, path)
        return
    if isinstance(source, bytes):
        if not path.exists() or path.read_bytes() != source:
            write_atomically(path, source)
    elif not path.exists() or sha256_of(source) != sha256_of(path):
        path.unlink(missing_ok=True)
        shutil.copyfile(source, path)
    if path.stat().st_mode & 0o777 != mode_of(source):
        path.chmod(mode_of(source))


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


def _skip_list(stack: Stack, layer: str, target: Target) -> bytes:
    patterns = stack.dependencies.skip_bytecode
    if layer in ("torch", "pins"):  # stacks share these layers, so a pattern for another package must not reach them
        own = tuple(package.name.replace("-", "_") for package in target.packages if package.layer == layer)
        patterns = [pattern for pattern in patterns if pattern.lstrip("!").startswith(("*", *own))]
    return "".join(f"{pattern}\n" for pattern in patterns).encode()


def _project_files(stack: Stack, target: Target) -> Iterator[tuple[str, Path | bytes]]:
    for number, (path, project) in enumerate(zip(projects.of(stack), target.projects, strict=True)):
        folder = f"projects/{number}/{'sdist' if path.is_file() else 'source'}"
        yield from _under(folder, user_files.of_project(stack, path)).items()
        yield f"projects/{number}/recipe.json", json.dumps(recipe(stack, project.name, project.version)).encode()
        yield f"wheels/project-{number}/skip-bytecode.txt", b""  # the folder must exist, even with no tools


def _numbered(stack: Stack, folder: str, entries: list[str]) -> dict[str, Path]:
    files = {}
    for entry, path in numbered(entries).items():
        name = f"{folder}/{entry}"
        found = {name: path} if path.is_file() else _under(name, user_files.of_tests(stack, path))
        files.update(found)
    return files


def _under(folder: str, files: Mapping[str, T]) -> dict[str, T]:
    return {f"{folder}/{name}": source for name, source in files.items()}
