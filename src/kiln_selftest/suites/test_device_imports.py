"""Modules that raise at import unless a device is present."""

import pytest

from kiln_selftest import new_process


@pytest.mark.for_each("module", lambda manifest: manifest.if_present(manifest.device_imports))
def test_import(module: str) -> None:
    new_process.run(f"import {module}")
