"""Wheels, libraries and apt packages for the rehearsals: the real ones where a public index has them."""

import fcntl
import hashlib
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from kiln.util.files import tree
from support import toys
from support.runner import CACHE, CHECKOUT

STANDINS = Path(__file__).parent / "standins"
MUSA_SDK = CHECKOUT / "tests/compat/standins/sdk"
SYSTEM_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
_MKL = ("libmkl_intel_lp64.so.2", "libmkl_gnu_thread.so.2", "libmkl_core.so.2")


def cached(name, make):
    """A folder that `make` fills once, kept from run to run."""
    folder = CACHE / "vendors" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.mutex", "w") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                Path(scratch, "made").mkdir()
                make(Path(scratch, "made"))
                Path(scratch, "made").rename(folder)
    return folder


def context(folder, standin):
    return Path(shutil.copytree(STANDINS / standin, folder, ignore=shutil.ignore_patterns("site")))


def public_wheel(requirement, machine=None, python="3.11"):
    """The real wheel, for Debian's Python and for this machine, unless others are named."""

    def download(folder):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        pip += [f"--platform=manylinux_2_28_{machine}"] if machine else []
        subprocess.run([*pip, f"--python-version={python}", "--dest", folder, requirement], check=True)

    return next(cached("-".join(filter(None, [requirement, machine, python])), download).glob("*.whl"))


def library(path, source="", needs=()):
    """Compile a shared library whose soname is its file name, less any version after the first number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soname = re.match(r".*?\.so(\.\d+)?", path.name)[0]
    command = ["cc", "-shared", "-fPIC", "-w", f"-Wl,-soname,{soname},--no-as-needed", "-o", path, *needs, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def musa_driver(folder, version):
    source = f'const char *driver_version(void) {{ return "{version}"; }}'
    return library(folder / f"libmusa.so.{version}", source).read_bytes()


def musa_sdk(folder):
    """What the base has under /usr/local/musa."""
    shutil.copytree(MUSA_SDK, folder)
    (folder / "lib").mkdir(exist_ok=True)
    compiler = ["c++", "-O1", "-shared", "-fPIC", "-Iinclude", "-Wl,-soname,libmusart.so"]
    subprocess.run([*compiler, "runtime.cpp", "-o", "lib/libmusart.so"], cwd=folder, check=True)


def torch_musa(folder, scratch, version, *, needs_mkl=True):
    needs = [library(scratch / name) for name in ("libmusart.so", "libmusa.so.1", *(_MKL if needs_mkl else ()))]
    source = "int aoti_torch_get_current_musa_stream(int device, void **stream) { *stream = 0; return 0; }"
    files = {
        **_site_files("musa", "torch_musa"),
        "torch_musa/lib/libmusa_python.so": library(scratch / "libmusa_python.so", source, needs).read_bytes(),
        f"torch_musa-{version}.dist-info/entry_points.txt": "[torch.backends]\ntorch_musa = torch_musa:_autoload\n",
    }
    return toys.wheel(folder, "torch_musa", version, files, requires=["torch"])


def musa_triton(version, python):
    """Upstream's Triton, under upstream's name and version, with `mtgpu` as its only backend."""
    backend = _site_files("musa", "triton")

    def pack(folder):
        with zipfile.ZipFile(public_wheel(f"triton=={version}", python=python)) as upstream:
            kept = filter(re.compile(r"triton/(?!backends/\w+/).*(\.py|/libtriton\.so)").fullmatch, upstream.namelist())
            files = {name: upstream.read(name) for name in kept} | backend
        files[f"triton-{version}.dist-info/entry_points.txt"] = "[triton.backends]\nmtgpu = triton.backends.mtgpu\n"
        # Most of the library is debugging symbols, which every step would hash and copy.
        stripped = toys.write(folder / "libtriton.so", files["triton/_C/libtriton.so"])
        subprocess.run(["strip", stripped], check=True)
        toys.wheel(folder, "triton", version, files | {"triton/_C/libtriton.so": stripped.read_bytes()})
        stripped.unlink()

    key = hashlib.sha256(repr(sorted(backend.items())).encode()).hexdigest()[:8]
    return next(cached(f"triton-{version}-python{python}-{key}", pack).glob("*.whl"))


def triton_ascend(folder, version):
    """Like the real one from 3.2.1 on, it requires upstream's Triton and overwrites files of it."""
    files = {
        **_site_files("cann", "triton"),
        "triton/tools/__init__.py": "# triton-ascend's copy\n",
        f"triton_ascend-{version}.dist-info/entry_points.txt": "[triton.backends]\nascend = triton.backends.ascend\n",
    }
    return toys.wheel(folder, "triton-ascend", version, files, requires=[f"triton=={version}"])


def _site_files(standin, package):
    return {
        f"{package}/{name}": path.read_bytes() for name, path in tree(STANDINS / standin / "site" / package).items()
    }


def cann_source(torch_npu, torch):
    def make(folder):
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            plugin, core = (_unpack_libraries(wheel, scratch) for wheel in (torch_npu, torch))
            (folder / "ascendcl.c").write_text(failing_functions(plugin, core))

    return cached(f"cann-source-for-{torch_npu.stem}", make) / "ascendcl.c"


def failing_functions(plugin, core):
    """C that defines what the real torch_npu's libraries take from CANN. Every function reports an error."""
    wanted = _symbols(plugin, "U") - _symbols(plugin + core, "[^Uw]")
    texts = {"aclrtGetSocName": "Ascend910B1", "aclGetRecentErrMsg": "CANN is a stand-in"}
    return "".join(
        f'const char *{name}(void) {{ return "{texts[name]}"; }}\n'
        if name in texts
        else f"long {name}(void) {{ return 1; }}\n"
        for name in sorted(wanted | set(texts))
        if not re.match(r"_?Py|pthread_|.*@", name)
    )


def _unpack_libraries(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        return [archive.extract(name, folder) for name in archive.namelist() if name.endswith(".so")]


def _symbols(libraries, kinds):
    listing = subprocess.run(["nm", "--dynamic", *libraries], capture_output=True, text=True, check=True).stdout
    return set(re.findall(rf"^.{{16}} {kinds} (\S+)$", listing, re.MULTILINE))


def apt_archive(folder, packages):
    """A flat archive, which lists SHA512 as Ubuntu's does. `packages` maps name=version to the package's files."""
    entries = []
    for package, files in packages.items():
        name, _, version = package.partition("=")
        control = f"Package: {name}\nVersion: {version or 1}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
        members = {
            "debian-binary": b"2.0\n",
            "control.tar": _tar({"control": control.encode()}),
            "data.tar": _tar(files),
        }
        header = "{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n"
        deb = b"!<arch>\n" + b"".join(
            header.format(member, 0, 0, 0, 100644, len(data)).encode() + data for member, data in members.items()
        )
        toys.write(folder / (file := f"{name}_{version or 1}.deb"), deb)
        hashes = f"SHA256: {hashlib.sha256(deb).hexdigest()}\nSHA512: {hashlib.sha512(deb).hexdigest()}\n"
        entries.append(f"{control}Filename: {file}\nSize: {len(deb)}\n{hashes}")
    toys.write(folder / "Packages", "\n".join(entries))


def _tar(files):
    """Bytes make a file, and text a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"./{path.lstrip('/')}")
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
