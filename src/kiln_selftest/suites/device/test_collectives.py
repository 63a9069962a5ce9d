"""Can the cards talk to each other?"""

from pathlib import Path
from typing import Any

from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import not_run, note, require_none, skip
from kiln_selftest.suites.device.all_reduce import run_ranks


def test_all_reduce(manifest: Manifest, accelerator: Any, tmp_path: Path) -> None:
    if manifest.collective_backend is None:
        skip("the stack has no collective library")
    if (cards := accelerator.device_count()) < 2:
        not_run("it needs two cards, and one is visible")
    require_none(
        run_ranks(cards, manifest.device, manifest.plugin, manifest.collective_backend, tmp_path),
        fix="give the container more shared memory, and check the links between the cards",
    )
    note(f"{manifest.collective_backend} over {cards} cards")
