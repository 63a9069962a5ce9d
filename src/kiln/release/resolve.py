"""What a name on the command line means: a file, a stack, an image in the engine, or one in a registry."""

from contextlib import suppress
from typing import Literal

from kiln.engine.base import Image
from kiln.engine.session import Session
from kiln.formats.names import LABEL, NAMESPACE, Names
from kiln.formats.references import Reference
from kiln.registry.oras import Repository
from kiln.site.config import Site
from kiln.stack import vendor as vendors
from kiln.util.errors import BadInput, Unavailable

# A "tag" is one of kiln's own local names, such as kiln/cpu:torch-generic. An "image" is any other local name or id.
Kind = Literal["report", "lock", "stack", "tag", "remote", "image"]
_BY_SUFFIX: dict[str, Kind] = {"json": "report", "lock": "lock", "toml": "stack"}


def kind_of(name: str) -> Kind:
    if "." in name and (kind := _BY_SUFFIX.get(name.rpartition(".")[2])):
        return kind
    if name.lower().partition("/")[0] in vendors.names() and ":" not in name:
        return "stack"
    try:
        has_host = Reference.has_host(name)
    except ValueError:
        return "image"
    if name.startswith(f"{NAMESPACE}/") and ":" in name:
        return "tag"
    return "remote" if has_host else "image"


def in_registry(name: str, site: Site, registry: str | None = None) -> tuple[Repository, str]:
    """The repository, and the tag or digest there, of a remote name or of one of kiln's tags."""
    if kind_of(name) == "tag":
        name = prefix(site, registry) + name.removeprefix(NAMESPACE)
    reference = Reference.parse(name)
    return Repository(reference.name, site), reference.digest or reference.tag or ""


def own_image(name: str, session: Session) -> Image | None:
    """The engine's image, if the name only looks remote: it is a tag in its stack's own `repository`."""
    tag = Reference.parse(name).tag or ""
    if not any(tag.startswith(f"{vendor}-") for vendor in vendors.names()):
        return None
    with suppress(Unavailable):  # with no engine, it is the registry's
        image = session.engine().image(name)
        return image if image and image.labels.get(f"{LABEL}.repository") == name.rpartition(":")[0] else None
    return None


def repository_of(names: Names, site: Site, registry: str | None) -> Repository:
    """Where a stack's images go. --registry replaces a repository's host; with a path, all but its last part."""
    own = names.own_repository
    if own is None:
        return Repository(f"{prefix(site, registry)}/{names.vendor}", site)
    if Reference.has_host(own) and not registry:
        return Repository(own, site)
    root, path = prefix(site, registry), own.partition("/")[2] if Reference.has_host(own) else own
    has_path = "/" in (registry or site.settings.registry or "").rstrip("/")
    return Repository(f"{root}/{path.rpartition('/')[2]}" if has_path else f"{root.partition('/')[0]}/{path}", site)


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
