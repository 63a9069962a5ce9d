"""`make rehearse`: each vendor's shipped template through lock, fetch, build, self-test and tag.

The bases are stand-ins, so a pass says that the recipe holds together, and nothing about a device.
"""

import json

import pytest

from kiln.engine import container
from kiln.formats import lockfile
from kiln.util.errors import Unavailable
from rehearsal import parts, rehearsals
from support.engines import session_of

# One worker runs them all, so that the shared Debian layers are pushed once.
pytestmark = [pytest.mark.rehearsal, pytest.mark.xdist_group("rehearsal")]


class Rehearsal:
    def __init__(self, stage, stack, *flags):
        self.stage = stage
        self.built = stage.kiln.json("build", stack, *flags, timeout=7200).ok().json
        self.target = lockfile.read(stack.with_suffix(".lock")).targets[0]
        self.checks = {check["id"]: check for check in self.built["report"]["checks"]}

    def outcomes(self, *ids):
        return {self.checks[each]["outcome"] for each in ids}

    def run(self, *command, **options):
        """With no shell and no entrypoint."""
        with session_of(self.stage.kiln) as session:
            outcome = container.capture(session.engine(), container.Container(self.built["image"], command, **options))
        assert outcome.status == 0, outcome.stderr.decode()
        return outcome.stdout.decode().strip()

    def assert_candidate(self, tag):
        print(f"{tag}: {self.built['verdict']}, on a stand-in base and with no device")
        assert self.built["verdict"] == "candidate"
        assert tag in self.built["tags"]
        assert {check["outcome"] for check in self.checks.values() if check["tier"] == "device"} == {"not-run"}
        assert self.target.base.kind == "registry"
        assert self.target.base.digest.startswith("sha256:")


@pytest.fixture(scope="module")
def musa(stage, os_stage):
    return Rehearsal(stage, rehearsals.musa(stage, os_stage))


@pytest.fixture(scope="module")
def ascend(stage, os_stage):
    return Rehearsal(stage, rehearsals.ascend(stage, os_stage))


def test_musa_ends_as_a_candidate(musa):
    musa.assert_candidate("kiln/musa:rehearsal-s5000-candidate")
    assert musa.outcomes("host.import[torchada]", "image.libraries", "host.compile") == {"passed"}


def test_musa_has_the_vendors_triton_and_ops_for_the_chip(musa):
    assert next(each.index for each in musa.target.packages if each.name == "triton") == "musa"
    assert musa.outcomes("image.triton-backend", "host.triton-backend", "image.gpu-ops") == {"passed"}
    assert "mp_31" in musa.checks["image.gpu-ops"]["detail"]
    assert "PrivateUse1" in musa.checks["host.ops-dispatch"]["detail"]


def test_musa_does_not_compile_torchadas_extension_again_for_any_uid(musa):
    assert musa.outcomes("image.build-warnings") == {"passed"}
    code = "import torchada._cpp_ops as ops; print(ops.get_module().was_rebuilt)"
    assert musa.run("python", "-c", code, user="4321") == "False"
    assert musa.run("python", "-c", code, env={"TORCH_EXTENSIONS_DIR": "/tmp/empty"}) == "False"


@pytest.mark.parametrize("name", ["libmusa.so.1", "libmusa.so"])
def test_musa_yields_to_a_hosts_driver_that_is_older_than_its_own(musa, tmp_path, name):
    code = f"import ctypes as c; f = c.CDLL('{name}').driver_version; f.restype = c.c_char_p; print(f().decode())"
    as_a_runtime_does = ("sh", "-c", 'ldconfig && exec python -c "$0"', code)
    hosts = {f"{parts.SYSTEM_LIBRARIES}/libmusa.so.1.4.3": parts.musa_driver(tmp_path, "1.4.3")}
    assert musa.run(*as_a_runtime_does) == "1.5.2"
    assert musa.run(*as_a_runtime_does, files=hosts) == "1.4.3"


@pytest.mark.heavy
def test_musa_with_a_compiler_that_fails_is_warned_and_still_a_candidate(stage, os_stage):
    broken = Rehearsal(stage, rehearsals.musa(stage, os_stage, mcc="#!/bin/sh\necho 'mcc: no such builtin'; exit 1"))
    broken.assert_candidate("kiln/musa:no-compiler-s5000-candidate")
    for check in ("image.gpu-ops", "image.build-warnings"):
        assert broken.checks[check]["outcome"] == "warned"
        assert "mcc: no such builtin" in broken.checks[check]["detail"]


def test_ascend_ends_as_a_candidate(ascend):
    ascend.assert_candidate("kiln/ascend:rehearsal-a2-candidate")
    assert ascend.outcomes("host.import[torch_npu]", "image.symbols", "host.triton-backend") == {"passed"}


def test_ascend_plans_kernels_with_the_real_compiler(ascend):
    assert ascend.outcomes("host.plan[rope]") == {"passed"}
    assert "Ascend910B1" in ascend.checks["host.plan[rope]"]["detail"]


def test_ascend_has_canns_environment_without_a_shell(ascend):
    env = json.loads(ascend.run("python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"))
    assert env["ASCEND_HOME_PATH"] == "/usr/local/Ascend/cann-8.5.0"
    assert env["ATB_HOME_PATH"].endswith("cxx_abi_1")
    assert "/usr/local/Ascend/cann-8.5.0/tools/bishengir/bin" in env["PATH"].split(":")
    assert ascend.outcomes("host.import[te]") == {"passed"}


def test_ascend_uses_the_driver_stubs_for_single_steps_only(ascend):
    assert ascend.outcomes("host.import[built_here]", "image.driver-stubs") == {"passed"}
    folders = ascend.run("printenv", "LD_LIBRARY_PATH").split(":")
    assert "/usr/local/Ascend/driver/lib64/driver" in folders
    assert all(folder and "devlib" not in folder for folder in folders)


@pytest.mark.heavy
def test_arm64_build_for_the_310p_with_the_shipped_pins(stage):
    try:
        stack = rehearsals.ascend_on_arm(stage)
    except Unavailable as error:
        if error.findings[0].rule != "platform.emulator":
            raise
        pytest.skip("needs an arm64 engine, or QEMU registered with binfmt_misc")
    arm = Rehearsal(stage, stack, "--platform=linux/arm64")
    assert arm.built["verdict"] == "candidate"
    assert arm.run("uname", "-m") == "aarch64"
    assert arm.outcomes("image.pins", "image.symbols", "host.import[torch_npu]", "host.compile") == {"passed"}
