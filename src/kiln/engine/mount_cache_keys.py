"""Making a step's cache key follow the files that it mounts.

Podman 4.3 keys a RUN by its text alone, and 5.8 still overlooks a change in a mounted stage that comes from the
cache. Either would put an earlier build's layer in place of changed sources. So each such RUN gets a hash of its
mounts in its text.
"""

import re
from pathlib import Path

from kiln.util.digests import sha256_of
from kiln.util.files import short_hash

_INSTRUCTION = re.compile(r"(?:.*\\\n)*.*\n?")
_STAGE = re.compile(r"FROM (\S+)(?: AS (\S+))?")
_BIND = re.compile(r"--mount=type=bind,(?:from=([^,]+),)?source=([^,]+),")


def add(context: Path, release: tuple[int, ...]) -> str:
    """The context's Dockerfile, with a key on each RUN that mounts something."""
    dockerfile, text, stage = (context / "Dockerfile").read_text(), "", ""
    history: dict[str, str] = {}  # by stage: a hash of its instructions and their mounts so far
    for instruction in _INSTRUCTION.findall(dockerfile):
        if start := _STAGE.match(instruction):
            if release < (5, 8) and f",from={stage}," in dockerfile:
                text += "ARG KILN_END=1\n"  # Podman 4.3 mounts a stage without its last step, if that was cached
            stage = start[2] or ""
            history[stage] = history.get(start[1], "")
        binds = _BIND.findall(instruction.partition('["')[0]) if instruction.startswith("RUN ") else []
        mounted = [history[other] if other else _hash_of(context / source) for other, source in binds]
        text += _with_key(instruction, f"KILN_MOUNTS_{short_hash(*mounted)}") if mounted else instruction
        history[stage] = short_hash(history.get(stage, ""), instruction, *mounted)
    return text


def _with_key(instruction: str, key: str) -> str:
    """A comment to the shell, where there is a shell: any further step costs Podman a second."""
    if instruction.rstrip().endswith('"]'):
        return f"ARG {key}=1\n{instruction}"
    return f"{instruction.rstrip()} # {key}\n"


def _hash_of(source: Path) -> str:
    paths = sorted(path for path in (source, *source.rglob("*")) if path.is_file())
    return short_hash(*(f"{path.relative_to(source)} {path.stat().st_mode} {sha256_of(path)}" for path in paths))
