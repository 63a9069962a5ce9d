"""kiln audit"""

import json
import os
import textwrap
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any, get_args

import msgspec

from kiln.audit import documents, judge, subjects
from kiln.audit.judge import Audit
from kiln.audit.subjects import Subject
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.engine.session import Session, open_session
from kiln.lock import freshness
from kiln.release import contents, resolve, sbom
from kiln.stack.audit import Threshold
from kiln.util.errors import BadInput, Refused, Unavailable
from kiln.util.files import write_atomically

_STATUS = {"passed": 0, "vulnerable": Refused.exit_status, "not-audited": Unavailable.exit_status}


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stack", metavar="IMAGE-or-STACK", help="any image in the engine, or a stack, whose lock is read")
    add("--fail-on", choices=get_args(Threshold), help="only warn of milder ones; default: the stack's, else none")
    add("--ignore-unfixed", action="store_true", help="only warn of those that no release fixes yet")
    add("--sarif", type=Path, metavar="FILE", help="write the findings there as SARIF")
    add("--sbom", type=Path, metavar="FILE", help="write the SBOM there as CycloneDX, with or without advisories")
    add("--offline", action="store_true", help="do not download the scanner")
    add = parser.add_argument_group("for a stack").add_argument
    add("--vendor", help=stack_options.VENDOR_HELP)
    add("--chip", help="default: as for `kiln lock`")
    add("--platform", help="default: this host's")


def run(args: Namespace) -> Result:
    kind = resolve.kind_of(args.stack)
    if kind in ("lock", "report"):
        raise BadInput("usage", f"{args.stack} is a {kind}", "Name its stack's file, or its image.")
    with open_session(offline=args.offline) as session:
        subject, location = _stack(args) if kind == "stack" else _image(args, session)
        policy = msgspec.structs.replace(
            subject.policy,
            fail_on=args.fail_on or subject.policy.fail_on,
            ignore_unfixed=args.ignore_unfixed or subject.policy.ignore_unfixed,
        )
        audit = judge.run(subject, policy, session.site)
    if args.sarif:
        _write(args.sarif, documents.sarif(audit, location))
    fields = {
        "outcome": audit.outcome,
        "vulnerabilities": [vulnerability for vulnerability, _ in audit.found],
        "waived": audit.waived,
        "upgrades": audit.upgrades,
        "judged": len(audit.judged),
        "unjudged": audit.unjudged,
        "advisories": audit.dates,
    }
    return Result(fields, _describe(audit, subject), audit.findings, _STATUS[audit.outcome])


def _stack(args: Namespace) -> tuple[Subject, str]:
    stack = stack_options.stack(args)
    subject = subjects.of_stack(stack, args.stack)
    if args.sbom:
        _write(args.sbom, documents.sbom_of(stack.id, subject.inventory))
    return subject, os.path.relpath(freshness.current_path(stack.path))


def _image(args: Namespace, session: Session) -> tuple[Subject, str]:
    if args.vendor or args.chip or args.platform:
        raise BadInput("usage", "--vendor, --chip and --platform go with a stack", "Leave them out for an image.")
    name, engine = args.stack, session.engine()
    image = engine.require_image(name)
    subject = subjects.of_image(engine, image, name)
    if args.sbom and subject.origin:
        _write(args.sbom, sbom.document(contents.read(engine, image)))
    elif args.sbom:
        _write(args.sbom, documents.sbom_of(name, subject.inventory))
    return subject, name


def _write(path: Path, document: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=1).encode() + b"\n")


def _describe(audit: Audit, subject: Subject) -> str:
    rows = [("audit", audit.summary)]
    rows += [("advisories", f"{ecosystem}, up to {date}") for ecosystem, date in audit.dates.items()]
    by_reason = defaultdict(list)
    for each in audit.unjudged:
        by_reason[each.reason].append(each.name)
    for reason, names in by_reason.items():
        lines = textwrap.wrap(f"{reason}: {', '.join(names)}", 108, break_on_hyphens=False)
        rows += zip(["not judged", *[""] * len(lines)], lines, strict=False)
    if subject.origin and audit.upgrades:
        rows.append(("upgrade", subject.origin.upgrade_command(audit.upgrades)))
    return "\n".join(f"{label:<12}{text}" for label, text in rows)
