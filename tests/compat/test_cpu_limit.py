"""Threads follow a container's CPU limit. The files are laid out as the kernel's cgroup-v1 and cgroup-v2 guides say."""

import pytest

from kiln_compat._cpu_limit import cpu_limit
from support.toys import write

V1 = "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/system.slice/containerd.service\n"


@pytest.mark.parametrize(
    ("cgroup", "files", "limit"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/a:b\n", {"pod/cpu.max": "200000 100000\n", "pod/a:b/cpu.max": "400000 100000\n"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ("", {}, None),
    ],
)
def test_the_limit_is_read(tmp_path, cgroup, files, limit):
    write(tmp_path / "proc/self/cgroup", cgroup)
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, text)
    assert cpu_limit(str(tmp_path)) == limit
