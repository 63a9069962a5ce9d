"""Files and models that are given by URL, and the query of a requirement's URL."""

import hashlib
import io
import re
import shutil
import tarfile

import pytest

from kiln.engine.session import open_session
from kiln.inputs import downloads, models
from kiln.stack.load import load
from kiln.util import archives, home
from kiln.util.errors import BadInput, Refused
from support import sources, toys
from support.index import Index
from support.toys import zipped


def tarred(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(b"x" * member.size) if member.isfile() else None)
    return buffer.getvalue()


@pytest.fixture
def served(tmp_path):
    with Index(tmp_path / "served", login="me:hunter2") as index:
        index.put = lambda name, data: (
            toys.write(index.folder / name, data) and f"http://me:hunter2@{index.address}/{name}"
        )
        yield index


@pytest.mark.slow
def test_a_url_is_locked_by_hash_and_stays_until_it_is_upgraded(world, served):
    top = (
        f'files."/data/a.txt" = "{served.put("a.txt", "one")}?token=hunter2"\nmodels.m = "{served.put("m.pt", "one")}"'
    )
    world.lock(top).ok()
    first = world.target
    assert {each.sha256 for each in first.artifacts() if each.url} == {hashlib.sha256(b"one").hexdigest()}
    assert first.models[0].location == "/models/m/m.pt" and "hunter2" not in (world.folder / "toy.lock").read_text()

    served.put("a.txt", "two"), served.put("m.pt", "two")
    world.lock(f'{top}\nconstraints = ["numpy<9"]').ok()
    assert (world.target.downloads, world.target.models) == (first.downloads, first.models)
    assert "/data/a.txt: " in world.lock(top, "", "-P", "/data/a.txt").ok().stderr
    assert world.target.downloads != first.downloads and world.target.models == first.models


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "key", "name"), [(downloads, "files", "/a"), (models, "models", "m")])
def test_a_host_that_lacks_the_locked_bytes_takes_no_others(in_process, served, kind, key, name):
    top = f'{key}."{name}" = "{served.put("a.txt", "one")}"'
    in_process.lock(top).ok()

    def fetch_into_an_empty_store():
        shutil.rmtree(home.folder("store"))
        with open_session() as session:
            kind.fetch(load(str(in_process.stack(top))), in_process.target, session)

    served.put("a.txt", "two")
    with pytest.raises(Refused, match=hashlib.sha256(b"one").hexdigest()) as refused:
        fetch_into_an_empty_store()
    assert "`kiln lock -P NAME`" in refused.value.findings[0].fix
    in_process.lock(top, "", "-P", name).ok()
    fetch_into_an_empty_store()


@pytest.mark.slow
def test_the_site_redirects_a_url_and_its_hash_still_holds(world, served):
    toys.write(world.folder / "mirror/a.txt", "one")
    world.configure('sources."https://files.invalid/" = "mirror/"')
    entry = 'files."/a" = {{ url = "https://files.invalid/a.txt", sha256 = "{}" }}'
    refused = world.lock(entry.format("0" * 64))
    assert refused.rules == ["fetch.hash"] and "correct the sha256" in refused.stderr
    world.lock(entry.format(hashlib.sha256(b"one").hexdigest().upper())).ok()
    assert world.target.downloads[0].url == "https://files.invalid/a.txt"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('models.m = { source = "team/a", path = "/opt/kiln/m" }', "/opt/kiln is not yours"),
        ('files."/opt/kiln/x" = "https://files.invalid/x"', "/opt/kiln is not yours"),
        (
            'files."/a" = "https://files.invalid/x"\nfiles."/a/" = { url = "https://files.invalid/x", unpack = true }',
            "two entries",
        ),
        ('files."/a" = "https://files.invalid/x"\nmodels.m = { source = "team/a", path = "/a" }', "both go to /a"),
        (
            'models.m = { source = "team/a", path = "/a" }\nmodels.n = { source = "team/b", path = "/a/b" }',
            "both go to /a",
        ),
        (
            'files."/models/m/x" = "https://files.invalid/x"\nmodels.m = { source = "team/a", bake = false }',
            "both go to",
        ),
        ('files."/a" = "ftp://files.invalid/x"', "not an http or https URL"),
        ('files."/a" = { url = "https://files.invalid/x", sha256 = "abc" }', "64 hexadecimal"),
        ('models.m = { source = "team/a", unpack = true }', "has no unpack"),
    ],
)
def test_a_mistake_is_named(kiln, tmp_path, text, said):
    run = kiln.json("check", toys.write(tmp_path / "mine.toml", f'extends = "cpu"\n{text}'))
    assert run.status == 2 and said in run.stderr


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (zipped({"../escape": ""}), "leaves its folder"),
        (zipped({"a\\..\\..\\escape": ""}), "leaves its folder"),
        (tarred(("/escape", {})), "leaves its folder"),
        (tarred(("link", {"type": tarfile.SYMTYPE, "linkname": "../.."})), "outside the destination"),
        (tarred(("device", {"type": tarfile.CHRTYPE})), "special file"),
        (tarred(("a", {"size": 600}), ("b", {"size": 100_000})), "more than the limit"),
        (b"<html>Sign in</html>", "not a usable archive"),
    ],
    ids=["dots", "backslashes", "absolute", "link", "device", "large", "page"],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, data, said):
    monkeypatch.setattr(archives, "_LEAST_ROOM", 1000)
    with pytest.raises(BadInput, match=said):
        archives.unpack_whole(toys.write(tmp_path / "in/archive", data), tmp_path / "in/out", "it")
    assert not list(tmp_path.rglob("escape"))


def test_an_archive_gives_its_programs_links_and_empty_folders(tmp_path):
    link, folder = {"type": tarfile.SYMTYPE, "linkname": "bin"}, {"type": tarfile.DIRTYPE, "mode": 0o700}
    data = tarred(("bin/tool", {"mode": 0o700}), ("private", {"mode": 0o600}), ("alias", link), ("empty", folder))
    found = archives.unpack_whole(toys.write(tmp_path / "archive", data), tmp_path / "out", "it")
    modes = {name: path.stat().st_mode & 0o777 for name, path in found.items()}
    assert modes == {"bin/tool": 0o755, "alias/tool": 0o755, "private": 0o644, "empty": 0o755}


@pytest.mark.slow
def test_the_query_of_a_requirement_counts_but_for_what_signs_it(world, served, tmp_path):
    toys.wheel(world.public.folder, "setuptools", "80.0")
    lock = world.folder / "toy.lock"

    releases = {each: sources.sdist(tmp_path / each, "lib", each).read_bytes() for each in ("1.0", "2.0")}

    def publish(version):
        return served.put("archive.tar.gz", releases[version])

    line = 'requirements = ["lib @ {}?sha={}&X-Amz-Signature={}"]'
    world.lock(line.format(url := publish("1.0"), "v1", "hunter2")).ok()
    assert "hunter2" not in lock.read_text()
    unrecorded = re.sub(r"query = .*\n", "", recorded := lock.read_text())
    assert unrecorded != recorded
    for text in (recorded, unrecorded):
        lock.write_text(text)
        publish("1.0")
        world.lock(line.format(url, "v1", "renewed"), "", "--locked").ok()
        publish("2.0")
        assert world.lock(line.format(url, "v2", "renewed"), "", "--locked").rules == ["lock.stale"]
        assert world.lock(line.format(url, "v2", "renewed")).ok().json["packages"]["lib"] == "2.0"
