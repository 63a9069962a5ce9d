"""From a Dockerfile to a draft of the image that one of its stages makes."""

import copy
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kiln.scaffold import copies, dockerfile, run_commands, shell, start_command
from kiln.scaffold.dockerfile import Instruction
from kiln.scaffold.draft import SECRET_ADVICE, Draft, Missing, NotCarried
from kiln.stack import devices
from kiln.stack.service import ImageConfig
from kiln.util import platforms, secrets
from kiln.util.errors import BadInput, nearest

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_OF_THE_BASE = re.compile(
    r"(/usr(/local)?)?/s?bin|.*(conda|/\.local|/\.cargo|poetry|cuda|nvidia)(\b.*)?|.*env\b.*/(bin|lib|shims)\b.*"
)
_OF_INSTALLERS = re.compile(r"(PIP|UV|POETRY|PDM|PIPENV|CONDA)_\w+|VIRTUAL_ENV|DEBIAN_FRONTEND|PYTHONHOME")


def draft_of(path: Path, context: Path, target: str | None, build_args: dict[str, str]) -> Draft:
    outside = draft = Draft(context, copies.ignore_file(path), variables=_predefined())  # until the first FROM
    stages: dict[str, Draft] = {}
    for instruction in dockerfile.read(path):
        if instruction.name == "FROM":
            draft = _start(instruction, outside, stages)
            names = [str(sum(map(str.isdigit, stages))), *re.findall(r"\sas\s+(\S+)$", instruction.text.lower())]
            stages |= dict.fromkeys(names, draft)
            continue
        draft.line = instruction.line
        try:
            if instruction.name == "ARG":
                _arg(draft, instruction, outside.variables, build_args)
            elif instruction.name in ("COPY", "ADD"):
                copies.carry(draft, instruction, _words(draft, instruction), stages)
            elif instruction.name == "RUN":
                _run(draft, instruction, stages)
            else:
                _READERS.get(instruction.name, _unknown)(draft, instruction)
        except NotCarried as reason:
            draft.remark(instruction.name if instruction.name.isalpha() else "this line", reason)
    if not stages:
        raise BadInput("init.dockerfile", f"{path} has no FROM", "Name the Dockerfile with --dockerfile.")
    if target and target.lower() not in stages:
        raise BadInput("init.dockerfile", f"{path} has no stage `{target}`", nearest(target, stages))
    if not target and re.search(r"dev|test|debug|lint", last := next(reversed(stages))):
        draft.remark(f"any stage but `{last}`", Missing("If you deploy another, run `kiln init --target` with it."))
    return stages[target.lower()] if target else draft


def _predefined() -> dict[str, str]:
    here = platforms.native()
    values = {"PLATFORM": here.name, "OS": "linux", "ARCH": here.arch, "VARIANT": ""}
    return {side + name: value for side in ("TARGET", "BUILD") for name, value in values.items()}


def _start(instruction: Instruction, outside: Draft, stages: dict[str, Draft]) -> Draft:
    draft = Draft(outside.context, outside.ignore_file, instruction.line, remarks=list(outside.remarks))
    try:
        draft.base = "".join(_words(outside, instruction)[:1])
    except NotCarried as reason:
        draft.remark("FROM", reason)
        draft.base = instruction.text.split()[0]  # what is written out may still tell the vendor
    if parent := stages.get(draft.base.lower()):
        draft = copy.deepcopy(parent)
        draft.command_is_inherited = True
    elif not re.fullmatch(r"(.*/)?(python|debian|ubuntu|uv)([:@].*)?", draft.base):
        advice = "kiln's base takes its place. Add what else it brought, or keep it with `base` and adopt = true."
        draft.remark(f"FROM {draft.base}", advice)
    return draft


def _words(draft: Draft, instruction: Instruction) -> list[str]:
    array = instruction.array
    text = instruction.text if array is None else " ".join('"{}"'.format(word.replace('"', r"\"")) for word in array)
    return shell.words(text, draft.variables, split_values=False)


def _settings(draft: Draft, instruction: Instruction) -> Iterator[tuple[str, str]]:
    """The names and values of an ENV, LABEL or ARG, but for those that are unknown or secret."""
    variables, written = dict.fromkeys(_SEARCH_PATHS, "") | draft.variables, shell.as_written(instruction.text)
    if written and "=" not in written[0] and instruction.name != "ARG":  # the old form, `ENV name value`
        written = [f"{written[0]}={' '.join(written[1:])}"]
    for name, text in (each.split("=", 1) for each in written if "=" in each):
        try:
            value = " ".join(shell.words(text, variables, split_values=False))
            if secrets.is_secret(name, value):
                raise NotCarried(SECRET_ADVICE)
            if not value.replace("\t", " ").isprintable():
                raise NotCarried("A value must be one line of text.")
            yield name.strip("\"'"), value
        except NotCarried as reason:
            draft.remark(f"{instruction.name} {name}", str(reason))


def _arg(draft: Draft, instruction: Instruction, outside: dict[str, str], build_args: dict[str, str]) -> None:
    draft.variables |= _settings(draft, instruction)
    for name, equals, _ in (each.partition("=") for each in shell.as_written(instruction.text)):
        if name in build_args and not secrets.is_secret(name, build_args[name]):
            draft.variables[name] = build_args[name]
        elif not equals:
            if name not in outside and name not in draft.variables:
                draft.remark(f"ARG {name}", "It is taken as empty. `kiln init --build-arg` gives it a value.")
            draft.variables.setdefault(name, outside.get(name, ""))


def _env(draft: Draft, instruction: Instruction) -> None:
    chosen_by_host = {data.runtime.variable for data in devices.by_vendor().values()}
    for name, value in _settings(draft, instruction):
        draft.variables[name] = value
        if name in _SEARCH_PATHS:
            folders = dict.fromkeys(filter(None, value.split(":")))
            draft.paths[name] = [each for each in folders if not _OF_THE_BASE.fullmatch(each)]
        elif run_commands.OF_THE_SITE.fullmatch(name):
            draft.installs.indexes.append(value)
            draft.remark(f"ENV {name}", run_commands.INDEX_ADVICE)
        elif name in chosen_by_host:
            draft.remark(f"ENV {name}", "Cards are chosen when the container starts.")
        elif re.fullmatch(r"LANG|LC_\w+", name) and re.match(r"[a-z]{2,3}_", value):
            draft.env[name] = "C.UTF-8"
            draft.remark(f"the locale {value}", "kiln's base lacks it, so C.UTF-8 takes its place.")
        elif name == "LD_PRELOAD" or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            draft.remark(f"ENV {name}", "It may not hold on kiln's base. If it does, set it under [env].")
        elif not _OF_INSTALLERS.fullmatch(name):
            draft.env[name] = value


def _checked(**setting: Any) -> Any:
    """The value of one key of [image], if a stack may have it."""
    try:
        ImageConfig(**setting)
    except ValueError as error:
        raise NotCarried(f"In a stack, {error}.") from error
    return next(iter(setting.values()))


def _label(draft: Draft, instruction: Instruction) -> None:
    draft.labels |= _checked(labels=dict(_settings(draft, instruction)))


def _user(draft: Draft, instruction: Instruction) -> None:
    user = "".join(_words(draft, instruction))
    draft.user = None if user.partition(":")[0] in ("root", "0") else _checked(user=user)


def _workdir(draft: Draft, instruction: Instruction) -> None:
    draft.workdir = _checked(workdir=draft.absolute(" ".join(_words(draft, instruction))))


def _expose(draft: Draft, instruction: Instruction) -> None:
    ports = " ".join(_words(draft, instruction)).lower().replace("/tcp", "").split()
    draft.ports += _checked(ports=[int(port) if port.isdecimal() else port for port in ports])


def _run(draft: Draft, instruction: Instruction, stages: dict[str, Draft]) -> None:
    before = dict(draft.files), dict(draft.variables), draft.workdir  # mounts, `export` and `cd` last for one RUN
    for _, mount in instruction.flags:
        options = dict(option.partition("=")[::2] for option in mount.split(","))
        source, target = options.get("source", options.get("src", ".")), options.get("target", options.get("dst"))
        if options.get("type", "bind") != "bind" or not target:
            continue
        if other := stages.get(options.get("from", "").lower()):
            draft.installs.add(other.installs)
        elif "from" not in options:
            draft.files[draft.absolute(target)] = draft.context / source.lstrip("/")
    array = instruction.array
    run_commands.carry(draft, instruction.text if array is None else start_command.script_of(array))
    draft.files, draft.variables, draft.workdir = before


def _starts(draft: Draft, instruction: Instruction) -> None:
    array = instruction.array
    if secrets.in_command(instruction.text if array is None else shlex.join(array)):
        raise Missing("It looks to hold a secret. Write it in the stack so that it reads a variable.")
    words = ["/bin/sh", "-c", instruction.text] if array is None else array
    if instruction.name == "CMD":
        draft.command, draft.command_is_inherited = words, False
    else:
        draft.entrypoint, draft.command = words, [] if draft.command_is_inherited else draft.command


def _health(draft: Draft, instruction: Instruction) -> None:
    draft.health = draft.health_port = None
    if instruction.text.upper() == "NONE":
        return
    host = r"\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0)"
    url = re.search(rf"""{host}(?::([^\s/"'\\]+))?(/[^\s"'\\|;)]*)?(?![\w.])""", instruction.text)
    if not url or "https://" in instruction.text or not re.search("curl|wget|http", instruction.text):
        raise NotCarried("kiln asks for a path over HTTP. Give one as `health` in [serve].")
    port, path = ("".join(shell.words(each, draft.variables)) for each in (url[1] or "80", url[2] or "/"))
    if not (port.isdecimal() and re.fullmatch(r"/[!-~]*", path)) or secrets.is_secret("", f"://host{path}"):
        raise NotCarried("Give its port and path in [serve].")
    draft.health, draft.health_port = path, _checked(ports=[int(port)])[0]


def _unknown(draft: Draft, instruction: Instruction) -> None:
    if instruction.name == "VOLUME":
        raise NotCarried("Mount it when the container starts.")
    if instruction.name != "SHELL":  # which changes nothing that is read here
        raise NotCarried("A stack has no such key.")


_READERS: dict[str, Callable[[Draft, Instruction], None]] = {
    "ENV": _env,
    "LABEL": _label,
    "USER": _user,
    "WORKDIR": _workdir,
    "EXPOSE": _expose,
    "CMD": _starts,
    "ENTRYPOINT": _starts,
    "HEALTHCHECK": _health,
}
