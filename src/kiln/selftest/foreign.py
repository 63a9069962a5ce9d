"""How the self-test gets into an image. Ours carry it. Into any other it is copied, in a throw-away container."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from kiln.build.plan import MANIFEST_FORMAT, ROOT
from kiln.engine.client import Engine, Image
from kiln.host import image_needs
from kiln.host.fit import Needs
from kiln.host.image_needs import Python
from kiln.selftest import payload
from kiln.stack import load, rules
from kiln.stack import vendor as vendors
from kiln.util import platforms, resources
from kiln.util.errors import BadInput, Finding
from kiln.util.files import tree

KIT = f"{ROOT}/selftest"
_OVERLAY = f"{ROOT}/overlay"
# What holds for any image of a vendor. The rest of a stack's [selftest] describes that stack's own packages.
_OF_THE_VENDOR = (
    *("device", "plugin", "driver_libraries", "driver_stubs", "optional_binaries"),
    *("triton_backend", "collective_backend", "tolerances", "device_imports"),
)


@dataclass(frozen=True)
class Subject:
    needs: Needs
    command: list[str]
    files: dict[str, Path | bytes] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def of(engine: Engine, image: Image, name: str, *, overlay: bool = False, python: str | None = None) -> Subject:
    ours = image_needs.is_ours(image)
    if ours and python:
        raise BadInput("usage", f"kiln built {name}, and knows its Python", "Leave out --python.")
    found = (
        image_needs.require_python(engine, image, name, "python3" if ours else python) if overlay or not ours else None
    )
    needs = image_needs.needs_of(image, found)
    subject = _foreign(needs, found) if found and not ours else Subject(needs, [f"{ROOT}/bin/kiln-selftest"])
    return replace(subject, files=subject.files | _overlay(found)) if overlay and found else subject


def _foreign(needs: Needs, python: Python) -> Subject:
    findings = broken_rules(needs, python)
    path = f"{KIT}/manifest.json"
    files: dict[str, Path | bytes] = {f"{KIT}/{name}": source for name, source in payload.files().items()}
    files[path] = json.dumps(manifest(needs, findings)).encode()
    command = [python.python, f"{KIT}/kiln_selftest/__main__.py", f"--manifest={path}"]
    return Subject(needs, command, files, findings)


def broken_rules(needs: Needs, python: Python) -> list[Finding]:
    facts = {"python": python.release, "sdk": needs.sdk, "chip": needs.chip, "platform": needs.platform}
    return rules.judge(
        vendors.load(needs.vendor), python.packages | {key: value for key, value in facts.items() if value}
    )


def manifest(needs: Needs, findings: list[Finding] | None) -> dict[str, Any]:
    """`findings` are those of the rules, if they were applied."""
    stack = load.load(needs.vendor, chip=needs.chip, platform=platforms.parse(needs.platform or ""))
    declared = msgspec.to_builtins(stack.settings.selftest)

    def texts(severity: str) -> list[str]:
        return [
            f"{each.message} [{each.rule}] {each.fix}".strip() for each in findings or () if each.severity == severity
        ]

    return {
        "format": MANIFEST_FORMAT,
        "foreign": True,
        "stack": {"vendor": needs.vendor, "overlays": stack.overlays, "provides": stack.provides},
        "selftest": {
            **{key: declared[key] for key in _OF_THE_VENDOR if key in declared},
            "chip": stack.chip_facts if needs.chip else {},
            "rule_errors": None if findings is None else texts("error"),
            "rule_warnings": texts("warning"),
        },
    }


def _overlay(python: Python) -> dict[str, Path | bytes]:
    """This kiln's kiln_compat, ahead of any that the image has: this hook's name sorts before that one's."""
    files = {f"{_OVERLAY}/kiln_compat/{name}": path for name, path in tree(resources.COMPAT).items()}
    hook = f"import sys; sys.path.insert(0, {_OVERLAY!r}); import kiln_compat\n"
    return {**files, f"{python.site_packages}/kiln-overlay.pth": hook.encode()}
