"""What `[answers]` costs: the time that it adds to the embeddings example's self-test, and each example's reference.

Exits 1 if a target is missed. docs/performance.md has the method and the figures.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scoreboard import Scoreboard

from kiln.cli.result import table
from kiln.util import resources

EXAMPLES = resources.ROOT / "examples"


def kiln(*arguments: str | Path) -> dict:
    command = [sys.executable, "-m", "kiln.cli", *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def self_test_seconds(image: str) -> float:
    started = time.perf_counter()
    kiln("test", image)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    args, board = parser.parse_args(), Scoreboard()
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as scratch:
        stack = shutil.copytree(EXAMPLES / "embeddings", Path(scratch, "embeddings")) / "embeddings.toml"
        shipped, images = stack.read_text(), []
        for text in (shipped.partition("[answers]")[0], shipped):
            stack.write_text(text)
            images.append(kiln("build", stack)["image"])
    pairs = [[self_test_seconds(image) for image in images] for _ in range(args.pairs)]
    without, with_answers = map(statistics.median, zip(*pairs, strict=True))
    board.add("time added to the self-test", with_answers - without, "s", 0.3, without)
    for reference in sorted(path for path in EXAMPLES.glob("*/*.answers") if not path.is_symlink()):
        board.add(reference.name, reference.stat().st_size / 1000, "kB", 200)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}\n{table(board.rows)}")
    return board.status


if __name__ == "__main__":
    sys.exit(main())
