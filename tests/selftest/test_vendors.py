"""With no manifest, the self-test takes its vendor from the vendors.json of its payload."""

import json
import shutil
import subprocess
import sys

import pytest

from kiln.stack.load import load
from kiln_selftest import manifest, payload, vendors
from kiln_selftest.usage import UsageError
from support.toy_image import TOY_TORCH, Result, write_payload
from support.toys import write

ACME = {"format": 1, "foreign": True, "stack": {"overlays": {"acme-triton": "triton"}, "provides": {}}}
PLUGIN = """
import torch, types
torch.acme = types.SimpleNamespace(is_available=lambda: True, device_count=lambda: 1, get_device_name=lambda _: "A1")
"""


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The payload that kiln writes."""
    return write_payload(tmp_path_factory.mktemp("payload")).parents[1]


@pytest.fixture
def site(tmp_path, shipped, monkeypatch):
    """All that this process sees of installed packages, for as long as it asks for no new module."""
    monkeypatch.setattr(manifest, "DEFAULT_PATH", tmp_path / "no-manifest.json")
    monkeypatch.setattr(payload, "VENDORS", shutil.copyfile(shipped / "vendors.json", tmp_path / "vendors.json"))
    monkeypatch.setattr(vendors, "_entries", vendors._entries.__wrapped__)
    monkeypatch.setattr(
        sys, "path", [*(entry for entry in sys.path if "-packages" not in entry), str(tmp_path / "[a]")]
    )
    return tmp_path / "[a]"


def install(site, name, version="1.0"):
    write(site / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")


def add_acme(path, clue):
    known = json.loads(path.read_text())
    selftest = {"device": "acme", "plugin": "torch_acme"}
    known["vendors"].insert(0, {"clues": [clue], "manifest": {**ACME, "selftest": selftest}})
    path.write_text(json.dumps(known))


@pytest.mark.parametrize(
    ("vendor", "plugin", "cuda"),
    [
        ("musa", "torch_musa", "None"),
        ("ascend", "torch_npu", "None"),
        ("ascend", "torch_npu", "'13.0'"),  # the wrong torch, which the checks are there to find
        ("cuda", "other", "'13.0'"),
        ("cpu", "other", "None"),
    ],
)
def test_each_vendor_is_held_to_its_own_data(site, vendor, plugin, cuda):
    install(site, plugin)
    write(site / "torch/version.py", f"cuda: Optional[str] = {cuda}\n")
    found, stated = manifest.load(None), load(vendor).checks.selftest
    keys = ("device", "plugin", "driver_libraries", "optional_binaries", "triton_backend", "collective_backend")
    assert found.foreign
    assert {key: getattr(found, key) for key in keys} == {key: getattr(stated, key) for key in keys}


@pytest.mark.parametrize(
    ("clue", "device"),
    [
        ({"package": "torch-acme"}, "acme"),
        ({"package": "torch-acme", "pattern": r"\+acme"}, "acme"),
        ({"package": "torch-acme", "pattern": r"\+other"}, "cpu"),
        ({"file": "acme/*.txt", "pattern": "SDK 2"}, "acme"),
        ({"file": "acme/*.txt", "pattern": "SDK 3"}, "cpu"),
        ({"file": "{site}/../sdk.txt"}, "acme"),
        ({"file": "acme"}, "cpu"),
        ({"variable": "ACME_HOME"}, "acme"),
        ({"variable": "ACME_EMPTY"}, "cpu"),
    ],
)
def test_each_kind_of_clue(site, monkeypatch, clue, device):
    install(site, "torch_acme", "1.0+acme")
    write(site / "acme/version.txt", "SDK 2")
    write(site.parent / "sdk.txt", "SDK 2")
    monkeypatch.setenv("ACME_HOME", "/opt/acme")
    monkeypatch.setenv("ACME_EMPTY", "")
    add_acme(payload.VENDORS, {key: text.replace("{site}/..", str(site.parent)) for key, text in clue.items()})
    assert manifest.load(None).device == device


def test_a_benchmark_reports_the_packages_of_every_vendor(site):
    add_acme(payload.VENDORS, {"package": "torch-acme"})
    assert set(vendors.packages()) == {"torch-acme", "acme-triton", "torch-npu", "triton-ascend", "torch-musa"}


def test_a_checkout_asks_its_kiln(site):
    payload.VENDORS.unlink()
    install(site, "torch_musa")
    assert manifest.load(None).device == "musa"


def test_with_no_data_at_all_the_cpu_is_not_assumed(site, monkeypatch):
    payload.VENDORS.unlink()
    write(site / "src/kiln.py", "raise ImportError")
    monkeypatch.setattr(payload, "PACKAGE", site / "src/kiln_selftest")
    with pytest.raises(UsageError, match="cannot tell this Python's vendor"):
        manifest.load(None)


@pytest.mark.slow
def test_an_outside_vendors_card_is_found(image, shipped):
    folder = shutil.copytree(shipped, image.folder / "payload")
    add_acme(folder / "vendors.json", {"package": "torch-acme"})
    image.install("torch", "2.13.0", TOY_TORCH)
    image.install("torch-acme", "1.0", {"torch_acme.py": PLUGIN})
    command = [image.python, folder / "kiln_selftest/__main__.py", "--json", "-k", "device.card or host.import"]
    result = Result(subprocess.run(command, env=image.env, capture_output=True, text=True))
    assert result.detail("device.card", "passed") == "A1"
    assert result["host.import[torch_acme]"]["outcome"] == "passed"
