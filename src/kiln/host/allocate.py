"""Which cards a container gets, and the settings that give them to it. Never --privileged."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kiln.host import fit, masks, versions
from kiln.host.cards import Card
from kiln.host.hardware import Hardware
from kiln.host.probe import Host
from kiln.stack import devices
from kiln.stack.devices import Devices, Part
from kiln.util import platforms
from kiln.util.errors import BadInput, Finding, Refused, Unavailable

# Engines give 64 MiB, too little for a data loader or a collective. Only what is used counts against memory.
SHARED_MEMORY = "16g"
# A container can still do useful work on such a host, so these stop only a user who insists on a card.
_NO_FAULT = {"host.no-card", "host.no-idle-card", "host.driver-not-loaded", "host.unreadable", "image.platform"}


@dataclass(frozen=True)
class DeviceRequest:
    use: bool = True
    ids: tuple[int, ...] | None = None  # named by the user, and so taken even if busy
    idle_only: bool = False  # take one card that is known to be idle, not all that may be
    required: bool = False  # raise rather than go without a card
    strict: bool = False  # raise if there are cards, but the image cannot use them


@dataclass(frozen=True)
class Allocation:
    cards: list[Card] = field(default_factory=list)
    driver: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    host_config: dict[str, Any] = field(default_factory=lambda: {"shm_size": SHARED_MEMORY})
    findings: list[Finding] = field(default_factory=list)

    def with_binds(self, binds: list[str]) -> dict[str, Any]:
        return self.host_config | ({"binds": [*self.host_config.get("binds", []), *binds]} if binds else {})


def decide(
    host: Host,
    needs: fit.Needs,
    request: DeviceRequest,
    image_env: Mapping[str, str],
    user_env: Mapping[str, str] = {},
    claim: Callable[[Card], bool] = lambda card: True,
) -> Allocation:
    """`claim` reserves a card against other kilns, which may see it idle at the same moment."""
    data = devices.load(needs.vendor)
    if data is None:
        if request.ids:
            raise BadInput("usage", f"a {needs.vendor} image uses no card", "Leave out --devices.")
        if request.required and needs.platform not in (None, host.platform):  # an emulator is not the device
            raise Refused.of(fit.assess(host, needs).findings)
        return Allocation()
    if data.runtime.variable in user_env:
        raise BadInput("usage", f"kiln sets {data.runtime.variable} itself", "Choose cards with --devices.")
    # Where the vendor's runtime is the engine's default, the image's own value would take cards.
    withheld = {data.runtime.variable: ""} if data.runtime.variable in image_env else {}
    if not request.use:
        return Allocation(env=withheld)
    try:
        found, cards, findings = _choose(host, needs, request, claim)
    except (Refused, Unavailable) as error:
        rules = {finding.rule for finding in error.findings if finding.severity == "error"}
        if request.required or request.ids or (request.strict and rules - _NO_FAULT):
            raise
        return Allocation(env=withheld, findings=[_as_remark(finding) for finding in error.findings])
    if faults := masks.check(data.mask, {**image_env, **user_env}, [card.id for card in cards]):
        raise BadInput.of(faults)
    env, host_config = settings(found, cards, {**image_env, **user_env}, host.platform)
    return Allocation(cards, found.driver, withheld | env, host_config, findings)


def _as_remark(finding: Finding) -> Finding:
    if finding.severity != "error":
        return finding
    if finding.rule == "host.no-card":
        return Finding("note", finding.rule, f"going without a card: {finding.message}")
    return Finding("warning", finding.rule, f"going without a card: {finding.message}", finding.fix)


def _choose(
    host: Host, needs: fit.Needs, request: DeviceRequest, claim: Callable[[Card], bool]
) -> tuple[Hardware, list[Card], list[Finding]]:
    judged = fit.assess(host, needs)
    if judged.fault:
        raise (Unavailable if judged.fault == "host" else Refused).of(judged.findings)
    found = host.hardware(needs.vendor)
    assert found
    if request.ids:
        cards = _named(found, request.ids, needs)
        busy = [card for card in cards if card.state == "busy" or not claim(card)]
        remarks = [Finding("warning", "host.card-busy", f"card {card} is in use, and taken as asked") for card in busy]
        return found, cards, [*judged.findings, *remarks]
    suitable = [card for card in found.cards if fit.suits(card, needs)]
    # A card of an unknown kind, or one that another container has, is better than none.
    suitable = [card for card in suitable if card.chip] or suitable
    if found.data.exclusive:
        held = host.held_cards(found)
        suitable = [card for card in suitable if card not in held and card.state != "busy"] or suitable
    if request.idle_only:
        first = next((card for card in suitable if card.state == "idle" and claim(card)), None)
        cards = [first] if first else []
    else:
        cards = [card for card in suitable if card.state != "busy"]
    if not cards:
        message = f"no {found.vendor.title} card is known to be idle"
        none_idle = Finding("error", "host.no-idle-card", message, "Wait for one, or name one with --devices.")
        raise Unavailable.of([*judged.findings, none_idle])
    return found, cards, judged.findings


def _named(found: Hardware, ids: tuple[int, ...], needs: fit.Needs) -> list[Card]:
    cards = [card for card in found.cards if card.id in ids]
    if missing := sorted(set(ids) - {card.id for card in cards}):
        raise Unavailable(
            "host.no-such-card",
            f"this host has no {found.vendor.title} card {missing[0]}",
            f"Choose from: {', '.join(map(str, found.cards))}.",
        )
    if wrong := [card for card in cards if not fit.suits(card, needs)]:
        raise Refused.of([fit.wrong_chip(found, wrong, needs)])
    return cards


def through_runtime(data: Devices, ids: str, env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, Any]]:
    """The settings for a host of which nothing is known but that it has the vendor's runtime."""
    defaults = {name: value for name, value in data.runtime.env.items() if name not in env}
    return {data.runtime.variable: ids, **defaults}, {"runtime": data.runtime.name, "shm_size": SHARED_MEMORY}


def settings(
    found: Hardware, cards: list[Card], env: Mapping[str, str], platform: str
) -> tuple[dict[str, str], dict[str, Any]]:
    """Variables, and host settings as the docker SDK takes them. `env` is what the container has otherwise."""
    data, ids = found.data, [str(card.id) for card in cards]
    added: dict[str, str] = {}
    config: dict[str, Any] = {"shm_size": SHARED_MEMORY}
    parts = []
    if found.route == "runtime":
        added, config = through_runtime(data, ",".join(ids), env)
        parts = [part for part in found.parts if part.with_runtime]
        since = data.runtime.nodes_from_driver
        if since and versions.numbers(found.driver) >= versions.numbers(since):
            config["devices"] = found.nodes(cards)
    elif found.route == "hook":
        config["device_requests"] = [{"Driver": "", "DeviceIDs": ids, "Capabilities": [["gpu"]]}]
    elif found.route == "cdi" and data.runtime.cdi:
        config["device_requests"] = [{"Driver": "cdi", "DeviceIDs": [data.runtime.cdi.format(id=each) for each in ids]}]
    else:
        config["devices"], parts = found.nodes(cards), found.parts
    mounts = [mount for part in parts if part.use == "mount" for mount in _mounts(found, part, platform)]
    if mounts:
        config["binds"] = [f"{mount.source}:{mount.folder}/{mount.name}:ro" for mount in mounts]
    wanted = dict.fromkeys([*data.library_path, *(mount.folder for mount in mounts if mount.searched)])
    present = env.get("LD_LIBRARY_PATH", "").split(":")
    if absent := [folder for folder in wanted if folder not in present]:
        added["LD_LIBRARY_PATH"] = ":".join(filter(None, [*absent, *present]))
    if found.group_ids:
        config["group_add"] = found.group_ids
    return added, config


class _Mount(NamedTuple):
    source: str
    folder: str
    name: str
    searched: bool


def _mounts(found: Hardware, part: Part, platform: str) -> Iterator[_Mount]:
    into = part.into and part.into.replace("{machine}", platforms.parse(platform).machine)
    for path in found.paths_of(part):
        folder, _, own_name = path.rpartition("/")
        for name in part.names or [own_name]:
            yield _Mount(path, into or folder, name, part.searched)
