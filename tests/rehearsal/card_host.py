"""A host with a vendor's device nodes and driver files, as far as an engine and kiln can tell. It has no card."""

from contextlib import contextmanager

from rehearsal import parts
from support import dockerd, hosts, shipping
from support.runner import Kiln

GROUP = 2345  # owns the nodes, and has no name
# What a cluster's device plugin mounts. MUSA's image imports on a driver library of its own.
DRIVERS = {"musa": {}, "ascend": {"binds": ["/usr/local/Ascend/driver:/usr/local/Ascend/driver:ro"]}}
_SEES_THE_HOST = """
mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr
mount -t overlay overlay -o "lowerdir=$0/dev:/dev" /dev
exec "$@"
"""


def musa(folder):
    root = hosts.musa(folder, used=[0])
    parts.musa_driver(root / hosts.LIBRARIES, "5.2.0")
    parts.library(root / hosts.LIBRARIES / "libdrm_mtgpu.so.1.0.0")
    return root


def ascend(folder):
    root = hosts.ascend(folder, numbers=[0])
    parts.library(root / "usr/local/Ascend/driver/lib64/driver/libascend_hal.so")
    (root / "etc/ascend_install.info").unlink()
    return root


@contextmanager
def engine_on(root, folder):
    """A runner on a Docker that has the root's /dev and /usr over its own, in a private mount namespace."""
    hosts.with_device_nodes(root, GROUP)
    address = dockerd.start(
        folder, inside=["unshare", "--mount", "--propagation=slave", "sh", "-ec", _SEES_THE_HOST, root]
    )
    try:
        yield Kiln.at(folder / "home", folder, DOCKER_HOST=address, PATH=shipping.path_with("docker-buildx"))
    finally:
        dockerd.stop(folder)
