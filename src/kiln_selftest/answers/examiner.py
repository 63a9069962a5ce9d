"""From the files that kiln left in the image to a replay or a recording."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiln_selftest.answers import standard
from kiln_selftest.answers.interview import Interview, check_id
from kiln_selftest.answers.processes import Processes
from kiln_selftest.answers.record import Recording
from kiln_selftest.answers.reference import Damaged, Origin, Reference
from kiln_selftest.answers.replay import Replay
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.requests import NoReply, Request
from kiln_selftest.report import Check

ID = "serve.answers"

_MOST_BYTES = 8 << 20  # as kiln reads it
_NOT_OPENAI = (
    "The server answers no OpenAI-style request\n"
    'Fix: write its requests in a file, and set requests = "requests.jsonl" in [answers]'
)


@dataclass(frozen=True)
class Subject:
    """The running server."""

    send: Callable[[Request], Reply]
    processes: Processes
    model: Callable[[], str]  # asks for the name by which OpenAI-style requests choose it
    offers: Collection[str]
    recording: Path  # some speech, to have transcribed


class Examiner:
    def __init__(self, folder: Path, origin: Origin) -> None:
        self._plan = json.loads((folder / "plan.json").read_bytes())
        self._origin = origin
        self._own = [Request.of(each) for each in self._plan["requests"]]
        self._reference, self._lack = Reference(), ""
        try:
            self._reference = Reference.parse((folder / "reference").read_bytes())
        except FileNotFoundError:
            self._lack = "The image has no reference"
        except Damaged as error:
            self._lack = f"The reference is damaged: {error}"

    @property
    def check_ids(self) -> list[str]:
        return [ID, *map(check_id, [each.name for each in self._own] or self._reference.answers)]

    def replay(self, subject: Subject, selects: Callable[[str], bool]) -> Iterator[Check]:
        if self._lack or not self._reference.answers:
            yield Check(ID, "failed", f"{self._lack or 'The reference is empty'}\nFix: run `kiln record STACK`")
        elif requests := self._own or self._standard_as_recorded(subject):
            chosen = [each for each in requests if selects(check_id(each.name))]
            yield from Replay(self._interview(subject, requests), self._reference, self._origin).checks(chosen)
        else:
            yield Check(ID, "failed", "The reference is of other requests\nFix: run `kiln record STACK`")

    def record(self, subject: Subject) -> tuple[list[Check], str | None]:
        """The new reference's text, unless a check fails."""
        if not (requests := self._own or list(_standard_that_work(subject))):
            return [Check(ID, "failed", _NOT_OPENAI)], None
        checks, reference = Recording(self._interview(subject, requests), self._reference, self._origin).run()
        if reference and (size := len(reference.text().encode())) > _MOST_BYTES:
            detail = f"The reference would be {size} bytes, and the limit is {_MOST_BYTES}\nFix: send fewer requests"
            return [Check(ID, "failed", detail)], None
        if reference and self._reference.answers:
            gone = [name for name in self._reference.answers if name not in reference.answers]
            checks += [Check(check_id(name), "passed", "removed") for name in gone]
            checks.append(Check(ID, "passed", self._reference.origin.changes_to(self._origin)))
        return checks, reference.text() if reference else None

    def _interview(self, subject: Subject, requests: list[Request]) -> Interview:
        return Interview(subject.send, subject.processes, requests, self._plan["ignore"], self._plan["tolerance"])

    def _standard_as_recorded(self, subject: Subject) -> list[Request]:
        forms = (form for kind in standard.KINDS for each in _of_kind(kind, subject) for form in each)
        by_name: dict[str, Request] = {}
        for form in forms:
            if (answer := self._reference.answers.get(form.name)) and (
                form.name not in by_name or answer.fingerprint == form.fingerprint
            ):
                by_name[form.name] = form
        return list(by_name.values())


def _of_kind(kind: str, subject: Subject) -> Iterator[list[Request]]:
    return standard.of_kind(kind, subject.model(), subject.recording)


def _standard_that_work(subject: Subject) -> Iterator[Request]:
    """A model's files show that it generates. Whether one embeds or ranks, only the server can say."""
    for kind in [kind for kind in standard.KINDS if kind in subject.offers] or standard.KINDS:
        for number, forms in enumerate(_of_kind(kind, subject)):
            if form := next((each for each in forms if _is_taken(each, subject)), None):
                yield form
            elif number == 0:
                break


def _is_taken(request: Request, subject: Subject) -> bool:
    """A server's error counts as taken, so that the recording fails on it."""
    with suppress(NoReply):
        status = subject.send(request).status
        return not (400 <= status < 500 or status == 501)
    return True
