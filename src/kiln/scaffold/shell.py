"""As much of a shell's syntax as Dockerfiles share with it: quotes, variables, and lists of commands."""

import re
import shlex
from collections.abc import Iterator, Mapping

from kiln.scaffold.draft import NotCarried

QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_VARIABLE = r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(?P<modifier>(?:[^{}]|\{\w+\})*)\})"
_PIECE = re.compile(rf"{QUOTED}|`[^`]*`|(?<!\S)#[^\n]*|&&|.", re.DOTALL)
_OPENS = re.compile(r"((then|do|else)\s+)?(if|for|while|until|case|\{)\s")
_CLOSES = re.compile(r"(fi|done|esac|\})(?![\w-])")


def commands(script: str) -> Iterator[str]:
    """Those that run one after another. A block, such as `if ... fi`, is one command."""
    whole, part, depth = "", "", 0
    for piece in [*_PIECE.findall(script.replace("\\\n", "")), "\n"]:
        if piece not in ("&&", ";", "\n"):
            part += "" if piece.startswith("#") else piece
            depth += {"(": 1, ")": -1}.get(piece, 0)
            continue
        depth += bool(_OPENS.match(part.strip())) - bool(_CLOSES.match(part.strip()))
        whole, part = f"{whole}{part}{piece if depth > 0 else ''}", ""
        if depth <= 0 and whole.strip():
            yield whole.strip()
            whole, depth = "", 0
    if whole.strip():
        yield whole.strip()


def is_simple(command: str) -> bool:
    """A program and its arguments, with no pipe, redirection, block or other command."""
    unquoted = re.sub(QUOTED, "_", command)
    return not (_OPENS.match(command) or re.search(r"[|&;<>()\n]", unquoted) or re.search(r"\$\(|`", command))


def as_written(text: str) -> list[str]:
    """Its words, with their quotes and variables still in them."""
    return re.findall(rf"(?:{QUOTED}|\$\{{[^}}]*\}}|\S)+", text)


def words(text: str, variables: Mapping[str, str], *, split_values: bool = True) -> list[str]:
    """A shell splits a value that stands outside quotes, and Docker does not."""

    def in_quotes(match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return "$" if match[0] == "\\$" else match[0]
        return re.sub(r'(["\\])', r"\\\1", _value(match, variables))

    def expanded(match: re.Match[str]) -> str:
        if match[0].startswith('"'):
            return re.sub(rf"\\.|{_VARIABLE}", in_quotes, match[0])
        if not match[0].startswith("$"):
            return match[0]
        value = _value(match, variables)
        return shlex.join(value.split() if split_values else filter(None, [value]))

    try:
        return shlex.split(re.sub(f"{QUOTED}|{_VARIABLE}", expanded, text))
    except ValueError as error:
        raise NotCarried("A quote is not closed.") from error


def _value(match: re.Match[str], variables: Mapping[str, str]) -> str:
    name, modifier = match["bare"] or match["name"], match["modifier"] or ""
    value = variables.get(name)
    if choice := re.fullmatch(r"(:?)([-+])(.*)", modifier):
        is_set = bool(value) if choice[1] else value is not None
        if is_set == (choice[2] == "+"):
            return " ".join(words(choice[3], variables))
        return value or ""
    if value is None or modifier:
        raise NotCarried(f"The value of ${name} is not known here. Write it out.")
    return value
