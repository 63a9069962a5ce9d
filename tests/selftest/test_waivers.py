"""A waiver that is no longer needed is named."""

import pytest

from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.runner.waivers import Waivers


def needless(key, *checks, shipped=()):
    waivers = Waivers.of(Manifest(waive={key: "a reason"}, shipped_waivers=list(shipped)))
    return waivers.needless([waivers.apply(check) for check in checks])


@pytest.mark.parametrize(
    ("key", "checks"),
    [
        ("host.import[optimum]", [Check("host.import[optimum]", "warned"), Check("host.import[other]", "failed")]),
        ("host.liger", [Check("host.liger[a]", "passed"), Check("host.liger[b]", "passed")]),
        ("image.records[gone]", [Check("image.records", "passed")]),
    ],
)
def test_one_that_covers_no_failure_is_named(key, checks):
    assert f"`{key}` is waived" in needless(key, *checks).detail


@pytest.mark.parametrize(
    ("key", "checks"),
    [
        ("host.liger", [Check("host.liger[a]", "passed"), Check("host.liger[b]", "failed")]),
        ("image.records[a]", [Check("image.records", "failed", faults={"a/x.py differs": ["a"]})]),
        ("image.libraries", [Check("image.libraries", "passed"), Check("host.libraries", "failed")]),
        ("device.matmul", [Check("device.matmul[float16]", "not-run")]),
        ("serve.listens", [Check("image.pins", "passed")]),
    ],
)
def test_one_that_is_used_or_was_not_tried_is_not(key, checks):
    assert needless(key, *checks) is None


def test_nor_is_one_of_a_shipped_stack():
    assert needless("image.pins", Check("image.pins", "passed"), shipped=["image.pins"]) is None
