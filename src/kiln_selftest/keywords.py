"""`-k`: pytest's expressions, matched with a check's id alone. pytest would match files' names too."""

from functools import cache
from typing import Any

from kiln_selftest import payload


def selects(keyword: str | None, check_id: str) -> bool:
    """Raises if the keyword is no expression, with a type that differs between pytest releases."""
    return not keyword or bool(_compiled(keyword).evaluate(lambda word, /, **_: word.lower() in check_id.lower()))


@cache
def _compiled(keyword: str) -> Any:
    with payload.own_libraries():
        from _pytest.mark.expression import Expression

    return Expression.compile(keyword)
