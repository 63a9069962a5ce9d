"""Faults that `pip check` passes, on the vendors' own wheels."""

import sys
import zipfile
from pathlib import Path

import pytest
import torch

from kiln.stack.load import load
from rehearsal import parts
from support.toy_image import download

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="these wheels are fetched for Python 3.11"),
]


@pytest.mark.parametrize(
    ("order", "failures"),
    [
        (["triton-ascend==3.2.0"], set()),
        (["triton-ascend==3.2.0", "triton==3.6.0"], {"image.records", "host.triton-backend"}),
        (["triton==3.6.0", "triton-ascend==3.2.0"], {"host.import[triton]", "host.triton-backend"}),
    ],
    ids=["alone", "upstream-over-it", "unmatched-under-it"],
)
def test_triton_ascend_and_upstream_triton(image, order, failures):
    for requirement in ["pybind11", "setuptools", *order]:
        image.install_wheel(download(requirement))
    image.stack["overlays"] = {"triton-ascend": "triton"}
    image.selftest |= {"imports": ["triton"], "triton_backend": "ascend"}
    result = image.test("image", "records or ownership or triton-backend or import[triton]", "--tier", "host")
    assert {check["id"] for check in result.checks if check["outcome"] == "failed"} == failures


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="needs torch 2.13")
@pytest.mark.parametrize(("version", "outcome"), [("2.13.0", "passed"), ("2.10.0.post7", "failed")])
def test_torch_npu_beside_torch_2_13(image, version, outcome):
    site = Path(torch.__file__).parents[1]
    for folder in [site / "torch", *site.glob("torch-*.dist-info")]:
        (image.site / folder.name).symlink_to(folder)
    image.install_wheel(download(f"torch-npu=={version}"))
    image.selftest["device"] = "npu"
    result = image.test("image", "symbols or libraries")
    detail = result.detail("image.symbols", outcome)
    assert ("torch_npu/lib/libtorch_npu.so has unresolved symbols" in detail) == (outcome == "failed")
    assert any(fault.startswith("libatb.so is not found") for fault in result["image.libraries"]["faults"])


def test_real_musa_binaries_want_the_sdk_and_leave_the_driver_to_the_host(image):
    """Mooncake's is the one MUSA-linked wheel that is public. It is for Python 3.10, so it is only unpacked."""
    with zipfile.ZipFile(parts.public_wheel("mooncake-transfer-engine-musa==0.3.13.post1", python="3.10")) as wheel:
        wheel.extractall(image.site)
    declared = load("musa").checks.selftest
    image.selftest |= {"device": "musa", "driver_libraries": declared.driver_libraries}
    image.selftest["asked_for"] = ["mooncake-transfer-engine-musa"]

    def complaints():
        check = image.test("image", "image.libraries")["image.libraries"]
        return "\n".join([*check.get("faults", []), *check.get("tolerated", [])])

    without_sdk = complaints()
    assert "libmusart.so.5 is not found" in without_sdk and "libmusa.so.1" not in without_sdk
    image.env["LD_LIBRARY_PATH"] = str(image.library("sdk/libmusart.so.5").parent)
    assert "libmusa" not in complaints()
