"""Each failure on the troubleshooting page is planted, and must give the output that the page shows."""

import pytest

from support import toys, transcripts
from support.fixtures.toy_stack import on_base
from support.runner import CHECKOUT, CLOSED

PAGE = (CHECKOUT / "docs/troubleshooting.md").read_text()
SHOWN = {
    section.splitlines()[0]: found[0][1]
    for section in PAGE.split("\n## ")[1:]
    if (found := transcripts.blocks(section))
}
STACKS = {
    "A key is misspelt": ("check", 'requirement = ["fastapi"]'),
    "A requirement asks for another torch": ("check", 'requirements = ["torch==2.3.1"]'),
    "A secret is in the stack": ("check", 'env.DB_PASSWORD = "correct-horse"'),
    "An index cannot be reached": ("lock", 'pins.torch = "2.13.0"\npin_index.torch = "public"'),
    "No engine answers": ("build", ""),
    "The lock is stale": ("build --locked", 'requirements = ["soundfile"]'),
}
SERVERS = {
    "A module is missing": "import soundfile",
    "The server downloads as it starts": "import socket\nsocket.create_connection(('models.invalid', 443))",
    "The server writes outside /tmp": "open('/app/server.log', 'w')",
    "The server listens on loopback only": (
        "from http.server import *\nHTTPServer(('127.0.0.1', 8000), SimpleHTTPRequestHandler).serve_forever()"
    ),
}
SERVICE = """
files."/app/server.py" = "server.py"
serve = { default = true, command = ["python", "/app/server.py"], health = "/" }
"""


def is_as_shown(run, heading):
    print(run.stderr)
    return run.status != 0 and transcripts.lacking(SHOWN[heading], run.stderr) == []


def test_every_failure_that_it_shows_is_planted():
    assert SHOWN.keys() == STACKS.keys() | SERVERS.keys()


@pytest.mark.parametrize("heading", STACKS)
def test_a_failure_before_the_build(kiln, tmp_path, heading):
    command, text = STACKS[heading]
    toys.write(tmp_path / "service.toml", f'extends = "cpu"\n{text}')
    toys.write(tmp_path / "service.lock", (CHECKOUT / "images/cpu/torch.lock").read_text())
    site = toys.write(tmp_path / "kiln.toml", f'indexes.public = "http://{CLOSED}/simple"')
    env = {"KILN_CONFIG": site, "UV_HTTP_RETRIES": 0}
    assert is_as_shown(kiln(*command.split(), "service.toml", env=env), heading)


@pytest.mark.extended
@pytest.mark.parametrize("heading", SERVERS)
def test_a_failure_in_the_selftest(lab, toy_stack, slim_base, heading):
    stack = toy_stack(on_base(slim_base) + SERVICE, {"server.py": SERVERS[heading]})
    assert is_as_shown(lab("build", stack), heading)
