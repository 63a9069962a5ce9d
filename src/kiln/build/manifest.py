"""From a stack to the manifest that its image carries."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import asdict, replace

from kiln import __version__
from kiln.build.plan import Plan, numbered
from kiln.formats.lockfile import Target
from kiln.stack import demands, devices
from kiln.stack.manifest import Manifest, SelftestConfig, StackRecord
from kiln.stack.model import Stack
from kiln.stack.schema import CHECK_PREFIXES
from kiln.stack.service import MODELS
from kiln.util.files import sha256_file


def of(plan: Plan, target: Target, kernels: list[str], files: Mapping[str, str] = {}) -> Manifest:
    return Manifest(
        kiln=__version__,
        platform=target.platform,
        stack=_record(plan, files),
        lock=target,
        base=plan.base or target.base,
        selftest=_selftest(plan.stack, target, kernels),
    )


def _record(plan: Plan, files: Mapping[str, str]) -> StackRecord:
    stack = plan.stack
    base, dependencies, service = stack.base, stack.dependencies, stack.service
    # With a lock file of its own, a project's requirements on the pins are ignored.
    ignored = [*dependencies.pins, *demands.companions(stack)] if dependencies.parsed.their_lock else []
    return StackRecord(
        id=stack.id,
        vendor=stack.vendor.name,
        name=stack.identity.name,
        description=stack.identity.description,
        chip=stack.chip,
        base=base.image,
        adopt=base.adopt,
        sdk=base.sdk,
        python=base.python,
        apt=base.apt,
        env=plan.expected_env(),
        paths=base.paths,
        pins=dependencies.pins,
        overlays=dependencies.overlays,
        provides=dependencies.provides,
        overrides=[*dependencies.overrides, *ignored],
        skip_bytecode=dependencies.skip_bytecode,
        gpu_ops=dependencies.ops.gpu,
        patches={
            name: {Path(file).name: sha256_file(Path(file)) for file in listed}
            for name, listed in dependencies.patches.items()
        },
        files=dict(files),
        models={name: f"{MODELS}/{name}" for name in service.models},
        steps=service.steps,
        image=service.image,
        starts=[*plan.service.entrypoint, *plan.service.command],
        serve=service.serve and replace(service.serve, tests=[]),  # paths of this host
        warm=service.warm,
        audit=stack.checks.audit,
        waive=stack.checks.waive,
    )


def _selftest(stack: Stack, target: Target, kernels: list[str]) -> SelftestConfig:
    checks, serve = stack.checks, stack.service.serve
    return SelftestConfig(
        **asdict(checks.selftest),
        chip=stack.chip_facts,
        device_variable=data.runtime.variable if (data := devices.load(stack.vendor.name)) else None,
        asked_for=_asked_for(stack, target),
        tests=list(numbered(checks.tests)),
        serve_tests=list(numbered(serve.tests if serve else [])),
        kernels=kernels,
        waive={name: reason for name, reason in checks.waive.items() if name.startswith(CHECK_PREFIXES)},
        shipped_waivers=checks.shipped_waivers,
    )


def _asked_for(stack: Stack, target: Target) -> list[str]:
    dependencies, replaced = stack.dependencies, demands.giving_way(stack)
    lines = [*dependencies.requirements["framework"], *dependencies.requirements["user"]]
    names = {each.name for each in stack.asks_for(line for line in lines if replaced.get(line, line))}
    names -= {*dependencies.parsed.indirect}
    names |= {project.name for project in target.projects} | {each.name for each in target.packages if each.url}
    return sorted({*names, *dependencies.user_pins} - {*dependencies.provides.values()})
