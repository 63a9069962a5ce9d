"""Reading apt's answer, as templates/dpkg/plan.sh leaves it."""

import pytest

from kiln.sandbox import apt_plan
from kiln.util.errors import Refused

ARCHIVE = "http://archive.example/apt"
ENTRY = "Package: tool\nVersion: 1\nFilename: ./tool_1_all.deb\nSize: 600\n"
URI = f"'{ARCHIVE}/./tool_1_all.deb' tool_1_all.deb 600 "


def test_an_archive_that_lists_no_sha256_is_refused_by_name():
    sha256, archives = "a" * 64, {ARCHIVE: ARCHIVE}
    ((deb, _),) = apt_plan._added(f"{ENTRY}SHA256: {sha256}\n", f"{URI}SHA256:{sha256}\n", archives)
    assert (deb.name, deb.sha256) == ("tool", sha256)
    with pytest.raises(Refused, match="SHA256 for tool"):
        apt_plan._added(f"{ENTRY}SHA512: {'a' * 128}\n", f"{URI}\n", archives)
