"""The ways to build one image that the benchmarks compare: kiln, its first release, and a hand-written Dockerfile."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from kiln.dockerfile import context
from kiln.engine import build
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Package, Target
from kiln.store import layout, wheels
from kiln.util import home, platforms, resources
from kiln.util.files import Files, tree

RELEASE = "ca4f1fa"
RELEASE_STACK = f"release-{RELEASE}.toml"
# As the step prints it. An engine also shows the command that would print it, even from its cache.
_OPS_COMPILED = re.compile(r"^(#\d+ [\d.]+ )?kiln: compiling the ops$", re.M)


@dataclass
class Measured:
    seconds: float  # without the self-test
    image: Image | None = None
    selftest_seconds: float = 0
    peak_megabytes: float = 0
    ops_compiled: bool = False


class Kiln:
    """The real command, from a copy of this checkout whose files the benchmark may edit."""

    def __init__(self, folder: Path, engine: Engine, env: dict[str, str], source: Path = resources.ROOT) -> None:
        self.engine = engine
        self.checkout = folder / "checkout"
        for part in ("src", "images", "templates", "ops"):
            shutil.copytree(source / part, self.checkout / part)
        subprocess.run([sys.executable, "-m", "compileall", "-q", self.checkout / "src"], check=True)
        self.env = {**os.environ, **env, "PYTHONPATH": str(self.checkout / "src")}

    def run(self, *words: str | Path, stop_at_selftest: bool = False) -> Measured:
        started, said, stopped = time.perf_counter(), "", None
        # Only --verbose says when a step starts, and what the engine does.
        command = [sys.executable, "-m", "kiln.cli", *map(str, words), "--json", "--verbose"]
        with (
            tempfile.TemporaryFile() as stdout,
            subprocess.Popen(command, env=self.env, stdout=stdout, stderr=subprocess.PIPE, text=True) as process,
        ):
            for line in process.stderr or ():
                said += line
                if stop_at_selftest and line.startswith("self-test ..."):
                    stopped = time.perf_counter()
                    process.terminate()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = (stopped or time.perf_counter()) - started
            stdout.seek(0)
            answer = stdout.read()
        if status and not stopped:
            sys.exit(f"kiln {words[0]} failed:\n{said[-4000:]}")
        selftest = float(found[1]) if (found := re.search(r"self-test: done in ([\d.]+) s", said)) else 0
        image = self.engine.image(json.loads(answer)["image"]) if words[0] == "build" and not stopped else None
        return Measured(seconds - selftest, image, selftest, usage.ru_maxrss / 1000, bool(_OPS_COMPILED.search(said)))


def released_kiln(folder: Path, engine: Engine) -> Kiln:
    """The first release, with a stack beside it that is `cpu` under another name."""
    (source := folder / "release").mkdir()
    subprocess.run(["git", "-C", resources.ROOT, "archive", f"--output={source}.tar", RELEASE], check=True)
    subprocess.run(["tar", "-xf", f"{source}.tar", "-C", source], check=True)
    (folder / RELEASE_STACK).write_text('extends = "cpu"')
    own_home = {"KILN_HOME": str(home.folder(f"release-{RELEASE}"))}  # it cannot read today's locks
    return Kiln(source, engine, own_home, source)


class Baseline:
    def __init__(self, folder: Path, engine: Engine, os_stage: str, run_id: str) -> None:
        self.folder, self.engine = folder / f"baseline-{run_id}", engine
        self.arguments = {"OS": os_stage, "RUN_ID": run_id}

    def write(self, target: Target, requirements: list[str], checkout: Path) -> None:
        def place(folder: str, packages: list[Package]) -> Files:
            return {f"{folder}/{each.file}": layout.path_of(each.sha256, each.file) for each in packages}

        source = checkout / "src/kiln_compat"
        compat = {name if name.endswith(".pth") else f"kiln_compat/{name}": path for name, path in tree(source).items()}
        name, wheel = wheels.make("kiln-compat", "0", {name: path.read_bytes() for name, path in compat.items()})
        files = {
            "Dockerfile": Path(__file__).with_name("baseline.Dockerfile"),
            "requirements.txt": "\n".join(requirements).encode(),
            **place("torch", [each for each in target.packages if each.layer in ("torch", "pins")]),
            **place("requirements", [each for each in target.packages if each.layer != "torch"]),
            **place("compat", [each for each in target.tools if each.layer == "ops"]),
            **{f"compat/ops/{name}": path for name, path in tree(checkout / "ops").items()},
            f"compat/{name}": wheel,
        }
        context.write(files, self.folder)

    def build(self) -> Measured:
        log = self.folder.with_suffix(".log")
        request = BuildRequest(self.folder, platforms.native(), log, arguments=self.arguments)
        started = time.perf_counter()
        image = build.build(self.engine, request, "baseline")
        return Measured(time.perf_counter() - started, image)
