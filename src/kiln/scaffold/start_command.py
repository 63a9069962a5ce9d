"""What the image starts, and whether that is a server which the self-test can start too."""

import os
import re
import shlex
from contextlib import suppress
from typing import Any

from kiln.scaffold import shell
from kiln.scaffold.draft import Draft, Missing, NotCarried
from kiln.scaffold.project import Project

# kiln's image has an init, and its one environment is on PATH.
_WRAPPERS = re.compile(
    r"(?:^|(?<=[;&] )|(?<=exec ))(?:(?:\S*/)?(?:tini|dumb-init)(?: -\S+)*(?: |$)"
    r"|(?:uv|poetry|pdm|pipenv) run(?: --(?:no-sync|no-dev|frozen|locked|\S+=\S+)?)*(?: (?!-)|$)"
    r"|\S*(?:env|conda|\.local)\S*/bin/|/usr(?:/local)?/bin/(?=python|\w*corn\b))+"
)
_OLD_ENVIRONMENT = re.compile(r"(?m)^[^#\n]*?\b((?:uv|poetry|pdm|pipenv|conda) run|bin/activate|conda activate)\b")
# In a start script: a program that is called through the old image's environment.
_WRAPPED = re.compile(
    r"(?m)(?:^[ \t]*|\bexec |[;&] )(?P<call>(?:(?:uv|poetry|pdm|pipenv) run(?: --(?:no-sync|no-dev|frozen|locked))* "
    r"|[\w./-]*env[\w.-]*/bin/)(?P<program>\w[\w./-]*))"
)
_PORT = r"([1-9]\d{1,3}|[1-5]\d{4})\b"
# How a module makes its app, directly or through a factory, and what serves it.
_FRAMEWORKS = {
    r"^(\w+)(?:: \w+)? = (?:(?:fastapi\.)?FastAPI|\w*app\w*)\(": ("FastAPI(", "uvicorn {} --host 0.0.0.0 --port 8000"),
    r"^(\w+)(?:: \w+)? = (?:(?:flask\.)?Flask|\w*app\w*)\(": ("Flask(", "gunicorn {} --bind 0.0.0.0:8000"),
    r"^@bentoml\.service(?s:.*?)^class (\w+)": ("bentoml", "bentoml serve {} --host 0.0.0.0 --port 3000"),
}


def script_of(words: list[str]) -> str:
    """The command as a shell would take it."""
    return words[2] if _is_shell(words) else shlex.join(words)


def guess(project: Project) -> list[str]:
    """For a project with no Dockerfile: what serves its one app, or else its one script."""
    servers = [
        command.format(f"{module}:{name}").split()
        for pattern, (mark, command) in _FRAMEWORKS.items()
        for module, text in project.modules.items()
        for name in (re.findall(pattern, text, re.MULTILINE) if mark in text else [])
    ]
    scripts = list(project.declared.scripts) if project.is_package else []
    return servers[0] if len(servers) == 1 else scripts if len(scripts) == 1 else []


def server(draft: Draft, project: Project) -> dict[str, Any]:
    """The keys of [serve], if the command listens on a port that kiln can tell."""
    words = _joined(draft)
    scripts = {word: path for word in " ".join(words).split() if word.endswith(".sh") and (path := draft.on_host(word))}
    texts = {name: path.read_text("utf-8", "replace") for name, path in scripts.items() if path.is_file()}
    for name, text in texts.items():
        _unwrap(draft, name, text)
    if not words or words[0].startswith("-") or os.path.basename(words[-1]) in ("--help", "sh", "bash"):
        return {}
    health, said = draft.health or project.routes.health, "\n".join([" ".join(words), *texts.values()])
    if not (port := draft.health_port or _port(draft, said, project if health else None)):
        return {}
    if re.search(rf"tcp://[\d.]*:{port}\b", said):  # so the routes are those of another port
        health = draft.health
    command = [re.sub(rf"^0\.0\.0\.0:{port}$", "{host}:{port}", word) for word in words]
    for flag, value, blank in (("--host", "0.0.0.0", "{host}"), ("--port", str(port), "{port}")):
        command = [
            word.replace(value, blank) if word == f"{flag}={value}" or (before, word) == (flag, value) else word
            for before, word in zip(["", *command], command, strict=False)
        ]
    if command[0] == "gunicorn" and not any(word.startswith(("-b", "--bind")) for word in command):
        command[1:1] = ["--bind", "{host}:{port}"]  # over its config file, so that `kiln run` can keep it on loopback
    return {"default": True, "command": command, "port": port, "health": health or "tcp"}


def _unwrap(draft: Draft, name: str, script: str) -> None:
    """A step corrects the image's copy of a start script, so that the project's own still suits its Dockerfile."""
    programs = {each["call"]: each["program"] for each in _WRAPPED.finditer(script)}
    for call in sorted(programs, key=len, reverse=True):  # one may be the end of another
        plain = "python " * (call.startswith("uv ") and call.endswith(".py")) + programs[call]
        draft.steps.append(["sed", "-i", f"s|{call}|{plain}|g", draft.absolute(name)])
        draft.remark(f"`{call}` in {name}", f"The image's one environment is on PATH, so a step makes it `{plain}`.")
        script = script.replace(call, plain)
    if found := _OLD_ENVIRONMENT.search(script):
        draft.remark(f"`{found[1]}` in {name}", Missing("The image's one environment is on PATH, so remove that."))


def _port(draft: Draft, said: str, app: Project | None) -> int | None:
    """From the command or its script, else the one that is exposed, else the one that the app's code names."""
    for word in re.findall(r"(?:--port[ =]|0\.0\.0\.0:)([^\s\"']+)", said):
        with suppress(NotCarried):
            if re.fullmatch(_PORT, number := "".join(shell.words(word, draft.env))):
                return int(number)
    in_code = re.findall(rf"(?i)\bport\b[^\d\n]{{1,40}}{_PORT}", "\n".join(app.modules.values()) if app else "")
    ports = {port for port in draft.ports if isinstance(port, int)} or set(map(int, in_code))
    return ports.pop() if len(ports) == 1 else None


def keys(draft: Draft) -> dict[str, list[str]]:
    """Of [image]. The two stay apart where they can, so that arguments to `docker run` mean what they did."""
    entrypoint, whole = _plain(draft.entrypoint), _joined(draft)
    if not draft.entrypoint and whole[:1] and whole[0].startswith("-"):
        draft.remark("CMD", Missing("It holds arguments for the base's entrypoint. Write the whole command."))
        return {}
    if entrypoint and whole[: len(entrypoint)] == entrypoint:
        return {"entrypoint": entrypoint, "command": whole[len(entrypoint) :]}
    return {"command": whole}


def _joined(draft: Draft) -> list[str]:
    """What Docker would start. A shell's script takes no notice of CMD."""
    return _plain(draft.entrypoint if _is_shell(draft.entrypoint) else [*draft.entrypoint, *draft.command])


def _plain(words: list[str]) -> list[str]:
    """Less the wrappers of the old image, and less a shell that it does not need."""
    script = re.sub(r"(\buv run(?: --\S+)*) (?=\S+\.py\b)", r"\1 python ", script_of(words).strip())
    script = re.sub(r"^python3\.\d+\b", "python", _WRAPPERS.sub("", script))
    if shell.is_simple(script):
        script = script.removeprefix("exec ")
        if not re.search(r"[$*?~\"'\\]|^\w+=", re.sub(r"'[^']*'|\"[^\"$\\]*\"", "", script)):
            return shlex.split(script)
        script = script if re.match(r"\w+=", script) else f"exec {script}"  # so that signals reach the program
    return [os.path.basename(words[0]), "-c", script] if _is_shell(words) else words


def _is_shell(words: list[str]) -> bool:
    return len(words) == 3 and os.path.basename(words[0]) in ("sh", "bash") and words[1] in ("-c", "-lc")
