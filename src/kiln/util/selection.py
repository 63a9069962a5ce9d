"""The one filter between a user's folder and a build."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

from kiln.util import home, lfs, progress, secrets
from kiln.util.dockerignore import Dockerignore
from kiln.util.errors import BadInput, Finding


def _ends_in(*patterns: str) -> Callable[[Path], bool]:
    """Each pattern is a name, or a folder's name and a name in it."""
    names = re.compile("|".join(translate(each) for each in patterns if "/" not in each))
    return lambda path: bool(names.match(path.name)) or "/".join(path.parts[-2:]) in patterns


# Where well-known tools keep logins.
_is_login_store = _ends_in(
    *(".env", ".env.*", ".envrc", ".secrets", ".bash_history", ".zsh_history", ".streamlit/secrets.toml"),
    *(".ssh", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", ".gnupg", ".netrc", "_netrc", ".git-credentials"),
    *(".pypirc", ".pip", ".condarc", ".npmrc", ".yarnrc.yml", ".docker/config.json", ".dockercfg"),
    *(".aws", ".azure", ".kube", ".s3cfg", ".boto", ".vault-token", ".pgpass", ".my.cnf", ".terraform"),
    *(".config/gcloud", ".config/gh", ".config/pip", ".config/pypoetry", ".config/rclone", ".config/containers"),
    *(".huggingface", "huggingface/token", "huggingface/stored_tokens", ".kaggle", ".dvc/config.local"),
)
# These are harmless, unless a URL in them has its password written out.
_lists_packages = _ends_in(
    *("*requirements*.txt", "*requirements*.in", "constraints*.txt", "pip.conf", "Pipfile*", "setup.cfg", "setup.py"),
    *("pyproject.toml", "uv.toml", "uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml"),
)
_is_local_state = _ends_in(".git", ".hg", ".svn", "__pycache__", ".*_cache", "kiln.toml")


@dataclass(frozen=True)
class Policy:
    ignores: Sequence[Dockerignore] = ()
    skip: Callable[[Path], bool] = lambda path: False
    # Whether a link may lead to this real path, which is outside the folder or is left out of it.
    may_follow: Callable[[Path], bool] = lambda target: False
    stack_files: Collection[Path] = ()
    empty_folders: bool = False


def select_files(root: Path, policy: Policy) -> dict[str, Path]:
    """What may leave the host of the files under `root`, by relative name. A link stands for its target."""
    return {str(path.relative_to(root)): path for path in _Walk(root, policy).under(root)}


class _Walk:
    def __init__(self, root: Path, policy: Policy) -> None:
        self._root, self._real_root, self._policy = root, root.resolve(), policy
        self._kilns_own = {home.root(), Path(os.environ.get("KILN_CONFIG") or root).absolute()}

    def under(self, folder: Path) -> Iterator[Path]:
        for path in _entries(folder):
            is_folder, is_ignored = os.path.isdir(path), self._is_ignored(path)
            if (is_ignored and not (is_folder and self._has_exceptions(path))) or self._is_skipped(path):
                continue
            if self._is_credential(path):
                if not is_ignored:
                    fix = "If the image needs it, name it in an entry of its own under [files]."
                    progress.report(Finding("note", "files.credentials", f"{path} may hold a login; left out", fix))
            elif path.is_symlink() and (is_ignored or not self._follows(path)):
                continue
            elif is_folder:
                keeps_empty = self._policy.empty_folders and not is_ignored
                yield from list(self.under(path)) or ([usable(path, self._root)] if keeps_empty else [])
            elif path.is_file():  # and no socket or pipe
                yield usable(path, self._root)

    def _is_credential(self, path: Path) -> bool:
        has_urls = (
            _lists_packages(path)
            or (path.suffix == ".txt" and path.parent.name == "requirements")
            or path in self._policy.stack_files
        )
        if has_urls and os.path.isfile(path):
            return secrets.in_urls(usable(path, self._root).read_text(errors="replace"))
        return _is_login_store(path)

    def _is_skipped(self, path: Path) -> bool:
        is_environment = os.path.exists(f"{path}/pyvenv.cfg")
        return is_environment or _is_local_state(path) or path in self._kilns_own or self._policy.skip(path)

    def _is_ignored(self, path: Path) -> bool:
        return any(each.excludes(path) for each in self._policy.ignores)

    def _has_exceptions(self, folder: Path) -> bool:
        return not any(each.excludes_all_under(folder) for each in self._policy.ignores)

    def _follows(self, link: Path) -> bool:
        """False for a link to a folder above it, which has nothing new."""
        if not os.path.exists(link):
            message = f"{link} is a link to {os.readlink(link)}, which does not exist"
            raise BadInput("files.link", message, "Fix the link, remove it, or list it in .dockerignore.")
        target = link.resolve()
        if self._is_taken(target) or self._policy.may_follow(target):
            return not any(above.resolve().is_relative_to(target) for above in link.parents)
        where = "is left out" if target.is_relative_to(self._real_root) else f"is outside {self._root}"
        fix = f'To take it, add follow_links = ["{target}"] to the stack. Or list the link in .dockerignore.'
        raise BadInput("files.link", f"{link} is a link to {target}, which {where}", fix)

    def _is_taken(self, target: Path) -> bool:
        if not target.is_relative_to(self._real_root):
            return False
        path = self._root / target.relative_to(self._real_root)
        way = (each for each in (path, *path.parents) if len(each.parts) > len(self._root.parts))
        return not (self._is_ignored(path) or any(self._is_skipped(each) or self._is_credential(each) for each in way))


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError as error:
        fix = "Check its permissions, or list it in .dockerignore."
        raise BadInput("file.unreadable", f"{folder}: {error.strerror}", fix) from error


def usable(path: Path, root: Path) -> Path:
    try:
        str(path).removeprefix(str(root)).encode()
    except UnicodeEncodeError as error:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        fix = "Rename it, or list it in .dockerignore, with ? for each such byte."
        raise BadInput("files.name", f"the name of {shown} is not UTF-8, as an engine needs it to be", fix) from error
    if not os.access(path, os.R_OK):
        raise BadInput("file.unreadable", f"{path}: Permission denied", "Allow it, or list it in .dockerignore.")
    if lfs.is_pointer(path):
        fix = "Run `git lfs pull` there, or list it in .dockerignore."
        raise BadInput("files.lfs", f"{path} is a Git LFS pointer, not the file itself", fix)
    return path
