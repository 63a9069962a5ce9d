"""From a stack to the manifest that its image carries."""

import hashlib
import posixpath
from pathlib import Path

from msgspec.structs import asdict, replace

from kiln import __version__
from kiln.build.own_files import OwnFiles, numbered
from kiln.build.plan import ImagePlan
from kiln.formats.lockfile import Target
from kiln.formats.manifest import ROOT
from kiln.stack import devices, user_requirements
from kiln.stack.manifest import Manifest, SelftestConfig, StackRecord
from kiln.stack.model import Stack
from kiln.stack.schema import CHECK_PREFIXES
from kiln.util.digests import fingerprint, sha256_of
from kiln.util.files import sha256_file

_MOST_FILES = 20_000  # every self-test reads the manifest, and a registry keeps it with the evidence


def of(stack: Stack, target: Target, plan: ImagePlan, own: OwnFiles) -> Manifest:
    kernels = [f"{ROOT}/{name}" for name in own.checks if name.startswith("kernels/") and name.endswith(".py")]
    return Manifest(
        kiln=__version__,
        platform=target.platform,
        stack=record(stack, plan, own),
        lock=target,
        base=target.base,
        selftest=_selftest(stack, target, kernels),
    )


def record(stack: Stack, plan: ImagePlan, own: OwnFiles) -> StackRecord:
    base, dependencies, service = stack.base, stack.dependencies, stack.service
    # With a lock file of its own, a project's requirements on the pins are ignored.
    ignored = (
        [*dependencies.pins, *user_requirements.torch_domain_libraries(stack)]
        if dependencies.parsed.project_lock
        else []
    )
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
        exclude=dependencies.exclude,
        skip_bytecode=dependencies.skip_bytecode,
        leave_out=dependencies.leave_out,
        strip=dependencies.strip,
        gpu_ops=dependencies.ops.gpu,
        patches={
            name: {Path(file).name: sha256_file(Path(file)) for file in listed}
            for name, listed in dependencies.patches.items()
        },
        files={path: fingerprint({**files}) for path, files in own.entries.items()},
        sources={f"projects/{number}": fingerprint({**files}) for number, files in enumerate(own.projects.values())}
        | {name: _sha256(source) for name, source in own.checks.items()},
        contents=_contents(own),
        models=service.model_locations,
        mounted_models=[name for name, model in service.models.items() if not model.bake],
        downloads={path: replace(each, url=each.direct_url.url) for path, each in service.downloads.items()},
        steps=service.steps,
        image=service.image,
        starts=[*plan.service.entrypoint, *plan.service.command],
        serve=service.serve and replace(service.serve, tests=[]),  # paths of this host
        warm=service.warm,
        selftest=stack.checks.selftest,
        audit=stack.checks.audit,
        waive=stack.checks.waive,
    )


def _contents(own: OwnFiles) -> dict[str, str] | None:
    folders = {**own.entries, **{f"projects/{number}": files for number, files in enumerate(own.projects.values())}}
    paths = {
        posixpath.join(folder, name).rstrip("/"): path for folder in folders for name, path in folders[folder].items()
    }
    if len(paths) > _MOST_FILES:
        return None
    return {name: sha256_of(path)[:12] for name, path in sorted(paths.items()) if path.is_file()}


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
    dependencies, replaced = stack.dependencies, user_requirements.overridden_by_pins(stack)
    lines = [*dependencies.requirements["framework"], *dependencies.requirements["user"]]
    names = {each.name for each in stack.asks_for(line for line in lines if replaced.get(line, line))}
    names -= {*dependencies.parsed.indirect}
    names |= {project.name for project in target.projects} | {each.name for each in target.packages if each.url}
    return sorted({*names, *dependencies.user_pins} - {*dependencies.left_out})


def _sha256(source: Path | bytes) -> str:
    return sha256_file(source) if isinstance(source, Path) else hashlib.sha256(source).hexdigest()
