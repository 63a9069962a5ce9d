"""A loopback mirror of the Debian archive that this host uses."""

import requests

from kiln.site import apt
from kiln.site.config import Site
from support.index import Index


class DebianMirror(Index):
    """Serves /debian/ and /debian-security/. `edit` may change a file on its way."""

    edit = staticmethod(lambda path, body: body)

    def content(self, path):
        name, _, rest = path.lstrip("/").partition("/")
        response = requests.get(f"{apt.archive(Site(), name)}/{rest}", timeout=120)
        return self.edit(path, response.content) if response.ok else None

    def settings(self, login=""):
        """The [apt] table of a kiln.toml that uses this mirror."""
        origin = self.url.removesuffix("/simple").replace("://", f"://{login}@" if login else "://")
        return f'[apt]\ndebian = "{origin}/debian"\ndebian-security = "{origin}/debian-security"\n'
