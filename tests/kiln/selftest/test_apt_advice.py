"""From a missing library to its package, by a Contents index on loopback."""

import gzip

import pytest

from kiln.formats.reports import Report
from kiln.selftest import apt_advice
from kiln.util import progress
from support.index import Index
from support.small_images import engine_of, labels
from support.toys import write

pytestmark = pytest.mark.slow

CONTENTS = """\
usr/lib/x86_64-linux-gnu/libGL.so                       libdevel/libgl-dev
usr/lib/x86_64-linux-gnu/libGL.so.1                     libs/libgl1
usr/lib/x86_64-linux-gnu/libjack.so.0                   universe/libs/libjack-jackd2-0,universe/libs/libjack0
lib/x86_64-linux-gnu/libsound.so.2.0.0                  libs/libsound2t64
usr/lib/x86_64-linux-gnu/openblas-pthread/libopenblas.so.0 libs/libopenblas0-pthread
usr/lib/x86_64-linux-gnu/game/libprivate.so.1           games/game
usr/lib/x86_64-linux-gnu/libodd.so.1                    libs/a"]\\nb
"""
UBUNTU = 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\n'


@pytest.fixture
def mirror(tmp_path):
    for path in ("ubuntu/dists/noble/Contents-amd64.gz", "ubuntu-ports/dists/noble/Contents-arm64.gz"):
        write(tmp_path / "mirror" / path, gzip.compress(CONTENTS.encode()))
    with Index(tmp_path / "mirror") as index:
        yield index


@pytest.fixture
def advise(shelf, mirror, tmp_path, monkeypatch):
    monkeypatch.setattr("kiln.site.apt.HOST_SOURCES", tmp_path)
    monkeypatch.setattr(progress, "reported", [])
    archives = {name: f"http://{mirror.address}/{name}" for name in ("ubuntu", "ubuntu-ports")}
    sources = "".join(f"deb {url}/ noble main\n" for url in archives.values())

    def advise(*libraries, site=archives, ours=True, release=UBUNTU, outcome="failed", offline=False):
        files = {"/usr/lib/os-release": release, "/etc/apt/sources.list": sources}
        name = shelf.shell(*(labels("cpu", "generic") if ours else []), files=files)
        config = write(tmp_path / "kiln.toml", "[apt]\n" + "".join(f'"{key}" = "{url}"\n' for key, url in site.items()))
        check = {"id": "host.import[a]", "tier": "host", "outcome": outcome, "missing_libraries": list(libraries)}
        check |= {"detail": "OSError\nFix: install it\nTo waive it", "fix": "install it"}
        report = Report.of({"format": 1, "verdict": "failed", "checks": [check]})
        with engine_of(shelf.runner.using(KILN_CONFIG=config, KILN_HOME=tmp_path / "home")) as engine:
            engine.site.offline = offline
            return apt_advice.add_to(report, engine, engine.require_image(name)).document["checks"][0]

    return advise


def test_the_index_is_fetched_once_and_only_for_a_failure(advise, mirror):
    assert "apt" not in advise("libGL.so.1", outcome="warned") and mirror.requests == []

    check = advise("libGL.so.1", "libjack.so.0", "libsound.so.*", "libopenblas.so.0", "libnone.so.1")
    assert check["apt"] == ["libgl1", "libjack0", "libopenblas0-pthread", "libsound2t64"]
    assert check["detail"].splitlines()[2:] == [
        "Fix: on Ubuntu noble, add to the stack:",
        '    apt = ["libgl1", "libjack0", "libopenblas0-pthread", "libsound2t64"]',
        "To waive it",
    ]
    assert "no package of Ubuntu noble has libprivate.so.1" in advise("libprivate.so.1", "libodd.so.1")["detail"]
    assert advise("libGL.so", offline=True)["apt"] == ["libgl-dev"]
    assert len(mirror.requests) == 1


def test_with_no_mirror_only_an_image_of_ours_names_the_archive(advise, mirror):
    assert "apt-file search libGL.so.1" in advise("libGL.so.1", site={}, ours=False)["detail"]
    assert mirror.requests == []
    assert advise("libGL.so.1", site={})["apt"] == ["libgl1"]


def test_a_mirror_of_the_images_address_is_used(advise, mirror):
    (mirror.folder / "moved").symlink_to(".")
    assert advise("libGL.so.1", site={f"http://{mirror.address}": f"http://{mirror.address}/moved"})["apt"]
    assert mirror.requests[0][0].startswith("/moved/ubuntu")


@pytest.mark.parametrize("trouble", ["offline", "absent", "not gzip", "another system"])
def test_without_the_index_the_failure_stands_with_plain_advice(advise, mirror, trouble):
    for path in mirror.folder.rglob("*.gz"):
        path.unlink() if trouble == "absent" else path.write_text("<html>")
    release = "ID=openEuler\n" if trouble == "another system" else UBUNTU
    check = advise("libGL.so.1", offline=trouble == "offline", release=release)
    assert check["outcome"] == "failed" and "libGL.so.1" in check["fix"] and mirror.address not in str(check)
    assert [finding.rule for finding in progress.reported] == ["apt.contents"]
