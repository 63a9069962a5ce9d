import subprocess

import pytest

from kiln.build import matrix, remote
from kiln.dockerfile import context
from kiln.engine.remote_builder import Builder, Cache
from kiln.export import bake
from kiln.site.config import Site
from kiln.site.schema import SiteFile
from kiln.stack import vendor as vendors
from kiln.util import platforms
from kiln.util.errors import BadInput
from support import shipping, toys
from support.engines import build_untested, engine_of, session_of
from support.fixtures.toy_stack import on_base
from support.runner import CLOSED

pytestmark = pytest.mark.extended

AMD64 = platforms.parse("amd64")


@pytest.fixture
def user(pusher, far_builder):
    return pusher.using(PATH=shipping.path_with("oras", "docker-buildx"), **far_builder)


@pytest.mark.slow
def test_an_isolated_builder_takes_the_os_stage_by_digest_and_its_cache_from_the_registry(
    user, node, images, plain, small_stack, capsys
):
    def build(cache):
        with engine_of(node) as far:  # as a new builder would be
            for each in far.api.images():
                if plain.host in " ".join([*(each["RepoTags"] or []), *(each["RepoDigests"] or [])]):
                    far.api.remove_image(each["Id"], force=True)
            far.api.prune_builds(all=True)
        with session_of(user) as session:
            staging = remote.staging(f"{plain.host}/kiln", session.site)
            builder = remote.RemoteBuilder(Builder.named("far", session.site), staging, cache)
            image = build_untested(session, small_stack, locked=True, builder=builder)
        images.made.append(image.id)
        return image, (user.home / "logs" / f"{context.name_of(small_stack)}.log").read_text()

    first, log = build(Cache(write=f"{plain.host}/kiln/cache"))
    os_tag, untested = plain.tags("kiln/staging")
    assert f"FROM {plain.host}/kiln/staging@{plain.digest('kiln/staging', os_tag)}" in log
    assert (first.tags, untested[:9]) == ([], "untested-")
    assert plain.tags("kiln/cpu") == []
    assert user.json("test", first.id).ok().json["verdict"] == "verified"
    assert "CACHED" not in log.rpartition("COPY record")[2]

    capsys.readouterr()
    second, log = build(Cache(read=f"{plain.host}/kiln/cache"))
    assert "OS stage: " in capsys.readouterr().err
    assert second.layers == first.layers
    assert "CACHED" in log.rpartition("COPY record")[2]


@pytest.mark.slow
def test_bake_builds_an_exported_folder_on_another_machine(user, node, images, plain, small_stack, tmp_path):
    with session_of(user) as session:
        staging = remote.staging(f"{plain.host}/kiln", session.site)
        (target,) = bake.export([small_stack], session, tmp_path / "out", staging, locked=True).values()
    folder = (tmp_path / "out").rename(tmp_path / "carried")
    environment = node.env | {"BUILDX_CONFIG": str(tmp_path / "buildx")}
    subprocess.run([shipping.helper("docker-buildx"), "bake", "--load"], cwd=folder, env=environment, check=True)
    with engine_of(node) as engine:
        image = engine.image(target["tags"][0])
    assert node("run", image.id, "--", "python", "-c", f"import torch, {images.name}").status == 0
    assert "SOURCE_DATE_EPOCH" in target["args"]
    assert image.tags[0].startswith("kiln-untested/cpu:")


@pytest.mark.slow
def test_an_export_for_bake_passes_on_the_rules_warnings(lab, slim_base, toy_stack, tmp_path):
    stack = toy_stack(f'{on_base(slim_base)}waive."cpu.no-such-rule" = "misspelt"')
    assert "[stack.waiver]" in lab("export", "bake", stack, "-o", tmp_path / "out").ok().stderr


def test_bake_refuses_a_stack_that_it_would_leave_cold(kiln, toy_stack, tmp_path):
    run = kiln.json("export", "bake", toy_stack('warm.command = ["true"]'), "-o", tmp_path / "out")
    assert run.rules == ["usage"] and "[warm]" in run.stderr


def test_a_builder_that_can_keeps_every_stage_in_the_cache():
    site = Site(SiteFile(insecure_registries=["lab.test"]))
    words = Builder("b", "docker-container", site).outputs("hub.test/s:t", Cache("type=gha", "lab.test/c:t"))
    assert words == [
        "--cache-from=type=gha",
        "--cache-to=type=registry,ref=lab.test/c:t,mode=max,registry.insecure=true",
        "--tag=hub.test/s:t",
        "--output=type=image,push=true,oci-mediatypes=false",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["cpu", "--cache-to", "a.test/b"], "usage"),
        (["cpu", "--builder", "far"], "registry.unset"),
        (["cpu", "--builder", "far", "--registry", CLOSED, "--cache-to", "a.test/b:tag"], "usage"),
        (["cpu", "--builder", "far", "--registry", CLOSED], "builder.unknown"),
        ([], "usage"),
    ],
)
def test_mistakes_are_found_before_anything_is_built(kiln, tmp_path, words, rule):
    run = kiln.json("build", *words, env={"PATH": shipping.path_with("docker-buildx"), "DOCKER_CONFIG": tmp_path})
    assert (run.status, run.rules, run.json["image"]) == (2, [rule], None)


def test_the_matrix_is_every_stack_on_every_chip():
    assert {stack.id for stack in matrix.stacks(None, None, AMD64)} == set(vendors.all_stacks())
    assert "musa" not in {stack.vendor.name for stack in matrix.stacks(None, None, platforms.parse("arm64"))}
    assert [stack.chip for stack in matrix.stacks("cuda/torch", None, AMD64)] == list(vendors.load("cuda").chips)
    assert {(stack.vendor.name, stack.chip) for stack in matrix.stacks(None, "H100", AMD64)} == {("cuda", "sm90")}
    with pytest.raises(BadInput, match="none of those"):
        matrix.stacks("cpu", "sm90", AMD64)


@pytest.mark.slow
def test_build_all_goes_on_after_a_failure(node):
    run = node.json("build", "--all", "musa", "--locked", "--offline")
    expected = [(stack.id, stack.chip) for stack in matrix.stacks("musa", None, platforms.native())]
    assert [(each["stack"], each["chip"]) for each in run.json["builds"]] == expected
    assert (run.status, run.rules) == (1, ["lock.missing"] * len(expected))


def test_bake_leaves_somebody_elses_folder_alone(kiln, tmp_path):
    kept = toys.write(tmp_path / "mine/contexts/notes", "text")
    assert kiln("export", "bake", "cpu", "-o", tmp_path / "mine").status == 2
    assert kept.read_text() == "text"
