"""The commit that a stack is built from. It goes in the report and not the image, so a commit changes no digest."""

import os
import shutil

from kiln.formats.reports import Checkout
from kiln.stack.model import Stack
from kiln.util import processes, progress


def of(stack: Stack) -> Checkout | None:
    """None for a shipped stack, and for one that is in no git repository."""
    path = stack.path.resolve()
    root = next((folder for folder in path.parents if (folder / ".git").exists()), None)
    if stack.identity.shipped or root is None:
        return None
    # In a hook, git's own variables may name another repository or index.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_DIR", "GIT_WORK", "GIT_IND"))}
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=normal"]
    status = processes.run(command, cwd=root, env=env) if shutil.which("git") else None
    if status is None or status.returncode:
        cause = " ".join(status.stderr.split()) if status else "git is not installed"
        progress.warn("build.commit", f"the report will name no commit: {cause}", f"Make `git status` work in {root}.")
        return None
    lines = status.stdout.splitlines()
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid "))
    if commit == "(initial)":
        return None
    name = path.relative_to(root).as_posix()
    # An ignored stack leaves the tree clean, and yet is not in the commit.
    is_tracked = not processes.run(["git", "cat-file", "-e", f"{commit}:{name}"], cwd=root, env=env).returncode
    return Checkout(commit, is_tracked and all(line.startswith("#") for line in lines), name)
