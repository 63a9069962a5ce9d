import io
import tarfile

import pytest

from kiln.util import archives
from kiln.util.errors import BadInput


def unpacked(folder, files, links):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name, target in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            tar.addfile(member)
        for name in files:
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    return archives.unpack(folder / "a.tar", folder / "out")


def test_links_inside_an_archive_are_kept_as_the_build_keeps_them(tmp_path):
    links = {"top/lib/VERSION": "../VERSION", "top/absolute": str(tmp_path), "top/outside": "../../a.tar"}
    top = unpacked(tmp_path, ["top/VERSION"], links)
    assert {path.name for path in top.iterdir()} == {"VERSION", "lib"}
    assert (top / "lib/VERSION").samefile(top / "VERSION")


def test_a_member_that_leaves_the_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="outside the destination"):
        unpacked(tmp_path, ["../escaped"], {})
    assert not (tmp_path / "escaped").exists()
