"""From an empty engine to a service's first correct answer: kiln's image against a hand-written one.

It needs root, for a network namespace. Exits 1 if a target is missed. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import start_chart
from build_contenders import Kiln
from scoreboard import Scoreboard

from kiln.build import pipeline
from kiln.cli.result import table
from kiln.dockerfile import context
from kiln.engine import build, transfer
from kiln.engine.base import BuildRequest, Image
from kiln.engine.session import Session, open_session
from kiln.maintenance import size
from kiln.site import tools
from kiln.stack.load import load
from kiln.store import layout
from kiln.util import home, platforms, resources
from support import registry

EXAMPLE = resources.ROOT / "examples/embeddings"
STORAGE = resources.ROOT / ".cache/bench-start"  # the registry's, so that a second run need not push again
BY_HAND = "hand-written"
NO_COMPILER = "image.compiler = false"
SERVICES = {"compiled": "compiled", "eager": "server"}  # each one's module
ENGINES = {"Podman": "embedded", "Docker": "docker"}


class Case(NamedTuple):
    engine: str
    service: str
    compression: str
    most_time: float  # of the hand-written image's
    most_bytes: float


# The tests' Docker is too old for zstd.
CASES = [
    Case("Podman", "compiled", "zstd", 0.40, 0.60),
    Case("Docker", "compiled", "gzip", 0.48, 0.80),
    Case("Docker", "eager", "gzip", 0.75, 0.80),
    Case("Podman", "eager", "zstd", 0.75, 0.80),
]
UNPACKED = {"": 1075, NO_COMPILER: 850}  # the most MB of the cpu image


def by_hand(session: Session, stack_file: Path, module: str) -> Image:
    engine, stack = session.engine(), load(str(stack_file))
    inputs = pipeline.prepare(stack, session, pipeline.Options())
    target = inputs.target
    files = {"Dockerfile": Path(__file__).with_name("start.Dockerfile")}
    files |= {f"app/{name}": EXAMPLE / name for name in ("server.py", "compiled.py")}
    files |= {f"model/{each.path}": layout.path_of(each.sha256, each.file) for each in target.models[0].files}
    for each in target.packages:
        folders = ["torch"] * (each.layer in ("torch", "pins")) + ["requirements"] * (each.layer != "torch")
        files |= {f"{folder}/{each.file}": layout.path_of(each.sha256, each.file) for folder in folders}
    context.write(files, folder := home.folder("contexts", "bench-start"))
    arguments = {"OS": inputs.os_stage.reference, "APP": module}
    log = home.folder("logs") / "bench-start.log"
    request = BuildRequest(folder, platforms.native(), log, tag=f"localhost/bench-start:{module}", arguments=arguments)
    return build.build(engine, request, "build the hand-written image")


def publish(session: Session, folder: Path, board: Scoreboard) -> dict[tuple[str, str], str]:
    """The name in the registry of each service, by hand or with a compression."""
    engine, example, names = session.engine(), shutil.copytree(EXAMPLE, folder / "example"), {}
    kiln = Kiln(folder, engine, {})
    for number, (keys, limit) in enumerate(UNPACKED.items()):
        (stack_file := folder / f"bare{number}.toml").write_text(f'extends = "cpu"\n{keys}')
        board.add(
            f"cpu, unpacked {keys}", size.of_layers(engine, kiln.run("build", stack_file).image) / 1e6, "MB", limit
        )
    (example / "eager.toml").write_text(f'extends = "embeddings.toml"\n{NO_COMPILER}')
    with registry.serve(STORAGE) as served:
        (folder / "kiln.toml").write_text(served.site)
        for service, module in SERVICES.items():
            stack_file = example / f"{service}.toml"
            ours, theirs = kiln.run("build", stack_file).image, by_hand(session, stack_file, module)
            name = names[service, BY_HAND] = f"by-hand:{theirs.id[-12:]}"
            if not served.digest(*name.split(":")):
                transfer.push(engine, theirs, f"{served.host}/{name}")
            kiln.env["KILN_CONFIG"] = str(folder / "kiln.toml")
            for kind in ("gzip", "zstd"):
                kiln.run("push", ours.id, f"--registry={served.host}/{kind}", f"--compression={kind}")
                names[service, kind] = f"{kind}/cpu:{ours.names.alias('verified')}"
    return names


def on_a_new_node(engine: str, name: str, podman: Path) -> dict[str, float]:
    command = [
        "unshare",
        "--net",
        sys.executable,
        Path(__file__).with_name("start_node.py"),
        engine,
        podman,
        STORAGE,
        name,
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--node", choices=ENGINES.values(), action="append", help="its engine; default: both")
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds and pushes")
    parser.add_argument("--chart", type=Path, default=STORAGE / "start.svg")
    args, board, trials = parser.parse_args(), Scoreboard(), {}
    with open_session() as session, tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
        names = publish(session, Path(folder), board)
        podman = tools.private_prefix("podman", session.site)
    if not args.rounds:
        return board.status

    for case in (each for each in CASES if ENGINES[each.engine] in (args.node or ENGINES.values())):
        pair = [names[case.service, kind] for kind in (BY_HAND, case.compression)]
        rounds = [[on_a_new_node(ENGINES[case.engine], name, podman) for name in pair] for _ in range(args.rounds)]
        theirs, ours = (
            {phase: statistics.median(each[phase] for each in side) for phase in side[0]}
            for side in zip(*rounds, strict=True)
        )
        title = f"{case.engine}, {case.service}"
        trials |= {f"{title}: {BY_HAND}": theirs, f"{title}: kiln, {case.compression}": ours}
        board.add(f"{title}, {case.compression}: first answer", ours["total"], "s", case.most_time, theirs["total"])
        board.add("  bytes pulled", ours["MB"], "MB", case.most_bytes, theirs["MB"])

    columns = ["MB", *start_chart.PHASES, "total"]
    rows = [(name, *(f"{trial[column]:.1f}" for column in columns)) for name, trial in trials.items()]
    args.chart.write_text(start_chart.svg(trials))
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}",
        table([("", *map(str.upper, columns)), *rows]),
        sep="\n",
    )
    print(f"\n{table(board.rows)}\nThe chart is {args.chart}")
    return board.status


if __name__ == "__main__":
    sys.exit(main())
