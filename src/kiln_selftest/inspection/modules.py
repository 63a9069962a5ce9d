"""The modules that a package offers, as its installed files tell."""

import os
import re
from collections.abc import Iterator
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path

from kiln_selftest.inspection import installed
from kiln_selftest.inspection.installed import Package

Parts = tuple[str, ...]

# What wheels ship by mistake, beside the modules that they mean to.
_STRAY = re.compile(
    r"(unit_?|integration_?)?tests?|testing|tests?_\w+|\w+_tests?|conftest|docs?|docs?_\w+|examples?|samples?|demos?"
    r"|tutorials?|notebooks?|bench(marks?)?|scripts?|tools|ci|build|build_\w+|dist|setup|setup_\w+|\w+_setup|versioneer"
    r"|noxfile|tasks|third_?party|sitecustomize|usercustomize|__\w+|\w+__mypyc"
)
_OLD_NAMESPACE = re.compile(rb"\b(extend_path|declare_namespace)\b")
_LONGEST_NAMESPACE_FILE = 1500


@cache
def of(package: Package) -> list[str]:
    """Its outermost packages and modules, found below any namespace packages. Private ones only if that is all."""
    files = dict(_module_files(package))
    packages = {parts[:-1] for parts, path in files.items() if parts[-1] == "__init__" and not _opens_namespace(path)}
    outermost = {next((parts[:n] for n in range(1, len(parts)) if parts[:n] in packages), parts) for parts in files}
    found = [
        parts for parts in outermost if all(not _STRAY.fullmatch(part) or is_named_for(package, part) for part in parts)
    ]
    # Beside a real package, a folder with no __init__.py is most often data that happens to hold a script.
    proper = [parts for parts in found if parts in packages or len(parts) == 1 or is_named_for(package, parts[0])]
    public = [parts for parts in proper or found if not any(part.startswith("_") for part in parts)]
    return sorted(".".join(parts) for parts in public or proper or found)


def is_named_for(package: Package, module: str) -> bool:
    return _bare(package.name) == _bare(module)


def is_stray(module: str) -> bool:
    return bool(_STRAY.fullmatch(module.partition(".")[0]))


def resembles(requirement: str, module: str) -> bool:
    """Whether a package that is not installed, and so cannot be asked, probably holds the module."""
    name, top = _bare(requirement), _bare(module.partition(".")[0])
    return name == top or (min(len(name), len(top)) > 2 and (name in top or top in name))


def provider_of(module: str) -> Package | None:
    """The installed package within whose modules this name lies."""
    providers = (each for each in installed.packages().values() for own in of(each) if is_within(module, own))
    return next(providers, None)


def is_within(module: str, outer: str) -> bool:
    return f"{module}.".startswith(f"{outer}.")


def _bare(name: str) -> str:
    return re.sub(r"^(python|py)(?=.)|(?<=.)(python|py)$", "", re.sub(r"[\W_]", "", name.lower()))


def _module_files(package: Package) -> Iterator[tuple[Parts, str]]:
    """Each file that can be imported, by the parts of its name."""
    recorded = [file.path for file in package.files]
    roots = [folder for path in recorded if path.endswith(".pth") for folder in _folders_added_by(path)]
    # An editable install, or one with no RECORD, records no module.
    for root in roots:
        if not any(path.startswith(f"{root}/") for path in recorded):
            recorded += map(str, (*Path(root).glob("*.py"), *Path(root).glob("*/__init__.py")))
    found = False
    for path in recorded:
        root = next((root for root in roots if path.startswith(f"{root}/")), package.site)
        if path.startswith(f"{root}/") and (parts := _parts_of(path[len(root) + 1 :])):
            found = found or not parts[0].startswith("__editable__")
            yield parts, path
    if not found and (not recorded or any("__editable__" in path for path in recorded)):
        yield from (((name,), "") for name in (package.distribution.read_text("top_level.txt") or "").split())


def _parts_of(relative_path: str) -> Parts | None:
    *folders, file = relative_path.split("/")
    stem, dot, suffix = file.partition(".")
    is_module = dot + suffix in all_suffixes() and not (suffix == "so" and stem.startswith("lib"))
    return (*folders, stem) if is_module and all(map(str.isidentifier, (*folders, stem))) else None


def _folders_added_by(pth_file: str) -> list[str]:
    site = os.path.dirname(pth_file)
    lines = Path(pth_file).read_text(errors="replace").splitlines() if os.access(pth_file, os.R_OK) else []
    folders = (os.path.normpath(os.path.join(site, line.strip())) for line in lines)
    return [folder for folder in folders if folder != site and os.path.isdir(folder)]


def _opens_namespace(init_file: str) -> bool:
    """As `backports` does, with a few lines that let other packages add to it."""
    is_short = os.access(init_file, os.R_OK) and os.path.getsize(init_file) < _LONGEST_NAMESPACE_FILE
    text = Path(init_file).read_bytes() if is_short else b""
    return bool(_OLD_NAMESPACE.search(text)) and not re.search(rb"^\s*from (?!pkg)", text, re.MULTILINE)
