"""A CycloneDX 1.6 document. The inventory says what is there, and the lock's artifacts say where each came from.

The same image gives the same bytes.
"""

import uuid
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from packageurl import PackageURL
from packaging.utils import canonicalize_version

from kiln import __version__
from kiln.audit.inventory import Inventory
from kiln.base.system import Installed
from kiln.formats.artifact import Artifact
from kiln.formats.names import LABEL

MEDIA_TYPE = "application/vnd.cyclonedx+json"

_Component = dict[str, Any]


def document(
    name: str,
    inventory: Inventory,
    artifacts: Iterable[Artifact] = (),
    *,
    digest: str | None = None,
    created: str | None = None,
    kiln: str = __version__,
) -> dict[str, Any]:
    listed = list(artifacts)
    locked = {_key(each.kind, each.name, each.version): each for each in listed if each.scope == "runtime"}
    distribution, _, release = inventory.system.partition(" ")
    every = [
        *([{"type": "operating-system", "name": distribution, "version": release}] if distribution else []),
        *(_package(each, locked.get(_key(*each[:3])), inventory.system) for each in sorted(set(inventory.installed))),
        *_copied([each for each in listed if each.path]),
        *(_build_input(each) for each in listed if each.owner),
    ]
    components = list({repr(each.get("bom-ref", each)): each for each in every}.values())
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, digest or repr(components)).urn,
        "version": 1,
        "metadata": _present(
            timestamp=created,
            tools={"components": [{"type": "application", "name": "torchkiln", "version": kiln}]},
            component=_present(type="container", name=name, version=digest),
        ),
        "components": components,
    }


def _key(kind: str, name: str, version: str) -> tuple[str, str, str]:
    is_python = kind in ("pypi", "wheel", "source")
    return ("pypi", name, canonicalize_version(version)) if is_python else (kind, name, version)


def _package(package: Installed, artifact: Artifact | None, system: str) -> _Component:
    kind, name, version, system = package.kind, package.name, package.version, system.lower()
    if kind in ("deb", "rpm", "apk"):
        qualifiers = {"arch": package.arch, "distro": system.replace(" ", "-")}
        purl: str | None = PackageURL(kind, system.partition(" ")[0], name, version, qualifiers).to_string()
    elif artifact:
        purl = artifact.purl
    else:  # a local project is not the package of that name on PyPI
        purl = None if kind == "local" else PackageURL(kind, None, name, version).to_string()
    return _present(type="library", name=name, version=version, purl=purl, **{"bom-ref": purl}) | _origin(artifact)


def _build_input(artifact: Artifact) -> _Component:
    """What is unpacked into a source may be compiled into its wheel. A tool only runs."""
    identity = _present(
        name=artifact.name, version=artifact.commit or artifact.version, scope="excluded", purl=artifact.purl
    )
    if artifact.url:
        identity = _present(name=artifact.name, version=artifact.commit)
    return {"type": "library", **identity, "description": f"used to build {artifact.owner}", **_origin(artifact)}


def _copied(artifacts: list[Artifact]) -> Iterator[_Component]:
    for (kind, name, purl), group in groupby(artifacts, lambda each: (each.kind, each.name, each.purl)):
        files = [{"type": "file", "name": each.path, **_origin(each)} for each in group]
        if kind != "model":
            yield from files
            continue
        hub = PackageURL.from_string(purl) if purl and purl.startswith("pkg:huggingface/") else None
        name, version = ("/".join(filter(None, [hub.namespace, hub.name])), hub.version) if hub else (name, None)
        yield _present(type="machine-learning-model", name=name, version=version, purl=purl, components=files)


def _origin(artifact: Artifact | None) -> _Component:
    if artifact is None:
        return {}
    facts = {"index": artifact.annotations.get("index"), "commit": artifact.commit}
    address = {"type": "vcs" if artifact.commit else "distribution", "url": artifact.url}
    return _present(
        hashes=[{"alg": "SHA-256", "content": artifact.sha256}],
        externalReferences=[address] if artifact.url else None,
        properties=[{"name": f"{LABEL}.{name}", "value": value} for name, value in facts.items() if value],
    )


def _present(**fields: object) -> _Component:
    return {name: value for name, value in fields.items() if value}
