"""A home folder that any UID can write, also under a read-only root. Runs at start-up, so it imports only os."""

import os

from kiln_compat._activation import NotApplicable, Patch, is_forced

# Libraries make their own folders inside these, so each is a real folder and not a link.
_SHARED_FOLDERS = (".cache", ".config", ".local", ".local/share", ".local/state")
# Compilers' caches and SDKs' logs. A vendor's image may have them already, and they are written again at each start.
_REWRITTEN = (
    *(".cache/torch_extensions", ".cache/vllm", ".cache/flashinfer", ".triton", ".tilelang"),
    *(".cache/mate", ".cache/vllm-musa", ".cache/vllm_musa_jit", "ascend", "atc_data"),
)
_LARGE_BYTES = 2**20  # /tmp may be memory


def _provide_home() -> str:
    home = os.path.expanduser("~")  # stays "~" for a UID with neither HOME nor a passwd entry
    if _can_write(home):
        raise NotApplicable(f"{home} is writable")
    if not is_forced("writable_home") and _has_volume(home):
        raise NotApplicable(f"a volume was mounted for the caches in {home}")
    spare = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"kiln-home-{os.geteuid()}")
    if not _can_write(os.path.dirname(spare)):
        raise NotApplicable(f"{os.path.dirname(spare)} is not writable either")
    os.makedirs(spare, mode=0o700, exist_ok=True)
    if os.lstat(spare).st_uid != os.geteuid():
        raise NotApplicable(f"{spare} belongs to another user")
    for folder in ("", *_SHARED_FOLDERS):
        _link_entries(home, spare, folder)
    os.environ["HOME"] = spare
    return f"{home} is not writable, so HOME is {spare}, with links to what it holds"


def _can_write(folder: str) -> bool:
    """Or make: libraries create what is missing."""
    if not os.path.isabs(folder):
        return False
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def _has_volume(home: str) -> bool:
    """Whoever mounts a cache, even read-only, has arranged this home as it is."""
    if any(_can_write(os.path.join(home, folder)) for folder in _SHARED_FOLDERS):
        return True
    cache = os.fsencode(os.path.join(home, ".cache/"))
    try:
        with open("/proc/self/mounts", "rb") as mounts:
            return any((line.split()[1] + b"/").startswith(cache) for line in mounts)
    except OSError:
        return False


def _link_entries(home: str, spare: str, folder: str) -> None:
    """Models, settings and credentials stay where `~` finds them."""
    os.makedirs(os.path.join(spare, folder), exist_ok=True)
    source = os.path.join(home, folder)
    if os.path.isdir(source) and os.access(source, os.R_OK):
        for path in (os.path.join(folder, name) for name in os.listdir(source)):
            if path in _REWRITTEN and os.path.isdir(os.path.join(home, path)):
                _copy_once(os.path.join(home, path), os.path.join(spare, path))
            elif path not in _SHARED_FOLDERS:
                try:  # noqa: SIM105
                    os.symlink(os.path.join(home, path), os.path.join(spare, path))
                except FileExistsError:
                    pass


def _copy_once(source: str, target: str) -> None:
    if not os.path.lexists(target):
        from kiln_compat._copies import mirror

        mirror(source, target, link_from_bytes=_LARGE_BYTES)


PATCH = Patch("writable_home", _provide_home, after=())
