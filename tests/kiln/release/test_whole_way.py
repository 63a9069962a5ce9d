"""The real cpu image, through a registry, an air gap and another machine's BuildKit."""

import json
import os
import subprocess
import sys
import time

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support import dockerd, shipping
from support.engines import engine_of
from support.runner import Kiln

pytestmark = pytest.mark.heavy


def test_build_push_pull_and_self_test_on_a_second_engine(lab, cpu_image, node, secure, keys, tmp_path):
    builder = shipping.at_site(lab, secure, tmp_path / "site.toml", signing_key=keys[0])
    with builder.popen("push", cpu_image["image"]) as push:
        while not any(method == "POST" for method, _ in secure.requests()):
            assert push.poll() is None, push.stderr.read()
            time.sleep(0.05)
        push.kill()
    assert secure.digest("kiln/cpu", "torch-generic") is None

    pushed = builder.json("push", cpu_image["image"]).ok().json
    alias = pushed["tags"][1]
    assert shipping.cosign_accepts(secure, alias, keys[1])
    files = {name: data for name, (data,) in shipping.attached(secure, alias).items()}
    assert files.keys() == {"report.json", "stack.lock", "sbom.cdx.json", "provenance.json"}
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["sbom.cdx.json"].decode()) is None
    assert {"g++", "libc6", "torch", "numpy"} <= {
        each["name"] for each in json.loads(files["sbom.cdx.json"])["components"]
    }

    node = shipping.at_site(node, secure, tmp_path / "node.toml", verify_key=keys[1])
    pulled = node.json("pull", "cpu").ok().json
    assert (pulled["digest"], pulled["tags"]) == (pushed["digest"], cpu_image["tags"])
    assert (
        json.loads(node("run", pulled["tags"][1], "--", "kiln-selftest", "--json").ok().stdout)["verdict"] == "verified"
    )
    difference = node.json("diff", pulled["tags"][1], alias).ok().json
    assert (difference["differs"], difference["pull_bytes"], difference["not_compared"]) == (False, 0, [])


@pytest.mark.skipif(os.geteuid() != 0, reason="cutting the network takes root")
def test_a_site_that_never_had_a_network_installs_kiln_and_rebuilds(lab, cpu_image, tmp_path, request):
    request.addfinalizer(lambda: dockerd.remove_tree(tmp_path))
    bundle = tmp_path / "cpu.tar"
    saved = lab.json("save", cpu_image["image"], "--inputs", "-o", bundle).ok().json
    print(f"the bundle has {saved['bytes']} bytes")

    cut = ("unshare", "--net")
    bare = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    subprocess.run(["tar", "-xf", bundle, "kiln"], cwd=tmp_path, check=True)
    subprocess.run([*cut, sys.executable, "-I", "-S", "kiln/install.py", "venv"], cwd=tmp_path, env=bare, check=True)
    environment = bare | {"KILN_HOME": str(tmp_path / "home"), "KILN_ENGINE": "embedded"}
    site = Kiln(environment, tmp_path, (*cut, str(tmp_path / "venv/bin/kiln")))

    (loaded,) = site.json("load", bundle).ok().json["images"]
    assert loaded["tags"][0] == cpu_image["tags"][0]
    site("clean", "--store").ok()  # must keep what this site cannot fetch again
    rebuilt = site.json("build", "cpu", "--offline", "--locked").ok().json
    assert rebuilt["verdict"] == "verified"
    assert rebuilt["image"] != loaded["image"]
    assert site.json("diff", loaded["image"], rebuilt["image"]).ok().json["changes"]["packages"] == []
    assert site.json("build", "cpu").ok().json["image"] == rebuilt["image"]


def test_another_machines_buildkit_builds_and_the_gate_still_comes_first(pusher, plain, far_builder):
    cache = f"{plain.host}/kiln/cache"
    words = ("build", "cpu", "--builder", "far", "--cache-from", cache, "--cache-to", cache)
    built = pusher.json(*words, env=far_builder).ok().json
    assert built["verdict"] == "verified"
    assert [tag.partition("-")[0] for tag in plain.tags("kiln/staging")] == ["os", "untested"]
    assert len(plain.tags("kiln/cache")) == 1
    assert plain.tags("kiln/cpu") == []

    again = pusher.json(*words, env=far_builder).ok()
    assert f"OS stage: {plain.host}/kiln/staging@sha256:" in again.stderr


def test_bake_builds_what_was_exported_and_push_waits_for_the_gate(pusher, cpu_image, tmp_path):
    (image,) = pusher.json("export", "bake", "cpu", "-o", tmp_path / "bake").ok().json["images"]
    environment = pusher.env | {"BUILDX_CONFIG": str(tmp_path / "buildx")}
    command = [shipping.helper("docker-buildx"), "bake", "--load", "--set=*.labels.baked=yes"]
    subprocess.run(command, cwd=tmp_path / "bake", env=environment, check=True)
    assert pusher.json("push", image).rules == ["evidence.missing"]
    assert pusher.json("test", image).ok().json["verdict"] == "verified"
    with engine_of(pusher) as engine:
        engine.api.remove_image(image)
