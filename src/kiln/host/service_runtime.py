"""How a service runs. The self-test, `kiln run`, Compose and the Deployment all take it from here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.stack.service import Serve
from kiln.util.errors import BadInput

ALL_ADDRESSES = "0.0.0.0"
TMP = "/tmp"  # writable, and empty at each start, whatever the image has there
TMPFS_OPTIONS = "exec,mode=1777"  # Inductor loads what it compiles there
# A pod's name resolves to an address that is not 127.0.0.1. With no network, another of loopback's stands for it.
HOST_NAME, HOST_ADDRESS = "kiln-service", "127.0.0.2"


class Account(NamedTuple):
    uid: int
    gid: int


@dataclass(frozen=True)
class ServiceRuntime:
    server: Serve  # its port, root, stop signal, grace and limits
    account: Account

    @property
    def drops_capabilities(self) -> bool:
        """Root keeps them, since it opens a driver's device nodes by them."""
        return self.account.uid != 0

    @property
    def sysctls(self) -> dict[str, str]:
        """Docker lets any user listen on a low port. Podman and containerd 1 do not."""
        is_low = self.drops_capabilities and self.server.port < 1024
        return {"net.ipv4.ip_unprivileged_port_start": str(self.server.port)} if is_low else {}

    def confined(self, host_config: Mapping[str, Any], engine_kind: str = "docker") -> dict[str, Any]:
        """`host_config` with the service's confinement added. The docker SDK's names are Compose's too."""
        has_own_tmp = any(bind.split(":")[1].rstrip("/") == TMP for bind in host_config.get("binds", []))
        empty = "" if engine_kind == "docker" else ",notmpcopyup"  # Podman would fill it from the image
        settings = {
            "read_only": self.server.read_only,
            "tmpfs": {} if has_own_tmp else {TMP: TMPFS_OPTIONS + empty},
            "security_opt": ["no-new-privileges"],
            "cap_drop": ["ALL"] if self.drops_capabilities else [],
            "sysctls": self.sysctls,
        }
        return {**host_config, **{key: value for key, value in settings.items() if value}}

    @property
    def limits(self) -> dict[str, int]:
        """Likewise. A pod has no swap."""
        cpus, memory = round((self.server.cpus or 0) * 1e9), self.server.memory_bytes
        settings = {"nano_cpus": cpus, "mem_limit": memory, "memswap_limit": memory}
        return {key: value for key, value in settings.items() if value}


def account_of(engine: Engine, image: Image, name: str) -> Account:
    """Its USER in numbers, as an engine looks it up. Kubernetes cannot tell from a name that it is not root."""

    def row(file: str, word: str) -> list[str]:
        text = (container.read_file(engine, image, file) or b"").decode(errors="replace")
        rows = (line.split(":") for line in text.splitlines() if re.match(r"[^:]*:[^:]*:\d+:", line))
        if found := next((row for row in rows if word in (row[0], row[2])), None):
            return found
        if word.isdigit():
            return ["", "", word, "0"]
        raise BadInput("image.user", f"{name} runs as `{word}`, which its {file} lacks", "Give its USER as a number.")

    user, _, group = (image.config.get("User") or "").partition(":")
    uid, gid = ("0", "0") if user in ("", "root") else row("/etc/passwd", user)[2:4]
    return Account(int(uid), int(row("/etc/group", group)[2] if group else gid))
