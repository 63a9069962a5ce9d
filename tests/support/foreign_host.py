"""A host that is not the developer's: a mount namespace with Ubuntu's files in /etc, and a user who is not root.

Its Python is conda-forge's. Its PATH has no compiler, git, Docker client, GnuPG or tool of Debian's.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from kiln.site import tools
from kiln.site.config import Site
from support import dockerd, toys
from support.runner import CACHE, Kiln

UID = 4321
_ABSENT = re.compile(r"apt|dpkg|docker|podman|runc|gpg|git|python|pip|zstd|cmake|ninja|(.*-)?(gcc|g\+\+|cc|c\+\+)\b")
# What the site's network needs, and nothing else of the developer's.
_INHERITED = re.compile(r"PIP_|UV_|SSL_CERT_|.*_CA_BUNDLE|.*_proxy", re.IGNORECASE)
# As Ubuntu 24.04 has them, less what nothing reads.
_ETC = {
    "os-release": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\nVERSION_CODENAME=noble\n',
    "apt/sources.list.d/ubuntu.sources": "Types: deb\nURIs: http://archive.ubuntu.com/ubuntu/\nSuites: noble\n",
    "passwd": f"root:x:0:0::/root:/bin/sh\nvisitor:x:{UID}:{UID}::{{home}}:/bin/sh\n",
    "subuid": "visitor:100000:65536\n",
    "subgid": "visitor:100000:65536\n",
}


class ForeignHost:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        for name, text in _ETC.items():
            toys.write(folder / "etc" / name, text.format(home=self.home))
        for name in ("bin", "python", "home"):
            (folder / name).mkdir()
        for name in {*os.listdir("/usr/bin"), "newuidmap", "newgidmap"}:
            if not _ABSENT.match(name):
                (folder / "bin" / name).symlink_to(f"/usr/bin/{name}")
        if (pip_settings := Path.home() / ".config/pip").exists():
            shutil.copytree(pip_settings, self.home / ".config/pip")

    def shell(self, python, cwd, docker_host=None):
        """Runs the user's commands. With `docker_host` they are in its socket's group; else there is no engine."""
        subprocess.run(["chown", "-R", "--from=0", f"{UID}:{UID}", self.home], check=True)
        mounts = [["--bind", file, f"/etc/{file.name}"] for file in (self.folder / "etc").iterdir()]
        mounts.append(["--bind", _python(python), self.folder / "python"])
        env = {name: value for name, value in os.environ.items() if _INHERITED.match(name)}
        env |= {"HOME": str(self.home), "PATH": f"{self.folder}/bin:{self.folder}/python/bin", "KILN_BASE": "bootstrap"}
        if docker_host:
            socket = Path(docker_host.removeprefix("unix://"))
            mounts.append(["--bind", socket, toys.write(self.folder / "docker.sock", "")])
            env["DOCKER_HOST"], groups = f"unix://{self.folder}/docker.sock", f"--groups={socket.stat().st_gid}"
        else:
            uidmap = dockerd.unpacked("uidmap", "libsubid4")
            mounts.append(["-t", "overlay", "-o", f"lowerdir={uidmap}/usr:/usr", "overlay", "/usr"])
            env["KILN_ENGINE"], groups = "embedded", "--clear-groups"  # the developer's Docker is not this user's
        script = "".join(f"mount {shlex.join(map(str, words))}\n" for words in mounts)
        script += f'exec setpriv --reuid={UID} --regid={UID} {groups} "$@"'
        return Kiln(env, cwd, ("unshare", "--mount", "sh", "-ec", script, "sh"))


@contextmanager
def made():
    folder = Path(tempfile.mkdtemp(prefix="kiln-host-", dir="/tmp"))  # pytest's own folders are closed to others
    try:
        folder.chmod(0o755)
        yield ForeignHost(folder)
    finally:
        dockerd.remove_tree(folder)


def _python(version):
    with (
        mock.patch.dict(os.environ, KILN_HOME=str(CACHE / "helpers")),
        mock.patch.dict(tools.PACKAGES, python=(f"python={version}",)),
    ):
        return tools.private_prefix("python", Site())
