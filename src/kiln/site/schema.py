"""The keys of kiln.toml."""

from typing import Annotated

from kiln.util.toml import Table, key

FORMAT = 1


class SiteFile(Table):
    """Where a site gets packages and images, and where it sends them. Paths are relative to the file."""

    format: Annotated[int, key("The file's format.")] = FORMAT
    vendors: Annotated[list[str], key("Folders of more vendors, each as FOLDER/VENDOR/vendor.toml.")] = []
    ca_bundle: Annotated[str | None, key("PEM certificates to trust besides the host's.")] = None
    wheels: Annotated[list[str], key("Folders that are searched for a locked wheel before any index.")] = []
    conda_forge: Annotated[
        str | None, key("A mirror or folder of conda-forge, for helper programs and an added Python.")
    ] = None
    insecure_registries: Annotated[list[str], key("Registries to reach without verified TLS.")] = []
    registry: Annotated[str | None, key("host[:port][/path] for `kiln push`, `pull` and `promote`.")] = None
    signing_key: Annotated[str | None, key("The cosign key that signs what is pushed.")] = None
    verify_key: Annotated[str | None, key("The cosign public key that pulled images must be signed with.")] = None
    advisories: Annotated[str | None, key("A copy of OSV's export, as FOLDER/ECOSYSTEM/all.zip, for audits.")] = None
    advisories_days: Annotated[int, key("The age in days beyond which that copy is stale.")] = 14
    images: Annotated[dict[str, str], key("Image prefix to its mirror. The longest prefix wins.")] = {}
    indexes: Annotated[dict[str, str], key("Logical index to the URL of a simple index, or a folder of wheels.")] = {}
    sources: Annotated[dict[str, str], key("URL prefix of git and URL requirements, to its mirror.")] = {}
    apt: Annotated[dict[str, str], key("apt archive or snapshot service, by name or URL prefix, to its mirror.")] = {}

    def __post_init__(self) -> None:
        for name in (*self.images, *self.images.values(), *self.insecure_registries, self.registry or ""):
            if "://" in name or "@" in name:
                raise ValueError(
                    "registries are written host[:port][/path], with no scheme or password; "
                    "plain HTTP goes in insecure_registries, and passwords in `docker login`"
                )
