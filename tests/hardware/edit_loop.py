"""Saves seeded_server.py with other weights under `kiln dev`, and back: edit_loop.py SERVER KILN_DEV_COMMAND..."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

server, command = Path(sys.argv[1]), sys.argv[2:]
original = server.read_text()
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]


def answer_once(verdict):
    print(line := dev.stdout.readline(), end="", flush=True)
    assert f": {verdict} in" in line
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/v1/embeddings", b'{"input": "Owls"}') as reply:
        return json.load(reply)


with subprocess.Popen([*command, f"--publish=127.0.0.1:{port}:8000"], stdout=subprocess.PIPE, text=True) as dev:
    try:
        first = answer_once("passed")
        for seed in (1, 2):
            server.write_text(original.replace("manual_seed(0)", f"manual_seed({seed})"))
            assert answer_once("failed") != first
            server.write_text(original)
            assert answer_once("passed") == first
    finally:
        dev.terminate()
