"""One new node for benchmarks/start.py: an empty engine, and a registry 1 Gbit/s away. Prints its times as JSON.

It slows its loopback down, and so must be given a network namespace of its own.
"""

from __future__ import annotations

import json
import math
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import requests

from kiln.engine import transfer
from kiln.engine.base import Engine
from kiln.engine.session import open_session
from kiln.util import platforms, resources
from support import dockerd, registry

URL = "http://127.0.0.1:8000"
EXAMPLE = resources.ROOT / "examples/embeddings"
TOLERANCE = 0.01  # relative error
POLL_SECONDS = 0.05


def received() -> int:
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/self/net/dev").read_text())[1])


def pull(engine: Engine, name: str) -> dict[str, float]:
    """An engine unpacks while it downloads. `unpack` is what is left of that after the last byte."""
    started = last_byte = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        seen, pulling = received(), pool.submit(transfer.pull_exactly, engine, name, platforms.native())
        while not pulling.done():
            time.sleep(POLL_SECONDS)
            if (now := received()) > seen + 100_000:
                seen, last_byte = now, time.perf_counter()
        pulling.result()
    return {"pull": last_byte - started, "unpack": time.perf_counter() - last_byte}


def serve(engine: Engine, name: str) -> dict[str, float]:
    """The image's own command and user. Python's import log tells the model's loading from the imports around it."""
    api, client, started = engine.api, requests.Session(), time.perf_counter()
    client.trust_env = False
    settings = api.create_host_config(network_mode="host", **engine.container_defaults())
    container = api.create_container(name, environment={"PYTHONPROFILEIMPORTTIME": "1"}, host_config=settings)["Id"]
    try:
        api.start(container)
        while not listens():
            time.sleep(POLL_SECONDS)
            if time.perf_counter() > started + 900:
                sys.exit(api.logs(container, tail=40).decode())
        ready = time.perf_counter()
        first, *others = cases()
        require_answer(client, name, *first)
        answered = time.perf_counter()
        for case in others:
            require_answer(client, name, *case)
        # The log has no line for the module that uvicorn itself imports, so an eager service's load counts as import.
        loads = re.findall(r"import time: +(\d+) \| +\d+ \| +server$", api.logs(container).decode(), re.M)
        load = sum(map(int, loads)) / 1e6
    finally:
        engine.remove_container(container)
    return {"import": ready - started - load, "load": load, "compile": answered - ready}


def listens() -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", 8000)):
        return True
    return False


def cases() -> list[tuple[list[str], int, Any]]:
    """The example's recorded answers, its batch first; and last a batch of a size and length that were not warmed."""
    recorded = json.loads((EXAMPLE / "embeddings.answers").read_text())["answers"]
    lines = map(json.loads, (EXAMPLE / "requests.jsonl").read_text().splitlines())
    found = {
        each["name"]: (each["json"]["texts"], *map(recorded[each["name"]].get, ("status", "reply"))) for each in lines
    }
    texts, status, vectors = found.pop("batch")
    return [(texts, status, vectors), *found.values(), (texts[:2] * 7, status, vectors[:2] * 7)]


def require_answer(client: requests.Session, name: str, texts: list[str], status: int, vectors: Any) -> None:
    reply = client.post(f"{URL}/embed", json={"texts": texts}, timeout=900)
    errors = [math.dist(*pair) for pair in zip(reply.json(), vectors, strict=True)] if reply.ok else [0]
    if reply.status_code != status or not all(error < TOLERANCE for error in errors):  # they are unit vectors
        sys.exit(f"{name} gave a wrong answer to {texts}")


def main(kind: str, podman: str, storage: str, name: str) -> None:
    if os.readlink("/proc/self/ns/net") == os.readlink(f"/proc/{os.getppid()}/ns/net"):
        sys.exit("Run this through benchmarks/start.py.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(
        ["tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", "1gbit", "burst", "1mb", "latency", "50ms"],
        check=True,
    )
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="kiln-node-", dir="/tmp"))
        cleanup.callback(dockerd.remove_tree, folder)
        served = cleanup.enter_context(registry.serve(Path(storage)))
        (folder / "kiln.toml").write_text(served.site)
        (folder / "home").mkdir()
        (folder / "home/tools").symlink_to(Path(podman).parent)
        os.environ |= {"KILN_ENGINE": kind, "KILN_HOME": f"{folder}/home", "KILN_CONFIG": f"{folder}/kiln.toml"}
        if kind == "docker":
            cleanup.callback(dockerd.stop, folder / "docker")
            os.environ["DOCKER_HOST"] = dockerd.start(folder / "docker")
        engine = cleanup.enter_context(open_session()).engine()
        os.sync()  # or an earlier node's writes would be this one's wait
        times = pull(engine, f"{served.host}/{name}") | serve(engine, f"{served.host}/{name}")
        size = sum(layer["size"] for layer in served.manifest(*name.split(":"))["layers"])
    print(json.dumps({**times, "total": sum(times.values()), "MB": size / 1e6}))


if __name__ == "__main__":
    main(*sys.argv[1:])
