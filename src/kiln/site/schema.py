"""The keys of kiln.toml. docs/site.md describes them."""

from __future__ import annotations

from kiln.util.toml import Table

FORMAT = 1


class SiteFile(Table):
    format: int = FORMAT
    ca_bundle: str | None = None
    wheels: list[str] = []
    conda_forge: str | None = None
    insecure_registries: list[str] = []
    registry: str | None = None  # where `kiln push`, `pull` and `promote` go
    signing_key: str | None = None
    verify_key: str | None = None
    images: dict[str, str] = {}
    indexes: dict[str, str] = {}
    apt: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in (*self.images, *self.images.values(), *self.insecure_registries, self.registry or ""):
            if "://" in name or "@" in name:
                raise ValueError(
                    "registries are written host[:port][/path], with no scheme or password; "
                    "plain HTTP goes in insecure_registries, and passwords in `docker login`"
                )
