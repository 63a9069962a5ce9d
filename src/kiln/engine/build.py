"""Running one Dockerfile build, keeping its log and explaining its failure."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from kiln.engine.base import BuildRequest, Engine, Image, emulator_fix, fix_for, stopped_answering
from kiln.util import processes, progress
from kiln.util.errors import KilnError, Refused, Unavailable

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_LINES_SHOWN = 25
# Printed by the build scripts in templates/scripts.
_NEWS = re.compile(r"(?:#\d+ [\d.]+ )?kiln: (.*)")
_UNPATCHED = re.compile("kiln: cannot patch: (.*)")
_UNREACHABLE = "kiln: cannot reach"
_NO_SUCH_DEB = re.compile(
    r"E: (Version '.*' for '.*' was not found|Unable to locate package .*|Package .* has no inst.*)"
)
_UNSIGNED = re.compile(r"(?:GPG error|OpenPGP signature verification failed): (\S+)")  # by apt 2 and 3


def require_builder(engine: Engine) -> None:
    if engine.release < engine.oldest_builder:
        raise Unavailable(
            "engine.too-old",
            f"{engine} is too old to build; that takes {'.'.join(map(str, engine.oldest_builder))}",
            "Upgrade it, or set KILN_ENGINE=embedded. It can still test and run images.",
        )


def build(engine: Engine, request: BuildRequest, title: str) -> Image:
    with progress.step(title) as report, processes.private_folder("kiln-build-") as scratch:
        with engine.building(request, scratch) as command:
            words = [*command.words, *options(request, scratch)]
            status, tail = follow(words, command.environment, request.log, report)
        if status:
            raise failure(request, tail) if engine.answers() else stopped_answering(str(engine))
        return engine.require_image(request.tag or command.image_id())


def options(request: BuildRequest, scratch: Path) -> list[str]:
    """The arguments that both engines spell alike. Secrets are written to `scratch`, a private folder."""
    words = [f"--platform={request.platform}", f"--network={'host' if request.network else 'none'}"]
    words += [f"--build-arg={name}={value}" for name, value in request.arguments.items()]
    # By name only: the value may hold a password. Engines keep these arguments out of the history.
    words += [f"--build-arg={name}" for name in _PROXY_VARIABLES if request.network and name in os.environ]
    for name, content in request.secrets.items():
        (scratch / name).write_bytes(content)
        words.append(f"--secret=id={name},src={scratch / name}")
    words += [f"--target={request.target}"] if request.target else []
    words += [f"--tag={request.tag}"] if request.tag else []
    words += [] if request.use_cache else ["--no-cache"]
    return [*words, str(request.context)]


def follow(
    command: list[str], environment: Mapping[str, str], log: Path, report: Callable[[str], None]
) -> tuple[int, list[str]]:
    """Run a build, keeping all of its output in `log`. Returns its exit status and last lines."""
    tail: deque[str] = deque(maxlen=4 * _LINES_SHOWN)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = {name: value for name, value in environment.items() if name != "SOURCE_DATE_EPOCH"}
    with log.open("w", buffering=1) as file, processes.child(command, env=environment, **pipes) as process:
        for raw in process.stdout or ():
            line = progress.redact(raw.rstrip())
            print(line, file=file)
            tail.append(line)
            if progress.verbose:
                progress.say(line)
            elif news := _NEWS.fullmatch(line):
                report(news[1])
        return process.wait(), list(tail)


def failure(request: BuildRequest, tail: list[str]) -> KilnError:
    # BuildKit ends with the Dockerfile's own lines and the whole command again; the cause comes before.
    cause = [line for line in tail if line.strip() and not re.match(r"\s*(\d+ \||-{6,}$|Dockerfile:\d)", line)]
    excerpt = "\n".join(f"  | {line[:300]}" for line in cause[-_LINES_SHOWN:])
    message = f"the build failed; its whole log is {request.log}\n{excerpt}"
    if "no space left" in excerpt.lower():
        return Unavailable("disk.full", message, fix_for(excerpt))
    if "exec format error" in excerpt.lower():
        return Unavailable("platform.emulator", message, emulator_fix(request.platform))
    if unpatched := next(filter(None, map(_UNPATCHED.search, tail)), None):
        return Refused(
            "patch.failed", unpatched[1], "Bring the patch up to date with the locked release, or remove it."
        )
    if any(_UNREACHABLE in line for line in tail):
        if unsigned := next(filter(None, map(_UNSIGNED.search, tail)), None):
            fix = "It may be in the middle of an update: try later, or name a mirror under [apt] in kiln.toml."
            return Unavailable("apt.signature", f"apt rejects the signature of {unsigned[1]}, so {message}", fix)
        return Unavailable("apt.unreachable", message, "Name a mirror under [apt] in kiln.toml.")
    if unknown := next(filter(None, map(_NO_SUCH_DEB.search, tail)), None):
        return Refused("apt.unknown", f"apt says: {unknown[1]}", "Check that line of `apt` against the base's archive.")
    kept = shutil.copyfile(request.context / "Dockerfile", request.log.with_suffix(".Dockerfile"))
    return Refused("build.failed", message, f"The Dockerfile is {kept}.")  # the context may be a temporary folder
