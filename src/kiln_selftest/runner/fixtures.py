"""What our own checks can ask for: fixtures and markers."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest

from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import skip
from kiln_selftest.runner.jobs import WorkerConfig
from kiln_selftest.search_path import package_folder


def _is_fragile(item: pytest.Item) -> bool:
    return item.get_closest_marker("fragile") is not None


class Fixtures:
    def __init__(self, manifest: Manifest, config: WorkerConfig) -> None:
        self._manifest = manifest
        self._config = config

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "for_each(argument, values): parameters from the manifest")
        config.addinivalue_line("markers", "fragile(workaround): failing, even by a crash, only warns")

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if marker := metafunc.definition.get_closest_marker("for_each"):
            argument, values_of = marker.args
            metafunc.parametrize(argument, values_of(self._manifest))

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self, obj: object) -> Any:
        """With nothing to be run for, a `for_each` check does not exist; pytest would skip it."""
        items = yield
        marks = [mark for mark in getattr(obj, "pytestmark", []) if mark.name == "for_each"]
        return [] if items and marks and not marks[0].args[1](self._manifest) else items

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Fragile checks go last, so that what they break cannot fail one that gates."""
        items.sort(key=_is_fragile)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _is_fragile(item) and self._config.job.tier == "device" and not self._config.fragile:
            skip("this form may fault the card; ask for it with --fragile")

    @pytest.fixture(scope="session")
    def manifest(self) -> Manifest:
        return self._manifest

    @pytest.fixture(scope="session")
    def tier(self) -> str:
        return self._config.job.tier

    @pytest.fixture(scope="session")
    def image_env(self) -> dict[str, str]:
        return self._config.image_env

    @pytest.fixture(scope="session")
    def tolerance(self) -> Callable[[object], float]:
        return self._manifest.tolerance

    @pytest.fixture(scope="session")
    def device(self) -> Any:
        """The stack's device in the device tier, and the CPU in the host tier."""
        import torch

        if self._config.job.tier != "device":
            return torch.device("cpu")
        if self._manifest.plugin:
            importlib.import_module(self._manifest.plugin)
        return torch.device(self._manifest.device)

    @pytest.fixture(scope="session")
    def accelerator(self, device: Any) -> Any:
        """`torch.cuda`, `torch.musa` or `torch.npu`."""
        import torch

        if device.type == "cpu":
            skip("a CPU stack has no accelerator")
        return getattr(torch, device.type)

    @pytest.fixture(scope="session")
    def compat(self, device: Any) -> ModuleType:
        if self._manifest.foreign and not package_folder("kiln_compat"):
            skip("kiln_compat is not in this image")
        return importlib.import_module("kiln_compat")
