"""`kiln audit IMAGE`, and the gate, with the real scanner on small exports."""

import json

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from support import toys
from support.advisories import CRITICAL, MEDIUM, advisory, affected, day, export, unrelated
from support.engines import engine_of

pytestmark = pytest.mark.slow

DEBIAN = 'ID=debian\nVERSION_ID="12"\n'


def deb(name, version, source="", status="install ok installed"):
    return f"Package: {name}\nStatus: {status}\nVersion: {version}\n" + (source and f"Source: {source}\n") + "\n"


def metadata(name, version):
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nName: in the description\n"


@pytest.fixture
def site(lab, tmp_path):
    """`site(*records)` is a runner whose advisories are these."""
    runner = lab.using(KILN_CONFIG=toys.write(tmp_path / "site.toml", 'advisories = "osv"'))
    return lambda *records: export(tmp_path / "osv", *records) and runner


def found(result):
    return {each["id"]: (each["severity"], each["fixed"], each["installed"]) for each in result.json["vulnerabilities"]}


def test_a_foreign_image_is_scanned_by_its_files(site, shelf, tmp_path):
    debs = [
        deb("libssl3", "3.0.9-1", "openssl"),
        deb("openssl", "3.0.9-1"),
        deb("bsdutils", "1:2.38-5", "util-linux (2.38-5)"),  # only the deb has an epoch
        deb("gone", "1", status="deinstall ok config-files"),
        deb("linux-libc-dev", "6.1-1", "linux"),
    ]
    files = {
        "etc/os-release": DEBIAN,
        "var/lib/dpkg/status": "".join(debs),
        "opt/a/site-packages/Some_Lib-1.0.dist-info/METADATA": metadata("Some_Lib", "1.0"),
        "opt/b/site-packages/some_lib-2.0.egg-info": metadata("some.lib", "2.0"),
        "opt/b/site-packages/odd.egg-info/PKG-INFO": metadata("odd", "trunk"),
        "usr/lib/python3/dist-packages/fixed-1.0.dist-info/METADATA": metadata("fixed", "1.0"),
        "opt/b/conda-meta/ca-certificates-2024.1-h0_0.json": "{}",
    }

    minor = {"urgency": "unimportant"}

    def of_debian(name, *events, release=12, **more):
        return affected(name, *events, ecosystem=f"Debian:{release}", **more)

    kiln = site(
        advisory("TEST-1", of_debian("openssl", "0", "3.0.11-1~deb12u1"), cvss=CRITICAL),
        advisory("TEST-2", of_debian("util-linux", "0", "2.38-6", ecosystem_specific=minor), cvss=CRITICAL),
        advisory("TEST-3", affected("some-lib", "1.5", "2.1"), cvss=MEDIUM),
        advisory("TEST-NOT-1", of_debian("openssl", "0", "3.0.9-1"), of_debian("openssl", "0", "3.5-1", release=13)),
        advisory("TEST-NOT-2", of_debian("gone", "0"), of_debian("linux", "0")),
        advisory("TEST-NOT-3", affected("fixed", "0")),
    )
    result = kiln.json("audit", shelf.shell(files=files), "--sbom", tmp_path / "sbom.json")
    assert result.status == 1
    assert found(result) == {
        "TEST-1": ("critical", "3.0.11-1~deb12u1", {"libssl3": "3.0.9-1", "openssl": "3.0.9-1"}),
        "TEST-2": ("negligible", "2.38-6", {"bsdutils": "1:2.38-5"}),
        "TEST-3": ("medium", "2.1", {"some-lib": "2.0"}),
    }
    assert "apt-get install --only-upgrade libssl3 openssl" in result.stderr
    assert {each["name"] for each in result.json["unjudged"]} == {"odd", "ca-certificates", "linux-libc-dev"}
    sbom = (tmp_path / "sbom.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert "pkg:deb/debian/libssl3@3.0.9-1?distro=debian-12" in sbom


@pytest.mark.parametrize(
    ("files", "rule", "unjudged"),
    [
        ({"etc/os-release": DEBIAN, "var/lib/dpkg/status": deb("a", "1")}, "audit.no-data", ["a"]),
        ({"etc/os-release": "ID=debian", "var/lib/dpkg/status": deb("a", "1")}, "audit.os-unknown", ["a"]),
        ({"etc/os-release": "ID=alpine", "lib/apk/db/installed": "P:musl\nV:1.2-r0\n"}, "audit.os-unknown", ["musl"]),
        ({}, "audit.os-unknown", []),
    ],
    ids=["release-not-in-the-export", "no-release", "alpine", "no-package-manager"],
)
def test_an_os_that_cannot_be_scanned_is_not_clean(site, shelf, files, rule, unjudged):
    result = site(unrelated(), unrelated("Debian:11")).json("audit", shelf.shell(files=files))
    assert (result.status, result.rules) == (3, [rule])
    assert [each["name"] for each in result.json["unjudged"]] == unjudged


@pytest.mark.extended
def test_the_gate(site, toy_stack, tmp_path):
    toys.wheel(tmp_path / "wheels", "lib", "1.0")
    keys = 'wheels = ["wheels"]\nrequirements = ["lib"]\naudit.fail_on = "high"\n'
    stack = toy_stack(keys)
    lacking = site(unrelated()).json("build", stack)
    assert (lacking.status, lacking.rules, lacking.json["tags"]) == (3, ["audit.no-data", "audit.gate"], [])

    kiln = site(
        advisory("TEST-1", affected("lib", "0", "1.1"), cvss=CRITICAL),
        advisory("TEST-2", affected("glibc", "0", ecosystem="Debian:12"), cvss=MEDIUM),
    )
    refused = kiln.json("build", stack)
    assert (refused.status, refused.rules) == (1, ["TEST-1", "audit.gate"])
    assert f"kiln lock {stack} --upgrade-package lib" in refused.stderr
    with engine_of(kiln) as engine:
        assert engine.tagged_images(lambda tag: tag.startswith(f"kiln/cpu:{stack.stem}")) == []

    stopped = refused.json["report"]["image"]
    assert kiln.json("test", stopped).rules == ["TEST-1", "audit.gate"]
    warm = toy_stack(f'{keys}warm.command = ["false"]', name=stack.stem)
    assert kiln.json("build", warm).rules == ["TEST-1", "audit.gate"]  # and not warm.failed

    toy_stack(f'{keys}audit.waive.TEST-1 = {{ reason = "never called", until = {day(1)} }}', name=stack.stem)
    built = kiln.json("build", stack).ok()
    assert built.json["verdict"] == "verified" and "TEST-1" in built.notices
    assert "TEST-1 is waived: never called" in built.json["report"]["checks"][0]["detail"]

    again = kiln.json("audit", built.json["tags"][-1], "--sbom", tmp_path / "sbom.json").ok().json
    assert again["waived"] == {"TEST-1": "never called"}
    assert "libc6" in next(each for each in again["vulnerabilities"] if each["id"] == "TEST-2")["installed"]
    components = json.loads((tmp_path / "sbom.json").read_text())["components"]
    assert next(each for each in components if each["name"] == "lib")["hashes"]
