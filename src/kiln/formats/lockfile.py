"""The lock file. docs/reference/formats.md describes it."""

from __future__ import annotations

import datetime
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import msgspec
import tomli_w
from packageurl import PackageURL

from kiln.formats.artifact import Artifact
from kiln.util import toml
from kiln.util.errors import BadInput
from kiln.util.files import MIB, write_atomically
from kiln.util.toml import Table

FORMAT = 2
MAX_SIZE = 8 * MIB
CONDA_FORGE = "conda-forge"  # with a subdir, the `index` of a conda package
BY_URL = "url"  # the `index` of what a URL names
MODELS = "/models"
_SOURCE_LAYER = "source-"
_HEADER = "# Written by `kiln lock`. Edit the stack, not this file.\n"


class Package(Table):
    """A wheel; a source from which one is built; or another file that a build installs or unpacks."""

    name: str
    version: str
    file: str
    sha256: str
    index: str
    layer: str = ""
    url: str | None = None  # of a git or URL requirement, as the user wrote it, less any login
    revision: str | None = None  # the branch or tag that was asked for
    commit: str | None = None
    query: str | None = None  # a hash of the URL's query, less what signs it
    subdirectory: str | None = None
    tag_version: str | None = None  # what its build is told in place of the git history, where it answers otherwise

    def __post_init__(self) -> None:
        # These three become paths on the host.
        if not re.fullmatch(r"[0-9a-f]{64}/\w[\w.+!~%-]*/[\w-]*", f"{self.sha256}/{self.file}/{self.layer}"):
            raise ValueError(f"{self.name} has an invalid sha256, file or layer")

    @property
    def release(self) -> str:
        return f"{self.version} at {self.commit[:12]}" if self.commit else self.version

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")

    @property
    def owner(self) -> str | None:
        """The source whose build uses it."""
        return self.layer.removeprefix(_SOURCE_LAYER) if self.layer.startswith(_SOURCE_LAYER) else None

    def artifact(self, scope: Literal["runtime", "build"] = "runtime") -> Artifact:
        is_conda = self.index.startswith(f"{CONDA_FORGE}/")
        origin = {"vcs_url": f"{self.url}@{self.commit}"} if self.commit else {"download_url": self.url or ""}
        qualifiers = {"channel": CONDA_FORGE} if is_conda else origin
        purl = PackageURL("conda" if is_conda else "pypi", None, self.name, self.version, qualifiers, self.subdirectory)
        return Artifact(
            "conda" if is_conda else "wheel" if self.is_wheel else "source",
            *(self.name, self.version, self.file, self.sha256, purl.to_string(), self.url, self.commit),
            scope=scope,
            owner=self.owner,
            annotations={"index": self.index, "layer": self.layer},
        )


def source_layer(name: str) -> str:
    """The `layer` of the tools and inputs that build this source."""
    return f"{_SOURCE_LAYER}{name}"


class Project(Table):
    """A local project or sdist. Its wheel is built in the image, so only its metadata is locked."""

    name: str
    version: str
    # Where a backend computed the metadata: hashes of the files that it likely read, of the result, and of all files.
    watched: str | None = None
    requires: str | None = None
    contents: str | None = None


class ModelFile(Table):
    path: str
    sha256: str
    size: int

    file: ClassVar[str] = "model-file"  # its name in the store

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256) or {"", ".", ".."} & set(self.path.split("/")):
            raise ValueError(f"the model's file {self.path!r} has an invalid path or sha256")


class Model(Table):
    name: str
    files: list[ModelFile]
    hub_name: str | None = None  # None for a folder
    revision: str | None = None  # the hub's commit
    url: str | None = None  # less any login and query
    archive: str | None = None  # the sha256 of what that URL gives, if the files were unpacked from it
    path: str | None = None  # in the image, if not under /models by its name
    is_file: bool = False  # `path` is that of its one file
    baked: bool = True

    def __str__(self) -> str:
        origin = f"{self.hub_name} at {self.revision}" if self.hub_name else self.url or "a folder"
        return f"{origin}, contents {self.digest[:12]}"

    @property
    def digest(self) -> str:
        return hashlib.sha256("\0".join(f"{each.path} {each.sha256}" for each in self.files).encode()).hexdigest()

    @property
    def location(self) -> str:
        return self.path or f"{MODELS}/{self.name}"

    @property
    def in_volume(self) -> str:
        """What is mounted at `location`, within the folder that `kiln export models` fills."""
        return f"{self.name}/{self.files[0].path}" if self.is_file else self.name

    def artifacts(self) -> Iterator[Artifact]:
        purl, version = f"pkg:huggingface/{self.hub_name}@{self.revision}" if self.hub_name else None, str(self)
        for each in self.files:
            path = self.location if self.is_file else f"{self.location}/{each.path}"
            yield Artifact("model", self.name, version, each.file, each.sha256, purl, self.url, path=path)


class Download(Table):
    """An entry of [files] that is given by URL."""

    path: str  # in the image
    url: str  # less any login and query
    sha256: str

    file: ClassVar[str] = "download"  # its name in the store

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise ValueError(f"the file {self.path} has an invalid sha256")

    def artifact(self) -> Artifact:
        version = f"{self.url}, sha256 {self.sha256[:12]}"
        return Artifact("download", self.path, version, self.file, self.sha256, url=self.url, path=self.path)


class Deb(Table):
    name: str
    version: str
    source: str  # as dpkg has it: a name, and its version in brackets if that differs
    archive: str  # its address as the base lists it; `debian` or `debian-security` for a bootstrapped base
    path: str
    sha256: str
    layer: Literal["base", "bulk", "os", "build"] = "os"

    def __post_init__(self) -> None:
        if ".." in self.path.split("/") or not re.fullmatch(
            r"[0-9a-f]{64}/[\w+.-]+/\w[\w.+~:%-]*", f"{self.sha256}/{self.name}/{self.file}"
        ):
            raise ValueError(f"{self.name} has an invalid sha256, name or path")

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def source_name(self) -> str:
        return self.source.partition(" ")[0]

    def artifact(self, system: str) -> Artifact:
        distribution = {"distro": system.replace(" ", "-")}
        purl = PackageURL("deb", system.partition(" ")[0] or "debian", self.name, self.version, distribution)
        annotations = {"archive": self.archive, "layer": self.layer}
        scope: Literal["runtime", "build"] = "build" if self.layer == "build" else "runtime"
        return Artifact(
            "deb", self.name, self.version, self.file, self.sha256, str(purl), scope=scope, annotations=annotations
        )


class Os(Table):
    apt: list[str]  # what was asked for
    date: str  # of the lock, and so of its images
    debs: list[Deb] = []
    system: str = ""  # as in "debian 12", which says whose advisories apply to the debs
    stage: str | None = None  # in place of `debs`: the tag of an OS stage from a bundle whose lock named none
    in_base: dict[str, str] = {}  # a base image's own debs: each one's version, then its source if that differs

    def __post_init__(self) -> None:
        datetime.date.fromisoformat(self.date)

    @property
    def of_base(self) -> list[Deb]:
        return [deb for deb in self.debs if deb.layer == "base"]

    @property
    def added(self) -> list[Deb]:
        return [deb for deb in self.debs if deb.layer in ("bulk", "os")]

    @property
    def of_builds(self) -> list[Deb]:
        return [deb for deb in self.debs if deb.layer == "build"]

    @property
    def installed(self) -> dict[str, Deb]:
        return {deb.name: deb for deb in (*self.of_base, *self.added)}

    @property
    def packages(self) -> dict[str, tuple[str, str]]:
        """The version and source of every deb in the image, with those that its base image brings."""
        inherited = {name: text.partition(" ")[::2] for name, text in self.in_base.items()}
        return inherited | {name: (deb.version, deb.source) for name, deb in self.installed.items()}


class Base(Table):
    kind: Literal["bootstrap", "registry", "local"]
    glibc: str
    ref: str | None = None
    digest: str | None = None  # in the registry; for a local image, its id
    suite: str | None = None
    python: str | None = None
    os: str | None = None
    user: str | None = None
    env: dict[str, str] = {}  # what the stack's `env_scripts` set
    installed: dict[str, str] = {}  # an adopted image's packages
    pythons: list[str] = []  # the releases that it has, or "none"
    programs: dict[str, str] = {}  # an adopted image's build tools, with their versions


class Target(Table):
    """The lock for one platform; for one chip where the stack differs by chip; for one vendor under --vendor."""

    platform: str
    inputs: dict[str, list[str]]  # what of the stack it was made from
    base: Base
    chip: str | None = None
    projects: list[Project] = []
    packages: list[Package] = []
    tools: list[Package] = []  # used by the build, absent from the image
    source_inputs: list[Package] = []  # unpacked into a source, each at the folder that is its name
    python: list[Package] = []  # from conda-forge, where the base lacks the stack's Python
    models: list[Model] = []
    downloads: list[Download] = []
    vendor: str | None = None
    os: Os | None = None  # None until its debs are locked, which every build does first

    @property
    def key(self) -> tuple[str, str, str]:
        return self.vendor or "", self.platform, self.chip or ""

    @property
    def sources(self) -> list[Package]:
        return [package for package in self.packages if not package.is_wheel]

    def artifacts(self) -> Iterator[Artifact]:
        """Every file that it locks. This is the only list of their kinds."""
        yield from (deb.artifact(self.os.system) for deb in self.os.debs) if self.os else ()
        yield from (each.artifact() for each in (*self.python, *self.packages))
        yield from (each.artifact("build") for each in (*self.tools, *self.source_inputs))
        yield from (each for model in self.models for each in model.artifacts())
        yield from (each.artifact() for each in self.downloads)

    @property
    def versions(self) -> dict[str, str]:
        return {**self.base.installed, **{package.name: package.version for package in self.packages}}


class Lock(Table):
    format: int
    targets: list[Target] = []

    def target(self, platform: str, chip: str | None, vendor: str | None = None) -> Target | None:
        return next((each for each in self.targets if each.key == (vendor or "", platform, chip or "")), None)

    def with_target(self, target: Target) -> Lock:
        others = [each for each in self.targets if each.key != target.key]
        return Lock(FORMAT, sorted([*others, target], key=lambda each: each.key))


class Damaged(BadInput):
    """Nothing in the lock can be used, so nothing is lost by writing it anew."""


def read(path: Path) -> Lock:
    if not path.exists():
        return Lock(FORMAT)
    try:
        data = toml.read_toml(path, MAX_SIZE)
        if not data:
            raise BadInput("lock.empty", f"{path} is empty", "")
        toml.require_format(data, FORMAT, path)
        return toml.convert(data, Lock, path)
    except BadInput as error:
        if error.rule != "file.unreadable" and not _is_kilns(path):
            fix = "Give the stack file another name. If this is a damaged lock of kiln's, delete it."
            raise BadInput("lock.foreign", f"{path} is not a lock that kiln wrote, and is left alone", fix) from error
        if error.rule in ("file.format", "file.unreadable"):
            raise
        fix = "Restore it from version control, or write it anew with `kiln lock --upgrade`."
        raise Damaged(error.rule, str(error), fix) from error


def _is_kilns(path: Path) -> bool:
    """Or what a crash has left of one. Another tool's lock may have the name: uv.toml has uv.lock beside it."""
    with path.open("rb") as file:
        start = file.read(MIB).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    return _HEADER.startswith(start.strip()) or bool(
        re.search(r"(?m)^(# Written by `kiln|format *=|\[\[targets)", start)
    )


def dumps(lock: Lock) -> str:
    return _HEADER + tomli_w.dumps(msgspec.to_builtins(lock))


def write(path: Path, lock: Lock) -> None:
    data = dumps(lock).encode()
    if len(data) > MAX_SIZE:
        message = f"{path} would be larger than {MAX_SIZE // MIB} MiB, the limit for a lock, and is left as it was"
        raise BadInput("lock.too-large", message, "Choose fewer of a model's files, or put its folder under [files].")
    write_atomically(path, data)
