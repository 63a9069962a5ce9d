"""The check that a `verified` verdict rests on: is there a card, and is it the stack's chip?"""

import re
import time
from dataclasses import replace

from kiln_selftest import explain, payload, probe
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import CARD, Check
from kiln_selftest.runner.child import Child
from kiln_selftest.runner.supervisor import Supervisor


def find(manifest: Manifest, supervisor: Supervisor, env: dict[str, str]) -> tuple[Check, list[str]]:
    """The check, and the names of the cards that torch sees."""
    started = time.monotonic()
    command = payload.child_command("probe", manifest.device, manifest.plugin or "", *manifest.driver_libraries)
    with Child(command, env, supervisor.new_folder(), supervisor.stop) as child:
        answer = next(child.events(lambda: supervisor.startup_timeout), None)
        if answer is None:
            cause = child.cause_of_death(supervisor.startup_timeout)
            answer = {"error": explain.with_output(cause, child.output())}
    cards = answer.get("cards", [])
    check = Check(CARD, "failed", answer["error"]) if "error" in answer else compare(manifest, cards)
    if drivers := answer.get("drivers"):  # the image's own copy may have won over the host's
        check = replace(check, detail=f"{check.detail}\n{probe.describe_drivers(drivers)}")
    return replace(check, seconds=time.monotonic() - started), [card["name"] for card in cards]


def unless_driverless(check: Check, placeholders: list[str]) -> Check:
    """Some vendors' images cannot even import torch until a host puts its driver over their empty files."""
    hit = next((name for name in placeholders if f"{name}: file too short" in check.detail), None)
    if check.outcome == "failed" and hit:
        return Check(check.id, "not-run", f"the image's {hit} is an empty file, and no driver is in the container")
    return check


def compare(manifest: Manifest, cards: list[dict[str, str]]) -> Check:
    if not cards:
        return Check(CARD, "not-run", f"no {manifest.device} device is visible")
    card, chip = cards[0], manifest.chip  # the device tier runs on the first
    found = card["name"] + (f" (capability {card['capability']})" if "capability" in card else "")
    agreements = []
    if chip.get("capability") and "capability" in card:
        agreements.append(card["capability"] == chip["capability"])
    if chip.get("card"):
        agreements.append(bool(re.search(chip["card"], card["name"])))
    if not all(agreements):
        return Check(CARD, "not-run", f"{found} is not the stack's chip, {chip.get('name')}")
    if chip and not agreements:
        return Check(CARD, "not-run", f"cannot tell whether {found} is the stack's chip, {chip.get('name')}")
    return Check(CARD, "passed", found)
