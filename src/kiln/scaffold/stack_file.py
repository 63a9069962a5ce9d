"""Putting a folder's project and Dockerfile together as a stack file."""

import io
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from packaging.requirements import InvalidRequirement, Requirement

from kiln.scaffold import copies, instructions, models, parent, start_command, text
from kiln.scaffold.draft import Draft, Missing, Remark
from kiln.scaffold.project import LOCKS, UNREAD, Project
from kiln.stack import requirements
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.schema import RequirementFile
from kiln.util import secrets
from kiln.util.errors import BadInput
from kiln.util.files import read_text

# As NAME.toml or NAME.lock, these are other tools' files.
_TAKEN = re.compile(r"kiln|pyproject|pylock(\..*)?|\.?ruff|uv|poetry|pdm|pixi|hatch|pipfile|cargo|yarn|flake|", re.I)
_ENV_EXAMPLES = (".env.example", ".env.sample", ".env.template")


def write(
    folder: Path, dockerfile: Path | None, target: str | None, build_args: dict[str, str]
) -> tuple[Path, list[Remark]]:
    """The new file, and what it lacks. What may stop it from working comes first."""
    path = folder / (f"{folder.name or 'my'}{'-stack' if _TAKEN.fullmatch(folder.name) else ''}.toml")
    if os.path.lexists(path):
        raise BadInput("init.exists", f"{path} exists already", "Edit it, or move it away and run this again.")
    project = Project(folder)
    draft = instructions.draft_of(dockerfile, folder, target, build_args) if dockerfile else _draft_of(project)
    draft.line = 0
    if not draft.installs:
        draft.installs.add(project.installs())
    _keep_one_copy_of_the_code(draft)
    data = _settings(draft, project, path.stem)
    requests, request = folder / "requests.jsonl", data["serve"] and project.routes.first_request
    if request and not os.path.lexists(requests):
        requests.write_text(f"{json.dumps(request)}\n")
        data["answers"] = {"requests": requests.name}
    remarks = _merged(draft.remarks, os.path.relpath(dockerfile or folder, folder))
    content = text.document(data, remarks).encode()
    with path.open("xb") as file:
        file.write(content)
    return path, remarks


def _draft_of(project: Project) -> Draft:
    draft = Draft(project.folder, installs=project.installs(), user="app", command=start_command.guess(project))
    is_server = len(draft.command) > 1
    if project.modules and (is_server or not project.is_package):
        draft.files, draft.workdir = {"/app": project.folder}, "/app"
    if is_server and draft.command[0] not in [each.name for each in _asked_for(draft, project)]:
        draft.installs.requirements.append(draft.command[0])
    return draft


def _keep_one_copy_of_the_code(draft: Draft) -> None:
    """A project that is built into a wheel brings only its other files, unless the command names its code by path."""
    named = re.findall(r"(?<![\w/-])(?:src(?=\.)|\w+(?=/)|\w+\.py\b)", " ".join([*draft.entrypoint, *draft.command]))
    for target, source in list(copies.needed(draft)):
        if source.is_dir() and source in draft.installs.projects:
            is_spare = Project(source).is_spare
            if any(is_spare(source / name) for name in named):
                draft.remark("one copy of the code", f"The command runs that in {target}, and `projects` adds another.")
            else:
                draft.files = {each: path for each, path in copies.needed(draft) if each != target}
                copies.place(draft, source, target, is_spare)
                advice = "The wheel from `projects` has the code. If it reads other files there, name them in [files]."
                draft.remark(f"the project's code, tests and docs in {target}", advice)


def _settings(draft: Draft, project: Project, stem: str) -> dict[str, Any]:
    def relative(path: Path) -> str:
        return os.path.relpath(path, project.folder)

    asked, extras = _asked_for(draft, project), draft.installs.lock_extras
    extended = parent.choose(draft, asked)
    for name, command in UNREAD.items():
        if (project.folder / name).is_file() and not draft.installs.files:
            draft.remark(name, f"Run `{command}`, and list that in `requirement_files`.")
    serve = start_command.server(draft, project)
    if not serve and (draft.health or project.routes.health):
        draft.remark("the server", Missing("Its command or port is not known. Give them in [serve]."))
    baked = models.table(draft, project) if serve else {}
    ports = [port for port in dict.fromkeys(draft.ports) if port != serve.get("port")]
    image = {"user": draft.user, "workdir": draft.workdir, "ports": ports}
    return {
        "extends": extended.vendor.name if extended.identity.name == extended.vendor.default_stack else extended.id,
        "name": _name(stem),
        "description": " ".join(project.declared.description.split()),
        "chip": extended.chip if extended.hardware.chip_origin == "as asked" else None,
        "python": parent.python(draft, project, extended),
        "apt": [package for package in dict.fromkeys(draft.apt) if package not in extended.base.apt],
        "projects": list(map(relative, draft.installs.projects)),
        "requirement_files": [
            {"path": relative(path), "extras": extras} if extras and path.name in LOCKS else relative(path)
            for path in draft.installs.files
        ],
        "requirements": draft.installs.requirements,
        "overrides": parent.displaced(draft, asked, extended),
        "ignore_file": draft.ignore_file and relative(draft.ignore_file),
        "env": draft.env,
        "paths": draft.paths,
        "models": baked,
        "files": {target: relative(source) for target, source in copies.needed(draft)},
        "image": image | ({} if serve else start_command.keys(draft)),
        "image.labels": draft.labels,
        "serve": serve,
        "serve.test_env": _test_env(draft) if serve else {},
        "steps": [{"run": words} for words in draft.steps],
    }


def _test_env(draft: Draft) -> dict[str, str]:
    """A server that is given a .env has an example of one. The example of a secret may well be a real one."""
    examples = "\n".join(read_text(path) for name in _ENV_EXAMPLES if (path := draft.context / name).is_file())
    given = {each.key: each.value for each in parse_stream(io.StringIO(examples)) if each.key and each.value}
    values = {
        name: "not-a-secret" if secrets.is_secret(name, value) else value
        for name, value in given.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not value.startswith("# ")
    }
    return {name: value for name, value in values.items() if name not in draft.env and value.isprintable()}


def _asked_for(draft: Draft, project: Project) -> list[Requirement]:
    """All that can be read without running anything. `kiln check` reports what cannot."""
    listed = requirements.Listed()
    for line in draft.installs.requirements:
        with suppress(BadInput):
            listed.add(line, project.folder, "")
    for file in draft.installs.files:
        with suppress(BadInput):
            listed.add_file(RequirementFile(str(file), draft.installs.lock_extras * (file.name in LOCKS)))
    found = _parsed(listed.requirements)
    for local in map(Project, filter(Path.is_dir, [*draft.installs.projects, *map(Path, listed.projects)])):
        extras = [extra for each in found if each.name == local.name for extra in each.extras]
        found += _parsed([*local.declared.dependencies, *local.needed_for(extras)])
    return found


def _parsed(lines: list[str]) -> list[Requirement]:
    """Those whose markers hold in an image."""
    plain, found = load(vendors.WITHOUT_CARDS), []
    for line in lines:
        with suppress(InvalidRequirement):
            found += plain.asks_for([line])
    return found


def _name(stem: str) -> str | None:
    """Only where the file's own name would not do for the image's tags."""
    plain = re.sub(r"[:@]", "-", stem)
    if any(plain.lower() in vendors.load(vendor).stacks() for vendor in vendors.names()):
        return f"my-{plain}"
    return plain if plain != stem else None


def _merged(remarks: list[Remark], dockerfile: str) -> list[Remark]:
    """Each subject once, after the lines that it stands on."""
    lines: dict[Remark, set[int]] = {}
    for remark in sorted(remarks, key=lambda each: (not each.stops, not each.line, each.line)):
        lines.setdefault(remark._replace(line=0), set()).update(filter(None, [remark.line]))
    return [
        each._replace(subject=f"{dockerfile}:{','.join(map(str, sorted(at)))}: {each.subject}") if at else each
        for each, at in lines.items()
    ]
