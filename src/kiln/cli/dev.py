"""kiln dev"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

from kiln.cli import run as kiln_run
from kiln.cli import stack_options
from kiln.cli.result import Result
from kiln.dev.loop import Loop
from kiln.engine.session import open_session
from kiln.util import progress


def configure(parser: ArgumentParser) -> None:
    parser.usage = "kiln dev [options] STACK [-- COMMAND...]"
    stack_options.add(parser)
    kiln_run.add_options(parser)


def run(args: Namespace) -> Result:
    cards, request = kiln_run.requests(args, args.stack)
    show = progress.say if args.json else partial(print, flush=True)
    with open_session() as session:
        loop = Loop(partial(stack_options.stack, args, session), session, cards, request, show)
        with suppress(KeyboardInterrupt):  # the one way in which it ends
            loop.run()
    return Result({"rounds": loop.rounds})
