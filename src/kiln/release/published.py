"""An image in a registry, and what its evidence there really shows. A tag's name is never taken on trust."""

import json
from dataclasses import dataclass
from typing import Any

from kiln.formats import reports, verdicts
from kiln.formats.names import Names
from kiln.formats.reports import Report
from kiln.registry import cosign
from kiln.registry.errors import Denied
from kiln.registry.manifests import CONFIG_OF, Descriptor, Manifest
from kiln.registry.oras import Repository
from kiln.release import attestations
from kiln.util import platforms
from kiln.util.errors import BadInput, Refused
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Published:
    """One platform's image."""

    repository: Repository
    manifest: Manifest
    config: dict[str, Any]

    @property
    def reference(self) -> str:
        return self.repository.reference(self.manifest.digest)

    @property
    def config_digest(self) -> str:
        return str(self.manifest.content["config"]["digest"])

    @property
    def labels(self) -> dict[str, str]:
        return self.config.get("config", {}).get("Labels") or {}

    @property
    def names(self) -> Names:
        return Names.of_labels(self.labels, self.reference)

    @property
    def immutable_tag(self) -> str:
        return self.names.immutable(self.config_digest)

    @property
    def platform(self) -> Platform:
        return platforms.parse(self.config["architecture"])

    @property
    def descriptor(self) -> Descriptor:
        """Its entry in an index."""
        return self.manifest.descriptor | {"platform": {"architecture": self.platform.arch, "os": "linux"}}


def find(repository: Repository, tag_or_digest: str, platform: Platform | None) -> Published | None:
    """The image for `platform`. With none given: the only image, or this host's from an index."""
    manifest = repository.manifest(tag_or_digest)
    if manifest and manifest.is_index:
        member = manifest.members.get((platform or platforms.native()).arch)
        manifest = repository.manifest(member["digest"]) if member else None
    image = of_manifest(repository, manifest) if manifest else None
    return image if image and platform in (None, image.platform) else None


def find_before_push(repository: Repository, tag: str, platform: Platform | None) -> Published | None:
    """Quay and others deny a repository until a push has made it. If access is really lacking, the push says so."""
    try:
        return find(repository, tag, platform)
    except Denied:
        return None


def of_manifest(repository: Repository, manifest: Manifest) -> Published | None:
    """None if the manifest is not an image's."""
    descriptor = manifest.content.get("config", {})
    if descriptor.get("mediaType") not in CONFIG_OF.values():
        return None
    return Published(repository, manifest, json.loads(repository.blob(descriptor)))


def require(repository: Repository, tag_or_digest: str, platform: Platform | None) -> Published:
    if image := find(repository, tag_or_digest, platform):
        return image
    raise BadInput(
        "image.unknown",
        f"there is no image {repository.reference(tag_or_digest)}" + (f" for {platform}" if platform else ""),
        "Check the name and --platform, or push it first.",
    )


def require_own_tag(image: Published, tag_or_digest: str) -> None:
    """Evidence for one stack or chip says nothing of another, however well it is signed."""
    names = image.names
    own = (image.immutable_tag, names.alias("verified"), names.alias("candidate"))
    is_its_repository = image.repository.name.rpartition("/")[2] == names.repository.rpartition("/")[2]
    if not is_its_repository or not (":" in tag_or_digest or tag_or_digest in own):
        raise Refused(
            "evidence.mismatch",
            f"{image.repository.reference(tag_or_digest)} holds another image, {names.vendor}:{image.immutable_tag}",
            "Something other than kiln moved that tag. Push or promote the right image.",
        )


def report_of(image: Published) -> Report:
    """The highest-ranked report that belongs to this image and, where the site names a key, is signed like it."""
    repository = image.repository
    if not cosign.is_trusted(repository, image.manifest.digest):
        raise _unsigned(image.reference, image)
    attached = repository.referrers(image.manifest.digest, attestations.REPORT)
    if not attached:
        raise Refused("evidence.missing", f"{image.reference} has no report", "Push it again with `kiln push`.")
    own = [(each.digest, report) for each in attached if (report := _own_report(image, each))]
    if not own:
        raise Refused(
            "evidence.mismatch",
            f"no report attached to {image.reference} is a whole report of that image ({image.config_digest})",
            "Do not use this image. Find out who attached the report, and push a tested image.",
        )
    for digest, report in sorted(own, key=lambda pair: verdicts.RANK[pair[1].verdict])[::-1]:  # newest among equals
        if cosign.is_trusted(repository, digest):
            return report
    raise _unsigned(f"the report of {image.reference}", image)


def report_of_verified(image: Published) -> Report | None:
    """That of the other image which holds this one's verified alias, if there is one with sound evidence."""
    holder = find(image.repository, image.names.alias("verified"), image.platform)
    try:
        return report_of(holder) if holder and holder.config_digest != image.config_digest else None
    except Refused:
        return None


def _own_report(image: Published, attached: Manifest) -> Report | None:
    try:
        report = reports.parse(image.repository.blob(attached.content["layers"][0]), attached.digest)
    except BadInput as error:
        if error.rule != "report.invalid":
            raise
        return None
    return report if report.image == image.config_digest and report.verdict in verdicts.RANK else None


def _unsigned(what: str, image: Published) -> Refused:
    return Refused(
        "signature.invalid",
        f"{what} has no signature by this site's key",
        f"Check verify_key in {image.repository.site.file_name}, or push the image again with its signing_key.",
    )


def failed_on_a_card(image: Published) -> Refused:
    return Refused(
        "evidence.failed",
        f"{image.repository.reference(image.immutable_tag)} failed when it was promoted, and never passed on a card",
        "Fix it and push the new image. If that host was at fault, promote it again on another.",
    )
