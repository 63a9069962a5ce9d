"""kiln render"""

from argparse import ArgumentParser, Namespace

from kiln.build import render
from kiln.build.plan import Plan
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.lock import freshness
from kiln.site.config import Site
from kiln.stack import rules


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)


def run(args: Namespace) -> Result:
    stack = stack_options.stack(args)
    findings = rules.require_valid(stack)
    target = freshness.locked_target(stack)
    base = target.base if target and freshness.has_same_base(stack, target) else None
    plan, site = Plan(stack, base, target if base else None), Site.load()
    text = render.dockerfile(plan)
    # Only here: a build names its base by argument, and its Dockerfile stays the same at every site.
    if site.settings.images:
        text = text.replace(f"BASE={plan.base_reference}\n", f"BASE={site.mirrored(plan.base_reference)}\n", 1)
    return Result({"stack": stack.id, "dockerfile": text}, text, findings)
