"""What the image starts, and whether that is a server which the self-test can start too."""

import os
import re
import shlex

from kiln.scaffold import shell
from kiln.scaffold.draft import Draft, Remark
from kiln.scaffold.project import Project
from kiln.stack.service import Serve

# kiln's image has an init, and its one environment is on PATH.
_WRAPPERS = re.compile(
    r"(?:^|(?<=[;&] )|(?<=exec ))(?:(?:\S*/)?(?:tini|dumb-init)(?: -\S+)*(?: |$)"
    r"|(?:uv|poetry|pdm|pipenv) run(?: --(?:no-sync|no-dev|frozen|locked|\S+=\S+)?)*(?: (?!-)|$)"
    r"|\S*(?:env|conda|\.local)\S*/bin/|/usr(?:/local)?/bin/(?=python|\w*corn\b))+"
)
_HEALTH_ROUTE = re.compile(r"""@app\.(?:get|route)\(\s*["'](/(?:health(?:z|check)?|ready|readyz|ping))["']""")


def script_of(words: list[str]) -> str:
    """The command as a shell would take it."""
    return words[2] if _is_shell(words) else shlex.join(words)


def _plain(words: list[str]) -> list[str]:
    """Less the wrappers of the old image, and less a shell that it does not need."""
    script = re.sub(r"(\buv run(?: --\S+)*) (?=\S+\.py\b)", r"\1 python ", script_of(words).strip())
    script = re.sub(r"^python3\.\d+\b", "python", _WRAPPERS.sub("", script))
    if not shell.is_simple(script):
        return [os.path.basename(words[0]), "-c", script] if _is_shell(words) else words
    script = script.removeprefix("exec ")
    if not re.search(r"[$*?~\"'\\]|^\w+=", re.sub(r"'[^']*'|\"[^\"$\\]*\"", "", script)):
        return shlex.split(script)
    if _is_shell(words):  # with `exec`, signals reach the program
        return [os.path.basename(words[0]), "-c", script if re.match(r"\w+=", script) else f"exec {script}"]
    return words


def guess(draft: Draft, project: Project) -> None:
    """For a project with no Dockerfile: its one FastAPI app, or else its one script."""
    apps = [
        f"{module}:{name}"
        for module, text in project.modules()
        for name in re.findall(r"(?m)^(\w+)(?:: \w+)? = (?:fastapi\.)?FastAPI\(", text)
    ]
    if len(apps) == 1:
        draft.command, draft.ports = ["uvicorn", apps[0], "--host", "0.0.0.0", "--port", "8000"], [8000]
    elif len(project.declared.scripts) == 1 and project.is_package:
        draft.command = list(project.declared.scripts)


def server(draft: Draft, project: Project) -> Serve | None:
    """The self-test waits for a server's health, so a command becomes one only if its port and path are known."""
    words = _joined(draft)
    named = re.search(r"(?:--port[ =]|0\.0\.0\.0:)([1-9]\d{0,3}|[1-5]\d{4})\b", " ".join(words))
    exposed = [port for port in draft.ports if isinstance(port, int)]
    port = draft.health_port or (int(named[1]) if named else exposed[0] if len(exposed) == 1 else None)
    if not port or not words or words[0].startswith("-") or os.path.basename(words[-1]) in ("--help", "sh", "bash"):
        if draft.health:
            draft.remarks.append(Remark("HEALTHCHECK", "give the server's command and `health` in [serve]"))
        return None
    if not (health := draft.health or _health_in_code(project)):
        return None
    command = [re.sub(rf"^0\.0\.0\.0:{port}$", "{host}:{port}", word) for word in words]
    for flag, value, blank in (("--host", "0.0.0.0", "{host}"), ("--port", str(port), "{port}")):
        command = [
            word.replace(value, blank) if word == f"{flag}={value}" or (before, word) == (flag, value) else word
            for before, word in zip(["", *command], command, strict=False)
        ]
    return Serve(default=True, command=command, port=port, health=health)


def keys(draft: Draft) -> dict[str, list[str]]:
    """Of [image]. The two stay apart where they can, so that arguments to `docker run` mean what they did."""
    entrypoint, whole = _plain(draft.entrypoint), _joined(draft)
    if not draft.entrypoint and whole[:1] and whole[0].startswith("-"):
        draft.remarks.append(Remark("CMD", "it holds arguments for the base's entrypoint; write the whole command"))
        return {}
    if entrypoint and whole[: len(entrypoint)] == entrypoint:
        return {"entrypoint": entrypoint, "command": whole[len(entrypoint) :]}
    return {"command": whole}


def _joined(draft: Draft) -> list[str]:
    """What Docker would start. A shell's script takes no notice of CMD."""
    if _is_shell(draft.entrypoint):
        return _plain(draft.entrypoint)
    return _plain([*draft.entrypoint, *draft.command])


def _health_in_code(project: Project) -> str | None:
    code = "\n".join(text for _, text in project.modules() if re.search(r"\b(FastAPI|Flask)\(", text))
    if route := _HEALTH_ROUTE.search(code):
        return route[1]
    return "/openapi.json" if "FastAPI(" in code and "openapi_url" not in code else None


def _is_shell(words: list[str]) -> bool:
    return len(words) == 3 and os.path.basename(words[0]) in ("sh", "bash") and words[1] in ("-c", "-lc")
