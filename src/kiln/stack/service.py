"""The tables that make an image a service: [image], [serve], [models], [[steps]] and [warm]."""

import os
import posixpath
import re
from collections.abc import Collection
from typing import Annotated, Literal

from kiln.formats.lockfile import MODELS
from kiln.formats.names import LABEL, is_repository
from kiln.stack.direct_urls import DirectUrl
from kiln.util.toml import Table, key

TCP = "tcp"  # for `health`
Offer = Literal["completion", "chat", "image-chat", "transcription", "speech"]
StopSignal = Literal["SIGTERM", "SIGINT", "SIGQUIT"]

VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_LEAST_MEMORY = 6 * 2**20  # as for Docker
_ACCOUNT = r"([a-z_][a-z0-9_-]{0,31}|\d{1,9})"


class ImageConfig(Table):
    repository: Annotated[str | None, key("Where its tags go, in place of kiln/VENDOR.")] = None
    user: Annotated[str | None, key('Who it runs as: "app", "10001" or "10001:0". Made if absent.')] = None
    workdir: Annotated[str | None, key("Its working folder. Made if absent, and then owned by the user.")] = None
    labels: Annotated[dict[str, str], key("More labels.")] = {}
    command: Annotated[list[str] | None, key("Its CMD, unless it is a [serve] server.", replaces=True)] = None
    entrypoint: Annotated[list[str], key("Its ENTRYPOINT.", replaces=True)] = []
    ports: Annotated[list[int | str], key('Ports to expose, as 8000 or "8000/udp".')] = []
    compiler: Annotated[bool, key("If false, it has no C++ compiler or headers, and cannot compile as it runs.")] = True

    def __post_init__(self) -> None:
        if self.repository is not None and not is_repository(self.repository):
            raise ValueError("`repository` is written [host[:port]/]path in lower case, with no scheme, login or tag")
        if self.user is not None and not re.fullmatch(f"{_ACCOUNT}(:{_ACCOUNT})?", self.user, re.ASCII):
            raise ValueError('`user` is a name in lower case or a number, and may have a group, as in "app:0"')
        if self.workdir is not None and not (self.workdir.startswith("/") and self.workdir.isprintable()):
            raise ValueError("`workdir` must be an absolute path, on one line")
        for name, value in self.labels.items():
            if not re.fullmatch(r"\w[\w./-]*", name, re.ASCII) or name.startswith(f"{LABEL}."):
                raise ValueError(f"a label's name holds letters, digits and . / - _, and {LABEL}.* is kiln's: {name!r}")
            if re.search("[\x00-\x08\x0a-\x1f]", value):
                raise ValueError(f"the label {name} must be one line of text")
        for port in self.ports:
            if (
                not (number := re.fullmatch(r"(\d+)(/tcp|/udp)?", str(port), re.ASCII))
                or not 0 < int(number[1]) < 65536
            ):
                raise ValueError(f"`ports` has {port!r}, and a port is from 1 to 65535")


class Serve(Table):
    default: Annotated[bool, key("The image starts this server, and so does the self-test.")] = False
    command: Annotated[list[str], key("Its command. {model}, {host} and {port} are filled in.", replaces=True)] = []
    port: Annotated[int, key("The port that it listens on.")] = 8000
    health: Annotated[str, key('The path that answers 2xx once it is ready, or "tcp": once its port is open.')] = (
        "/health"
    )
    timeout: Annotated[float, key("Seconds that it may take to get ready.")] = 900
    tests: Annotated[list[str], key("pytest files, run against $KILN_SERVE_URL.", path="file or folder")] = []
    offers: Annotated[
        list[Offer] | None, key("The OpenAI-style requests to try. Default: those that it has.", replaces=True)
    ] = None
    read_only: Annotated[bool, key("The self-test and the exports give it a read-only root.")] = True
    needs_card: Annotated[bool, key("For a vendor with cards: it cannot start without one.")] = True
    stop_signal: Annotated[StopSignal, key("The signal on which it finishes its requests and ends.")] = "SIGTERM"
    stop_grace: Annotated[int, key("Seconds that it has for that, before it is killed.")] = 30
    cpus: Annotated[float | None, key("Its CPU limit, in cores, for `kiln run` and the exports.")] = None
    memory: Annotated[str | None, key('Its memory limit, such as "4Gi", for `kiln run` and the exports.')] = None
    test_env: Annotated[dict[str, str], key("Variables for the self-test and [warm]. Not in the image's ENV.")] = {}
    test_secrets: Annotated[list[str], key("The same, by name, from the host's variables. Never stored.")] = []

    def __post_init__(self) -> None:
        if not 0 < self.port < 65536:
            raise ValueError("`port` must be from 1 to 65535")
        if self.health != TCP and not re.fullmatch(r"/[!-~]*", self.health):
            raise ValueError(f'`health` must be a path that starts with /, or "{TCP}" for a server without HTTP')
        if not 0 < self.timeout < 1e6:
            raise ValueError("`timeout` must be above zero, in seconds")
        if not 0 < self.stop_grace < 1e6:
            raise ValueError("`stop_grace` must be above zero, in seconds")
        if self.cpus is not None and not 0.01 <= self.cpus < 1e6:
            raise ValueError("`cpus` is a number of cores from 0.01 up, such as 0.5 or 4")
        if self.memory is not None and (self.memory_bytes or 0) < _LEAST_MEMORY:
            raise ValueError('`memory` is a size from 6Mi up, such as "512Mi" or "4Gi"')
        if not all(VARIABLE.fullmatch(name) and "\0" not in value for name, value in self.test_env.items()):
            raise ValueError("`test_env` takes names of letters, digits and _, and values without a NUL")
        if not all(map(VARIABLE.fullmatch, self.test_secrets)):
            raise ValueError("`test_secrets` lists the names of variables, never their values")
        if both := sorted({*self.test_env} & {*self.test_secrets}):
            raise ValueError(f"{both[0]} is in both `test_env` and `test_secrets`, and can have one value")

    @property
    def memory_bytes(self) -> int | None:
        """Every unit is a power of 1024, as for Docker."""
        size = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmgt])i?b?", (self.memory or "").lower(), re.ASCII)
        return round(float(size[1]) * 1024 ** " kmgt".index(size[2])) if size else None

    def has_blank(self, name: str) -> bool:
        return any(f"{{{name}}}" in word for word in self.command)

    def words(self, *, model: str, host: str, port: int) -> list[str]:
        """The command with its blanks filled. Other braces are left alone, since arguments may hold JSON."""
        values = {"model": model, "host": host, "port": str(port)}
        return [re.sub(r"\{(model|host|port)\}", lambda blank: values[blank[1]], word) for word in self.command]


class Download(Table):
    url: Annotated[str, key("Where the file is. It may hold ${VARIABLES}, which reach no lock.")]
    sha256: Annotated[str | None, key("What it must hash to. The lock records the hash either way.")] = None
    unpack: Annotated[bool, key("It is a zip or tar archive, whose contents go to the path.")] = False
    executable: Annotated[bool, key("It is a program.")] = False

    @property
    def direct_url(self) -> DirectUrl:
        return DirectUrl(self.url, None, None, self.sha256, None)


class Model(Table):
    source: Annotated[str, key("A model's name on the hub, a URL, or a folder or file.")]
    revision: Annotated[str | None, key("A branch, tag or commit on the hub. Default: main, as it is when locked.")] = (
        None
    )
    files: Annotated[
        list[str], key("Patterns of the files to take. Default: all that PyTorch uses.", replaces=True)
    ] = []
    sha256: Annotated[str | None, key("For a URL: what it must hash to.")] = None
    unpack: Annotated[bool, key("For a URL: it is a zip or tar archive of the model's files.")] = False
    path: Annotated[str | None, key("Where it is in the image. Default: /models/NAME, or a file in there.")] = None
    bake: Annotated[bool, key("If false, it is locked and tested, but mounted and not in the image.")] = True

    @property
    def is_local(self) -> bool:
        """Once a stack is loaded, its paths are absolute."""
        return self.source.startswith("/")

    @property
    def direct_url(self) -> DirectUrl | None:
        return Download(self.source, self.sha256).direct_url if "://" in self.source else None

    @property
    def file(self) -> str | None:
        """Its name at its source, if it is one file."""
        if self.direct_url:
            return None if self.unpack else self.direct_url.file or "model"
        return os.path.basename(self.source) if self.is_local and os.path.isfile(self.source) else None

    def location(self, name: str) -> str:
        if self.path and not self.path.endswith("/"):
            return self.path
        return posixpath.normpath(posixpath.join(self.path or f"{MODELS}/{name}", self.file or ""))


class Step(Table):
    run: Annotated[str | list[str], key("A script for `sh -e`, or a program and its arguments. It runs as root.")]
    network: Annotated[bool, key("Give it the network. What it fetches is not locked.")] = False
    secrets: Annotated[list[str], key("Variables of the host that it gets, and that reach no layer or log.")] = []

    def __post_init__(self) -> None:
        if not "".join(self.run).strip() or "\0" in "".join(self.run):
            raise ValueError("a step's `run` must be a command")
        if not all(map(VARIABLE.fullmatch, self.secrets)):
            raise ValueError("`secrets` lists the names of variables, never their values")


class Warm(Table, omit_defaults=False):
    command: Annotated[
        list[str], key("It runs as root, offline. Default: the default server and its tests.", replaces=True)
    ] = []
    timeout: Annotated[float, key("Seconds that the command may take.")] = 1800
    optional: Annotated[bool, key("A host without the card, or of another platform, builds the image cold.")] = False

    def __post_init__(self) -> None:
        if (self.command and not self.command[0].strip()) or "\0" in "".join(self.command):
            raise ValueError("`command` is a program and its arguments")
        if not 0 < self.timeout < 1e6:
            raise ValueError("`timeout` must be above zero, in seconds")


def only_model(locations: Collection[str]) -> str:
    """What {model} stands for. Empty unless there is one model."""
    return next(iter(locations)) if len(locations) == 1 else ""
