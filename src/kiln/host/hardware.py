"""What a machine has of one vendor: cards, driver, a route into containers, and what is wrong with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from kiln.engine.abilities import Abilities
from kiln.host import cards, cdi
from kiln.host.cards import Card
from kiln.host.machine import Files, Machine
from kiln.stack import devices
from kiln.stack.devices import Devices, Part
from kiln.stack.vendor import Vendor
from kiln.util.errors import Finding

TOOL_SECONDS = 8  # for every two cards, since a tool asks each in turn
PCI_FOLDER = "/sys/bus/pci/devices"
_PCI = f"{PCI_FOLDER}/*"
_GROUP_ONLY = re.compile(r"\d+[67][0-5] (?P<gid>\d+)")  # a node's mode and group
_PROGRAM_FOLDERS = ("/usr/bin", "/usr/local/bin", "/usr/sbin", "/usr/local/sbin", "/usr/local/*/bin")

Route = Literal["runtime", "hook", "cdi", "by-hand"]


@dataclass
class Hardware:
    vendor: Vendor
    data: Devices
    files: Files
    pci: list[str]  # vendor:device of each card on the bus
    cards: list[Card] = field(default_factory=list)
    driver: str | None = None
    route: Route = "by-hand"
    findings: list[Finding] = field(default_factory=list)

    @property
    def chip(self) -> str | None:
        """The commonest chip among the cards."""
        chips = [card.chip for card in self.cards if card.chip]
        return max(chips, key=chips.count, default=None)

    @property
    def group_ids(self) -> list[str]:
        """The groups that own the nodes which not everyone may open, or else those that the vendor names."""
        nodes = (_GROUP_ONLY.fullmatch(text) for path, text in self.files.items() if path.startswith("/dev/"))
        entries = (line.split(":") for line in self.files.get("/etc/group", "").splitlines())
        named = [entry[2] for entry in entries if len(entry) > 2 and entry[0] in self.data.groups]
        return sorted({node["gid"] for node in nodes if node}, key=int) or named

    @property
    def parts(self) -> list[Part]:
        return [part for part in self.data.parts if not part.chips or self.chip in part.chips]

    def paths_of(self, part: Part) -> list[str]:
        """Of files with one name, the first: both /usr/lib64 and /usr/lib may hold a library."""
        if part.names:  # the highest version, as ldconfig would choose
            return next(filter(None, map(self.files.matching, part.patterns)), [])[-1:]
        by_name: dict[str, str] = {}
        for pattern in part.patterns:
            for path in self.files.matching(pattern):
                by_name.setdefault(path.rpartition("/")[2], path)
        return list(by_name.values())

    def nodes(self, chosen: list[Card]) -> list[str]:
        """These cards' own, and those that all cards share."""
        shared = (path for part in self.parts if part.use == "node" for path in self.paths_of(part))
        return [*(card.node for card in chosen), *dict.fromkeys(shared)]


def glance(machine: Machine, vendor: Vendor, data: Devices) -> Hardware:
    """What files alone can tell. No program is run."""
    sources = [clue.file for clue in (*data.driver, data.tool.numbers) if clue and clue.file]
    files = machine.look(
        find=[data.cards, *_tool_paths(data), *filter(None, [data.runtime.hook])]
        + [pattern for part in data.parts for pattern in part.patterns]
        + [f"{pattern}/*" for part in data.parts if part.use == "node" for pattern in part.patterns],
        read=[*(f"{_PCI}/{name}" for name in ("vendor", "device", "class")), "/etc/group", *cdi.SPECS, *sources],
    )
    found = Hardware(vendor, data, files, [address[:9] for address in _pci(files) if re.match(data.pci, address)])
    chip = devices.chip_of(vendor, data, *found.pci) if len(set(found.pci)) == 1 else None
    found.cards = [Card(number, node, chip=chip) for number, node in cards.nodes_by_number(files, data.cards).items()]
    found.driver = next(filter(None, (clue.answer(files.get(clue.file or "")) for clue in data.driver)), None)
    return found


def examine(machine: Machine, vendor: Vendor, data: Devices, abilities: Abilities) -> Hardware:
    found = glance(machine, vendor, data)
    if found.cards or found.pci or _tool(found):
        ask_tool(machine, found, TOOL_SECONDS * max(1, len(found.cards) / 2))
    if found.cards:
        found.route = _route(found, abilities)
        found.findings += _missing_parts(found)
    elif found.pci:
        ids = ", ".join(sorted(set(found.pci)))
        message = f"{vendor.title} cards are on the PCI bus ({ids}), but there is no {data.cards}"
        fix = "Install the driver and load its kernel module. In a container, pass the nodes in."
        found.findings.insert(0, Finding("error", "host.driver-not-loaded", message, fix))
    return found


def ask_tool(machine: Machine, found: Hardware, seconds: float) -> None:
    """Add the cards' names and states, or a finding that says why they are unknown."""
    tool, program = found.data.tool, _tool(found)
    if program is None:
        found.findings.append(_tool_fault(found, f"{tool.command[0]} is not installed"))
        return
    answer = machine.run([program, *tool.command[1:]], seconds, found.nodes(found.cards))
    listed = cards.rows(tool.card, answer.output)
    if answer.status != 0 or not listed:
        what = {None: f"gave no answer in {seconds:g} s", 0: "lists no card"}.get(answer.status)
        said = " ".join(answer.output.split())[:200] or "it printed nothing"
        found.findings.append(_tool_fault(found, f"{program} {what or f'failed with status {answer.status}'}: {said}"))
        return
    if found.driver is None and tool.driver and (version := re.search(tool.driver, answer.output, re.MULTILINE)):
        found.driver = version[1]
    by_number = cards.paired(tool, listed, {card.id: card.node for card in found.cards}, found.files)

    def described(card: Card, row: cards.Row) -> Card:
        chip = devices.chip_of(found.vendor, found.data, row.get("arch"), row["name"], card.chip)
        state = cards.state_of(tool, row, answer.output)
        return Card(cards.id_of(row), card.node, row["name"], chip, state, row.get("arch"))

    known = [described(card, by_number[card.id]) for card in found.cards if card.id in by_number]
    if unlisted := [card.node for card in found.cards if card.id not in by_number]:
        message = f"{program} does not list {', '.join(unlisted)}, so kiln leaves it alone"
        found.findings.append(Finding("note", "host.card-unlisted", message, "If it should work, see `dmesg`."))
    found.cards = sorted(known, key=lambda card: card.id)
    found.findings += _unknown_names(found)


def _unknown_names(found: Hardware) -> Iterator[Finding]:
    for name in dict.fromkeys(card.name for card in found.cards if card.arch is None):
        if devices.chip_of(found.vendor, found.data, name) is None:
            message = f"kiln does not know the {found.vendor.title} card {name}; the self-test will say if it fits"
            fix = "Give --chip when you build or pull. To have it added, send us `kiln doctor --report FILE`."
            yield Finding("warning", "host.card-unknown", message, fix)


def _tool_fault(found: Hardware, problem: str) -> Finding:
    return Finding(
        "warning",
        "host.tool",
        f"{problem}. So kiln cannot tell which {found.vendor.title} cards are idle",
        "Reinstall the driver's tools, and see `dmesg`. Until then, name a card with --devices to test on it.",
    )


def _tool_paths(data: Devices) -> list[str]:
    return [f"{folder}/{data.tool.command[0]}" for folder in (*_PROGRAM_FOLDERS, *data.tool.folders)]


def _tool(found: Hardware) -> str | None:
    return next((path for pattern in _tool_paths(found.data) for path in found.files.matching(pattern)), None)


def _pci(files: Files) -> Iterator[str]:
    """vendor:device:class of everything on the bus."""
    for path in files.matching(f"{_PCI}/vendor"):
        values = (files.get(path.removesuffix("vendor") + name, "") for name in ("vendor", "device", "class"))
        yield ":".join(value.strip().removeprefix("0x") for value in values)


def _route(found: Hardware, abilities: Abilities) -> Route:
    runtime = found.data.runtime
    if runtime.name in abilities.runtimes:
        return "runtime"
    if abilities.cdi and runtime.cdi and {runtime.cdi.format(id=card.id) for card in found.cards} <= _cdi(found.files):
        return "cdi"
    return "hook" if abilities.hooks and runtime.hook in found.files else "by-hand"


def _cdi(files: Files) -> set[str]:
    specs = (cdi.parse(files[path]) for pattern in cdi.SPECS for path in files.matching(pattern))
    return {f"{spec.kind}={device.name}" for spec in specs if spec for device in spec.devices}


def _missing_parts(found: Hardware) -> Iterator[Finding]:
    for part in found.parts:
        if part.needed not in ("always", "usually", found.route) or found.paths_of(part):
            continue
        rule = "host.missing-node" if part.use == "node" else "host.missing-library"
        lack = f"the host has {found.vendor.title} cards, but no {(part.names or part.paths)[0].removeprefix('{lib}/')}"
        fix = part.fix or "Reinstall the driver on the host. If kiln runs in a container, pass that in too."
        if part.needed == "usually":
            yield Finding("warning", rule, f"{lack}. The self-test will say whether it is needed", fix)
        else:
            yield Finding("error", rule, f"{lack}. The host is at fault, not the image", fix)
