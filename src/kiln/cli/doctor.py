"""kiln doctor"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kiln import home, platforms
from kiln.cli.result import Result, table
from kiln.engine.client import Engine
from kiln.engine.connect import connect, would_install
from kiln.findings import Finding, Unavailable, has_errors
from kiln.gate import reports, subject
from kiln.host import devices, fit, identity, masks, survey
from kiln.host.fit import Fit
from kiln.host.hardware import Hardware
from kiln.host.survey import Host
from kiln.site import Site
from kiln.stack import vendor as vendors
from kiln.stack.load import load

_VERDICTS = {"fits": "fits", "caveat": "fits with a caveat", "refused": "refused"}
_STATUSES = {None: 0, "image": 1, "host": 3}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("subject", metavar="IMAGE-or-STACK", nargs="?", help="default: every shipped stack")
    parser.add_argument("--root", type=Path, metavar="FOLDER", help="read the host's files under this folder")


def run(args: Namespace) -> Result:
    root = survey.root_folder(args.root)
    is_image = bool(args.subject) and not _is_stack(args.subject)
    with home.in_use(), ExitStack() as cleanup:
        engine, findings = _engine(cleanup, required=is_image) if is_image or not root else (None, [])
        host = survey.of_engine(engine, root) if engine else survey.local(root)
        if engine and is_image:
            fits = {args.subject: _image_fit(host, engine, args.subject)}
        else:
            fits = {
                spec: _stack_fit(host, spec) for spec in ([args.subject] if args.subject else vendors.shipped_stacks())
            }
        looked_at = [] if args.subject else [host.hardware(name) for name in devices.by_vendor()]
        looked_at += [host.hardware(needs.vendor) for needs, _ in fits.values()]
        present = list(
            {each.vendor.name: each for each in looked_at if each and (each.cards or each.findings)}.values()
        )
        text = f"{table(list(_host_rows(host, engine, present)))}\n\n{_fit_table(fits)}"
        fields = {
            "host": _host_fields(host, present),
            "engine": engine and {"kind": engine.kind, "version": engine.version},
            "images" if is_image else "stacks": [_fit_fields(name, *judged) for name, judged in fits.items()],
        }
    findings += [finding for each in present for finding in (*each.findings, *_ambient_mask(each))]
    status = 3 if has_errors(findings) else 0
    for _, judged in fits.values():
        # Among all stacks, that one is for cards which the host lacks is no fault of the host.
        shown = judged.findings if args.subject else [each for each in judged.findings if each.severity == "warning"]
        findings += [finding for finding in shown if finding not in findings]
        status = max(status, _STATUSES[judged.fault] if args.subject else 0)
    return Result(fields, text, findings, status)


def _is_stack(word: str) -> bool:
    return word.endswith(".toml") or word in (*vendors.names(), *vendors.shipped_stacks())


def _engine(cleanup: ExitStack, *, required: bool) -> tuple[Engine | None, list[Finding]]:
    site = Site.load()
    try:
        if not required and would_install(site):  # a doctor only looks
            message = "neither Docker nor Podman answers; the first build will install a private Podman"
            return None, [Finding("note", "engine.embedded", message)]
        return cleanup.enter_context(connect(site)), []
    except Unavailable as error:
        if required or not (os.environ.get("DOCKER_HOST") or "unix://").startswith("unix://"):
            raise  # this machine's cards say nothing about that one's
        return None, error.findings


def _stack_fit(host: Host, spec: str) -> tuple[fit.Needs, Fit]:
    stack = load(spec, platform=platforms.parse(host.platform), host_chip=lambda vendor: host.chip(vendor.name))
    chip = stack.chip if stack.chip in stack.chips else stack.chips[0]
    platform = host.platform if host.platform in stack.platforms else stack.platforms[0]
    needs = fit.Needs(stack.vendor.name, chip, stack.settings.sdk, platform)
    # A stack is refused for a chip or platform only if it has no build for it.
    other = "Choose another stack: `kiln list` shows each one's chips and platforms."
    unsupported = ("image.platform", *(() if host.chip(needs.vendor) in stack.chips else ("image.chip",)))
    findings = fit.judge(host, needs).findings
    return needs, Fit([Finding(f.severity, f.rule, f.message, other) if f.rule in unsupported else f for f in findings])


def _image_fit(host: Host, engine: Engine, name: str) -> tuple[fit.Needs, Fit]:
    image = engine.require_image(name)
    python = None if identity.is_ours(image) else identity.find_python(engine, image)
    needs = identity.needs_of(image, python)
    findings = fit.judge(host, needs).findings + (subject.broken_rules(needs, python) if python else [])
    report = reports.stored(engine.config_digest(image))
    if report and (failed := [check["id"] for check in report["checks"] if check["outcome"] == "failed"]):
        message = f"its latest self-test failed: {', '.join(failed)}"
        findings.append(Finding("error", "image.selftest", message, f"Run `kiln test {name}` for the causes."))
    return needs, Fit(findings)


def _ambient_mask(found: Hardware) -> list[Finding]:
    """It does not reach a container by itself, but scripts and Compose files pass it on."""
    faults = masks.check(found.data.mask, os.environ, [card.id for card in found.cards])
    return [Finding("warning", fault.rule, fault.message, fault.fix) for fault in faults]


def _host_rows(host: Host, engine: Engine | None, present: list[Hardware]) -> Iterator[tuple[str, str]]:
    yield "host", f"{host.name}, {host.platform}"
    if engine:
        yield "engine", str(engine)
    flags = {
        word: " ".join(f for f, has in host.cpu_flags.items() if has is wanted)
        for word, wanted in (("has", True), ("lacks", False))
    }
    yield "processor", "; ".join(f"{word} {names}" for word, names in flags.items() if names) or "flags unknown"
    for found in present:
        runtime = found.data.runtime
        routes = {
            "runtime": f"the `{runtime.name}` runtime",
            "hook": "Docker's --gpus",
            "cdi": "CDI",
            "by-hand": f"nodes and mounts, without {runtime.title}",
        }
        passing = f"passed in by {routes[found.route]}" if found.cards else "no usable card"
        yield found.vendor.name, f"driver {found.driver or 'unknown'}; {passing}"
        for card in found.cards:
            yield f"  card {card.id}", ", ".join(filter(None, [card.name, card.chip, card.node, f"state {card.state}"]))


def _host_fields(host: Host, present: list[Hardware]) -> dict[str, Any]:
    found = {
        each.vendor.name: {"driver": each.driver, "route": each.route, "pci": each.pci, "cards": each.cards}
        for each in present
    }
    return {"name": host.name, "platform": host.platform, "cpu_flags": host.cpu_flags, "vendors": found}


def _fit_fields(name: str, needs: fit.Needs, judged: Fit) -> dict[str, Any]:
    facts = {"id": name, "vendor": needs.vendor, "chip": needs.chip, "sdk": needs.sdk}
    return facts | {"verdict": judged.verdict, "fault": judged.fault, "findings": judged.findings}


def _fit_table(fits: dict[str, tuple[fit.Needs, Fit]]) -> str:
    rows = []
    for name, (needs, judged) in fits.items():
        reasons = sorted((each for each in judged.findings if each.severity != "note"), key=lambda each: each.severity)
        rows.append((name, needs.chip or "-", _VERDICTS[judged.verdict], reasons[0].message if reasons else ""))
    fixes = {each.fix: None for _, judged in fits.values() for each in judged.findings if each.severity == "error"}
    return "\n".join([table(rows), *(f"fix: {fix}" for fix in fixes if fix and len(fits) > 1)])
