"""A git repository's files at one commit, through the user's own git and its credentials."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kiln.site.config import Site
from kiln.stack.direct_urls import DirectUrl
from kiln.store import download
from kiln.util import archives, home, lfs, processes, progress
from kiln.util.errors import KilnError, Refused, Unavailable

FILE = "source.tar"
_SAME_BYTES = {"core.autocrlf": "false", "core.eol": "lf"}
_NO_STALL = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set when kiln runs in a hook


class Checkout(NamedTuple):
    folder: Path
    commit: str

    def store(self) -> Path:
        with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
            archives.pack(self.folder, Path(scratch, FILE), "source", lambda path: path.name != ".git")
            return download.keep(Path(scratch, FILE), FILE)

    def last_release(self) -> str:
        """A version for a build that will not see the history."""
        described = processes.run(["git", "describe", "--tags", "--long", "--match=*[0-9].[0-9]*"], cwd=self.folder)
        found = re.search(r"(\d+(?:\.\d+)+[\w.]*)-(\d+)-(g\w+)$", described.stdout.strip())
        return f"0+g{self.commit[:7]}" if found is None else found[1] + f"+{found[3]}" * (found[2] != "0")


@contextmanager
def checked_out(direct_url: DirectUrl, site: Site, commit: str | None = None) -> Iterator[Checkout]:
    """At the locked commit if there is one, else at the revision in the URL."""
    url = direct_url.url.removeprefix("git+")
    if shutil.which("git") is None:
        raise Unavailable("source.git", f"{direct_url} needs git, which is not installed", "Install git.")
    if site.offline and not site.redirected(url).startswith("file:"):
        raise Unavailable(
            "offline", f"{direct_url} is not in the store, and --offline was given", "Run once without it."
        )
    with tempfile.TemporaryDirectory(prefix="git-", dir=home.folder("partial")) as folder:
        with progress.step(f"fetch {direct_url}"):
            found = _check_out(direct_url, site, commit, folder)
        lfs.require_none_in_source(Path(folder, direct_url.subdirectory or ""), str(direct_url))
        yield Checkout(Path(folder), found)


def _check_out(direct_url: DirectUrl, site: Site, commit: str | None, folder: str) -> str:
    environment = _environment(direct_url, site)

    def git(*words: str, required: bool = True) -> str:
        result = processes.run(["git", *words], cwd=folder, env=environment)
        if result.returncode and required:
            raise _unreachable(direct_url, result.stderr, site)
        return "" if result.returncode else result.stdout.strip()

    def commit_of(name: str) -> str:
        return git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", required=False)

    git("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", direct_url.url.removeprefix("git+"), ".")
    revision = commit or direct_url.revision or "HEAD"
    if not (found := commit_of(f"origin/{revision}") or commit_of(revision)):
        git("fetch", "--quiet", "--", "origin", revision, required=False)  # a pull request's, or a commit on no branch
        found = commit_of("FETCH_HEAD")
    if not found:
        raise _absent(direct_url, commit)
    if commit and (tagged := commit_of(f"refs/tags/{direct_url.revision}")) not in ("", commit):
        message = f"the tag in {direct_url} has moved to {tagged[:12]}; the locked {commit[:12]} is used"
        progress.warn("source.moved", message, "To follow it, run `kiln lock --upgrade-package NAME`.")
    git("checkout", "--quiet", "--detach", found)
    git("submodule", "update", "--quiet", "--init", "--recursive")
    return found


def _environment(direct_url: DirectUrl, site: Site) -> dict[str, str]:
    """Logins and mirrors travel here: off the command line, and so that submodules get them too."""
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    settings, first = _settings(direct_url, site), int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (name, value) in enumerate(settings, first):
        environment |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    if site.settings.ca_bundle:
        environment["GIT_SSL_CAINFO"] = str(site.ca_bundle)
    count = str(first + len(settings))
    return environment | {"GIT_CONFIG_COUNT": count, "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}


def _settings(direct_url: DirectUrl, site: Site) -> list[tuple[str, str]]:
    settings = [*_SAME_BYTES.items(), *_NO_STALL.items()]
    settings += [(f"url.{site.mirror_of(prefix)}.insteadOf", prefix) for prefix in site.settings.sources]
    url = direct_url.url.removeprefix("git+")
    if (
        direct_url.written.startswith("git+http")
        and direct_url.written != direct_url.url
        and site.redirected(url) == url
    ):
        with_login = site.location(direct_url.written.removeprefix("git+"))
        settings.append((f"url.{_origin(with_login)}.insteadOf", _origin(url)))
    if site.redirected(url).startswith("file:"):  # whose submodules are local too, which git otherwise refuses
        settings.append(("protocol.file.allow", "always"))
    return settings


def _origin(url: str) -> str:
    return "/".join(url.split("/")[:3]) + "/"


def _unreachable(direct_url: DirectUrl, said: str, site: Site) -> KilnError:
    return Unavailable(
        "source.unreachable",
        f"cannot fetch {direct_url}: {' '.join(said.split())[-400:]}",
        f"Check that `git clone` of it works for you, or name a mirror under [sources] in {site.file_name}.",
    )


def _absent(direct_url: DirectUrl, commit: str | None) -> KilnError:
    if commit is None:
        return Refused(
            "source.revision", f"{direct_url.url} has no branch, tag or commit {direct_url.revision}", "Correct it."
        )
    return Refused(
        "source.moved",
        f"{direct_url.url} no longer has the locked commit {commit[:12]}: its tag was moved, or its history rewritten",
        "Use a mirror or a bundle that has it. To take what is there now, run `kiln lock --upgrade-package NAME`.",
    )
