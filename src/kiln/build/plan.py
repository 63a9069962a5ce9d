"""From a stack to what its Dockerfile and manifest say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from kiln import __version__
from kiln.build.service import Service
from kiln.formats.lockfile import Base, Os, Target
from kiln.formats.manifest import MANIFEST_FORMAT, ROOT, WARM
from kiln.formats.names import LABEL
from kiln.lock import projects, python
from kiln.stack import demands, devices
from kiln.stack.model import Stack
from kiln.stack.schema import CHECK_PREFIXES, Settings
from kiln.stack.service import MODELS
from kiln.util import toml
from kiln.util.files import sha256_file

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
        return self.stack.settings.image.user or (self.base.user if self.base else None)

    @property
    def step_env(self) -> dict[str, str]:
        """Not the caches: root would leave them locked to the image's user."""
        return {"PIP_CONSTRAINT": _RUN_ENV["PIP_CONSTRAINT"], **self.stack.user_env}

    @property
    def python(self) -> str:
        return "python3" if self.stack.settings.adopt else f"{self.venv}/bin/python"

    @property
    def base_reference(self) -> str:
        digest = self.base.digest if self.base and self.base.kind == "registry" else None
        return f"{self.stack.base.partition('@')[0]}@{digest}" if digest else self.stack.base

    @property
    def layers(self) -> list[str]:
        """The layers of packages that this stack can have, slowest-changing first."""
        possible = {
            "torch": not self.stack.settings.adopt,
            "pins": True,
            "framework": self.stack.requirements["framework"],
            "user": self.stack.requirements["user"]
            or self.project_count
            or self.stack.details.remotes
            or (self.target and self.target.sources),
        }
        return [layer for layer, present in possible.items() if present]

    @property
    def sdk_apt(self) -> list[str]:
        return self.stack.sdk_apt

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
        return {name: value for name, value in self.stack.sdk_env.items() if not data or name != data.runtime.variable}

    @property
    def driver_stubs(self) -> str:
        """A search path for the single build steps that import torch with no driver."""
        return ":".join(self.stack.settings.selftest.driver_stubs)

    @property
    def captured_env(self) -> dict[str, str]:
        return self.base.env if self.base else {}

    @property
    def paths(self) -> dict[str, list[str]]:
        """Folders to put in front of each search path. A child's come before its parent's."""
        own = [] if self.stack.settings.adopt else [f"{self.venv}/bin"]
        paths = {name: folders for name, folders in self.stack.settings.paths.items() if folders}
        return paths | {"PATH": [*own, f"{ROOT}/bin", *paths.get("PATH", [])]}

    @property
    def run_env(self) -> dict[str, str]:
        ours = _RUN_ENV | (_WARM_ENV if self.stack.settings.warm else {})
        defaults = {name: value for name, value in ours.items() if name not in self.stack.sdk_env}
        visibility = {name: value for name, value in self.stack.sdk_env.items() if name not in self.build_env}
        return defaults | visibility | self.stack.user_env

    @property
    def ops_arguments(self) -> list[str]:
        vendor, mode = self.stack.vendor, self.stack.settings.ops.gpu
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
            "org.opencontainers.image.description": " ".join(stack.description.split()),
            "org.opencontainers.image.version": stack.pins.get("torch"),
            "org.opencontainers.image.base.name": stack.base if from_image else None,
            "org.opencontainers.image.base.digest": self.base.digest if self.base else None,
            f"{LABEL}.version": __version__,
            f"{LABEL}.vendor": stack.vendor.name,
            f"{LABEL}.name": stack.slug,
            f"{LABEL}.chip": stack.chip,
            f"{LABEL}.sdk": stack.settings.sdk,
            f"{LABEL}.repository": stack.names.own_repository,
        }
        return {name: value for name, value in labels.items() if value} | stack.settings.image.labels

    def expected_env(self) -> dict[str, str]:
        """Every variable whose value in the finished image is known here."""
        early = self.captured_env | self.build_env
        for name in early.keys() & self.paths.keys():
            early[name] = ":".join(filter(None, [*self.paths[name], early[name]]))
        return early | self.run_env

    def _given_way(self) -> list[str]:
        """With a lock file of its own, a project's demands on the pins are set aside."""
        return [*self.stack.pins, *demands.companions(self.stack)] if self.stack.details.their_lock else []

    def _asked_for(self, target: Target) -> list[str]:
        """The packages that the stack names itself, which the self-test imports."""
        stack, replaced = self.stack, demands.giving_way(self.stack)
        lines = [
            line for layer in ("framework", "user") for line in stack.requirements[layer] if replaced.get(line, line)
        ]
        names = {each.name for each in stack.asks_for(lines)} - {*stack.details.indirect}
        names |= {project.name for project in target.projects} | {each.name for each in target.packages if each.url}
        return sorted({*names, *stack.user_pins} - {*stack.provides.values()})

    def manifest(self, target: Target, kernels: list[str], files: Mapping[str, str] = {}) -> dict[str, Any]:
        """`files` holds a hash of each entry of [files]."""
        stack, settings = self.stack, self.stack.settings
        declared = msgspec.to_builtins(settings)
        for table, key, _ in toml.places(declared, Settings, "path"):
            del table[key]
        declared.pop("requirements", None)  # the lock has them
        if settings.warm:
            declared["warm"] = msgspec.structs.asdict(settings.warm)  # with its defaults
        selftest = declared.pop("selftest", {})
        return {
            "format": MANIFEST_FORMAT,
            "kiln": __version__,
            "platform": stack.platform.name,
            "stack": {
                **declared,
                "id": stack.id,
                "vendor": stack.vendor.name,
                "name": stack.name,
                "chip": stack.chip,
                "sdk": settings.sdk,
                "python": stack.python,
                "pins": stack.pins,
                "apt": stack.apt,
                "env": self.expected_env(),
                "overlays": stack.overlays,
                "provides": stack.provides,
                "overrides": [*settings.overrides, *self._given_way()],
                "build": {name: {"env": build.env} for name, build in settings.build.items()},  # a URL may hold a login
                "patches": {
                    name: {Path(file).name: sha256_file(Path(file)) for file in listed}
                    for name, listed in settings.patches.items()
                },
                "adopt": settings.adopt,
                "gpu_ops": settings.ops.gpu,
                "waive": settings.waive,
                "serve": declared.get("serve"),
                "files": dict(files),
                "models": {name: f"{MODELS}/{name}" for name in stack.models},
                "starts": [*self.service.entrypoint, *self.service.command],
            },
            "lock": {"packages": [], "projects": [], **msgspec.to_builtins(target)},
            "base": msgspec.to_builtins(self.base),
            "selftest": {
                **selftest,
                "chip": stack.chip_facts,
                "kernels": kernels,
                "tests": list(numbered(settings.tests)),
                "serve_tests": list(numbered(settings.serve.tests if settings.serve else [])),
                "asked_for": self._asked_for(target),
                "device_variable": data.runtime.variable if (data := devices.load(stack.vendor.name)) else None,
                "waive": {name: reason for name, reason in settings.waive.items() if name.startswith(CHECK_PREFIXES)},
            },
        }


def numbered(entries: list[str]) -> dict[str, Path]:
    """The name of each file or folder in the image. Numbers keep two with one name apart."""
    return {f"{number}-{path.name}": path for number, path in enumerate(map(Path, entries))}
