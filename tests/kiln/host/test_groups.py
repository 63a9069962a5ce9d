"""Which groups a container needs to open a card."""

import os

import pytest

from kiln.host import probe
from kiln.maintenance import host_report
from support import hosts

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")


def groups_on(host, vendor):
    return host.hardware(vendor).group_ids


def test_the_nodes_owner_counts_whatever_its_name(tmp_path):
    assert groups_on(probe.local(hosts.with_device_nodes(hosts.ascend(tmp_path), 2345)), "ascend") == ["2345"]


def test_so_do_the_nodes_in_a_folder(tmp_path):
    root = hosts.with_device_nodes(hosts.musa(tmp_path), 44)
    os.chown(root / "dev/dri/renderD128", 0, 993)
    assert groups_on(probe.local(root), "musa") == ["44", "993"]


def test_nodes_that_are_open_to_all_leave_the_vendors_named_groups(tmp_path):
    assert groups_on(probe.local(hosts.with_device_nodes(hosts.ascend(tmp_path), 0, 0o666)), "ascend") == ["1001"]


def test_a_hosts_report_keeps_the_owner(tmp_path):
    host = probe.local(hosts.with_device_nodes(hosts.ascend(tmp_path), 2345))
    host_report.write(tmp_path / "host.json", host, host_report.record(host), {})
    assert groups_on(host_report.ReportedHost(tmp_path / "host.json"), "ascend") == ["2345"]
