"""Is what is installed what the stack asked for?"""

import platform
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln_selftest.inspection import installed
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import note, require_none, require_none_of_packages, skip, warn
from kiln_selftest.search_path import package_folder

_NOT_LOCKED = {"kiln-compat"}


def test_pins(manifest: Manifest) -> None:
    if manifest.foreign:
        skip("a foreign image has no pins")
    faults = list(_differences(manifest.pins, "pinned"))
    if manifest.python and not f"{platform.python_version()}.".startswith(f"{manifest.python}."):
        faults.append(f"Python is {platform.python_version()}, but {manifest.python} is pinned")
    for provider, replaced in manifest.provides.items():
        if present := installed.packages().get(replaced):
            faults.append(f"{present} is installed, but {provider} stands in for it")
    excluded = filter(None, map(installed.packages().get, manifest.exclude))
    faults += [f"{package} is installed, but the stack excludes it" for package in excluded]
    require_none(faults, fix="find the step that replaced the package, or change the pin")
    note(", ".join(str(installed.packages()[canonicalize_name(name)]) for name in manifest.pins))


def test_lock(manifest: Manifest) -> None:
    if manifest.locked is None:
        skip("the image has no lock")
    faults = list(_differences(manifest.locked, "locked"))
    if not manifest.adopt:
        extra = (package for package in installed.of_the_stack(manifest) if package.name not in manifest.locked)
        faults += [f"{package} is installed, but not locked" for package in extra if package.name not in _NOT_LOCKED]
    require_none(faults, fix="add packages through the stack's requirements, and rebuild")
    note(f"{len(manifest.locked)} packages")


def _differences(wanted: dict[str, str], how: str) -> Iterator[str]:
    for name, version in wanted.items():
        package = installed.packages().get(canonicalize_name(name))
        if package is None:
            yield f"{name} is not installed, but {version or 'it'} is {how}"
        elif version and not installed.satisfies(package.version, f"=={version}"):
            yield f"{package} is installed in {package.site}, but {version} is {how}"


def test_rules(manifest: Manifest) -> None:
    if manifest.rule_errors is None:
        skip("no rules were passed in; those of a stack are applied before its build")
    require_none(manifest.rule_errors, fix="install versions that go together")
    if manifest.rule_warnings:
        warn("\n".join(manifest.rule_warnings))


def test_requirements(manifest: Manifest) -> None:
    """`pip check`, extras included, and knowing what the stack declares."""
    packages = installed.packages()
    overrides = installed.requirements(manifest.overrides)
    provided = {replaced for provider, replaced in manifest.provides.items() if provider in packages}
    pending = [(package.name, "") for package in installed.of_the_stack(manifest)]
    seen, faults = set(pending), {}
    while pending:
        name, extra = pending.pop()
        stated = [each for each in packages[name].needs(extra) if each.name not in (*provided, *manifest.exclude)]
        for required in _overridden(stated, overrides):
            found = packages.get(required.name)
            if found is None or not installed.satisfies(found.version, required.specifier):
                state = f"{found.version} is installed" if found else "it is not installed"
                faults[f"{packages[name]} requires {required.name}{required.specifier}, but {state}"] = [name]
                continue
            extras = {(required.name, wanted) for wanted in required.extras} - seen
            seen |= extras
            pending += extras
    require_none_of_packages(faults, fix="install a version that fits, or declare an override in the stack")


def _overridden(stated: list[Requirement], overrides: list[Requirement]) -> Iterator[Requirement]:
    """As uv has it: overrides replace a requirement whole, so with none that applies here, it is dropped."""
    for requirement in stated:
        replacements = [override for override in overrides if override.name == requirement.name]
        yield from filter(installed.applies, replacements) if replacements else [requirement]


def test_triton_backend(manifest: Manifest) -> None:
    """A vendor's Triton can have upstream's name and version. Only its backend tells them apart."""
    triton = package_folder("triton")
    if not manifest.has_triton:
        skip("the stack has no Triton")
    backends = sorted(path.parent.name for path in triton.glob("backends/*/compiler.py")) if triton else []
    if manifest.triton_backend not in backends:
        state = f"it has {', '.join(backends) or 'none'}" if triton else "it is not installed"
        fault = f"Triton lacks the {manifest.triton_backend} backend: {state}"
        require_none([fault], fix="install the vendor's Triton, from the vendor's index")
    note(", ".join(backends))
