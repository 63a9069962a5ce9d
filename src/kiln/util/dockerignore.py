"""A .dockerignore file, read and matched as BuildKit does (moby/patternmatcher).

docker-py's matcher will not do: it folds case, has no escapes, and takes `[!a]` and `[^a]` the other way round.
"""

import posixpath
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from kiln.util.errors import BadInput
from kiln.util.files import read_text

_TOKEN = re.compile(r"\*\*/?|\\.|.")
_AS_REGEX = {"**": "(.*/)?", "**/": "(.*/)?", "*": "[^/]*", "?": "[^/]"} | {each: rf"\{each}" for each in ".+()|{}$"}
_WILDCARD = re.compile(r"[*?\[\]\\]")


@dataclass(frozen=True)
class _Rule:
    pattern: str
    regex: re.Pattern[str]
    is_exception: bool  # it starts with `!`


@dataclass(frozen=True)
class Dockerignore:
    root: Path  # where its patterns start
    rules: tuple[_Rule, ...]

    def excludes(self, path: Path) -> bool:
        """The last rule that matches the path or a folder above it decides."""
        names = self._names(path) if self.rules else []
        matches = [[bool(rule.regex.fullmatch(name)) for name in names] for rule in self.rules]
        last = next((rule for rule, hits in zip(self.rules[::-1], matches[::-1], strict=True) if any(hits)), None)
        return last is not None and (not last.is_exception or self._excluded_on_the_way_down(matches))

    def excludes_all_under(self, folder: Path) -> bool:
        """Whether the folder need not be opened: no `!` can take back anything in it."""
        name = f"{folder.relative_to(self.root)}/"
        starts = (_WILDCARD.split(rule.pattern)[0] for rule in self.rules if rule.is_exception)
        return self.excludes(folder) and not any(start.startswith(name) or name.startswith(start) for start in starts)

    def keeping(self, folder: Path, patterns: Iterable[str]) -> "Dockerignore":
        """With an exception for what these patterns match in the folder."""
        prefix = _WILDCARD.sub(r"\\\g<0>", str(folder.relative_to(self.root)))
        return Dockerignore(self.root, (*self.rules, *(_rule(f"!{prefix}/{each}") for each in patterns)))

    def without_rules_for(self, paths: Iterable[Path]) -> "Dockerignore":
        """Less the rules that would leave out any of these."""
        names = {name for path in paths for name in self._names(path)}
        kept = (rule for rule in self.rules if rule.is_exception or not any(map(rule.regex.fullmatch, names)))
        return Dockerignore(self.root, tuple(kept))

    def _names(self, path: Path) -> list[str]:
        return list(accumulate(path.relative_to(self.root).parts, posixpath.join))

    def _excluded_on_the_way_down(self, matches: list[list[bool]]) -> bool:
        """BuildKit's walk forgets a rule that changed nothing for a folder: `!certs` does not undo `**/*.pem`."""
        excluded, inherited = False, set()
        for level in zip(*matches, strict=True):
            excluded = False
            for rule, hit in enumerate(level):
                if rule in inherited or (hit and self.rules[rule].is_exception == excluded):
                    inherited.add(rule)
                    excluded = not self.rules[rule].is_exception
        return excluded


def read(root: Path, file: Path | None = None) -> Dockerignore:
    """The folder's own .dockerignore, if it has one, or `file` in its place."""
    file = file or root / ".dockerignore"
    return of_lines(root, read_text(file).split("\n") if file.is_file() else [], str(file))


def of_lines(root: Path, lines: list[str], file: str) -> Dockerignore:
    rules = []
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.startswith("#"):
            try:
                rules.append(_rule(line.strip()))
            except re.error as error:
                fix = "Separate folders with /, close each [, and put a pattern after each !."
                raise BadInput("files.pattern", f"{file}:{number}: `{line}` is not a valid pattern", fix) from error
    return Dockerignore(root, tuple(rules))


def _rule(line: str) -> _Rule:
    if line == "!":
        raise re.error("no pattern")
    pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
    tokens = _TOKEN.findall(pattern)
    parts = [_AS_REGEX.get(token, token) for token in tokens]
    if not _WILDCARD.search(pattern.removeprefix("**").removesuffix("**")):
        parts = [r"\^" if part == "^" else part for part in parts]  # such a pattern is compared as text
    if tokens[-1:] == ["**"]:
        parts[-1] = ".*"
    if tokens[:1] == ["**"] and not _WILDCARD.search(pattern[2:]):
        parts[0] = ".*"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # on `[[`
        return _Rule(pattern, re.compile("".join(parts), re.DOTALL), line.startswith("!"))
