"""From a Dockerfile to a draft of the image that its last stage makes."""

import copy
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kiln.scaffold import copies, dockerfile, run_commands, shell, start_command
from kiln.scaffold.dockerfile import Instruction
from kiln.scaffold.draft import Draft, NotCarried
from kiln.scaffold.stage import Stage
from kiln.stack import devices
from kiln.stack.service import ImageConfig
from kiln.util import secrets
from kiln.util.errors import BadInput

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_OF_THE_BASE = re.compile(r"(/usr(/local)?)?/s?bin|.*(env|conda|/\.local|poetry|cuda|nvidia)(\b.*)?")
_OF_INSTALLERS = re.compile(r"(PIP|UV|POETRY|PDM|PIPENV|CONDA)_\w+|VIRTUAL_ENV|DEBIAN_FRONTEND|PYTHONHOME")
_OF_THE_SITE = re.compile(r"(PIP|UV)_\w*(INDEX|FIND_LINKS)\w*|(HTTPS?|ALL|NO)_PROXY", re.IGNORECASE)


def draft_of(path: Path, context: Path) -> Draft:
    outside = stage = Stage(context, copies.ignore_file(path))  # which holds the ARGs before the first FROM
    stages: dict[str, Stage] = {}
    count = 0
    for instruction in dockerfile.read(path):
        if instruction.name == "FROM":
            stage = _start(instruction, outside, stages)
            name = re.search(r"\sAS\s+(\S+)$", instruction.text, re.IGNORECASE)
            stages |= dict.fromkeys([str(count), *([name[1].lower()] if name else [])], stage)
            count += 1
            continue
        stage.line = instruction.line
        try:
            if instruction.name == "ARG":
                _arg(stage, instruction, outside)
            elif instruction.name in ("COPY", "ADD"):
                _copy(stage, instruction, stages)
            elif instruction.name == "RUN":
                _run(stage, instruction, stages)
            else:
                _READERS.get(instruction.name, _unknown)(stage, instruction)
        except NotCarried as reason:
            stage.remark(instruction.name if instruction.name.isalpha() else "this line", str(reason))
    if stage is outside:
        raise BadInput("init.dockerfile", f"{path} has no FROM", "Name the Dockerfile with --dockerfile.")
    return stage.draft


def _start(instruction: Instruction, outside: Stage, stages: dict[str, Stage]) -> Stage:
    stage = Stage(outside.context, outside.ignore_file, line=instruction.line)
    try:
        base = "".join(_words(outside, instruction)[:1])
    except NotCarried as reason:
        stage.remark("FROM", str(reason))
        base = instruction.text.split()[0]  # what is written out may still tell the vendor
    if parent := stages.get(base.lower()):
        return copy.deepcopy(parent)
    stage.draft.base, stage.draft.base_line = base, instruction.line
    return stage


def _words(stage: Stage, instruction: Instruction) -> list[str]:
    array = instruction.array
    text = instruction.text if array is None else " ".join('"{}"'.format(word.replace('"', r"\"")) for word in array)
    return shell.words(text, stage.variables, split_values=False)


def _settings(stage: Stage, instruction: Instruction, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The names and values of an ENV, LABEL or ARG, but for those that are unknown or secret."""
    written = shell.as_written(instruction.text)
    if written and "=" not in written[0] and instruction.name != "ARG":  # the old form, `ENV name value`
        written = [f"{written[0]}={' '.join(written[1:])}"]
    for name, equals, text in (each.partition("=") for each in written):
        name = name.strip("\"'")
        try:
            value = " ".join(shell.words(text, variables, split_values=False))
            if secrets.is_secret(name, value):
                raise NotCarried(secrets.ADVICE)
            if not value.replace("\t", " ").isprintable():
                raise NotCarried("a value must be one line of text")
        except NotCarried as reason:
            if equals:
                stage.remark(f"{instruction.name} {name}", str(reason))
        else:
            if equals:
                yield name, value


def _arg(stage: Stage, instruction: Instruction, outside: Stage) -> None:
    stage.args |= {name: outside.args[name] for name in instruction.text.split() if name in outside.args}
    stage.args |= _settings(stage, instruction, stage.variables)


def _env(stage: Stage, instruction: Instruction) -> None:
    chosen_by_host = {data.runtime.variable for data in devices.by_vendor().values()}
    for name, value in _settings(stage, instruction, dict.fromkeys(_SEARCH_PATHS, "") | stage.variables):
        stage.env[name] = value
        if name in _SEARCH_PATHS:
            folders = dict.fromkeys(filter(None, value.split(":")))
            stage.draft.paths[name] = [each for each in folders if not _OF_THE_BASE.fullmatch(each)]
        elif _OF_THE_SITE.fullmatch(name):
            stage.draft.installs.indexes.append(value)
            stage.remark(f"ENV {name}", run_commands.INDEX_ADVICE)
        elif name in chosen_by_host:
            stage.remark(f"ENV {name}", "cards are chosen when the container starts")
        elif name == "LD_PRELOAD" or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            stage.remark(f"ENV {name}", "it may not hold on kiln's base; if it does, set it under [env]")
        elif not _OF_INSTALLERS.fullmatch(name):
            stage.draft.env[name] = value


def _label(stage: Stage, instruction: Instruction) -> None:
    if instruction.name == "MAINTAINER":
        stage.draft.labels |= _checked(labels={"org.opencontainers.image.authors": instruction.text})
        return
    for name, value in _settings(stage, instruction, stage.variables):
        try:
            stage.draft.labels |= _checked(labels={name: value})
        except NotCarried as reason:
            stage.remark(f"LABEL {name}", str(reason))


def _checked(**setting: Any) -> Any:
    """The value of one key of [image], if a stack may have it."""
    try:
        ImageConfig(**setting)
    except ValueError as error:
        raise NotCarried(str(error)) from error
    return next(iter(setting.values()))


def _user(stage: Stage, instruction: Instruction) -> None:
    user = "".join(_words(stage, instruction))
    stage.draft.user = None if user.partition(":")[0] in ("root", "0") else _checked(user=user)


def _workdir(stage: Stage, instruction: Instruction) -> None:
    stage.draft.workdir = _checked(workdir=stage.absolute(" ".join(_words(stage, instruction))))


def _expose(stage: Stage, instruction: Instruction) -> None:
    for port in (word.lower().removesuffix("/tcp") for word in " ".join(_words(stage, instruction)).split()):
        try:
            stage.draft.ports += _checked(ports=[int(port) if port.isdecimal() else port])
        except NotCarried as reason:
            stage.remark("EXPOSE", str(reason))


def _run(stage: Stage, instruction: Instruction, stages: dict[str, Stage]) -> None:
    files = stage.draft.files
    stage.draft.files = dict(files)  # with what is mounted, until the RUN ends
    for _, mount in instruction.flags:
        options = dict(option.partition("=")[::2] for option in mount.split(","))
        source, target = options.get("source", options.get("src", ".")), options.get("target", options.get("dst"))
        if options.get("type", "bind") != "bind" or not target:
            continue
        if other := stages.get(options.get("from", "").lower()):
            stage.draft.installs.add(other.draft.installs)
        elif "from" not in options:
            stage.draft.files[stage.absolute(target)] = stage.context / source.lstrip("/")
    array = instruction.array
    run_commands.carry(stage, instruction.text if array is None else start_command.script_of(array))
    stage.draft.files = files


def _copy(stage: Stage, instruction: Instruction, stages: dict[str, Stage]) -> None:
    *sources, target = _words(stage, instruction) or [""]
    if not sources:
        raise NotCarried("it needs a source and a destination")
    flags = dict(instruction.flags)
    if flags.keys() & {"parents", "exclude"}:
        raise NotCarried("list what it copies under [files]; .dockerignore can leave files out")
    if origin := flags.get("from"):
        other = stages.get("".join(shell.words(origin, stage.variables)).lower())
        copies.from_stage(stage, origin, other, sources, target)
    else:
        copies.from_context(stage, instruction.name, sources, target)
    if "chown" in flags:
        stage.remark("--chown", "files belong to root, and all can read them; a server writes only to /tmp")
    if "chmod" in flags and stage.draft.files and not origin:
        stage.remark("--chmod", "a file is executable in the image if it is here")


def _starts(stage: Stage, instruction: Instruction) -> None:
    array = instruction.array
    if secrets.in_command(instruction.text if array is None else shlex.join(array)):
        raise NotCarried("it looks to hold a secret; write it in the stack so that it reads a variable")
    words = ["/bin/sh", "-c", instruction.text] if array is None else array
    if instruction.name == "CMD":
        stage.draft.command = words
    else:
        stage.draft.entrypoint = words


def _health(stage: Stage, instruction: Instruction) -> None:
    stage.draft.health = stage.draft.health_port = None
    if instruction.text.upper() == "NONE":
        return
    host = r"\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0)"
    url = re.search(rf"""{host}(?::([^\s/"'\\]+))?(/[^\s"'\\|;)]*)?(?![\w.])""", instruction.text)
    if not url or "https://" in instruction.text or not re.search("curl|wget|http", instruction.text):
        raise NotCarried("kiln asks for a path over HTTP; give one as `health` in [serve]")
    port, path = ("".join(shell.words(each, stage.variables)) for each in (url[1] or "80", url[2] or "/"))
    if not (port.isdecimal() and re.fullmatch(r"/[!-~]*", path)) or secrets.is_secret("", f"://host{path}"):
        raise NotCarried("give its port and path in [serve]")
    stage.draft.health, stage.draft.health_port = path, _checked(ports=[int(port)])[0]


def _unknown(stage: Stage, instruction: Instruction) -> None:
    raise NotCarried(
        "mount it when the container starts" if instruction.name == "VOLUME" else "a stack has no such key"
    )


_READERS: dict[str, Callable[[Stage, Instruction], None]] = {
    "ENV": _env,
    "LABEL": _label,
    "MAINTAINER": _label,
    "USER": _user,
    "WORKDIR": _workdir,
    "EXPOSE": _expose,
    "CMD": _starts,
    "ENTRYPOINT": _starts,
    "HEALTHCHECK": _health,
    "SHELL": lambda stage, instruction: None,  # it changes nothing that is read here
}
