"""Vendors' version numbers, read without `packaging`, which an image need not have."""

import re

from kiln_compat._activation import NotApplicable


def release_of(package: str, version: object) -> tuple[int, int, int, int]:
    """Major, minor, micro and post-release: `2.11.0.post1+musa5.2.0` is (2, 11, 0, 1)."""
    match = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?(?:\.post(\d+))?", str(version))
    if match is None:
        raise NotApplicable(f"the version of {package}, {version!r}, cannot be read")
    major, minor, micro, post = (int(part or 0) for part in match.groups())
    return major, minor, micro, post
