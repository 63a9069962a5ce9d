"""kiln export"""

import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kiln.build import remote
from kiln.cli import device_options, image_names, stack_options
from kiln.cli.result import Result, table
from kiln.engine.session import open_session
from kiln.export import bake, compose, configuration, kubernetes, models, this_host, workloads
from kiln.export.configuration import Configuration
from kiln.export.workloads import Workload
from kiln.release import resolve
from kiln.site.config import Site
from kiln.util.errors import BadInput
from kiln.util.files import write_atomically

# The options that belong to one format.
_ONLY_FOR = {
    "k8s": (
        "deployment",
        "replicas",
        "resource",
        "cards",
        "scheduler",
        "runtime_class",
        "pull_secret",
        "group",
        "kit_from",
        "secret",
    ),
    "bake": ("all", "vendor", "chip", "platform", "locked", "registry"),
    "models": ("vendor", "chip", "platform", "locked"),
}


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("format", choices=("compose", "k8s", "bake", "models"), help="what to write")
    add("stack", metavar="IMAGE-or-STACK", nargs="?", help="an image or its stack; for bake and models, a stack")
    add("-o", "--output", type=Path, metavar="PATH", help="default: stdout; the folder kiln-bake, or models")
    group = parser.add_argument_group("compose and k8s")
    add = group.add_argument
    add("-e", "--env", action="append", default=[], metavar="NAME[=VALUE]", help="set a variable, or pass one on")
    add("--env-file", type=Path, action="append", default=[], metavar="FILE", help="for Compose to read as it starts")
    add("-v", "--volume", action="append", default=[], metavar="SOURCE:TARGET[:ro]", help="a path, a volume or a claim")
    device_options.add_limits(group)
    add = parser.add_argument_group("k8s").add_argument
    add("--secret", type=_object_name, action="append", metavar="NAME", help="a Secret whose keys become variables")
    add("--deployment", action="store_true", default=None, help="a Deployment and a Service, not the self-test's Job")
    add("--replicas", type=_number, metavar="N", help="the Deployment's pods (1)")
    add("--resource", action="append", metavar="NAME[=N]", help="the cluster's name for a card; default: the vendor's")
    add("--cards", type=int, metavar="N", help="how many each pod asks for (1)")
    add("--scheduler", type=_object_name, metavar="NAME", help="the pods' scheduler, such as volcano")
    add("--runtime-class", type=_object_name, metavar="NAME", help="where the vendor's runtime is not the default")
    add("--pull-secret", type=_object_name, action="append", metavar="NAME", help="a Secret with the registry's login")
    add("--group", type=_number, action="append", metavar="GID", help="a group that owns the cards' device nodes")
    add("--kit-from", metavar="IMAGE", help="for a foreign image: one that kiln built, to copy the self-test from")
    add = parser.add_argument_group("bake").add_argument
    add("--all", action="store_true", default=None, help="every stack on every chip; STACK and --chip narrow it")
    add("--vendor", help="as for `kiln build`")
    add("--chip", help="as for `kiln build`")
    add("--platform", help="as for `kiln build`")
    add("--locked", action="store_true", default=None, help="refuse a lock that is missing or stale")
    add("--registry", metavar="HOST[/PATH]", help="stage the OS there, for a builder that cannot see the engine")


def run(args: Namespace) -> Result:
    _check_usage(args)
    if args.format == "bake":
        return _bake(args, args.output or Path("kiln-bake"))
    if args.format == "models":
        return _models(args, args.output or Path("models"))
    if args.stack is None:
        result = Result(text=compose.of_shipped_stacks(Site.load().mirrored(compose.REGISTRY_IMAGE)))
    else:
        result = _of_image(args)
    if args.output:
        write_atomically(args.output, result.text.encode())
    fields = {"text": result.text, "file": args.output and str(args.output)}
    return Result(fields, f"wrote {args.output}" if args.output else result.text, result.findings)


def _check_usage(args: Namespace) -> None:
    def refuse(options: Iterable[str], purpose: str, fix: str = "Leave it out.") -> None:
        if given := [name for name in options if getattr(args, name) not in (None, [])]:
            raise BadInput("usage", f"--{given[0].replace('_', '-')} is for {purpose}", fix)

    for owner in _ONLY_FOR.keys() - {args.format}:
        refuse([name for name in _ONLY_FOR[owner] if name not in _ONLY_FOR.get(args.format, ())], owner)
    if args.format == "k8s" and not args.stack:
        raise BadInput("usage", "k8s needs an image", "Name one, as the cluster will pull it.")
    if args.format in ("bake", "models") or not args.stack:
        refuse(("env", "env_file", "volume", "cpus", "memory"), "an image's service")
    if args.format == "k8s" and not args.deployment:
        refuse(("replicas", "cpus", "memory"), "a Deployment", "Add --deployment.")


def _of_image(args: Namespace) -> Result:
    is_k8s = args.format == "k8s"
    given = configuration.parse(args.env, args.env_file, args.secret or [], args.volume, for_cluster=is_k8s)
    with open_session() as session:
        workload, engine = workloads.find(session, image_names.of(args.stack, session))
        workload = replace(workload, runtime=workload.runtime.with_limits(args.cpus, args.memory))
        if (args.cpus or args.memory) and not is_k8s and not workload.runtime.server.command:
            raise BadInput("usage", f"{workload.image} declares no server to limit", "Leave out --cpus and --memory.")
        if is_k8s:
            result = _manifests(workload, given, args)
        else:
            result = Result(text=this_host.compose_file(workload, given, engine, session.site))
    is_job = is_k8s and not args.deployment
    present = [*workload.env, *(workload.runtime.server.test_env if is_job else ())]
    result.findings.extend(configuration.remarks(given, workload.runtime, present, for_cluster=is_k8s))
    return result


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


def _models(args: Namespace, folder: Path) -> Result:
    with open_session() as session:
        written = models.export(stack_options.stacks(args, session)[0], session, folder)
    mounts = {str(folder / each.in_volume): each.location for each in written}
    return Result({"folder": str(folder), "mounts": mounts}, table([("MOUNT", "AT"), *mounts.items()]))


def _manifests(workload: Workload, given: Configuration, args: Namespace) -> Result:
    cluster = kubernetes.Cluster(
        _limits(workload, args.resource or [], args.cards),
        args.scheduler,
        args.runtime_class,
        args.pull_secret or [],
        args.group or [],
    )
    if args.deployment:
        text = kubernetes.deployment(workload, cluster, given, 1 if args.replicas is None else args.replicas)
    else:
        text = kubernetes.job(workload, cluster, given, args.kit_from)
    return Result(text=text, findings=list(kubernetes.remarks(workload, cluster, serving=bool(args.deployment))))


def _limits(workload: Workload, resources: list[str], cards: int | None) -> dict[str, int]:
    limits = {}
    for entry in resources or filter(None, [kubernetes.resource_of(workload)]):
        if not (found := re.fullmatch(r"([a-z0-9.-]+/[\w.-]+)(?:=([1-9]\d*))?", entry, re.ASCII)):
            fix = "Write it as in huawei.com/Ascend910, or with an amount, as in mthreads.com/sgpu-memory=32."
            raise BadInput("usage", f"`{entry}` is not a resource's name", fix)
        limits[found[1]] = int(found[2] or cards or 1)
    if cards is not None and (cards < 1 or not limits):
        raise BadInput("usage", "--cards is from 1 up, for an image that uses cards", "Correct it, or leave it out.")
    return limits


def _object_name(text: str) -> str:
    if not configuration.is_object_name(text):
        raise ArgumentTypeError(f"`{text}` is no name in Kubernetes, which takes a-z, 0-9, dots and dashes")
    return text


def _number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise ArgumentTypeError(f"`{text}` is not a whole number that Kubernetes takes")
    return int(text)
