"""The machine of an engine that is somewhere else, seen through a container with its root mounted read-only.

No image can be counted on to be there. So the container's image is five links into that mount, and the
programs that run are the machine's own.
"""

import io
import tarfile
from collections.abc import Sequence

from kiln.engine import container
from kiln.engine.base import Engine
from kiln.formats.names import CACHE_REPOSITORY
from kiln.host.machine import MOST_BYTES, Answer, Files
from kiln.util.errors import Unavailable

_TIMED_OUT = (124, 137)
# Arguments: the root, then pairs of a verb and a pattern. Prints each path and its text, ended by NULs.
_LOOK = rf"""
cd "$1" || exit; shift; IFS=
while [ $# -gt 0 ]; do
    for path in .$2; do
        [ -e "$path" ] || continue
        printf '%s\0' "${{path#.}}"
        [ ! -c "$path" ] || stat -L --printf='%a %g' "$path"
        [ "$1" = find ] || head -c {MOST_BYTES} "$path" 2>/dev/null | tr -d '\0'
        printf '\0'
    done
    shift 2
done
"""


class Remote:
    def __init__(self, engine: Engine, root: str = "/") -> None:
        self._engine = engine
        self._root = root

    def look(self, *, find: Sequence[str] = (), read: Sequence[str] = ()) -> Files:
        pairs = [
            word for verb, patterns in (("find", find), ("read", read)) for each in patterns for word in (verb, each)
        ]
        outcome = self._inside(["sh", "-c", _LOOK, "look", self._root, *pairs], ())
        if outcome.status:
            raise self._unreadable(outcome.stderr.decode(errors="replace").strip())
        fields = outcome.stdout.decode(errors="replace").split("\0")
        return Files(zip(fields[::2], fields[1::2], strict=False))

    def run(self, command: Sequence[str], seconds: float, nodes: Sequence[str]) -> Answer:
        program = self._root.rstrip("/") + command[0]
        outcome = self._inside(["timeout", "-k", "1", f"{seconds:g}", program, *command[1:]], nodes)
        output = (outcome.stdout + outcome.stderr)[:MOST_BYTES].decode(errors="replace")
        return Answer(None if outcome.status in _TIMED_OUT else outcome.status, output)

    def _inside(self, command: list[str], nodes: Sequence[str]) -> container.Outcome:
        spec = container.Container(
            self._links_image(),
            ["chroot", "/host", *command],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            host_config={
                "binds": ["/:/host:ro"],
                "devices": list(nodes),
                "pid_mode": "host" if nodes else None,  # or the vendor's tool sees no process on any card
                "security_opt": ["label=disable"],
            },
        )
        try:
            return container.capture(self._engine, spec)
        except container.CannotStart as error:
            raise self._unreadable(str(error)) from error

    def _links_image(self) -> str:
        name = f"{CACHE_REPOSITORY}/host-links:1"
        if self._engine.image(name) is None:
            buffer = io.BytesIO()
            with tarfile.open(fileobj=buffer, mode="w") as archive:
                for folder in ("bin", "sbin", "lib", "lib64", "usr"):
                    link = tarfile.TarInfo(folder)
                    link.type, link.linkname = tarfile.SYMTYPE, f"host/{folder}"
                    archive.addfile(link)
            self._engine.import_image(buffer.getvalue(), name)
        return name

    def _unreadable(self, cause: str) -> Unavailable:
        return Unavailable(
            "host.unreadable",
            f"cannot look for cards on the machine of {self._engine}: {cause}",
            "Run kiln on that machine, or go without a card: --no-device.",
        )
