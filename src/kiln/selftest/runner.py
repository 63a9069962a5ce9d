"""Running an image's self-test in a container that has no network, no shell and no entrypoint."""

import io
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from kiln.audit import gate
from kiln.engine import container
from kiln.engine.base import Engine, Image, emulator_fix
from kiln.formats import reports
from kiln.formats.reports import WHOLE_RUN, Checkout, Report, TestHost
from kiln.host import allocate, image_needs, models, probe, service_runtime
from kiln.host.allocate import Allocation
from kiln.host.cards import Card
from kiln.host.probe import Host
from kiln.host.service_runtime import ServiceRuntime
from kiln.selftest import apt_advice, configuration, entry, report_store, server_log
from kiln.stack import devices
from kiln.stack.service import Serve
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding, Unavailable

STANDARD_TIERS = ("image", "host", "device")
_BAD_USAGE = 2
_CARD = "device.card"
_HAD = "KILN_SELFTEST_HAD"
PARENT_WATCHDOG = {"KILN_SELFTEST_LEASH": "stdin"}  # it ends with its input, and so with a kiln that is killed


@dataclass(frozen=True)
class Extras:
    """Whatever else goes into the container. With any of it, the report is not about the image alone."""

    arguments: list[str] = field(default_factory=list)
    env: Mapping[str, str] = field(default_factory=dict)
    binds: list[str] = field(default_factory=list)
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    workdir: str | None = None
    overlay: bool = False
    python: str | None = None
    model: str | None = None  # for the serve tier, in place of the image's own


@dataclass(frozen=True)
class Options:
    tiers: list[str] = field(default_factory=list)
    reuse: bool = False  # accept an earlier report of the same image, checks, card and driver
    use_device: bool = True
    devices: tuple[int, ...] | None = None
    require_device: bool = False
    refuse_misfit: bool = False  # stop if this host's cards cannot run the image, rather than go without them
    extras: Extras = field(default_factory=Extras)
    replaces: Report | None = None  # of the image that holds the verified alias, if that is not the engine's
    published: Report | None = None  # of the image itself, from its registry
    stack_arguments: tuple[str, ...] = ("STACK",)  # that name its stack, in the commands that a fix gives
    source: Checkout | None = None  # that has just been built into it

    @property
    def is_standard(self) -> bool:
        return set(self.tiers or STANDARD_TIERS) == set(STANDARD_TIERS) and self.extras == Extras()

    @property
    def request(self) -> allocate.DeviceRequest:
        tiers = set(self.tiers or STANDARD_TIERS)
        use = self.use_device and bool(self.devices or tiers & {"device", "serve"})
        required = self.require_device or bool(self.extras.model)
        return allocate.DeviceRequest(use, self.devices, idle_only=True, required=required, strict=self.refuse_misfit)


def run(engine: Engine, image: Image, options: Options, name: str = "the image") -> Report:
    """The image's report. That of a standard run holds the audit that its stack asks for, and is stored."""
    if not options.is_standard:
        return _selftest(engine, image, options, name)
    digest = engine.config_digest(image)
    earlier = report_store.find(digest)
    audit = gate.run(engine, image, options.stack_arguments, options.published or earlier)
    if audit and audit.verdict == "failed":  # what the image could do is kept, for its successor to be held to
        report = gate.added_to(earlier.updated(remarks=[]), audit) if earlier else audit
        report = report.updated(verdict="failed", image=digest)
    else:
        report = gate.added_to(_selftest(engine, image, options, name), audit)
    # The image is the same, so a clean commit that once gave it still describes it.
    sources = [options.source, *(each.source for each in (options.published, earlier) if each)]
    if source := max(filter(None, sources), key=lambda each: each.clean, default=None):
        report = report.updated(source=source)
    report_store.keep(report)
    return report


def _selftest(engine: Engine, image: Image, options: Options, name: str) -> Report:
    digest, host, extras = engine.config_digest(image), probe.of_engine(engine), options.extras
    tested = entry.of(engine, image, name, overlay=extras.overlay, python=extras.python)
    with ExitStack() as claims:
        allocation = claim_cards(host, tested, image, options, claims)
        cards, remarks = allocation.cards, [*tested.findings, *allocation.findings]
        where = TestHost(
            host.name, [card.name or card.node for card in cards], [card.id for card in cards], allocation.driver
        )
        earlier = report_store.find(digest) if options.is_standard and options.reuse else None
        if earlier and earlier.host == where and _is_best(earlier, allocation, tested, host):
            progress.say("self-test: this image has passed on this host already")
            return earlier.updated(remarks=remarks)
        title = f"self-test on card {', '.join(map(str, cards))}" if cards else "self-test"
        runtime = service_runtime.of(engine, image, name)
        binds = [*extras.binds, *models.unbaked_binds(engine, image, extras.binds, remote=host.is_remote)]
        spec = _container(
            image, tested, runtime.server, allocation, replace(options, extras=replace(extras, binds=binds))
        )
        if image_needs.is_server(image) or ("serve" in options.tiers and runtime.is_deployable):
            spec = _as_deployed(spec, engine, runtime)
        if cards and (replaced := _replaced(engine, image, digest, options)):
            spec = replace(spec, env={**spec.env, _HAD: " ".join(replaced.passed_on_device)})
        report, log = execute(engine, spec, title)

    remarks += server_log.hidden_files(engine, image, report, log or "")
    if image.platform.name != host.platform:
        report = _as_emulated(report, image.platform.name)
    report = apt_advice.add_to(report, engine, image)
    if unseen := _unseen_card(report, allocation):
        if options.require_device:
            raise Unavailable(unseen.rule, unseen.message, unseen.fix)
        remarks.append(unseen)
    about = {"platform": image.platform.name, "vendor": tested.needs.vendor, "sdk": tested.needs.sdk}
    report = configuration.recorded_in(report, runtime.server).updated(
        image=digest, **about, host=where, remarks=remarks
    )
    if log is not None:
        server_log.keep(log, report, is_standard=options.is_standard)
    return report


def claim_cards(
    host: Host, tested: entry.ImageUnderTest, image: Image, options: Options, claims: ExitStack
) -> Allocation:
    """Other kilns leave these cards alone until `claims` closes."""

    def claim(card: Card) -> bool:
        return claims.enter_context(home.if_free(f"card-{host.name}-{tested.needs.vendor}-{card.id}"))

    return allocate.decide(host, tested.needs, options.request, image.env, options.extras.env, claim)


def execute(engine: Engine, spec: container.Container, title: str) -> tuple[Report, str | None]:
    """Start a self-test, and read its report and its server's log. One that gives no report has failed."""
    stdout, last_lines = io.BytesIO(), deque[str](maxlen=20)
    spec = replace(
        spec, command=[*spec.command, "--json"], env={**spec.env, **PARENT_WATCHDOG}, exit_on_stdin_close=True
    )

    def on_stderr(data: bytes) -> None:
        for line in filter(str.strip, data.decode(errors="replace").splitlines()):
            last_lines.append(line)
            show(line)

    with progress.step(title) as show:
        status = container.run(engine, spec, stdout.write, on_stderr)
    output = stdout.getvalue()
    document = output[output.rfind(b"\n{") + 1 :]  # an image's start-up hooks may print before the self-test does
    document, log = server_log.taken_from(document)
    return _report_in(document, status, last_lines), log


def _report_in(document: bytes, status: int, last_lines: Iterable[str]) -> Report:
    if status == _BAD_USAGE:
        with suppress(msgspec.MsgspecError, KeyError):
            raise BadInput.of(msgspec.json.decode(document, type=dict[str, list[Finding]])["findings"])
    try:
        report = reports.parse(document, "its output")
    except BadInput as error:
        return Report.of_failure("\n".join([f"the self-test ended with status {status}, and {error}", *last_lines]))
    if status and report.verdict != "failed":
        return Report.of_failure(f"the self-test reported `{report.verdict}` and then ended with status {status}")
    return report


def _replaced(engine: Engine, image: Image, digest: str, options: Options) -> Report | None:
    """The report of the verified image whose alias this one would take. One that is verified already may roll back."""
    own = report_store.find(digest)
    if not image_needs.is_ours(image) or (own and own.verdict == "verified"):
        return None
    holder = engine.image(f"{image.names.repository}:{image.names.alias('verified')}")
    return options.replaces or (report_store.find(engine.config_digest(holder)) if holder else None)


def _is_best(earlier: Report, allocation: Allocation, tested: entry.ImageUnderTest, host: Host) -> bool:
    """Another run could not end better."""
    if earlier.verdict != "candidate":
        return earlier.verdict == "verified"
    return not allocation.cards and (
        devices.load(tested.needs.vendor) is not None or tested.needs.platform != host.platform
    )


def _as_emulated(report: Report, platform: str) -> Report:
    """The self-test takes the CPU that it finds for the device, and cannot know that it is QEMU's."""
    if (died := report.check(WHOLE_RUN)) and "exec format error" in died.detail:
        raise Unavailable("platform.emulator", f"this host cannot run {platform} programs", emulator_fix(platform))
    if report.verdict != "verified":
        return report
    absent = {"outcome": "not-run", "detail": f"{platform} was emulated; `kiln promote` on such a host verifies it"}
    checks = [check | absent if check["id"] == _CARD else check for check in report.document["checks"]]
    return report.updated(verdict="candidate", checks=checks)


def _container(
    image: Image, tested: entry.ImageUnderTest, serve: Serve, allocation: Allocation, options: Options
) -> container.Container:
    extras = options.extras
    arguments = [*(f"--tier={tier}" for tier in options.tiers), *extras.arguments]
    arguments += [f"--model={extras.model}"] if extras.model else []
    runs_user_code = set(options.tiers) != {"image"}
    env = configuration.variables(serve, extras.env) if runs_user_code else extras.env
    spec = container.Container(
        image.id,
        [*tested.command, *arguments],
        env={**service_runtime.threads(serve, image), **env, **allocation.env},
        workdir=extras.workdir,
        files={**tested.files, **extras.files},
        host_config=allocation.with_binds(extras.binds),
    )
    return service_runtime.with_host_name(spec)


def _as_deployed(spec: container.Container, engine: Engine, runtime: ServiceRuntime) -> container.Container:
    config = runtime.confined(spec.host_config, engine.kind, for_selftest=True)
    if spec.files:  # an engine copies none into a read-only container
        config["read_only"] = False
    return replace(spec, env={**spec.env, **runtime.selftest_env}, host_config=config)


def _unseen_card(report: Report, allocation: Allocation) -> Finding | None:
    check = report.check(_CARD)
    if not allocation.cards or check is None or check.outcome != "not-run":
        return None
    message = f"the container was given card {allocation.cards[0]}, yet {check.detail}"
    return Finding("warning", "host.card-unusable", message, "See `kiln doctor`, and `kiln run --dry-run IMAGE`.")
