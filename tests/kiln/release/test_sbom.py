import json

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from kiln.audit import inventory
from kiln.formats.lockfile import Base, Deb, Model, ModelFile, Os, Package, Project, Target
from kiln.release import sbom

COMMIT, URL = "c" * 40, "git+https://example.com/team/fork.git"
TARGET = Target(
    "linux/amd64",
    {},
    Base("registry", "2.36"),
    projects=[Project("app", "0.1")],
    packages=[
        Package("lib", "1.0", "lib-1.0-py3-none-any.whl", "1" * 64, "public", "user"),
        Package("fork", "2.0", "source.tar", "2" * 64, "url", "user", url=URL, commit=COMMIT),
    ],
    tools=[
        Package("uv", "1.0", "uv-1.0-py3-none-any.whl", "3" * 64, "public", "installer"),
        Package("cmake", "4.0", "cmake-4.0-py3-none-any.whl", "4" * 64, "public", "source-fork"),
    ],
    source_inputs=[Package("third_party/x", "0", "x.tar", "5" * 64, "url", "source-fork", url="https://example.com/x")],
    models=[Model("toy", [ModelFile("a", "6" * 64, 1), ModelFile("b", "6" * 64, 1)], "team/toy", "d" * 40)],
    os=Os(
        ["libssl3"],
        "2026-01-01",
        [Deb("libssl3", "3.1", "openssl", "debian", "pool/libssl3.deb", "7" * 64)],
        "debian 12",
        in_base={"libssl3": "3.0 openssl", "bsdutils": "1:2.38-5 util-linux (2.38-5)"},
    ),
)


@pytest.fixture(scope="module")
def components():
    found = inventory.of_lock(TARGET)
    found.add_wheels([("From_A_Step", "3.0"), ("lib", "0.9")], TARGET)
    document = sbom.document("it", found, TARGET.artifacts())
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document)) is None
    return {f"{each['name']} {each.get('version', '')}".strip(): each for each in document["components"]}


def test_it_lists_what_is_there_and_what_its_sources_were_built_with(components):
    assert set(components) == {
        *("debian 12", "bsdutils 1:2.38-5", "libssl3 3.1", "app 0.1", "fork 2.0", "from-a-step 3.0", "lib 0.9"),
        *("lib 1.0", f"team/toy {'d' * 40}", "cmake 4.0", "third_party/x"),
    }
    assert components["cmake 4.0"]["scope"] == "excluded"
    assert [each["name"] for each in components[f"team/toy {'d' * 40}"]["components"]] == [
        "/models/toy/a",
        "/models/toy/b",
    ]


def test_only_the_locked_copy_has_the_locks_hash(components):
    assert [components[name]["hashes"][0]["content"][0] for name in ("lib 1.0", "libssl3 3.1")] == ["1", "7"]
    assert "hashes" not in components["lib 0.9"]


def test_what_is_not_from_an_index_does_not_pass_for_it(components):
    fork = components["fork 2.0"]
    assert fork["purl"].startswith("pkg:pypi/fork@2.0?vcs_url=") and fork["purl"].endswith(COMMIT)
    assert fork["externalReferences"] == [{"type": "vcs", "url": URL}]
    assert "purl" not in components["app 0.1"] | components["third_party/x"]
    assert components["lib 1.0"]["purl"] == "pkg:pypi/lib@1.0"
