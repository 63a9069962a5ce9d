"""All of the host's files that a stack brings into its image: [files], projects, tests and kernels."""

from dataclasses import dataclass
from pathlib import Path

from kiln.answers import files as answers
from kiln.dockerfile.context import under
from kiln.resolver import projects
from kiln.stack import user_files
from kiln.stack.model import Stack
from kiln.util.files import Files


@dataclass(frozen=True)
class OwnFiles:
    entries: dict[str, dict[str, Path]]  # of [files], by their targets
    projects: dict[Path, dict[str, Path]]
    checks: Files  # tests, kernels and answers, by their names under /opt/kiln


def of(stack: Stack) -> OwnFiles:
    serve = stack.service.serve
    listed = {"tests": stack.checks.tests, "kernels": stack.checks.kernels, "serve-tests": serve.tests if serve else []}
    checks = answers.of_image(stack)
    for folder, entries in listed.items():
        for name, path in under(folder, numbered(entries)).items():
            checks |= {name: path} if path.is_file() else under(name, user_files.of_tests(stack, path))
    return OwnFiles(
        {target: user_files.of_entry(stack, target) for target in stack.service.files},
        {path: user_files.of_project(stack, path) for path in projects.of(stack)},
        checks,
    )


def numbered(entries: list[str]) -> dict[str, Path]:
    """The name of each file or folder in the image. Numbers keep two with one name apart."""
    return {f"{number}-{path.name}": path for number, path in enumerate(map(Path, entries))}
