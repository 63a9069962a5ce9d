import pytest

from support import hosts
from support.small_images import labels
from support.toys import write


def stacks(run):
    return {stack["id"]: stack for stack in run.json["stacks"]}


def test_every_stack_gets_an_answer_for_the_hosts_chip(kiln, tmp_path):
    run = kiln.json("doctor", "--root", hosts.ascend(tmp_path, chip="310P3")).ok()
    answers = stacks(run)
    assert answers["cpu/torch"]["verdict"] == "fits"
    assert (answers["ascend/vllm"]["verdict"], answers["ascend/vllm"]["chip"]) == ("fits", "310p")
    assert (answers["ascend/torch"]["verdict"], answers["ascend/torch"]["fault"]) == ("refused", "image")
    assert (answers["cuda/torch"]["verdict"], answers["cuda/torch"]["fault"]) == ("refused", "host")
    assert all(finding["fix"] for stack in answers.values() for finding in stack["findings"])
    assert run.json["host"]["vendors"]["ascend"]["driver"] == "25.5.0"
    assert run.json["host"]["cpu_flags"]["avx2"] is True
    assert run.json["host"]["cpu_flags"]["avx512f"] is False


def test_a_host_fault_is_shown_with_its_fix(kiln, tmp_path):
    root = hosts.ascend(tmp_path)
    (root / "dev/davinci_manager").unlink()
    run = kiln("doctor", "--root", root)
    assert run.status == 3
    assert "no /dev/davinci_manager. The host is at fault" in run.stderr
    assert "fix: Reinstall the driver" in run.stderr
    assert "910B3, a2, /dev/davinci1" in run.stdout


def test_a_users_stack_with_a_caveat(kiln, tmp_path):
    stack = write(tmp_path / "old.toml", 'extends = "cuda"\nsdk = "12.9"\n')
    run = kiln("doctor", stack, "--root", hosts.nvidia(tmp_path, "570.86.10")).ok()
    assert "fits with a caveat" in run.stdout
    assert "575.51.03" in run.stderr


def test_a_stack_is_named_as_for_every_other_verb(kiln, tmp_path):
    root = hosts.musa(tmp_path)
    assert kiln.json("doctor", "MUSA/", "--root", root).ok().json["stacks"][0]["verdict"] == "fits"
    misspelt = kiln.json("doctor", "musa/vlm", "--root", root)
    assert (misspelt.rules, "musa/vllm" in misspelt.stderr) == (["stack.unknown"], True)


def test_a_mask_in_the_shell_is_explained(kiln, tmp_path):
    run = kiln.json("doctor", "--root", hosts.ascend(tmp_path), env={"ASCEND_RT_VISIBLE_DEVICES": "1,0"}).ok()
    assert [finding["rule"] for finding in run.json["findings"]] == ["device.mask"]


def test_a_missing_engine_is_a_finding_beside_the_rest(kiln):
    run = kiln.json("doctor")
    assert (run.status, run.rules[0]) == (3, "engine.missing")
    assert stacks(run)["cpu/torch"]["verdict"] == "fits"


def test_a_root_that_is_no_folder(kiln, tmp_path):
    assert kiln.json("doctor", "--root", tmp_path / "typo").rules == ["host.root"]


def test_check_takes_the_hosts_chip_unless_one_is_given(kiln, tmp_path):
    on_a100 = {"KILN_HOST_ROOT": hosts.nvidia(tmp_path, name="NVIDIA A100", capability="8.0")}
    assert kiln.json("check", "cuda", env=on_a100).ok().json["chip"] == "sm80"
    assert kiln.json("check", "cuda", "--chip", "sm90", env=on_a100).ok().json["chip"] == "sm90"


@pytest.mark.slow
def test_a_hung_tool_does_not_stop_other_commands(kiln, tmp_path):
    root = hosts.nvidia(tmp_path)
    hosts.tool(root, "usr/bin/nvidia-smi", f"touch {tmp_path}/ran; sleep 600")
    kiln("check", "cpu", env={"KILN_HOST_ROOT": root}).ok()
    assert not (tmp_path / "ran").exists()
    assert "cannot tell which chip" in kiln("check", "cuda", env={"KILN_HOST_ROOT": root}, timeout=60).ok().stderr


def test_an_image_fault_is_told_from_a_host_fault(lab, shelf, tmp_path):
    image = shelf.shell(*labels("ascend", "a2", "9.1.0"))

    def answer(root):
        run = lab.json("doctor", image, "--root", root)
        return run.status, run.json["images"][0]["fault"], run.rules

    assert answer(hosts.ascend(tmp_path / "right")) == (0, None, [])
    assert answer(hosts.ascend(tmp_path / "other", chip="310P3")) == (1, "image", ["image.chip"])
    assert answer(hosts.ascend(tmp_path / "old", "24.1.rc3")) == (3, "host", ["host.driver-version"])
