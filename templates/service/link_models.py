"""Lays out a cache of the hub's client whose snapshots are links to the image's models. Runs inside the image."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from reproducible import normalized_mtimes


def link(cache: Path, name: str, commit: str, revision: str | None, location: str) -> None:
    repository = cache / f"models--{name.replace('/', '--')}"
    (repository / "snapshots").mkdir(parents=True, exist_ok=True)
    if not (snapshot := repository / "snapshots" / commit).is_symlink():
        snapshot.symlink_to(location)
    for reference in (repository / "refs" / each for each in ("main", revision or "main")):
        if reference.name == (revision or "main") or not reference.exists():
            reference.parent.mkdir(parents=True, exist_ok=True)
            reference.write_text(commit)


if __name__ == "__main__":
    with normalized_mtimes(also=[cache := Path(sys.argv[1])]):
        cache.mkdir(parents=True, exist_ok=True)
        for model in sys.argv[2:]:
            link(cache, *json.loads(model))
