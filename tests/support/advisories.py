"""Small exports in OSV's format. Their advisories are made up, and say nothing of the real packages.

The shapes are those of google/osv.dev's converters for Debian (vulnfeeds/cmd/converters), of
canonical/ubuntu-security-notices (osv/cve), and of ossf/malicious-packages (osv/malicious/pypi).
"""

import datetime
import json
import zipfile

CRITICAL = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"  # 9.8
MEDIUM = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:L/I:N/A:N"  # 5.3
LOW = "CVSS:3.1/AV:L/AC:L/PR:L/UI:N/S:U/C:L/I:N/A:N"  # 3.3


def day(offset=0):
    return datetime.datetime.now(datetime.timezone.utc).date() + datetime.timedelta(offset)


def affected(name, *events, ecosystem="PyPI", **more):
    """`events` are by turns an introducing version and a fixing one."""
    listed = [{"fixed" if index % 2 else "introduced": version} for index, version in enumerate(events)]
    return {
        "package": {"ecosystem": ecosystem, "name": name},
        "ranges": [{"type": "ECOSYSTEM", "events": listed}],
        **more,
    }


def advisory(id, *entries, cvss=None, age=0, **more):
    rated = {"severity": [{"type": "CVSS_V3", "score": cvss}]} if cvss else {}
    return {"id": id, "modified": f"{day(-age)}T00:00:00Z", "affected": list(entries), **rated, **more}


def debian_cve(number, *events, cvss=None, urgency="not yet assigned", name="a"):
    entry = affected(name, "0", *events, ecosystem="Debian:12", ecosystem_specific={"urgency": urgency})
    return advisory(f"DEBIAN-CVE-0000-{number}", entry, cvss=cvss, upstream=[f"CVE-0000-{number}"])


def debian_notice(id, fixed, *numbers, name="a"):
    upstream = [f"{prefix}CVE-0000-{number}" for prefix in ("", "DEBIAN-") for number in numbers]
    return advisory(id, affected(name, "0", fixed, ecosystem="Debian:12"), upstream=upstream)


def ubuntu_cve(number, *entries, priority="high"):
    severity = [{"type": "CVSS_V3", "score": MEDIUM}, {"type": "Ubuntu", "score": priority}]
    return advisory(f"UBUNTU-CVE-0000-{number}", *entries, severity=severity, upstream=[f"CVE-0000-{number}"])


def malware(name, *versions):
    """It has no rating and no fix. With no versions, it is about them all."""
    entry = {"package": {"ecosystem": "PyPI", "name": name}, "versions": versions} if versions else affected(name, "0")
    return advisory("MAL-0000-1", entry, summary=f"Malicious code in {name} (PyPI)")


def up_to(name, last):
    entry = affected(name, "0")
    entry["ranges"][0]["events"].append({"last_affected": last})
    return entry


def unrelated(ecosystem="PyPI", **more):
    return advisory("TEST-0", affected("not-installed", "0", ecosystem=ecosystem), **more)


def export(folder, *records):
    """Each record goes to the zip of its first package's ecosystem, which is written anew."""
    by_ecosystem = {}
    for record in records:
        by_ecosystem.setdefault(record["affected"][0]["package"]["ecosystem"].partition(":")[0], []).append(record)
    for ecosystem, listed in by_ecosystem.items():
        (folder / ecosystem).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / ecosystem / "all.zip", "w") as archive:
            for record in listed:
                archive.writestr(f"{record['id']}.json", json.dumps(record))
    return folder
