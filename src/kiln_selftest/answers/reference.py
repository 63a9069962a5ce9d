"""The file of approved answers: JSON, laid out so that a pull request shows what changed."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

from kiln_selftest.answers.compare import EXACT_FROM
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.traces import Trace

_FORMAT = 1
_ABOUT = (
    "Written by `kiln record`. Each build must give these answers."
    " The sketches are not for reading: they find the layer where a wrong answer starts."
)
_WIDTH = 120
_MOST_LISTED = 12


class Damaged(Exception):
    pass


@dataclass(frozen=True)
class Origin:
    """What gave the answers."""

    device: str = "cpu"
    models: dict[str, str] = field(default_factory=dict)  # each one's commit, or a hash of its files
    packages: dict[str, str] = field(default_factory=dict)

    def changes_to(self, now: "Origin") -> str:
        changes = [f"device {self.device} -> {now.device}"] * (self.device != now.device)
        changes += [
            f"model {name} {self.models.get(name, 'none')} -> {now.models.get(name, 'none')}"
            for name in self.models | now.models
            if self.models.get(name) != now.models.get(name)
        ]
        changes += [
            f"{name} {version} -> {now.packages.get(name, 'none')}"
            for name, version in self.packages.items()
            if now.packages.get(name) != version
        ]
        added = [f"{name} {version}" for name, version in now.packages.items() if name not in self.packages]
        if added:  # a vendor's runtime is dozens of them
            more = f" and {len(added) - _MOST_LISTED} more" * (len(added) > _MOST_LISTED)
            changes.append(f"added {', '.join(added[:_MOST_LISTED])}{more}")
        return f"Changed since the recording: {'; '.join(changes) or 'no package, model or device'}."


@dataclass(frozen=True)
class Answer:
    request: str  # for the reader
    fingerprint: str
    reply: Reply
    trace: Trace


@dataclass(frozen=True)
class Reference:
    origin: Origin = field(default_factory=Origin)
    answers: dict[str, Answer] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: bytes) -> "Reference":
        try:
            document = json.loads(data)
            if document["format"] != _FORMAT:
                raise Damaged(f"it is in format {document['format']}, and this self-test reads {_FORMAT}")
            answers = {
                name: Answer(
                    each["request"],
                    each["fingerprint"],
                    Reply(each["status"], each["reply"]),
                    Trace.unpack(document["sketches"].get(name, "")),
                )
                for name, each in document["answers"].items()
            }
            return cls(Origin(**document["recorded"]), answers)
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            raise Damaged(f"{type(error).__name__}: {error}") from error

    def text(self) -> str:
        answers = {
            name: {
                "request": each.request,
                "fingerprint": each.fingerprint,
                "status": each.reply.status,
                "reply": rounded(each.reply.body),
            }
            for name, each in self.answers.items()
        }
        sketches = {name: each.trace.pack() for name, each in self.answers.items() if each.trace.events}
        document = {"about": _ABOUT, "format": _FORMAT, "answers": answers, "recorded": asdict(self.origin)}
        # A token may be half of a character, which JSON can escape and UTF-8 cannot hold.
        return _laid_out(document | {"sketches": sketches}, "").encode(errors="backslashreplace").decode() + "\n"


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [rounded(each) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) and abs(value) < EXACT_FROM else value


def _laid_out(value: Any, indent: str) -> str:
    """What is short, and each vector, takes one line."""
    line, inner = json.dumps(value, ensure_ascii=False), indent + " "
    if isinstance(value, dict) and len(line) > _WIDTH:
        rows = [
            f"{inner}{json.dumps(key, ensure_ascii=False)}: {_laid_out(each, inner)}" for key, each in value.items()
        ]
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and len(line) > _WIDTH and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + _laid_out(each, inner) for each in value) + f"\n{indent}]"
    return line
