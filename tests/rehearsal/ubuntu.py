"""Debian made to differ from Debian as Ubuntu 22.04 does, with Ubuntu's archive and a vendor's beside it."""

import shutil
import tempfile
from pathlib import Path

from kiln.base import bootstrap
from kiln.engine import container
from kiln.stack.load import load
from kiln.util.digests import fingerprint
from kiln.util.files import tree
from rehearsal import conda_forge, parts
from support import toys
from support.engines import build_image, engine_of

UPDATED = "linux-libc-dev"  # it comes with g++, and changes with each kernel
# What Ubuntu has and Debian 12 lacks, with what each then depends on.
_NOT_IN_DEBIAN = {"python3": "", "python3-dev": "python3", "libjpeg-turbo8": "libjpeg62-turbo"}


def debian(kiln):
    stack = load("cpu")
    with engine_of(kiln) as engine:
        debs = bootstrap.lock(stack.base.bootstrap, stack.platform, engine.site)
        image = bootstrap.make(stack.base.bootstrap.suite, stack.platform, engine, debs)
        engine.tag(image.id, tag := "localhost/kiln-stand-in:debian")
        return tag, image


def archives(kiln):
    """A folder with the archives `ubuntu` and `ubuntu2204`, and their keys, for the shipped stacks."""
    (tag, image), musa = debian(kiln), load("musa").base
    wanted = sorted({*musa.apt, *load("ascend").base.apt, "libjpeg62-turbo"} - {*_NOT_IN_DEBIAN, *musa.sdk_apt})

    def make(folder):
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            context = parts.context(Path(scratch, "context"), "archives")
            _ubuntus_own(context / "ubuntu")
            _musas_own(context / "ubuntu2204", musa.sdk_apt, Path(scratch))
            arguments = {"OS": tag, "PACKAGES": " ".join(wanted), "UPDATED": UPDATED}
            built = build_image(kiln, context, "localhost/kiln-stand-in:archives", network=True, **arguments)
        with engine_of(kiln) as engine:
            container.copy_out(engine, built, "/archives", folder)

    recipe = {**tree(parts.STANDINS / "archives"), "ubuntu.py": Path(__file__)}
    return parts.cached(f"apt-{fingerprint(recipe, *image.layers, *wanted, *musa.sdk_apt)[:12]}", make) / "archives"


def image(kiln, folder, *packages):
    """The tag of Ubuntu's own image, with these packages installed."""
    context, served = parts.context(folder, "ubuntu"), archives(kiln)
    shutil.copytree(served, context / "archives", ignore=None if packages else shutil.ignore_patterns("pool"))
    build_image(
        kiln, context, tag := f"localhost/kiln-stand-in:{folder.name}", OS=debian(kiln)[0], PACKAGES=" ".join(packages)
    )
    return tag


def _package(folder, name, version, depends=""):
    """The tree of a deb, for its files to be added to."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: none\nDescription: a stand-in\n"
    toys.write(folder / name / "DEBIAN/control", control + f"Depends: {depends}\n" * bool(depends))
    return folder / name


def _ubuntus_own(folder):
    trees = {name: _package(folder, name, "1ubuntu1", depends) for name, depends in _NOT_IN_DEBIAN.items()}
    shutil.copytree(conda_forge.python("3.10", "/usr"), trees["python3"] / "usr", symlinks=True)
    (trees["python3-dev"] / "usr").mkdir()
    (trees["python3"] / "usr/include").rename(trees["python3-dev"] / "usr/include")


def _musas_own(folder, pinned, scratch):
    """Empty, but for the driver's library. That archive serves several SDKs, so each has a later version too."""
    for name, _, version in (line.partition("=") for line in pinned):
        _package(folder, name, version)
        _package(folder / "later", name, "99").rename(folder / f"{name}-later")
    (folder / "later").rmdir()
    libraries = folder / "libmthreads-compute" / parts.SYSTEM_LIBRARIES.lstrip("/")
    toys.write(libraries / "libmusa.so.1.5.2", parts.musa_driver(scratch, "1.5.2"))
    for link in ("libmusa.so.1", "libmusa.so"):
        (libraries / link).symlink_to("libmusa.so.1.5.2")
