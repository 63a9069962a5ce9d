"""An image's OS and Python packages as a CycloneDX 1.6 document. The same image gives the same bytes."""

import uuid
from typing import Any
from urllib.parse import quote

from kiln import __version__
from kiln.audit import inventory
from kiln.base.system import OsPackage
from kiln.formats.lockfile import CONDA_FORGE, MODELS, Model, Package
from kiln.formats.names import LABEL
from kiln.release.contents import Contents, python_packages

MEDIA_TYPE = "application/vnd.cyclonedx+json"


def python_url(name: str, version: str) -> str:
    return f"pkg:pypi/{name}@{quote(version, safe='')}"


def package_url(package: Package) -> str:
    if package.index.startswith(f"{CONDA_FORGE}/"):
        return f"pkg:conda/{package.name}@{package.version}?channel={CONDA_FORGE}"
    return python_url(package.name, package.version)


def document(contents: Contents) -> dict[str, Any]:
    kiln_version, system = contents.manifest.kiln, contents.system
    components = [
        {"type": "operating-system", "name": system.get("ID", "linux"), "version": system.get("VERSION_ID", "")},
        *(os_component(package, system) for package in contents.os_packages),
        *(_python_package(name, version, contents) for name, version in python_packages(contents.target).items()),
        *(library(each.name, each.version, package_url(each)) for each in contents.target.python),
        *map(_model, contents.target.models),
        {"type": "library", "name": "kiln-compat", "version": kiln_version},
    ]
    image = {"name": contents.manifest.stack.id, "version": contents.digest}
    return of_components(image, components, kiln_version, timestamp=contents.created)


def of_inventory(name: str, listed: inventory.Inventory) -> dict[str, Any]:
    """For a lock or a foreign image."""
    components = [_component(package, *each) for package in listed.packages for each in package.installed]
    components += [{"type": "library", "name": each.name, "version": each.version} for each in listed.not_scanned]
    return of_components({"name": name}, components, __version__)


def _component(package: inventory.Package, name: str, version: str) -> dict[str, Any]:
    if package.ecosystem == inventory.PYPI:
        return library(name, version, python_url(name, version))
    distribution, _, release = package.ecosystem.partition(":")
    return os_component(OsPackage("deb", name, version, ""), {"ID": distribution, "VERSION_ID": release})


def of_components(
    image: dict[str, str], components: list[dict[str, Any]], kiln_version: str, **metadata: str
) -> dict[str, Any]:
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, image.get("version") or repr(components)).urn,
        "version": 1,
        "metadata": {
            **metadata,
            "tools": {"components": [{"type": "application", "name": "torchkiln", "version": kiln_version}]},
            "component": {"type": "container", **image},
        },
        "components": components,
    }


def os_component(package: OsPackage, system: dict[str, str]) -> dict[str, Any]:
    distribution = system.get("ID", "linux").lower()
    release = quote(f"{distribution}-{system.get('VERSION_ID', '')}".rstrip("-"))
    name, version = quote(package.name), quote(package.version, safe=":")
    arch = package.arch and f"arch={quote(package.arch)}&"
    url = f"pkg:{package.kind}/{distribution}/{name}@{version}?{arch}distro={release}"
    return library(package.name, package.version, url)


def _python_package(name: str, version: str, contents: Contents) -> dict[str, Any]:
    component = library(name, version, python_url(name, version))
    # An adopted image's packages and local projects have no locked file.
    if locked := next((package for package in contents.target.packages if package.name == name), None):
        component["hashes"] = [{"alg": "SHA-256", "content": locked.sha256}]
        component["properties"] = [{"name": f"{LABEL}.index", "value": locked.index}]
    return component


def model_url(model: Model) -> str | None:
    return f"pkg:huggingface/{model.hub_name}@{model.revision}" if model.hub_name else None


def _model(model: Model) -> dict[str, Any]:
    files = [
        {
            "type": "file",
            "name": f"{MODELS}/{model.name}/{each.path}",
            "hashes": [{"alg": "SHA-256", "content": each.sha256}],
        }
        for each in model.files
    ]
    on_hub = {"version": model.revision, "purl": model_url(model)} if model.hub_name else {}
    return {"type": "machine-learning-model", "name": model.hub_name or model.name, **on_hub, "components": files}


def library(name: str, version: str, url: str) -> dict[str, Any]:
    return {"type": "library", "bom-ref": url, "name": name, "version": version, "purl": url}
