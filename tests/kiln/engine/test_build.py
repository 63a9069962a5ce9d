"""Builds that fail, on an engine that dies or fills its disk."""

import os
import signal
import subprocess

import pytest
from msgspec.structs import replace

from kiln.engine import build
from kiln.engine.base import BuildRequest
from kiln.formats import lockfile
from kiln.formats.lockfile import Deb, Lock, Os
from kiln.lock.update import LockOptions, update
from kiln.stack.load import load
from kiln.store import download
from kiln.util import platforms
from support import dockerd, small_images, toys
from support.engines import build_os_stage, session_of


def stack_whose_apt(script, kiln, toy_stack):
    """A stack on a toy base, in which installing the debs runs this script. Its lock has one toy deb."""
    files = {"/etc/os-release": "ID=toy", "/etc/passwd": "root:x:0:0::/:", "/etc/group": "root:x:0:", "/tmp/.keep": ""}
    files["/bin/xargs"] = f"#!/bin/sh\n{script}"
    files |= {f"/bin/{name}": "#!/bin/sh\n" for name in ("date", "find", "sort")}
    with session_of(kiln) as session:
        stack = toy_stack(f'base = "{small_images.shell(session.engine(), "localhost/toy:1", files=files)}"')
        target = update(loaded := load(str(stack)), session, LockOptions(with_debs=False))
        deb = download.keep(toys.write(stack.with_name("toy.deb"), "toy"), "toy.deb")
    system = Os(loaded.base.apt, "2026-01-01", [Deb("toy", "1", "toy", "toy", "toy.deb", deb.parent.name)])
    lockfile.write(stack.with_suffix(".lock"), Lock(lockfile.FORMAT, [replace(target, os=system)]))
    return stack


def test_an_engine_that_dies_is_named_and_the_next_run_goes_on(own_docker, toy_stack):
    folder, kiln = own_docker
    stack = stack_whose_apt("sleep 1", kiln, toy_stack)
    with kiln.popen("build", stack, "--json", "--verbose") as process:
        kiln.read_until(process, "installing the locked debs")
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
        run = kiln.finish(process)
    assert (run.status, run.rules) == (3, ["engine.lost"])

    (folder / "pid").unlink()
    dockerd.remove_tree(folder / "exec")
    dockerd.start(folder)
    assert build_os_stage(kiln, stack)


def test_an_engine_with_a_full_disk_is_explained_and_the_next_run_goes_on(own_docker, toy_stack):
    folder, kiln = own_docker
    dockerd.stop(folder)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder / "data"], check=True)
    dockerd.start(folder)
    stack = stack_whose_apt("head -c 40M /dev/zero > /packages", kiln, toy_stack)
    run = kiln.json("build", stack)
    assert (run.status, run.rules, run.json["tags"]) == (3, ["disk.full"], [])
    assert "kiln clean" in run.stderr

    subprocess.run(["mount", "-o", "remount,size=2g", folder / "data"], check=True)
    assert build_os_stage(kiln, stack)


@pytest.mark.parametrize("said", ["Version '1' for 'tzdata' was not found", "Unable to locate package fmpeg"])
def test_a_deb_that_no_archive_has_is_named(tmp_path, said):
    error = build.failure(BuildRequest(tmp_path, platforms.native(), tmp_path / "log"), [f"#6 36.20 E: {said}"])
    assert (error.rule, str(error)) == ("apt.unknown", f"apt says: {said}")


@pytest.mark.parametrize(
    ("line", "rule", "status"),
    [
        ("#9 0.3 error: no such module", "build.failed", 1),
        ("ERROR: failed to solve: write /x: no space left on device", "disk.full", 3),
        ("#5 0.2 exec /bin/dash: exec format error", "platform.emulator", 3),
    ],
)
def test_a_failed_build_shows_its_last_lines_and_blames_the_right_party(tmp_path, line, rule, status):
    toys.write(tmp_path / "Dockerfile", "FROM scratch")
    error = build.failure(BuildRequest(tmp_path, platforms.native(), tmp_path / "log"), ["#1 DONE", line])
    assert (error.findings[0].rule, error.exit_status) == (rule, status)
    assert line in str(error)
