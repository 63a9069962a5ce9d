"""What can be known before a build: known good, unlisted or known bad. See docs/concepts/rules.md."""

import re
import shlex
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kiln.stack import user_requirements
from kiln.stack.load import load
from kiln.stack.model import Stack
from kiln.stack.rule_schema import Subjects
from kiln.stack.ruleset import RuleSet
from kiln.stack.schema import CHECK_PREFIXES
from kiln.stack.vendor import Vendor
from kiln.util import secrets
from kiln.util.errors import Finding, Refused, did_you_mean, has_errors

_COHERENCE_RULES = ("stack.chip", "stack.platform", "stack.python", "stack.name", "stack.secret")


def check(stack: Stack, resolved: Mapping[str, str] = {}) -> list[Finding]:
    """The stack's findings. With a lock's `resolved` versions, the rules see unpinned packages too."""
    book = RuleSet.of(stack.vendor, stack.checks.rules)
    findings = book.findings(_subjects(stack, resolved))
    if stack.base.adopt:
        # What the pins alone do not break came with the base, where nothing can be moved.
        binding = {each.rule for each in book.findings(_subjects(stack, {}))} | {r.id for r in stack.checks.rules}
        findings = [each if each.rule in binding else replace(each, severity="warning") for each in findings]
    findings = [
        *_coherence(stack),
        *_name(stack),
        *_secrets(stack),
        *_idle_tests(stack),
        *user_requirements.findings(stack),
        *findings,
        *_idle_waivers(stack, book),
    ]
    return [_waived(finding, stack.checks.waive) for finding in findings]


def require_valid(stack: Stack, resolved: Mapping[str, str] = {}) -> list[Finding]:
    """The stack's warnings and notes. An error ends the run here."""
    findings = check(stack, resolved)
    if has_errors(findings):
        raise Refused.of(findings)
    return findings


def apply(vendor: Vendor, subjects: Subjects) -> list[Finding]:
    """Apply a vendor's rules to what an image has installed."""
    return RuleSet.of(vendor).findings(subjects)


def _subjects(stack: Stack, resolved: Mapping[str, str]) -> dict[str, str]:
    subjects = {
        **user_requirements.exact_versions(stack),
        **stack.dependencies.pins,
        **resolved,
        "sdk": stack.base.sdk,
        "python": stack.base.python,
        "chip": stack.chip,
        "platform": stack.platform.name,
        "triton-backend": stack.checks.selftest.triton_backend,
    }
    return {name: value for name, value in subjects.items() if value}


def _coherence(stack: Stack) -> Iterator[Finding]:
    if stack.chip not in stack.hardware.chips:
        shipped = (load(str(path)) for path in stack.vendor.stacks().values())
        others = " or ".join(each.id for each in shipped if stack.chip in each.hardware.chips)
        yield Finding(
            "error",
            "stack.chip",
            f"{stack.id} does not support the chip {stack.chip}, only {', '.join(stack.hardware.chips)}",
            f"Use {others}."
            if others
            else f'No shipped stack does. Write one with chips = ["{stack.chip}"], and a base and pins for that chip.',
        )
    if stack.platform.name not in stack.hardware.platforms:
        yield Finding(
            "error",
            "stack.platform",
            f"{stack.id} does not support the platform {stack.platform}",
            f"Choose from {', '.join(stack.hardware.platforms)}, or see `kiln list` for another stack.",
        )


def _name(stack: Stack) -> Iterator[Finding]:
    if stack.identity.shipped:
        return
    fix = 'Give it another with name = "...".'
    if stack.slug in stack.vendor.stacks() and not stack.service.image.repository:
        message = f"{stack.path.name} has the name of the shipped stack {stack.id}, and takes over its tags"
        yield Finding("warning", "stack.name", message, fix)
    if re.search("[/:@]", stack.identity.name):
        message = f"`name` is only the start of a tag, so `{stack.identity.name}` becomes `{stack.slug}`"
        yield Finding("warning", "stack.name", message, "An image's name goes in [image] repository.")
    if stack.path.name == "kiln.toml":
        message = "kiln.toml is the name of the site file: kiln would read this stack as one, if run in its folder"
        yield Finding("warning", "stack.name", message, "Rename the file.")


def _secrets(stack: Stack) -> Iterator[Finding]:
    """Each can be waived by itself, as `stack.secret[env.NAME]`."""
    for key, name, value, advice in _published_texts(stack):
        if secrets.is_secret(name, value):
            message = f"`{key}` looks as if it holds a secret, which anyone who has the stack or its image could read"
            waiver = f"stack.secret[{key}]"
            finding = Finding("error", "stack.secret", message, f'{advice} If it is none, waive "{waiver}".')
            yield _waived(finding, stack.checks.waive, waiver)


def _published_texts(stack: Stack) -> Iterator[tuple[str, str, str, str]]:
    """The key, the name that its value goes by, the value, and how else to give a secret there."""
    service, image = stack.service, stack.service.image
    for name, value in (stack.base.env | stack.service.env).items():
        yield f"env.{name}", name, value, f"Pass it when the image runs, with -e {name}."
    for package, build in stack.dependencies.builds.items():
        for name, value in build.env.items():
            yield f"build.{package}.env.{name}", name, value, "Remove it."
    for name, value in image.labels.items():
        yield f"image.labels.{name}", name, value, "Remove it."
    for number, step in enumerate(service.steps, start=1):
        script = step.run if isinstance(step.run, str) else shlex.join(step.run)
        yield f"steps.{number}", "", script, 'Write $NAME in its place, and give the step secrets = ["NAME"].'
    commands = {"image.command": image.command, "image.entrypoint": image.entrypoint}
    commands |= {"warm.command": service.warm.command} if service.warm else {}
    if serve := service.serve:
        commands |= {"serve.command": serve.command, "serve.health": [f"http://host{serve.health}"]}
        for name, value in serve.test_env.items():  # by value alone, since a dummy key is what it is for
            yield f"serve.test_env.{name}", "", value, "List its name in `test_secrets`."
    for key, words in commands.items():
        yield key, "", " ".join(words or []), "Have the program read a variable, and pass that when the image runs."


def _idle_tests(stack: Stack) -> Iterator[Finding]:
    if (serve := stack.service.serve) and serve.tests and not serve.default:
        message = "[serve] has `tests`, which would never run: the self-test starts only a server with default = true"
        fix = "Set default = true in [serve], and move the server's command there from [image]."
        yield Finding("error", "serve.tests", message, fix)


def _idle_waivers(stack: Stack, book: RuleSet) -> Iterator[Finding]:
    ids = sorted({*book.ids, *_COHERENCE_RULES, *user_requirements.RULES})
    for waived in stack.checks.waive:
        if waived not in ids and not waived.startswith((*CHECK_PREFIXES, "stack.secret[")):
            fix = did_you_mean(waived, ids) or "Remove it."
            yield Finding("warning", "stack.waiver", f"`{waived}` is waived, and no rule has that id", fix)


def _waived(finding: Finding, waivers: Mapping[str, str], waiver: str = "") -> Finding:
    if (reason := waivers.get(waiver or finding.rule)) is None:
        return finding
    return Finding("note", finding.rule, f"{finding.message} (waived: {reason})")
