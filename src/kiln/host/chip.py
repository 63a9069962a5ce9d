"""Which of a vendor's chips this host has. `check` and `render` ask, so with no card it must cost next to nothing."""

import glob
import os

from kiln.engine.session import Session
from kiln.host import hardware, probe
from kiln.stack import devices
from kiln.stack.vendor import Vendor
from kiln.util import progress
from kiln.util.errors import Unavailable

_TOOL_SECONDS = 3


def of_host(vendor: Vendor) -> str | None:
    """Needs no engine, and so knows nothing of one that is somewhere else."""
    data, root = devices.load(vendor.name), os.environ.get("KILN_HOST_ROOT", "")
    if data is None or not glob.glob(glob.escape(root) + data.cards) or (not root and _engine_is_elsewhere()):
        return None
    machine = probe.local().machine
    found = hardware.glance(machine, vendor, data)
    if found.chip is None:
        hardware.ask_tool(machine, found, _TOOL_SECONDS)
    if found.chip is None:
        message = f"cannot tell which chip this host's {vendor.title} cards are"
        progress.warn("host.chip", message, "See `kiln doctor`, or give --chip.")
    return found.chip


def of_engine_host(session: Session, vendor: Vendor) -> str | None:
    """The same, for a command that will use the engine anyway."""
    if devices.load(vendor.name) is None or not _engine_is_elsewhere():
        return of_host(vendor)
    try:
        return probe.of_engine(session.engine()).chip(vendor.name)
    except Unavailable:  # the command itself will meet this, and say so
        return None


def _engine_is_elsewhere() -> bool:
    from kiln.engine import connect  # slow to import

    return connect.is_elsewhere()
