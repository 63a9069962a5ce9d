"""From a stack and its lock to what the image's Dockerfile says, as plain data."""

from dataclasses import dataclass

from kiln import __version__
from kiln.build import service
from kiln.build.service import ServicePlan
from kiln.dockerfile import environment, render
from kiln.dockerfile.environment import Environment
from kiln.formats.lockfile import Base, Target
from kiln.formats.manifest import ROOT, WARM
from kiln.formats.names import LABEL
from kiln.resolver import projects
from kiln.stack.model import Stack

# Caches go where any UID can write, also under a read-only root.
_RUN_ENV = {
    "TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor",
    "TRITON_CACHE_DIR": "/tmp/triton",
    "PIP_CONSTRAINT": f"{ROOT}/constraints.txt",
    "LNAME": "kiln",  # torch up to 2.11 calls getpass.getuser(), which fails for a UID with no passwd entry
}
# Inductor and Triton say which compiler they could not find.
_NO_COMPILER_ENV = dict.fromkeys(("CC", "CXX"), "/no-compiler/the-stack-sets-image.compiler=false")
_WARM_ENV = {
    "KILN_WARM": WARM,
    "VLLM_CACHE_ROOT": "/tmp/vllm",
    "NUMBA_CACHE_DIR": "/tmp/numba",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1",  # or a kernel would be for one number of cores
}


@dataclass(frozen=True)
class ImagePlan:
    title: str
    environment: Environment
    layers: list[str]  # of packages, slowest-changing first
    ops_arguments: list[str]
    project_count: int
    has_patches: bool
    service: ServicePlan
    step_env: dict[str, str]
    run_env: dict[str, str]
    labels: dict[str, str]
    user: str | None

    def dockerfile(self) -> str:
        return render.dockerfile("image", self.environment, image=self, service=self.service)

    def expected_env(self) -> dict[str, str]:
        """Every variable whose value in the finished image is known here."""
        paths = self.environment.python.paths
        early = (self.environment.python.sdk_env or {}) | self.environment.plan.build_env
        for name in early.keys() & paths.keys():
            early[name] = ":".join(filter(None, [*paths[name], early[name]]))
        return early | self.run_env


def plan(stack: Stack, target: Target | None) -> ImagePlan:
    """The target is None until the stack is locked."""
    under, base, project_count = environment.of(stack, target), target.base if target else None, len(projects.of(stack))
    its_service = service.plan(stack, target)
    cache = {name: value for name, value in its_service.env.items() if name == "HF_HUB_CACHE"}  # for steps to add to
    return ImagePlan(
        title=f"{stack.id} for {stack.chip} on {stack.platform}",
        environment=under,
        layers=_layers(stack, builds=bool(project_count or (target and target.sources))),
        ops_arguments=_ops_arguments(stack),
        project_count=project_count,
        has_patches=bool(stack.dependencies.patches),
        service=its_service,
        # Not the caches: root would leave them locked to the image's user.
        step_env={"PIP_CONSTRAINT": _RUN_ENV["PIP_CONSTRAINT"], **cache, **stack.service.env},
        run_env=its_service.env | _run_env(stack, under.plan.build_env),
        labels=_labels(stack, base),
        user=stack.service.image.user or (base.user if base else None),
    )


def _layers(stack: Stack, *, builds: bool) -> list[str]:
    asked = stack.dependencies
    possible = {
        "torch": not stack.base.adopt,
        "pins": True,
        "framework": asked.requirements["framework"],
        "user": asked.requirements["user"] or asked.parsed.direct_urls or builds,
    }
    return [layer for layer, present in possible.items() if present]


def _run_env(stack: Stack, build_env: dict[str, str]) -> dict[str, str]:
    ours, caches = _RUN_ENV | stack.vendor.run_env, stack.vendor.caches
    if stack.service.warm:
        ours |= _WARM_ENV | caches | ({"KILN_WARM_CACHES": " ".join(caches)} if caches else {})
    if not stack.service.image.compiler:
        ours |= _NO_COMPILER_ENV
    defaults = {name: value for name, value in ours.items() if name not in stack.base.env}
    visibility = {name: value for name, value in stack.base.env.items() if name not in build_env}
    return defaults | visibility | stack.service.env


def _ops_arguments(stack: Stack) -> list[str]:
    vendor, mode = stack.vendor, stack.dependencies.ops.gpu
    arch = vendor.chips[stack.chip].arch
    if mode == "off" or vendor.gpu_compiler is None or arch is None:
        return []
    return ["--gpu", vendor.gpu_compiler, "--arch", arch, *(["--optional"] if mode == "optional" else [])]


def _labels(stack: Stack, base: Base | None) -> dict[str, str]:
    labels = {
        "org.opencontainers.image.title": stack.id,
        "org.opencontainers.image.description": " ".join(stack.identity.description.split()),
        "org.opencontainers.image.version": stack.dependencies.pins.get("torch"),
        "org.opencontainers.image.base.name": stack.base.image if base and base.kind != "bootstrap" else None,
        "org.opencontainers.image.base.digest": base.digest if base else None,
        f"{LABEL}.version": __version__,
        f"{LABEL}.vendor": stack.vendor.name,
        f"{LABEL}.name": stack.slug,
        f"{LABEL}.chip": stack.chip,
        f"{LABEL}.sdk": stack.base.sdk,
        f"{LABEL}.repository": stack.names.own_repository,
    }
    return {name: value for name, value in labels.items() if value} | stack.service.image.labels
