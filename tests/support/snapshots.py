"""A loopback mirror of the services that keep what Debian's and Ubuntu's archives have dropped.

The dated paths are those of apt's Acquire::Snapshots::URI. Debian's look-up by name is the one that devscripts'
debsnap and debrebuild use, and Launchpad's is the download link on each package's page.
"""

import hashlib
import json
import re

from support.index import Index

NAMES = ("debian-snapshot", "ubuntu-snapshot", "launchpad")


class Snapshots(Index):
    """Keeps every deb under its folder, by its file name. `dated` and `by_name` switch off one way to ask."""

    dated = by_name = True

    def content(self, path):
        debs = {deb.name: deb.read_bytes() for deb in self.folder.rglob("*.deb")}
        sha1s = {hashlib.sha1(data).hexdigest(): name for name, data in debs.items()}
        if re.fullmatch(r"/(debian-snapshot/archive/debian(-security)?|ubuntu-snapshot/ubuntu)/\d{8}T\d{6}Z/.+", path):
            return debs.get(path.rpartition("/")[2]) if self.dated else None
        if not self.by_name:
            return None
        if asked := re.fullmatch(r"/debian-snapshot/mr/binary/(.+)/(?:\d+:)?(.+)/binfiles", path):
            found = {
                sha1: [{"name": name}] for sha1, name in sha1s.items() if name.startswith("_".join(asked.groups()))
            }
            return json.dumps({"fileinfo": found}).encode() if found else None
        if path.startswith("/debian-snapshot/file/"):
            return debs.get(sha1s.get(path.rpartition("/")[2]))
        return debs.get(path.removeprefix("/launchpad/ubuntu/+archive/primary/+files/"))

    @property
    def mirrors(self):
        """Its keys for the [apt] table of a kiln.toml."""
        return {name: f"http://{self.address}/{name}" for name in NAMES}
