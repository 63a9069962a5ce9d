"""What a user shares with a container: variables, volumes and ports, written as for `docker run`."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from kiln.util.errors import BadInput
from kiln.util.files import read_text

_PORT = re.compile(r"(?:(?:([\d.]+)|\[([\da-fA-F:]+)\]):(?=\d+:))?(?:(\d+):)?(\d+)(?:/(tcp|udp))?")
_VOLUME = re.compile(r"([^:]+):(/[^:]*)(:[a-zA-Z,]+)?")


class Port(NamedTuple):
    address: str  # empty for all of the host's
    outside: int
    inside: int
    protocol: str = "tcp"


def variables(entries: Iterable[str]) -> dict[str, str]:
    env = {}
    for entry in entries:
        name, has_value, value = entry.partition("=")
        if not re.fullmatch(r"[^\s=]+", name):
            raise BadInput("usage", "--env takes NAME=VALUE or NAME", "Give the variable a name without spaces.")
        if not has_value and name not in os.environ:
            raise BadInput("usage", f"--env {name}: it is not set here", f"Export it, or write {name}=VALUE.")
        env[name] = value if has_value else os.environ[name]
    return env


def variables_in(files: Iterable[Path]) -> dict[str, str]:
    """Files as Compose reads them, with comments, quotes and `export`. A bare name passes the host's variable on."""
    env = {}
    for file in files:
        for entry in parse_stream(io.StringIO(read_text(file))):
            text = entry.original.string
            if entry.error or "\0" in text:  # the line may be a secret, so only its number is said
                line = entry.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
                fix = "Write one variable to a line, and close its quotes."
                raise BadInput("env-file.invalid", f"{file}: line {line} is not NAME=VALUE", fix)
            if entry.key and (value := os.environ.get(entry.key) if entry.value is None else entry.value) is not None:
                env[entry.key] = value
    return env


def volume(entry: str, *, remote: bool) -> str:
    parts = _VOLUME.fullmatch(entry)
    if parts is None:
        raise BadInput("usage", f"--volume {entry} is not a volume", "Write SOURCE:/folder, or SOURCE:/folder:ro.")
    source = parts[1]
    if "/" not in source and not source.startswith((".", "~")):  # one of the engine's named volumes
        return entry
    return f"{host_path(source, remote=remote)}:{parts[2]}{parts[3] or ''}"


def host_path(path: str, *, remote: bool) -> str:
    """A path to mount. An engine would make a missing one as an empty folder, and the mistake would show much later."""
    if remote and not path.startswith("/"):
        message = f"the container runs on another machine, where {path} means nothing"
        raise BadInput("usage", message, "Give an absolute path on that machine.")
    absolute = path if remote else os.path.abspath(os.path.expanduser(path))
    if not remote and not os.path.exists(absolute):
        raise BadInput("usage", f"there is no {absolute} to mount", "Correct the path, or make it first.")
    if ":" in absolute:
        raise BadInput("usage", f"{absolute} cannot be mounted: it holds a colon", "Give a link to it instead.")
    return absolute


def port(entry: str) -> Port:
    parts = _PORT.fullmatch(entry)
    if parts is None or not all(0 < int(number) < 65536 for number in parts.group(3, 4) if number):
        raise BadInput("usage", f"--publish {entry} is not a port", "Write 8000, 9000:8000 or 127.0.0.1:9000:8000.")
    return Port(parts[1] or parts[2] or "", int(parts[3] or parts[4]), int(parts[4]), parts[5] or "tcp")


def bindings(ports: Iterable[Port]) -> dict[str, list[tuple[str, int]]]:
    """As the docker SDK takes them."""
    result: dict[str, list[tuple[str, int]]] = {}
    for each in ports:
        result.setdefault(f"{each.inside}/{each.protocol}", []).append((each.address, each.outside))
    return result


def covers(bind: str, path: str) -> bool:
    """Whether a SOURCE:TARGET mount supplies this path of the container."""
    return f"{path}/".startswith(f"{bind.split(':')[1].rstrip('/')}/")
