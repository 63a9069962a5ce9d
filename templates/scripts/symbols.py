"""Drops the symbol table that only a debugger reads, with no binutils. What the loader reads stays byte for byte."""

import struct
from pathlib import Path

_ELF64_LITTLE = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<IIQQQQIIQQ")  # name, type, flags, address, offset, size, link, info, alignment, entry size
_SYMTAB = 2


def strip(path: Path) -> bool:
    """Only where the table is last, with its strings and the sections' names. patchelf adds more after it."""
    with path.open("r+b") as file:
        if not (header := file.read(64)).startswith(_ELF64_LITTLE):
            return False
        (table,), (count, names_at) = struct.unpack_from("<Q", header, 40), struct.unpack_from("<HH", header, 60)
        file.seek(table)
        sections = [list(each) for each in _SECTION.iter_unpack(file.read(count * _SECTION.size))]
        if count < 4 or names_at != count - 1 or sections[-3][1] != _SYMTAB or file.read(1):
            return False
        *kept, (_, _, _, _, cut, *_), _, names = sections
        if any(offset > cut for _, _, _, _, offset, *_ in kept):
            return False
        file.seek(names[4])
        text, names[4] = file.read(names[5]), cut
        file.seek(cut)
        table = cut + file.write(text + bytes(-(cut + len(text)) % 8))
        file.write(b"".join(_SECTION.pack(*each) for each in (*kept, names)))
        file.truncate()
        file.seek(40)
        file.write(struct.pack("<Q", table) + header[48:60] + struct.pack("<HH", len(kept) + 1, len(kept)))
    return True
