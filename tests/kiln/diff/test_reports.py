import pytest

from kiln.diff import reports
from kiln.formats.reports import Report
from kiln.selftest.matrix import HEADINGS, Row


def report(outcomes, verdict="candidate", **environment):
    checks = [
        {"id": name, "tier": "host", "outcome": outcome, "detail": "why\nmore"}
        for name, outcome in outcomes.items()
        if outcome
    ]
    return Report.of({"format": 1, "verdict": verdict, "checks": checks, "environment": environment})


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("passed", "failed", "broke"),
        ("passed", "warned", "broke"),
        (None, "failed", "broke"),
        ("failed", "passed", "recovered"),
        ("skipped", "passed", "started-running"),
        ("not-run", "failed", "started-running"),
        ("passed", "skipped", "stopped-running"),
        ("failed", "not-run", "stopped-running"),
        ("passed", None, "stopped-running"),
        (None, "passed", "added"),
        ("skipped", None, "removed"),
        ("skipped", "not-run", "changed"),
    ],
)
def test_kinds_of_change(old, new, kind):
    comparison = reports.compare(report({"a": old, "b": "passed"}), report({"a": new, "b": "passed"}))
    assert [(change.id, change.kind) for change in comparison.checks] == [("a", kind)]
    assert f"a: {old or 'absent'} -> {new or 'absent'}" in reports.describe(comparison)


def test_an_upgrade_with_the_same_verdict():
    old = report(
        {"host.canary[tensor-descriptors]": "skipped", "host.liger[rope]": "passed"},
        packages={"torch": "2.9.0", "numpy": "1.26.4"},
        compat=[{"name": "workspace_multibuffer", "state": "skipped"}],
        heuristics={"served": ["mm"], "missing": []},
    )
    new = report(
        {"host.canary[tensor-descriptors]": "warned", "host.liger[rope]": "skipped"},
        packages={"torch": "2.10.0", "numpy": "1.26.4"},
        compat=[{"name": "workspace_multibuffer", "state": "applied"}],
        heuristics={"served": [], "missing": ["mm"]},
    )
    assert reports.describe(reports.compare(old, new)).splitlines() == [
        "Verdict: candidate -> candidate",
        "",
        "No longer run, so they prove nothing now:",
        "  host.liger[rope]: passed -> skipped (why)",
        "",
        "Run now, and did not before:",
        "  host.canary[tensor-descriptors]: skipped -> warned (why)",
        "",
        "Environment:",
        "  heuristic mm: served -> missing",
        "  package torch: 2.9.0 -> 2.10.0",
        "  patch workspace_multibuffer: skipped -> applied",
    ]


def test_equal_reports_and_one_with_no_environment():
    whole = report({"a": "passed"}, python="3.11.2")
    assert not reports.compare(whole, whole).differs
    died = Report.of_failure("it died")
    assert [change.kind for change in reports.compare(whole, died).checks] == ["broke", "stopped-running"]


def test_capabilities_that_come_and_go():
    able = report({"device.sdpa[600]": "passed"}, "verified")
    unable = report({"device.sdpa[600]": "skipped"}, "verified").updated(capabilities={"missing": ["device.sdpa[600]"]})
    assert "Capabilities lost:\n  device.sdpa[600]: passed -> skipped" in reports.describe(
        reports.compare(able, unable)
    )
    assert [change.kind for change in reports.compare(unable, able).checks] == ["gained"]
    row = Row.of("image", unable.updated(capabilities={"present": ["a", "b"], "missing": ["c"]}))
    assert dict(zip(HEADINGS, row.cells(), strict=True))["CAPABILITIES"] == "2/3"
