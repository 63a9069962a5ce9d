"""From a stack to what its Dockerfile and manifest say."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kiln import __version__
from kiln.build.service import Service
from kiln.formats.lockfile import Base, Os, Target
from kiln.formats.manifest import ROOT, WARM
from kiln.formats.names import LABEL
from kiln.lock import projects, python
from kiln.stack import devices
from kiln.stack.model import Stack

# Caches go where any UID can write, also under a read-only root.
_RUN_ENV = {
    "TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor",
    "TRITON_CACHE_DIR": "/tmp/triton",
    "PIP_CONSTRAINT": f"{ROOT}/constraints.txt",
    "LNAME": "kiln",  # torch up to 2.11 calls getpass.getuser(), which fails for a UID with no passwd entry
}
_WARM_ENV = {
    "KILN_WARM": WARM,
    "VLLM_CACHE_ROOT": "/tmp/vllm",
    "NUMBA_CACHE_DIR": "/tmp/numba",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1",  # or a kernel would be for one number of cores
}


@dataclass(frozen=True)
class Plan:
    stack: Stack
    base: Base | None  # None until the stack is locked
    target: Target | None = None
    asks_apt: bool = False  # its OS stage only says which debs it would install

    venv = f"{ROOT}/venv"
    python_prefix = f"{ROOT}/python"

    @cached_property
    def project_count(self) -> int:
        return len(projects.of(self.stack))

    @property
    def adds_python(self) -> bool:
        return bool(self.target.python) if self.target else python.is_lacking(self.stack, self.base)

    @property
    def builds_sources(self) -> bool:
        return bool(self.target and self.target.sources)

    @property
    def service(self) -> Service:
        return Service(self.stack)

    @property
    def user(self) -> str | None:
        return self.stack.service.image.user or (self.base.user if self.base else None)

    @property
    def step_env(self) -> dict[str, str]:
        """Not the caches: root would leave them locked to the image's user."""
        return {"PIP_CONSTRAINT": _RUN_ENV["PIP_CONSTRAINT"], **self.stack.service.env}

    @property
    def python(self) -> str:
        return "python3" if self.stack.base.adopt else f"{self.venv}/bin/python"

    @property
    def base_reference(self) -> str:
        digest = self.base.digest if self.base and self.base.kind == "registry" else None
        return f"{self.stack.base.image.partition('@')[0]}@{digest}" if digest else self.stack.base.image

    @property
    def layers(self) -> list[str]:
        """The layers of packages that this stack can have, slowest-changing first."""
        possible = {
            "torch": not self.stack.base.adopt,
            "pins": True,
            "framework": self.stack.dependencies.requirements["framework"],
            "user": self.stack.dependencies.requirements["user"]
            or self.project_count
            or self.stack.dependencies.parsed.remotes
            or (self.target and self.target.sources),
        }
        return [layer for layer, present in possible.items() if present]

    @property
    def sdk_apt(self) -> list[str]:
        return self.stack.base.sdk_apt

    @property
    def locked_os(self) -> Os | None:
        return self.target.os if self.target else None

    @property
    def deb_layers(self) -> list[str]:
        debs = self.locked_os.added if self.locked_os else []
        return [layer for layer in ("bulk", "os") if any(deb.layer == layer for deb in debs)]

    @property
    def build_env(self) -> dict[str, str]:
        """A vendor's container runtime gives a build step the cards that its variable names, so that is set last."""
        data = devices.load(self.stack.vendor.name)
        return {name: value for name, value in self.stack.base.env.items() if not data or name != data.runtime.variable}

    @property
    def driver_stubs(self) -> str:
        """A search path for the single build steps that import torch with no driver."""
        return ":".join(self.stack.checks.selftest.driver_stubs)

    @property
    def captured_env(self) -> dict[str, str]:
        return self.base.env if self.base else {}

    @property
    def paths(self) -> dict[str, list[str]]:
        """Folders to put in front of each search path. A child's come before its parent's."""
        own = [] if self.stack.base.adopt else [f"{self.venv}/bin"]
        paths = {name: folders for name, folders in self.stack.base.paths.items() if folders}
        return paths | {"PATH": [*own, f"{ROOT}/bin", *paths.get("PATH", [])]}

    @property
    def run_env(self) -> dict[str, str]:
        ours = _RUN_ENV | (_WARM_ENV if self.stack.service.warm else {})
        defaults = {name: value for name, value in ours.items() if name not in self.stack.base.env}
        visibility = {name: value for name, value in self.stack.base.env.items() if name not in self.build_env}
        return defaults | visibility | self.stack.service.env

    @property
    def ops_arguments(self) -> list[str]:
        vendor, mode = self.stack.vendor, self.stack.dependencies.ops.gpu
        arch = vendor.chips[self.stack.chip].arch
        if mode == "off" or vendor.gpu_compiler is None or arch is None:
            return []
        return ["--gpu", vendor.gpu_compiler, "--arch", arch, *(["--optional"] if mode == "optional" else [])]

    @property
    def labels(self) -> dict[str, str]:
        stack = self.stack
        from_image = self.base and self.base.kind != "bootstrap"
        labels = {
            "org.opencontainers.image.title": stack.id,
            "org.opencontainers.image.description": " ".join(stack.identity.description.split()),
            "org.opencontainers.image.version": stack.dependencies.pins.get("torch"),
            "org.opencontainers.image.base.name": stack.base.image if from_image else None,
            "org.opencontainers.image.base.digest": self.base.digest if self.base else None,
            f"{LABEL}.version": __version__,
            f"{LABEL}.vendor": stack.vendor.name,
            f"{LABEL}.name": stack.slug,
            f"{LABEL}.chip": stack.chip,
            f"{LABEL}.sdk": stack.base.sdk,
            f"{LABEL}.repository": stack.names.own_repository,
        }
        return {name: value for name, value in labels.items() if value} | stack.service.image.labels

    def expected_env(self) -> dict[str, str]:
        """Every variable whose value in the finished image is known here."""
        early = self.captured_env | self.build_env
        for name in early.keys() & self.paths.keys():
            early[name] = ":".join(filter(None, [*self.paths[name], early[name]]))
        return early | self.run_env


def numbered(entries: list[str]) -> dict[str, Path]:
    """The name of each file or folder in the image. Numbers keep two with one name apart."""
    return {f"{number}-{path.name}": path for number, path in enumerate(map(Path, entries))}
