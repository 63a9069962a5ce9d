"""Variables such as ASCEND_RT_VISIBLE_DEVICES. A wrong value gives no error: the process just has fewer cards."""

from collections.abc import Mapping, Sequence

from kiln.stack.devices import Mask
from kiln.util.errors import Finding


def check(mask: Mask, env: Mapping[str, str], ids: Sequence[int]) -> list[Finding]:
    """`ids` are the host's numbers for the cards that the container has."""
    value = env.get(mask.variable)
    if not value or not ids:
        return []
    words = [word.strip() for word in value.split(",")]
    numbers = [int(word) for word in words if word.isdecimal()]
    problems = []
    if beyond := [number for number in numbers if number >= len(ids)]:
        problems.append(f"there is no card {beyond[0]} in the container")
    if mask.strict and numbers != sorted(set(numbers)):
        problems.append("the ids are not ascending")
    if mask.strict and (value != ",".join(words) or len(numbers) < len(words)):
        problems.append("reading stops at the first space or other character that is not part of an id")
    if not problems:
        return []
    order = ", ascending and without spaces" if mask.strict else ""
    local = ", ".join(f"{number} is the host's {card}" for number, card in enumerate(ids))
    every = ",".join(map(str, range(len(ids))))
    return [
        Finding(
            "error",
            "device.mask",
            f'{mask.variable}="{value}": {"; ".join(problems)}. Its ids are local to the container{order}: {local}',
            f'Write "{every}" or a part of it; or leave it unset, and choose the host\'s cards with --devices.',
        )
    ]
