"""What the commands of a RUN come to in a stack: Debian packages, Python packages, or a remark."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kiln.scaffold import shell
from kiln.scaffold.draft import Draft, Installs, Missing, NotCarried
from kiln.scaffold.project import Project
from kiln.util import secrets

INDEX_ADVICE = "Indexes, mirrors and proxies belong in kiln.toml."
OF_THE_SITE = re.compile(r"(PIP|UV)_\w*(INDEX|FIND_LINKS)\w*|(HTTPS?|ALL|NO)_PROXY", re.IGNORECASE)
_OF_BUILDS = re.compile(r"\w*CMAKE\w*|(C|CXX|CPP|LD)FLAGS|(FORCE|BUILD|USE|WITH)_CUDA\w*|TORCH_CUDA_ARCH_LIST")
_BUILD_ADVICE = "If a package is compiled with it, set it under [build.NAME.env] for that package."
_STEP_ADVICE = "If it is needed, put it in [[steps]]. A model goes in [models], and a download in [files]."
_GROUP_ADVICE = "List a group under `requirements`. A workspace's member is the `package` of its `requirement_files`."

# Housekeeping that kiln does itself, or has no need of.
_NEEDLESS = re.compile(
    r"(apt(-get)? (-\S+ )*(update|upgrade|clean|autoclean|autoremove)|set|umask|true|echo|groupadd|addgroup|virtualenv"
    r"|python -m (venv|ensurepip)|uv (venv|lock|python|cache)|poetry config|pip (cache|check|list|show|freeze)"
    r"|(useradd|adduser)(?!.* (-u|--uid)\b)|(\.|source) \S+/activate"
    r"|rm( -\S+)*( \S*(/var/lib/apt|/var/cache|/tmp|\.cache)\S*)+$)( .*)?$"
)
_INSTALLERS = {"pip", "wheel", "uv", "poetry", "pdm", "pipenv", "virtualenv"}
# The flags of pip, uv and Poetry that take no value. Any other takes the next word, and is listed if it is not read.
_SWITCH = re.compile(
    r"-[UIqvn]+|--(no-(?!binary|extra\b)[\w-]+|upgrade|quiet|verbose|user|system|pre|compile(-bytecode)?|frozen|locked"
    r"|break-system-packages|force-reinstall|ignore-installed|prefer-binary|require-hashes|use-pep517|all-extras"
    r"|disable-pip-version-check|sync|prod|deploy)"
)


def carry(draft: Draft, script: str) -> None:
    for command in shell.commands(script):
        try:
            _carry_one(draft, re.sub(r"(\s*(&>|\d?>)\s*(/dev/null|&1)|\s*\|\|\s*(true|:))+$", "", command))
        except NotCarried as reason:
            # Only its program is named, since its arguments may hold a secret.
            found = re.match(r"""(\w+=("[^"]*"|'[^']*'|[^\s("'`]*)\s+|python\S* -m |\()*([\w./+-]*)""", command)
            program = found[3] if found else ""
            is_minor = program in ("rm", "chown", "useradd", "adduser", "locale-gen", "update-locale")
            draft.remark(f"RUN {program} ...", str(reason) if is_minor else reason)


def _carry_one(draft: Draft, command: str) -> None:
    if not shell.is_simple(command):
        raise Missing("kiln reads no pipe, redirection or block. If it is needed, put it in [[steps]].")
    words = shell.words(command, draft.variables)
    while words and (words[0] in ("sudo", "env", "export") or re.match(r"\w+=", words[0])):
        name, equals, value = words.pop(0).partition("=")
        if equals and not secrets.is_secret(name, value):
            draft.variables[name] = value
        if equals and OF_THE_SITE.fullmatch(name):
            draft.installs.indexes.append(value)
            draft.remark(f"RUN {name}=...", INDEX_ADVICE)
    if not words:
        return
    words[0] = re.sub(r"^(python|pip)[\d.]*$", r"\1", os.path.basename(words[0]))
    if words[:3] == ["python", "-m", "pip"] or words[:2] == ["uv", "pip"]:
        words = words[words.index("pip") :]
    if not _NEEDLESS.match(line := " ".join(words)):
        reader = next(reader for pattern, reader in _READERS.items() if re.match(rf"({pattern})( |$)", line))
        if isinstance(reader, NotCarried):
            raise reader
        reader(draft, words)
        for name in filter(_OF_BUILDS.fullmatch, draft.variables if reader in (_pip, _sync) else ()):
            draft.remark(f"{name} for the install", Missing(_BUILD_ADVICE))


def _arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs of a flag and its value, either of which may be empty."""
    rest = re.sub(r"(?m)^-[UIqv]*([a-z])(?<![qv])=?(?=.)", r"-\1\n", "\n".join(words)).split("\n")  # -rFILE
    while rest:
        flag, equals, value = (word := rest.pop(0)).partition("=")
        if not word.startswith("-"):
            yield "", word
        elif equals or _SWITCH.fullmatch(word) or not rest or rest[0].startswith("-"):
            yield flag, value
        else:
            yield re.sub(r"^-[UIqv]+", "-", word), rest.pop(0)


def _apt(draft: Draft, words: list[str]) -> None:
    for package in re.sub(r" -[ot] \S+| -\S+", "", " ".join(words)).split()[2:]:
        name, _, version = package.partition("=")
        if re.fullmatch(r"(lib)?python(3[\d.]*)?(-(pip|venv|dev|distutils|setuptools|wheel|is-python3))?", name):
            continue  # every stack has a Python
        if re.match("cuda-|libcu(dnn|blas)|libnccl", name) or not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name):
            draft.remark(f"the apt package {name.rpartition('/')[2]}", "`apt` takes names from the base's own archive.")
            continue
        draft.apt.append(name)
        if version:
            draft.remark(f"the version of {name}", f"kiln's base may lack it. If it has it, write {package}.")


def _pip(draft: Draft, words: list[str]) -> None:
    for flag, value in _arguments(words[words.index("install" if "install" in words else "wheel") + 1 :]):
        try:
            draft.installs.add(_pip_argument(draft, flag, value))
        except NotCarried as reason:
            is_plain = re.fullmatch(r"[\w./*\[\],=<>-]*", value) and not secrets.is_secret(flag, value)
            draft.remark(" ".join(filter(None, ["pip install", flag, value if is_plain else "..."])), reason)


def _pip_argument(draft: Draft, flag: str, value: str) -> Installs:
    if flag in ("", "-e", "--editable"):
        return _requirement(draft, value)
    if flag in ("-r", "--requirement"):
        if not (path := _copied(draft, value)).is_file():
            raise Missing("This is not a file.")
        return Project(path.parent).installs(itself=False) if path.name == "pyproject.toml" else Installs(files=[path])
    if flag in ("-c", "--constraint") or (flag in ("-f", "--find-links") and draft.on_host(value)):
        return Installs([f"-{flag.lstrip('-')[0]} {os.path.relpath(_copied(draft, value), draft.context)}"])
    if "://" in value:
        draft.installs.indexes.append(value)
        raise NotCarried(f"The stack's pins decide where torch comes from. {INDEX_ADVICE}")
    if flag == "--no-deps":
        raise NotCarried("kiln installs what a package requires. `exclude` leaves one out.")
    if flag == "--all-extras" or not _SWITCH.fullmatch(flag):
        raise NotCarried("If it chooses packages or versions, say that in `requirements` or `overrides`.")
    return Installs()


def _requirement(draft: Draft, line: str) -> Installs:
    if secrets.is_secret("", line):
        raise Missing("Its URL holds a login. Add it to `requirements` with ${VARIABLE} in the login's place.")
    if "://" in line:
        if not re.search(r"git\+|\.(whl|zip|tar\.gz)\b", line):
            raise Missing("A URL in `requirements` is that of a git repository, a wheel or an sdist.")
        return Installs([line])
    location, _, extras = line.removesuffix("]").partition("[")
    if location.startswith(".") or "/" in location or location.endswith((".whl", ".tar.gz")):
        if "*" in location and draft.installs:
            return Installs()  # wheels that another stage made of what is already listed
        path = _copied(draft, location)
        if path.is_dir():
            return Project(path).as_wheel(extras.replace(",", " ").split())
        return Installs([os.path.join(".", os.path.relpath(path, draft.context)) + f"[{extras}]" * bool(extras)])
    try:
        name = canonicalize_name(Requirement(line).name)
    except InvalidRequirement as error:
        raise Missing("This is not a requirement.") from error
    return Installs() if name in _INSTALLERS or name.startswith("poetry-") or line == "setuptools" else Installs([line])


def _sync(draft: Draft, words: list[str]) -> None:
    """`uv sync` and its like, which install the project in the working folder."""
    arguments = list(_arguments(words))
    flags = {flag for flag, _ in arguments}
    project = Project((draft.on_host("pyproject.toml") or draft.context / "pyproject.toml").parent)
    named = " ".join(value for flag, value in arguments if flag in ("--extra", "--extras", "-E"))
    extras = project.declared.optional_dependencies if "--all-extras" in flags else named.replace(",", " ").split()
    wanted = [each for each in extras if ("--no-extra", each) not in arguments]
    itself = flags.isdisjoint({"--no-install-project", "--no-install-workspace", "--no-root", "--no-self"})
    draft.installs.add(project.installs(wanted, itself=itself))
    for flag in sorted(flags & {"--group", "--with", "--package"}):
        draft.remark(f"{words[0]} {words[1]} {flag}", Missing(_GROUP_ADVICE))


def _copied(draft: Draft, path: str) -> Path:
    if found := draft.on_host(path):
        return found
    # A project's folder may have been filled file by file.
    if found := draft.on_host(f"{path}/pyproject.toml") or draft.on_host(f"{path}/setup.py"):
        return found.parent
    raise Missing("It is not among the files that are copied from this folder. List it in the stack yourself.")


def _step(draft: Draft, words: list[str]) -> None:
    """`mkdir`, and `chmod` on files that are copied in, are sure to work on any base."""
    start = ["mkdir", "-p"] if words[0] == "mkdir" else words[: 3 if words[1] == "-R" else 2]
    paths = [word for word in words if word not in start]
    if not paths or any(each[0] == "-" or not (words[0] == "mkdir" or draft.on_host(each)) for each in paths if each):
        raise NotCarried(_STEP_ADVICE)
    draft.steps.append([*start, *map(draft.absolute, paths)])


def _cd(draft: Draft, words: list[str]) -> None:
    draft.workdir = draft.absolute(words[-1])


_READERS: dict[str, Callable[[Draft, list[str]], None] | NotCarried] = {
    r"apt(-get)? (-\S+ |\S+=\S+ )*install": _apt,
    r"pip (-\S+ )*(install|wheel)": _pip,
    "uv sync|(poetry|pdm|pipenv) (install|sync)": _sync,
    r"(chmod|mkdir) \S+": _step,
    "cd": _cd,
    "pip config": NotCarried(INDEX_ADVICE),
    "useradd|adduser": NotCarried('kiln numbers a named user itself. To keep a UID, write it as in user = "1000".'),
    "apk|(micro)?dnf|yum|conda|(micro)?mamba": Missing("Name its packages under `apt` or `requirements`."),
    ".*": Missing(_STEP_ADVICE),
}
