"""kiln audit"""

import json
import os
import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec

from kiln.audit import advisories, policy, sarif, subjects
from kiln.audit.policy import Audit
from kiln.audit.subjects import Subject
from kiln.audit.vulnerabilities import Vulnerability
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.engine.session import Session, open_session
from kiln.lock import location
from kiln.release import contents, resolve, sbom
from kiln.stack.audit import Threshold
from kiln.util import progress
from kiln.util.errors import BadInput, Refused, Unavailable
from kiln.util.files import write_atomically

_STATUS = {"passed": 0, "vulnerable": Refused.exit_status, "not-audited": Unavailable.exit_status}


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stack", metavar="IMAGE-or-STACK", help="any image in the engine, or a stack, whose lock is read")
    add("--fail-on", choices=get_args(Threshold), help="milder ones do not count; default: the stack's, else low")
    add("--ignore-unfixed", action="store_true", help="nor do those with no fix; implied if nothing sets --fail-on")
    add("--all", action="store_true", help="list each one that does not count, rather than a line for each package")
    add("--sarif", type=Path, metavar="FILE", help="write what counts there as SARIF")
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
        subject, lock = _stack(args) if kind == "stack" else (_image(args, session), None)
        asked = msgspec.structs.replace(
            subject.policy,
            fail_on=args.fail_on or subject.policy.fail_on,
            ignore_unfixed=args.ignore_unfixed or subject.policy.ignore_unfixed,
        )
        audit = policy.apply(asked, subject, session.site)
    if args.sarif:
        location, text = (os.path.relpath(lock), lock.read_text(errors="replace")) if lock else (args.stack, "")
        _write(args.sarif, sarif.document(audit, location, text))
    fields = {
        "outcome": audit.outcome,
        "vulnerabilities": [vulnerability for vulnerability, _ in audit.found],
        "waived": audit.waived,
        "upgrades": audit.upgrades,
        "judged": len(audit.scanned),
        "unjudged": audit.not_scanned,
        "advisories": audit.dates,
        "exports": [advisories.file_of(each) for each in subject.inventory.ecosystems],
    }
    shown = audit.findings if args.all else audit.notable
    unlisted = [(each, finding) for each, finding in audit.found if finding not in shown]
    progress.reported.extend(finding for _, finding in unlisted)  # --json has them all
    return Result(fields, _describe(audit, subject, [each for each, _ in unlisted]), shown, _STATUS[audit.outcome])


def _stack(args: Namespace) -> tuple[Subject, Path]:
    stack = stack_options.stack(args)
    subject = subjects.of_stack(stack, args.stack)
    if args.sbom and subject.origin:
        _write(args.sbom, sbom.document(stack.id, subject.inventory, subject.origin.target.artifacts()))
    return subject, location.current_path(stack.path)


def _image(args: Namespace, session: Session) -> Subject:
    if args.vendor or args.chip or args.platform:
        raise BadInput("usage", "--vendor, --chip and --platform go with a stack", "Leave them out for an image.")
    name, engine = args.stack, session.engine()
    image = engine.require_image(name)
    subject = subjects.of_image(engine, image, name)
    if args.sbom and subject.origin:
        _write(args.sbom, contents.read(engine, image, subject.inventory).sbom())
    elif args.sbom:
        _write(args.sbom, sbom.document(name, subject.inventory))
    return subject


def _write(path: Path, document: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=1).encode() + b"\n")


def _describe(audit: Audit, subject: Subject, unlisted: list[Vulnerability]) -> str:
    rows = [*_labelled("not counted", [*_by_package(unlisted), *["`--all` lists these"] * bool(unlisted)])]
    by_reason = defaultdict(list)
    for each in audit.not_scanned:
        by_reason[each.reason].append(each.name)
    for reason, names in by_reason.items():
        rows += _labelled("not scanned", textwrap.wrap(f"{reason}: {', '.join(names)}", 107, break_on_hyphens=False))
    rows += [("advisories", f"{ecosystem}, up to {date}") for ecosystem, date in audit.dates.items()]
    rows.append(("audit", audit.summary))
    if subject.origin and audit.upgrades:
        rows.append(("upgrade", subject.origin.upgrade_command(audit.upgrades)))
    return "\n".join(f"{label:<13}{text}" for label, text in rows)


def _labelled(label: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    return (("" if number else label, line) for number, line in enumerate(lines))


def _by_package(found: list[Vulnerability]) -> Iterator[str]:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for each in reversed(found):  # the worst first
        tallies[f"{each.package} {each.version}"][each.severity + ("" if each.is_fixable else " with no fix")] += 1
    for package, tally in sorted(tallies.items()):
        yield f"{package}: {', '.join(f'{count} {kind}' for kind, count in tally.items())}"
