"""Locked debs that their archive has dropped."""

import hashlib

import pytest

from kiln.formats.lockfile import Deb
from kiln.site.config import Site
from kiln.site.schema import SiteFile
from kiln.store import debs, layout
from kiln.util.errors import Refused
from support import toys
from support.index import Index
from support.snapshots import Snapshots

FILE, DATE = "tool_1.2+u3_amd64.deb", "2026-03-01"
ARCHIVES = ["debian", "debian-security", "http://origin.invalid/ubuntu", "http://origin.invalid/ubuntu-ports"]


@pytest.fixture
def snapshots(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    with Snapshots(tmp_path / "snapshots") as service:
        toys.write(service.folder / FILE, "locked")
        toys.write(service.folder / FILE.replace("amd64", "arm64"), "another architecture's")
        yield service


@pytest.fixture
def live(tmp_path):
    with Index(tmp_path / "live") as archive:
        yield archive


@pytest.fixture
def fetch(snapshots, live):
    def fetch(archive):
        deb = Deb("tool", "1:1.2+u3", "tool", archive, f"pool/t/{FILE}", hashlib.sha256(b"locked").hexdigest())
        mirrors = dict.fromkeys(("debian", "debian-security", "http://origin.invalid"), f"http://{live.address}")
        debs.fetch([deb], Site(SiteFile(apt=mirrors | snapshots.mirrors)), date=DATE)
        return layout.path_of(deb.sha256, deb.file).read_text()

    return fetch


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_dropped_deb_comes_from_the_snapshot_of_the_locks_day(fetch, snapshots, archive):
    assert fetch(archive) == "locked"
    ((path, _),) = snapshots.requests
    assert path.endswith(f"/20260301T235959Z/pool/t/{FILE}")


@pytest.mark.parametrize("archive", ARCHIVES)
def test_one_that_was_dropped_before_the_locks_day_is_found_by_name(fetch, snapshots, archive):
    snapshots.dated = False
    assert fetch(archive) == "locked"


def test_no_snapshot_is_asked_for_what_the_archive_has(fetch, snapshots, live):
    toys.write(live.folder / "pool/t" / FILE, "locked")
    assert (fetch("debian"), snapshots.requests) == ("locked", [])


def test_other_bytes_in_a_snapshot_are_refused_and_not_kept(fetch, snapshots):
    toys.write(snapshots.folder / FILE, "forged")
    with pytest.raises(Refused, match="was expected"):
        fetch("debian")
    assert not list(layout.root().rglob("*.deb"))


def test_no_snapshot_is_told_of_another_publishers_deb(fetch, snapshots):
    with pytest.raises(debs.Dropped, match="no snapshot service has it"):
        fetch("http://origin.invalid/deadsnakes/ppa/ubuntu")
    assert snapshots.requests == []


@pytest.mark.parametrize("archive", ["debian", "http://origin.invalid/ubuntu"])
def test_a_snapshot_service_that_refuses_is_named_with_the_way_on(fetch, snapshots, archive):
    snapshots.faults = {"/": [403, 403]}
    with pytest.raises(debs.Dropped, match="HTTP 403") as caught:
        fetch(archive)
    assert "--upgrade-package tool" in caught.value.findings[0].fix


def test_a_site_that_names_no_snapshot_service_for_debian_is_told_to(snapshots, live):
    deb = Deb("tool", "1.2+u3", "tool", "debian", f"pool/t/{FILE}", hashlib.sha256(b"locked").hexdigest())
    with pytest.raises(debs.Dropped, match=r"set `debian-snapshot` under \[apt\]"):
        debs.fetch([deb], Site(SiteFile(apt={"debian": f"http://{live.address}"})), date=DATE)
