"""A security fix from the audit to the registry and through an air gap, with real torch and Debian's own libssl3."""

import os
import shutil

import pytest

from kiln.base import debian
from kiln.lock import location
from kiln.site import apt
from kiln.site.config import Site
from kiln.stack.load import load
from support import dockerd, shipping, toys
from support.advisories import CRITICAL, advisory, affected, export, unrelated
from support.engines import engine_of
from support.runner import Kiln

pytestmark = pytest.mark.heavy


def libssl3_of(stack):
    return location.locked_target(load(str(stack))).os.installed["libssl3"].version


def lock_with_an_old_libssl3(kiln, stack):
    """Returns that version, which is the last point release's, and the security archive's."""
    kiln("lock", toys.write(stack, 'extends = "cpu"')).ok()
    new, site, loaded = libssl3_of(stack), Site(), load(str(stack))
    archive = debian.Archive(apt.at_site(site, "debian"), loaded.base.bootstrap, loaded.platform, site)
    if (old := archive.deb("libssl3").version) == new:
        pytest.skip("Debian has had no fix to libssl3 since its last point release")
    for more in (f'apt = ["libssl3={old}"]', ""):
        kiln("lock", toys.write(stack, f'extends = "cpu"\n{more}')).ok()
    assert libssl3_of(stack) == old
    return old, new


def layers_of(kiln, built):
    with engine_of(kiln) as engine:
        return engine.require_image(built["image"]).layers


@pytest.mark.skipif(os.geteuid() != 0, reason="cutting the network takes root")
def test_a_fix_is_found_taken_pushed_and_rebuilt_with_no_network(embedded_lab, plain, tmp_path, request):
    request.addfinalizer(lambda: dockerd.remove_tree(tmp_path / "gap"))
    kiln = shipping.at_site(embedded_lab, plain, tmp_path / "site.toml", advisories="osv")
    old, new = lock_with_an_old_libssl3(kiln, stack := tmp_path / "mine/fixed.toml")
    flaw = advisory("TEST-1", affected("openssl", "0", new, ecosystem="Debian:12"), cvss=CRITICAL)
    export(tmp_path / "osv", flaw, unrelated())

    def build_and_push():
        built = kiln.json("build", stack, "--locked").ok().json
        assert built["verdict"] == "verified"
        tag = kiln.json("push", built["image"]).ok().json["tags"][0].rpartition(":")[2]
        return built, {layer["digest"]: layer["size"] for layer in plain.manifest("kiln/cpu", tag)["layers"]}

    before, first_blobs = build_and_push()
    found = kiln("audit", before["image"])
    assert found.status == 1 and f"{old} (libssl3)" in found.stderr and "--upgrade-package libssl3" in found.stderr

    kiln("lock", stack, "--upgrade-package", "libssl3").ok()
    asked = len(plain.requests())
    after, blobs = build_and_push()
    changes = kiln.json("diff", before["image"], after["image"]).ok().json["changes"]
    assert [each for section in changes.values() for each in section] == [{"name": "libssl3", "old": old, "new": new}]
    uploads = "".join(path for method, path in plain.requests()[asked:] if method == "PUT")
    sent = [size for digest, size in blobs.items() if digest.partition(":")[2] in uploads]
    print(f"the fix uploads {sum(sent)} of {sum(blobs.values())} bytes")
    assert len(sent) == len(blobs.keys() - first_blobs.keys()) == 2  # the debs, and the manifest
    assert sum(sent) < sum(blobs.values()) / 4

    kiln("save", after["image"], "--inputs", "-o", bundle := tmp_path / "fixed.tar").ok()
    far = Kiln.at(tmp_path / "gap", tmp_path, KILN_ENGINE="embedded")
    far = Kiln(far.env, far.cwd, ("unshare", "--net", *far.program))
    far("load", bundle).ok()
    copy = shutil.copytree(stack.parent, tmp_path / "theirs") / stack.name
    rebuilt = far.json("build", copy, "--offline", "--locked", "--no-cache").ok().json
    assert layers_of(far, rebuilt) == layers_of(kiln, after)
    assert rebuilt["image"] == after["image"]


def test_two_dockers_that_start_from_nothing_build_one_image(lab, node, tmp_path):
    stack = toys.write(tmp_path / "mine/twice.toml", 'extends = "cpu"')
    first = lab.json("build", stack).ok().json
    second = node.json("build", shutil.copytree(stack.parent, tmp_path / "theirs") / stack.name, "--locked").ok().json
    assert layers_of(node, second) == layers_of(lab, first)
    assert second["image"] == first["image"]
