"""Locks, builds and pushes a model of random shards, whose download is killed half way. Exits 1 on a missed target.

It needs about five times the model's size on disk, and leaves the image and the store to `kiln clean`. Its torch is the
tests' toy, so that the model is most of the image.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from scoreboard import Scoreboard

from kiln.cli.result import table
from kiln.util import home
from support import registry, toys
from support.fixtures import toy_stack

BLOCK, BLOCKS_IN_SHARD = 25 * 10**6, 80  # a block repeats, too far apart for gzip or zstd to see
COMMIT = "0" * 40


class Shard:
    """A safetensors file that is on no disk."""

    def __init__(self) -> None:
        size = BLOCK * BLOCKS_IN_SHARD
        header = json.dumps({"weight": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
        self.parts = [struct.pack("<Q", len(header)) + header, *[random.randbytes(BLOCK)] * BLOCKS_IN_SHARD]
        self.size, digest = sum(map(len, self.parts)), hashlib.sha256()
        for part in self.parts:
            digest.update(part)
        self.sha256 = digest.hexdigest()

    def after(self, start: int) -> Iterator[bytes]:
        for part in self.parts:
            yield part[max(start, 0) :]
            start -= len(part)


class Hub(BaseHTTPRequestHandler):
    shards: dict[str, Shard]
    sent = 0

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if shard := self.shards.get(self.path.rpartition("/")[2]):
            return self.send(206 if start else 200, shard.size - start, shard.after(start))
        tree = [
            {"type": "file", "path": name, "size": each.size, "oid": COMMIT}
            | {"lfs": {"oid": each.sha256, "size": each.size, "pointerSize": 135}}
            for name, each in self.shards.items()
        ]
        body = json.dumps(tree if "/tree/" in self.path else {"id": "team/large", "sha": COMMIT}).encode()
        return self.send(200, len(body), iter([body]))

    def send(self, status: int, size: int, parts: Iterator[bytes]) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        try:
            for part in parts:
                self.wfile.write(part)
                Hub.sent += len(part)
        except ConnectionError:
            return


def start(*words: str | Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", "kiln.cli", *words], stdout=sys.stderr)


def measure(board: Scoreboard, *words: str | Path) -> None:
    """The memory is the most that kiln or any of its helpers held. The engine is not among them."""
    started, before = time.perf_counter(), shutil.disk_usage(home.root()).free
    least, process = before, start(*words)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        least = min(least, shutil.disk_usage(home.root()).free)
        time.sleep(0.5)
    if ended[1]:
        sys.exit(f"kiln {words[0]} failed")
    board.add(f"{words[0]}: time", time.perf_counter() - started, "s", None)
    board.add("  memory", ended[2].ru_maxrss / 1000, "MB", 300)
    board.add("  more disk, at most", (before - least) / 1e9, "GB", None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=6, help="of 2 GB each")
    args, board = parser.parse_args(), Scoreboard()
    with tempfile.TemporaryDirectory(prefix="kiln-bench-") as scratch, registry.serve(Path(scratch, "r")) as served:
        folder, hub = Path(scratch), ThreadingHTTPServer(("127.0.0.1", 0), Hub)
        toys.wheel(folder / "wheels", "torch", "2.13.0+cpu", toy_stack.TORCH)
        toys.wheel(folder / "wheels", "numpy", "1.0")
        toys.wheel(folder / "wheels", "cmake", "99", toy_stack.CMAKE)
        text = f'extends = "cpu"{toy_stack.toy_wheels("wheels")}models.llm = "team/large"'
        stack, site = toys.write(folder / "large.toml", text), toys.write(folder / "kiln.toml", served.site)
        os.environ |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "KILN_CONFIG": str(site)}
        Hub.shards = {f"model-{number}.safetensors": Shard() for number in range(args.shards)}
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        size = sum(each.size for each in Hub.shards.values())

        with start("lock", stack) as first:
            while Hub.sent < size / 2 and first.poll() is None:
                time.sleep(0.05)
            first.kill()
        measure(board, "lock", stack)
        board.add("  sent in both runs, against the model", Hub.sent / 1e9, "GB", 1.02, size / 1e9)
        measure(board, "build", stack)
        measure(board, "push", stack, f"--registry={served.host}")
        layers = served.manifest("kiln/cpu", "large-generic")["layers"]
        board.add("  largest layer", max(each["size"] for each in layers) / 1e9, "GB", 10)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}\n{table(board.rows)}")
    return board.status


if __name__ == "__main__":
    sys.exit(main())
