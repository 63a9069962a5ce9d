import errno
import hashlib
import os
import signal

import pytest

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.store import layout, locked, wheels
from kiln.store.indexes import Indexes
from kiln.util.errors import Refused, Unavailable
from support import signals, toys


@pytest.fixture
def big(in_process):
    path = toys.wheel(in_process.public.folder, "big", "1.0", {"big.bin": os.urandom(1_000_000)})
    return Package("big", "1.0", path.name, hashlib.sha256(path.read_bytes()).hexdigest(), "public")


def fetch(package, *, offline=False):
    sources = Indexes(load("cpu"), Site.load(offline=offline))
    locked.fetch([package], sources)
    return hashlib.sha256(layout.path_of(package.sha256, package.file).read_bytes()).hexdigest()


def test_a_busy_index_is_retried_and_a_cut_download_resumed(in_process, big):
    in_process.public.faults = {"/simple/big/": [503], ".whl": [503, "cut", "cut"]}
    assert fetch(big) == big.sha256
    ranges = [header for _, header in in_process.public.downloads()]
    assert ranges[:2] == [None, None]
    assert 0 < int(ranges[2][6:-1]) < int(ranges[3][6:-1])


def test_other_bytes_are_refused_by_hash_and_not_kept(in_process, big):
    in_process.public.faults = {".whl": ["swap"]}
    with pytest.raises(Refused, match=big.sha256):
        fetch(big)
    assert not list(layout.root().rglob("*.whl"))
    assert fetch(big) == big.sha256


@pytest.fixture
def bucket(in_process, monkeypatch):
    """pip's extra index, which says 403 of every project, as PyTorch's does of those that it lacks."""
    in_process.configure(public=None, pytorch_cpu=in_process.public.url)
    in_process.vendor.faults = {"/simple/": [403] * 99}
    settings = {"PIP_EXTRA_INDEX_URL": in_process.vendor.url, "PIP_INDEX_URL": in_process.public.url}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return settings


def test_an_extra_index_that_says_403_is_passed_over(bucket, big):
    assert fetch(big) == big.sha256


@pytest.mark.slow
def test_a_lock_passes_it_over_too(in_process, bucket, big):
    in_process.lock('requirements = ["big"]', env=bucket).ok()
    assert in_process.locked["big"].sha256 == big.sha256


def test_the_403_is_reported_if_no_index_has_the_project(in_process, bucket, big):
    (in_process.public.folder / big.file).unlink()
    with pytest.raises(Unavailable, match="HTTP 403"):
        fetch(big)


def test_an_extra_index_with_a_namesake_does_not_hide_the_locked_file(in_process, big, monkeypatch):
    toys.wheel(in_process.vendor.folder, "big", "1.0")
    in_process.configure(public=None)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", in_process.vendor.url)
    monkeypatch.setenv("PIP_INDEX_URL", in_process.public.url)
    assert fetch(big) == big.sha256


def test_a_file_that_the_index_cannot_deliver_is_named(in_process, big):
    in_process.public.faults = {".whl": [403]}
    with pytest.raises(Unavailable, match=r"big-1\.0.*HTTP 403"):
        fetch(big)


def test_a_damaged_file_in_the_store_is_fetched_again(in_process, big):
    fetch(big)
    fetch(big)
    assert len(in_process.public.downloads()) == 1
    layout.path_of(big.sha256, big.file).write_bytes(b"rot")
    assert fetch(big) == big.sha256


def test_a_damaged_partial_download_is_started_over(in_process, big):
    toys.write(in_process.kiln.home / "partial" / big.sha256, b"rot")
    assert fetch(big) == big.sha256


def test_offline_lists_what_a_cold_store_lacks_and_is_content_with_a_warm_one(in_process, big):
    with pytest.raises(Unavailable, match=big.file):
        fetch(big, offline=True)
    assert in_process.public.requests == []
    fetch(big)
    in_process.public.stop()
    assert fetch(big, offline=True) == big.sha256


def test_a_local_folder_comes_before_the_index_unless_its_file_is_only_a_namesake(in_process, big):
    toys.wheel(in_process.folder / "links", "big", "1.0")
    in_process.configure('wheels = ["links"]')
    assert fetch(big) == big.sha256

    layout.path_of(big.sha256, big.file).unlink()
    in_process.public.stop()
    in_process.configure('wheels = ["links", "public"]')
    assert fetch(big) == big.sha256


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_kill_during_a_download_leaves_no_lock_and_the_next_run_resumes(world, number):
    toys.wheel(world.vendor.folder, "torch", "2.13.1", {"torch.bin": os.urandom(1_000_000)})
    world.vendor.faults = {".whl": ["stall"]}
    with world.kiln.popen("lock", world.stack()) as process:
        assert world.vendor.stalled.wait(60)
        while not any(path.stat().st_size for path in world.kiln.home.glob("partial/*")):
            assert process.poll() is None
        process.send_signal(number)
        _, stderr = process.communicate(timeout=30)
    if number == signal.SIGINT:
        assert (process.returncode, "interrupted" in stderr, "Traceback" in stderr) == (130, True, False)
    assert not (world.folder / "toy.lock").exists()
    world.lock().ok()
    assert world.vendor.downloads()[-1][1] is not None


@pytest.mark.slow
def test_a_signal_that_does_not_wake_the_main_thread_still_interrupts(world):
    toys.wheel(world.vendor.folder, "torch", "2.13.1", {"torch.bin": os.urandom(1_000_000)})
    world.vendor.faults = {".whl": ["stall"]}
    with world.kiln.popen("lock", world.stack()) as process:
        assert world.vendor.stalled.wait(60)
        signals.send_past_main_thread(process, signal.SIGTERM)
        assert world.kiln.finish(process, timeout=20).status == 130


@pytest.mark.slow
def test_a_full_disk_is_explained_and_the_next_run_succeeds(world, small_disk):
    toys.wheel(world.vendor.folder, "torch", "2.13.1", {"torch.bin": os.urandom(3_000_000)})
    filler = toys.write(small_disk / "filler", bytes(6_000_000))
    run = world.lock(env={"KILN_HOME": small_disk})
    assert (run.status, run.rules) == (3, ["disk.full"])
    assert os.strerror(errno.ENOSPC) in run.stderr
    assert not (world.folder / "toy.lock").exists()
    filler.unlink()
    world.lock(env={"KILN_HOME": small_disk}).ok()


def test_two_owners_of_one_file_are_refused_unless_equal_or_declared(tmp_path):
    def owners(first, second):
        return {
            "under": toys.wheel(tmp_path, "under", "1", {"shared/x.py": first}),
            "over": toys.wheel(tmp_path, "over", "1", {"over-1.data/purelib/shared/x.py": second}),
        }

    wheels.check_ownership(owners("same", "same"), {})
    wheels.check_ownership(owners("one", "two"), {"over": "under"})
    with pytest.raises(Refused, match=r"under and over both own shared/x\.py"):
        wheels.check_ownership(owners("one", "two"), {})


@pytest.mark.parametrize("path", ["../x.py", "/etc/x", "a/../../x", "a\\..\\..\\x"])
def test_a_wheel_with_a_path_that_leaves_its_folder_is_refused(tmp_path, path):
    wheels.check_ownership({"fine": toys.wheel(tmp_path, "fine", "1", {"a..b/c.py": ""})}, {})
    with pytest.raises(Refused, match="leaves its folder"):
        wheels.check_ownership({"bad": toys.wheel(tmp_path, "bad", "1", {path: ""})}, {})


def test_a_wheel_that_is_no_archive_is_refused(tmp_path):
    with pytest.raises(Refused, match="not a zip"):
        wheels.check_ownership({"bad": toys.write(tmp_path / "bad-1-py3-none-any.whl", "<html>")}, {})
