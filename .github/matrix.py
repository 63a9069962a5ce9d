"""Prints the jobs of the images workflow, as lines for $GITHUB_OUTPUT.

ONLY holds patterns of vendor/stack/chip/arch to build; CARDS, the vendor/chip/arch of each self-hosted runner.
"""

import json
import os
from fnmatch import fnmatch

from kiln.build import matrix
from kiln.util import platforms

patterns = os.environ.get("ONLY", "").split() or ["*"]
cards = os.environ.get("CARDS", "").split()
builds, promotions = [], []
for platform in platforms.PLATFORMS:
    for stack in matrix.stacks(None, None, platform):
        path = f"{stack.id}/{stack.chip}/{platform.arch}"
        if any(fnmatch(path, pattern) for pattern in patterns):
            job = {"id": path.replace("/", "-"), "stack": stack.id, "chip": stack.chip, "arch": platform.arch}
            builds.append(job)
            # A job for which no runner exists would wait a day.
            if (card := f"{stack.vendor.name}/{stack.chip}/{platform.arch}") in cards:
                promotions.append(job | {"runner": ["self-hosted", card.replace("/", "-")]})
print(f"builds={json.dumps(builds)}\npromotions={json.dumps(promotions)}")
