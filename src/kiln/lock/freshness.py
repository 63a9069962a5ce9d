"""Where a stack's lock is kept, and whether it still matches the stack."""

from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.formats import lockfile
from kiln.formats.lockfile import Lock, Target
from kiln.lock import models, projects
from kiln.stack import vendor as vendors
from kiln.stack.model import Stack
from kiln.stack.schema import Settings
from kiln.util import home, toml
from kiln.util.files import sha256_file, short_hash

_STUBS = "driver stubs"  # they are taken off the LD_LIBRARY_PATH that the SDK's scripts set


def beside(stack_file: Path) -> Path:
    return stack_file.with_suffix(".lock")


def writable_path(stack_file: Path) -> Path:
    """A user's lock sits beside their stack. A vendor's folder is never written, so its locks go to KILN_HOME."""
    if vendors.owner_of(stack_file) is None:
        return beside(stack_file)
    # Named for the shipped lock it started from, so that it cannot hide a newer one.
    shipped = beside(stack_file)
    origin = sha256_file(shipped)[:8] if shipped.exists() else "local"
    return home.root() / "locks" / stack_file.parent.name / f"{stack_file.stem}.{origin}.lock"


def current_path(stack_file: Path) -> Path:
    path = writable_path(stack_file)
    return path if path.exists() else beside(stack_file)


def chip_key(stack: Stack) -> str | None:
    return stack.chip if stack.varies_by_chip else None


def vendor_key(stack: Stack) -> str | None:
    return stack.vendor.name if stack.moved else None


def target_in(lock: Lock, stack: Stack) -> Target | None:
    return lock.target(stack.platform.name, chip_key(stack), vendor_key(stack))


def locked_target(stack: Stack) -> Target | None:
    """The stack's own lock entry, stale or not."""
    return target_in(lockfile.read(current_path(stack.path)), stack)


def inherited_target(stack: Stack) -> Target | None:
    """The nearest parent's entry. Starting from it keeps the parent's versions, and so shares its layers."""
    for parent in stack.lineage:
        lock = lockfile.read(current_path(parent))
        platform, vendor = stack.platform.name, None if vendors.owner_of(parent) else vendor_key(stack)
        if found := lock.target(platform, chip_key(stack), vendor) or lock.target(platform, None, vendor):
            return found
    return None


def inputs_of(stack: Stack) -> dict[str, list[str]]:
    """Everything in the stack that resolution depends on."""
    settings = stack.settings
    adopted, scripts = ["adopted"] * settings.adopt, settings.env_scripts
    inputs = {
        "base": [stack.base, f"python {stack.python}", *adopted, *scripts],
        "pins": [f"{name}=={stack.pins[name]} from {stack.index_of(name)}" for name in sorted(stack.pins)],
        **{f"{layer} requirements": sorted(lines) for layer, lines in stack.requirements.items()},
        "requirements in `wheels`": _met_by_folders(stack),
        **{
            name: sorted(table[key])
            for table, key, name in toml.places(msgspec.to_builtins(settings), Settings, "lock")
        },
        "provides": sorted(f"{name} for {other}" for name, other in stack.provides.items()),
        "overlays": sorted(f"{name} over {other}" for name, other in stack.overlays.items()),
        _STUBS: (settings.selftest.driver_stubs or ["none"]) if scripts else [],
        "models": [models.input_of(name, model) for name, model in sorted(stack.models.items())],
        "projects": [short_hash(*projects.metadata_fingerprint(path)) for path in projects.of(stack)],
    }
    return {key: lines for key, lines in inputs.items() if lines}


def _met_by_folders(stack: Stack) -> list[str]:
    """So that a wheel put there later takes over from the public one."""
    files = (path.name for folder in stack.settings.wheels for path in Path(folder).glob("*.whl"))
    if present := {canonicalize_name(file.partition("-")[0]) for file in files}:
        lines = (line for layer in stack.requirements.values() for line in layer)
        return sorted(present & {canonicalize_name(Requirement(line).name) for line in lines})
    return []


def changes(stack: Stack, target: Target) -> list[str]:
    """What has changed since the target was locked; empty if it is current."""
    return _changed_inputs(stack, target) + rebuilt_wheels(stack, target)


def _changed_inputs(stack: Stack, target: Target) -> list[str]:
    now = inputs_of(stack)
    if _STUBS not in target.inputs and not _has_stubs_on_path(stack, target):
        now.pop(_STUBS, None)  # the first release did not record them
    return [key for key in {**now, **target.inputs} if now.get(key) != target.inputs.get(key)]


def _has_stubs_on_path(stack: Stack, target: Target) -> bool:
    return not set(target.base.env.get("LD_LIBRARY_PATH", "").split(":")).isdisjoint(
        stack.settings.selftest.driver_stubs
    )


def has_same_base(stack: Stack, target: Target) -> bool:
    """Whether what the target says of its base holds for this stack."""
    return {"base", _STUBS}.isdisjoint(_changed_inputs(stack, target))


def rebuilt_wheels(stack: Stack, target: Target) -> list[str]:
    """Locked wheels that the user has since rebuilt or replaced in the stack's own folders."""
    if not stack.settings.wheels:
        return []
    from kiln.store.indexes import WHEEL_FOLDERS, project_of

    present: dict[str | None, list[Path]] = {}
    for folder in stack.settings.wheels:
        for path in Path(folder).glob("*.whl"):
            present.setdefault(project_of(path.name), []).append(path)
    rebuilt = []
    for package in (*target.packages, *target.tools):
        namesakes = present.get(package.name, [])
        same = (path.name == package.file and sha256_file(path) == package.sha256 for path in namesakes)
        if package.index == WHEEL_FOLDERS and namesakes and not any(same):
            rebuilt.append(package.file)
    return rebuilt
