"""Which cards a container gets, and by which route."""

import json
import shlex

import pytest

from kiln.engine import command_line
from kiln.engine.container import Container
from kiln.host import allocate, probe, run_options
from kiln.host.allocate import DeviceRequest
from kiln.host.fit import Needs
from kiln.util.errors import BadInput, Refused, Unavailable
from support import hosts
from support.toys import write

GATE = {"idle_only": True}


def grant(root, vendor, chip=None, *, image_env=None, env=None, claim=lambda card: True, **wish):
    return allocate.decide(
        probe.local(root), Needs(vendor, chip), DeviceRequest(**wish), image_env or {}, env or {}, claim
    )


def ids(granted):
    return [card.id for card in granted.cards]


def line(granted):
    spec = Container("image", ["true"], None, granted.env, host_config=granted.host_config)
    return shlex.join(command_line.words(["docker"], spec))


def test_the_gate_takes_one_idle_card_and_a_run_all_that_are_free(tmp_path):
    root = hosts.musa(tmp_path, used=(70000, 0, 4))
    assert ids(grant(root, "musa", **GATE)) == [1]
    assert ids(grant(root, "musa")) == [1, 2]


def test_a_card_that_another_kiln_has_claimed_is_passed_over(tmp_path):
    assert ids(grant(hosts.musa(tmp_path), "musa", claim=lambda card: card.id != 0, **GATE)) == [1]


def test_a_busy_card_is_taken_only_by_name(tmp_path):
    root = hosts.ascend(tmp_path, busy=(0, 1))
    unasked = grant(root, "ascend", strict=True, **GATE)
    assert (ids(unasked), [finding.rule for finding in unasked.findings]) == ([], ["host.no-idle-card"])
    with pytest.raises(Unavailable, match="idle"):
        grant(root, "ascend", required=True, **GATE)
    named = grant(root, "ascend", ids=(1,), **GATE)
    assert (ids(named), [finding.rule for finding in named.findings]) == ([1], ["host.card-busy"])


def test_with_a_broken_tool_the_gate_takes_nothing_and_a_run_goes_on(tmp_path):
    root = hosts.musa(tmp_path)
    write(root / "usr/bin/mthreads-gmi", "")
    assert ids(grant(root, "musa", "s5000", **GATE)) == []
    assert ids(grant(root, "musa", "s5000", ids=(1,), **GATE)) == [1]
    assert ids(grant(root, "musa", "s5000", strict=True)) == [0, 1]


def test_no_device_looks_at_nothing_and_disarms_a_default_runtime(tmp_path):
    root = hosts.runtime(hosts.musa(tmp_path), "mthreads")
    hosts.tool(root, "usr/bin/mthreads-gmi", f"touch {tmp_path}/ran")
    granted = grant(root, "musa", use=False, image_env={"MTHREADS_VISIBLE_DEVICES": "all"})
    assert granted.env == {"MTHREADS_VISIBLE_DEVICES": ""}
    assert "runtime" not in granted.host_config
    assert not (tmp_path / "ran").exists()


def test_a_build_for_another_chip_goes_without_a_card_and_a_run_is_refused(tmp_path):
    root = hosts.ascend(tmp_path, chip="310P3")
    assert [(each.severity, each.rule) for each in grant(root, "ascend", "a2", **GATE).findings] == [
        ("warning", "image.chip")
    ]
    with pytest.raises(Refused, match="310P3"):
        grant(root, "ascend", "a2", strict=True)


def test_a_card_that_is_not_there_is_named_with_those_that_are(tmp_path):
    with pytest.raises(Unavailable, match="card 7") as error:
        grant(hosts.musa(tmp_path), "musa", ids=(0, 7))
    assert "0 (MTT S5000), 1 (MTT S5000)" in error.value.findings[0].fix
    with pytest.raises(BadInput, match="uses no card"):
        grant(hosts.musa(tmp_path), "cpu", ids=(0,))


def test_by_hand_on_ascend(tmp_path):
    text = line(grant(hosts.ascend(tmp_path, numbers=(3, 4)), "ascend", ids=(4,)))
    assert text == (
        "docker run --rm --shm-size 16g --device /dev/davinci4 --device /dev/davinci_manager --device /dev/hisi_hdc "
        "--device /dev/devmm_svm -v /usr/local/Ascend/driver:/usr/local/Ascend/driver:ro "
        "-v /usr/local/dcmi:/usr/local/dcmi:ro -v /usr/local/bin/npu-smi:/usr/local/bin/npu-smi:ro "
        "-v /etc/ascend_install.info:/etc/ascend_install.info:ro --group-add 1001 "
        "-e LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64/common:/usr/local/Ascend/driver/lib64/driver "
        "--entrypoint true image"
    )


def test_by_hand_on_nvidia_keeps_the_images_library_path(tmp_path):
    text = line(grant(hosts.nvidia(tmp_path), "cuda", ids=(1,), image_env={"LD_LIBRARY_PATH": "/own"}))
    assert f"-v /{hosts.LIBRARIES}/libcuda.so.1:/usr/local/nvidia/lib64/libcuda.so.1:ro" in text
    assert "-e LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/own " in text
    assert "/dev/nvidia1 " in text
    assert "/dev/nvidia0" not in text


def test_the_runtime_comes_before_cdi_and_cdi_before_the_hook(tmp_path):
    root = hosts.nvidia(tmp_path)
    write(root / "usr/bin/nvidia-container-runtime-hook", "")
    write(root / "etc/cdi/broken.yaml", "{[")
    assert """--gpus '"device=0,1"'""" in line(grant(root, "cuda"))
    write(root / "var/run/cdi/nvidia.yaml", "kind: nvidia.com/gpu\ndevices:\n- name: '0'\n- name: '1'\n- name: all\n")
    assert "--device nvidia.com/gpu=0 --device nvidia.com/gpu=1" in line(grant(root, "cuda"))
    text = line(grant(hosts.runtime(root, "nvidia"), "cuda"))
    assert "--runtime nvidia" in text
    assert "-e NVIDIA_VISIBLE_DEVICES=0,1 " in text
    assert "--device" not in text


def test_a_cdi_spec_for_other_devices_is_not_used(tmp_path):
    root = hosts.musa(tmp_path)
    write(root / "etc/cdi/mt.json", json.dumps({"kind": "mthreads.com/gpu", "devices": [{"name": "all"}]}, indent="\t"))
    assert "--device /dev/mtgpu.0 --device /dev/mtgpu.1 --device /dev/dri" in line(grant(root, "musa"))


@pytest.mark.parametrize(
    ("value", "problem"), [("4", "no card 4 in the container"), ("1,0", "not ascending"), ("0, 1", "first space")]
)
def test_an_ascend_mask_that_would_hide_cards_is_explained(tmp_path, value, problem):
    with pytest.raises(BadInput, match=problem) as error:
        grant(hosts.ascend(tmp_path, numbers=(4, 5)), "ascend", env={"ASCEND_RT_VISIBLE_DEVICES": value})
    assert "local to the container, ascending and without spaces: 0 is the host's 4, 1 is" in str(error.value)


def test_masks_that_work_pass(tmp_path):
    root = hosts.ascend(tmp_path / "a", numbers=(4, 5))
    for value in ("0,1", "1"):
        assert ids(grant(root, "ascend", env={"ASCEND_RT_VISIBLE_DEVICES": value})) == [4, 5]
    for value in ("1,0", "GPU-0f", "-1"):
        assert ids(grant(hosts.nvidia(tmp_path / "n"), "cuda", env={"CUDA_VISIBLE_DEVICES": value})) == [0, 1]


def test_the_runtimes_own_variable_is_not_for_the_user(tmp_path):
    with pytest.raises(BadInput, match="ASCEND_VISIBLE_DEVICES"):
        grant(hosts.ascend(tmp_path), "ascend", env={"ASCEND_VISIBLE_DEVICES": "0"})


@pytest.mark.parametrize(
    ("entry", "flag"),
    [("80", "80:80"), ("9:80/udp", "9:80/udp"), ("127.0.0.1:9:80", "127.0.0.1:9:80"), ("[::1]:9:80", "[::1]:9:80")],
)
def test_ports(entry, flag):
    spec = Container(
        "image", ["true"], None, host_config={"port_bindings": run_options.bindings([run_options.port(entry)])}
    )
    assert command_line.words([], spec)[2:4] == ["-p", flag]


@pytest.mark.parametrize("entry", ["", "0", "70000", "a:80", "1.2.3.4:80", "80/sctp"])
def test_what_is_not_a_port(entry):
    with pytest.raises(BadInput, match="not a port"):
        run_options.port(entry)


def test_volumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_options.volume(".:/data:ro", remote=False) == f"{tmp_path}:/data:ro"
    assert run_options.volume("cache:/data", remote=False) == "cache:/data"
    assert run_options.volume("/only/there:/data", remote=True) == "/only/there:/data"
    for entry, remote, said in [("./typo:/data", False, "there is no"), (".:/data", True, "another machine")]:
        with pytest.raises(BadInput, match=said):
            run_options.volume(entry, remote=remote)
    with pytest.raises(BadInput, match="not a volume"):
        run_options.volume(".:data", remote=False)
