"""What the verbs that use a registry have in common: one argument, and one way to describe a release."""

from argparse import ArgumentParser

from kiln.cli.result import Result, table
from kiln.release.push import Release


def add(parser: ArgumentParser) -> None:
    parser.add_argument("--registry", metavar="HOST[/PATH]", help="default: `registry` in kiln.toml")


def result(release: Release) -> Result:
    image = release.image
    fields = {
        "image": image.config_digest,
        "digest": image.manifest.digest,
        "alias_digest": release.alias_digest,
        "platform": image.platform.name,
        "tags": release.tags,
        "verdict": release.report.verdict,
        "report": release.report.document,
    }
    rows = [
        ("verdict", f"{release.report.summary} on {image.platform}"),
        ("tags", "  ".join(release.tags)),
        ("digest", image.manifest.digest),
    ]
    return Result(fields, table(rows))
