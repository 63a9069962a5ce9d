"""kiln against a hand-written Dockerfile: one engine, one run, the same base and the same local wheels.

KILN_ENGINE picks the engine. Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from build_contenders import RELEASE_STACK, Baseline, Kiln, Measured, released_kiln
from scoreboard import Scoreboard

from kiln.build import pipeline
from kiln.cli.result import table
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session, open_session
from kiln.lock.update import LockOptions, update
from kiln.stack.load import load
from kiln.store import layout, locked, wheels
from kiln.store.indexes import Indexes

SMALL_REQUIREMENT = "tabulate"
IMPORT = "import torch"
COMPILE = """
import time, torch
compiled, started = torch.compile(lambda x: (x * 2).sin() + 1), time.perf_counter()
assert compiled(torch.zeros(8)).sum() == 8
print(time.perf_counter() - started)
"""
ENCODE = """
import time, torch
layer, batch = torch.nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True).eval(), torch.randn(1, 32, 384)
with torch.inference_mode():
    layer(batch)
    started = time.perf_counter()
    for _ in range(200):
        layer(batch)
print(time.perf_counter() - started)
"""


def alternate(repeats: int, *contenders: Callable[[], float]) -> list[float]:
    """Each one's median, taking turns so that a busy moment hits them alike."""
    rounds = [[contender() for contender in contenders] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def new_megabytes(before: Measured, after: Measured) -> float:
    command = [sys.executable, "-m", "kiln.cli", "diff", before.image.id, after.image.id, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["pull_bytes"] / 1e6


def run_in(engine: Engine, image: Image, *command: str) -> tuple[float, bytes]:
    """Its seconds, and its output."""
    started = time.perf_counter()
    outcome = container.capture(engine, container.Container(image.id, command))
    if outcome.status:
        sys.exit((outcome.stdout + outcome.stderr).decode())
    return time.perf_counter() - started, outcome.stdout


def against_baseline(session: Session, folder: Path, board: Scoreboard) -> None:
    engine, run_id = session.engine(), os.urandom(4).hex()
    path = folder / "bench.toml"

    def write_stack(*requirements: str) -> None:
        # A variable that is set before torch is installed makes every layer above the OS stage cold.
        path.write_text(f'extends = "cpu/transformers"\nrequirements = {list(requirements)}\npaths.RUN = ["{run_id}"]')

    write_stack(SMALL_REQUIREMENT)
    larger = update(load(str(path)), session, LockOptions())
    sources, packages = Indexes(load(str(path)), session.site), [*larger.packages, *larger.tools]
    locked.fetch(packages, sources)
    (folder / "wheels").mkdir()
    for package in packages:
        (folder / "wheels" / package.file).symlink_to(layout.path_of(package.sha256, package.file))
    (folder / "kiln.toml").write_text('indexes.public = "wheels"')

    write_stack()
    stack = load(str(path))
    target = update(stack, session, LockOptions())
    requirements = [*stack.dependencies.requirements["pins"], *stack.dependencies.requirements["framework"]]
    kiln = Kiln(folder, engine, {"KILN_CONFIG": str(folder / "kiln.toml")})
    baseline = Baseline(folder, engine, pipeline.prepare(stack, session, pipeline.Options()).os_stage.reference, run_id)

    def case(name: str, limit: float) -> tuple[Measured, Measured]:
        baseline.write(target, requirements, kiln.checkout)
        theirs, ours = baseline.build(), kiln.run("build", path)
        board.add(name, ours.seconds, "s", limit, theirs.seconds)
        board.add("  with its self-test", ours.seconds + ours.selftest_seconds, "s", None, theirs.seconds)
        return ours, theirs

    cold, theirs = case("cold, above the OS stage", 0.7)
    if not cold.ops_compiled:
        sys.exit("The cold build did not say that it compiled the ops, so a second time would go unnoticed.")
    board.add("  kiln's peak memory", cold.peak_megabytes, "MB", 300)
    board.add("image size", cold.image.details["Size"] / 1e6, "MB", 1, theirs.image.details["Size"] / 1e6)
    contenders = [lambda each=each: run_in(engine, each.image, "python", "-c", IMPORT)[0] for each in (cold, theirs)]
    ours_seconds, their_seconds = alternate(3, *contenders)
    board.add("import torch", ours_seconds, "s", 1.1, their_seconds)

    (unchanged,) = alternate(5, lambda: kiln.run("build", path).seconds)
    board.add("nothing changed", unchanged, "s", 1)

    write_stack(SMALL_REQUIREMENT)
    target, requirements = larger, [*requirements, SMALL_REQUIREMENT]
    added, _ = case("one small requirement added", 0.3)
    board.add("  new layers", new_megabytes(cold, added), "MB", 20)

    with (kiln.checkout / "src/kiln_compat/ops.py").open("a") as file:
        file.write(f"_RUN = {run_id!r}\n")
    edited, _ = case("one line of compat changed", 0.3)
    board.add("  new layers", new_megabytes(added, edited), "MB", 2)
    board.add("  ops recompiled", edited.ops_compiled, "times", 0)


def against_release(session: Session, folder: Path, board: Scoreboard) -> None:
    """Each in a new container of the `cpu` image."""
    engine = session.engine()
    kiln = Kiln(folder, engine, {})
    released = released_kiln(folder, engine).run("build", folder / RELEASE_STACK).image
    (path := folder / "bench-warm.toml").write_text(
        f'extends = "cpu"\nwarm.command = {json.dumps(["python", "-c", COMPILE])}'
    )
    plain, warmed = (kiln.run("build", stack).image for stack in ("cpu", path))

    their_whole, their_call = run_in(engine, released, "python", "-c", COMPILE)
    for name, image, limit in (("a new graph", plain, 0.4), ("a warmed graph", warmed, 0.2)):
        whole, call = run_in(engine, image, "python", "-c", COMPILE)
        board.add(f"first call of {name}, against it", float(call), "s", limit, float(their_call))
        board.add("  with its container and imports", whole, "s", None, their_whole)


def selftest(session: Session, folder: Path, board: Scoreboard) -> None:
    """Five pairs of `kiln build cpu --retest`, each release on its own image."""
    engine = session.engine()
    contenders = [(Kiln(folder, engine, {}), "cpu"), (released_kiln(folder, engine), folder / RELEASE_STACK)]
    for kiln, stack in contenders:
        kiln.run("build", stack)
    pairs = [[kiln.run("build", stack, "--retest") for kiln, stack in contenders] for _ in range(5)]
    ours, theirs = ([each.seconds + each.selftest_seconds for each in runs] for runs in zip(*pairs, strict=True))
    for number, (one, other) in enumerate(zip(ours, theirs, strict=True), 1):
        board.add(f"  pair {number}", one, "s", None, other)
    board.add(
        "kiln build cpu --retest, against the first release",
        statistics.median(ours),
        "s",
        0.7,
        statistics.median(theirs),
    )


def cpu_limit(session: Session, folder: Path, board: Scoreboard) -> None:
    """A transformer layer under a CPU limit, against the same image with a thread for each core."""
    engine = session.engine()
    image = Kiln(folder, engine, {}).run("build", "cpu").image

    def seconds(cpus: float, switches: str) -> float:
        limit = {"cpu_period": 100_000, "cpu_quota": int(cpus * 100_000)}
        spec = container.Container(image.id, ["python", "-c", ENCODE], env={"KILN_COMPAT": switches}, host_config=limit)
        return float(container.capture(engine, spec).stdout)

    for cpus in (0.5, 1):
        ours, theirs = alternate(3, partial(seconds, cpus, ""), partial(seconds, cpus, "-cpu_limit"))
        board.add(f"200 forward passes under --cpus={cpus}", ours, "s", 1, theirs)


def on_its_own(session: Session, folder: Path, board: Scoreboard) -> None:
    kiln = Kiln(folder, session.engine(), {})
    for words in (["--help"], ["check", "cpu"], ["render", "cpu"]):
        (seconds,) = alternate(5, lambda words=words: kiln.run(*words).seconds)
        board.add(f"kiln {' '.join(words)}", seconds, "s", 0.4)

    def with_packages(count: int) -> float:
        names = [f"toy{os.urandom(4).hex()}" for _ in range(count)]
        (folder / str(count)).mkdir()
        for name in names:
            file, data = wheels.make(name, "1.0", {f"{name}.py": b"value = 1\n"})
            (folder / str(count) / file).write_bytes(data)
        path = folder / f"many-{count}.toml"
        path.write_text(f'extends = "cpu"\nwheels = ["{count}"]\nrequirements = {names}')
        return kiln.run("build", path, stop_at_selftest=True).seconds

    with_packages(1)  # builds the layers under them
    usual = with_packages(50)
    board.add("500 more packages, against 50", with_packages(500), "s", 10, usual)


def main() -> int:
    parts = (against_baseline, against_release, selftest, cpu_limit, on_its_own)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    only, board = parser.parse_args().only, Scoreboard()
    with open_session() as session:
        for part in parts:
            if only in (None, part.__name__):
                with tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
                    part(session, Path(folder), board)
        print(f"{session.engine()}, {os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}\n{table(board.rows)}")
    return board.status


if __name__ == "__main__":
    sys.exit(main())
