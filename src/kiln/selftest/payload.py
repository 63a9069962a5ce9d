"""The self-test as a folder of files that runs under any Python from 3.10 on, with nothing installed."""

import json

from kiln.selftest import libraries, manifests
from kiln.util import resources
from kiln.util.files import Files, tree
from kiln.util.platforms import Platform


def files(platform: Platform) -> Files:
    return {**own_files(platform), **libraries.installed()}


def own_files(platform: Platform) -> Files:
    sources = {f"kiln_selftest/{name}": path for name, path in tree(resources.SELFTEST).items()}
    return {**sources, "vendors.json": json.dumps(manifests.of_vendors(platform), indent=1).encode()}
