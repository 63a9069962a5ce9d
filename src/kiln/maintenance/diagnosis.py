"""The doctor's answer for one stack or one image, and how a stack gets it."""

from dataclasses import asdict, dataclass
from typing import Any

from msgspec.structs import replace

from kiln.host import fit
from kiln.host.fit import Fit, Needs
from kiln.host.probe import Host
from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import Finding

_WORDS = {"fits": "fits", "caveat": "fits with a caveat", "refused": "refused"}


@dataclass(frozen=True)
class Diagnosis:
    name: str
    needs: Needs
    fit: Fit

    def fields(self) -> dict[str, Any]:
        facts = {"id": self.name, "vendor": self.needs.vendor, "chip": self.needs.chip, "sdk": self.needs.sdk}
        return facts | {"verdict": self.fit.verdict, "fault": self.fit.fault, "findings": self.fit.findings}

    def anonymous(self) -> dict[str, Any]:
        """Without its name, which may hold a registry's or a project's."""
        return asdict(self.needs) | {"verdict": self.fit.verdict, "findings": [each.rule for each in self.fit.findings]}

    def cells(self) -> list[str]:
        reason = next(iter(self.of_severity("error") or self.of_severity("warning")), None)
        return [self.name, self.needs.chip or "-", _WORDS[self.fit.verdict], reason.message if reason else ""]

    def of_severity(self, severity: str) -> list[Finding]:
        return [finding for finding in self.fit.findings if finding.severity == severity]


def of_stack(host: Host, spec: str) -> Diagnosis:
    """For this host's chip and platform, where the stack can be built for them."""
    stack = load(spec, platform=platforms.parse(host.platform), host_chip=lambda vendor: host.chip(vendor.name))
    chip = stack.chip if stack.chip in stack.hardware.chips else stack.hardware.chips[0]
    platform = host.platform if host.platform in stack.hardware.platforms else stack.hardware.platforms[0]
    needs = Needs(stack.vendor.name, chip, stack.base.sdk, platform)

    # The usual fix, another --chip or --platform, is none if the stack has no such build.
    beyond = {"image.platform"} if host.chip(needs.vendor) in stack.hardware.chips else {"image.platform", "image.chip"}
    another = "Choose another stack: `kiln list` shows each one's chips."
    findings = [
        replace(each, fix=another) if each.rule in beyond else each for each in fit.assess(host, needs).findings
    ]
    return Diagnosis(spec, needs, Fit(findings))
