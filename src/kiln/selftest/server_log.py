"""What the host adds to a server's checks: its whole log, and what its empty /tmp hid from it."""

import json
from collections.abc import Iterator
from contextlib import suppress

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.reports import Report
from kiln.host.service_runtime import TMP
from kiln.selftest import report_store
from kiln.util import progress
from kiln.util.errors import Finding
from kiln.util.files import write_atomically

_LIST_TMP = ["python", "-ISc", f"import os; print(*os.listdir({TMP!r}), sep='\\n')"]  # a base may have no ls


def taken_from(output: bytes) -> tuple[bytes, str | None]:
    """The self-test's output less the log, and the log. A report travels, and the log stays on this host."""
    with suppress(ValueError, AttributeError, TypeError):  # whoever reads the report says what is wrong with it
        document = json.loads(output)
        if isinstance(log := document.pop("server_log", None), str):
            return json.dumps(document).encode(), log
    return output, None


def keep(log: str, report: Report, *, is_standard: bool) -> None:
    path = report_store.server_log_of(report.image, is_standard=is_standard)
    write_atomically(path, progress.redact(log).encode(errors="replace"))
    if any(check.tier == "serve" and check.outcome in ("failed", "warned") for check in report.checks):
        progress.report(Finding("note", "serve.log-kept", f"the server's whole log is in {path}"))


def hidden_files(engine: Engine, image: Image, report: Report, log: str) -> Iterator[Finding]:
    """Of the image's own files under /tmp, those that a server or a variable names, if it failed or was not asked."""
    failures = [check.detail for check in report.checks if check.tier == "serve" and check.outcome == "failed"]
    is_untried = (requests := report.check("serve.requests")) is not None and requests.outcome == "warned"
    said = "\n".join([*failures, log, *image.env.values()])
    if not (failures or is_untried) or f"{TMP}/" not in said:
        return
    try:
        names = container.capture(engine, container.Container(image.id, _LIST_TMP)).stdout
    except container.CannotStart:
        return
    if paths := [
        path for name in names.decode(errors="replace").splitlines() if name and (path := f"{TMP}/{name}") in said
    ]:
        message = f"the image has {', '.join(paths)}, which the server cannot see: a service starts with an empty {TMP}"
        yield Finding("warning", "serve.tmp-hidden", message, "If it needs them, keep them elsewhere, such as /opt.")
