"""How the checks are dealt out to processes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kiln_selftest.manifest import Manifest
from kiln_selftest.payload import SUITES

DESELECTED = "A hook of the tests' own left it out"

_CANARIES = "triton/test_canaries.py"
_ONE_CONFIG = {"LIGER_FUSED_MOE_AUTOTUNE": "0"}
# A vendor's plugin patches torch.compile to ask its device for properties, whatever is being compiled.
_WITHOUT_PLUGIN = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


@dataclass(frozen=True)
class Job:
    """What one pytest process runs. It is sent to that process as JSON."""

    tier: str
    name: str
    paths: list[str]
    env: dict[str, str] = field(default_factory=dict)
    user: bool = False  # the stack author's tests, not ours
    absent: str = ""  # why the checks cannot run; they are only listed

    @property
    def id(self) -> str:
        """That of a check which stands for the whole job."""
        return f"{self.tier}.{self.name}"


@dataclass(frozen=True)
class WorkerConfig:
    """A job, and what its process must know of the run as a whole."""

    job: Job
    manifest: str | None
    keyword: str | None
    fragile: bool
    image_env: dict[str, str]  # the environment before caches and driver stubs were changed
    finished: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.touch(mode=0o600)  # the environment may hold secrets
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "WorkerConfig":
        values = json.loads(path.read_text())
        return cls(**{**values, "job": Job(**values["job"])})


def _suite(tier: str, name: str, *paths: str, **env: str) -> Job:
    return Job(tier, name, [str(SUITES / path) for path in paths], env)


def built_in(manifest: Manifest) -> list[Job]:
    """The image and host tiers, longest first."""
    inductor, numerics = ["host/test_inductor.py"], ["host/test_numerics.py", "host/test_triton.py"]
    # The patches wait for Inductor, which takes seconds to import, and a vendor's for its plugin.
    (numerics if manifest.plugin else inductor).append("host/test_compat.py")
    jobs = [
        _suite("host", "inductor", *inductor, **_WITHOUT_PLUGIN),
        _suite("image", "inspection", "image"),
        _suite("host", "numerics", *numerics),
    ]
    if manifest.has_triton:
        jobs.append(_suite("host", "canaries", _CANARIES, TRITON_INTERPRET="1", **_ONE_CONFIG, **_WITHOUT_PLUGIN))
    if manifest.kernels or "compile_target" in manifest.chip:
        jobs.append(_suite("host", "planning", "triton/test_planning.py", TRITON_INTERPRET="0", **_WITHOUT_PLUGIN))
    return jobs


def on_device(manifest: Manifest) -> Job:
    canaries = [] if manifest.device == "cpu" else [_CANARIES]
    return _suite("device", "suite", "device", *canaries, TRITON_INTERPRET="0", **_ONE_CONFIG)


def from_user(manifest: Manifest) -> list[Job]:
    return _entries(manifest, "host", "tests", manifest.tests)


def against_server(manifest: Manifest) -> list[Job]:
    return _entries(manifest, "serve", "serve-tests", manifest.serve_tests)


def _entries(manifest: Manifest, tier: str, folder_name: str, listed: list[str]) -> list[Job]:
    """A job for each `tests` entry, named without its number unless two would then be alike."""
    if manifest.foreign or manifest.folder is None:
        return []
    folder = manifest.folder / folder_name
    # An entry that brought no file is in the manifest alone.
    entries = sorted({*folder.glob("[!_]*"), *(folder / name for name in listed)})
    names = [entry.name.partition("-")[2] or entry.name for entry in entries]
    return [
        Job(tier, f"user.{name if names.count(name) == 1 else entry.name}", [str(entry)], user=True)
        for entry, name in zip(entries, names, strict=True)
    ]
