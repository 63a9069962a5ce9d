"""The platforms that kiln builds for, under the name that each tool has for them."""

import os
from typing import NamedTuple

from kiln.util.errors import BadInput, nearest


class Platform(NamedTuple):
    name: str  # as engines spell it
    arch: str  # as Debian does
    machine: str  # as wheels and uname do

    def __str__(self) -> str:
        return self.name

    @property
    def conda(self) -> str:
        return "linux-64" if self.arch == "amd64" else f"linux-{self.machine}"

    def markers(self, python: str) -> dict[str, str]:
        """What a requirement's marker sees in an image of this platform."""
        system = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        release = {"python_version": python, "python_full_version": f"{python}.0"}
        return {**system, **release, "platform_machine": self.machine, "extra": ""}


PLATFORMS = (Platform("linux/amd64", "amd64", "x86_64"), Platform("linux/arm64", "arm64", "aarch64"))


def parse(text: str) -> Platform:
    word = text.lower().removeprefix("linux/").removesuffix("/v8")
    for platform in PLATFORMS:
        if word in (platform.arch, platform.machine):
            return platform
    raise BadInput("platform.unknown", f"unknown platform `{text}`", nearest(text, map(str, PLATFORMS)))


def native() -> Platform:
    return parse(os.uname().machine)
