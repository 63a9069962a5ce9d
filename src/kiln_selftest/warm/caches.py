"""The compilers' caches: what is in them now, and what the image kept. kiln_compat reads the same records."""

import importlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "VLLM_CACHE_ROOT", "NUMBA_CACHE_DIR")
_PASSING = (".lock", ".tmp", ".log", ".pyc")


@dataclass(frozen=True)
class Cache:
    folder: str
    files: list[str]
    cpu: str | None = None  # the only kind that may use it

    @property
    def paths(self) -> list[Path]:
        return [Path(self.folder, name) for name in self.files]

    @property
    def has_cpu_kernels(self) -> bool:
        """Inductor's are Python extensions. Triton's launchers are C for any CPU, and Numba's keys name theirs."""
        return any(path.suffix == ".cpp" and b"PyInit_" in path.read_bytes() for path in self.paths)

    def record(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()


def present(env: Mapping[str, str]) -> dict[str, Cache]:
    """By the variable that names each."""
    names = (*VARIABLES, *env.get("KILN_WARM_CACHES", "").split())  # and the vendor's
    return {name: Cache(env[name], _files_in(Path(env[name]))) for name in names if env.get(name)}


def _files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if os.path.isfile(path) and path.suffix not in _PASSING)
    return sorted(str(path.relative_to(folder)) for path in found)


def kept(env: Mapping[str, str]) -> dict[str, Cache]:
    """Empty if the image was not warmed."""
    records = Path(env["KILN_WARM"]).glob("*.json") if env.get("KILN_WARM") else ()
    return {record.stem: Cache(**json.loads(record.read_bytes())) for record in records}


def this_cpu() -> str:
    return str(importlib.import_module("kiln_compat._warm").this_cpu())
