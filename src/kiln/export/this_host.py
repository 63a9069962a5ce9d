"""A Compose file for this host: with its cards, and with a copy of the self-test for an image that lacks one."""

import json
from pathlib import Path

from kiln.dockerfile import context
from kiln.engine.base import Engine
from kiln.export import compose
from kiln.export.configuration import Configuration
from kiln.export.workloads import Workload
from kiln.host import allocate, probe
from kiln.selftest import manifests, payload
from kiln.site.config import Site
from kiln.util import home, platforms
from kiln.util.digests import fingerprint
from kiln.util.files import Files


def compose_file(workload: Workload, given: Configuration, engine: Engine | None, site: Site) -> str:
    host = probe.of_engine(engine) if engine else probe.local()
    allocation = allocate.decide(host, workload.needs, allocate.DeviceRequest(), workload.env, given.env)
    folder = _write_payload(workload) if workload.python else None
    registry = site.mirrored(compose.REGISTRY_IMAGE)
    return compose.of_image(workload, allocation if allocation.cards else None, folder, registry, given)


def _write_payload(workload: Workload) -> Path:
    files: Files = {
        **payload.files(platforms.parse(workload.needs.platform or "")),
        "manifest.json": json.dumps(manifests.of_foreign(workload.needs, None)).encode(),
    }
    folder = home.folder("kits", fingerprint(files)[:16])
    context.write(files, folder)
    return folder
