"""Running an image's self-test in a container that has no network, no shell and no entrypoint."""

from __future__ import annotations

import io
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from kiln import progress
from kiln.engine import container
from kiln.engine.client import Engine, Image
from kiln.findings import BadInput
from kiln.gate import reports
from kiln.gate.reports import Report
from kiln.plan import ROOT


@dataclass(frozen=True)
class Options:
    tiers: list[str] = field(default_factory=list)
    reuse: bool = False  # accept an earlier passing report of the same image on the same host


def judge(engine: Engine, image: Image, options: Options) -> Report:
    """The image's report. A whole one is kept as the image's evidence."""
    digest = engine.config_digest(image)
    host = {"name": os.uname().nodename, "cards": [], "driver": None}
    earlier = reports.stored(digest) if options.reuse else None
    if earlier and earlier["verdict"] in reports.PASSING and earlier.get("host") == host:
        progress.say("self-test: this image has passed on this host already")
        return earlier
    command = [f"{ROOT}/bin/kiln-selftest", "--json", *(f"--tier={tier}" for tier in options.tiers)]
    with progress.step("self-test") as on_line:
        report = _run(engine, container.Container(image.id, command), on_line)
    report |= {"image": digest, "platform": image.platform.name, "host": host}
    if not options.tiers:
        reports.store(report)
    return report


def _run(engine: Engine, spec: container.Container, on_line: Callable[[str], None]) -> Report:
    stdout, last_lines = io.BytesIO(), deque[str](maxlen=20)

    def on_stderr(data: bytes) -> None:
        for line in data.decode(errors="replace").splitlines():
            if line.strip():
                last_lines.append(line)
                on_line(line)

    status = container.run(engine, spec, stdout.write, on_stderr)
    try:
        report = reports.parse(stdout.getvalue(), "its output")
    except BadInput as error:
        return _failed(f"the self-test ended with status {status}, and {error}\n" + "\n".join(last_lines))
    if status and report["verdict"] != "failed":
        return _failed(f"the self-test reported `{report['verdict']}` and then ended with status {status}")
    return report


def _failed(detail: str) -> Report:
    check = {"id": "image.selftest", "tier": "image", "outcome": "failed", "detail": detail, "seconds": 0.0}
    return {"format": reports.FORMAT, "verdict": "failed", "checks": [check]}
