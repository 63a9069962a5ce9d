"""What is found and what counts, with the real scanner on small exports."""

import json
import zipfile

import pytest

from kiln.audit import policy
from kiln.audit.inventory import Inventory, Package, of_lock
from kiln.audit.subjects import Subject
from kiln.base.system import Installed
from kiln.formats.lockfile import Base, Os, Target
from kiln.site.config import Site
from kiln.stack.audit import Policy, Waiver
from support import shipping, toys
from support.advisories import (
    CRITICAL,
    LOW,
    advisory,
    affected,
    day,
    debian_cve,
    debian_notice,
    export,
    malware,
    ubuntu_cve,
    unrelated,
    up_to,
)

FREE, PRO = "Ubuntu:22.04:LTS", "Ubuntu:Pro:22.04:LTS"


def wheel(version="1.0"):
    inventory = Inventory()
    inventory.add_wheels([("lib", version)], None)
    return inventory


def deb(version="1-1", system="debian 12"):
    inventory = Inventory()
    inventory.add_debs([Installed("deb", "a", version)], system)
    return inventory


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """With no records, the export stays as it is."""
    monkeypatch.setenv("PATH", shipping.path_with("osv-scanner"))
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KILN_CONFIG", str(toys.write(tmp_path / "site.toml", 'advisories = "osv"')))

    def run(inventory, *records, waive=(), **keys):
        export(tmp_path / "osv", *records)
        waivers = {name: Waiver("never called", day(1)) for name in waive}
        return policy.apply(Policy(waive=waivers, **keys), Subject("it", inventory), Site.load())

    return run


def counted(audit):
    return {each.id: each.severity for each in audit.counted}


def gaps(audit):
    return [each.rule for each in audit.gaps]


@pytest.mark.parametrize("notice", ["DLA-1-1", "DSA-1-1"])
@pytest.mark.parametrize(
    ("waived", "left"),
    [
        ("DEBIAN-CVE-0000-1", {"DEBIAN-CVE-0000-2": "critical"}),
        ("CVE-0000-1", {"DEBIAN-CVE-0000-2": "critical"}),
        ("CVE-0000-2", {}),
    ],
)
def test_each_cve_of_a_notice_has_its_own_score_and_waiver(audit, notice, waived, left):
    records = debian_cve(1, "2", cvss=LOW), debian_cve(2, "2", cvss=CRITICAL), debian_notice(notice, "2", 1, 2)
    result = audit(deb(), *records, fail_on="high", waive=[waived])
    assert counted(result) == left
    assert [each.score for each, _ in result.found] == [3.3, 9.8]


def test_a_waiver_of_the_notice_covers_its_cves(audit):
    records = debian_cve(1, "2"), debian_cve(2, "2"), debian_cve(3, "2"), debian_notice("DSA-1-1", "2", 1, 2)
    assert list(counted(audit(deb(), *records, waive=["DSA-1-1"]))) == ["DEBIAN-CVE-0000-3"]


def test_an_unscored_cve_does_not_take_its_neighbours_rating(audit):
    records = debian_cve(1, "2", cvss=LOW), debian_cve(2, "2"), debian_notice("DSA-1-1", "2", 1, 2)
    assert counted(audit(deb(), *records, fail_on="critical")) == {"DEBIAN-CVE-0000-2": "unrated"}


def test_a_notice_stands_for_the_cves_that_have_no_record(audit):
    records = debian_cve(1, "2", cvss=LOW), debian_notice("DSA-1-1", "2", 1, 2)
    assert counted(audit(deb(), *records, fail_on="high", waive=["CVE-0000-1"])) == {"DSA-1-1": "unrated"}
    assert not audit(deb(), *records, debian_cve(2, "1-1"), fail_on="high").counted  # that one was fixed earlier


def test_a_waiver_of_one_cve_does_not_hide_another_that_shares_an_advisory(audit):
    def record(id, *aliases, cvss=None):
        return advisory(id, affected("lib", "0", "2"), aliases=[*aliases], cvss=cvss)

    both = "CVE-0000-1", "CVE-0000-2"
    records = record("PYSEC-1", *both, "GHSA-a", cvss=LOW), record("GHSA-a", *both, "PYSEC-1", cvss=CRITICAL)
    assert counted(audit(wheel(), *records, waive=["PYSEC-1", both[0]])) == {"PYSEC-1": "critical"}
    assert not audit(wheel(), waive=both).counted


def test_two_databases_records_of_one_flaw_are_one_finding(audit):
    unrated = advisory("PYSEC-1", affected("lib", "0", "2"), aliases=["GHSA-a"])
    rated = advisory("GHSA-a", affected("lib", "0", "2"), aliases=["CVE-0000-1"], cvss=LOW)
    assert counted(audit(wheel(), unrated, rated)) == {"PYSEC-1": "low"}


def test_malware_counts_under_any_policy(audit):
    result = audit(wheel(), malware("lib", "1.0"), fail_on="critical", ignore_unfixed=True, waive=["MAL-0000-1"])
    assert counted(result) == {"MAL-0000-1": "critical"}
    assert result.counted[0].fix.startswith("Remove the package") and result.upgrades == []
    assert audit(wheel("1.1")).outcome == "passed"


@pytest.mark.parametrize(("listed", "installed"), [("1.0", "1.0.0"), ("2024.01.5", "2024.01.5"), ("1-beta", "1.0b0")])
def test_a_listed_version_matches_however_it_is_spelled(audit, listed, installed):
    assert audit(wheel(installed), malware("lib", listed)).counted
    assert not audit(wheel("1.0.1")).counted


@pytest.mark.parametrize("record", [malware("lib", "8.3"), advisory("MAL-0000-1", affected("lib", "8.3", "8.4"))])
def test_a_rebuild_of_a_poisoned_release_is_malware_too(audit, record):
    assert audit(wheel("8.3+ours"), record).counted
    assert not audit(wheel("8.4+ours")).counted


def test_a_packages_own_score_stands_for_the_records(audit):
    def entry(name, score):
        return affected(name, "0", "2", severity=[{"type": "CVSS_V3", "score": score}])

    assert counted(audit(wheel(), advisory("TEST-1", entry("other", CRITICAL), entry("lib", LOW)))) == {"TEST-1": "low"}


def test_githubs_record_of_malware_is_malware_too(audit):
    def record(weakness):
        return advisory("GHSA-a", affected("lib", "0"), database_specific={"cwe_ids": [weakness]})

    assert counted(audit(wheel(), record("CWE-506"))) == {"GHSA-a": "critical"}
    assert not audit(wheel(), record("CWE-502")).counted


def test_a_private_package_that_only_shares_its_name_can_be_waived(audit):
    private = Inventory(packages=[Package("PyPI", "lib", "1.0", (("lib", "1.0"),), is_private=True)])
    assert audit(private, malware("lib")).counted
    assert not audit(private, waive=["MAL-0000-1"]).counted


def test_a_vendors_build_is_neither_its_malicious_namesake_nor_scanned_thanks_to_it(audit):
    vendors = wheel("2.11.0.post2+musa5.2.0")
    result = audit(vendors, malware("lib"))
    assert (result.found, result.scanned, [each.name for each in result.not_scanned]) == ([], [], ["lib"])
    assert audit(vendors, advisory("TEST-1", affected("lib", "0", "1"))).scanned


@pytest.mark.parametrize(
    ("keys", "numbers"),
    [({}, "1"), ({"fail_on": "high"}, "12"), ({"fail_on": "high", "ignore_unfixed": True}, "1")],
    ids=["default", "gated", "gated-on-fixes"],
)
def test_by_default_only_what_has_a_fix_and_matters_counts(audit, keys, numbers):
    records = (
        debian_cve(1, "2", cvss=CRITICAL),
        debian_cve(2, cvss=CRITICAL),
        debian_cve(3, "2", cvss=CRITICAL, urgency="unimportant"),
    )
    assert "".join(name[-1] for name in counted(audit(deb(), *records, **keys))) == numbers


@pytest.mark.parametrize("free", [[], [affected("a", "0", ecosystem=FREE)]], ids=["pro-alone", "both"])
def test_a_fix_in_ubuntu_pro_is_no_fix(audit, free):
    record = ubuntu_cve(1, *free, affected("a", "0", "1-1+esm2", ecosystem=PRO))
    result = audit(deb(system="ubuntu 22.04"), record, fail_on="high", ignore_unfixed=True)
    ((found, _),) = result.found
    assert (result.outcome, found.fixed, found.fix) == ("passed", None, "")
    assert "Ubuntu Pro has one in 1-1+esm2" in found.message
    assert audit(deb("1-1+esm1", "ubuntu 22.04")).counted[0].fixed == "1-1+esm2"  # this image has Pro
    assert audit(deb("1-1+esm2", "ubuntu 22.04")).found == []


def test_ubuntus_entries_for_other_variants_do_not_apply(audit):
    records = (
        ubuntu_cve(1, affected("a", "0", "1-2", ecosystem=FREE), priority="low"),
        ubuntu_cve(2, affected("a", "0", "1-1", ecosystem=FREE), affected("a", "0", ecosystem=PRO)),
        ubuntu_cve(3, affected("a", "0", "2", ecosystem="Ubuntu:Pro:FIPS-updates:22.04:LTS")),
    )
    found = audit(deb(system="ubuntu 22.04"), *records).found
    assert [(each.id, each.severity, each.fixed) for each, _ in found] == [("UBUNTU-CVE-0000-1", "low", "1-2")]


@pytest.mark.parametrize("last", ["1.2", "1.2-NA", "1.2-cu124"])
def test_releases_after_the_last_affected_one_are_a_fix(audit, last):
    (found,) = audit(wheel(), advisory("TEST-1", up_to("lib", last)), ignore_unfixed=True).counted
    assert "affects up to 1.2" in found.message and "pip install 'lib>1.2'" in found.fix
    later = audit(wheel("1.3"))
    assert (later.found, later.outcome) == ([], "passed")


def test_the_last_affected_release_is_no_fix_where_another_record_has_no_end(audit):
    records = advisory("TEST-1", up_to("lib", "1.0")), advisory("TEST-2", affected("lib", "0"), aliases=["TEST-1"])
    assert "with no fix yet" in audit(wheel(), *records).found[0][0].message


@pytest.mark.parametrize(
    "record",
    [
        advisory("TEST-1", affected("lib", "0", "not a version")),
        advisory("TEST-1", affected("lib", "0", "2"), severity="high"),
    ],
    ids=["bound", "shape"],
)
def test_an_unreadable_advisory_leaves_its_own_package_unscanned(audit, record):
    result = audit(wheel(), record)
    assert (result.outcome, gaps(result), result.scanned) == ("not-audited", ["audit.unreadable"], [])
    assert audit(wheel(), waive=["TEST-1"]).outcome == "passed"
    other = Inventory()
    other.add_wheels([("other", "1.0")], None)
    assert audit(other).outcome == "passed"


def test_another_databases_record_settles_an_unreadable_range(audit):
    bad = advisory("PYSEC-1", affected("lib", "0", "2019-09-12"), aliases=["CVE-0000-1"])
    assert audit(wheel(), bad, advisory("GHSA-a", affected("lib", "0", "0.9"), aliases=["CVE-0000-1"])).gaps == []


def test_a_lock_covers_its_bases_debs_or_is_not_audited(audit):
    def lock(**in_base):
        system = Os([], "2026-01-01", system="debian 12", in_base=in_base)
        return of_lock(Target("linux/amd64", {}, Base("registry", "2.36"), os=system))

    (found,) = audit(lock(liba="1:1-1 a (1-1)"), debian_cve(1, "2")).counted
    assert found.installed == {"liba": "1:1-1"}
    assert audit(lock(liba="2 a")).outcome == "passed"
    assert (audit(lock()).outcome, gaps(audit(lock()))) == ("not-audited", ["audit.os-unlocked"])


def test_a_file_that_is_no_record_does_not_hide_the_others(audit, tmp_path):
    export(tmp_path / "osv", advisory("TEST-1", affected("lib", "0", "2")))
    with zipfile.ZipFile(tmp_path / "osv/PyPI/all.zip", "a") as archive:
        archive.writestr("TEST-2.json", '{"id": "TEST-2", "affected": [')
    result = audit(wheel())
    assert (list(counted(result)), gaps(result)) == (["TEST-1"], ["audit.no-data"])


def test_a_record_from_the_future_does_not_freshen_an_old_export(audit):
    future = advisory("TEST-1", affected("other", "0"), age=-30)
    assert gaps(audit(wheel(), unrelated(age=400), future)) == ["audit.stale"]
    assert audit(wheel(), unrelated(age=1), future).dates == {"PyPI": day(-1)}


def test_an_export_is_read_through_once_until_it_changes(audit, monkeypatch):
    opened, read = [], zipfile.ZipFile.read

    def noting(archive, member):
        opened.append(json.loads(data := read(archive, member))["id"])
        return data

    flaw = advisory("TEST-1", affected("lib", "0", "2"))
    audit(wheel(), flaw, unrelated())
    monkeypatch.setattr(zipfile.ZipFile, "read", noting)
    assert list(counted(audit(wheel()))) == opened == ["TEST-1"]
    assert list(counted(audit(wheel(), flaw, advisory("TEST-0", affected("lib", "0", "2"))))) == ["TEST-0", "TEST-1"]
