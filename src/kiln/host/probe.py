"""The host: the machine on which containers will run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln.engine.abilities import Abilities
from kiln.host import hardware
from kiln.host.cards import Card
from kiln.host.hardware import Hardware
from kiln.host.machine import Folder, Machine
from kiln.stack import devices
from kiln.stack import vendor as vendors
from kiln.util import platforms
from kiln.util.errors import BadInput

if TYPE_CHECKING:
    from kiln.engine.base import Engine

# Extensions that a binary built with -march=native may need, as /proc/cpuinfo spells them.
_NOTABLE_FLAGS = {
    "linux/amd64": ("avx", "avx2", "fma", "avx512f", "avx512_vnni", "avx512_bf16", "amx_tile"),
    "linux/arm64": ("atomics", "asimdhp", "asimddp", "bf16", "i8mm", "sve"),
}
_DAEMON_SETTINGS = "/etc/docker/daemon.json"


class Host:
    """Nothing is read before it is asked for, so an image that needs no card costs nothing here."""

    def __init__(self, root: Path | None, engine: Engine | None) -> None:
        self._root = root
        self._engine = engine
        self._hardware: dict[str, Hardware] = {}

    @property
    def _info(self) -> dict[str, Any]:
        return self._engine.info if self._engine else {}

    @property
    def _has_local_socket(self) -> bool:
        return self._engine is None or self._engine.has_local_socket

    @property
    def name(self) -> str:
        """Every report records it, so a local engine is not asked."""
        return os.uname().nodename if self._has_local_socket else str(self._info["Name"])

    @property
    def is_remote(self) -> bool:
        """A local socket may lead elsewhere too: through a tunnel, into a VM, or out of kiln's own container."""
        return not self._has_local_socket or self._info.get("Name", self.name) != self.name

    @cached_property
    def platform(self) -> str:
        return platforms.parse(self._info.get("Architecture") or os.uname().machine).name

    @property
    def has_init(self) -> bool:
        return bool(self._info.get("InitCommit", {}).get("ID", "N/A") != "N/A")

    @cached_property
    def machine(self) -> Machine:
        if self._root is None and self._engine and self.is_remote:
            from kiln.host.remote import Remote

            return Remote(self._engine)
        return Folder(self._root or Path("/"))

    @cached_property
    def cpu_flags(self) -> dict[str, bool]:
        """Whether the CPU has each extension that matters. Empty if it does not say."""
        text = self.machine.look(read=["/proc/cpuinfo"]).get("/proc/cpuinfo", "")
        found = re.search(r"^(flags|Features)\s*:(.*)$", text, re.MULTILINE)
        if found is None:
            return {}
        notable = _NOTABLE_FLAGS["linux/amd64" if found[1] == "flags" else "linux/arm64"]
        return {flag: flag in found[2].split() for flag in notable}

    def hardware(self, vendor: str) -> Hardware | None:
        """None for a vendor that needs no card."""
        data = devices.load(vendor)
        if data and vendor not in self._hardware:
            self._hardware[vendor] = hardware.examine(self.machine, vendors.load(vendor), data, self.abilities)
        return self._hardware.get(vendor)

    def held_cards(self, found: Hardware) -> list[Card]:
        """Those that were given to a running container of the engine's, whether or not it uses them."""
        nodes, ids = set(), set()
        for each in _running_containers(self._engine) if self._engine else ():
            nodes |= {device["PathOnHost"] for device in each["HostConfig"].get("Devices") or []}
            env = dict(entry.partition("=")[::2] for entry in each["Config"].get("Env") or [])
            ids |= set(re.findall(r"(?:^|[,-])(\d+)", env.get(found.data.runtime.variable, "")))  # 0,1 or Ascend910-0
        return [card for card in found.cards if card.node in nodes or str(card.id) in ids]

    def vendors(self) -> list[str]:
        """Those that have a card here."""
        known = devices.by_vendor()
        nodes = self.machine.look(find=[data.cards for data in known.values()])
        return [name for name, data in known.items() if nodes.matching(data.cards)]

    def chip(self, vendor: str) -> str | None:
        found = self.hardware(vendor)
        return found.chip if found else None

    @cached_property
    def abilities(self) -> Abilities:
        found = self._engine.abilities if self._engine else Abilities(hooks=True, cdi=True)
        if found.hooks and (self._root or self._engine is None):  # Docker's settings are among the host's files
            return found._replace(runtimes=found.runtimes | self._configured_runtimes())
        return found

    def _configured_runtimes(self) -> set[str]:
        try:
            return set(json.loads(self.machine.look(read=[_DAEMON_SETTINGS])[_DAEMON_SETTINGS])["runtimes"])
        except (KeyError, TypeError, ValueError):
            return set()


def _running_containers(engine: Engine) -> Iterator[dict[str, Any]]:
    for listed in engine.api.containers():
        with suppress(OSError):  # it has ended meanwhile
            yield engine.api.inspect_container(listed["Id"])


def root_folder(chosen: Path | None = None) -> Path | None:
    """Where the host's files are, if not at `/`."""
    named = chosen or os.environ.get("KILN_HOST_ROOT")
    if named and not os.path.isdir(named):
        raise BadInput("host.root", f"the host's root, {named}, is not a folder", "Correct --root or KILN_HOST_ROOT.")
    return Path(named) if named else None


def local(root: Path | None = None) -> Host:
    return Host(root_folder(root), None)


def of_engine(engine: Engine) -> Host:
    return Host(root_folder(), engine)
