"""kiln export"""

import json
import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kiln.build import context, remote
from kiln.cli import stack_options
from kiln.cli.result import Result, table
from kiln.engine.base import Engine
from kiln.engine.connect import would_install
from kiln.engine.session import Session, open_session
from kiln.export import bake, compose, kubernetes, workloads
from kiln.export.workloads import Workload
from kiln.host import allocate, probe
from kiln.release import resolve
from kiln.selftest import manifests, payload
from kiln.site.config import Site
from kiln.util import home, platforms
from kiln.util.digests import fingerprint
from kiln.util.errors import BadInput, Finding, Unavailable
from kiln.util.files import Files, write_atomically

# The options that belong to one format.
_ONLY_FOR = {
    "k8s": ("resource", "cards", "kit_from"),
    "bake": ("all", "vendor", "chip", "platform", "locked", "registry"),
}


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("format", choices=("compose", "k8s", "bake"), help="the tool that will read it")
    add("stack", metavar="IMAGE-or-STACK", nargs="?", help="an image; for bake, a stack")
    add("-o", "--output", type=Path, metavar="PATH", help="default: stdout; for bake, the folder kiln-bake")
    add = parser.add_argument_group("k8s").add_argument
    add("--resource", metavar="NAME", help="the cluster's name for a card; default: the vendor's")
    add("--cards", type=int, metavar="N", help="how many to ask for (1)")
    add("--kit-from", metavar="IMAGE", help="for a foreign image: one that kiln built, to copy the self-test from")
    add = parser.add_argument_group("bake").add_argument
    add("--all", action="store_true", default=None, help="every stack on every chip; STACK and --chip narrow it")
    add("--vendor", help="as for `kiln build`")
    add("--chip", help="as for `kiln build`")
    add("--platform", help="as for `kiln build`")
    add("--locked", action="store_true", default=None, help="refuse a lock that is missing or stale")
    add("--registry", metavar="HOST[/PATH]", help="stage the OS there, for a builder that cannot see the engine")


def run(args: Namespace) -> Result:
    for owner, options in _ONLY_FOR.items():
        if owner != args.format and (given := [name for name in options if getattr(args, name) is not None]):
            raise BadInput("usage", f"--{given[0].replace('_', '-')} is for {owner}", "Leave it out.")
    if args.format == "bake":
        return _bake(args, args.output or Path("kiln-bake"))
    if args.format == "k8s" and not args.stack:
        raise BadInput("usage", "a Job needs an image", "Name one, as the cluster will pull it.")
    if args.stack is None:
        result = Result(text=compose.of_shipped_stacks(Site.load().mirrored(compose.REGISTRY_IMAGE)))
    else:
        with open_session() as session:
            workload, engine = _workload(session, args.stack)
            result = _job(workload, args) if args.format == "k8s" else _services(workload, engine, session)
    if args.output:
        write_atomically(args.output, result.text.encode())
    fields = {"text": result.text, "file": args.output and str(args.output)}
    return Result(fields, f"wrote {args.output}" if args.output else result.text, result.findings)


def _bake(args: Namespace, folder: Path) -> Result:
    with open_session() as session:
        stacks, site = stack_options.stacks(args, session), session.site
        staging = remote.staging(resolve.prefix(site, args.registry), site) if args.registry else None
        targets = bake.export(stacks, session, folder, staging, locked=bool(args.locked))
    images = [target["tags"][0] for target in targets.values()]
    rows = [
        ("wrote", str(folder / bake.FILE)),
        ("build", f"cd {shlex.quote(str(folder))} && docker buildx bake --load"),
        *(("then", f"kiln test {image} && kiln push {image}") for image in images),
    ]
    return Result({"file": str(folder / bake.FILE), "targets": list(targets), "images": images}, table(rows))


def _workload(session: Session, name: str) -> tuple[Workload, Engine | None]:
    """From the image if the engine has it, else from its name."""
    named = workloads.of_name(name)
    if named and would_install(session.site):
        return named, None
    try:
        engine = session.engine()
    except Unavailable:
        if named is None:
            raise
        return named, None
    if named and engine.image(name) is None:
        return named, engine
    return workloads.of_image(engine, engine.require_image(name), name), engine


def _services(workload: Workload, engine: Engine | None, session: Session) -> Result:
    host = probe.of_engine(engine) if engine else probe.local()
    allocation = allocate.decide(host, workload.needs, allocate.DeviceRequest(), workload.env)
    folder = _write_kit(workload) if workload.python else None
    registry = session.site.mirrored(compose.REGISTRY_IMAGE)
    return Result(text=compose.of_image(workload, allocation if allocation.cards else None, folder, registry))


def _write_kit(workload: Workload) -> Path:
    files: Files = {
        **payload.files(platforms.parse(workload.needs.platform or "")),
        "manifest.json": json.dumps(manifests.of_foreign(workload.needs, None)).encode(),
    }
    folder = home.folder("kits", fingerprint(files)[:16])
    context.write(files, folder)
    return folder


def _job(workload: Workload, args: Namespace) -> Result:
    resource = args.resource or kubernetes.resource_of(workload)
    if resource and not re.fullmatch(r"[a-z0-9.-]+/[\w.-]+", resource, re.ASCII):
        raise BadInput("usage", f"`{resource}` is not a resource's name", "Write it as in huawei.com/Ascend910.")
    if args.cards is not None and (args.cards < 1 or not resource):
        raise BadInput("usage", "--cards is from 1 up, for an image that uses cards", "Correct it, or leave it out.")
    if workload.python and not args.kit_from:
        raise BadInput(
            "usage",
            f"{workload.image} has no self-test, and a cluster cannot reach this machine's",
            "Push any image that kiln built, and name it with --kit-from.",
        )
    kit_image = args.kit_from if workload.python else None
    text = kubernetes.job(workload, resource=resource, cards=args.cards or 1, kit_image=kit_image)
    message = f"{workload.image} is a name in this engine; a node would look for it on Docker Hub or on itself"
    local = Finding("warning", "export.local-name", message, "Push it, and export its name in the registry.")
    return Result(text=text, findings=[local] if workload.is_local else [])
