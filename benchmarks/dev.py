"""From a save to the new answer under `kiln dev`, against `kiln build` of the same edit to the embeddings example.

Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from scoreboard import Scoreboard

from kiln.cli.result import table
from kiln.util import resources

KILN = [sys.executable, "-m", "kiln.cli"]


def edit(server: Path, original: str) -> str:
    """Adds a route that answers with a new word."""
    word = os.urandom(4).hex()
    server.write_text(f'{original}\n\n@app.get("/edit")\ndef edit() -> str:\n    return "{word}"\n')
    return word


def answer(port: int) -> str | None:
    with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/edit") as reply:
        return json.load(reply)
    return None


def build_seconds(stack: Path) -> float:
    started = time.perf_counter()
    subprocess.run([*KILN, "build", stack], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def edits(stack: Path, server: Path, original: str, count: int) -> list[tuple[float, float, bool]]:
    """For each: the seconds to its answer, and to its tests' end, and whether the answer then was another's."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, results = [*KILN, "dev", stack, f"--publish=127.0.0.1:{port}:8000"], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dev:

        def await_pass() -> None:
            if ": passed" not in (line := dev.stdout.readline()):
                sys.exit(f"kiln dev said: {line}")

        try:
            await_pass()
            for _ in range(count):
                started, word = time.perf_counter(), edit(server, original)
                while answer(port) != word and dev.poll() is None:
                    time.sleep(0.02)
                answered = time.perf_counter() - started
                await_pass()
                results.append((answered, time.perf_counter() - started, answer(port) != word))
        finally:
            dev.terminate()
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=20)
    parser.add_argument("--builds", type=int, default=3)
    args, board = parser.parse_args(), Scoreboard()
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as scratch:
        folder = Path(shutil.copytree(resources.ROOT / "examples/embeddings", f"{scratch}/embeddings"))
        stack, server = folder / "embeddings.toml", folder / "server.py"
        original = server.read_text()
        if "[answers]" not in stack.read_text():
            (folder / "requests.jsonl").write_text('{"path": "/embed", "json": {"texts": ["Owls hunt at night."]}}\n')
            stack.write_text(f'{stack.read_text()}\n[answers]\nrequests = "requests.jsonl"\n')
        build_seconds(stack)  # builds the layers under the edit, and records the answers
        results = edits(stack, server, original, args.edits)
        builds = []
        for _ in range(args.builds):
            edit(server, original)
            builds.append(build_seconds(stack))
    answered, passed, stale = zip(*results, strict=True)
    board.add("save to the new answer", statistics.median(answered), "s", 0.08, statistics.median(builds))
    board.add("save to tests and answers passed", statistics.median(passed), "s", 0.15, statistics.median(builds))
    board.add("stale answers", sum(stale), "times", 0)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}\n{table(board.rows)}")
    return board.status


if __name__ == "__main__":
    sys.exit(main())
