"""Holds a server to its reference."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kiln_selftest.answers import generation, traces
from kiln_selftest.answers.compare import Comparison
from kiln_selftest.answers.interview import Interview, check_id, listed
from kiln_selftest.answers.reference import Origin, Reference
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.requests import NoReply, Request
from kiln_selftest.answers.traces import Trace
from kiln_selftest.report import Check

_RECORD = "Fix: run `kiln record STACK`, and commit the reference"
_FIX = "Fix: remove the cause; or, if the new answers are right, run `kiln record STACK`"
_NO_ROUNDING = "The limit is this low because all is in float32 and {}, which rounding does not do."
_NO_LOGPROBS = "Without logprobs a near tie cannot be told from a fault, so ask for them in the request."


@dataclass(frozen=True)
class Replay:
    interview: Interview
    reference: Reference
    origin: Origin  # of this run

    def checks(self, requests: list[Request]) -> Iterator[Check]:
        answers, started = self.reference.answers, time.monotonic()
        known = [
            each for each in requests if each.name in answers and answers[each.name].fingerprint == each.fingerprint
        ]
        for request in (each for each in requests if each not in known):
            state = "has changed since it was recorded" if request.name in answers else "is not in the reference"
            yield Check(check_id(request.name), "failed", f"The request {request.name} {state}\n{_RECORD}")
        first, second = self.interview.ask(known), self.interview.ask(known)
        seconds = (time.monotonic() - started) / max(len(known), 1)
        expected = {name: self.interview.without_ignored(each.reply) for name, each in answers.items()}
        comparisons = self.interview.comparisons(expected)
        for request in known:
            name = request.name
            got = [first[name], second[name]]
            if lost := next((each for each in got if isinstance(each, NoReply)), None):
                yield Check(check_id(request.name), "failed", f"The request {name} failed: {lost}", seconds)
                continue
            replies = [each for each in got if isinstance(each, Reply)]
            twin = _twin(name, replies[0], first, expected, comparisons[name])
            yield replace(self._judge(request, comparisons[name], expected[name], replies, twin), seconds=seconds)

    def _judge(self, request: Request, comparison: Comparison, expected: Reply, got: list[Reply], twin: str) -> Check:
        result = max((comparison.of(expected, each) for each in got), key=lambda each: len(each.differences))
        again = comparison.of(*got)
        faults = [f"It got the same answer as {twin}, which the reference tells apart."] * bool(twin)
        if again.differences:
            faults.append(f"It was sent twice, and got two answers: {again.differences[0]}")
        recorded = self.reference.answers[request.name].trace
        closely = comparison.strictly.of(expected, got[0])
        is_in_doubt = bool(closely.differences) and not self.interview.own_tolerance and recorded.is_float32
        if not (faults or result.differences or is_in_doubt):
            return _agreed(request, result)

        trace, traced = self.interview.trace(request)
        # The trace speaks for the judged reply only if it gave the same one.
        is_same = traced is not None and not comparison.of(got[0], traced).differences
        cause = _other_than_rounding(result, recorded, trace) if is_in_doubt and is_same and trace.is_float32 else ""
        if not (faults or cause or result.differences):
            return _agreed(request, result)
        if not (faults or cause) and is_same and (excuse := self._excuse(result, recorded, trace)):
            return Check(check_id(request.name), "passed", excuse)
        found = [listed(closely), cause] if cause and not result.differences else [listed(result)]
        lines = [f"The answer to {request.name} ({request.route}) is not the recorded one:", *found, *faults]
        if request.summary and request.name.endswith(request.fingerprint[:6]):  # a name that its writer never saw
            lines.append(f"It was asked: {request.summary[:100]}{'...' * bool(request.summary[100:])}")
        if trace.compiled and traced and not (faults or comparison.of(expected, traced).differences):
            lines.append("The first place that differs is in a compiled region: with torch.compile off, it is right.")
        else:
            lines.append(traces.explain(recorded, trace))
        if (
            result.differs_in_wording_only
            and not (recorded.choices and trace.choices)
            and "completions" in request.path
        ):
            lines.append(_NO_LOGPROBS)
        lines += [self.reference.origin.changes_to(self.origin), _FIX]
        return Check(check_id(request.name), "failed", "\n".join(filter(None, lines)))

    def _excuse(self, result: Comparison, recorded: Trace, now: Trace) -> str:
        """Some differences are noise or a fault, and only the inside of the model can say which."""
        if result.differs_in_wording_only and self._parted_at_a_tie(recorded, now):
            return "it parts from the reference at a near tie of the model's logits"
        if all(each.is_slight for each in result.differences) and traces.differ_by_half_precision(recorded, now):
            return f"its probabilities moved by {result.largest:.2g} in half precision, and every module agrees"
        return ""

    def _parted_at_a_tie(self, recorded: Trace, now: Trace) -> bool:
        if len(recorded.choices) != len(now.choices) or traces.first_inputs_differ(recorded, now):
            return False
        rows = zip(recorded.choices, now.choices, strict=True)
        partings = [generation.compare_steps(*pair, self.interview.tolerance) for pair in rows]
        return any(each.at_a_tie for each in partings) and not any(each.fault for each in partings)


def _other_than_rounding(result: Comparison, recorded: Trace, now: Trace) -> str:
    if traces.jumps_inside(recorded, now):
        return _NO_ROUNDING.format("the error jumps in one module")
    # Padding changes the inputs too, and does no harm. So they count only where the text has changed.
    if result.has_tie and traces.first_inputs_differ(recorded, now):
        return _NO_ROUNDING.format("the model got other inputs")
    return ""


def _twin(name: str, reply: Reply, got: Mapping[str, object], expected: Mapping[str, Reply], usual: Comparison) -> str:
    """The request whose answer this one was given. Two answers may lie within the limit of each other."""
    strict = usual.strictly

    def is_apart(other: Reply) -> bool:
        return strict.of(expected[name], other).largest > strict.tolerance

    alike = (other for other in got if other != name and got[other] == reply)
    return next((other for other in alike if is_apart(expected[other]) and is_apart(reply)), "")


def _agreed(request: Request, result: Comparison) -> Check:
    if result.uncompared:
        parts = "; ".join(result.uncompared[:3])
        return Check(
            check_id(request.name), "warned", f"Only the format was checked, and the content is not compared: {parts}"
        )
    said = [f"largest relative error {result.largest:.2g} (limit {result.tolerance:g})"] * bool(result.largest)
    said += ["it parts from the reference at a near tie"] * result.has_tie
    return Check(check_id(request.name), "passed", "; ".join(said) or "as recorded")
