"""Running an image's self-test in a container that has no network, no shell and no entrypoint."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kiln.engine import container
from kiln.engine.client import Engine, Image, emulator_fix
from kiln.formats import reports
from kiln.formats.reports import Report
from kiln.host import allocate, probe
from kiln.host.allocate import Grant
from kiln.host.cards import Card
from kiln.host.probe import Host
from kiln.selftest import foreign
from kiln.stack import devices
from kiln.util import home, progress
from kiln.util.errors import BadInput, Finding, Unavailable

STANDARD_TIERS = ("image", "host", "device")
_BAD_USAGE = 2
_CARD = "device.card"
_WHOLE = "image.selftest"  # stands for all checks when there is no report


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


@dataclass(frozen=True)
class Options:
    tiers: list[str] = field(default_factory=list)
    reuse: bool = False  # accept an earlier report of the same image, checks, card and driver
    use_device: bool = True
    devices: tuple[int, ...] | None = None
    require_device: bool = False
    refuse_misfit: bool = False  # stop if this host's cards cannot run the image, rather than go without them
    extras: Extras = field(default_factory=Extras)

    @property
    def is_standard(self) -> bool:
        return set(self.tiers or STANDARD_TIERS) == set(STANDARD_TIERS) and self.extras == Extras()

    @property
    def wish(self) -> allocate.Wish:
        tiers = set(self.tiers or STANDARD_TIERS)
        use = self.use_device and bool(self.devices or tiers & {"device", "serve"})
        required = self.require_device or "serve" in tiers
        return allocate.Wish(use, self.devices, idle_only=True, required=required, strict=self.refuse_misfit)


def judge(engine: Engine, image: Image, options: Options, name: str = "the image") -> Report:
    """The image's report. That of a standard run is kept as the image's evidence."""
    digest, host, extras = engine.config_digest(image), probe.of_engine(engine), options.extras
    tested = foreign.of(engine, image, name, overlay=extras.overlay, python=extras.python)
    with ExitStack() as claims:

        def claim(card: Card) -> bool:
            return claims.enter_context(home.if_free(f"card-{host.name}-{tested.needs.vendor}-{card.id}"))

        grant = allocate.decide(host, tested.needs, options.wish, image.env, extras.env, claim)
        where = {
            "name": host.name,
            "cards": [card.name or card.node for card in grant.cards],
            "ids": [card.id for card in grant.cards],
            "driver": grant.driver,
        }
        remarks = [*tested.findings, *grant.findings]
        earlier = reports.stored(digest) if options.is_standard else None
        if options.reuse and earlier and earlier.get("host") == where and _is_best(earlier, grant, tested, host):
            progress.say("self-test: this image has passed on this host already")
            return earlier | {"remarks": msgspec.to_builtins(remarks)}
        on_cards = f" on card {', '.join(map(str, grant.cards))}" if grant.cards else ""
        with progress.step(f"self-test{on_cards}") as on_line:
            report = _run(engine, _container(image, tested, grant, options), on_line)

    if image.platform.name != host.platform:
        report = _as_emulated(report, image.platform.name)
    unseen = _unseen_card(report, grant)
    if unseen and options.require_device:
        raise Unavailable(unseen.rule, unseen.message, unseen.fix)
    report |= {
        "image": digest,
        "platform": image.platform.name,
        "vendor": tested.needs.vendor,
        "sdk": tested.needs.sdk,
        "host": where,
        "remarks": msgspec.to_builtins([*remarks, *filter(None, [unseen])]),
    }
    # That no card was free today takes nothing from what a card has shown.
    outranked = earlier and (earlier["verdict"], report["verdict"]) == ("verified", "candidate")
    if options.is_standard and not outranked:
        reports.store(report)
    return report


def _is_best(earlier: Report, grant: Grant, tested: foreign.Subject, host: Host) -> bool:
    """Another run could not end better."""
    if earlier["verdict"] != "candidate":
        return bool(earlier["verdict"] == "verified")
    return not grant.cards and (devices.load(tested.needs.vendor) is not None or tested.needs.platform != host.platform)


def _as_emulated(report: Report, platform: str) -> Report:
    """The self-test takes the CPU that it finds for the device, and cannot know that it is QEMU's."""
    if any(check["id"] == _WHOLE and "exec format error" in check["detail"] for check in report["checks"]):
        raise Unavailable("platform.emulator", f"this host cannot run {platform} programs", emulator_fix(platform))
    if report["verdict"] != "verified":
        return report
    absent = {"outcome": "not-run", "detail": f"{platform} was emulated; `kiln promote` on such a host verifies it"}
    checks = [check | absent if check["id"] == _CARD else check for check in report["checks"]]
    return report | {"verdict": "candidate", "checks": checks}


def _container(image: Image, tested: foreign.Subject, grant: Grant, options: Options) -> container.Container:
    extras = options.extras
    return container.Container(
        image.id,
        [*tested.command, "--json", *(f"--tier={tier}" for tier in options.tiers), *extras.arguments],
        env={**extras.env, **grant.env},
        workdir=extras.workdir,
        files={**tested.files, **extras.files},
        host_config=grant.with_binds(extras.binds),
    )


def _unseen_card(report: Report, grant: Grant) -> Finding | None:
    check = next((each for each in report["checks"] if each["id"] == _CARD), None)
    if not grant.cards or check is None or check["outcome"] != "not-run":
        return None
    message = f"the container was given card {grant.cards[0]}, yet {check['detail']}"
    return Finding("warning", "host.card-unusable", message, "See `kiln doctor`, and `kiln run --dry-run IMAGE`.")


def _run(engine: Engine, spec: container.Container, on_line: Callable[[str], None]) -> Report:
    stdout, last_lines = io.BytesIO(), deque[str](maxlen=20)

    def on_stderr(data: bytes) -> None:
        for line in data.decode(errors="replace").splitlines():
            if line.strip():
                last_lines.append(line)
                on_line(line)

    status = container.run(engine, spec, stdout.write, on_stderr)
    document = _after_banners(stdout.getvalue())
    if status == _BAD_USAGE:
        with suppress(msgspec.MsgspecError, KeyError):
            raise BadInput.of(msgspec.json.decode(document, type=dict[str, list[Finding]])["findings"])
    try:
        report = reports.parse(document, "its output")
    except BadInput as error:
        return _failed(f"the self-test ended with status {status}, and {error}\n" + "\n".join(last_lines))
    if status and report["verdict"] != "failed":
        return _failed(f"the self-test reported `{report['verdict']}` and then ended with status {status}")
    return report


def _after_banners(output: bytes) -> bytes:
    """An image's start-up hooks may print before the self-test does."""
    return output[output.rfind(b"\n{") + 1 :]


def _failed(detail: str) -> Report:
    check = {"id": _WHOLE, "tier": "image", "outcome": "failed", "detail": detail, "seconds": 0.0}
    return {"format": reports.FORMAT, "verdict": "failed", "checks": [check]}
