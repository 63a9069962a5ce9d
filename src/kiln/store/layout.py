"""Where a file lies in the store: in a folder that is named for its hash."""

from pathlib import Path

from kiln.util import home

MODEL_FOLDERS = "models"  # in the home: links to the store's files, for --model to mount


def root() -> Path:
    return home.root() / "store"


def path_of(sha256: str, file: str) -> Path:
    return root() / sha256 / file
