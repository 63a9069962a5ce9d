"""One run of uv's resolver, which sees the site's indexes and none of the user's other uv settings."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from kiln.resolver.wheel_tags import Interpreter
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.util import home, processes
from kiln.util.errors import KilnError, Refused, Unavailable

_INHERITED = ("UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES", "UV_KEYRING_PROVIDER")
_NOISE = re.compile(r"^(DEBUG |WARN |warning: Requirements file ).*", re.MULTILINE)  # its log, and our empty lists
_NO_SUCH_EXTRA = re.compile(r"The package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`")

# uv's log is the only place that tells of a package with no wheel, once it has backed away from whatever required it.
# A search that selects nothing is repeated at once if other releases are left. One for a file has ` @ ` after the name.
_FRUITLESS_SEARCH = re.compile(
    r"(?P<search>Searching for a compatible version of (?P<name>[\w.-]+)(?: \(|[\[{])).*\n"
    r"(?!DEBUG Selecting)(?=(?P<again>DEBUG (?P=search))?)"
)


@dataclass(frozen=True)
class ResolveInput:
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)
    folders: Sequence[Path] = ()


@dataclass
class Resolved:
    version: str | None  # None for a package that was handed over as a file
    required_by: list[str] = field(default_factory=list)
    unknown_extras: list[str] = field(default_factory=list)  # asked of it, and absent from its metadata


class Attempt(NamedTuple):
    outcome: dict[str, Resolved] | KilnError
    passed_over: set[str]  # the packages for which it found no wheel in some range that was asked for
    stepped_over: set[str]  # those, and the ones of which only some release had none

    def answer(self) -> dict[str, Resolved]:
        if isinstance(self.outcome, KilnError):
            raise self.outcome
        return self.outcome


def solve(request: ResolveInput, interpreter: Interpreter, site: Site, scratch: Path) -> Attempt:
    lists = {
        "requirements.in": request.requirements,
        "constraints.txt": request.constraints,
        "overrides.txt": request.overrides,
        "excludes.txt": request.excluded,
        # uv keeps the versions that it finds in its output file wherever it can.
        "answer.txt": [f"{name}=={version}" for name, version in request.preferred.items()],
    }
    for name, lines in lists.items():
        (scratch / name).write_text("".join(f"{line}\n" for line in lines))
    command = [
        *(find_uv_bin(), "pip", "compile", "requirements.in", "--output-file=answer.txt"),
        *("--constraints=constraints.txt", "--overrides=overrides.txt", "--excludes=excludes.txt"),
        *(f"--python-version={interpreter.python}", f"--python-platform={interpreter.uv_platform}"),
        *("--python", sys.executable, "--no-python-downloads", "--no-config", "--only-binary=:all:"),
        *("--no-header", "--no-progress", "--color=never"),
        *(["--no-index"] if site.python.no_index or site.offline else []),
    ]
    result = processes.run(command, cwd=scratch, env=_environment(site, request.folders))
    searches = list(_FRUITLESS_SEARCH.finditer(result.stderr))  # uv logs names in their canonical form
    stepped_over = {each["name"] for each in searches}
    passed_over = {each["name"] for each in searches if not each["again"]}
    if result.returncode:
        return Attempt(_failure(_NOISE.sub("", result.stderr), interpreter, site), passed_over, stepped_over)
    answer = _read_answer((scratch / "answer.txt").read_text())
    for name, extra in _NO_SUCH_EXTRA.findall(result.stderr):
        answer[canonicalize_name(name)].unknown_extras.append(extra)
    return Attempt(answer, passed_over, stepped_over)


def _environment(site: Site, folders: Sequence[Path]) -> dict[str, str]:
    """Addresses travel here and not on the command line, where their passwords would show."""
    python = site.python
    links = [folder.as_uri() for folder in folders] + python.find_links
    indexes = list(python.extras)
    default = python.default
    # uv wants a folder of wheels as find-links, where kiln.toml allows it as an index.
    if default and (folder := local_path(default)) and any(folder.glob("*.whl")):
        links.append(default)
    reachable = [link for link in links if (path.exists() if (path := local_path(link)) else not site.offline)]
    own = {
        "UV_CACHE_DIR": str(home.folder("cache", "uv")),
        "UV_INDEX_URL": default,
        "UV_EXTRA_INDEX_URL": " ".join(indexes),
        "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in reachable),
        "UV_INDEX_STRATEGY": "unsafe-best-match" if python.merge_indexes else "first-index",
        "UV_INSECURE_HOST": " ".join(python.trusted_hosts),
        "UV_NO_WRAP": "1",
        "RUST_LOG": "uv_resolver=debug",
        "SSL_CERT_FILE": str(site.ca_bundle),
        "HTTP_PROXY": python.proxy,
        "HTTPS_PROXY": python.proxy,
    }
    ambient = {key: value for key, value in os.environ.items() if not key.startswith("UV_") or key in _INHERITED}
    return ambient | {key: value for key, value in own.items() if value}


def _failure(stderr: str, interpreter: Interpreter, site: Site) -> KilnError:
    text = " ".join(re.sub("[×╰─▶├│]", " ", stderr).split())  # noqa: RUF001
    is_for_lack_of_an_index = "could not be queried" in text or (site.offline and "Wheels are required" not in text)
    if "No solution found" in text and not is_for_lack_of_an_index:
        cause = re.sub(r"^.*No solution found when resolving dependencies:? ?(cause: |Caused by: )?", "", text)
        return Refused(
            "lock.unsatisfiable",
            f"the requirements cannot be met for {interpreter}: {cause}",
            "Check the name. No requirement can change a pin: relax the requirement, change [pins], or add an entry to "
            "`overrides`.",
        )
    return Unavailable(
        "index.unreachable",
        f"cannot resolve against the `public` index{' with --offline' * site.offline}: {text}",
        f'Name a mirror or a folder in {site.file_name}: [indexes] public = "...".',
    )


def _read_answer(text: str) -> dict[str, Resolved]:
    """Lines such as `name==1.0` or `name @ file`, each followed by comments that say who required it."""
    answer: dict[str, Resolved] = {}
    current = Resolved(None)
    for line in text.splitlines():
        if entry := re.match(r"([\w.-]+)(?:==(\S+)| @ )", line):
            current = answer[canonicalize_name(entry[1])] = Resolved(entry[2])
        elif via := re.match(r"\s+#\s+(?:via )?(?!via$)(\w[\w.-]*)$", line):
            current.required_by.append(canonicalize_name(via[1]))
    return answer
