"""The faults that an adopted base already has, so that the self-test can tell them from those a build adds."""

import json

import msgspec
from msgspec.structs import replace

from kiln.engine.base import Engine, Image
from kiln.engine.container import Container
from kiln.formats.reports import WHOLE_RUN, Report
from kiln.selftest import libraries, payload, runner
from kiln.stack.manifest import Manifest
from kiln.util import home
from kiln.util.digests import fingerprint
from kiln.util.errors import Refused
from kiln.util.files import Files, write_atomically

_FOLDER = "/opt/kiln-baseline"  # not /opt/kiln: the base may be one of kiln's own images


def of(engine: Engine, base: Image, manifest: Manifest) -> bytes:
    """The base's report, for the image that will lie on it. The image tier reads every file, so it is cached."""
    env = manifest.base.env
    files: Files = {**payload.own_files(base.platform), "manifest.json": _manifest(manifest)}
    key = fingerprint(files, base.id)[:16]
    path = home.folder("cache", "baselines") / f"{key}.json"
    with home.mutex(f"baseline-{key}", waiting_for="another kiln to test the same base"):
        if not path.exists():
            command = ["python3", f"{_FOLDER}/kiln_selftest/__main__.py", f"--manifest={_FOLDER}/manifest.json"]
            inside = {f"{_FOLDER}/{name}": source for name, source in (files | libraries.installed()).items()}
            spec = Container(base.id, [*command, "--tier=image"], env=env, files=inside)
            report, _ = runner.execute(engine, spec, "self-test the untouched base")
            write_atomically(path, _without_timings(report))
    return path.read_bytes()


def _manifest(whole: Manifest) -> bytes:
    """The image's own, less what the build will add. So a change of requirements does not test the base again."""
    of_base = ("vendor", "adopt", "python", "pins", "provides", "overlays", "overrides")
    stack = {key: getattr(whole.stack, key) for key in of_base} | {"env": whole.base.env}
    selftest = replace(whole.selftest, waive={}, kernels=[], tests=[], asked_for=[])
    return msgspec.json.encode({"format": whole.format, "stack": stack, "selftest": selftest})


def _without_timings(report: Report) -> bytes:
    """So that the same base gives the same image."""
    if died := report.check(WHOLE_RUN):
        raise Refused(
            "adopt.baseline",
            f"the self-test cannot run in the adopted base: {died.detail[-500:]}",
            "Adopt an image whose `python3` has the whole standard library and a writable /tmp.",
        )
    checks = [{key: value for key, value in check.items() if key != "seconds"} for check in report.document["checks"]]
    return json.dumps({"format": report.format, "verdict": report.verdict, "checks": checks}, indent=1).encode()
