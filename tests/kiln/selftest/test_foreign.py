"""`kiln test` on images that kiln did not build: Debian, a venv, and `pip install`."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import hosts, toys
from support.engines import fetch_wheels
from support.runner import CHECKOUT
from support.toy_image import TOY_TORCH

pytestmark = pytest.mark.extended

ON_PATH = "ENV PATH=/opt/venv/bin:/usr/bin:/bin"
SITE = "/opt/venv/lib/python3.11/site-packages"


@pytest.fixture(scope="module")
def pip_built(shelf, os_stage):
    pip = Path(find_spec("pip").origin).parent

    def build(wheels, *changes, then=""):
        script = "python3 -m venv --without-pip /opt/venv\n"
        script += f"PYTHONPATH=/mnt /opt/venv/bin/python -m pip install -q --no-index --no-deps /mnt/wheels/*\n{then}"
        binds = [f"{pip}:/mnt/pip:ro", *(f"{wheel}:/mnt/wheels/{wheel.name}:ro" for wheel in wheels)]
        return shelf.layered(os_stage, script, *changes, binds=binds)

    return build


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return tmp_path_factory.mktemp("wheels")


@pytest.fixture(scope="module")
def sound(pip_built, wheels):
    """Its venv is not on PATH, and its entrypoint fails."""
    return pip_built([toys.wheel(wheels, "torch", "2.13.0+cpu", TOY_TORCH)], 'ENTRYPOINT ["false"]')


@pytest.fixture(scope="module")
def faulty(pip_built, wheels):
    planted = [
        toys.wheel(wheels, "torch", "2.12.0+cpu", TOY_TORCH),
        toys.wheel(wheels, "torch_npu", "2.8.0.post2"),
        toys.wheel(wheels, "my-model", "1.0", requires=["absent-helper>=2"]),
    ]
    then = f"echo '# patched by hand' >> {SITE}/my_model.py; rm /usr/bin/*g++* /usr/bin/c++"
    variables = "ENV SOC_VERSION=ascend910b1 ASCEND_TOOLKIT_HOME=/usr/local/Ascend/cann-9.1.0"
    return pip_built(planted, ON_PATH, variables, then=then)


def checks(report, outcome):
    return {check["id"]: check["detail"] for check in report["checks"] if check["outcome"] == outcome}


def test_planted_faults_are_named_and_the_image_is_untouched(lab, shelf, sound, faulty, tmp_path):
    run = lab.json("test", sound, faulty, "--tier", "image", "--junit", tmp_path / "out/junit.xml")
    assert run.status == 1
    good, bad = run.json["reports"][sound], run.json["reports"][faulty]
    assert (good["verdict"], good["vendor"], checks(good, "failed")) == ("partial", "cpu", {})
    assert (bad["verdict"], bad["vendor"], bad["sdk"]) == ("failed", "ascend", "9.1.0")
    failed = checks(bad, "failed")
    assert "2.8.0.post2" in failed["image.rules"]
    assert "absent-helper" in failed["image.requirements"]
    assert "my_model.py" in failed["image.records"]
    assert "++" in failed["image.toolchain"]
    assert "ascend.torch-pairing" in run.rules
    assert [(row["torch"], row["verdict"]) for row in run.json["matrix"]] == [
        ("2.13.0+cpu", "partial"),
        ("2.12.0+cpu", "failed"),
    ]
    suites = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert {case.get("name") for case in suites.findall("*/testcase[failure]")} == failed.keys()
    assert [suite.get("failures") for suite in suites] == ["0", str(len(failed))]
    assert not shelf.containers_of(faulty)
    assert lab("run", faulty, "--no-device", "--", "test", "-e", "/opt/kiln").status == 1


def test_a_keyword_selects_checks_and_one_that_matches_nothing_is_bad_usage(lab, faulty):
    run = lab.json("test", faulty, "--tier", "image", "-k", "rules")
    assert [check["id"] for check in run.json["checks"]] == ["image.rules"]
    nothing = lab.json("test", faulty, "--tier", "image", "-k", "no_such_check")
    assert (nothing.status, nothing.rules) == (2, ["selftest.usage"])


def test_a_foreign_image_for_another_chip_is_refused_before_it_starts(lab, faulty, tmp_path):
    env = {"KILN_HOST_ROOT": hosts.ascend(tmp_path, chip="310P3")}
    for verb in ("test", "run"):
        run = lab.json(verb, faulty, env=env)
        assert (run.status, run.rules) == (1, ["image.chip"])


@pytest.mark.parametrize(("cuda", "verdict"), [("12.8", "fits"), ("12.9", "caveat"), ("13.0", "refused")])
def test_the_doctor_reads_a_foreign_images_cuda_from_its_torch(lab, shelf, sound, tmp_path, cuda, verdict):
    version = f"cuda: Optional[str] = '{cuda}'\n".encode()
    image = shelf.layered(sound, "true", files={f"{SITE}/torch/version.py": version})
    answer = lab.json("doctor", image, "--root", hosts.nvidia(tmp_path, "570.86.10")).json["images"][0]
    assert (answer["vendor"], answer["sdk"]) == ("cuda", cuda)
    severities = [finding["severity"] for finding in answer["findings"] if finding["rule"] == "host.driver-version"]
    assert severities == {"fits": [], "caveat": ["warning"], "refused": ["error"]}[verdict]


def test_an_old_python_or_none_is_said_and_does_not_stop_the_others(lab, shelf, sound):
    posing = b"import sys; sys.version_info = (3, 8, 10)\n"  # a stand-in: the probe reads only this
    old, none = shelf.layered(sound, "true", files={f"{SITE}/pose.pth": posing}), shelf.shell()
    alone = lab.json("test", old)
    assert (alone.status, alone.rules) == (2, ["image.python"])
    assert "Python 3.8 at /opt/venv/bin/python" in alone.stderr

    run = lab("test", none, sound, "--tier", "image", "-k", "toolchain")
    assert run.status == 2
    assert "no Python 3 runs" in run.stderr
    assert [line.split()[-1] for line in run.stdout.splitlines()] == ["VERDICT", "failed", "partial"]


def test_the_overlay_brings_this_checkouts_compat(lab, shelf, cpu_image):
    ours, venv = cpu_image["image"], "/opt/kiln/venv/lib/python3.11/site-packages"
    foreign = shelf.layered(ours, f"rm -r {venv}/kiln_compat*", "LABEL io.torchkiln.vendor=")
    stale = shelf.layered(ours, f"echo 'raise ImportError' > {venv}/kiln_compat/__init__.py")
    narrow = ["--tier", "host", "-k", "host.compat"]
    assert lab.json("test", foreign, *narrow).ok().json["environment"]["compat"] == []
    assert lab("run", stale, "--", "python", "-c", "import kiln_compat").status == 1
    run = lab.json("test", foreign, stale, "--overlay", *narrow).ok()
    assert ["cpu_kernels" in row["patches"] for row in run.json["matrix"]] == [True, True]


def test_the_serve_tier_on_a_foreign_image_with_a_model_of_links(lab, sound, tmp_path):
    blob = toys.write(tmp_path / "blobs/abc", json.dumps({"model_type": "whisper"}))
    folder = tmp_path / "snapshots/main"
    folder.mkdir(parents=True)
    (folder / "config.json").symlink_to(f"../../blobs/{blob.name}")
    words = ["test", sound, "--tier", "serve", "--model", folder]
    assert "declares no server" in lab(*words).stderr
    mock = f"{CHECKOUT}/tests/support/model_server.py:/mock.py:ro"
    report = lab.json(*words, "-v", mock, "--", "python3", "/mock.py", "{port}").ok().json
    assert "weather" in checks(report, "passed")["serve.transcription"]
    assert "serve.chat" in checks(report, "skipped")
    without_a_model = lab.json(*words[:4])
    assert (without_a_model.status, without_a_model.rules) == (2, ["usage"])


@pytest.mark.parametrize(
    "words",
    [
        ["--model", "."],
        ["--shots", "3"],
        ["--tier", "image", "--require-device"],
        ["--junit", "."],
    ],
)
def test_bad_usage_is_refused_before_an_engine_is_asked(kiln, words):
    run = kiln.json("test", "image", *words)
    assert (run.status, run.rules) == (2, ["usage"])


def test_junit_does_not_replace_what_is_no_plain_file(kiln, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert kiln.json("test", "image", "--junit", tmp_path / "pipe").rules == ["usage"]


@pytest.mark.heavy
def test_a_pip_built_image_with_real_torch_is_verified(lab, pip_built):
    image = pip_built(fetch_wheels(lab).values(), ON_PATH)
    plain = lab.json("test", image).ok().json
    assert plain["verdict"] == "verified"
    assert "host.compile" in checks(plain, "passed")
    overlaid = lab.json("test", image, "--overlay", "--tier", "host", "-k", "host.compat").ok().json
    assert "host.compat" in checks(plain, "skipped").keys() & checks(overlaid, "passed")
