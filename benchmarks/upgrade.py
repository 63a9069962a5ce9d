"""The trials that `kiln upgrade` takes, and whether it finds real culprits. Exits 1 on a missed target.

Each service is locked as of an earlier date, on the site's index. Its torch is the tests' toy, which it does not use.
Arguments choose among the services.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from kiln.site.config import Site
from kiln.upgrade import search
from support import toys
from support.fixtures import toy_stack

LIMITS = {1: 8, 2: 20}  # by the number of upgrades that fail together
LOCKED_ON = "2023-09-01"
FLASK_APP = """
from flask import Flask

app = Flask(__name__)
app.get("/health")(lambda: "ok")
"""
MARKUP_APP = """
import json, sys
from wsgiref.simple_server import make_server
from pygments import formatters, highlight, lexers

def app(environ, start):
    start("200 OK", [("Content-Type", "application/json")])
    html = highlight("def f(): pass", lexers.PythonLexer(), formatters.HtmlFormatter())
    return [json.dumps({"html": html}).encode()]

make_server(sys.argv[1], int(sys.argv[2]), app).serve_forever()
"""
CALENDAR_APP = """
from datetime import datetime
from zoneinfo import ZoneInfo
from flask import Flask

app = Flask(__name__)
app.get("/health", endpoint="health")(lambda: "ok")
app.get("/answer")(lambda: {"at": datetime(2027, 1, 15, 9, tzinfo=ZoneInfo("America/Edmonton")).isoformat()})
"""


class Service(NamedTuple):
    requirements: list[str]
    app: str
    command: list[str]
    culprits: dict[str, str]
    keys: str = ""
    debs: tuple[str, ...] = ()  # at old versions that the archive still has


SERVICES = {
    "flask": Service(
        ["flask==2.2.2", "gunicorn==20.1.0"],
        FLASK_APP,
        ["gunicorn", "--bind", "{host}:{port}", "app:app"],
        {
            "werkzeug": "drops url_quote, which Flask imports",
            "setuptools": "drops pkg_resources, which gunicorn imports",
        },
    ),
    "markup": Service(
        ["h5py==3.9.0", "pygments"],
        MARKUP_APP,
        ["python", "app.py", "{host}", "{port}"],
        {"numpy": "changes the ABI that h5py was built for", "pygments": "answers otherwise, with no error"},
        'answers.requests = "requests.jsonl"',
    ),
    "calendar": Service(
        ["flask", "waitress"],
        CALENDAR_APP,
        ["waitress-serve", "--listen={host}:{port}", "app:app"],
        {"tzdata": "is a deb, and moves a time zone with no error"},
        'answers.requests = "requests.jsonl"',
        ("tzdata=2026b-0+deb12u1",),
    ),
}
STACK = """
extends = "cpu"
requirements = {service.requirements}
constraints = {constraints}
apt = {apt}
files."/app/app.py" = "app.py"
image.workdir = "/app"
serve = {{ default = true, command = {service.command} }}
{service.keys}
"""


def trials_to_find(fault: search.Mix, moves: search.Mix) -> int:
    tried = set()

    def test(mix: search.Mix, checks: Collection[str] | None) -> search.Failures:
        tried.add(mix)
        return {"check": ""} if fault <= mix else {}

    search.largest_passing(moves, search.Oracle(lambda move: search.Mix([move]), lambda mix: True, test))
    return len(tried)


def releases_of(requirements: list[str], date: str) -> list[str]:
    index = Site.load().python.default
    command = [find_uv_bin(), "pip", "compile", "-", "--python-version=3.11", f"--exclude-newer={date}"]
    command += ["--quiet", "--no-header", "--no-annotate"]
    env = os.environ | ({"UV_INDEX_URL": index} if index else {})
    return subprocess.check_output(command, input="\n".join(requirements), env=env, text=True).split()


def finds_culprits(name: str, service: Service, folder: Path) -> bool:
    toys.wheel(folder / "wheels", "torch", "2.13.0+cpu", toy_stack.TORCH)
    toys.wheel(folder / "wheels", "cmake", "99", toy_stack.CMAKE)
    toys.write(folder / "app.py", service.app)
    toys.write(folder / "requests.jsonl", json.dumps({"path": "/answer"}))
    kiln, stack = [sys.executable, "-m", "kiln.cli"], folder / f"history-{name}.toml"
    # The lock keeps these releases once the constraints are gone.
    old, names = releases_of(service.requirements, LOCKED_ON), [line.partition("=")[0] for line in service.debs]
    for constraints, apt in ((old, [*service.debs]), ([], names)):
        text = STACK.format(service=service, constraints=constraints, apt=apt)
        toys.write(stack, toy_stack.toy_wheels("wheels") + text)
        subprocess.run([*kiln, "lock", stack], check=True)
    if service.keys:
        subprocess.run([*kiln, "record", stack], check=True)
    done = json.loads(subprocess.check_output([*kiln, "upgrade", stack, "--json"]))
    print(f"{name}, as of {LOCKED_ON}: {len(done['moved'])} moved, in {done['trials']} trials")
    held = {each["name"]: f"{each['from']} -> {each['to']} {each['reason']}" for each in done["held"]}
    for package in sorted(held.keys() | service.culprits.keys()):
        print(f"  {package} ({service.culprits.get(package, 'not expected')}): {held.get(package, 'MISSED')}")
    return service.culprits.keys() <= held.keys()


def main() -> int:
    moves, missed = search.Mix(("wheel", str(number)) for number in range(30)), False
    for size, limit in LIMITS.items():
        most = max(trials_to_find(search.Mix(fault), moves) for fault in combinations(moves, size))
        print(f"{size} of 30 at fault: at most {most} trials (limit {limit}{': MISSED' * (most > limit)})")
        missed |= most > limit
    for name in sys.argv[1:] or SERVICES:
        with tempfile.TemporaryDirectory(prefix="kiln-bench-") as folder:
            missed |= not finds_culprits(name, SERVICES[name], Path(folder))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
