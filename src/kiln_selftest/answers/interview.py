"""Puts requests to a running server, and compares its replies."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from kiln_selftest.answers import compare, replies
from kiln_selftest.answers.compare import Comparison
from kiln_selftest.answers.processes import Processes
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.requests import NoReply, Request
from kiln_selftest.answers.traces import Trace


@dataclass(frozen=True)
class Interview:
    send: Callable[[Request], Reply]
    processes: Processes
    requests: list[Request]
    ignore: Collection[str] = ()
    own_tolerance: float | None = None  # the stack's

    @property
    def tolerance(self) -> float:
        return self.own_tolerance or compare.TOLERANCE

    def without_ignored(self, reply: Reply) -> Reply:
        return reply._replace(body=replies.without(reply.body, self.ignore))

    def ask(self, requests: Iterable[Request]) -> dict[str, Reply | NoReply]:
        """The replies that are judged. No hook is in place for them."""
        found: dict[str, Reply | NoReply] = {}
        for request in requests:
            try:
                found[request.name] = self.without_ignored(self.send(request))
            except NoReply as error:
                found[request.name] = error
        return found

    def trace(self, request: Request) -> tuple[Trace, Reply | None]:
        """Sends it once more, with hooks. For the first request they follow a second pass, to see a cache at work."""
        started = self.processes.ask("start", 2 if request is self.requests[0] else 1)
        try:
            (reply,) = self.ask([request]).values()
        finally:
            stopped = self.processes.ask("stop")
        return Trace.of([*started, *stopped]), reply if isinstance(reply, Reply) else None

    def comparisons(self, expected: Mapping[str, Reply]) -> dict[str, Comparison]:
        """How to compare the replies to each request."""
        bodies = defaultdict(list)
        for request in (each for each in self.requests if each.name in expected):
            bodies[request.route].append(expected[request.name].body)
        by_route = {route: Comparison(self.tolerance, compare.scales_of(each)) for route, each in bodies.items()}
        return {
            request.name: replace(
                by_route[request.route], is_transcript=request.is_audio, needs_logprobs=not request.only
            )
            for request in self.requests
            if request.name in expected
        }


def check_id(name: str) -> str:
    return f"serve.answers[{name}]"


def listed(comparison: Comparison, limit: int = 3) -> str:
    more = len(comparison.differences) - limit
    return "\n".join([*(f"  {each}" for each in comparison.differences[:limit]), *[f"  and {more} more"] * (more > 0)])


def ignore_line(interview: Interview, *comparisons: Comparison) -> str:
    """Empty if a difference has no key."""
    keys = [each.key for comparison in comparisons for each in comparison.differences]
    quoted = ", ".join(f'"{key}"' for key in dict.fromkeys([*interview.ignore, *keys]))
    return f"ignore = [{quoted}]" if all(keys) else ""
