"""What a host's report says of a build or a self-test: named parts of its JSON, with private text taken out."""

import os
from pathlib import Path
from typing import Any

import msgspec

from kiln.formats import reports
from kiln.maintenance.redaction import Redactor
from kiln.site.config import Site
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding
from kiln.util.files import read_text


class _Report(msgspec.Struct):
    checks: list[reports.Check]
    environment: reports.Environment | None = None
    capabilities: reports.Capabilities | None = None


class Summary(msgspec.Struct):
    findings: list[Finding]
    verdict: str = "failed"
    report: _Report | None = None


def read(path: Path) -> Summary:
    try:
        return msgspec.json.decode(read_text(path, reports.MAX_SIZE), type=Summary)
    except msgspec.MsgspecError as error:
        message = f"{path} is not what `kiln build --json` prints: {error}"
        raise BadInput("usage", message, "Save that command's output, and name the file.") from error


def anonymous(summary: Summary, redactor: Redactor) -> Any:
    site = Site.load().settings
    registries = [*site.images.values(), *site.insecure_registries, *filter(None, [site.registry])]
    places = {str(home.root()): "KILN_HOME", os.getcwd(): "FOLDER", os.path.expanduser("~"): "HOME"}
    places |= {name: "REGISTRY" for each in registries for name in (each.rstrip("/"), each.partition("/")[0])}

    def text(said: str) -> str:
        for place in sorted(places.keys() - {"/"}, key=len, reverse=True):
            said = said.replace(place, places[place])
        return redactor.text(progress.redact(said))

    document = msgspec.to_builtins(summary)
    for entry in (*document["findings"], *(document["report"] or {}).get("checks", ())):
        entry |= {key: text(entry[key]) for key in entry.keys() & {"message", "fix", "detail"}}
    return document
