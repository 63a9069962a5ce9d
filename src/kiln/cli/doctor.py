"""kiln doctor"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kiln.cli.result import Result, table
from kiln.engine.base import Engine
from kiln.engine.connect import connect, is_elsewhere, would_install
from kiln.host import driver_copies, fit, image_needs, masks, probe
from kiln.host.hardware import Hardware
from kiln.host.probe import Host
from kiln.maintenance import build_summary, diagnosis, host_report
from kiln.maintenance.diagnosis import Diagnosis
from kiln.release import resolve
from kiln.selftest import entry, report_store
from kiln.site.config import Site
from kiln.stack import devices
from kiln.stack import vendor as vendors
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding, Refused, Unavailable, has_errors

_STATUSES = {None: 0, "image": Refused.exit_status, "host": Unavailable.exit_status}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("subject", metavar="IMAGE-or-STACK", nargs="?", help="default: every shipped stack")
    parser.add_argument(
        "--root", type=Path, metavar="FOLDER", help="read the host's files under this folder, or replay this report"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write what a bug report needs, without names, addresses or secrets"
    )
    parser.add_argument("--attach", type=Path, metavar="FILE", help="put this `kiln build --json` in the report too")


def run(args: Namespace) -> Result:
    if args.attach and not args.report:
        raise BadInput("usage", "--attach goes with --report", "Name the file to write too.")
    build = args.attach and build_summary.read(args.attach)
    replayed = host_report.ReportedHost(args.root) if args.root and args.root.is_file() else None
    root, named = args.root if replayed else probe.root_folder(args.root), args.subject
    is_image = bool(named) and resolve.kind_of(named) != "stack"
    with home.in_use(), ExitStack() as cleanup:
        engine, findings = _engine(cleanup, required=is_image) if is_image or not root else (None, [])
        host = replayed or Host(root, engine)
        recorder = host_report.record(host) if args.report else None
        if engine and is_image:
            answers = [_of_image(host, engine, named)]
        else:
            answers = [diagnosis.of_stack(host, spec) for spec in ([named] if named else vendors.all_stacks())]
        examined = map(host.hardware, [answers[0].needs.vendor] if named else devices.by_vendor())
        present = [found for found in examined if found and (found.cards or found.findings)]
        lines = [table(list(_host_rows(host, engine, present))), "", table([each.cells() for each in answers])]
        fields = {
            "host": _host_fields(host, present),
            "engine": engine and {"kind": engine.kind, "version": engine.version},
            "images" if is_image else "stacks": [each.fields() for each in answers],
        }
        findings += [finding for found in present for finding in (*found.findings, *_ambient_mask(found))]
        if recorder:
            about: dict[str, Any] = {"engine": fields["engine"], "findings": [finding.rule for finding in findings]}
            about["subject"] = named and answers[0].anonymous()
            host_report.write(args.report, host, recorder, about, build)
            lines += ["", f"the build's verdict is {build.verdict}"] if build else []
            progress.say(f"wrote {args.report}; read it before you send it")

    status = _STATUSES["host" if has_errors(findings) else answers[0].fit.fault if named else None]
    if named:
        findings += answers[0].fit.findings
    else:  # among all stacks, that some are for other cards is no error
        findings += [finding for each in answers for finding in each.of_severity("warning")]
        lines += dict.fromkeys(f"fix: {finding.fix}" for each in answers for finding in each.of_severity("error"))
    return Result(fields, "\n".join(lines), list(dict.fromkeys(findings)), status)


def _engine(cleanup: ExitStack, *, required: bool) -> tuple[Engine | None, list[Finding]]:
    site = Site.load()
    try:
        if not required and would_install(site):  # a doctor only looks
            message = "there is no engine yet; the first build will install a private Podman"
            return None, [Finding("note", "engine.embedded", message)]
        return cleanup.enter_context(connect(site)), []
    except Unavailable as error:
        if required or is_elsewhere():  # this machine's cards say nothing about that one's
            raise
        return None, error.findings


def _of_image(host: Host, engine: Engine, name: str) -> Diagnosis:
    image = engine.require_image(name)
    python = None if image_needs.is_ours(image) else image_needs.find_python(engine, image)
    needs = image_needs.needs_of(image, python)
    findings = fit.assess(host, needs).findings + (entry.broken_rules(needs, python) if python else [])
    if (found := host.hardware(needs.vendor)) and image.platform == engine.platform:
        findings += driver_copies.check(engine, image, found)
    report = report_store.find(engine.config_digest(image))
    if report and (failed := [check.id for check in report.checks if check.outcome == "failed"]):
        message = f"its latest self-test failed: {', '.join(failed)}"
        findings.append(Finding("error", "image.selftest", message, f"Run `kiln test {name}` for the causes."))
    return Diagnosis(name, needs, fit.Fit(findings))


def _ambient_mask(found: Hardware) -> list[Finding]:
    """It does not reach a container by itself, but scripts and Compose files pass it on."""
    faults = masks.check(found.data.mask, os.environ, [card.id for card in found.cards])
    return [replace(fault, severity="warning") for fault in faults]


def _host_rows(host: Host, engine: Engine | None, present: list[Hardware]) -> Iterator[tuple[str, str]]:
    yield "host", f"{host.name}, {host.platform}"
    if engine:
        yield "engine", str(engine)
    for label, wanted in (("cpu has", True), ("cpu lacks", False)):
        if flags := [flag for flag, has in host.cpu_flags.items() if has is wanted]:
            yield label, " ".join(flags)
    for found in present:
        routes = {
            "runtime": f"the `{found.data.runtime.name}` runtime",
            "hook": "Docker's --gpus",
            "cdi": "CDI",
            "by-hand": f"nodes and mounts, without {found.data.runtime.title}",
        }
        passing = f"passed in by {routes[found.route]}" if found.cards else "no usable card"
        yield found.vendor.name, f"driver {found.driver or 'unknown'}; {passing}"
        for card in found.cards:
            state = "use unknown" if card.state == "unknown" else card.state
            yield f"  card {card.id}", ", ".join(filter(None, [card.name, card.chip, card.node, state]))


def _host_fields(host: Host, present: list[Hardware]) -> dict[str, Any]:
    found = {
        each.vendor.name: {"driver": each.driver, "route": each.route, "pci": each.pci, "cards": each.cards}
        for each in present
    }
    return {"name": host.name, "platform": host.platform, "cpu_flags": host.cpu_flags, "vendors": found}
