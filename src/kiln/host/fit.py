"""Whether an image or a stack fits a host. A rule that starts with `host.` blames the host."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from kiln.formats.names import LABEL
from kiln.host import versions
from kiln.host.cards import Card
from kiln.host.hardware import Hardware
from kiln.host.probe import Host
from kiln.util.errors import Finding, has_errors


@dataclass(frozen=True)
class Needs:
    """What is None is not known, and not held against the image."""

    vendor: str
    chip: str | None = None
    sdk: str | None = None
    platform: str | None = None

    @classmethod
    def of_labels(cls, labels: Mapping[str, str], platform: object) -> Needs:
        chip, sdk = labels.get(f"{LABEL}.chip"), labels.get(f"{LABEL}.sdk")
        return cls(labels[f"{LABEL}.vendor"], chip, sdk, str(platform))


@dataclass(frozen=True)
class Fit:
    findings: list[Finding]

    @property
    def verdict(self) -> Literal["fits", "caveat", "refused"]:
        if has_errors(self.findings):
            return "refused"
        return "caveat" if any(finding.severity == "warning" for finding in self.findings) else "fits"

    @property
    def fault(self) -> Literal["host", "image"] | None:
        """Whose fault a refusal is. A host that is broken refuses any image, so it comes first."""
        rules = [finding.rule for finding in self.findings if finding.severity == "error"]
        if not rules:
            return None
        return "host" if any(rule.startswith("host.") for rule in rules) else "image"


def assess(host: Host, needs: Needs) -> Fit:
    if needs.platform not in (None, host.platform):
        message = f"it is for {needs.platform}, and this host is {host.platform}"
        fix = f"Take it to a {needs.platform} host, or use one built with --platform {host.platform}."
        return Fit([Finding("error", "image.platform", message, fix)])
    found = host.hardware(needs.vendor)
    if found is None:
        return Fit([])
    if not found.cards:
        faults = [finding for finding in found.findings if finding.severity == "error"]
        fix = "Use a host that has one. Without a card, an image can be built and tested as far as `candidate`."
        return Fit(faults or [Finding("error", "host.no-card", f"this host has no {found.vendor.title} card", fix)])
    return Fit([*found.findings, *_chip(found, needs), *_driver(found, needs)])


def suits(card: Card, needs: Needs) -> bool:
    """A card of which only the name is known may be the right one. The self-test will say."""
    return needs.chip in (None, card.chip) or (card.chip is None and card.arch is None)


def wrong_chip(found: Hardware, cards: list[Card], needs: Needs) -> Finding:
    card = cards[0]
    fix = f"Build or pull it with --chip {card.chip}." if card.chip else "kiln has no stack for that card."
    name = " ".join(filter(None, [card.name, card.chip and f"({card.chip})"]))
    message = f"it is built for the {found.vendor.title} chip {needs.chip}, and card {card.id} is {name}"
    return Finding("error", "image.chip", message, fix)


def _chip(found: Hardware, needs: Needs) -> Iterator[Finding]:
    if not any(suits(card, needs) for card in found.cards):
        yield wrong_chip(found, found.cards, needs)


def _driver(found: Hardware, needs: Needs) -> Iterator[Finding]:
    floors = [floor for floor in found.data.floors if f"{needs.sdk}.".startswith(f"{floor.sdk}.")]
    floor = max(floors, key=lambda each: len(each.sdk), default=None)
    if floor is None:
        return
    sdk, best = f"{found.vendor.title} {needs.sdk}", floor.full or floor.least
    fix = f"Upgrade the host's driver to {best} or newer, or use an image with an older SDK."
    if not versions.numbers(found.driver):
        message = f"cannot read the driver's version; {sdk} wants {best} or newer"
        yield Finding("warning", "host.driver-version", message, "Check it by hand.")
    elif versions.is_older(found.driver, floor.least):
        message = f"{sdk} needs driver {floor.least} or newer, and the host has {found.driver}"
        yield Finding("error", "host.driver-version", message, fix)
    elif versions.is_older(found.driver, floor.full):
        message = f"driver {found.driver} is older than {sdk} wants ({floor.full}): {found.data.driver_caveat}"
        yield Finding("warning", "host.driver-version", message, fix)
