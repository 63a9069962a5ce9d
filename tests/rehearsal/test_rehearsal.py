"""`make rehearse`: `make image` for each vendor's default stack as it is shipped, and then a service on it.

The bases are stand-ins, so a pass says that the recipe holds together, and nothing about a device.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kiln.stack.load import load
from kiln.util.errors import Unavailable
from rehearsal import card_host, parts, rehearsals, ubuntu
from rehearsal.built import Built
from support import dockerd, toys
from support.runner import CHECKOUT, Kiln

pytestmark = pytest.mark.rehearsal

ASKS_FOR_KERNELS = ("python", "-c", "import json, kernels; print(json.dumps(kernels.compiled()))")


class EachVendor:
    vendor: str
    chip: str
    node: str
    kernels: list  # that the service compiles in a cold container

    @pytest.fixture(scope="class")
    @classmethod
    def root(cls, tmp_path_factory):
        return getattr(card_host, cls.vendor)(tmp_path_factory.mktemp("host"))

    @pytest.fixture(scope="class")
    @classmethod
    def builder(cls, stage, root, run_folder):
        """A runner on an engine that has seen nothing. It finds the host's card only once it is told of `root`."""
        getattr(rehearsals, cls.vendor)(stage)
        if not dockerd.possible():
            yield stage.kiln
            return
        with card_host.engine_on(root, run_folder / cls.vendor) as runner:
            yield runner.using(KILN_CONFIG=stage.kiln.env["KILN_CONFIG"], KILN_BASE=None)

    @pytest.fixture(scope="class")
    @classmethod
    def shipped(cls, builder):
        make = ("make", "-s", "-C", CHECKOUT, "-o", "setup", f"BIN={Path(sys.executable).parent}")
        runner = Kiln(builder.env, builder.cwd, make)
        return Built(builder, runner("image", f"VENDOR={cls.vendor}", "ARGS=--json"))

    @pytest.fixture(scope="class")
    @classmethod
    def service(cls, builder, shipped, root, tmp_path_factory):
        if not dockerd.possible():
            pytest.skip("device nodes need root")
        folder = shutil.copytree(parts.STANDINS / "service", tmp_path_factory.mktemp("service") / "service")
        runner = builder.using(KILN_HOST_ROOT=root)
        return Built(runner, runner.json("build", folder / "service.toml", f"--vendor={cls.vendor}"))

    def deployed(self, **changes):
        """As a pod has it."""
        card = {"devices": [self.node], "group_add": [str(card_host.GROUP)], **card_host.DRIVERS[self.vendor]}
        return {**card, "read_only": True, "tmpfs": {"/tmp": "exec,mode=1777"}, "cap_drop": ["ALL"], **changes}

    def test_make_image_ends_as_a_candidate(self, shipped):
        shipped.assert_candidate(f"kiln/{self.vendor}:torch-{self.chip}-candidate")
        assert not [name for name, check in shipped.checks.items() if check["outcome"] == "warned"]
        assert shipped.outcomes("image.pins", "image.libraries", "host.compile", "host.triton-backend") == {"passed"}
        assert shipped.run("python", "-V").startswith(f"Python {load(self.vendor).base.python}.")

    def test_its_debs_are_locked_from_ubuntus_archive(self, shipped):
        assert shipped.target.base.os == "ubuntu 22.04"
        assert {"http://archive.ubuntu.invalid/ubuntu"} <= {deb.archive.rstrip("/") for deb in shipped.target.os.debs}
        installed = shipped.run("dpkg-query", "--show", "--showformat=${Package}=${Version} ").split()
        assert {f"{deb.name}={deb.version}" for deb in shipped.target.os.debs} <= {*installed}

    def test_a_service_is_warmed_and_tested_as_its_user(self, service):
        service.assert_candidate(f"kiln/{self.vendor}:service-{self.chip}-candidate")
        assert service.outcomes("serve.start", "serve.alive", "serve.warm") == {"passed"}

    def test_a_new_pod_compiles_nothing(self, service):
        assert json.loads(service.run(*ASKS_FOR_KERNELS, host_config=self.deployed())) == []
        cold = {"KILN_COMPAT": "-warm_caches"}
        assert json.loads(service.run(*ASKS_FOR_KERNELS, host_config=self.deployed(), env=cold)) == self.kernels

    def test_only_the_nodes_group_opens_the_card(self, service):
        with pytest.raises(AssertionError, match=f"Permission denied: '{self.node}'"):
            service.run(*ASKS_FOR_KERNELS, host_config=self.deployed(group_add=[]))


@pytest.mark.xdist_group("musa")
class TestMusa(EachVendor):
    vendor, chip, node, kernels = "musa", "s5000", "/dev/mtgpu.0", ["own"]

    def test_it_has_the_vendors_triton_and_ops_for_the_chip(self, shipped):
        assert next(each.index for each in shipped.target.packages if each.name == "triton") == "musa"
        assert shipped.outcomes("image.triton-backend", "image.gpu-ops", "host.import[torchada]") == {"passed"}
        assert "mp_31" in shipped.checks["image.gpu-ops"]["detail"]
        assert "PrivateUse1" in shipped.checks["host.ops-dispatch"]["detail"]

    def test_the_sdks_packages_are_not_those_of_a_later_sdk(self, shipped):
        locked = {f"{deb.name}={deb.version}" for deb in shipped.target.os.debs}
        assert {*load("musa").base.sdk_apt} <= locked

    def test_torchada_is_not_compiled_again_for_any_uid_or_an_empty_tmp(self, shipped):
        asks = ("python", "-c", "import torchada._cpp_ops as ops; print(ops.get_module().was_rebuilt)")
        pod = {"user": "4321", "host_config": {"read_only": True, "tmpfs": {"/tmp": "exec,mode=1777"}}}
        assert shipped.run(*asks, user="4321") == shipped.run(*asks, **pod) == "False"
        assert shipped.run(*asks, **pod, env={"KILN_COMPAT": "-built_extensions"}) == "True"

    def test_torchada_can_write_the_cache_that_roots_home_holds(self, shipped):
        """As in the vendor's own images, which do not move that cache."""
        code = "import torchada; print(torchada._cpp_ops.is_loaded())"
        asks = ("env", "-u", "TORCH_EXTENSIONS_DIR", "python", "-c", code)
        read_only = {"read_only": True, "tmpfs": {"/tmp": "exec,mode=1777"}}
        assert shipped.run(*asks, host_config=read_only) == "True"
        assert shipped.run(*asks, host_config=read_only, env={"KILN_COMPAT": "-writable_home"}) == "False"

    @pytest.mark.parametrize("name", ["libmusa.so.1", "libmusa.so"])
    def test_it_yields_to_a_hosts_driver_that_is_older_than_its_own(self, shipped, tmp_path, name):
        code = f"import ctypes as c; f = c.CDLL('{name}').driver_version; f.restype = c.c_char_p; print(f().decode())"
        as_a_runtime_does = ("sh", "-c", 'ldconfig && exec python -c "$0"', code)
        hosts = {f"{parts.SYSTEM_LIBRARIES}/libmusa.so.1.4.3": parts.musa_driver(tmp_path, "1.4.3")}
        assert shipped.run(*as_a_runtime_does) == "1.5.2"
        assert shipped.run(*as_a_runtime_does, files=hosts) == "1.4.3"

    def test_an_update_that_has_left_ubuntus_archive_comes_from_its_snapshot(self, stage, builder, shipped):
        (stored,) = builder.home.glob(f"store/**/{ubuntu.UPDATED}_*.deb")
        stored.unlink()
        day = shipped.target.os.date.replace("-", "")
        (snapshots := stage.index.folder / "snapshot/ubuntu").mkdir(parents=True)
        (snapshots / f"{day}T235959Z").symlink_to(stage.index.folder / "ubuntu")
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(stage.index.faults, "/ubuntu/pool/jammy-updates/", [404] * 9)
            again = builder.json("build", "musa", "--locked").ok()
        assert "came from a snapshot" in again.stderr and again.json["image"] == shipped.image

    def test_a_bad_signature_on_the_vendors_archive_is_named(self, stage, builder, tmp_path):
        signed = (stage.index.folder / "ubuntu2204/dists/jammy/InRelease").read_text()
        toys.write(stage.index.folder / "changed/dists/jammy/InRelease", signed.replace("Date:", "Label: x\nDate:"))
        site = Path(builder.env["KILN_CONFIG"]).read_text().replace('/ubuntu2204"', '/changed"')
        stack = toys.write(tmp_path / "mine.toml", 'extends = "musa"')
        changed = builder.using(KILN_CONFIG=toys.write(tmp_path / "site.toml", site))
        refused = changed.json("lock", stack, "--upgrade")
        assert (refused.status, refused.rules) == (3, ["apt.signature"])
        assert f"signature of http://{stage.index.address}/changed" in refused.stderr

    def test_a_card_that_torch_cannot_use_warms_nothing_and_says_so(self, service, tmp_path):
        stack = shutil.copytree(parts.STANDINS / "service", tmp_path / "service") / "service.toml"
        stack.write_text(stack.read_text().replace("needs_card = false", "needs_card = true"))
        refused = service.kiln.json("build", stack, f"--vendor={self.vendor}")
        assert (refused.rules, refused.json["tags"]) == (["warm.failed"], [])
        assert "serve.start: the server needs a card" in refused.stderr

    @pytest.mark.heavy
    def test_a_compiler_that_fails_is_warned_of_and_still_gives_a_candidate(self, stage, builder, tmp_path):
        stack = toys.write(tmp_path / "no-compiler.toml", 'extends = "musa"\nbase = "registry.mthreads.com/no-mcc"')
        context = shutil.copytree(stage.folder / "musa", tmp_path / "no-mcc")
        (context / "musa/bin/mcc").write_text("#!/bin/sh\necho 'mcc: no such builtin'; exit 1")
        stage.publish(context, stack, OS=ubuntu.image(stage.kiln, tmp_path / "ubuntu"))
        broken = Built(builder, builder.json("build", stack))
        broken.assert_candidate("kiln/musa:no-compiler-s5000-candidate")
        for check in ("image.gpu-ops", "image.build-warnings"):
            assert broken.checks[check]["outcome"] == "warned"
            assert "mcc: no such builtin" in broken.checks[check]["detail"]


@pytest.mark.xdist_group("ascend")
class TestAscend(EachVendor):
    vendor, chip, node, kernels = "ascend", "a2", "/dev/davinci0", ["add", "header"]

    def test_the_pinned_torch_npu_imports_and_its_triton_lies_over_upstreams(self, shipped):
        assert shipped.outcomes("host.import[torch_npu]", "image.symbols", "image.records") == {"passed"}
        assert shipped.target.versions["triton"] == shipped.target.versions["triton-ascend"]

    def test_it_has_canns_environment_without_a_shell(self, shipped):
        env = json.loads(shipped.run("python", "-c", "import json, os, te; print(json.dumps(dict(os.environ)))"))
        assert env["ASCEND_HOME_PATH"] == "/usr/local/Ascend/cann-9.1.0"
        assert env["ATB_HOME_PATH"].endswith("cxx_abi_1")
        assert "/usr/local/Ascend/cann-9.1.0/tools/bishengir/bin" in env["PATH"].split(":")

    def test_the_driver_stubs_serve_single_steps_only(self, service):
        assert service.outcomes("host.import[built_here]", "image.driver-stubs") == {"passed"}
        folders = service.run("printenv", "LD_LIBRARY_PATH").split(":")
        assert "/usr/local/Ascend/driver/lib64/driver" in folders
        assert all(folder and "devlib" not in folder for folder in folders)

    def test_cann_cannot_start_in_a_service_unless_its_folder_is_moved(self, service):
        with pytest.raises(AssertionError, match=r"\./kernel_meta: Read-only file system"):
            service.run("env", "-u", "ASCEND_WORK_PATH", *ASKS_FOR_KERNELS, host_config=self.deployed())

    def test_no_build_step_has_left_canns_folders_to_root(self, service):
        assert service.run("ls", "-A", "/tmp") == ""


@pytest.mark.heavy
def test_ascend_plans_kernels_with_the_real_compiler(stage, os_stage):
    built = Built(stage.kiln, stage.kiln.json("build", rehearsals.ascend_on_debian(stage, os_stage)))
    built.assert_candidate("kiln/ascend:rehearsal-a2-candidate")
    assert built.outcomes("host.plan[rope]") == {"passed"}
    assert "Ascend910B1" in built.checks["host.plan[rope]"]["detail"]


@pytest.mark.heavy
def test_arm64_build_for_the_310p_with_the_shipped_pins(stage):
    try:
        stack = rehearsals.ascend_on_arm(stage)
    except Unavailable as error:
        if error.findings[0].rule != "platform.emulator":
            raise
        pytest.skip("needs an arm64 engine, or QEMU registered with binfmt_misc")
    arm = Built(stage.kiln, stage.kiln.json("build", stack, "--platform=linux/arm64", timeout=7200))
    assert arm.report["verdict"] == "candidate"
    assert arm.run("uname", "-m") == "aarch64"
    assert arm.outcomes("image.pins", "image.symbols", "host.import[torch_npu]", "host.compile") == {"passed"}


def test_the_step_of_musas_vllm_source_spells_out_mates_check(tmp_path):
    check = "def check(a, b):\n    enable_mubin = True\n    enable_mubin &= a or b\n    return enable_mubin\n"
    module = toys.write(tmp_path / "lib/python3.10/site-packages/mate/mha_interface.py", check)
    (step,) = load("musa/vllm-source").service.steps
    subprocess.run(["sh", "-ec", step.run.replace("/opt/kiln/venv", os.fspath(tmp_path))], check=True)
    assert module.read_text() == check.replace("&= a or b", "= enable_mubin & (a or b)")
