"""What a name on the command line means: a file, a stack, an image in the engine, or one in a registry."""

from typing import Literal

from kiln.formats.names import NAMESPACE
from kiln.formats.references import Reference
from kiln.registry.oras import Repository
from kiln.site.config import Site
from kiln.stack import vendor as vendors
from kiln.util.errors import BadInput

# A "tag" is one of kiln's own local names, such as kiln/cpu:torch-generic. An "image" is any other local name or id.
Kind = Literal["report", "lock", "stack", "tag", "remote", "image"]
_BY_SUFFIX: dict[str, Kind] = {"json": "report", "lock": "lock", "toml": "stack"}


def kind_of(name: str) -> Kind:
    if "." in name and (kind := _BY_SUFFIX.get(name.rpartition(".")[2])):
        return kind
    if name.lower().partition("/")[0] in vendors.names() and ":" not in name:
        return "stack"
    try:
        reference = Reference.parse(name)
    except ValueError:
        return "image"
    if name.startswith(f"{NAMESPACE}/") and ":" in name:
        return "tag"
    # Podman calls its own images localhost/.
    return "remote" if name.startswith(f"{reference.registry}/") and reference.registry != "localhost" else "image"


def in_registry(name: str, site: Site, registry: str | None = None) -> tuple[Repository, str]:
    """The repository, and the tag or digest there, of a remote name or of one of kiln's tags."""
    if kind_of(name) == "tag":
        name = prefix(site, registry) + name.removeprefix(NAMESPACE)
    reference = Reference.parse(name)
    return Repository(reference.name, site), reference.digest or reference.tag or ""


def prefix(site: Site, asked: str | None) -> str:
    """What stands before /<vendor> in the site's registry. A path after the host takes the place of `kiln`."""
    named = (asked or site.settings.registry or "").rstrip("/")
    if not named:
        raise BadInput(
            "registry.unset",
            "no registry is named, and torchkiln publishes no images of its own yet",
            f'Give --registry, or set registry = "host/path" in {site.file_name}. `kiln build` makes an image here.',
        )
    full = named if "/" in named else f"{named}/{NAMESPACE}"
    try:
        if Reference.parse(f"{full}/vendor").name == f"{full}/vendor":
            return full
    except ValueError:
        pass
    raise BadInput(
        "registry.invalid",
        f"`{named.rpartition('@')[2]}` is not a registry",
        "Write host[:port][/path] in lower case, with no scheme, password or tag.",
    )
