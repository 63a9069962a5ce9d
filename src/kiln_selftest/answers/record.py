"""Makes a reference of a server's replies, unless they show that it is not sound."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kiln_selftest.answers import replies, traces
from kiln_selftest.answers.compare import VECTOR, Comparison
from kiln_selftest.answers.interview import Interview, check_id, ignore_line, listed
from kiln_selftest.answers.reference import Answer, Origin, Reference, rounded
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.requests import NoReply, Request
from kiln_selftest.report import Check

_CLOCK_SECONDS = 1.1  # between the two sendings, so that a field which holds the time shows itself
_SAME = 1e-4  # what agrees this well with the old reference stays as it is written there
_MOST_BYTES = 1 << 20
_MISTAKES = (401, 403, 404, 405)
_VARIES = "have the server answer alike each time: call model.eval(), and ask for temperature 0 or a seed"


@dataclass(frozen=True)
class Recording:
    interview: Interview
    previous: Reference
    origin: Origin

    def run(self) -> tuple[list[Check], Reference | None]:
        """No reference, if a check fails."""
        requests = self.interview.requests
        first = self.interview.ask(requests)
        time.sleep(_CLOCK_SECONDS)
        second = self.interview.ask(requests)
        got = {name: reply for name, reply in first.items() if isinstance(reply, Reply)}
        comparisons = self.interview.comparisons(got)
        twice = {
            name: comparisons[name].strictly.of(got[name], again)
            for name, again in second.items()
            if name in got and isinstance(again, Reply) and max(got[name].status, again.status) < 500
        }
        advice = ignore_line(self.interview, *twice.values())
        faults = {name: self._unsteady(name, each, advice) for name, each in twice.items() if each.differences}
        faults |= dict(self._alike(got))
        faults |= {name: fault for each in (second, first) for name in each if (fault := _unsound(name, each[name]))}
        if faults:
            return [
                Check(check_id(each.name), "failed", faults[each.name]) for each in requests if each.name in faults
            ], None
        checks, answers = [], {}
        for request in requests:
            check, answers[request.name] = self._take(request, got[request.name], comparisons[request.name])
            checks.append(check)
        return checks, Reference(self.origin, answers)

    def _unsteady(self, name: str, twice: Comparison, advice: str) -> str:
        fix = f"if these fields may differ, put {advice} in [answers]. If not, {_VARIES}" if advice else _VARIES
        return f"The request {name} was sent twice, and got two answers:\n{listed(twice)}\nFix: {fix}"

    def _alike(self, got: dict[str, Reply]) -> Iterator[tuple[str, str]]:
        """A server that gives one answer whatever it is asked would pass for ever."""
        served = [each for each in self.interview.requests if each.name in got and got[each.name].status < 300]
        if got and not served:
            name, reply = next(iter(got.items()))
            yield name, f"No request succeeded. {name} got status {reply.status}: {str(reply.body)[:300]}"
        inputs = {each.name: _inputs(each) for each in served}
        for request in served:
            own = inputs[request.name]  # a request that only adds an option to another may well get its answer
            peers = (each for each in served if each.route == request.route)
            others = [each for each in peers if own - inputs[each.name] and inputs[each.name] - own]
            same = [each for each in others if got[each.name] == got[request.name]]
            # Two questions may well have one label or one short answer, but never one vector.
            if same and (_has_vector(got[request.name]) or (same == others and len(same) > 1)):
                fix = "Fix: correct the server; or, if that is right, use requests whose answers differ"
                yield request.name, f"The requests {request.name} and {same[0].name} got the same answer\n{fix}"

    def _take(self, request: Request, reply: Reply, comparison: Comparison) -> tuple[Check, Answer]:
        trace, _ = self.interview.trace(request)
        answer = Answer(f"{request.route} {request.summary}"[:200].strip(), request.fingerprint, reply, trace)
        old = self.previous.answers.get(request.name)
        if old is None or old.fingerprint != request.fingerprint:
            said = "new" if old is None else "the request changed"
        else:
            expected = self.interview.without_ignored(old.reply)
            change = comparison.of(expected, reply)
            if change.differences:
                said = f"changed:\n{listed(change)}\n{traces.explain(old.trace, trace)}"
            elif _outline(expected) != _outline(reply) or change.largest > min(_SAME, comparison.tolerance):
                said = f"changed within the limit (relative error {change.largest:.2g})"
            else:
                is_alike = traces.are_alike(old.trace, trace)
                said, answer = "unchanged", replace(answer, reply=expected, trace=old.trace if is_alike else trace)
        notes = [f"not compared: {each}" for each in comparison.of(reply, reply).uncompared[:3]]
        notes += [f"its status is {reply.status}; is that meant?"] * (reply.status in _MISTAKES)
        return Check(check_id(request.name), "warned" if notes else "passed", "; ".join([said, *notes])), answer


def _unsound(name: str, reply: Reply | NoReply) -> str:
    if isinstance(reply, NoReply):
        return f"The request {name} failed: {reply}"
    if reply.status >= 500:
        return f"The request {name} got status {reply.status}: {str(reply.body)[:300]}"
    if place := replies.place_of_nan(reply.body):
        return f"The answer to {name} holds a NaN or an infinity, in {place}"
    if (size := len(str(rounded(reply.body)))) > _MOST_BYTES:
        fix = "Fix: ask for less in this request, or ignore its largest field"
        return f"The answer to {name} is too large to keep: {size} bytes, and the limit is {_MOST_BYTES}\n{fix}"
    return ""


def _inputs(request: Request) -> set[str]:
    """The values that it sends. Many tokenizers take no notice of case or spaces, and a header is seldom an input."""
    try:
        found = [leaf for _, leaf in replies.leaves(json.loads(request.body or b"null"))]
    except ValueError:
        return {request.fingerprint}
    values = (each for leaf in found for each in (leaf if isinstance(leaf, list) else [leaf]))
    return {request.path, *("".join(str(each).casefold().split()) for each in values if not isinstance(each, bool))}


def _has_vector(reply: Reply) -> bool:
    vectors = (leaf for _, leaf in replies.leaves(reply.body) if isinstance(leaf, list))
    return any(sum(isinstance(each, float) for each in vector) >= VECTOR // 4 for vector in vectors)


def _outline(reply: Reply) -> list[tuple[str, object]]:
    """All but its measured numbers."""
    return [
        (place, [each for each in (leaf if isinstance(leaf, list) else [leaf]) if not isinstance(each, float)])
        for place, leaf in replies.leaves(reply.body)
    ]
