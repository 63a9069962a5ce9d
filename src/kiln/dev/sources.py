"""What a stack is made of at one moment, and which of its files can change without a build."""

import json
import posixpath
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kiln.build import own_files
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.manifest import ROOT
from kiln.host import image_needs
from kiln.inputs import models
from kiln.lock import location
from kiln.stack.model import Stack
from kiln.util.digests import fingerprint
from kiln.util.files import MIB, Files, sha256_file

_MOST_LIVE_FILES = 300  # each is a mount
_LARGEST_LIVE_FILE = 8 * MIB
_LIST_INSTALLED = """
import importlib.metadata, json, sys
print(json.dumps({str(file): str(file.locate()) for name in sys.argv[1:] for file in importlib.metadata.files(name)}))
"""


@dataclass(frozen=True)
class Snapshot:
    stack: Stack
    files: Files  # by their paths in the image; those of a project, by their paths here
    hashes: dict[str, str]
    projects: frozenset[str]  # the names among `files` that are a project's
    others: object  # its patches and its folders of models
    lock: str
    saved: float  # when any of it last was, changed or not

    def changes_since(self, earlier: "Snapshot") -> set[str] | None:
        """The names of the files that differ. None if more than their contents does."""
        frames = [(each.stack, each.others, each.lock, each.hashes.keys()) for each in (self, earlier)]
        if frames[0] != frames[1]:
            return None
        return {name for name, digest in self.hashes.items() if digest != earlier.hashes[name]}


def take(stack: Stack) -> Snapshot:
    own = own_files.of(stack)
    placed: Files = {
        posixpath.join(target, name).rstrip("/"): path
        for target, found in own.entries.items()
        for name, path in found.items()
    }
    placed |= {f"{ROOT}/{name}": source for name, source in own.checks.items()}
    of_projects: Files = {f"project:{path}": path for found in own.projects.values() for path in found.values()}
    files = placed | of_projects
    hashes = {name: fingerprint({name: source}) for name, source in files.items()}
    patches = [sha256_file(Path(file)) for file in chain(*stack.dependencies.patches.values())]
    saved = max(path.stat().st_mtime for path in (stack.path, *files.values()) if isinstance(path, Path))
    others = (models.request(stack), patches)
    return Snapshot(stack, files, hashes, frozenset(of_projects), others, lock_of(stack), saved)


def lock_of(stack: Stack) -> str:
    return sha256_file(path) if (path := location.current_path(stack.path)).exists() else ""


def live_files(snapshot: Snapshot, engine: Engine, image: Image) -> dict[str, str]:
    """The files to mount over the image's own, by name, with their paths there. The latest edited come first."""
    steps = " ".join(str(step.run) for step in snapshot.stack.service.steps)
    paths = {name: name for name in snapshot.files if name not in snapshot.projects}
    paths |= _installed(snapshot, engine, image) if snapshot.projects else {}

    def can_be_live(name: str) -> bool:
        source = snapshot.files[name]
        is_small = isinstance(source, bytes) or (source.is_file() and source.stat().st_size <= _LARGEST_LIVE_FILE)
        is_check, file = name.startswith(f"{ROOT}/"), posixpath.basename(name)
        may_feed_a_step = bool(steps) and not is_check and (not file.endswith(".py") or file in steps)
        return is_small and not may_feed_a_step and ":" not in paths[name]

    def age(name: str) -> float:
        return -source.stat().st_mtime if isinstance(source := snapshot.files[name], Path) else float("-inf")

    return {name: paths[name] for name in sorted(filter(can_be_live, paths), key=age)[:_MOST_LIVE_FILES]}


def _installed(snapshot: Snapshot, engine: Engine, image: Image) -> dict[str, str]:
    """Where the wheels put the projects' Python files. Any other file may be one that their builds read."""
    manifest = image_needs.manifest_of(engine, image)
    names = [project.name for project in manifest.lock.projects] if manifest else []
    listed = container.capture(engine, container.Container(image.id, ["python", "-c", _LIST_INSTALLED, *names]))
    installed: dict[str, str] = json.loads(listed.stdout.splitlines()[-1]) if listed.status == 0 else {}
    found = {}
    for relative, path in installed.items():
        sources = [name for name in snapshot.projects if name.endswith(f"/{relative}")]
        if relative.endswith(".py") and len(sources) == 1:
            found[sources[0]] = path
    return found


def watched(stack: Stack) -> set[Path]:
    """The files and folders in which a save may matter."""
    serve, dependencies = stack.service.serve, stack.dependencies
    named = [*stack.service.files.values(), *dependencies.projects, *stack.checks.tests, *stack.checks.kernels]
    named += [*(serve.tests if serve else []), *chain(*dependencies.patches.values()), *stack.service.follow_links]
    named += [model.source for model in stack.service.models.values() if model.is_local]
    named += [answers.requests] if (answers := stack.checks.answers) and answers.requests else []
    checks = [source for source in own_files.of(stack).checks.values() if isinstance(source, Path)]
    return {stack.path, *stack.identity.lineage, *dependencies.parsed.read_files, *checks, *map(Path, named)}
