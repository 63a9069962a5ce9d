"""kiln push --compression zstd"""

import pytest

from kiln.registry import manifests
from support import registry, shipping

pytestmark = pytest.mark.extended


def push(runner, toy):
    return runner.json("push", toy.id, "--compression=zstd").ok()


def test_the_same_image_arrives_and_a_shared_layer_is_sent_once(pusher, embedded_lab, images, plain, tmp_path):
    toy, other = images.make(), images.make()
    push(pusher, toy)
    layers = plain.manifest("kiln/cpu", toy.alias)["layers"]
    assert {layer["mediaType"] for layer in layers} == {manifests.ZSTD_LAYER}
    node = shipping.at_site(embedded_lab, plain, tmp_path / "node.toml")
    assert node.json("pull", f"cpu/{images.name}").ok().json["image"] == toy.id
    assert node.json("test", toy.name).ok().json["verdict"] == "verified"

    push(pusher, other)
    uploads = [path for method, path in plain.requests() if method == "PUT" and layers[0]["digest"][7:] in path]
    assert len(uploads) == 1 and plain.manifest("kiln/cpu", other.alias)["layers"][0] == layers[0]


def test_a_registry_that_takes_no_oci_manifest_gets_gzip(lab, images, plain, tmp_path):
    toy = images.make()
    with registry.behind(plain, registry.Quirks((manifests.MANIFEST,))) as old:
        assert "push.gzip" in push(shipping.at_site(lab, old, tmp_path / "site.toml"), toy).notices
    assert all(layer["mediaType"].endswith("gzip") for layer in plain.manifest("kiln/cpu", toy.alias)["layers"])


def test_an_old_docker_is_told_why_it_cannot_pull(pusher, images, plain):
    if images.engine.kind != "docker" or images.engine.release >= (23,):
        pytest.skip("this engine takes zstd")
    push(pusher, toy := images.make())
    images.remove(images.engine)
    assert "takes Docker 23" in pusher("pull", f"{plain.host}/{toy.name}").stderr
