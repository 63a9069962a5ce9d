"""Finding dead sources before a base of many gigabytes is pulled, and naming them all at once."""

from collections.abc import Collection

import requests
from packaging.version import Version

from kiln.formats.references import Reference
from kiln.site import http
from kiln.store.indexes import Indexes
from kiln.util.errors import Finding, Unavailable
from kiln.util.parallel import in_parallel


def require_indexes(indexes: Indexes, known: Collection[str]) -> None:
    """Ask each index for one of the pins that it will have to serve. Those in `known` are locked already."""
    stack = indexes.stack
    asked = {
        stack.dependencies.index_of(name): name
        for name, version in reversed(stack.dependencies.pins.items())
        if not (stack.base.adopt or name in known or indexes.in_stack_folders(name))
        and not (Version(version).local and indexes.in_local_folders(name))
    }

    def faults_of(index: str) -> list[Finding]:
        try:
            any(indexes.on_index(index, asked[index]))
        except Unavailable as error:
            return error.findings
        return []

    if findings := [finding for errors in in_parallel(faults_of, sorted(asked)) for finding in errors]:
        raise Unavailable.of([*_registry_faults(indexes), *findings])


def _registry_faults(indexes: Indexes) -> list[Finding]:
    """Whoever lacks one vendor's index often lacks its registry too. Only the engine's pull settles that."""
    stack, site = indexes.stack, indexes.site
    source = Reference.parse(site.mirrored(stack.base.image))
    # A name with no registry may be a local image's.
    if stack.base.bootstrap or site.offline or source.registry == "docker.io":
        return []
    try:
        site.session.get(f"{'http' if site.is_insecure(source.registry) else 'https'}://{source.registry}/v2/")
    except requests.exceptions.SSLError:
        return []  # something answers, and engines have CAs of their own
    except requests.RequestException as error:
        registry = Reference.parse(stack.base.image).registry
        return [
            Finding(
                "error",
                "base.unreachable",
                f"cannot reach the registry of {source}: {http.explain(error)}",
                f'Name a mirror in {site.file_name}: [images] "{registry}" = "host/path".',
            )
        ]
    return []
