"""Does torch have code for the stack's chip? Without it torch imports, and fails at its first kernel."""

import mmap
import re

from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import fail, note, skip
from kiln_selftest.search_path import package_folder

# What torch.cuda.get_arch_list() returns, as a C string.
_LIST = re.compile(rb"\0(sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)*)\0")


def _architectures() -> list[str]:
    torch = package_folder("torch")
    library = torch / "lib/libtorch_python.so" if torch else None
    if not (library and library.is_file() and library.stat().st_size):
        return []
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return list(max(_LIST.findall(content), key=len, default=b"").decode().split())


def _runs_on(architecture: str, chip: int) -> bool:
    """Machine code serves later chips of its generation, PTX all later ones, and code marked `a` one chip."""
    number = int(re.sub(r"\D", "", architecture))
    if architecture.endswith("a"):
        return number == chip
    is_portable = architecture.startswith("compute_") and not architecture.endswith("f")
    return number <= chip and (is_portable or number // 10 == chip // 10)


def test_torch_kernels(manifest: Manifest) -> None:
    if "capability" not in manifest.chip or not (listed := _architectures()):
        skip("this torch does not list the chips that it has kernels for, or the chip is not known")
    if not any(_runs_on(each, int(manifest.chip["capability"].replace(".", ""))) for each in listed):
        fail(
            f"torch has no kernels for the {manifest.chip.get('name')}, only for {', '.join(listed)}\n"
            "Fix: pin a build of torch that has them, or build for another chip"
        )
    note(" ".join(listed))
