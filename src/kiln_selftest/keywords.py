"""`-k` for the checks that pytest does not run."""

from kiln_selftest import kit


def selects(keyword: str | None, check_id: str) -> bool:
    """Raises if the keyword is no expression, with a type that differs between pytest releases."""
    if not keyword:
        return True
    with kit.own_libraries():
        from _pytest.mark.expression import Expression

    return Expression.compile(keyword).evaluate(lambda word, /, **_: word.lower() in check_id)
