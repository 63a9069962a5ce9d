"""The self-test's runner with cards, on a real engine.

A CDI spec hands /dev/null to containers as a MUSA node, and the image's self-test is a script that looks for it.
So this shows kiln's choices and its passing of devices, and nothing about a card.
"""

import json
from dataclasses import replace

import pytest

from kiln.formats.reports import Report
from kiln.host.probe import Host
from kiln.selftest import report_store, runner
from kiln.util.errors import Refused, Unavailable
from support import hosts, shipping
from support.engines import engine_of
from support.small_images import labels
from support.toys import write

# In one worker, since a kiln passes over a card that another has claimed.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cards")]

SELFTEST = """#!/bin/sh
verdict=candidate outcome=not-run nodes=none
for node in /dev/mtgpu*; do [ -c $node ] && verdict=verified outcome=passed nodes=$node; done
echo 'a banner from a start-up hook'
echo '{"format": 1, "verdict": "'$verdict'", "run": "'$(cat /proc/sys/kernel/random/uuid)'",'
echo ' "had": "'$KILN_SELFTEST_HAD'",'
echo ' "checks": [{"id": "device.card", "tier": "device", "outcome": "'$outcome'", "detail": "'$nodes'"}]}'
"""
REUSING = runner.Options(reuse=True)


@pytest.fixture
def judge(embedded_shelf, tmp_path):
    files = {"/opt/kiln/bin/kiln-selftest": SELFTEST, "/only-this-test": str(tmp_path)}
    name = embedded_shelf.shell(*labels("musa", "s5000", "5.2.0"), files=files)
    settings = write(tmp_path / "cdi.conf", f'[engine]\ncdi_spec_dirs = ["{tmp_path}/root/etc/cdi"]\n')

    def judge(options=REUSING, node="/dev/mtgpu.{}", **host):
        root = hosts.musa(tmp_path, **host)
        edits = [{"deviceNodes": [{"path": node.format(n), "hostPath": "/dev/null"}]} for n in (0, 1)]
        devices = [{"name": f"gpu{n}", "containerEdits": edits[n]} for n in (0, 1)]
        spec = {"cdiVersion": "0.5.0", "kind": "mthreads.com/gpu", "devices": devices}
        write(root / "etc/cdi/musa.json", json.dumps(spec))
        report = runner.run(engine, engine.require_image(name), options)
        return report, report_store.find(report.image)

    kiln = embedded_shelf.runner.using(KILN_HOST_ROOT=tmp_path / "root", CONTAINERS_CONF_OVERRIDE=settings)
    with engine_of(kiln) as engine:
        judge.engine, judge.image = engine, engine.require_image(name)
        yield judge


def test_an_idle_card_verifies_and_a_busy_host_takes_nothing_from_that(judge):
    report, stored = judge(used=(70000, 0))
    assert (report.verdict, report.checks[0].detail) == ("verified", "/dev/mtgpu.1")
    assert (report.host.cards, report.host.driver) == (["MTT S5000"], "5.2.0-server")
    assert stored == report

    later, stored = judge(used=(70000, 70000))
    assert (later.verdict, later.checks[0].detail) == ("candidate", "none")
    assert [finding.rule for finding in later.findings] == ["host.no-idle-card"]
    assert stored == report
    with pytest.raises(Unavailable, match="idle"):
        judge(replace(REUSING, require_device=True), used=(70000, 70000))


def test_an_image_is_compared_with_the_one_it_replaces_unless_it_is_rolled_back_to(judge, embedded_shelf, tmp_path):
    engine, alias = judge.engine, f"{judge.image.names.repository}:{judge.image.names.alias('verified')}"
    holder = engine.require_image(embedded_shelf.shell(files={"/holder": str(tmp_path)}))
    report_store.keep(Report.of(shipping.report("verified", image=engine.config_digest(holder))))
    engine.tag(holder.id, alias)
    assert judge()[0].document["had"] == "device.matmul"
    assert judge(runner.Options())[0].document["had"] == ""
    engine.remove_image(alias)


def test_a_report_is_reused_only_for_the_same_checks_card_and_driver(judge):
    without, _ = judge(replace(REUSING, use_device=False))
    assert without.verdict == "candidate"
    first, _ = judge()
    assert first.verdict == "verified"
    assert judge()[0].document["run"] == first.document["run"]

    for narrowed in (replace(REUSING, tiers=["device"]), replace(REUSING, extras=runner.Extras(["-k=card"]))):
        report, stored = judge(narrowed)
        assert report.document["run"] != first.document["run"] == stored.document["run"]

    runs = [
        first.document["run"],
        judge(runner.Options())[0].document["run"],
        judge(driver="5.2.1-server")[0].document["run"],
    ]
    runs.append(judge(replace(REUSING, devices=(1,)), driver="5.2.1-server")[0].document["run"])
    assert len(set(runs)) == 4


def test_a_card_that_the_container_cannot_see_is_the_hosts_fault_and_is_tried_again(judge):
    report, _ = judge(node="/dev/other{}")
    assert [finding.rule for finding in report.findings] == ["host.card-unusable"]
    with pytest.raises(Unavailable, match="was given card 0"):
        judge(replace(REUSING, require_device=True), node="/dev/other{}")
    assert judge()[0].verdict == "verified"


def test_an_emulated_cpu_does_not_verify(shelf, monkeypatch):
    passing = SELFTEST.replace("verdict=candidate outcome=not-run", "verdict=verified outcome=passed")
    name = shelf.shell(*labels("cpu", "generic"), files={"/opt/kiln/bin/kiln-selftest": passing})
    with engine_of(shelf.runner) as engine:
        image = engine.require_image(name)
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(Host, "platform", ({"linux/amd64", "linux/arm64"} - {image.platform.name}).pop())
            report = runner.run(engine, image, runner.Options())
            assert (report.verdict, report.checks[0].outcome) == ("candidate", "not-run")
            with pytest.raises(Refused, match="this host is"):
                runner.run(engine, image, runner.Options(require_device=True))
        assert runner.run(engine, image, REUSING).verdict == "verified"


def test_an_image_that_this_host_cannot_execute_has_not_failed(shelf, monkeypatch):
    name = shelf.shell(*labels("cpu", "generic"), files={"/opt/kiln/bin/kiln-selftest": b"\x7fELF for no machine"})
    with engine_of(shelf.runner) as engine:
        image = engine.require_image(name)
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(Host, "platform", ({"linux/amd64", "linux/arm64"} - {image.platform.name}).pop())
            with pytest.raises(Unavailable, match="cannot run linux/"):
                runner.run(engine, image, runner.Options())
        assert report_store.find(engine.config_digest(image)) is None
        assert runner.run(engine, image, runner.Options()).verdict == "failed"  # on its own platform it has
