"""Files by hash: where they are looked for, how they arrive, and what is checked inside them."""

from pathlib import Path

from kiln.util import home

MODEL_FOLDERS = "models"  # in the home: links to the store's files, for --model to mount


def root() -> Path:
    return home.root() / "store"


def path_of(sha256: str, file: str) -> Path:
    return root() / sha256 / file
