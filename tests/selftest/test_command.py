"""Verdicts, waivers and usage."""

import json

import pytest

from kiln.stack.schema import DTYPES
from kiln_selftest import cli, report
from kiln_selftest.manifest import DTYPES as CHECKED_DTYPES
from kiln_selftest.report import CARD, Check
from kiln_selftest.runner.session import Selection
from kiln_selftest.runner.waivers import Waivers


@pytest.mark.parametrize(
    ("card", "other", "selection", "verdict"),
    [
        ("passed", "passed", Selection(), "verified"),
        ("passed", "warned", Selection(), "verified"),
        ("not-run", "passed", Selection(), "candidate"),
        ("warned", "passed", Selection(), "candidate"),
        ("passed", "passed", Selection(keyword="card"), "partial"),
        ("passed", "passed", Selection(tiers=frozenset({"image", "device"})), "partial"),
        ("passed", "failed", Selection(), "failed"),
        ("not-run", "failed", Selection(keyword="pins"), "failed"),
    ],
)
def test_verdicts(card, other, selection, verdict):
    checks = [Check(CARD, card), Check("image.pins", other)]
    assert report.verdict_of(checks, narrowed=selection.narrowed) == verdict


@pytest.mark.parametrize(
    ("waivers", "outcome"),
    [
        ({"host.matmul[float16]": "why"}, "warned"),
        ({"host.matmul": "why"}, "warned"),
        ({"host.matmul[float32]": "why"}, "failed"),
        ({"host": "why"}, "failed"),
        ({"host.matmul": ""}, "failed"),
    ],
)
def test_a_waiver_names_its_check_and_gives_a_reason(waivers, outcome):
    assert Waivers(waivers).apply(Check("host.matmul[float16]", "failed", "off by 3")).outcome == outcome


@pytest.mark.parametrize(
    ("waived", "pointed_out"),
    [("host.matmull", True), ("host.matmal[float16]", True), ("host.matmul[float32]", False), ("host.softmax", False)],
)
def test_a_failed_check_points_out_a_misspelt_waiver(waived, pointed_out):
    check = Waivers({waived: "why"}).apply(Check("host.matmul[float16]", "failed", "off by 3"))
    assert (check.outcome, f"The stack waives `{waived}`" in check.detail) == ("failed", pointed_out)


def test_a_stack_may_set_exactly_the_tolerances_that_the_self_test_has():
    assert set(DTYPES) == set(CHECKED_DTYPES)


@pytest.mark.parametrize(
    ("manifest", "arguments", "message"),
    [
        ("{", [], "cannot read"),
        ('{"format": 2}', [], "not in format 1"),
        ('{"format": 1}', [], "not a valid manifest"),
        ('{"format": 1, "stack": {}, "selftest": {"imports": "torch"}}', [], "'imports' must be a list"),
        ('{"format": 1, "stack": {}, "selftest": {"timeout": 0}}', [], "positive"),
        ('{"format": 1, "stack": {}}', ["-k", "a and"], "not an expression"),
        ('{"format": 1, "stack": {}}', ["--tier", "image", "-k", "nonesuch"], "no check matches"),
        ('{"format": 1, "stack": {}}', ["--tier", "image", "--require-device"], "needs the device tier"),
        ('{"format": 1, "stack": {}}', ["--junit", "/dev/null/junit.xml"], "cannot write"),
    ],
)
def test_bad_usage_is_a_finding_with_a_fix(tmp_path, capsys, monkeypatch, manifest, arguments, message):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "manifest.json").write_text(manifest)
    assert cli.main(["--json", "--manifest", str(tmp_path / "manifest.json"), *arguments]) == 2
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert message in finding["message"]
    assert finding["fix"]


@pytest.mark.slow
def test_text_output_gives_each_failure_in_full(image):
    image.stack["pins"] = {"torch": "2.13.0"}
    result = image.run("--tier", "image", "-k", "pins or lock")
    assert result.status == 1
    assert "FAILED image.pins\n    torch is not installed, but 2.13.0 is pinned\n    Fix:" in result.stdout
    assert result.stdout.endswith("failed: do not ship this image\n")
