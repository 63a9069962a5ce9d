"""A project's own uv.lock, pylock.toml or poetry.lock, as the lines of a requirements file."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from kiln.stack.project_locks import poetry, pylock, uv
from kiln.stack.project_locks.entries import ProjectLock
from kiln.stack.schema import RequirementFile
from kiln.util import toml
from kiln.util.errors import BadInput
from kiln.util.files import MIB

_MAX_SIZE = 16 * MIB


def is_one(path: Path) -> bool:
    return bool(re.fullmatch(r"uv\.lock|poetry\.lock|pylock(\.[^.]+)?\.toml", path.name))


def read(file: RequirementFile) -> ProjectLock:
    path, extras = Path(file.path), sorted(set(map(canonicalize_name, file.extras)))
    data = toml.read_toml(path, _MAX_SIZE)
    try:
        if path.name == "uv.lock":
            return uv.read(path, data, extras, file.package and canonicalize_name(file.package))
        return (poetry.read if path.name == "poetry.lock" else pylock.read)(path, data, extras)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        fix = "Write it again with the tool that made it."
        raise BadInput("stack.requirement", f"{path} is not a valid lock: {cause}", fix) from error
