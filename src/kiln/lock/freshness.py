"""Where a stack's lock is kept, and whether it still matches the stack."""

from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Lock, Package, Project, Target
from kiln.lock import metadata, models, projects
from kiln.lock.metadata import Metadata
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.stack import vendor as vendors
from kiln.stack.model import Stack
from kiln.stack.remotes import Remote
from kiln.stack.ruleset import RuleSet
from kiln.stack.schema import PUBLIC
from kiln.util import home
from kiln.util.digests import sha256_of
from kiln.util.errors import Unavailable
from kiln.util.files import sha256_file, short_hash

_STUBS = "driver stubs"  # they are taken off the LD_LIBRARY_PATH that the SDK's scripts set
_NO_BINARY = "--no-binary"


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
    return stack.chip if stack.hardware.varies_by_chip else None


def vendor_key(stack: Stack) -> str | None:
    return stack.vendor.name if stack.hardware.vendor_overridden else None


def target_in(lock: Lock, stack: Stack) -> Target | None:
    return lock.target(stack.platform.name, chip_key(stack), vendor_key(stack))


def locked_target(stack: Stack) -> Target | None:
    """The stack's own lock entry, stale or not."""
    return target_in(lockfile.read(current_path(stack.path)), stack)


def inherited_target(stack: Stack) -> Target | None:
    """The nearest parent's entry. Starting from it keeps the parent's versions, and so shares its layers."""
    for parent in stack.identity.lineage:
        lock = lockfile.read(current_path(parent))
        platform, vendor = stack.platform.name, None if vendors.owner_of(parent) else vendor_key(stack)
        if found := lock.target(platform, chip_key(stack), vendor) or lock.target(platform, None, vendor):
            return found
    return None


def inputs_of(stack: Stack) -> dict[str, list[str]]:
    """Everything in the stack that resolution depends on."""
    dependencies = stack.dependencies
    adopted, scripts = ["adopted"] * stack.base.adopt, stack.base.env_scripts
    inputs = {
        "base": [stack.base.image, f"python {stack.base.python}", *adopted, *scripts],
        "pins": [
            f"{name}=={stack.dependencies.pins[name]} from {stack.dependencies.index_of(name)}"
            for name in sorted(stack.dependencies.pins)
        ],
        **{f"{layer} requirements": sorted(lines) for layer, lines in stack.dependencies.requirements.items()},
        "requirements in `wheels`": _met_by_folders(stack),
        "constraints": sorted(dependencies.constraints),
        "overrides": sorted(dependencies.overrides),
        "ops tools": sorted(dependencies.ops.requirements),
        "provides": sorted(f"{name} for {other}" for name, other in stack.dependencies.provides.items()),
        "overlays": sorted(f"{name} over {other}" for name, other in stack.dependencies.overlays.items()),
        _STUBS: (stack.checks.selftest.driver_stubs or ["none"]) if scripts else [],
        "URLs": sorted(
            f"{each.requirement or ''} {_with_hash(each)}".strip() for each in stack.dependencies.parsed.remotes
        ),
        _NO_BINARY: sorted(set(stack.dependencies.parsed.from_source)),
        "builds": sorted(_build_inputs(stack)),
        "patched packages": sorted(dependencies.patches),
        "models": [models.input_of(stack, name, model) for name, model in sorted(stack.service.models.items())],
        "projects": [short_hash(*projects.metadata_fingerprint(path)) for path in projects.of(stack)],
    }
    return {key: lines for key, lines in inputs.items() if lines}


def _met_by_folders(stack: Stack) -> list[str]:
    """So that a wheel put there later takes over from the public one."""
    files = (path.name for folder in stack.dependencies.wheels for path in Path(folder).glob("*.whl"))
    if present := {canonicalize_name(file.partition("-")[0]) for file in files}:
        lines = (line for layer in stack.dependencies.requirements.values() for line in layer)
        return sorted(present & {canonicalize_name(Requirement(line).name) for line in lines})
    return []


def changes(stack: Stack, target: Target, site: Site | None = None) -> list[str]:
    """What has changed since the target was locked; empty if it is current."""
    changed = _changed_inputs(stack, target) + [package.file for package in _superseded(stack, target)]
    changed += ["apt"] if target.os and target.os.apt != stack.base.apt else []
    return changed or [f"the metadata of {name}" for name in _changed_projects(stack, target, site)]


def _changed_inputs(stack: Stack, target: Target) -> list[str]:
    now = inputs_of(stack)
    if _STUBS not in target.inputs and not _has_stubs_on_path(stack, target):
        now.pop(_STUBS, None)  # the first release did not record them
    return [key for key in {**now, **target.inputs} if now.get(key) != target.inputs.get(key)]


def _has_stubs_on_path(stack: Stack, target: Target) -> bool:
    return not set(target.base.env.get("LD_LIBRARY_PATH", "").split(":")).isdisjoint(stack.checks.selftest.driver_stubs)


def has_same_base(stack: Stack, target: Target) -> bool:
    """Whether what the target says of its base holds for this stack."""
    return {"base", _STUBS}.isdisjoint(_changed_inputs(stack, target))


def _build_inputs(stack: Stack) -> Iterator[str]:
    for name, build in stack.dependencies.builds.items():
        yield from (f"{name}: {line}" for line in build.requirements)
        yield from (
            f"{name}: {folder} from {_with_hash(url)}" for folder, url in stack.dependencies.inputs_of(name).items()
        )
        yield f"{name}: variables {short_hash(repr(sorted(build.env.items())))}"


def _with_hash(remote: Remote) -> str:
    return f"{remote} {remote.sha256 or ''}".strip()


def still_good(stack: Stack, previous: Target | None, upgraded: Collection[str]) -> Target:
    """What of an earlier target a new one may keep."""
    if previous is None:
        return Target(stack.platform.name, {}, Base("local", ""))
    no_longer_built = set(previous.inputs.get(_NO_BINARY, [])) - set(stack.dependencies.parsed.from_source)
    gone = _superseded(stack, previous) + [each for each in previous.sources if each.name in no_longer_built]
    return msgspec.structs.replace(
        previous,
        packages=[each for each in previous.packages if each not in gone and each.name not in upgraded],
        tools=[each for each in previous.tools if each not in gone and each.name not in upgraded],
        source_inputs=[each for each in previous.source_inputs if each.layer.removeprefix("source-") not in upgraded],
        python=[] if any(each.name in upgraded for each in previous.python) else previous.python,
        models=[each for each in previous.models if each.name not in upgraded],
    )


def direct_specifiers(stack: Stack) -> dict[str, SpecifierSet]:
    allowed: dict[str, SpecifierSet] = {}
    for requirement in stack.asks_for(line for layer in stack.dependencies.requirements.values() for line in layer):
        allowed[requirement.name] = allowed.get(requirement.name, SpecifierSet()) & requirement.specifier
    return allowed


def entry_of(stack: Stack, project: Path, found: Metadata) -> Project:
    if not found.computed or project.is_file():
        return Project(found.name, found.version)
    watched, contents = projects.watched_files(stack, project), projects.contents(stack, project)
    return Project(found.name, found.version, watched, short_hash(*found.requires), contents)


def _superseded(stack: Stack, target: Target) -> list[Package]:
    return [*_ruled_out_by_hashes(stack, target), *_replaced_by_folders(stack, target)]


def _ruled_out_by_hashes(stack: Stack, target: Target) -> list[Package]:
    """The user's hashes say nothing of the vendor's builds, or of what git gives."""
    if not stack.dependencies.parsed.hashes:
        return []
    vendors_own = {*stack.dependencies.pins, *(each.package for each in RuleSet.of(stack.vendor).pairings)}
    theirs = [each for each in target.packages if each.name not in vendors_own and not each.commit]
    return [each for each in theirs if not stack.dependencies.allows_file(each.name, each.version, each.sha256)]


def _replaced_by_folders(stack: Stack, target: Target) -> Iterator[Package]:
    """Locked files in whose place a lock would now take another wheel from `wheels`."""
    if not stack.dependencies.wheels:
        return
    from kiln.lock.wheel_tags import Interpreter  # slow to import, as is the next
    from kiln.store.indexes import WHEEL_FOLDERS, Sources

    interpreter, direct = Interpreter(stack.base.python, stack.platform, target.base.glibc), direct_specifiers(stack)
    sources = Sources(stack, Site(offline=True))
    for package in (each for each in (*target.packages, *target.tools) if each.index in (PUBLIC, WHEEL_FOLDERS)):
        is_direct = (
            package.name in direct and package.name not in stack.dependencies.pins and package in target.packages
        )
        offers, exactly = sources.in_stack_folders(package.name), SpecifierSet(f"=={package.version}")
        best = interpreter.best(offers, direct[package.name] if is_direct else exactly)
        is_other = best and (best.file, sha256_of(local_path(best.url) or Path())) != (package.file, package.sha256)
        if is_other or (offers and best is None and package.index == WHEEL_FOLDERS):
            yield package


def _changed_projects(stack: Stack, target: Target, site: Site | None) -> Iterator[str]:
    """A backend is asked again once any of the project's files has changed."""
    for path, locked in zip(projects.of(stack), target.projects, strict=False):
        if locked.watched and locked.contents != projects.contents(stack, path):
            try:
                found = metadata.of_project(stack, path, site or Site.load(), None)
                is_same = (found.version, short_hash(*found.requires)) == (locked.version, locked.requires)
            except (metadata.NeedsImage, Unavailable):
                is_same = projects.watched_files(stack, path).startswith(locked.watched)
            if not is_same:
                yield locked.name
