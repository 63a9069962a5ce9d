"""What an image says it is: the parts of manifest.json that the checks hold it to."""

import hashlib
import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from kiln_selftest import vendors
from kiln_selftest.search_path import package_folder

DEFAULT_PATH = Path("/opt/kiln/manifest.json")
_FORMAT = 1
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
DTYPES = tuple(_TOLERANCES)


class ManifestError(Exception):
    pass


@dataclass(frozen=True)
class Manifest:
    folder: Path | None = None
    foreign: bool = False

    # From "lock".
    locked: dict[str, str] | None = None
    projects: list[str] = field(default_factory=list)
    torch_layer: list[str] = field(default_factory=list)  # torch, and the wheels of its runtime
    unbaked: list[dict[str, Any]] = field(default_factory=list)
    model_revisions: dict[str, str] = field(default_factory=dict)  # a commit, or a hash of the files

    # From "stack".
    python: str | None = None
    pins: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    overlays: dict[str, str] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    provides: dict[str, str] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    adopt: bool = False
    image: dict[str, Any] = field(default_factory=dict)
    gpu_ops: str = "off"
    warm: dict[str, Any] | None = None
    serve: dict[str, Any] = field(default_factory=dict)
    starts: list[str] = field(default_factory=list)  # the image's entrypoint and command
    models: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # by their paths in the image

    # From "selftest".
    device: str = "cpu"
    plugin: str | None = None
    device_variable: str | None = None  # chooses the cards of a container
    asked_for: list[str] | None = None  # the packages that the stack names itself
    imports: list[str] = field(default_factory=list)
    device_imports: list[str] = field(default_factory=list)
    driver_libraries: list[str] = field(default_factory=list)
    driver_stubs: list[str] = field(default_factory=list)
    optional_binaries: dict[str, str] = field(default_factory=dict)
    programs: list[str] = field(default_factory=list)
    triton_backend: str | None = None
    collective_backend: str | None = None
    tolerances: dict[str, float] = field(default_factory=dict)
    capabilities: dict[str, bool] = field(default_factory=dict)
    waive: dict[str, str] = field(default_factory=dict)
    shipped_waivers: list[str] = field(default_factory=list)
    timeout: float = 300
    tests: list[str] = field(default_factory=list)
    serve_tests: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    chip: dict[str, str] = field(default_factory=dict)
    rule_errors: list[str] | None = None  # what the host's rules say of a foreign image's packages
    rule_warnings: list[str] = field(default_factory=list)

    def tolerance(self, dtype: object) -> float:
        return {**_TOLERANCES, **self.tolerances}[str(dtype).removeprefix("torch.")]

    def if_present(self, modules: list[str]) -> list[str]:
        """Our images must have all these modules. A foreign one is held only to those it has."""
        return [name for name in modules if not self.foreign or package_folder(name.split(".")[0])]

    def beside(self, name: str) -> Path | None:
        """What the builder put next to the manifest under this name, if anything."""
        if self.foreign or self.folder is None or not (self.folder / name).exists():
            return None
        return self.folder / name

    @property
    def has_compiler(self) -> bool:
        return bool(self.image.get("compiler", True))

    @property
    def has_triton(self) -> bool:
        return bool(self.triton_backend and self.if_present(["triton"]))

    @property
    def ops_folder(self) -> Path | None:
        chosen = os.environ.get("KILN_OPS_DIR")
        return Path(chosen) if chosen else self.beside("ops")

    @property
    def ops_build(self) -> dict[str, Any] | None:
        """The record that the build of the compiled ops left."""
        if self.ops_folder is None or not (self.ops_folder / "build.json").exists():
            return None
        return read_json(self.ops_folder / "build.json")


def load(path: Path | None) -> Manifest:
    """Read a manifest. An image without one is foreign, and its vendor is told from its packages."""
    if path is None and not DEFAULT_PATH.exists():
        return _parse(vendors.detect(), None)
    path = (path or DEFAULT_PATH).resolve()
    document = read_json(path)
    try:
        return _parse(document, path.parent)
    except (AttributeError, KeyError, TypeError) as error:
        raise ManifestError(f"{path} is not a valid manifest: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ManifestError(f"cannot read {path}: {error}") from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ManifestError(f"{path} is not in format {_FORMAT}, the one this self-test reads")
    return document


def _parse(document: dict[str, Any], folder: Path | None) -> Manifest:
    given = {**document["stack"], **document.get("selftest", {})}
    values = {}
    for known in fields(Manifest):
        if (value := given.get(known.name)) is None:
            continue
        container = get_origin(known.type)
        if container in (list, dict) and not isinstance(value, container):
            raise TypeError(f"{known.name!r} must be a {container.__name__}")
        values[known.name] = value
    if not isinstance(timeout := values.get("timeout", 1), int | float) or timeout <= 0:
        raise TypeError("'timeout' must be a positive number of seconds")
    if lock := document.get("lock"):
        packages = lock.get("packages", [])
        values["torch_layer"] = [entry["name"] for entry in packages if entry.get("layer") == "torch"]
        values["unbaked"] = [entry for entry in lock.get("models", []) if not entry.get("baked", True)]
        values["model_revisions"] = {entry["name"]: _revision(entry) for entry in lock.get("models", [])}
        values["projects"] = [entry["name"] for entry in lock.get("projects", [])]
        values["locked"] = {entry["name"]: entry["version"] for entry in packages}
        # A project is built from today's source, which may compute another version than when it was locked.
        values["locked"] |= dict.fromkeys(values["projects"], "")
    return Manifest(folder=folder, foreign=bool(document.get("foreign")), **values)


def _revision(model: dict[str, Any]) -> str:
    return model.get("revision") or f"files {hashlib.sha256(json.dumps(model.get('files')).encode()).hexdigest()[:12]}"
