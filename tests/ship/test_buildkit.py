import json
import os
import subprocess
import sys

import pytest

from kiln import platforms
from kiln.engine.build import Request
from kiln.engine.builder import Builder, Cache
from kiln.findings import BadInput
from kiln.pipeline import matrix, pull
from kiln.ship import published
from kiln.ship.repository import Repository
from kiln.site import Site
from kiln.site.model import SiteFile
from kiln.stack import vendor as vendors
from support import shipping, toys
from support.runner import CHECKOUT, CLOSED

AMD64 = platforms.parse("amd64")


@pytest.mark.slow
def test_an_isolated_builder_takes_its_base_by_digest_and_its_cache_from_the_registry(
    pusher, node, images, plain, far_builder, tmp_path
):
    base = images.make(None)
    shipping.engine_push(images.engine, base, plain)
    by_digest = f"{plain.host}/kiln/cpu@{plain.digest('kiln/cpu', base.tag)}"
    toys.write(tmp_path / "context/Dockerfile", "ARG OS\nFROM ${OS}\nCOPY file /file\n")
    toys.write(tmp_path / "context/file", images.name)
    request = Request(tmp_path / "context", platforms.native(), tmp_path / "log", arguments={"OS": by_digest})
    cache = f"{plain.host}/kiln/cache:toy"

    def build(tag, cache):
        with shipping.engine_of(node) as far:  # as a new builder would be
            for each in far.api.images():
                if plain.host in " ".join([*(each["RepoTags"] or []), *(each["RepoDigests"] or [])]):
                    far.api.remove_image(each["Id"], force=True)
            far.api.prune_builds(all=True)
        path = shipping.path_with("oras", "docker-buildx")
        with shipping.engine_of(pusher.using(PATH=path, **far_builder)) as engine:
            staging = Repository(f"{plain.host}/kiln/staging", engine.site)
            Builder.named("far", engine.site).build(request, staging.reference(tag), cache, "build")
            image = pull.download(engine, published.require(staging, tag, request.platform))
        images.made.append(image.id)
        return image, "CACHED" in request.log.read_text().rpartition("COPY file")[2]

    first, cached = build("first", Cache(write=cache))
    assert (first.tags, len(first.layers), cached) == ([], 3, False)
    second, cached = build("second", Cache(read=cache))
    assert (second.layers, cached) == (first.layers, True)


def test_a_builder_that_can_keeps_every_stage_in_the_cache():
    site = Site(SiteFile(insecure_registries=["lab.test"]))
    words = Builder("b", "docker-container", site).outputs("hub.test/s:t", Cache("type=gha", "lab.test/c:t"))
    assert words == [
        "--cache-from=type=gha",
        "--cache-to=type=registry,ref=lab.test/c:t,mode=max,registry.insecure=true",
        "--tag=hub.test/s:t",
        "--output=type=image,push=true",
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
    assert {stack.id for stack in matrix.stacks(None, None, AMD64)} <= set(vendors.shipped_stacks())
    assert {stack.vendor.name for stack in matrix.stacks(None, None, AMD64)} == set(vendors.names())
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


@pytest.mark.slow
def test_the_workflows_pass_actionlint(tmp_path):
    def lint(*files):
        environment = {**os.environ, "PATH": shipping.path_with("actionlint")}
        return subprocess.run(["actionlint", *files], cwd=CHECKOUT, env=environment, capture_output=True, text=True)

    workflows = sorted(CHECKOUT.glob(".github/workflows/*.yml"))
    result = lint(*workflows)
    assert workflows and result.returncode == 0, result.stdout
    broken = toys.write(tmp_path / "broken.yml", workflows[0].read_text().replace("runs-on", "runs-in"))
    assert lint(broken).returncode == 1


def test_the_workflow_promotes_only_where_a_runner_has_the_card():
    environment = {**os.environ, "ONLY": "cpu/torch/*/amd64 cuda/torch/sm[89]0/amd64", "CARDS": "cuda/sm90/amd64"}
    output = subprocess.check_output([sys.executable, CHECKOUT / ".github/matrix.py"], env=environment, text=True)
    jobs = {name: json.loads(text) for name, _, text in (line.partition("=") for line in output.splitlines())}
    assert [job["chip"] for job in jobs["builds"]] == ["generic", "sm80", "sm90"]
    assert jobs["promotions"] == [jobs["builds"][2] | {"runner": ["self-hosted", "cuda-sm90-amd64"]}]
