"""Few-shot arithmetic word problems at temperature 0, in the form of GSM8K."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from kiln_selftest.serve.client import Client, ServerError, pick, text_at

_AT_ONCE = 16
_MOST_TOKENS = 512
_STOP = "Question:"
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?")


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str


@dataclass(frozen=True)
class QuestionSet:
    examples: list[Problem]
    scored: list[Problem]
    floor: float | None


def final_number(text: str) -> Decimal | None:
    """The number after `####`, or else the last one."""
    _, mark, after = text.partition("####")
    numbers = _NUMBER.findall(after)[:1] if mark else _NUMBER.findall(text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def read(path: Path) -> list[Problem]:
    problems = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
                problems.append(Problem(str(row["question"]), str(row["answer"])))
            except (ValueError, KeyError, TypeError):
                raise ValueError(f"line {number} is not a JSON object with a question and an answer") from None
            if final_number(problems[-1].answer) is None:
                raise ValueError(f"the answer on line {number} holds no number")
    return problems


def run(client: Client, question_set: QuestionSet) -> dict[str, float]:
    client = replace(client, seconds=client.seconds * _AT_ONCE)  # some servers answer one at a time
    examples = "".join(f"Question: {each.question}\nAnswer: {each.answer}\n\n" for each in question_set.examples)

    def ask(problem: Problem) -> tuple[Decimal | None, int]:
        prompt = f"{examples}Question: {problem.question}\nAnswer:"
        body = client.post("/v1/completions", prompt=prompt, temperature=0, max_tokens=_MOST_TOKENS, stop=[_STOP])
        tokens = pick(body, "usage", "completion_tokens")
        if not isinstance(tokens, int):
            raise ServerError("the answer has no usage.completion_tokens")
        return final_number(text_at(body, "choices", 0, "text").partition(_STOP)[0]), tokens

    started, pool = time.monotonic(), ThreadPoolExecutor(_AT_ONCE)
    try:
        answers, tokens = zip(*pool.map(ask, question_set.scored), strict=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # requests in flight end with the server
    seconds, count = time.monotonic() - started, len(answers)
    right = sum(
        answer == final_number(problem.answer) for answer, problem in zip(answers, question_set.scored, strict=True)
    )
    return {
        "questions": count,
        "shots": len(question_set.examples),
        "accuracy": right / count,
        "invalid": answers.count(None) / count,
        "questions_per_second": round(count / seconds, 3),
        "tokens_per_second": round(sum(tokens) / seconds, 1),
    }


def describe(score: dict[str, float]) -> str:
    return (
        "accuracy {accuracy:.3f}, invalid {invalid:.3f} on {questions} questions with {shots} shots; "
        "{questions_per_second:g} questions/s, {tokens_per_second:g} tokens/s".format(**score)
    )
