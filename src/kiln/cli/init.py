"""kiln init"""

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from msgspec.structs import replace

from kiln.cli.result import Result, table
from kiln.scaffold import stack_file
from kiln.scaffold.draft import Remark
from kiln.stack import rules
from kiln.stack.load import load
from kiln.util.errors import BadInput, Finding


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", nargs="?", default=".", help="the project, and where the stack goes; default: here")
    add("--dockerfile", type=Path, metavar="FILE", help="default: the folder's Dockerfile or Containerfile, if any")
    add("--target", metavar="STAGE", help="the Dockerfile's stage to carry over; default: its last")
    add("--build-arg", metavar="NAME=VALUE", action="append", default=[], help="the value of an ARG; may be repeated")


def run(args: Namespace) -> Result:
    folder = Path(os.path.abspath(args.folder))
    if not folder.is_dir():
        raise BadInput("usage", f"there is no folder {args.folder}", "Name the folder that holds your project.")
    usual = (folder / name for name in ("Dockerfile", "Containerfile", "dockerfile"))
    dockerfile = args.dockerfile or next(filter(Path.is_file, usual), None)
    if not all("=" in each for each in args.build_arg):
        raise BadInput("usage", "a --build-arg has no value", "Write it as NAME=VALUE.")
    if not dockerfile and (args.target or args.build_arg):
        raise BadInput("usage", "--target and --build-arg need a Dockerfile", "Name it with --dockerfile.")
    build_args = dict(each.split("=", 1) for each in args.build_arg)
    path, remarks = stack_file.write(folder, dockerfile, args.target, build_args)
    findings = list(map(_finding, remarks))
    if dockerfile is None and (others := sorted(path.name for path in folder.glob("*[Dd]ockerfile*"))):
        fix = f"To carry one over, delete {path.name} and give --dockerfile."
        findings.append(Finding("note", "init.dockerfile", f"not read: {', '.join(others)}", fix))
    shown = os.path.relpath(path)
    rows = [("wrote", shown), ("then", f"kiln build {shlex.quote(f'./{shown}' if shown[0] in '-~' else shown)}")]
    if any(each.stops for each in remarks):
        rows.insert(1, ("first", "fix what is listed at its top"))
    return Result({"file": str(path)}, table(rows), [*findings, *_checked(path)])


def _finding(remark: Remark) -> Finding:
    lack = ", and the stack may not work until you fix that" * remark.stops
    return Finding("warning", "init.not-carried", f"{remark.subject} is not carried over{lack}", remark.advice)


def _checked(path: Path) -> list[Finding]:
    """What `kiln check` would say. The file is there to be fixed, so nothing here is an error."""
    try:
        findings = rules.check(load(str(path)))
    except BadInput as error:
        findings = error.findings
    return [replace(each, severity="warning") if each.severity == "error" else each for each in findings]
