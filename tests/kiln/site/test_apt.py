"""Which address an apt archive has at a site."""

import subprocess

import pytest
from packageurl.contrib import purl2url

from kiln.site import apt
from kiln.site.config import Site
from kiln.site.schema import SiteFile
from kiln.util.errors import BadInput
from support import toys

MIRROR = "http://mirror.invalid/m"


@pytest.fixture(autouse=True)
def host_sources(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(apt, "HOST_SOURCES", tmp_path)
    return tmp_path / "sources.list"


def test_a_host_that_is_not_debian_takes_debians_public_archives(host_sources):
    host_sources.write_text("deb http://origin.invalid/ubuntu noble main\n")
    main, security = (apt.at_site(Site(), name) for name in ("debian", "debian-security"))
    bash = purl2url.get_download_url("pkg:deb/debian/bash@5.2-1?arch=amd64")
    assert bash.replace("https:", "http:") == f"{main}/pool/main/b/bash/bash_5.2-1_amd64.deb"
    assert security == f"{main}-security"


def test_the_hosts_mirror_comes_before_the_public_archive_and_the_sites_before_both(host_sources):
    host_sources.write_text(
        "deb https://docker.invalid/linux/debian bookworm stable\ndeb http://near.invalid/debian/ a"
    )
    assert apt.at_site(Site(), "debian") == "http://near.invalid/debian"
    assert apt.at_site(Site(SiteFile(apt={"debian": MIRROR})), "debian") == MIRROR


@pytest.mark.parametrize(
    ("address", "is_mirrored"),
    [
        ("http://archive.invalid/ubuntu", True),
        ("https://nexus.invalid:8443/repository/ubuntu", True),
        ("https://vendor.invalid/repo/repository/ubuntu2204", True),
        ("https://ppa.invalid/deadsnakes/ppa/ubuntu", False),
        ("https://docker.invalid/linux/ubuntu", False),
        ("https://apt.kitware.com/ubuntu", False),
        ("http://archive.invalid/ubuntu-ports", False),
    ],
)
def test_a_distributions_name_means_its_own_archive_to_kiln_and_to_apt_alike(tmp_path, address, is_mirrored):
    site = Site(SiteFile(apt={"ubuntu": MIRROR, "ubuntu2204": MIRROR}))
    expected = MIRROR if is_mirrored else address
    assert apt.at_site(site, address) == expected
    script = toys.write(tmp_path / "mirrors.sed", apt.secrets(site)["kiln-apt-mirrors"])
    sources = "deb [arch=amd64] {0} jammy main\nURIs: {0}\n"
    rewritten = subprocess.check_output(["sed", "-Ef", script], input=sources.format(address), text=True)
    assert rewritten == sources.format(expected)


def test_a_token_with_no_password_does_not_take_the_next_line_for_one():
    site = Site(SiteFile(apt={"debian": "http://token@one.invalid/d", "ubuntu": "http://me:p%40ss@two.invalid/u"}))
    assert apt.secrets(site)["kiln-apt-logins"].decode().split() == [
        *("machine", "http://one.invalid/d", "login", "token"),
        *("machine", "http://two.invalid/u", "login", "me", "password", "p@ss"),
    ]


def test_a_password_that_apt_would_cut_short_is_refused_and_not_shown():
    with pytest.raises(BadInput, match="has a space") as raised:
        apt.secrets(Site(SiteFile(apt={"debian": "http://me:open%20sesame@mirror.invalid/d"})))
    assert "sesame" not in str(raised.value)
