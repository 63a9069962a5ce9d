"""Folders that stand in for the root of a host with cards. Their tools print the layouts seen in public bug reports."""

import json
import os
import shlex
import stat
from pathlib import Path

from support.toys import write

LIBRARIES = "usr/lib/x86_64-linux-gnu"
AVX2_ONLY = "fpu sse4_2 avx avx2 fma"
_ASCEND_PCI = {"910B": "d802", "310P": "d500", "Ascend910": "d803", "Ascend950": "d806"}


def tool(root, path, script):
    write(root / path, f"#!/bin/sh\n{script}\n").chmod(0o755)


def printing(text):
    return f"printf '%s\\n' {shlex.quote(text)}"


def runtime(root, name):
    write(root / "etc/docker/daemon.json", json.dumps({"runtimes": {name: {"path": f"{name}-runtime"}}}))
    return root


def plain(folder, flags=AVX2_ONLY):
    root = Path(folder, "root")
    write(root / "proc/cpuinfo", f"processor\t: 0\nflags\t\t: {flags}\n")
    write(root / "etc/group", "root:x:0:\nvideo:x:44:\nrender:x:109:\nHwHiAiUser:x:1001:\n")
    pci(root, 0, "8086", "1237", "060000")
    return root


def pci(root, slot, vendor, device, kind):
    for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
        write(root / f"sys/bus/pci/devices/0000:{slot:02x}:00.0/{name}", f"0x{value}\n")


def _touch(root, *paths):
    for path in paths:
        write(root / path, "")


def nvidia(folder, driver="580.82.07", *, name="NVIDIA H100 80GB HBM3", capability="9.0", used=(0, 0), minors=None):
    root, rows = plain(folder), []
    for index, minor in enumerate(minors or range(len(used))):
        pci(root, index + 1, "10de", "2330", "030200")
        _touch(root, f"dev/nvidia{minor}")
        facts = f"Model: \t\t {name}\nGPU UUID: \t GPU-{index}f\nBus Type: \t PCIe\nDevice Minor: \t {minor}\n"
        write(root / f"proc/driver/nvidia/gpus/0000:{index + 1:02x}:00.0/information", facts)
        rows.append(f"{index}, GPU-{index}f, {capability}, {used[index]}, {driver}, {name}")
    banner = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {driver}  Release Build\n"
    write(root / "proc/driver/nvidia/version", banner)
    _touch(root, "dev/nvidiactl", "dev/nvidia-uvm", f"{LIBRARIES}/libcuda.so.1", f"{LIBRARIES}/libnvidia-ml.so.1")
    tool(root, "usr/bin/nvidia-smi", printing("\n".join(rows)))
    return root


def musa(folder, driver="5.2.0-server", *, name="MTT S5000", used=(0, 4), node="mtgpu.{}", processes=(), lib=LIBRARIES):
    """`processes` are pairs of a card and a command. Driver 3.3.N has libmusa 4.3.N, and no libmusa.so.1."""
    root, rule = plain(folder), "-" * 69
    rows = [rule, f"    mthreads-gmi:2.3.2           Driver Version:{driver}", rule]
    rows += [
        "ID   Name           |PCIe                |%GPU  Mem",
        "     Device Type    |Pcie Lane Width     |Temp  MPC Capable",
    ]
    for index, mib in enumerate(used):
        pci(root, index + 1, "1ed5", "0400" if name in ("MTT S5000", "X10000") else "ffff", "030200")
        _touch(root, f"dev/{node.format(index)}", f"dev/dri/renderD{128 + index}")
        rows.append(f"{index}    {name}      |00000000:0{index + 1}:00.0    |0%    {mib}MiB(81920MiB)")
        rows.append("     Physical       |16x(16x)            |43C   YES")
    rows += [rule, "Processes:", "ID   PID       Process name                         GPU Memory", f"+{rule}+"]
    rows += [f"{card}    4242      {command}      111MiB" for card, command in processes] or [
        "   No running processes found"
    ]
    release = driver.partition("-")[0]
    version, soname = (f"4{release[1:]}", 4) if release.startswith("3.3.") else (release, 1)
    _library(root / lib, "libmusa.so", version, soname)
    _library(root / lib, "libdrm_mtgpu.so", "1.0.0", 1)
    tool(root, "usr/bin/mthreads-gmi", printing("\n".join([*rows, rule])))
    return root


def _library(folder, name, version, soname):
    write(folder / f"{name}.{version}", f"the host's {name}.{version}\n")
    (folder / f"{name}.{soname}").unlink(missing_ok=True)
    (folder / f"{name}.{soname}").symlink_to(f"{name}.{version}")


def ascend(folder, driver="25.5.0", *, chip="910B3", numbers=(0, 1), busy=(), used=None, command="python"):
    """`chip` is as npu-smi spells it: 910B3, 910B4-1, 310P3, Ascend910 (an A3), Ascend950PR or Ascend950DT."""
    root, rows, processes = plain(folder), [f"| npu-smi {driver}      Version: {driver} |"], []
    rows += ["| NPU   Name    | Health  | Power(W)  Temp(C) |", "| Chip          | Bus-Id  | AICore(%) HBM-Usage(MB) |"]
    is_950 = chip.startswith("Ascend950")
    family = next((each for each in _ASCEND_PCI if chip.startswith(each)), None)
    for number in numbers:
        pci(root, number + 1, "19e5", _ASCEND_PCI.get(family, "d8ff"), "120000")
        _touch(root, f"dev/davinci{number}")
        if is_950:
            first, second, owner = f"{number}      | {chip}", "       |        ", f"{number}   "
        elif family in ("310P", "Ascend910"):  # two chips on a board
            board, die = divmod(number, 2)
            first, second, owner = f"{board}     {chip}", f"{die}     {number}", f"{board}       {die}"
        else:
            first, second, owner = f"{number}     {chip}", "0          ", f"{number}       0"
        memory = f"0  0 / 0  {(used or {}).get(number, 5249 if is_950 else 3379):<5}/ 65536"
        rows += [
            f"| {first}   | OK   | 97.5   41    0  / 0 |",
            f"| {second}   | 0000:C1:00.0  | {memory} |",
            "+====+====+",
        ]
        processes += [f"| {owner}     | 48988    | {command}   | 13330 |"] * (number in busy)
    rows += ["| NPU     Chip   | Process id    | Process name | Process memory(MB) |", *processes]
    tool(root, "usr/local/bin/npu-smi", printing("\n".join(rows)))
    write(root / "usr/local/Ascend/driver/version.info", f"Version={driver}\nascendhal_version=7.35.23\n")
    _touch(root, "dev/davinci_manager", "dev/hisi_hdc", "etc/ascend_install.info", *["dev/devmm_svm"] * (not is_950))
    _touch(root, "usr/local/Ascend/driver/lib64/driver/libascend_hal.so", "usr/local/dcmi/libdcmi.so")
    if chip == "Ascend950DT":
        _touch(
            root, "dev/ummu/tid", "dev/uburma/udma0", "etc/hccl_rootinfo.json", "lib/route.conf", "etc/hixlep/0.json"
        )
        _touch(root, *(f"usr/lib64/{name}" for name in ("libummu.so.1", "liburma.so.0", "libnl-3.so.200", "urma/a.so")))
    return root


def with_device_nodes(root, gid, mode=0o660):
    """Turns the files under /dev into real nodes of that group, which are /dev/null by another name. Needs root."""
    for path in [path for path in (root / "dev").rglob("*") if not path.is_dir()]:
        path.unlink()
        os.mknod(path, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        os.chown(path, 0, gid)
        path.chmod(mode)
    return root
