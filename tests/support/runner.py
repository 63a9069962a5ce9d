"""Runs `kiln` as a user does: a real process, with an environment that the test controls."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import forked

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".cache"
NO_ENGINE = "no-engine.sock"
_THIS_CHECKOUT = (sys.executable, "-m", "kiln.cli")
# A port that this process holds and does not listen on, so a source mapped here refuses at once.
_held = socket.socket()
_held.bind(("127.0.0.1", 0))
CLOSED = f"127.0.0.1:{_held.getsockname()[1]}"


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def rules(self):
        """The rules of the errors among the findings."""
        return [finding["rule"] for finding in self.json["findings"] if finding["severity"] == "error"]

    @property
    def notices(self):
        return [finding["rule"] for finding in self.json["findings"] if finding["severity"] != "error"]

    def ok(self):
        assert self.status == 0, f"exit {self.status}\n{self.stderr[-6000:]}"
        return self


@dataclass
class Kiln:
    env: dict
    cwd: Path
    program: tuple = _THIS_CHECKOUT

    @classmethod
    def at(cls, home, cwd, **env):
        ambient = {name: value for name, value in os.environ.items() if not name.startswith(("KILN_", "DOCKER_"))}
        own = {
            "KILN_HOME": str(home),
            "KILN_BASE": "bootstrap",
            "KILN_CONFIG": str(CHECKOUT / "tests/support/site.toml"),
        }
        return cls({**ambient, **own}, Path(cwd)).using(**env)

    @property
    def home(self):
        return Path(self.env["KILN_HOME"])

    def using(self, **env):
        """Another runner, with these variables set, or removed where the value is None."""
        merged = {name: str(value) for name, value in {**self.env, **env}.items() if value is not None}
        return Kiln(merged, self.cwd, self.program)

    def _words(self, args):
        """With no engine, a lock can only leave out the debs."""
        is_bare = args[:1] == ("lock",) and self.env.get("DOCKER_HOST", "").endswith(NO_ENGINE)
        return [*map(str, args[:1]), *["--no-debs"] * is_bare, *map(str, args[1:])]

    def popen(self, *args, env=None, cwd=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*self.program, *self._words(args)]
        return subprocess.Popen(command, env=self.using(**env or {}).env, cwd=cwd or self.cwd, **pipes | options)

    @staticmethod
    def finish(process, input=None, timeout=1800):
        with process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            finally:
                process.terminate()
        return Run(process.returncode, stdout, stderr)

    @staticmethod
    def read_until(process, words):
        """What a running kiln says on stderr, up to these words."""
        said = ""
        while words not in said:
            line = process.stderr.readline()
            assert line, f"it ended without saying {words!r}:\n{said}"
            said += line
        return said

    def __call__(self, *args, env=None, cwd=None, input=None, timeout=1800, **options):
        """Run it to its end: forked, unless the call needs a new interpreter or Popen's options."""
        whole_env = self.using(**env or {}).env
        if input is not None:
            options["stdin"] = subprocess.PIPE
        if options or self.program != _THIS_CHECKOUT or not forked.can_obey(whole_env):
            return self.finish(self.popen(*args, env=env, cwd=cwd, **options), input, timeout)
        return Run(*forked.run(self._words(args), whole_env, cwd or self.cwd, timeout))

    def json(self, verb, *args, **options):
        return self(verb, "--json", *args, **options)


def bound_by_permissions(kiln):
    """The same runner, which file permissions stop even as root."""
    dropping = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()
    return Kiln(kiln.env, kiln.cwd, (*dropping, *kiln.program))
