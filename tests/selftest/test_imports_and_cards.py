"""The parts of the host and device tiers that a toy torch is enough for."""

import os
import pwd
import subprocess

import pytest

from kiln_selftest.inspection import loader
from kiln_selftest.manifest import Manifest
from kiln_selftest.runner import card
from support.toy_image import PUBLIC_PYTHON, TOY_TORCH, Result

pytestmark = pytest.mark.slow

HIDING = """
try:
    import ctypes; ctypes.CDLL("libmupti.so.1")
except OSError as error:
    raise ImportError("Please try running Python from a different directory!") from error
"""
PLUGIN = """
import os, torch, types
if os.environ.get("CARD") == "sick":
    os.abort()
torch.musa = types.SimpleNamespace(
    is_available=lambda: "CARD" in os.environ,
    device_count=lambda: 1,
    get_device_name=lambda index: os.environ["CARD"],
)
"""


def test_imports(image):
    modules = {
        "sound": "print('a banner')",
        "hiding": HIDING,
        "needs_packaging": "import packaging",  # pytest has it; the stack does not
        "quitting": "import os; os._exit(0)",
        "dying_at_exit": "import atexit, os; atexit.register(os.abort)",
    }
    image.install("modules", "1", {f"{name}.py": text for name, text in modules.items()})
    backends = {"triton/__init__.py": "", "triton/backends/__init__.py": "backends = {'nvidia': None}"}
    image.install("triton", "3.6.0", backends)
    image.selftest |= {"imports": [*modules], "triton_backend": "ascend"}
    result = image.test("host", "host.import or triton-backend")

    assert result["host.import[sound]"]["outcome"] == "passed"
    assert result.detail("host.import[hiding]", "failed").startswith("OSError: libmupti.so.1")
    assert "No module named 'packaging'" in result.detail("host.import[needs_packaging]", "failed")
    assert "status 0" in result.detail("host.import[quitting]", "failed")
    assert "SIGABRT" in result.detail("host.import[dying_at_exit]", "failed")
    assert "not ascend" in result.detail("host.triton-backend", "failed")


@pytest.mark.skipif(os.geteuid() or not PUBLIC_PYTHON, reason="needs root, and a Python open to other users")
def test_arbitrary_uid(image):
    def check(outcome):
        return image.test("host", "arbitrary-uid").detail("host.arbitrary-uid", outcome)

    # As torch up to 2.11 does.
    asks_for_a_name = "import getpass; getpass.getuser()\n" + TOY_TORCH["torch/_inductor/codecache.py"]
    image.install("torch", "2.11.0", {**TOY_TORCH, "torch/_inductor/codecache.py": asks_for_a_name})
    shared = image.folder / "tmp"
    shared.mkdir()
    shared.chmod(0o1777)
    image.env["TORCHINDUCTOR_CACHE_DIR"] = str(shared / "caches/inductor")
    assert "uid not found" in check("failed") or "No username" in check("failed")

    image.env["USER"] = "kiln"
    check("passed")
    assert not any(shared.iterdir())

    known = pwd.getpwnam("nobody").pw_uid
    command = image.command("--json", "--tier=host", "-k=arbitrary-uid")
    as_known = Result(subprocess.run(command, env=image.env, user=known, cwd="/", capture_output=True, text=True))
    assert "has a passwd entry" in as_known.detail("host.arbitrary-uid", "skipped")

    image.env["TORCHINDUCTOR_CACHE_DIR"] = str(image.folder / "cache")
    assert "PermissionError" in check("failed")


@pytest.fixture
def musa(image):
    image.install("torch", "2.11.0", TOY_TORCH)
    needs_a_card = "import os; os.environ['CARD']"
    image.install("torch-musa", "2.11.0", {"torch_musa/__init__.py": PLUGIN, "tilelang.py": needs_a_card})
    chip = {"name": "s5000", "card": "S5000"}
    image.selftest = {"device": "musa", "plugin": "torch_musa", "device_imports": ["tilelang"], "chip": chip}
    return image


@pytest.mark.parametrize(
    ("present", "flags", "card_outcome", "import_outcome"),
    [
        (None, [], "not-run", "not-run"),
        ("MTT S5000", ["--require-device"], "passed", "passed"),
        ("MTT S4000", ["--require-device"], "failed", "passed"),
        ("sick", [], "failed", "not-run"),
    ],
)
def test_the_device_tier_follows_the_card(musa, present, flags, card_outcome, import_outcome):
    musa.env |= {"CARD": present} if present else {}
    musa.selftest["waive"] = {"device.card": "cannot excuse --require-device"} if flags else {}
    result = musa.test("device", "card or device.import", *flags)
    assert result["device.card"]["outcome"] == card_outcome
    assert result["device.import[tilelang]"]["outcome"] == import_outcome
    assert result.report["environment"]["cards"] == ([present] if import_outcome == "passed" else [])


def test_a_foreign_image_with_no_triton_is_not_asked_to_compile_on_its_card(musa):
    tensors = "class Tensor: pass\nclass device:\n    def __init__(self, type): self.type = type\n"
    musa.install("torch", "2.12.0", {"torch/__init__.py": tensors})
    musa.env["CARD"] = "MTT S5000"
    musa.selftest["triton_backend"] = "mtgpu"
    for foreign, outcome in [(True, "skipped"), (False, "failed")]:
        assert musa.test("device", "inductor-fusion", foreign=foreign)["device.inductor-fusion"]["outcome"] == outcome


@pytest.mark.parametrize(
    ("chip", "found", "outcome"),
    [
        ({"name": "sm90", "capability": "9.0"}, {"name": "NVIDIA H100", "capability": "9.0"}, "passed"),
        ({"name": "sm80", "capability": "8.0"}, {"name": "NVIDIA H100", "capability": "9.0"}, "not-run"),
        ({"name": "a2", "card": "910B"}, {"name": "Ascend910B3"}, "passed"),
        ({"name": "a2", "card": "910B"}, {"name": "Ascend310P3"}, "not-run"),
        ({"name": "a2"}, {"name": "Ascend910B3"}, "not-run"),
        ({}, {"name": "any card will do for a foreign image"}, "passed"),
    ],
)
def test_the_card_must_be_the_stacks_chip(chip, found, outcome):
    assert card.compare(Manifest(chip=chip), [found]).outcome == outcome


def test_driver_stubs_serve_the_host_tier_only(musa):
    stubs = musa.library("stubs/libmusa.so.1").parent
    musa.install("needs-driver", "1", {"needs_driver.py": "import ctypes; ctypes.CDLL('libmusa.so.1')"})
    musa.selftest |= {"imports": ["needs_driver"], "driver_libraries": ["libmusa.so*"], "driver_stubs": [str(stubs)]}
    musa.env["CARD"] = "MTT S5000"  # what a stub may well claim
    tiers = ["--tier", "image", "--tier", "device"]
    result = musa.test("host", "needs_driver or card or driver-stubs", *tiers)
    assert result["host.import[needs_driver]"]["outcome"] == result["image.driver-stubs"]["outcome"] == "passed"
    assert "no musa driver" in result.detail("device.card", "not-run")

    musa.env["LD_LIBRARY_PATH"] = str(stubs)
    assert str(stubs) in musa.test("image", "driver-stubs").detail("image.driver-stubs", "failed")


def test_stubs_give_way_to_a_real_driver(tmp_path):
    for folder in ("stubs", "driver"):
        (tmp_path / folder).mkdir()
    (tmp_path / "stubs/libmusa.so.1").write_text("stub")

    def needed(search_path):
        return loader.stubs_needed([f"{tmp_path}/stubs"], ["libmusa.so*"], {"LD_LIBRARY_PATH": search_path})

    (tmp_path / "driver/libmusa.so.1").touch()  # a mount point that nothing was mounted on
    assert needed(f"{tmp_path}/driver") == needed(f"{tmp_path}/stubs") == [f"{tmp_path}/stubs"]
    (tmp_path / "driver/libmusa.so.1").write_text("real")
    assert needed(f"{tmp_path}/driver") == []


def test_what_fails_only_for_want_of_a_card_is_left_to_the_device_tier(musa):
    asks = "import os\nif 'CARD' not in os.environ: raise RuntimeError('No MUSA GPUs are available')\ndef main(): pass"
    musa.require("kernels", {"kernels.py": asks}, scripts={"tune": "kernels:main"})
    musa.require("driven", {"driven.py": "import ctypes; ctypes.CDLL('libmusa.so.1')"})
    musa.require("broken", {"broken.py": "import ctypes; ctypes.CDLL('libmusart.so.9')"})
    musa.require("for-cuda", {"for_cuda.py": "import ctypes; ctypes.CDLL('libcudart.so.99')"})
    musa.selftest["driver_libraries"] = ["libmusa.so*"]

    def outcomes(*tiers):
        result = musa.run("--json", "-k", "kernels] or tune or driven or broken or for_cuda", *tiers)
        assert "a CUDA wheel in a MUSA stack" in str(result.report)
        return {check["id"]: check["outcome"] for check in result.checks}

    waiting = ["import[kernels]", "script[tune]", "import[driven]"]
    broken = {"host.import[broken]": "failed", "host.import[for_cuda]": "failed"}
    assert outcomes() == broken | {f"{tier}.{check}": "not-run" for tier in ("host", "device") for check in waiting}

    musa.env["CARD"] = "MTT S5000"  # and still no libmusa
    passed = {"host.import[kernels]": "passed", "host.script[tune]": "passed"}
    assert outcomes() == broken | passed | {"host.import[driven]": "not-run", "device.import[driven]": "failed"}
    assert outcomes("--tier=device")["device.import[kernels]"] == "passed"


def test_an_empty_file_in_place_of_the_driver_is_no_fault_of_the_image(musa):
    folder = musa.write("driver/libmusa.so.4", "").parent
    musa.install("torch", "2.9.0", TOY_TORCH | {"torch/__init__.py": "import ctypes; ctypes.CDLL('libmusa.so.4')"})
    musa.selftest |= {"imports": ["torch"], "driver_libraries": ["libmusa.so*"]}
    musa.env["LD_LIBRARY_PATH"] = str(folder)
    result = musa.test("host", "import[torch] or card or matmul", "--tier=device")
    assert {check["outcome"] for check in result.report["checks"]} == {"not-run"}
    assert "libmusa.so.4 is an empty file" in result.detail("host.import[torch]", "not-run")
    assert musa.test("device", "card", "--require-device")["device.card"]["outcome"] == "failed"

    musa.library("driver/libmusa.so.1")  # a driver is there, and not under the name that torch loads
    assert "file too short" in musa.test("host", "import[torch]").detail("host.import[torch]", "failed")


@pytest.mark.parametrize(("asked", "outcome"), [("os.environ['CARD']", "passed"), ("os.abort()", "failed")])
def test_the_card_says_which_copy_of_the_driver_it_met(musa, asked, outcome):
    driver = musa.library("driver/libmusa.so.1")
    plugin = f"import ctypes; ctypes.CDLL({str(driver)!r})" + PLUGIN.replace('os.environ["CARD"]', asked)
    musa.install("torch-musa", "2.12.0", {"torch_musa/__init__.py": plugin})
    musa.selftest["driver_libraries"] = ["libmusa.so*"]
    musa.env["CARD"] = "MTT S5000"
    assert f"Driver libraries in use: {driver}" in musa.test("device", "card").detail("device.card", outcome)


@pytest.mark.parametrize(
    ("listed", "capability", "outcome"),
    [
        ("sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "12.0", "failed"),
        ("sm_80 sm_86 sm_90", "8.9", "passed"),
        ("sm_80 sm_90 compute_90", "12.0", "passed"),
        ("sm_100a sm_120", "10.3", "failed"),
        ("no list", "12.0", "skipped"),
    ],
)
def test_torch_must_have_kernels_for_the_chip(image, listed, capability, outcome):
    image.install("torch", "2.7.1", TOY_TORCH | {"torch/lib/libtorch_python.so": f"\0{listed}\0"})
    image.selftest["chip"] = {"name": "a chip", "capability": capability}
    assert image.test("image", "torch-kernels")["image.torch-kernels"]["outcome"] == outcome
