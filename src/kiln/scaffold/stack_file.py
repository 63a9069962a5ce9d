"""Putting a folder's project and Dockerfile together as a stack file."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kiln.scaffold import copies, instructions, parent, start_command, text
from kiln.scaffold.draft import Draft, Remark
from kiln.scaffold.project import LOCKS, Project
from kiln.stack import requirements
from kiln.stack import vendor as vendors
from kiln.stack.model import Stack
from kiln.util.errors import BadInput, Finding

# As NAME.toml or NAME.lock, these are other tools' files.
_TAKEN = re.compile(r"kiln|pyproject|pylock(\..*)?|\.?ruff|uv|poetry|pdm|pixi|hatch|pipfile|cargo|yarn|flake|", re.I)
_COMMENTS = {
    "extends": "For another vendor's cards, build with --vendor. `kiln list` shows the stacks.",
    "overrides": "The project asks for other versions of these than the vendor's, which stay.",
    "files": "A folder goes in without .env, .git and what .dockerignore names.",
    "serve": "The image starts this server. So does the self-test, with no network, before the image gets a tag.",
}
_HOW_TO_SERVE = """\
# To have the self-test start a server, give its command here, and none under [image]:
# [serve]
# default = true
# command = ["uvicorn", "main:app", "--host", "{host}", "--port", "{port}"]
# health = "/health"
"""
_HOW_TO_ADD_MODELS = """\
# A model that is named here is locked, and baked in as /models/NAME:
# [models]
# NAME = "owner/model"
"""


def write(folder: Path, dockerfile: Path | None) -> tuple[Path, list[Finding]]:
    """The new file, and a finding for each thing that it lacks."""
    path = folder / (f"{folder.name or 'my'}{'-stack' if _TAKEN.fullmatch(folder.name) else ''}.toml")
    if os.path.lexists(path):
        raise BadInput("init.exists", f"{path} exists already", "Edit it, or move it away and run this again.")
    project = Project(folder)
    draft = instructions.draft_of(dockerfile, folder) if dockerfile else _draft_of(project)
    if not draft.installs:
        draft.installs.add(project.installs())
    data = _settings(draft, project, path.stem)
    if ignore_file := copies.ignore_file(dockerfile):
        data["ignore_file"] = os.path.relpath(ignore_file, folder)

    origin = os.path.relpath(dockerfile, folder) if dockerfile else ""
    left = _said(draft.remarks, origin)
    foot = [*([] if data["serve"] else [_HOW_TO_SERVE]), _HOW_TO_ADD_MODELS]
    if left:
        lines = [line for what, advice in left for line in text.comment(f"- {what}: {advice}.")]
        foot.append("\n".join(["# Not carried over:", *lines]))
    content = text.document(data, _COMMENTS, "\n".join(foot).splitlines()).encode()
    with path.open("xb") as file:
        file.write(content)
    return path, [
        Finding("warning", "init.not-carried", f"{what} is not carried over", f"{advice[0].upper()}{advice[1:]}.")
        for what, advice in left
    ]


def _draft_of(project: Project) -> Draft:
    draft = Draft(installs=project.installs(), user="app")
    if not project.is_package and any(project.modules()):
        draft.files, draft.workdir = {"/app": project.folder}, "/app"
    start_command.guess(draft, project)
    if draft.command[:1] == ["uvicorn"] and "uvicorn" not in [each.name for each in _asked_for(draft, project)]:
        draft.installs.requirements.append("uvicorn")
    return draft


def _settings(draft: Draft, project: Project, stem: str) -> dict[str, Any]:
    def relative(path: Path) -> str:
        return os.path.relpath(path, project.folder)

    asked = _asked_for(draft, project)
    extended = parent.choose(draft, asked)
    displaced = dict(parent.displaced(asked, extended))
    draft.remarks += [*displaced.values(), *project.unread(draft.installs)]
    server = start_command.server(draft, project)
    ports = [port for port in dict.fromkeys(draft.ports) if not server or port != server.port]
    image = {"user": draft.user, "workdir": draft.workdir, "ports": ports}
    return {
        "extends": extended.vendor.name if extended.identity.name == extended.vendor.default_stack else extended.id,
        "name": _name(stem),
        "description": " ".join(project.declared.description.split()),
        "chip": _chip(extended),
        "python": parent.python(draft, project, extended),
        "apt": [package for package in dict.fromkeys(draft.apt) if package not in extended.base.apt],
        "projects": list(map(relative, draft.installs.projects)),
        "requirement_files": list(map(relative, draft.installs.files)),
        "requirements": draft.installs.requirements,
        "overrides": list(displaced),
        "env": draft.env,
        "paths": draft.paths,
        "files": {target: relative(source) for target, source in copies.needed(draft)},
        "image": image | ({} if server else start_command.keys(draft)),
        "image.labels": draft.labels,
        "serve": {key: getattr(server, key) for key in ("default", "command", "port", "health")} if server else {},
        "steps": [{"run": words} for words in draft.steps],
    }


def _asked_for(draft: Draft, project: Project) -> list[Requirement]:
    """All that can be read without running anything. `kiln check` reports what cannot."""
    listed = requirements.Listed()
    for line in draft.installs.requirements:
        with suppress(BadInput):
            listed.add(line, project.folder, "")
    for file in draft.installs.files:
        if file.name in LOCKS:  # which give way to the pins by themselves
            listed.requirements += [each.name for each in _parsed(Project(file.parent).declared.dependencies)]
            continue
        with suppress(BadInput):
            listed.add_file(file)
    found = _parsed(listed.requirements)
    for local in map(Project, filter(Path.is_dir, [*draft.installs.projects, *map(Path, listed.projects)])):
        extras = [extra for each in found if canonicalize_name(each.name) == local.name for extra in each.extras]
        found += _parsed([*local.declared.dependencies, *local.needed_for(extras)])
    return found


def _parsed(lines: list[str]) -> list[Requirement]:
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(Requirement(line))
    return found


def _name(stem: str) -> str | None:
    """Only where the file's own name would not do for the image's tags."""
    plain = re.sub(r"[:@]", "-", stem)
    if any(plain.lower() in vendors.load(vendor).stacks() for vendor in vendors.names()):
        return f"my-{plain}"
    return plain if plain != stem else None


def _chip(extended: Stack) -> str | None:
    return extended.chip if extended.hardware.chip_origin == "as asked" else None


def _said(remarks: list[Remark], dockerfile: str) -> list[tuple[str, str]]:
    """Each subject once, after the lines that it stands on."""
    lines: dict[tuple[str, str], set[int]] = {}
    for remark in sorted(remarks, key=lambda each: (each.line is None, each.line)):
        lines.setdefault(remark[:2], set()).update(filter(None, [remark.line]))
    return [
        (f"{dockerfile}:{','.join(map(str, sorted(numbers)))}: {subject}" if numbers else subject, advice)
        for (subject, advice), numbers in lines.items()
    ]
