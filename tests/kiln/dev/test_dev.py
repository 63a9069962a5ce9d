"""`kiln dev` on a real engine, edited as a person would."""

import queue
import socket
import subprocess
import threading
import time
from functools import partial
from urllib.request import urlopen

import pytest

from kiln.formats.names import LABEL
from support.engines import engine_of
from support.fixtures.toy_stack import on_base, write_stack
from support.toys import wheel, write

pytestmark = pytest.mark.extended

SERVER = """
import http.server, os, sys
import heavy, mine, words
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/die":
            os._exit(3)
        self.send_response(200)
        self.end_headers()
        facts = words.WORD + mine.MARK, heavy.PID != os.getpid()
        facts += os.getuid(), os.access("/home/app", os.W_OK), os.getenv("MODE")
        self.wfile.write(" ".join(map(str, facts)).encode())
print("the key is", os.environ["KEY"])
http.server.ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""
TEST = """
import os, urllib.request
def test_word():
    assert urllib.request.urlopen(os.environ["KILN_SERVE_URL"]).read().startswith(b"{}")
"""
STACK = """
requirements = ["heavy"]
wheels = ["wheels"]
projects = ["mine"]
files."/app" = "app"
image = { user = "app", workdir = "/app" }

[serve]
default = true
command = ["python", "server.py", "{host}", "{port}"]
tests = ["test_word.py"]
test_secrets = ["KEY"]
"""


class Dev:
    def __init__(self, process, port):
        self.process, self.port, self.said, self._lines = process, port, "", queue.Queue()
        threading.Thread(
            target=lambda: [*map(self._lines.put, process.stdout), self._lines.put("")], daemon=True
        ).start()

    def outcome(self):
        """The next line that ends a round. `said` has all that came since the last."""
        self.said = ""
        while line := self._lines.get(timeout=900):
            self.said += line
            if line.startswith(("round ", "stopped by")):
                return line
        raise AssertionError(self.said)

    def answer(self, path=""):
        return urlopen(f"http://127.0.0.1:{self.port}/{path}", timeout=60).read().decode()


def save_by_renaming(path, text):
    write(path.parents[1] / "scratch~", text).replace(path)


def test_a_days_work(lab, toy_parent, slim_base, tmp_path):
    wheel(tmp_path / "wheels", "heavy", "1.0", {"heavy.py": "import os; PID = os.getpid()"})
    files = {"app/server.py": SERVER, "app/words.py": "WORD = (", "test_word.py": TEST.format("good")}
    files |= {
        "mine/pyproject.toml": '[project]\nname = "mine"\nversion = "1"',
        "mine/src/mine/__init__.py": "MARK = ''",
    }
    stack, words = write_stack(tmp_path, toy_parent, on_base(slim_base) + STACK, files), tmp_path / "app/words.py"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--network=host", f"--publish=127.0.0.1:{port}:8000"]
    with lab.using(KEY="hunter2-key").popen("dev", stack, *flags, stderr=subprocess.STDOUT) as process:
        try:
            dev = Dev(process, port)
            assert "failed" in dev.outcome() and "SyntaxError" in dev.said

            words.write_text("WORD = 'good1'")
            assert ": passed" in dev.outcome(), dev.said
            assert "  | the key is ***" in dev.said and "build" not in dev.said
            assert dev.answer() == "good1 False 10001 False None"

            for number in range(2, 10):  # of one size, within one second
                save_by_renaming(words, f"WORD = 'good{number}'")
            assert ": passed" in dev.outcome(), dev.said
            assert dev.answer() == "good9 True 10001 False None"

            write(tmp_path / "test_word.py", TEST.format("better"))
            assert ": failed" in dev.outcome() and "test_word" in dev.said
            words.write_text("WORD = 'better'")
            assert ": passed" in dev.outcome(), dev.said

            write(tmp_path / "mine/src/mine/__init__.py", "MARK = '!'")
            assert ": passed" in dev.outcome() and "build" not in dev.said, dev.said
            assert dev.answer().startswith("better! True")

            with pytest.raises(OSError):
                dev.answer("die")
            assert ": failed" in dev.outcome() and "status 3" in dev.said

            text = stack.read_text()
            stack.write_text(f"{text}[env")
            assert dev.outcome().startswith("stopped by")
            stack.write_text(f"{text}[env]\nMODE = 'new'")
            assert ": passed" in dev.outcome() and "self-test: done" not in dev.said, dev.said
            assert dev.answer() == "better! False 10001 False new"

            with engine_of(lab) as engine:
                listed = partial(engine.api.containers, all=True, filters={"label": f"{LABEL}.name={stack.stem}"})
                (running,) = listed()
                assert not engine.tagged_images(lambda tag: stack.stem in tag)
                assert not list(lab.home.glob(f"reports/{running['ImageID'][7:]}*"))
                process.kill()
                deadline = time.monotonic() + 120
                while listed():
                    assert time.monotonic() < deadline
                    time.sleep(0.2)
        finally:
            process.terminate()
