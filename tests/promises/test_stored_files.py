"""What users stored with a release opens whole."""

import json
import shutil
import tarfile

import pytest

from kiln.formats.lockfile import Base, Os, Target
from kiln.inputs import kinds
from kiln.lock import location
from kiln.stack.load import load
from kiln.util import platforms
from support import registry, shipping, toys

CORRECTED = {"musa/vllm-source": ["pins"]}  # its earlier pins could not be installed together; see the changelog


@pytest.fixture
def service(release, tmp_path):
    return shutil.copytree(release / "service", tmp_path / "service")


def test_a_stack_and_its_lock_are_current_and_left_as_they_are(kiln, service):
    stored = (service / "speech.lock").read_bytes()
    for flags in (["--locked"], ["--offline"]):
        locked = kiln.json("lock", service / "speech.toml", "--platform=amd64", *flags).ok().json
        assert locked["packages"]["six"] == "1.16.0"
        assert {each["severity"] for each in locked["findings"]} <= {"note"}
    assert (service / "speech.lock").read_bytes() == stored


def test_a_stack_renders_the_same_command_user_and_names(kiln, service):
    lines = kiln("render", service / "speech.toml", "--platform=amd64").ok().stdout.splitlines()
    assert lines[-2:] == ["ENTRYPOINT []", 'CMD ["python"]']
    assert {line for line in lines if line.startswith("USER")} == {"USER root"}
    assert all(any(words in line for line in lines) for words in ('.name="speech"', 'MODEL_DIR="/models"'))


def test_a_lock_of_any_shipped_stack_stays_current(release):
    for variant, stored in json.loads((release / "lock-inputs.json").read_text()).items():
        name, chip, platform = variant.split()
        stack = load(name, chip=chip, platform=platforms.parse(platform))
        debs = Os(stored["apt"], "2026-01-01") if "apt" in stored else None
        target = Target(platform, stored["inputs"], Base("local", "2.36"), stored["chip"], os=debs)
        expected = CORRECTED.get(name, [])
        assert (kinds.changes(stack, target), location.chip_key(stack)) == (expected, stored["chip"]), variant


def test_a_site_file_is_obeyed(kiln, service):
    dockerfile = kiln("render", "cpu", env={"KILN_CONFIG": service / "kiln.toml"}).ok().stdout
    assert "BASE=harbor.example.com/hub/library/debian:" in dockerfile


def test_a_report_is_read_to_its_last_check(kiln, release, tmp_path):
    report = json.loads((release / "report.json").read_text())
    gone = report["checks"].pop()
    shorter = toys.write(tmp_path / "shorter.json", json.dumps(report))
    assert not kiln.json("diff", release / "report.json", release / "report.json").ok().json["differs"]
    (change,) = kiln.json("diff", release / "report.json", shorter).ok().json["checks"]
    assert (change["id"], change["old"]) == (gone["id"], gone["outcome"])


def test_a_bundle_loads_with_its_report_and_tags(lab, release):
    (image,) = lab.json("load", release / "bundle.tar").ok().json["images"]
    assert (image["verdict"], image["tags"]) == ("verified", [f"kiln/cpu:stored-generic-{image['image'][7:19]}"])
    with tarfile.open(release / "bundle.tar") as bundle:
        saved = json.load(bundle.extractfile(next(name for name in bundle.getnames() if name.endswith("/report.json"))))
    assert json.loads((lab.home / "reports" / f"{saved['image'][7:]}.json").read_text()) == saved


def test_a_pushed_image_pulls_with_its_signatures_evidence_and_history(lab, release, tmp_path):
    shutil.unpack_archive(release / "registry.tar.gz", tmp_path / "registry")
    with registry.serve(tmp_path / "registry") as served:
        node = shipping.at_site(lab, served, tmp_path / "kiln.toml", verify_key=release / "cosign.pub")
        pulled = node.json("pull", "cpu/stored", "--platform=amd64").ok().json
        assert (pulled["verdict"], pulled["signature_checked"]) == ("verified", True)
        alias = f"{served.host}/kiln/cpu:stored-generic"
        history = node.json("promote", alias, "--history").ok().json["history"]
        assert [move["digest"] for move in history] == [pulled["digest"]]
        assert node.json("diff", pulled["tags"][0], alias).ok().json["not_compared"] == ["patches"]
