"""Follows a page of the manual as a reader would, and compares what it shows with what happens."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path


def blocks(text):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def lacking(shown, said):
    """The shown lines that were not said. `...` stands for any text, and a number or hash for any other."""

    def pattern(line):
        parts = (re.split(r"\b[0-9a-f]{12,}\b|\d+", part) for part in " ".join(line.split()).split("..."))
        return ".*".join("[0-9a-f]+".join(map(re.escape, part)) for part in parts)

    return [line for line in shown.splitlines() if not re.search(pattern(line), " ".join(said.split()))]


def follow(text, env, folder):
    """Returns the shown lines that did not appear.

    A block that starts with `# NAME` is written to that file. In a console block, each `$` line is run, and must fail
    just if an error is shown. `kiln dev` runs on, and lines with no command above them are its own, up to a `^C`.
    """
    env = env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    missed, running = [], None
    with ExitStack() as cleanup:
        for number, (language, block) in enumerate(blocks(text)):
            if name := re.match(r"# (\S+)\n", block):
                (folder / name[1]).write_text(block.removeprefix(name[0]))
            steps = re.findall(r"(?:^\$ (.*)\n)?((?:(?!\$ ).*\n)*)", block, re.MULTILINE)[:-1]
            for step, (command, shown) in enumerate(steps if language == "console" else []):
                shown, interrupt, _ = shown.partition("^C\n")
                started = _Command(command, env, folder, f"{number}-{step}", cleanup) if command else running
                if started.command.startswith("kiln dev") and not interrupt:
                    (running := started).wait_for(shown)
                else:
                    started.finish(shown, interrupt=bool(interrupt))
                missed += lacking(shown, started.said)
    return missed


class _Command:
    def __init__(self, command, env, folder, name, cleanup):
        self.command, self._log = command, folder.with_name(f"{name}.log")
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(["bash", "-c", command], env=env, cwd=folder, **pipes)
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.terminate)

    @property
    def said(self):
        return self._log.read_text()

    def wait_for(self, shown):
        """Until its last line has appeared."""
        deadline, last = time.monotonic() + 900, shown.splitlines()[-1]
        while last.partition(":")[0] + ":" not in self.said:
            assert self._process.poll() is None and time.monotonic() < deadline, self.said
            time.sleep(0.2)

    def finish(self, shown, *, interrupt):
        if interrupt:
            self.wait_for(shown)
            os.kill(self._process.pid, signal.SIGINT)
        status = self._process.wait(3600)
        print(f"$ {self.command}\n{self.said}")
        assert bool(status) == ("error: " in shown), self.said
