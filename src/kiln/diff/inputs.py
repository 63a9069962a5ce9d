"""What `kiln diff` compares, gathered from a report, a lock, a stack, or an image here or in a registry."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec
import tomli

from kiln.base import system
from kiln.build import manifest as manifests
from kiln.build import own_files
from kiln.build.plan import plan
from kiln.diff import sections as described
from kiln.diff.images import Facts
from kiln.engine import archive, dating
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats import lockfile, reports
from kiln.formats.lockfile import Lock, Target
from kiln.formats.names import LABEL
from kiln.formats.reports import Report
from kiln.host import image_needs
from kiln.inputs import kinds
from kiln.lock import location
from kiln.release import attestations, provenance, published, resolve, sbom
from kiln.release.published import Published
from kiln.selftest import report_store
from kiln.stack.load import load
from kiln.util import platforms, progress, toml
from kiln.util.errors import BadInput
from kiln.util.files import MIB
from kiln.util.platforms import Platform


def gather(name: str, session: Session, chip: str | None, platform: Platform | None) -> Facts | Report:
    match resolve.kind_of(name):
        case "report":
            return reports.read(Path(name))
        case "lock":
            return _of_lock(Path(name), chip, platform)
        case "stack":
            return _of_stack(name, chip, platform)
        case "remote" if not resolve.own_image(name, session):
            repository, version = resolve.in_registry(name, session.site)
            return _of_published(name, published.require(repository.mirror(), version, platform))
    return _of_image(name, session.engine())


def _of_target(name: str, target: Target, stack: Mapping[str, str | None] = {}, **sections: dict[str, str]) -> Facts:
    base = target.base
    its_base = f"Debian {base.suite}, bootstrapped" if base.kind == "bootstrap" else f"{base.ref} ({base.digest})"
    python = next((line.split()[1] for line in target.inputs.get("base", []) if line.startswith("python ")), None)
    python = next((f"{each.version}, added" for each in target.python if each.name == "python"), python)
    known = {"platform": target.platform, "python": python, "base": its_base, "glibc": base.glibc, **stack}
    sections |= {"stack": {key: value or "none" for key, value in known.items()}}
    projects = {each.name: each.version for each in target.projects}
    sections |= {
        "packages": target.versions | projects | {each.name: each.release for each in target.packages},
        "models": {each.name: str(each) for each in target.models},
        "build": described.of_lock(target),
    }
    if target.os and target.os.debs:
        sections.setdefault("os_packages", {name: deb.version for name, deb in target.os.installed.items()})
    debs = target.os.installed.values() if target.os else ()
    hashes = {
        "packages": {each.name: each.sha256 for each in target.packages},
        "os_packages": {each.name: each.sha256 for each in debs},
    }
    return Facts(name, sections, hashes)


def _of_lock(path: Path, chip: str | None, platform: Platform | None) -> Facts:
    if not path.is_file():
        raise BadInput("file.unreadable", f"there is no file {path}", "Check the path.")
    every = lockfile.read(path).targets
    targets = [each for each in every if each.platform == (platform or platforms.native()).name]
    targets = targets or ([] if platform else every)
    targets = [each for each in targets if chip is None or each.chip in (None, chip)]
    targets = [each for each in targets if each.vendor is None] or targets
    if len(targets) != 1:
        held = ", ".join(f"{each.platform} {each.chip or ''}".strip() for each in every) or "nothing"
        raise BadInput("diff.target", f"{path} locks {held}", "Choose one with --platform and --chip.")
    return _of_target(str(path), targets[0])


def _of_stack(spec: str, chip: str | None, platform: Platform | None) -> Facts:
    stack = load(spec, chip=chip, platform=platform)
    own = {"vendor": stack.vendor.name, "chip": stack.chip, "sdk": stack.base.sdk, "base image": stack.base.image}
    own["bootstrap"] = stack.base.bootstrap.suite if stack.base.bootstrap else None
    asked = dict.fromkeys(stack.dependencies.lines, "required")
    requests = ((key, line) for key, lines in kinds.requests(stack).items() for line in lines)
    asked |= {f"{key}: {line}": "required" for key, line in requests if not key.endswith(("pins", "requirements"))}
    asked |= {f"{name} from": index for name, index in stack.dependencies.pin_index.items()}
    asked |= {f"apt {package}": "required" for package in stack.base.apt} | stack.dependencies.pins
    target = location.locked_target(stack)
    target = target if target and not kinds.changes(stack, target) else None
    planned = plan(stack, target)
    record = msgspec.to_builtins(manifests.record(stack, planned, own_files.of(stack)))
    sections = {"asked": asked, "environment": planned.expected_env(), **described.of_record(record)}
    if target:
        return _of_target(spec, target, own, **sections)
    progress.warn("diff.unlocked", f"{spec} has no current lock, so its packages are not compared", "Run `kiln lock`.")
    known = {**own, "platform": stack.platform.name, "python": stack.base.python}
    return Facts(spec, sections | {"stack": {key: value or "none" for key, value in known.items()}})


def _of_image(name: str, engine: Engine) -> Facts:
    image = engine.require_image(name)
    sections = {
        "environment": image.env,
        "os_packages": {package.name: package.version for package in system.os_packages(engine, image)},
        **_patches(report_store.find(engine.config_digest(image))),
    }
    if manifest := image_needs.manifest_of(engine, image):
        target = manifest.lock
        sections |= described.of_record(msgspec.to_builtins(manifest.stack))
        facts = _of_target(name, target, _labelled(image.labels) | _process(image.config), **sections)
    else:
        facts = Facts(name, sections | {"stack": {"platform": image.platform.name}})
    return replace(facts, layers=image.layers, sizes=_layer_sizes(engine, image))


def _of_published(name: str, image: Published) -> Facts:
    environment = dict(entry.partition("=")[::2] for entry in image.config.get("config", {}).get("Env") or [])
    sections = {"environment": environment}
    if data := _attached(image, sbom.MEDIA_TYPE):
        listed = (each for each in json.loads(data)["components"] if re.match("pkg:(deb|rpm)/", each.get("purl", "")))
        sections["os_packages"] = {each["name"]: each["version"] for each in listed}
    if data := _attached(image, attestations.REPORT):
        sections |= _patches(reports.parse(data, name))
    if data := _attached(image, provenance.MEDIA_TYPE):
        sections |= described.of_record(json.loads(data)["predicate"]["buildDefinition"]["externalParameters"]["stack"])
    if data := _attached(image, attestations.LOCK):
        target = toml.convert(tomli.loads(data.decode()), Lock, name).targets[0]
        facts = _of_target(name, target, _labelled(image.labels) | _process(image.config.get("config", {})), **sections)
    else:
        facts = Facts(name, sections | {"stack": {"platform": image.platform.name}})
    sizes = [layer["size"] for layer in image.manifest.content["layers"]]
    return replace(facts, layers=image.config["rootfs"]["diff_ids"], sizes=sizes, compressed=True)


def _attached(image: Published, artifact_type: str) -> bytes | None:
    found = image.repository.referrers(image.manifest.digest, artifact_type)
    return image.repository.blob(found[-1].content["layers"][0]) if found else None


def _process(config: Mapping[str, Any]) -> dict[str, str]:
    command = shlex.join([*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])])
    return {"command": command, "user": config.get("User") or "root", "workdir": config.get("WorkingDir") or "/"}


def _labelled(labels: Mapping[str, str]) -> dict[str, str | None]:
    facts = {key: labels.get(f"{LABEL}.{key}") for key in ("vendor", "chip", "sdk")}
    return facts | {"kiln": labels.get(f"{LABEL}.version")}


def _patches(report: Report | None) -> dict[str, dict[str, str]]:
    """Which patches apply shows only when the image runs, so it is the report that knows."""
    patches = report.environment.compat if report else None
    return {} if patches is None else {"patches": {patch.name: patch.state for patch in patches}}


def _layer_sizes(engine: Engine, image: Image) -> list[int]:
    """History has the sizes, but not which of its empty steps made a layer. Where that is unclear, export."""
    steps = engine.history(image)
    if marks := dating.steps_with_layers(steps, len(image.layers)):
        return [size for (_, size), made in zip(steps, marks, strict=True) if made]
    with progress.step("measure the layers"):
        return archive.export(engine, [image], _length)[0][1]


def _length(content: IO[bytes]) -> int:
    return sum(map(len, iter(lambda: content.read(MIB), b"")))
