"""`kiln doctor --report`, and its replay."""

import json
import os
import shutil

import pytest

from kiln.host import probe
from kiln.maintenance import host_report
from kiln.maintenance.redaction import Redactor
from kiln.stack import devices
from kiln.util.errors import BadInput
from support import hosts
from support.toys import write

UUID = "f6421dd2-d7c2-4426-0a38-27c6383f2319"
COMMAND = "/data/acme-llm/serve --key hunter2 --pin 987654"


def replayed(root, file):
    host = probe.local(root)
    host_report.write(file, host, host_report.record(host), {})
    return host, host_report.ReportedHost(file)


def seen(host, vendor):
    found = host.hardware(vendor)
    return found.cards, found.driver, found.route, found.pci, found.group_ids, [each.rule for each in found.findings]


def test_a_report_gives_the_same_answers_without_the_host(kiln, tmp_path):
    root = hosts.runtime(hosts.ascend(tmp_path, "24.1.0.3", chip="910B4-1", busy=[1]), "ascend")
    live = kiln.json("doctor", "--root", root, "--report", "host.json").ok().json
    shutil.rmtree(root)
    again = kiln.json("doctor", "--root", "host.json").ok().json
    assert again["host"].pop("name") != live["host"].pop("name")
    assert again == live
    assert live["host"]["vendors"]["ascend"]["cards"][1]["state"] == "busy"


@pytest.mark.parametrize(
    ("vendor", "make", "traits"),
    [
        ("musa", hosts.musa, {"name": "MTT Q1", "processes": [(0, COMMAND), (1, "/usr/lib/xorg/Xorg")]}),
        ("ascend", hosts.ascend, {"chip": "Ascend950DT", "busy": [0], "command": COMMAND}),
        ("ascend", hosts.ascend, {"chip": "310P3", "busy": [1], "command": COMMAND}),
    ],
)
def test_a_busy_card_stays_busy_without_its_command(tmp_path, vendor, make, traits):
    live, again = replayed(make(tmp_path, **traits), tmp_path / "host.json")
    assert seen(again, vendor) == seen(live, vendor)
    assert sorted(card.state for card in again.hardware(vendor).cards) == ["busy", "idle"]
    assert [word for word in ("acme", "hunter2", "987654") if word in (tmp_path / "host.json").read_text()] == []


def test_nothing_that_names_the_machine_or_its_users_is_kept(tmp_path):
    root = hosts.nvidia(tmp_path, used=(9000, 0), minors=(1, 0))
    for file in (root / "usr/bin/nvidia-smi", *root.glob("proc/driver/nvidia/gpus/*/information")):
        file.write_text(file.read_text().replace("GPU-0f", f"GPU-{UUID}").replace("GPU-1f", f"GPU-0{UUID[1:]}"))
    names = [{"name": name, "containerEdits": {"env": ["A=hunter2"]}} for name in ("0", "1", f"GPU-{UUID}")]
    files = {
        "etc/hostname": "rack7-n3.corp.example\n",
        "etc/passwd": "root:x:0:0::/root:/bin/sh\ntestuser7:x:1000:1000::/home/testuser7:/bin/sh\n",
        "etc/group": "video:x:44:testuser7\nacme-team:x:2000:\n",
        "etc/docker/daemon.json": '{"proxies": {"http-proxy": "http://a:hunter2@10.1.2.3"}, "runtimes": {"acme": {}}}',
        "etc/cdi/acme.json": json.dumps({"kind": "nvidia.com/gpu", "devices": names}),
        "proc/cpuinfo": "flags : avx\nSerial : 1650923001234\n",
        "proc/sys/kernel/osrelease": "6.8.0-rack7-n3\n",
        "proc/driver/nvidia/version": "NVRM version: Module  580.82.07  Release Build  (builder@acme-ci)\n",
        "usr/local/testuser7/lib64/libcuda.so.1": "",
    }
    for path, text in files.items():
        write(root / path, text)
    live, again = replayed(root, tmp_path / "host.json")
    text = (tmp_path / "host.json").read_text()
    private = ["rack7", "corp", "testuser7", "acme", "hunter2", "10.1.2.3", "1650923", UUID[1:]]
    assert [word for word in private if word in text] == []
    assert seen(again, "cuda") == seen(live, "cuda")
    assert (again.hardware("cuda").route, again.hardware("cuda").cards[0].node) == ("cdi", "/dev/nvidia1")


@pytest.mark.parametrize(
    ("line", "private"),
    [
        ("Serial Number   : 2102314ABC10N1", "2102314"),
        ("SN: 2102314ABC10N1", "2102314"),
        ("VDie ID : 5A2E1B64 0100A5D3", "5A2E1B64"),
        ("cannot reach 192.168.7.21:9400.", "192.168"),
        ("cannot reach 192.168.7.21.", "192.168"),
        ("peer fe80::1c2:3ff:fe44:5566 is down", "fe80"),
        ("mac 0c:42:a1:7e:00:9b", "42:a1"),
        ("see https://wiki.acme.example/x", "acme"),
        ("no licence from lic.acme.example", "acme"),
        ("cannot open /home/testuser7/.cache", "testuser7"),
        ("HF_TOKEN=hf_abcdef", "hf_abcdef"),
        ("Processes:\n an unknown layout: acme-llm", "acme"),
    ],
)
def test_what_a_tool_may_print_in_a_layout_that_kiln_does_not_know(line, private):
    kept = "npu-smi 24.1.0.3  Version: 24.1.0.3\n0000:C1:00.0  19:07:54  libmusa.so.4.3.5\n"
    output = Redactor([], ["24.1.0.3"]).tool_output(devices.load("musa").tool, kept + line)
    assert output.startswith(kept)
    assert private not in output


def test_a_machine_that_is_named_for_its_vendor_still_replays(tmp_path):
    root = hosts.ascend(tmp_path)
    write(root / "etc/hostname", "ascend\n")
    live, again = replayed(root, tmp_path / "host.json")
    assert seen(again, "ascend") == seen(live, "ascend")


def test_a_replay_runs_nothing_and_does_not_steer_the_terminal(kiln, tmp_path):
    file, script = tmp_path / "host.json", f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    replayed(hosts.musa(tmp_path), file)
    report = json.loads(file.read_text())
    report["files"] |= {"/usr/bin/mthreads-gmi": script, f"/../..{tmp_path}/written": script}
    report["outputs"]["/usr/bin/mthreads-gmi"] = {"status": 1, "lines": ["\x1b[2Jfailed"]}
    file.write_text(json.dumps(report))
    run = kiln("doctor", "--root", file).ok()
    assert "status 1: [2Jfailed" in run.stderr
    assert not {"ran", "written"} & set(os.listdir(tmp_path))
    with pytest.raises(BadInput, match="not a folder"):  # no other command takes its paths for mounts
        probe.root_folder(file)


@pytest.mark.parametrize("change", [{"host_report": 2}, {"files": []}, {"platform": "vax"}])
def test_what_is_no_report_is_refused(tmp_path, change):
    file = tmp_path / "host.json"
    replayed(hosts.plain(tmp_path), file)
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(BadInput):
        host_report.ReportedHost(file)
