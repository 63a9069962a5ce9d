"""kiln render"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from kiln.build.plan import plan
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.inputs import base
from kiln.lock import location
from kiln.site.config import Site
from kiln.stack import rules


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)


def run(args: Namespace) -> Result:
    stack = stack_options.stack(args)
    findings = rules.require_valid(stack)
    target = location.locked_target(stack)
    planned = plan(stack, target if target and not base.changes(stack, target) else None)
    # Only here: a build names its base by argument, and its Dockerfile stays the same at every site.
    site, under = Site.load(), planned.environment
    if site.settings.images:
        under = replace(under, os=replace(under.os, base=site.mirrored(under.os.base)))
    text = replace(planned, environment=under).dockerfile()
    return Result({"stack": stack.id, "dockerfile": text}, text, findings)
