"""From an empty engine to a compiled service's first correct answer: kiln's image against a hand-written one.

It needs root, for a network namespace. Exits 1 if a target is missed. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import start_chart
from build_contenders import Kiln
from scoreboard import Scoreboard

from kiln.build import pipeline
from kiln.cli.result import table
from kiln.dockerfile import context
from kiln.engine import build, transfer
from kiln.engine.base import BuildRequest, Image
from kiln.engine.session import Session, open_session
from kiln.site import tools
from kiln.stack.load import load
from kiln.store import layout
from kiln.util import home, platforms, resources
from support import registry

EXAMPLE = resources.ROOT / "examples/embeddings"
STORAGE = resources.ROOT / ".cache/bench-start"  # the registry's, so that a second run need not push again
BY_HAND = "hand-written"


def by_hand(session: Session, stack_file: Path) -> Image:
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
    arguments = {"OS": inputs.os_stage.reference}
    log = home.folder("logs") / "bench-start.log"
    request = BuildRequest(folder, platforms.native(), log, tag="localhost/bench-start:by-hand", arguments=arguments)
    return build.build(engine, request, "build the hand-written image")


def publish(session: Session, folder: Path, compressions: list[str]) -> dict[str, str]:
    """Each contender's name in the registry."""
    engine, stack_file = session.engine(), shutil.copytree(EXAMPLE, folder / "example") / "compiled.toml"
    kiln = Kiln(folder, engine, {})
    ours, theirs = kiln.run("build", stack_file).image, by_hand(session, stack_file)
    with registry.serve(STORAGE) as served:
        (folder / "kiln.toml").write_text(served.site)
        kiln.env["KILN_CONFIG"] = str(folder / "kiln.toml")
        names = {BY_HAND: f"by-hand:{theirs.id[-12:]}"}
        if not served.digest(*names[BY_HAND].split(":")):
            transfer.push(engine, theirs, f"{served.host}/{names[BY_HAND]}")
        for kind in compressions:
            kiln.run("push", ours.id, f"--registry={served.host}/{kind}", f"--compression={kind}")
            names[f"kiln, {kind}"] = f"{kind}/cpu:{ours.names.alias('verified')}"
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
    parser.add_argument("--node", choices=("embedded", "docker"), action="append", help="its engine; default: both")
    parser.add_argument("--chart", type=Path, default=STORAGE / "start.svg")
    args, board, trials = parser.parse_args(), Scoreboard(), {}
    nodes = args.node or ["embedded", "docker"]
    with open_session() as session, tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
        names = publish(session, Path(folder), ["gzip", "zstd"] if "embedded" in nodes else ["gzip"])
        podman = tools.private_prefix("podman", session.site)

    for node in nodes:
        title = {"embedded": "Podman", "docker": "Docker"}[node]
        for contender, name in names.items():
            if node == "docker" and "zstd" in contender:  # the tests' Docker is too old for it
                continue
            ours = trials[f"{title}: {contender}"] = on_a_new_node(node, name, podman)
            print(title, contender, ours, file=sys.stderr)
            if contender != BY_HAND:
                theirs = trials[f"{title}: {BY_HAND}"]
                board.add(f"{title}: {contender}, to the first answer", ours["total"], "s", 0.5, theirs["total"])
                board.add("  bytes pulled", ours["MB"], "MB", 0.75, theirs["MB"])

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
