"""What the commands of a RUN come to in a stack: Debian packages, Python packages, or a remark."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kiln.scaffold import shell
from kiln.scaffold.draft import Installs, NotCarried
from kiln.scaffold.project import Project
from kiln.scaffold.stage import Stage
from kiln.util import secrets

INDEX_ADVICE = "indexes, mirrors and proxies belong in kiln.toml"
_STEP_ADVICE = "if it is needed, put it in [[steps]]; a model goes in [models]"

# Housekeeping that kiln does itself, or has no need of.
_NEEDLESS = re.compile(
    r"(apt(-get)? (-\S+ )*(update|upgrade|clean|autoclean|autoremove)|set|umask|true|echo|groupadd|addgroup|virtualenv"
    r"|python -m (venv|ensurepip)|uv (venv|lock|python|cache)|poetry config|pip (cache|check|list|show|freeze)"
    r"|(\.|source) \S+/activate|rm( -\S+)*( \S*(/var/lib/apt|/var/cache|/tmp|\.cache)\S*)+$)( .*)?$"
)
_INSTALLERS = {"pip", "wheel", "uv", "poetry", "pdm", "pipenv", "virtualenv"}
_INDEX_FLAGS = {
    *("-i", "--index-url", "--extra-index-url", "--default-index", "-f", "--find-links"),
    *("--index", "--extra-index"),  # pip takes the start of a flag for the whole
}
_PIP_FLAGS_WITH_VALUE = _INDEX_FLAGS | {
    *("-r", "--requirement", "-c", "--constraint", "-t", "--target", "-w", "--wheel-dir", "-p", "--python", "-C"),
    *("--prefix", "--root", "--cache-dir", "--trusted-host", "--timeout", "--default-timeout", "--retries", "--proxy"),
    *("--only-binary", "--no-binary", "--upgrade-strategy", "--progress-bar", "--root-user-action", "--cert"),
    *("--config-settings", "--index-strategy", "--torch-backend", "--link-mode", "--platform", "--python-version"),
    *("--use-deprecated", "--use-feature", "--prerelease", "--extra", "--group"),
}


def carry(stage: Stage, script: str) -> None:
    workdir, args = stage.draft.workdir, dict(stage.args)  # `cd` and `export` last until the RUN ends
    for command in shell.commands(script):
        try:
            _carry_one(stage, re.sub(r"(\s*(&>|\d?>)\s*(/dev/null|&1)|\s*\|\|\s*(true|:))+$", "", command))
        except NotCarried as reason:
            # Only its program is named, since its arguments may hold a secret.
            program = re.match(r"""(\w+=("[^"]*"|'[^']*'|[^\s("'`]*)\s+|python\S* -m |\()*([\w./+-]*)""", command)
            stage.remark(f"RUN {program[3] if program else ''} ...", str(reason))
    stage.draft.workdir, stage.args = workdir, args


def _carry_one(stage: Stage, command: str) -> None:
    if not shell.is_simple(command):
        raise NotCarried("kiln reads no pipe, redirection or block; if it is needed, put it in [[steps]]")
    words = shell.words(command, stage.variables)
    while words and (words[0] in ("sudo", "env", "export") or re.match(r"\w+=", words[0])):
        name, equals, value = words.pop(0).partition("=")
        if equals and not secrets.is_secret(name, value):
            stage.args[name] = value
    if not words:
        return
    words[0] = re.sub(r"^(python|pip)[\d.]*$", r"\1", os.path.basename(words[0]))
    if words[:3] == ["python", "-m", "pip"] or words[:2] == ["uv", "pip"]:
        words = words[words.index("pip") :]
    for pattern, reader in _READERS.items():
        if re.match(rf"({pattern})( |$)", " ".join(words)):
            reader(stage, words)
            return
    if words[0] in ("apk", "dnf", "yum", "microdnf", "conda", "mamba", "micromamba"):
        raise NotCarried("name its packages under `apt` or `requirements`, as Debian or pip calls them")
    if not _NEEDLESS.match(" ".join(words)):
        raise NotCarried(_STEP_ADVICE)


def _arguments(words: list[str], flags_with_value: set[str]) -> Iterator[tuple[str, str]]:
    """Pairs of a flag and its value, either of which may be empty."""
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            yield "", word
        elif word in flags_with_value:
            yield word, next(rest, "")
        elif word[:2] in flags_with_value:
            yield word[:2], word[2:].removeprefix("=")
        elif re.fullmatch(r"-[Uqv]+r", word):
            yield "-r", next(rest, "")
        else:
            yield word.partition("=")[::2]


def _apt(stage: Stage, words: list[str]) -> None:
    for package in [value for flag, value in _arguments(words, {"-o", "-t"}) if not flag][2:]:
        name, _, version = package.partition("=")
        if re.fullmatch(r"(lib)?python(3[\d.]*)?(-(pip|venv|dev|distutils|setuptools|wheel|is-python3))?", name):
            continue  # every stack has a Python
        if re.match("cuda-|libcu(dnn|blas)|libnccl", name) or not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            stage.remark(f"the apt package {name.rpartition('/')[2]}", "`apt` takes names from the base's own archive")
            continue
        stage.draft.apt.append(name)
        if version:
            stage.remark(f"the version of {name}", f"kiln's base may lack it; if it has it, write {package}")


def _pip(stage: Stage, words: list[str]) -> None:
    arguments = list(_arguments(words[1:], _PIP_FLAGS_WITH_VALUE))
    arguments.remove(next(each for each in arguments if not each[0]))  # `install`
    for flag, value in arguments:
        try:
            stage.draft.installs.add(_pip_argument(stage, flag, value))
        except NotCarried as reason:
            shown = value if re.fullmatch(r"[\w./*\[\],=<>-]+", value) and flag not in _INDEX_FLAGS else "..."
            stage.remark(" ".join(filter(None, ["pip install", flag, value and shown])), str(reason))


def _pip_argument(stage: Stage, flag: str, value: str) -> Installs:
    if flag in _INDEX_FLAGS and "://" in value:
        stage.draft.installs.indexes.append(value)
        raise NotCarried(f"the stack's pins decide where torch comes from, and other {INDEX_ADVICE}")
    if flag in ("-f", "--find-links") and (folder := stage.on_host(value)):
        return Installs([f"-f {os.path.relpath(folder, stage.context)}"])
    if flag == "--no-deps":
        raise NotCarried("kiln installs what a package requires; `overrides` can change that")
    if flag in ("--extra", "--all-extras", "--group", "-C", "--config-settings"):
        raise NotCarried("list what it adds under `requirements`")
    if flag in ("-r", "--requirement"):
        if not (path := _copied(stage, value)).is_file():
            raise NotCarried("this is not a file")
        return Project(path.parent).installs(itself=False) if path.name == "pyproject.toml" else Installs(files=[path])
    if flag in ("-c", "--constraint"):
        return Installs([f"-c {os.path.relpath(_copied(stage, value), stage.context)}"])
    return _requirement(stage, value) if value and flag in ("", "--editable") else Installs()


def _requirement(stage: Stage, line: str) -> Installs:
    if secrets.is_secret("", line):
        raise NotCarried("its URL holds a login; add it to `requirements` with ${VARIABLE} in the login's place")
    if "://" in line:
        if not re.search(r"git\+|\.(whl|zip|tar\.gz)\b", line):
            raise NotCarried("a URL in `requirements` is that of a git repository, a wheel or an sdist")
        return Installs([line])
    location, _, extras = line.removesuffix("]").partition("[")
    if location.startswith(".") or "/" in location or location.endswith((".whl", ".tar.gz")):
        if "*" in location and stage.draft.installs:
            return Installs()  # wheels that another stage made of what is already listed
        path = _copied(stage, location)
        if path.is_dir():
            return Project(path).as_wheel(extras.replace(",", " ").split())
        return Installs([os.path.join(".", os.path.relpath(path, stage.context)) + f"[{extras}]" * bool(extras)])
    try:
        name = canonicalize_name(Requirement(line).name)
    except InvalidRequirement as error:
        raise NotCarried("this is not a requirement") from error
    return Installs() if name in _INSTALLERS or name.startswith("poetry-") or line == "setuptools" else Installs([line])


def _sync(stage: Stage, words: list[str]) -> None:
    """`uv sync` and its like, which install the project in the working folder."""
    arguments = list(_arguments(words, {"--extra", "--extras", "-E", "--no-extra", "--group", "--with", "--package"}))
    flags = {flag for flag, _ in arguments}
    project = Project((stage.on_host("pyproject.toml") or stage.context / "pyproject.toml").parent)
    named = [value for flag, value in arguments if flag in ("--extra", "--extras", "-E")]
    extras = re.findall(
        r"[\w.-]+", " ".join(project.declared.optional_dependencies if "--all-extras" in flags else named)
    )
    extras = [extra for extra in extras if ("--no-extra", extra) not in arguments]
    itself = flags.isdisjoint({"--no-install-project", "--no-install-workspace", "--no-root", "--no-self"})
    stage.draft.installs.add(project.installs(extras, itself=itself))
    for flag in sorted(flags & {"--group", "--with", "--package"}):
        stage.remark(f"{words[0]} {words[1]} {flag}", "list what it adds under `requirements`")


def _copied(stage: Stage, path: str) -> Path:
    if found := stage.on_host(path):
        return found
    # A project's folder may have been filled file by file.
    if found := stage.on_host(f"{path}/pyproject.toml") or stage.on_host(f"{path}/setup.py"):
        return found.parent
    raise NotCarried("it is not among the files that are copied from this folder; list it in the stack yourself")


def _chmod(stage: Stage, words: list[str]) -> None:
    """A start script often needs this. On files that are copied in, it is sure to work as a step."""
    flags = [word for word in words[1:] if word == "-R"]
    mode, *paths = [word for word in words[1:] if word != "-R"] or [""]
    if not paths or not all(map(stage.on_host, paths)):
        raise NotCarried(_STEP_ADVICE)
    stage.draft.steps.append(["chmod", *flags, mode, *map(stage.absolute, paths)])


def _cd(stage: Stage, words: list[str]) -> None:
    stage.draft.workdir = stage.absolute(words[-1])


def _add_user(stage: Stage, words: list[str]) -> None:
    for flag, uid in _arguments(words, {"-u", "--uid"}):
        if flag in ("-u", "--uid") and uid.isdigit():
            stage.remark(f"the UID {uid}", f'kiln numbers a named user itself; to keep it, write user = "{uid}"')


def _configure_pip(stage: Stage, words: list[str]) -> None:
    raise NotCarried(INDEX_ADVICE)


_READERS: dict[str, Callable[[Stage, list[str]], None]] = {
    r"apt(-get)? (-\S+ |\S+=\S+ )*install": _apt,
    r"pip (-\S+ )*(install|wheel)": _pip,
    "pip config": _configure_pip,
    "uv sync|(poetry|pdm|pipenv) (install|sync)": _sync,
    "chmod": _chmod,
    "cd": _cd,
    "useradd|adduser": _add_user,
}
