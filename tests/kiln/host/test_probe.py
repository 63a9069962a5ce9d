"""What kiln reads of a host, and whether an image fits it."""

import hashlib
import json
import shutil
import time
from types import SimpleNamespace

import pytest

from kiln.host import chip, fit, hardware, probe
from kiln.host.fit import Needs
from kiln.stack import devices
from kiln.stack import vendor as vendors
from support import hosts, toys
from support.toys import write


def found(root, vendor):
    return probe.local(root).hardware(vendor)


def judged(root, *needs):
    return fit.assess(probe.local(root), Needs(*needs))


def rules(findings):
    return [finding.rule for finding in findings]


@pytest.mark.parametrize(
    ("make", "needs"),
    [
        (hosts.nvidia, ("cuda", "sm90", "13.0")),
        (hosts.musa, ("musa", "s5000", "5.2.0")),
        (hosts.ascend, ("ascend", "a2", "9.1.0")),
    ],
)
def test_a_sound_host_fits_its_vendor_and_no_other(tmp_path, make, needs):
    root = make(tmp_path)
    assert judged(root, *needs).findings == []
    assert probe.local(root).vendors() == [needs[0]]
    assert [(card.id, card.chip, card.state) for card in found(root, needs[0]).cards] == [
        (0, needs[1], "idle"),
        (1, needs[1], "idle"),
    ]
    assert judged(root, "cpu").verdict == "fits"
    for other in devices.by_vendor().keys() - {needs[0]}:
        assert rules(judged(root, other).findings) == ["host.no-card"]


@pytest.mark.parametrize(
    ("make", "vendor", "path", "named"),
    [
        (hosts.ascend, "ascend", "dev/davinci_manager", "/dev/davinci_manager"),
        (hosts.ascend, "ascend", "dev/devmm_svm", "/dev/devmm_svm"),
        (hosts.ascend, "ascend", "usr/local/Ascend/driver/lib64/driver/libascend_hal.so", "libascend_hal.so"),
        (hosts.nvidia, "cuda", f"{hosts.LIBRARIES}/libcuda.so.1", "libcuda.so.1"),
        (hosts.nvidia, "cuda", "dev/nvidia-uvm", "/dev/nvidia-uvm"),
    ],
)
def test_cards_without_a_part_of_the_driver_are_a_host_fault_that_names_it(tmp_path, make, vendor, path, named):
    root = make(tmp_path)
    (root / path).unlink()
    result = judged(root, vendor)
    assert (result.verdict, result.fault) == ("refused", "host")
    assert [named in finding.message for finding in result.findings] == [True]


def test_what_the_runtime_makes_itself_may_be_absent(tmp_path):
    root = hosts.runtime(hosts.nvidia(tmp_path), "nvidia")
    (root / "dev/nvidia-uvm").unlink()
    assert judged(root, "cuda").verdict == "fits"


def test_a_card_on_the_bus_without_nodes_has_no_driver(tmp_path):
    root = hosts.plain(tmp_path)
    hosts.pci(root, 1, "19e5", "1711", "030000")  # the same maker's server console
    hosts.pci(root, 2, "10de", "22ba", "040300")  # a sound function
    assert found(root, "ascend").findings == found(root, "cuda").findings == []
    hosts.pci(root, 3, "19e5", "d802", "120000")
    assert rules(judged(root, "ascend").findings) == ["host.driver-not-loaded"]


@pytest.mark.parametrize("node", ["mtgpu.{}", "mtgpu{}"])
def test_musa_nodes_are_found_in_either_spelling(tmp_path, node):
    cards = found(hosts.musa(tmp_path, node=node), "musa").cards
    assert [card.node for card in cards] == [f"/dev/{node.format(number)}" for number in (0, 1)]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "the file is empty"),
        ("true", "it printed nothing"),
        ("echo 'failed to initialize mtml'; exit 9", "status 9: failed to initialize mtml"),
        ("trap '' TERM; sleep 60 & sleep 60", "gave no answer"),
    ],
)
def test_a_broken_tool_is_a_finding_and_the_cards_are_still_known(tmp_path, monkeypatch, script, said):
    monkeypatch.setattr(hardware, "TOOL_SECONDS", 1)
    root = hosts.musa(tmp_path)
    hosts.tool(root, "usr/bin/mthreads-gmi", script) if script else write(root / "usr/bin/mthreads-gmi", "")
    started = time.monotonic()
    result = found(root, "musa")
    assert time.monotonic() - started < 30, "the hung tool was waited for"
    assert rules(result.findings) == ["host.tool"]
    assert said in result.findings[0].message
    assert [card.state for card in result.cards] == ["unknown", "unknown"]


@pytest.mark.parametrize(
    ("name", "chip_name"), [("910B3", "a2"), ("Ascend910", "a3"), ("310P3", "310p"), ("Ascend950PR", "950")]
)
def test_each_layout_of_npu_smi_gives_chips_and_who_is_busy(tmp_path, name, chip_name):
    cards = found(hosts.ascend(tmp_path, chip=name, numbers=(4, 5, 6, 7), busy=[5]), "ascend").cards
    assert {card.chip for card in cards} == {chip_name}
    assert {card.id: card.state for card in cards} == {4: "idle", 5: "busy", 6: "idle", 7: "idle"}
    assert all(card.node == f"/dev/davinci{card.id}" for card in cards)


def test_an_nvidia_index_is_not_taken_for_its_node(tmp_path):
    cards = found(hosts.nvidia(tmp_path, used=(9000, 0), minors=(1, 0)), "cuda").cards
    assert [(card.id, card.node, card.state) for card in cards] == [
        (0, "/dev/nvidia1", "busy"),
        (1, "/dev/nvidia0", "idle"),
    ]


@pytest.mark.parametrize("with_tool", [True, False])
def test_an_image_for_the_910b_is_refused_on_a_310p(tmp_path, with_tool):
    root = hosts.ascend(tmp_path, chip="310P3")
    if not with_tool:
        (root / "usr/local/bin/npu-smi").unlink()
    result = judged(root, "ascend", "a2")
    assert (result.verdict, result.fault) == ("refused", "image")
    assert "--chip 310p" in result.findings[-1].fix
    assert judged(root, "ascend", "310p").fault is None


def test_a_card_that_kiln_has_no_chip_for_is_refused(tmp_path):
    root = hosts.nvidia(tmp_path, name="Tesla V100-SXM2-32GB", capability="7.0")
    assert rules(judged(root, "cuda", "sm90").findings) == ["image.chip"]


@pytest.mark.parametrize("driver", ["570.86.10", "570.124.06"])
@pytest.mark.parametrize(("sdk", "verdict"), [("12.8", "fits"), ("12.9", "caveat"), ("13.0", "refused")])
def test_nvidia_driver_570(tmp_path, driver, sdk, verdict):
    assert judged(hosts.nvidia(tmp_path, driver), "cuda", "sm90", sdk).verdict == verdict


@pytest.mark.parametrize(
    ("make", "driver", "needs", "verdict"),
    [
        (hosts.ascend, "25.0.rc1.1", ("ascend", "a2", "9.1.0"), "refused"),
        (hosts.ascend, "25.0.rc1.1", ("ascend", "a2", "9.0.1"), "fits"),
        (hosts.ascend, "26.0.RC1", ("ascend", "a2", "9.2.1"), "fits"),
        (hosts.ascend, "unknown", ("ascend", "a2", "9.1.0"), "caveat"),
        (hosts.musa, "3.3.5-server", ("musa", "s5000", "5.2.0"), "caveat"),
        (hosts.musa, "3.3.5-server", ("musa", "s5000", "4.3.6"), "fits"),
    ],
)
def test_drivers_whose_versions_are_not_numbers(tmp_path, make, driver, needs, verdict):
    assert judged(make(tmp_path, driver), *needs).verdict == verdict


def test_an_image_for_another_platform_is_refused(tmp_path):
    host = probe.local(hosts.plain(tmp_path))
    other = ({"linux/amd64", "linux/arm64"} - {host.platform}).pop()
    assert rules(fit.assess(host, Needs("cpu", platform=other)).findings) == ["image.platform"]
    assert fit.assess(host, Needs("cpu", platform=host.platform)).verdict == "fits"


def test_the_hosts_chip_is_found_without_its_tool_where_the_bus_tells(tmp_path, monkeypatch):
    root = hosts.ascend(tmp_path, chip="Ascend910")
    hosts.tool(root, "usr/local/bin/npu-smi", f"touch {tmp_path}/ran")
    monkeypatch.setenv("KILN_HOST_ROOT", str(root))
    assert chip.of_host(vendors.load("ascend")) == "a3"
    assert not (tmp_path / "ran").exists()
    shutil.rmtree(root / "dev")
    assert chip.of_host(vendors.load("ascend")) is None


@pytest.mark.parametrize("name", devices.by_vendor())
def test_device_data_names_only_chips_that_the_vendor_has(name):
    vendor, data = vendors.load(name), devices.load(name)
    assert all(vendor.chip_named(word, "devices.toml") for word in data.chips)
    assert data.kubernetes.keys() - vendor.chips.keys() == {"default"}


def test_what_a_real_h100_host_printed(tmp_path):
    root = hosts.plain(tmp_path)
    for path in ("nvidia0", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-caps/nvidia-cap1"):
        write(root / "dev" / path, "")
    write(root / "usr/local/nvidia/lib64/libcuda.so.1", "")
    banner = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\n"
    write(root / "proc/driver/nvidia/version", banner)
    row = "0, GPU-f6421dd2-d7c2-4426-0a38-27c6383f2319, 9.0, 0, 580.178.04, NVIDIA H100 80GB HBM3"
    hosts.tool(root, "usr/local/nvidia/bin/nvidia-smi", hosts.printing(row))
    result = found(root, "cuda")
    assert (result.driver, [(card.chip, card.state) for card in result.cards]) == ("580.178.04", [("sm90", "idle")])
    assert judged(root, "cuda", "sm90", "13.0").findings == []


def test_this_machines_chip_is_not_taken_for_that_of_a_remote_docker_context(tmp_path, monkeypatch):
    meta = {"Name": "far", "Metadata": {}, "Endpoints": {"docker": {"Host": "ssh://node.invalid"}}}
    toys.write(tmp_path / "contexts/meta" / hashlib.sha256(b"far").hexdigest() / "meta.json", json.dumps(meta))
    toys.write(tmp_path / "config.json", '{"currentContext": "far"}')
    root = hosts.nvidia(tmp_path)
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "KILN_ENGINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(chip, "glob", SimpleNamespace(escape=str, glob=lambda pattern: ["/dev/nvidia0"]))
    monkeypatch.setattr(probe, "root_folder", lambda chosen=None: root)
    assert chip.of_host(vendors.load("cuda")) == "sm90"
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert chip.of_host(vendors.load("cuda")) is None
