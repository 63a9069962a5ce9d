"""Makes a service's user and working folder, and installs a server's init and health check. Runs inside the image."""

from __future__ import annotations

import argparse
import grp
import os
import pwd
import sys
from pathlib import Path

from reproducible import normalized_mtimes

_FIRST_ID = 10001  # above the ids that a host gives to people


def group_id(group: str) -> int:
    if group.isdigit():
        return int(group)
    groups = {each.gr_name: each.gr_gid for each in grp.getgrall()}
    if group not in groups:
        groups[group] = _free(set(groups.values()))
        _append("/etc/group", f"{group}:x:{groups[group]}:")
    return groups[group]


def account(user: str) -> tuple[int, int]:
    """Its UID and GID. Not through useradd, which some bases lack, and which writes the date."""
    name, _, group = user.partition(":")
    users = pwd.getpwall()
    if known := next((each for each in users if name in (each.pw_name, str(each.pw_uid))), None):
        return known.pw_uid, group_id(group) if group else known.pw_gid
    uid = int(name) if name.isdigit() else _free({each.pw_uid for each in users})
    login = f"user{uid}" if name.isdigit() else name
    gid = group_id(group or ("0" if name.isdigit() else name))  # engines give a bare number the root group
    _append("/etc/passwd", f"{login}:x:{uid}:{gid}::/home/{login}:/usr/sbin/nologin")
    _make_folder(Path("/home", login), uid, gid)
    return uid, gid


def install(script: str, name: str) -> None:
    program = Path("/opt/kiln/bin", name)
    program.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name(script).read_text()}")
    program.chmod(0o755)


def _free(taken: set[int]) -> int:
    return next(number for number in range(_FIRST_ID, 65534) if number not in taken)


def _append(path: str, line: str) -> None:
    with open(path, "a") as file:
        print(line, file=file)


def _make_folder(path: Path, uid: int, gid: int) -> None:
    if not path.exists():
        path.mkdir(parents=True)
        os.chown(path, uid, gid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--user", default="0")
    parser.add_argument("--workdir", type=Path, default="/")
    parser.add_argument("--server", action="store_true")
    parser.add_argument("--model", action="append", default=[], help="what a model has put in the working folder")
    options = parser.parse_args()
    new_workdir = [] if options.workdir.exists() else [options.workdir]
    with normalized_mtimes(*new_workdir, also=[Path("/etc"), Path("/home")]):
        _make_folder(options.workdir, *account(options.user))
        if options.model and set(os.listdir(options.workdir)) <= set(options.model):
            os.chown(options.workdir, *account(options.user))
        if options.server:
            install("init.py", "kiln-init")
            install("health.py", "kiln-health")
