"""kiln bench"""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

import msgspec

from kiln.bench import launchers, measure, page, table
from kiln.bench.worker import Worker
from kiln.cli.result import Result
from kiln.engine.session import open_session
from kiln.host import allocate, image_needs, probe
from kiln.util import progress
from kiln.util.errors import BadInput, Finding
from kiln.util.files import require_replaceable, write_atomically


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="an image, or the path of a Python on this host")
    parser.add_argument("new", metavar="IMAGE2", nargs="?", help="its successor, to be compared with it")
    parser.add_argument(
        "-k",
        dest="workloads",
        metavar="WORKLOAD",
        action="append",
        default=[],
        help="only this; may be repeated",
    )
    parser.add_argument(
        "--threshold", type=float, default=10, metavar="PERCENT", help="the growth that is a regression (10)"
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--devices", type=int, metavar="ID", help="the card to use; default: the first idle one")
    where.add_argument("--no-device", action="store_true", help="run on the CPU")


def run(args: Namespace) -> Result:
    if not 0 < args.threshold < float("inf"):
        raise BadInput("usage", "--threshold must be above zero", "Give a percentage, such as 10.")
    if args.html:
        require_replaceable(args.html)
    if args.html and not args.html.absolute().parent.is_dir():
        raise BadInput("usage", f"--html cannot write {args.html}", "Name a file in a folder that exists.")
    with ExitStack() as cleanup:
        sessions = _sessions([name for name in (args.image, args.new) if name is not None], args, cleanup)
        for session in sessions:
            cleanup.callback(session.close)
        with progress.step("bench") as now:
            results = measure.run(sessions, args.workloads, args.threshold / 100, now)
    if args.html:
        write_atomically(args.html, page.render(results).encode())
        progress.say(f"wrote {args.html}")
    findings = [Finding("error", "bench.regression", text) for text in results.regressions]
    if results.broken:
        findings.append(Finding("error", "bench.failed", f"{len(results.broken)} cases failed to run"))
    return Result(msgspec.to_builtins(results), table.render(results), findings, int(bool(findings)))


def _sessions(names: list[str], args: Namespace, cleanup: ExitStack) -> list[Worker]:
    engine, sessions = None, []
    for name in names:
        if name.startswith(("/", ".")):  # no image's name can
            if args.devices is not None:
                raise BadInput("usage", "--devices is for images", "Set the vendor's *_VISIBLE_DEVICES instead.")
            sessions.append(Worker(name, launchers.on_host(name, use_device=not args.no_device)))
            continue
        engine = engine or cleanup.enter_context(open_session()).engine()
        image = engine.require_image(name)
        python = "python" if image_needs.is_ours(image) else image_needs.require_python(engine, image, name).python
        # Nothing has started yet, so both images are given the same card.
        ids = None if args.devices is None else (args.devices,)
        request, host = allocate.DeviceRequest(not args.no_device, ids, idle_only=True), probe.of_engine(engine)
        allocation = allocate.decide(host, image_needs.needs_on(host, engine, image, request), request, image.env)
        progress.report(*allocation.findings)
        launcher = launchers.in_container(engine, image, python, allocation)
        sessions.append(Worker(name, launcher, engine.config_digest(image)))
    return sessions
