"""The stages under every build of a stack, as plain data: the OS, and the Python environment with the pins."""

from dataclasses import dataclass
from pathlib import Path

from kiln.base import python
from kiln.formats.lockfile import Os, Target
from kiln.formats.manifest import ROOT
from kiln.stack import devices
from kiln.stack.model import Stack

VENV = f"{ROOT}/venv"
ADDED_PYTHON = f"{ROOT}/python"


@dataclass(frozen=True)
class StackFacts:
    chip: str
    platform: str
    sdk: str | None
    python: str
    adopt: bool
    apt: list[str]
    pins: dict[str, str]


@dataclass(frozen=True)
class VendorContext:
    """`plan` in a vendor's template. Its names are public: see docs/reference/vendor.md."""

    stack: StackFacts
    python: str
    build_env: dict[str, str]
    sdk_apt: list[str]
    locked_os: Os | None


@dataclass(frozen=True)
class OsPlan:
    base: str
    is_bootstrapped: bool
    deb_layers: list[str]


@dataclass(frozen=True)
class PythonPlan:
    added_python: str | None  # its prefix, where the base lacks the stack's release
    sdk_env: dict[str, str] | None  # what the SDK's scripts set; None until a lock has run them
    paths: dict[str, list[str]]  # folders to put in front of each search path
    driver_stubs: str  # a search path for the single steps that import torch with no driver
    adds_compiler: bool  # the image has none, so each stage that compiles installs it
    venv: str = VENV


@dataclass(frozen=True)
class Environment:
    vendor_template: Path
    plan: VendorContext
    os: OsPlan
    python: PythonPlan


def of(stack: Stack, target: Target | None) -> Environment:
    """With no target, or one with no debs, it shows what a lock will come to."""
    system = stack.base
    facts = StackFacts(
        stack.chip, stack.platform.name, system.sdk, system.python, system.adopt, system.apt, stack.dependencies.pins
    )
    interpreter = "python3" if system.adopt else f"{VENV}/bin/python"
    context = VendorContext(facts, interpreter, _build_env(stack), system.sdk_apt, target.os if target else None)
    return Environment(stack.vendor.folder / "Dockerfile.j2", context, _os(stack, target), _python(stack, target))


def _build_env(stack: Stack) -> dict[str, str]:
    """A vendor's container runtime gives a build step the cards that its variable names, so that is set last."""
    data = devices.load(stack.vendor.name)
    return {name: value for name, value in stack.base.env.items() if not data or name != data.runtime.variable}


def _os(stack: Stack, target: Target | None) -> OsPlan:
    base, layers = stack.base.image, ["bulk", "os"] if stack.base.apt else []
    if target and target.base.kind == "registry" and target.base.digest:
        base = f"{base.partition('@')[0]}@{target.base.digest}"
    if target and target.os:
        layers = sorted({deb.layer for deb in target.os.added})
    return OsPlan(base, target is not None and target.base.kind == "bootstrap", layers)


def _python(stack: Stack, target: Target | None) -> PythonPlan:
    adds_python = target.python if target else python.is_lacking(stack, None)
    paths = {name: folders for name, folders in stack.base.paths.items() if folders}
    own = [f"{ROOT}/bin"] if stack.base.adopt else [f"{VENV}/bin", f"{ROOT}/bin"]
    return PythonPlan(
        added_python=ADDED_PYTHON if adds_python else None,
        sdk_env=target.base.env if target else None if stack.base.env_scripts else {},
        paths=paths | {"PATH": [*own, *paths.get("PATH", [])]},
        driver_stubs=":".join(stack.checks.selftest.driver_stubs),
        adds_compiler=not stack.service.image.compiler,
    )
