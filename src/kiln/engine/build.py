"""Running one Dockerfile build: through buildx for Docker, and `podman build` for Podman."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from kiln.engine import digests, limits, podman, stamps
from kiln.engine.client import Engine, Image, emulator_fix, fix_for, stopped_answering
from kiln.engine.container import HOME_LABEL
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import home, processes, progress
from kiln.util.errors import KilnError, Refused, Unavailable
from kiln.util.platforms import Platform

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_LINES_SHOWN = 25
# Printed by the build scripts in templates/scripts.
_NEWS = re.compile(r"(?:#\d+ [\d.]+ )?kiln: (.*)")
_UNREACHABLE = "kiln: cannot reach"


@dataclass(frozen=True)
class Request:
    context: Path
    platform: Platform
    log: Path
    target: str | None = None
    tag: str | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, bytes] = field(default_factory=dict)
    network: bool = False
    use_cache: bool = True


def require_builder(engine: Engine) -> None:
    oldest = (4, 3) if engine.podman else (20, 10)
    if engine.release < oldest:
        raise Unavailable(
            "engine.too-old",
            f"{engine} is too old to build; that takes {oldest[0]}.{oldest[1]}",
            "Upgrade it, or set KILN_ENGINE=embedded. It can still test and run images.",
        )


def buildx(site: Site) -> list[str]:
    """The command for buildx: Docker's plugin if it is installed."""
    config = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    roots = ("/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec")
    folders = [config, *(Path(root, "docker") for root in roots)]
    if shutil.which("docker") and any((folder / "cli-plugins/docker-buildx").exists() for folder in folders):
        return ["docker", "buildx"]
    return [str(tools.program("docker-buildx", site))]


def build(engine: Engine, request: Request, title: str) -> Image:
    command = _podman_command(engine) if engine.podman else _docker_command(engine)
    with progress.step(title) as report, tempfile.TemporaryDirectory(prefix="kiln-build-") as scratch:
        if engine.podman:
            Path(scratch, "Dockerfile").write_text(stamps.stamped(request.context, engine.release))
            command.append(f"--file={scratch}/Dockerfile")
        result = Path(scratch, "result")
        command += [f"--{'iidfile' if engine.podman else 'metadata-file'}={result}", *options(request, Path(scratch))]
        with podman.building() if engine.kind == "embedded" else nullcontext():
            status, tail = follow(command, _environment(engine), request.log, report)
        if status:
            engine_is_up = _answers(engine)
            raise failure(request, tail) if engine_is_up else stopped_answering(str(engine))
        name = result.read_text().strip() if engine.podman else id_in(json.loads(result.read_text()), engine)
        return engine.require_image(request.tag or name)


def id_in(metadata: Mapping[str, str], engine: Engine) -> str:
    """Docker's classic store knows an image by its config's digest, and its containerd store by its manifest's."""
    digest = metadata["containerimage.digest"]
    config = metadata.get("containerimage.config.digest", digest)
    if config == digest or not engine.image(digest):
        return config
    digests.remember(digest, config)
    return digest


def options(request: Request, scratch: Path) -> list[str]:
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


def failure(request: Request, tail: list[str]) -> KilnError:
    # BuildKit ends with the Dockerfile's own lines and the whole command again; the cause comes before.
    cause = [line for line in tail if line.strip() and not re.match(r"\s*(\d+ \||-{6,}$|Dockerfile:\d)", line)]
    excerpt = "\n".join(f"  | {line[:300]}" for line in cause[-_LINES_SHOWN:])
    message = f"the build failed; its whole log is {request.log}\n{excerpt}"
    if "no space left" in excerpt.lower():
        return Unavailable("disk.full", message, fix_for(excerpt))
    if "exec format error" in excerpt.lower():
        return Unavailable("platform.emulator", message, emulator_fix(request.platform))
    if any(_UNREACHABLE in line for line in tail):
        return Unavailable("apt.unreachable", message, "Name a mirror under [apt] in kiln.toml.")
    kept = shutil.copyfile(request.context / "Dockerfile", request.log.with_suffix(".Dockerfile"))
    return Refused("build.failed", message, f"The Dockerfile is {kept}.")  # the context may be a temporary folder


def _docker_command(engine: Engine) -> list[str]:
    return [
        *buildx(engine.site),
        "build",
        "--builder=default",
        "--progress=plain",
        "--provenance=false",
        "--load",
    ]


def _podman_command(engine: Engine) -> list[str]:
    command = [*engine.podman, "build", "--layers", "--format=docker", "--pull=never", "--force-rm"]
    command += [f"--ulimit={limit}" for limit in limits.as_arguments()]
    if engine.release >= (4, 7):  # lets `kiln clean` tell our intermediate images from the user's
        command.append(f"--layer-label={HOME_LABEL}={home.identity()}")
    return command


def _environment(engine: Engine) -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if key != "SOURCE_DATE_EPOCH"}
    if engine.podman:
        return environment | podman.build_environment(engine)
    environment.pop("DOCKER_CONTEXT", None)
    if isinstance(engine.api.cert, tuple):  # a context keeps its certificates as DOCKER_CERT_PATH does
        environment["DOCKER_CERT_PATH"] = os.path.dirname(engine.api.cert[0])
        environment["DOCKER_TLS_VERIFY" if engine.api.verify else "DOCKER_TLS"] = "1"
    return environment | {
        "DOCKER_HOST": engine.address,
        "BUILDX_CONFIG": str(home.folder("cache", "buildx")),
        "BUILDX_GIT_INFO": "false",
    }


def _answers(engine: Engine) -> bool:
    try:
        return bool(engine.api.ping())
    except OSError:
        return False
