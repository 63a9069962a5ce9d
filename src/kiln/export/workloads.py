"""What an exported file must know of an image."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from kiln.engine.base import Engine, Image
from kiln.engine.connect import would_install
from kiln.engine.session import Session
from kiln.formats.names import LABEL, NAMESPACE
from kiln.formats.references import Reference
from kiln.host import image_needs, service_runtime
from kiln.host.fit import Needs
from kiln.host.service_runtime import ServiceRuntime
from kiln.selftest import report_store
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.stack.service import Serve
from kiln.util import progress
from kiln.util.errors import Finding, Refused, Unavailable


@dataclass(frozen=True)
class Workload:
    image: str
    needs: Needs
    stack: str | None  # its name; None for a foreign image
    runtime: ServiceRuntime = field(default_factory=lambda: ServiceRuntime(Serve()))
    python: str | None = None  # a foreign image's
    env: Mapping[str, str] = field(default_factory=dict)
    repository: str | None = None  # its stack's own

    @property
    def is_local(self) -> bool:
        """An id, or a name that means nothing to another engine. On Docker Hub it would be somebody else's."""
        if self.image.rpartition(":")[0] == self.repository:
            return not Reference.has_host(self.image)
        return bool(re.match(rf"{NAMESPACE}(-\w+)?/|localhost/|sha256:|[0-9a-f]{{12,64}}$", self.image))

    @property
    def is_alias(self) -> bool:
        """Whether the name may come to mean another image."""
        return not re.search(r"[0-9a-f]{12}$", self.image)


def find(session: Session, name: str) -> tuple[Workload, Engine | None]:
    """From the image if the engine has it, else from its name."""
    named = of_name(name)
    if named and would_install(session.site):
        return named, None
    try:
        engine = session.engine()
    except Unavailable:
        if named is None:
            raise
        return named, None
    if named and engine.image(name) is None:
        return as_pushed(engine, name) or named, engine
    return of_image(engine, engine.require_image(name), name), engine


def as_pushed(engine: Engine, name: str) -> Workload | None:
    """For a name in a registry, from the engine's image under its local tag. A push keeps a name's last part."""
    last = name.rpartition("/")[2]
    images = list(filter(image_needs.is_ours, engine.tagged_images(lambda tag: tag.rpartition("/")[2] == last)))
    if len(images) != 1:
        return None
    local = f"{images[0].names.repository}:{name.rpartition(':')[2]}"
    progress.report(Finding("note", "export.read-locally", f"{name} is assumed to be this engine's {local}"))
    found = of_image(engine, images[0], name)
    # In a registry, an alias may hold other platforms too.
    return replace(found, needs=replace(found.needs, platform=None)) if found.is_alias else found


def of_image(engine: Engine, image: Image, name: str) -> Workload:
    if report_store.has_failed(digest := engine.config_digest(image)):
        failed = report_store.failed_here(digest, name)
        raise Refused(failed.rule, failed.message, failed.fix)
    runtime = service_runtime.of(engine, image, name)
    runtime = replace(runtime, account=runtime.account or service_runtime.account_of(engine, image, name))
    if not image_needs.is_ours(image):
        python = image_needs.require_python(engine, image, name)
        return Workload(name, image_needs.needs_of(image, python), None, runtime, python.python, image.env)
    needs, repository = image_needs.needs_of(image, None), image.labels.get(f"{LABEL}.repository")
    return Workload(name, needs, image.names.name, runtime, env=image.env, repository=repository)


def of_name(name: str) -> Workload | None:
    """What one of kiln's tags says by itself, for an image that is only in a registry or on another machine."""
    try:
        reference = Reference.parse(name)
    except ValueError:
        return None
    tag, last = reference.tag or "", reference.repository.rpartition("/")[2]
    if last in vendors.names() and (found := _stack_and_chip(last, tag)):
        stack, chip = found
        server = load(f"{last}/{stack}", chip=chip).service.serve if stack in vendors.load(last).stacks() else None
        return Workload(name, Needs(last, chip), stack, ServiceRuntime(server or Serve()))
    for vendor in vendors.names():  # under a stack's own `repository`
        if tag.startswith(f"{vendor}-") and (found := _stack_and_chip(vendor, tag.removeprefix(f"{vendor}-"))):
            return Workload(name, Needs(vendor, found[1]), found[0], repository=name.rpartition(":")[0])
    return None


def _stack_and_chip(vendor: str, tag: str) -> tuple[str, str] | None:
    chips = "|".join(map(re.escape, vendors.load(vendor).chips))
    found = re.fullmatch(rf"(.+)-({chips})(-candidate|-[0-9a-f]{{12}})?", tag)
    return (found[1], found[2]) if found else None


def shipped(vendor: str) -> Iterator[Workload]:
    """The verified alias of each stack for its default chip, the vendor's default stack first."""
    for stack in (load(f"{vendor}/{name}") for name in vendors.load(vendor).stacks()):
        names = stack.names
        alias = f"{names.repository}:{names.alias('verified')}"
        yield Workload(alias, Needs(vendor, stack.chip), stack.slug, ServiceRuntime(stack.service.serve or Serve()))
