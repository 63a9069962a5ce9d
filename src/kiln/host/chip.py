"""Which of a vendor's chips this host has. `check` and `render` ask, so with no card it must cost next to nothing."""

from __future__ import annotations

import glob
import os

from kiln.stack import devices
from kiln.stack.vendor import Vendor
from kiln.util import progress

_TOOL_SECONDS = 3


def of_host(vendor: Vendor) -> str | None:
    """Needs no engine, and so knows nothing of one that is somewhere else."""
    data, root = devices.load(vendor.name), os.environ.get("KILN_HOST_ROOT", "")
    if data is None or (engine_is_elsewhere() and not root) or not glob.glob(glob.escape(root) + data.cards):
        return None
    from kiln.host import hardware, probe

    machine = probe.local().machine
    found = hardware.glance(machine, vendor, data)
    if found.chip is None:
        hardware.ask_tool(machine, found, _TOOL_SECONDS)
    if found.chip is None:
        progress.say(f"cannot tell which chip this host's {vendor.title} cards are; see `kiln doctor`, or give --chip")
    return found.chip


def of_engine_host(vendor: Vendor) -> str | None:
    """The same, for a command that will use the engine anyway."""
    if not engine_is_elsewhere() or devices.load(vendor.name) is None:
        return of_host(vendor)
    from kiln.engine.session import open_session
    from kiln.host import probe
    from kiln.util.errors import Unavailable

    try:
        with open_session() as session:
            return probe.of_engine(session.engine()).chip(vendor.name)
    except Unavailable:  # the command itself will meet this, and say so
        return None


def engine_is_elsewhere() -> bool:
    return not (os.environ.get("DOCKER_HOST") or "unix://").startswith("unix://")
