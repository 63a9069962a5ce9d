"""`kiln clean`."""

import io

import pytest

from kiln.engine import image_cache
from kiln.formats.lockfile import ModelFile, Package
from kiln.store import layout
from kiln.util import home
from support import small_images, toys
from support.engines import build_image, engine_of
from support.runner import bound_by_permissions

STORED = {"wheels": 1, "debs": 2, "model files": 3, "sources and other downloads": 4}
DOCKERFILE = "FROM {base}\nRUN mkdir -p {path}\nCOPY Dockerfile /\n"


def test_clean_removes_the_unlistable_folders_of_a_stopped_podman_build(kiln, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(kiln.home))
    left = toys.write(home.folder("podman", "scratch") / "buildah1/mnt/file", "")
    left.parent.chmod(0o100)
    bound_by_permissions(kiln)("clean", env={"KILN_ENGINE": "embedded", "DOCKER_HOST": None}).ok()
    assert not (kiln.home / "podman/scratch").exists()


@pytest.fixture
def used_home(kiln, monkeypatch):
    """A runner with no engine, whose store has a file of each kind. A build context links to the wheel."""
    monkeypatch.setenv("KILN_HOME", str(kiln.home))
    for size, file in enumerate(["a.whl", "b.deb", ModelFile.file, "c.tar.gz"], 1):
        toys.write(layout.path_of(str(size) * 64, file), "x" * size)
    (home.folder("contexts") / "a.whl").hardlink_to(layout.path_of("1" * 64, "a.whl"))
    toys.write(home.folder("logs") / "build.log", "x" * 10)
    return kiln.using(KILN_ENGINE="embedded", DOCKER_HOST=None)


def test_clean_keeps_the_store_and_lists_it_by_kind(used_home):
    cleaned = used_home.json("clean").ok().json
    assert (cleaned["freed"], cleaned["kept"]) == ({"logs": 10}, STORED)
    assert len([*layout.root().glob("*/*")]) == len(STORED)
    assert "model files" in used_home("clean").ok().stdout


def test_clean_frees_the_store_when_asked(used_home):
    cleaned = used_home.json("clean", "--store").ok().json
    assert (cleaned["freed"], cleaned["kept"], cleaned["bytes"]) == ({"logs": 10, **STORED}, {}, 20)
    assert not [*layout.root().glob("*/*")]


def test_clean_frees_only_what_this_home_made_and_no_tag_needs(own_docker, monkeypatch):
    _, kiln = own_docker
    monkeypatch.setenv("KILN_HOME", str(kiln.home))
    with engine_of(kiln) as engine:

        def image(name, tag=None, parent="scratch", *, ours=True):
            dockerfile = f"FROM {parent}\nCOPY Dockerfile /{name}\n".encode()
            (*_, last) = engine.api.build(fileobj=io.BytesIO(dockerfile), tag=tag, rm=True, decode=True)
            made = engine.require_image(tag or last["stream"].split()[-1])
            wheel = Package(name, "1", f"{name}.whl", name.encode().hex().ljust(64, "0"), "public")
            if ours:
                toys.write(layout.path_of(wheel.sha256, wheel.file), "wheel")
                image_cache.record(engine, made, blobs=[wheel.sha256])
            return made.id

        kept = [
            image("os", "kiln-cache/os:used"),
            image("tagged", "kiln/cpu:mine", "kiln-cache/os:used"),
            image("users", "users/app:1", ours=False),
            image("users_dangling", ours=False),
            image("other_homes", "kiln-cache/os:other", ours=False),
        ]
        garbage = [image("old_os", "kiln-cache/os:unused"), image("failed", parent="kiln-cache/os:used")]
        notes = [toys.write(kiln.home / name, "the user's") for name in ("notes", "logs/notes", "store/notes")]
        scratch = toys.write(home.folder("contexts") / "old", "")

        assert len(kiln.json("clean", "--dry-run").ok().json["images"]) == 2
        assert all(map(engine.image, garbage))
        kiln("clean", "--store").ok()
        assert all(map(engine.image, kept))
        assert not any(map(engine.image, garbage))
    assert sorted(path.name for path in layout.root().glob("*/*")) == ["os.whl", "tagged.whl"]
    assert all(note.exists() for note in notes)
    assert not scratch.exists()


def test_clean_takes_our_build_steps_with_the_copy_on_top_and_nobody_elses(own_docker, tmp_path):
    _, kiln = own_docker
    with engine_of(kiln) as engine:
        base = small_images.shell(engine, "localhost/toy:1")

        def built(name, path):
            """The ids of the records that BuildKit keeps of this build."""
            before = records()
            folder = toys.write(tmp_path / name / "Dockerfile", DOCKERFILE.format(base=base, path=path)).parent
            build_image(kiln, folder, f"localhost/{name}:1")
            return records() - before

        def records():
            steps = [each for each in engine.api.df()["BuildCache"] or [] if each["Type"] == "regular"]
            return {each["ID"] for each in steps if not each["Description"].startswith("pulled")}

        tagged, untagged, theirs = built("tagged", "/opt/kiln/a"), built("ours", "/opt/kiln/b"), built("theirs", "/srv")
        for name in ("ours", "theirs"):
            engine.remove_image(f"localhost/{name}:1")
        assert len(untagged) == len(theirs) == 2
        kiln("clean").ok()
        assert records() == tagged | theirs
