"""How the self-test gets into an image. Ours carry it. Into any other it is copied, in a throw-away container."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from kiln.engine.base import Engine, Image
from kiln.formats.manifest import PAYLOAD, ROOT
from kiln.host import image_needs
from kiln.host.fit import Needs
from kiln.host.image_needs import Python
from kiln.selftest import manifests, payload
from kiln.stack import rules
from kiln.stack import vendor as vendors
from kiln.util import platforms, resources
from kiln.util.errors import BadInput, Finding
from kiln.util.files import tree

_OVERLAY = f"{ROOT}/overlay"


@dataclass(frozen=True)
class ImageUnderTest:
    needs: Needs
    command: list[str]
    files: dict[str, Path | bytes] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def of(engine: Engine, image: Image, name: str, *, overlay: bool = False, python: str | None = None) -> ImageUnderTest:
    ours = image_needs.is_ours(image)
    if ours and python:
        raise BadInput("usage", f"kiln built {name}, and knows its Python", "Leave out --python.")
    found = (
        image_needs.require_python(engine, image, name, "python3" if ours else python) if overlay or not ours else None
    )
    needs = image_needs.needs_of(image, found)
    subject = _foreign(needs, found) if found and not ours else ImageUnderTest(needs, [f"{ROOT}/bin/kiln-selftest"])
    return replace(subject, files=subject.files | _overlay(found)) if overlay and found else subject


def _foreign(needs: Needs, python: Python) -> ImageUnderTest:
    findings = broken_rules(needs, python)
    path = f"{PAYLOAD}/manifest.json"
    files: dict[str, Path | bytes] = {
        f"{PAYLOAD}/{name}": source for name, source in payload.files(platforms.parse(needs.platform or "")).items()
    }
    files[path] = json.dumps(manifests.of_foreign(needs, findings)).encode()
    command = [python.python, f"{PAYLOAD}/kiln_selftest/__main__.py", f"--manifest={path}"]
    return ImageUnderTest(needs, command, files, findings)


def broken_rules(needs: Needs, python: Python) -> list[Finding]:
    facts = {"python": python.release, "sdk": needs.sdk, "chip": needs.chip, "platform": needs.platform}
    return rules.apply(
        vendors.load(needs.vendor), python.packages | {key: value for key, value in facts.items() if value}
    )


def _overlay(python: Python) -> dict[str, Path | bytes]:
    """This kiln's kiln_compat, ahead of any that the image has: this hook's name sorts before that one's."""
    files = {f"{_OVERLAY}/kiln_compat/{name}": path for name, path in tree(resources.COMPAT).items()}
    hook = f"import sys; sys.path.insert(0, {_OVERLAY!r}); import kiln_compat\n"
    return {**files, f"{python.site_packages}/kiln-overlay.pth": hook.encode()}
