"""A site that mirrors every registry is sent to no other, whatever the image is for."""

import re

import pytest

from kiln.build import matrix
from kiln.export import compose
from kiln.formats.references import Reference
from kiln.site.config import Site
from kiln.site.schema import SiteFile
from kiln.stack import vendor as vendors
from kiln.util import platforms
from support import shipping, toys
from support.runner import CLOSED

pytestmark = pytest.mark.slow
BASES = {stack.base.image for platform in platforms.PLATFORMS for stack in matrix.stacks(None, None, platform)}
REGISTRIES = {Reference.parse(image).registry for image in (*BASES, compose.REGISTRY_IMAGE)}


def mirroring(host):
    return "[images]\n" + "".join(f'"{registry}" = "{host}/{registry}"\n' for registry in REGISTRIES)


def images_in(dockerfile):
    """Everything that a builder would fetch for it: the frontend, and each source that is not a stage."""
    stages = re.findall(r"^FROM .* AS (\S+)", dockerfile, re.M)
    defaults = dict(re.findall(r"^ARG (\w+)=(\S+)", dockerfile, re.M))
    sources = re.findall(r"(?:^FROM |\bfrom=|^# ?syntax ?= ?)([^\s,]+)", dockerfile, re.M)
    return {defaults.get(each.strip("${}"), each) for each in sources} - {*stages, "scratch"}


@pytest.mark.parametrize("stack", [name for name in vendors.all_stacks() if name.endswith(("/torch", "/vllm"))])
def test_a_dockerfile_names_only_the_mirror(kiln, tmp_path, stack):
    site = toys.write(tmp_path / "site.toml", mirroring(CLOSED))
    (image,) = images_in(kiln("render", stack, env={"KILN_CONFIG": site}).ok().stdout)
    assert image.startswith(f"{CLOSED}/")


def test_without_a_mirror_it_names_the_makers_registry(kiln):
    (image,) = images_in(kiln("render", "cpu").ok().stdout)
    assert image.startswith("docker.io/")


def test_exported_files_name_only_the_mirror_and_local_images(kiln, tmp_path):
    site = toys.write(tmp_path / "site.toml", mirroring(CLOSED))

    def foreign(runner):
        texts = (runner("export", "compose", *image).ok().stdout for image in ([], ["kiln/cpu:torch-generic"]))
        named = {each for text in texts for each in re.findall(r"^\s*image: ['\"]?([^\s'\"]+)", text, re.M)}
        named = {re.sub(r"\$\{\w+:-(.*?)\}", r"\1", each) for each in named}
        return {each for each in named if "kiln/" not in each and not each.startswith(f"{CLOSED}/")}

    assert foreign(kiln) == {compose.REGISTRY_IMAGE}
    assert foreign(kiln.using(KILN_CONFIG=site)) == set()


@pytest.mark.parametrize("vendor", ["musa", "ascend"])
def test_a_build_asks_the_mirror_for_its_base(node, plain, tmp_path, vendor):
    stack = matrix.stacks(f"{vendor}/torch", None, platforms.native())[0]
    (tmp_path / "wheels").mkdir()
    folders = "".join(f'{name} = "wheels"\n' for name in ("public", *stack.vendor.indexes))
    user = shipping.at_site(node, plain, tmp_path / "site.toml", f"{mirroring(plain.host)}[indexes]\n{folders}")
    run = user.json("build", stack.id, "--chip", stack.chip, env={"PIP_CONFIG_FILE": "/dev/null"})
    assert "base.unreachable" in run.rules
    base = Reference.parse(stack.base.image)
    assert f"/v2/{base.name}/manifests/{base.tag}" in {path for _, path in plain.requests()}


def test_prebuilt_images_and_their_evidence_come_from_the_mirror(pusher, node, images, plain, tmp_path):
    toy = images.make()
    pusher("push", toy.id, "--registry", f"{plain.host}/mirror/team").ok()
    mapping = f'[images]\n"{CLOSED}" = "{plain.host}/mirror"\n'
    site = toys.write(tmp_path / "node.toml", f'{plain.site}registry = "{CLOSED}/team"\n{mapping}')
    user = node.using(KILN_CONFIG=site, PATH=pusher.env["PATH"])
    assert user.json("pull", f"cpu/{images.name}").ok().json["source"].startswith(f"{plain.host}/mirror/team/cpu@")
    assert user.json("push", toy.id).rules == ["registry.unreachable"]  # a mirror is never written to


def test_a_mirror_of_a_host_does_not_serve_its_other_ports():
    site = Site(SiteFile(images={"reg.example.com": "mirror.example.com/m", "quay.io/a/b": "mirror.example.com/b"}))
    assert site.mirrored("reg.example.com/a/b:1") == "mirror.example.com/m/a/b:1"
    assert site.mirrored("reg.example.com:5000/a/b:1") == "reg.example.com:5000/a/b:1"
    assert site.mirrored("quay.io/a/b:1") == "mirror.example.com/b:1"
