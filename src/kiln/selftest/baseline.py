"""The faults that an adopted base already has, so that the self-test can tell them from those a build adds."""

from __future__ import annotations

import json

from kiln.build import context
from kiln.build.plan import Plan
from kiln.engine import container
from kiln.engine.client import Engine, Image
from kiln.formats import reports
from kiln.formats.lockfile import Target
from kiln.selftest import payload
from kiln.util import home, progress
from kiln.util.errors import BadInput, Refused
from kiln.util.files import Files, write_atomically

_FOLDER = "/opt/kiln-baseline"  # not /opt/kiln: the base may be one of kiln's own images


def files(plan: Plan, target: Target, base: Image, engine: Engine) -> Files:
    """What an adopted stack adds to the build context. The image tier reads every file, so its answer is kept."""
    if not plan.stack.settings.adopt:
        return {}
    manifest = _manifest(plan, target)
    key = context.fingerprint({**payload.own_files(base.platform), "manifest.json": manifest}, base.id)[:16]
    path = home.folder("cache", "baselines") / f"{key}.json"
    with home.locked(f"baseline-{key}", waiting_for="another kiln to test the same base"):
        if not path.exists():
            with progress.step("self-test the untouched base"):
                write_atomically(path, _faults_only(_run(plan, manifest, base, engine)))
    return {"record/baseline.json": path.read_bytes()}


def _manifest(plan: Plan, target: Target) -> bytes:
    """The stack's own, less what the build will add. So a change of requirements does not test the base again."""
    whole = plan.manifest(target, kernels=[])
    kept = ("vendor", "python", "pins", "overlays", "provides", "overrides", "adopt")
    stack = {key: whole["stack"][key] for key in kept} | {"env": plan.captured_env}
    return json.dumps(
        {"format": whole["format"], "stack": stack, "selftest": whole["selftest"] | {"waive": {}}}
    ).encode()


def _run(plan: Plan, manifest: bytes, base: Image, engine: Engine) -> reports.Report:
    main, manifest_path = f"{_FOLDER}/kiln_selftest/__main__.py", f"{_FOLDER}/manifest.json"
    outcome = container.capture(
        engine,
        container.Container(
            base.id,
            [plan.python, main, "--tier=image", "--json", f"--manifest={manifest_path}"],
            env=plan.captured_env,
            files={
                manifest_path: manifest,
                **{f"{_FOLDER}/{name}": path for name, path in payload.files(base.platform).items()},
            },
        ),
    )
    try:
        return reports.parse(outcome.stdout, "its output")
    except BadInput as error:
        raise Refused(
            "adopt.baseline",
            f"the self-test cannot run in {plan.stack.base}: {outcome.stderr.decode(errors='replace').strip()[-500:]}",
            "Adopt an image whose `python3` has the whole standard library and a writable /tmp.",
        ) from error


def _faults_only(report: reports.Report) -> bytes:
    """Timings are left out, so that the same base gives the same image."""
    checks = [{key: value for key, value in check.items() if key != "seconds"} for check in report["checks"]]
    return json.dumps({"format": report["format"], "verdict": report["verdict"], "checks": checks}, indent=1).encode()
