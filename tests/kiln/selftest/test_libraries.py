import shutil
import zipfile
from email import message_from_bytes
from importlib import metadata

import pytest
from packaging.specifiers import SpecifierSet

from kiln.selftest import libraries
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.store import layout
from kiln.util.digests import fingerprint


@pytest.mark.slow
def test_an_image_gets_the_locked_releases_whatever_is_installed(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "empty"))
    stack = load("cpu")
    here = fingerprint(libraries.for_image(stack, Site.load()))
    shutil.rmtree(layout.root(), ignore_errors=True)

    monkeypatch.setattr(metadata, "version", lambda name: "0")
    assert "lib/pytest/__init__.py" in libraries.for_image(stack, Site(offline=True))
    assert "selftest.libraries" in capsys.readouterr().err
    assert fingerprint(libraries.for_image(stack, Site.load())) == here
    for package in libraries.locked():
        with zipfile.ZipFile(layout.path_of(package.sha256, package.file)) as wheel:
            fields = message_from_bytes(
                wheel.read(next(each for each in wheel.namelist() if each.endswith("/METADATA")))
            )
        assert "3.10" in SpecifierSet(fields.get("Requires-Python", "")), package.file
