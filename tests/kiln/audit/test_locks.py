"""`kiln audit STACK`, with the real scanner on small exports."""

import json
import os
import zipfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from kiln.audit.inventory import upstream_of
from support import shipping, toys
from support.advisories import CRITICAL, MEDIUM, advisory, affected, day, export, unrelated

pytestmark = pytest.mark.slow

FLAW = advisory("TEST-1", affected("lib", "0", "1.1"), cvss=CRITICAL, aliases=["CVE-0000-1"], summary="A flaw")
WITHOUT_DEBS = f'audit.waive."audit.os-unlocked" = {{ reason = "no engine", until = {day(1)} }}'


@pytest.fixture
def audit(world):
    """Writes an export of the records, and audits a stack that was locked while lib 1.0 was the newest."""
    world.kiln = world.kiln.using(PATH=shipping.path_with("osv-scanner"))
    world.configure('advisories = "osv"')
    toys.wheel(world.public.folder, "lib", "1.0")

    def run(*records, top='requirements = ["lib"]', flags=(), waive_os=True):
        world.lock(f"{top}\n{WITHOUT_DEBS}" if waive_os else top).ok()
        export(world.folder / "osv", *records)
        return world.kiln.json("audit", "toy.toml", *flags)

    return run


def by_id(result):
    return {each["id"]: each for each in result.json["vulnerabilities"]}


def test_the_command_that_it_gives_takes_the_fix(audit, world):
    result = audit(FLAW)
    assert (result.status, result.rules, result.json["upgrades"]) == (1, ["TEST-1"], ["lib"])
    assert "lib 1.0 has TEST-1 (CVE-0000-1): critical, fixed in 1.1" in result.stderr
    toys.wheel(world.public.folder, "lib", "1.1")
    program, *words = by_id(result)["TEST-1"]["fix"].split("`")[1].split()
    assert program == "kiln"
    world.kiln(*words).ok()
    assert world.kiln.json("audit", "toy.toml").ok().json["vulnerabilities"] == []


@pytest.mark.parametrize(
    ("top", "name", "said"),
    [
        ("", "torch", "The pin torch==2.13.1 forbids"),
        ('requirements = ["lib==1.0"]', "lib", "pins lib==1.0, which forbids"),
        ('requirements = ["lib"]\nconstraints = ["Lib<2"]', "lib", "pins Lib<2, which forbids"),
        ('requirements = ["lib>=1,!=3"]', "lib", "--upgrade-package lib"),
    ],
)
def test_it_says_when_a_pin_forbids_the_fix(audit, top, name, said):
    result = audit(advisory("TEST-1", affected(name, "0", "3")), top=top)
    assert said in by_id(result)["TEST-1"]["fix"]
    assert result.json["upgrades"] == ([] if "forbids" in said else [name])


@pytest.mark.parametrize(
    ("version", "upstream"),
    [
        ("2.11.0.post2+musa5.2.0", "2.11.0"),
        ("2.13.0+cpu", "2.13.0"),
        ("2.6.0a0+ecf3bae40a.nv25.01", "2.6.0a0"),  # made before 2.6.0, and so without its fixes
        ("2.9.0.post0", "2.9.0.post0"),
        ("unknown", None),
    ],
)
def test_upstream_versions(version, upstream):
    assert upstream_of(version) == upstream


def test_a_vendors_build_is_matched_as_upstream_and_its_own_package_is_not_scanned(audit, world):
    toys.wheel(world.folder / "wheels", "fork", "2.11.0.post2+musa5.2.0")
    toys.wheel(world.folder / "wheels", "plugin", "1.0+musa5.2.0")
    last = affected("fork", "0")
    last["ranges"][0]["events"].append({"last_affected": "2.11.0"})
    result = audit(advisory("TEST-1", last), top='wheels = ["wheels"]\nrequirements = ["fork", "plugin"]')
    assert "fork 2.11.0.post2+musa5.2.0 (as 2.11.0) has TEST-1: unrated, affects up to 2.11.0" in result.stderr
    assert "plugin" in [each["name"] for each in result.json["unjudged"]]


def test_records_as_the_databases_write_them(audit):
    commits_first = affected("lib", "0", "1.2")
    commits_first["ranges"].insert(0, {"type": "GIT", "repo": "x", "events": [{"introduced": "0"}]})
    found = by_id(
        audit(
            advisory("TEST-1", affected("lib", "0", "0.9", "1.0", "1.0.4", "2.0", "2.0.1"), cvss=MEDIUM),
            advisory("TEST-2", commits_first, database_specific={"severity": "MODERATE"}),
            advisory("TEST-3", affected("LIB", "0", "1.1"), aliases=["CVE-0000-3"], details="a\x1b[2J\nb"),
            advisory("TEST-4", affected("lib", "0", "1.3"), aliases=["CVE-0000-3"], cvss=CRITICAL),
            advisory("TEST-5", affected("lib", "0"), withdrawn="2020-01-01T00:00:00Z"),
            advisory("TEST-6", affected("lib", "0", "1.0")),
        )
    )
    assert {id: (each["severity"], each["fixed"]) for id, each in found.items()} == {
        "TEST-1": ("medium", "1.0.4"),
        "TEST-2": ("medium", "1.2"),
        "TEST-3": ("critical", "1.3"),
    }
    assert (found["TEST-3"]["aliases"], found["TEST-3"]["summary"]) == (["CVE-0000-3", "TEST-4"], "a [2J b")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_text("<html>404</html>"),
        lambda path: zipfile.ZipFile(path, "w").close(),
        lambda path: (path.parents[2] / "site.toml").write_text(""),
    ],
    ids=["missing", "no-zip", "empty", "not-configured"],
)
def test_with_no_data_it_never_says_clean(audit, world, spoil):
    audit(unrelated()).ok()
    spoil(world.folder / "osv/PyPI/all.zip")
    result = world.kiln("audit", "toy.toml", "--sarif", "out.sarif", "--sbom", "out.json")
    assert result.status == 3 and "[audit.no-data]" in result.stderr
    assert "not audited (0 packages scanned" in result.stdout and "lib" in result.stdout
    (run,) = json.loads((world.folder / "out.sarif").read_text())["runs"]
    assert run["invocations"][0]["executionSuccessful"]  # or GitHub would not show the result
    assert ("audit.no-data", "error") in [(each["ruleId"], each["level"]) for each in run["results"]]
    sbom = (world.folder / "out.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None and "pkg:pypi/lib@1.0" in sbom


def test_a_scanner_that_fails_gives_no_clean_result(audit, world):
    script = "#!/bin/sh\necho osv-scanner version: 2.2.2\n[ $1 != scan ] || exit 127"
    toys.write(world.folder / "bin/osv-scanner", script).chmod(0o755)
    world.kiln = world.kiln.using(PATH=f"{world.folder}/bin:{os.environ['PATH']}")
    result = audit(FLAW)
    assert (result.status, result.rules) == (3, ["audit.scanner"])


def test_old_advisories_in_a_new_file_are_stale_and_still_searched(audit, world):
    stale = audit(unrelated(age=15))
    assert (stale.status, stale.rules, stale.json["outcome"]) == (3, ["audit.stale"], "not-audited")
    found = audit(advisory("TEST-1", affected("lib", "0", "2"), age=15))
    assert (found.status, found.rules) == (1, ["TEST-1", "audit.stale"])
    world.configure('advisories = "osv"\nadvisories_days = 15')
    audit(unrelated(age=15)).ok()


def test_a_lock_without_debs_is_not_audited(audit):
    result = audit(unrelated(), waive_os=False)
    assert (result.status, result.rules, result.json["outcome"]) == (3, ["audit.os-unlocked"], "not-audited")
    assert "none found" not in result.stdout


def test_what_does_not_count_takes_a_line_for_each_package(audit, world):
    unfixed = [advisory(f"TEST-{number}", affected("lib", "0"), cvss=CRITICAL) for number in range(200)]
    assert len(audit(*unfixed).ok().json["vulnerabilities"]) == 200
    short = world.kiln("audit", "toy.toml").ok()
    assert "lib 1.0: 200 critical with no fix" in short.stdout and "TEST-" not in short.stdout + short.stderr
    assert "TEST-199" in world.kiln("audit", "toy.toml", "--all").ok().stderr


def test_sarif_has_what_counts_at_the_line_of_its_package(audit, world):
    shared = advisory("TEST-1", affected("lib", "0", "2"), affected("filelock", "0", "4"), cvss=CRITICAL)
    waived, mild = advisory("TEST-2", affected("lib", "0", "2")), advisory("TEST-3", affected("lib", "0"))
    audit(shared, waived, mild, top=waiving("TEST-2"), flags=["--sarif=out.sarif"])
    document = json.loads((world.folder / "out.sarif").read_text())
    (run,), lines = document["runs"], (world.folder / "toy.lock").read_text().splitlines()
    places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
    assert [each["ruleId"] for each in run["results"]] == ["TEST-1", "TEST-1"]
    assert [lines[each["region"]["startLine"] - 1] for each in places] == ['name = "filelock"', 'name = "lib"']
    assert places[0]["artifactLocation"]["uri"] == "toy.lock"
    assert document["$schema"] and {"fullDescription", "help"} < set(run["tool"]["driver"]["rules"][0])


def test_a_stale_lock_is_not_audited(audit, world):
    audit(unrelated()).ok()
    result = world.kiln.json("audit", world.stack('requirements = ["lib", "filelock"]'))
    assert (result.status, result.rules) == (2, ["lock.stale"])


def test_thresholds(audit):
    records = [
        FLAW,
        advisory("TEST-MILD", affected("lib", "0", "2"), cvss=MEDIUM),
        advisory("TEST-UNRATED", affected("lib", "0", "2")),
        advisory("TEST-UNFIXED", affected("lib", "0"), cvss=CRITICAL),
    ]
    top = 'requirements = ["lib"]\naudit.fail_on = "high"'
    assert set(audit(*records, top=top).rules) == {"TEST-1", "TEST-UNRATED", "TEST-UNFIXED"}
    result = audit(*records, top=top, flags=["--fail-on=medium", "--ignore-unfixed"])
    assert set(result.rules) == {"TEST-1", "TEST-UNRATED", "TEST-MILD"} and "TEST-UNFIXED" in result.notices


def waiving(*names, until=0):
    lines = (f'audit.waive."{name}" = {{ reason = "never called", until = {day(until)} }}' for name in names)
    return "\n".join(['requirements = ["lib"]', *lines])


def test_a_waiver_holds_through_its_last_day(audit):
    result = audit(FLAW, top=waiving("CVE-0000-1")).ok()
    assert result.json["waived"]["TEST-1"] == "never called" and result.json["upgrades"] == []
    expired = audit(FLAW, top=waiving("TEST-1", until=-1))
    assert expired.rules == ["TEST-1"] and f"Its waiver expired on {day(-1)}" in expired.stderr


def test_a_waiver_of_one_cve_does_not_hide_those_bundled_with_it(audit):
    bundle = advisory("TEST-1", affected("lib", "0", "2"), upstream=["CVE-0000-1", "CVE-0000-2"])
    assert audit(bundle, top=waiving("CVE-0000-1")).rules == ["TEST-1"]
    audit(bundle, top=waiving("CVE-0000-1", "CVE-0000-2")).ok()


@pytest.mark.parametrize(
    ("waiver", "said"),
    [
        ('{ reason = "why" }', "`audit.waive.X.until` is missing"),
        ("{ until = 2030-01-01 }", "`audit.waive.X.reason` is missing"),
        ('{ reason = " ", until = 2030-01-01 }', "needs a reason"),
        ('{ reason = "why", until = 2030 }', "must be a date"),
        ('"why"', "must be a table"),
    ],
)
def test_a_waiver_needs_a_reason_and_a_date(kiln, tmp_path, waiver, said):
    result = kiln("check", toys.write(tmp_path / "a.toml", f'extends = "cpu"\naudit.waive.X = {waiver}'))
    assert result.status == 2 and said in result.stderr
