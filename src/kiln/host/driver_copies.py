"""A copy of the driver's library in an image, such as CUDA's compat/libcuda, that hides the host's newer one."""

from fnmatch import fnmatchcase

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.host import versions
from kiln.host.hardware import Hardware
from kiln.util.errors import Finding

# Where a vendor's runtime puts the host's library. Of two copies in one folder, ldconfig takes the newer.
_SYSTEM_FOLDERS = ("/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/lib64", "/usr/lib64")
# Prints the loader's folders in its order: what names the folder, the folder, and any copy of $1 in it.
_SEARCH = r"""
library=$1
show() {
    copy=
    for file in "$2/$library".[0-9]*.*; do [ ! -s "$file" ] || copy=${file##*/}; done
    printf '%s\t%s\t%s\n' "$1" "${2%/}" "$copy"
}
configured() {
    while read -r word rest || [ -n "$word" ]; do
        case $word in
            include) for file in $rest; do [ ! -f "$file" ] || (configured "$file"); done ;;
            /*) show "$1" "$word" ;;
        esac
    done <"$1"
}
(IFS=:; for folder in $LD_LIBRARY_PATH; do show LD_LIBRARY_PATH "$folder"; done)
cd /etc && configured /etc/ld.so.conf
"""


def check(engine: Engine, image: Image, found: Hardware) -> list[Finding]:
    """A copy that is newer than the driver is there on purpose: that is how forward compatibility works."""
    library = found.data.image.driver_library
    if not (library and found.driver):
        return []
    spec = container.Container(image.id, ["sh", "-c", _SEARCH, "sh", library], env={found.data.runtime.variable: ""})
    try:
        listing = container.capture(engine, spec).stdout.decode(errors="replace")
    except container.CannotStart:  # it has no shell
        return []
    for source, folder, copy in (line.split("\t") for line in listing.splitlines() if line.count("\t") == 2):
        if any(fnmatchcase(folder, pattern) for pattern in _SYSTEM_FOLDERS):
            break
        if copy:
            is_old = versions.is_older(copy.removeprefix(f"{library}."), found.driver)
            return [_hiding(f"{folder}/{copy}", source, found.driver)] if is_old else []
    return []


def _hiding(copy: str, source: str, driver: str) -> Finding:
    return Finding(
        "warning",
        "image.driver-copy",
        f"{source} puts the image's {copy} ahead of the host's library, and it cannot use the newer driver {driver}",
        f"Take that folder out of {source}{'' if source == 'LD_LIBRARY_PATH' else ', and run ldconfig'}.",
    )
