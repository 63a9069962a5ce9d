"""What one ELF file asks of the dynamic loader, and what it offers."""

import os
import struct
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_SYMBOL = struct.Struct("<IBBHQQ")  # Elf64_Sym
_WEAK = 2


@dataclass(eq=False)
class Binary:
    path: str
    machine: str
    needed: list[str] = field(default_factory=list)
    rpath: list[str] = field(default_factory=list)
    runpath: list[str] = field(default_factory=list)
    soname: str = ""
    versions_needed: dict[str, list[str]] = field(default_factory=dict)  # by library
    versions: set[str] = field(default_factory=set)
    defined: set[bytes] = field(default_factory=set)
    undefined: set[bytes] = field(default_factory=set)


class Damaged(Exception):
    """The file starts like an ELF file, but is none."""


@cache
def read(path: str) -> Binary | None:
    """Parse a file; None if it is not 64-bit little-endian ELF, as all our platforms' binaries are."""
    try:
        with open(path, "rb") as file:
            if file.read(6) != b"\x7fELF\x02\x01":
                return None
            return _parse(path, ELFFile(file))
    except (ELFError, struct.error, ValueError) as error:
        raise Damaged(str(error)) from error
    except OSError:
        return None


def _parse(path: str, elf: Any) -> Binary:
    binary = Binary(path, str(elf["e_machine"]))
    for section in elf.iter_sections():
        if section["sh_type"] == "SHT_DYNAMIC":
            _read_tags(binary, section)
        elif section["sh_type"] == "SHT_DYNSYM":
            _read_symbols(binary, section.data(), elf.get_section(section["sh_link"]).data())
        elif section["sh_type"] == "SHT_GNU_verneed":
            for library, versions in section.iter_versions():
                binary.versions_needed[library.name] = [v.name for v in versions if not v["vna_flags"] & _WEAK]
        elif section["sh_type"] == "SHT_GNU_verdef":
            binary.versions = {next(names).name for _, names in section.iter_versions()}
    return binary


def _read_tags(binary: Binary, section: Any) -> None:
    def folders(value: str) -> list[str]:
        origin = os.path.dirname(binary.path)
        expanded = value.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        return [folder for folder in expanded.split(":") if folder]

    for tag in section.iter_tags():
        if tag["d_tag"] == "DT_NEEDED":
            binary.needed.append(tag.needed)
        elif tag["d_tag"] == "DT_RPATH":
            binary.rpath = folders(tag.rpath)
        elif tag["d_tag"] == "DT_RUNPATH":
            binary.runpath = folders(tag.runpath)
        elif tag["d_tag"] == "DT_SONAME":
            binary.soname = tag.soname


def _read_symbols(binary: Binary, table: bytes, strings: bytes) -> None:
    # By hand, because pyelftools takes a hundred times as long, and torch has 100,000 of them.
    for offset, info, _, section_index, _, _ in _SYMBOL.iter_unpack(table):
        name = strings[offset : strings.index(0, offset)]
        if section_index:
            binary.defined.add(name)
        elif name and info >> 4 != _WEAK:
            binary.undefined.add(name)
