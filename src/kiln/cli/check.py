"""kiln check"""

from argparse import ArgumentParser, Namespace

from kiln.answers import files as answers
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.stack import rules
from kiln.util.errors import has_errors


def configure(parser: ArgumentParser) -> None:
    stack_options.add(parser)


def run(args: Namespace) -> Result:
    stack = stack_options.stack(args)
    findings = rules.check(stack)
    answers.check(stack)
    refused = has_errors(findings)
    verdict = "refused" if refused else "no rule refuses it"
    return Result(
        {"stack": stack.id, "chip": stack.chip, "platform": stack.platform.name, "pins": stack.dependencies.pins},
        f"{stack.id} for {stack.chip} on {stack.platform}: {verdict}",
        findings,
        status=int(refused),
    )
