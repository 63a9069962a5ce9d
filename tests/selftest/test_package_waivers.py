"""`image.records[name]` and its like excuse one package's faults, and leave the check in force for the rest."""

import re

import pytest

from kiln.stack.load import load
from kiln.stack.schema import PACKAGE_CHECKS
from kiln.util.errors import BadInput
from kiln_selftest.report import Check
from kiln_selftest.runner.waivers import Waivers
from support.toy_image import download
from support.toys import write


def waivers_of(folder, key):
    stack = write(folder / "stack.toml", f'extends = "cpu"\n[waive]\n"{key}" = "upstream knows"\n')
    return load(str(stack)).checks.waive


def install_with_every_fault(image, name):
    module = name.lower().replace("-", "_")
    binaries = {
        f"_{module}.so": image.library("build/a.so", "", image.library("build/libgone.so")).read_bytes(),
        f"_{module}_ops.so": image.library("build/b.so", "void gone(); void f() { gone(); }").read_bytes(),
    }
    image.install(name, "1.0", {f"{module}.py": "", f"{module}_shared.py": "mine", **binaries}, requires=["absent"])
    image.install(f"twin-of-{module}", "1.0", {f"{module}_shared.py": "the twin's"})
    (image.site / f"{module}_shared.py").write_text("the twin's")


@pytest.mark.slow
@pytest.mark.parametrize("check", PACKAGE_CHECKS)
@pytest.mark.extended
def test_another_packages_fault_still_fails(image, tmp_path, check):
    install_with_every_fault(image, "Video-Codec")
    assert image.test("image", check)[check]["outcome"] == "failed"

    image.selftest["waive"] = waivers_of(tmp_path, f"{check}[Video_Codec]")
    detail = image.test("image", check).detail(check, "warned")
    assert re.match("Waived for video-codec: upstream knows\n.*video.codec", detail)

    install_with_every_fault(image, "video")
    result = image.test("image", check)
    failing, _, waived = result.detail(check, "failed").partition("Waived")
    assert ("video" in failing, "codec" in failing, "codec" in waived.partition("\n")[2]) == (True, False, True)
    (hint,) = re.findall(r'add under \[waive\]: "(.*)" = "your reason"', waived)
    assert hint in (f"{check}[video]", f"{check}[twin-of-video]")
    assert (result.status, len(result[check]["faults"])) == (1, 2)


@pytest.mark.parametrize(
    ("waivers", "inherited", "outcome"),
    [
        (["image.records[a]"], ["b is damaged"], "warned"),
        (["image.records[a]", "image.records[b]"], [], "warned"),
        (["image.records[a]", "image.ownership[b]"], [], "failed"),
    ],
)
def test_each_fault_needs_an_excuse_of_its_own(waivers, inherited, outcome):
    check = Check("image.records", "failed", faults={"a is damaged": ["a"], "b is damaged": ["b"]})
    assert Waivers(dict.fromkeys(waivers, "why"), frozenset(inherited)).apply(check).outcome == outcome


def test_a_check_that_crashed_is_no_packages_fault():
    crashed = Check("image.records", "failed", "The process died of SIGKILL")
    assert Waivers({"image.records[a]": "why"}).apply(crashed) == crashed


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        ("image.pins[torch]", "no waiver for one package"),
        ("image.record[torch]", "no waiver for one package"),
        ("image.records[torch", "no waiver for one package"),
        ("image.records[torch==2.13]", "not a package's name"),
        ("image.records[]", "not a package's name"),
    ],
)
def test_a_waiver_that_could_never_apply_is_refused(tmp_path, key, problem):
    with pytest.raises(BadInput, match=problem):
        waivers_of(tmp_path, key)


def test_the_parameter_of_another_tiers_check_is_left_as_written(tmp_path):
    assert list(waivers_of(tmp_path, "host.import[PIL.Image]")) == ["host.import[PIL.Image]"]


@pytest.mark.heavy
def test_the_vllm_stack_excuses_its_real_wheel_and_no_other(image):
    image.install_wheel(download("pynvvideocodec==2.0.4"))
    image.install("helper", "1.0")
    image.locked["pynvvideocodec"] = "2.0.4"
    image.selftest["waive"] = load("cuda/vllm").checks.waive
    assert "has changed 2 files" in image.test("image", "records").detail("image.records", "warned")

    (image.site / "helper.py").write_text("patched by hand")
    assert image.test("image", "records").detail("image.records", "failed").startswith("helper 1.0 has changed")
