import subprocess
import sys
import time
from pathlib import Path

from kiln.util import processes

HOLDER = """
from kiln.util import processes
with processes.private_folder("kiln-test-") as folder:
    (folder / "secret").write_text("hunter2")
    print(folder, flush=True)
    input()
"""


def test_a_private_folder_is_gone_when_its_block_ends():
    with processes.private_folder("kiln-test-") as folder:
        (folder / "secret").write_text("hunter2")
        assert folder.stat().st_mode & 0o777 == 0o700
    assert not folder.exists()


def test_a_private_folder_goes_even_if_its_process_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], text=True, **pipes) as holder:
        folder = Path(holder.stdout.readline().strip())
        assert (folder / "secret").exists()
        holder.kill()
    deadline = time.monotonic() + 60
    while folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
