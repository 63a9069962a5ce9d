"""Specs of the Container Device Interface, as far as they name devices."""

import msgspec

SPECS = [f"{folder}/*.{kind}" for folder in ("/etc/cdi", "/var/run/cdi") for kind in ("json", "yaml")]


class Device(msgspec.Struct):
    name: str | int


class Spec(msgspec.Struct):
    kind: str
    devices: list[Device]


def parse(text: str) -> Spec | None:
    """As for an engine, a broken spec names nothing."""
    try:
        return msgspec.yaml.decode(text.replace("\t", " "), type=Spec)  # JSON may be indented with tabs
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
