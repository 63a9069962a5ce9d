"""HOME for a user who cannot write it. Mounts and a read-only root are in tests/kiln/selftest/test_gate.py."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from compat.builds import ROOT

from support.toy_image import PUBLIC_PYTHON
from support.toys import write

pytestmark = pytest.mark.skipif(os.geteuid() or not PUBLIC_PYTHON, reason="needs root, and a Python open to others")

UID = 2000
CACHE_SOMETHING = "os.makedirs(os.path.expanduser('~/.cache/tool'), exist_ok=True)"


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        root.chmod(0o755)
        shutil.copytree(ROOT / "src/kiln_compat", root / "kiln_compat")
        write(root / "home/.cache/models/weights", "baked")
        write(root / "home/.netrc", "login")
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        yield root


def home_after(root, program="", **env):
    given = {"HOME": root / "home", "TMPDIR": root / "tmp", "PYTHONPATH": root, **env}
    command = [PUBLIC_PYTHON, "-c", f"import os, kiln_compat\n{program}\nprint(os.path.expanduser('~'))"]
    env = {name: str(value) for name, value in given.items() if value is not None}
    done = subprocess.run(command, env=env, user=UID, cwd="/", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return Path(done.stdout.strip())


def test_a_home_that_cannot_be_written_gets_a_spare_that_holds_the_same(root):
    spare = home_after(root, CACHE_SOMETHING)
    assert spare == root / f"tmp/kiln-home-{UID}" == home_after(root, CACHE_SOMETHING)
    assert [(spare / name).read_text() for name in (".cache/models/weights", ".netrc")] == ["baked", "login"]
    assert spare.stat().st_mode & 0o077 == 0


def test_caches_and_logs_that_the_home_already_has_can_be_written(root):
    """torchada appends to a lock file at each import, and vllm-ascend makes a folder for its log."""
    built = root / "home/.cache/torch_extensions/ops"
    os.utime(write(built / ".torchada.flock", ""), (0, 1000))
    write(built / "large.o", "x" * 2**20)
    write(built / "private", "root's").chmod(0o600)
    (root / "home/ascend/log").mkdir(parents=True)
    program = "os.chdir(os.environ['HOME']); os.mkdir('ascend/log/vllm_ascend')\n"
    program += "open('.cache/torch_extensions/ops/.torchada.flock', 'a').close()"
    copy = home_after(root, program) / built.relative_to(root / "home")
    assert (copy / ".torchada.flock").stat().st_mtime == 1000
    assert (copy / "large.o").readlink() == built / "large.o"
    assert not (copy / "private").exists()


@pytest.mark.parametrize("home", [None, "/", "/nonexistent"])
def test_with_no_home_at_all(root, home):
    assert home_after(root, CACHE_SOMETHING, HOME=home).parent == root / "tmp"


@pytest.mark.parametrize("writable", ["home", "home/.cache", "home/.config"])
def test_a_home_that_works_stays(root, writable):
    (root / writable).mkdir(exist_ok=True)
    os.chown(root / writable, UID, 0)
    assert home_after(root) == root / "home"
    assert not any((root / "tmp").iterdir())


def test_a_home_that_can_be_made_stays(root):
    assert home_after(root, CACHE_SOMETHING, HOME=root / "tmp/new") == root / "tmp/new"


def test_switches(root):
    assert home_after(root, KILN_COMPAT="-writable_home") == root / "home"
    os.chown(root / "home/.cache", UID, 0)
    assert home_after(root, KILN_COMPAT="+writable_home").parent == root / "tmp"


def test_nothing_changes_with_no_writable_folder_or_with_a_spare_of_another_user(root):
    assert home_after(root, TMPDIR=root / "home") == root / "home"
    (root / f"tmp/kiln-home-{UID}").mkdir()
    (root / f"tmp/kiln-home-{UID}").chmod(0o777)
    assert home_after(root) == root / "home"
