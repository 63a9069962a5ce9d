"""Every key of a stack, and every kind of locked file, is noticed by all that must notice it."""

import re

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from kiln.build.context import source_files
from kiln.build.plan import plan
from kiln.diff import images
from kiln.diff import inputs as diff_inputs
from kiln.dockerfile import context
from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Os, Project, Target
from kiln.inputs import kinds
from kiln.lock import upgrades
from kiln.resolver import projects
from kiln.stack.load import load
from kiln.stack.schema import StackFile
from support import every_kind, toys

ONE, TWO = "1" * 64, "2" * 64
SERVED = 'serve = { command = ["a"], default = true }\n'
# Two stacks that differ in that key: <before|after>.
CHANGES = {
    "extends": 'extends = "<cpu|cpu/transformers>"',
    "description": 'description = "<a|b>"',
    "chip": 'extends = "cuda"\nchip = "<sm80|sm90>"',
    "base": 'base = "example.com/<a|b>"',
    "adopt": 'base = "example.com/a"\nadopt = <false|true>',
    "bootstrap": '<|base = "docker.io/library/debian:bookworm-slim">',
    "sdk": 'sdk = "<1|2>"',
    "python": 'python = "3.<11|12>"',
    "env_scripts": 'env_scripts = ["/<a|b>.sh"]',
    "apt": 'apt = ["<aa|bb>"]',
    "requirements": 'requirements = ["<a|b>"]',
    "requirement_files.path": 'requirement_files = [{ path = "<a|b>.txt" }]',
    "constraints": 'constraints = ["a!=<1|2>"]',
    "overrides": 'overrides = ["a!=<1|2>"]',
    "exclude": 'exclude = ["<a|b>"]',
    "wheels": 'requirements = ["a"]\nwheels = ["<empty|wheels>"]',
    "projects": 'projects = ["<a|b>"]',
    "tests": 'tests = ["<a|b>/test_it.py"]',
    "kernels": 'kernels = ["<a|b>/test_it.py"]',
    "skip_bytecode": 'skip_bytecode = ["<a|b>"]',
    "leave_out": 'leave_out = ["<a|b>"]',
    "strip": 'strip = ["<a|b>"]',
    "compiler_apt": 'image.compiler = false\ncompiler_apt = ["<g++|python3-dev>"]',
    "image.compiler": "image.compiler = <true|false>",
    "pins": 'pins.a = "<1|2>"',
    "pin_index": 'pin_index.torch = "<a|b>"',
    "provides": 'provides.a = "<b|c>"',
    "overlays": 'overlays.a = "<b|c>"',
    "env": 'env.A = "<1|2>"',
    "paths": 'paths.CPATH = ["/<a|b>"]',
    "waive": 'waive."host.compile" = "<a|b>"',
    "ops.gpu": 'ops.gpu = "<off|optional>"',
    "ops.requirements": 'ops.requirements = ["<a|b>"]',
    **{
        f"selftest.{key}": f'selftest.{key} = "<a|b>"'
        for key in ("device", "plugin", "triton_backend", "collective_backend")
    },
    **{
        f"selftest.{key}": f'selftest.{key} = ["<a|b>"]'
        for key in ("imports", "device_imports", "driver_libraries", "driver_stubs", "programs")
    },
    "selftest.optional_binaries": 'selftest.optional_binaries.a = "<a|b>"',
    "selftest.tolerances": "selftest.tolerances.float16 = 0.<1|2>",
    "selftest.capabilities": 'selftest.capabilities."device.sdpa" = <false|true>',
    "selftest.timeout": "selftest.timeout = <1|2>",
    "audit.fail_on": 'audit.fail_on = "<low|high>"',
    "audit.ignore_unfixed": "audit.ignore_unfixed = <false|true>",
    "audit.waive.reason": 'audit.waive.X = { reason = "<a|b>", until = 2030-01-01 }',
    "audit.waive.until": 'audit.waive.X = { reason = "a", until = 2030-01-0<1|2> }',
    "build.env": 'build.a.env.A = "<1|2>"',
    "build.config_settings": 'build.a.config_settings = ["a=<1|2>"]',
    "build.requirements": 'build.a.requirements = ["<a|b>"]',
    "build.inputs": 'build.a.inputs.sub = "https://example.com/<a|b>.tar"',
    "patches": 'patches.a = ["<a|b>/fix.patch"]',
    "image.repository": 'image.repository = "example.com/<a|b>"',
    "image.user": 'image.user = "<a|b>"',
    "image.workdir": 'image.workdir = "/<a|b>"',
    "image.labels": 'image.labels.a = "<a|b>"',
    "image.command": 'image.command = ["<a|b>"]',
    "image.entrypoint": 'image.entrypoint = ["<a|b>"]',
    "image.ports": "image.ports = [<1|2>]",
    "files": 'files."/x" = "<a|b>"',
    "files.url": 'files."/x" = { url = "https://example.com/x?v=<1|2>" }',
    "files.sha256": f'files."/x" = {{ url = "https://example.com/x", sha256 = "<{ONE}|{TWO}>" }}',
    "files.unpack": 'files."/x" = { url = "https://example.com/x", unpack = <false|true> }',
    "files.executable": 'files."/x" = { url = "https://example.com/x", executable = <false|true> }',
    "ignore_file": 'files."/x" = "a"\nignore_file = "<b.txt|ignore>"',
    "models": 'models.m = "<a|b>"',
    "models.source": 'models.m.source = "team/<a|b>"',
    "models.revision": 'models.m = { source = "team/a", revision = "<a|b>" }',
    "models.files": 'models.m = { source = "team/a", files = ["<a|b>"] }',
    "models.sha256": f'models.m = {{ source = "https://example.com/x", sha256 = "<{ONE}|{TWO}>" }}',
    "models.unpack": 'models.m = { source = "https://example.com/x", unpack = <false|true> }',
    "models.path": 'models.m = { source = "team/a", path = "/<a|b>" }',
    "models.bake": 'models.m = { source = "team/a", bake = <true|false> }',
    "steps.run": 'steps = [{ run = "<a|b>" }]',
    "steps.network": 'steps = [{ run = "a", network = <false|true> }]',
    "steps.secrets": 'steps = [{ run = "a", secrets = ["<A|B>"] }]',
    "serve.default": 'serve = { command = ["a"], default = <false|true> }',
    "serve.command": 'serve.command = ["<a|b>"]',
    "serve.health": 'serve.health = "/<a|b>"',
    "serve.tests": 'serve.tests = ["<a|b>/test_it.py"]',
    "serve.offers": 'serve.offers = ["<chat|speech>"]',
    "serve.stop_signal": 'serve.stop_signal = "SIG<TERM|INT>"',
    "serve.memory": 'serve.memory = "<1|2>Gi"',
    "serve.test_env": 'serve.test_env.A = "<a|b>"',
    "serve.test_secrets": 'serve.test_secrets = ["<A|B>"]',
    **{f"serve.{key}": f"serve.{key} = <1|2>" for key in ("port", "timeout", "stop_grace", "cpus")},
    **{f"serve.{key}": f"serve.{key} = <false|true>" for key in ("read_only", "needs_card")},
    "answers.requests": f'{SERVED}answers.requests = "<a|b>.jsonl"',
    "answers.ignore": f'{SERVED}answers.ignore = ["<a|b>"]',
    "answers.tolerance": f"{SERVED}answers.tolerance = 0.<1|2>",
    "warm.command": 'warm.command = ["<a|b>"]',
    "warm.timeout": 'warm = { command = ["a"], timeout = <1|2> }',
    "warm.optional": 'warm = { command = ["a"], optional = <false|true> }',
}
NO_EFFECT = {
    "format": "says how the file is read",
    "name": "says where the tags go; two services that differ in nothing else are the same",
    "tested": "is shown by `kiln list`",
    "chips": "limits what may be asked for",
    "platforms": "limits what may be asked for",
    "rules": "can only refuse a stack",
    "when": "holds the other keys",
    "follow_links": "lets a link be followed that would be refused",
    "requirement_files.extras": "chooses lines for `requirements`",
    "requirement_files.package": "chooses lines for `requirements`",
}


def keys_of(kind, prefix=""):
    kind = kind.type if isinstance(kind, inspect.Metadata) else kind
    for field in kind.fields if isinstance(kind, inspect.StructType) else ():
        key = prefix + field.name
        yield from ([] if key in NO_EFFECT else list(keys_of(field.type, f"{key}."))) or [key]
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)):
        yield from keys_of(inner, prefix) if inner else ()


def test_each_key_has_a_case_or_a_reason_to_have_none():
    assert set(keys_of(inspect.type_info(StackFile))) == {*CHANGES, *NO_EFFECT} - {"files", "models"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in "ab":
        toys.write(folder / f"{name}.txt", name)
        toys.write(folder / f"{name}.jsonl", f'{{"path": "/{name}"}}')
        toys.write(folder / name / "test_it.py", f"# {name}")
        toys.write(folder / name / "pyproject.toml", f'[project]\nname = "{name}"\nversion = "1"')
        toys.write(folder / name / "fix.patch", f"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x\n+{name}\n")
    toys.write(folder / "ignore", "a/fix.patch")
    toys.wheel(folder / "wheels", "a", "1")
    (folder / "empty").mkdir()
    return folder


def locked(stack):
    """The lock that it would get, less the files."""
    base = Base("bootstrap", "2.36", suite="bookworm") if stack.base.bootstrap else Base("local", "2.36")
    own = [Project(path.name, "1") for path in projects.of(stack)]
    return Target(stack.platform.name, kinds.requests(stack), base, projects=own, os=Os(stack.base.apt, "2026-01-01"))


def what_notices(folder, text):
    sides = []
    for side in (r"\1", r"\2"):
        own = re.sub(r"<(.*?)\|(.*?)>", side, text)
        path = toys.write(folder / "stack.toml", own if own.startswith("extends") else f'extends = "cpu"\n{own}')
        sides.append((load(str(path)), diff_inputs.gather(str(path), None, None, None)))
    (before, old), (after, new) = sides
    target = locked(before)
    is_rebuilt = kinds.changes(after, target) or (
        len({context.digest(source_files(each, target, plan(each, target))) for each in (before, after)}) == 2
    )
    return {"the lock or the image": bool(is_rebuilt), "kiln diff": images.between(old, new).differs}


@pytest.mark.slow
def test_a_change_to_any_key_is_noticed(folder, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(folder / "home"))
    monkeypatch.setattr("kiln.selftest.payload.files", lambda *_: {})  # the same for every stack, and most of the time
    assert not any(what_notices(folder, 'env.A = "<1|1>"').values())
    missed = [(key, by) for key, text in CHANGES.items() for by, saw in what_notices(folder, text).items() if not saw]
    assert missed == []


def test_every_list_in_a_lock_is_among_its_artifacts():
    target = every_kind.TARGET
    written = set(re.findall(r'"sha256":"(\w{64})"', msgspec.json.encode(target).decode()))
    assert written == {each.sha256 for each in target.artifacts()}
    assert [field.name for field in msgspec.structs.fields(Target) if getattr(target, field.name) == []] == []


@pytest.mark.parametrize("artifact", [*every_kind.TARGET.artifacts()], ids=lambda each: f"{each.kind}-{each.name}")
def test_other_bytes_of_any_locked_file_are_noticed(artifact, tmp_path):
    text = lockfile.dumps(lockfile.Lock(lockfile.FORMAT, [every_kind.TARGET]))
    paths = [
        toys.write(tmp_path / "old.lock", text),
        toys.write(tmp_path / "new.lock", text.replace(artifact.sha256, ONE)),
    ]
    old, new = (diff_inputs.gather(str(path), None, None, every_kind.PLATFORM) for path in paths)
    assert images.between(old, new).differs
    assert artifact.sha256 in every_kind.provenance(every_kind.TARGET)
    # Only a tool that leaves nothing of itself in the image is not in the SBOM.
    assert artifact.sha256 in every_kind.sbom(every_kind.TARGET) or (artifact.scope == "build" and not artifact.owner)
    assert artifact.name in {name for _, name in upgrades.releases(every_kind.TARGET)} or artifact.owner


def test_a_lock_that_differs_only_in_its_date_is_the_same(tmp_path):
    later = replace(every_kind.TARGET, os=replace(every_kind.TARGET.os, date="2030-01-01"))
    for name, target in {"old.lock": every_kind.TARGET, "new.lock": later}.items():
        lockfile.write(tmp_path / name, lockfile.Lock(lockfile.FORMAT, [target]))
    sides = (
        diff_inputs.gather(str(tmp_path / name), None, None, every_kind.PLATFORM) for name in ("old.lock", "new.lock")
    )
    assert not images.between(*sides).differs
