"""What a registry's, or a client's, complaint means."""

import re

from kiln.site import logins
from kiln.site.config import Site
from kiln.util.errors import Unavailable

SPEAKS_HTTP = re.compile("HTTP response to HTTPS client|does not look like a TLS handshake")
_DENIAL = re.compile(r"unauthorized|denied|forbidden|credential|status code:? 40[13]", re.I)
_ANSWER = re.compile(r"Error response from registry|status code:? 4\d\d|: [A-Z]+(_[A-Z]+)+:|: (UNSUPPORTED|UNKNOWN):")


class Rejected(Unavailable):
    """The registry was reached, and said no. It may take the same thing in another form."""


class Denied(Rejected):
    """No access. Some registries say the same of what they lack, or of a form that they do not know."""


def failure(repository: str, site: Site, cause: str) -> Unavailable:
    registry, message = repository.partition("/")[0], f"cannot use {repository}: {' '.join(cause.split())[-600:]}"
    if SPEAKS_HTTP.search(cause):
        fix = f'If plain HTTP is meant, set insecure_registries = ["{registry}"] in {site.file_name}.'
        return Unavailable("registry.tls", message, fix)
    if "x509" in cause:
        return Unavailable("registry.tls", message, f"Name the registry's CA with ca_bundle in {site.file_name}.")
    if helper_fix := logins.helper_fix(cause):
        return Unavailable("registry.credentials", message, helper_fix)
    if _DENIAL.search(cause):
        fix = f"Run `docker login {registry}` as a user who has access. If you have, the repository may not exist."
        return Denied("registry.denied", message, fix)
    if _ANSWER.search(cause):
        return Rejected("registry.failed", message, "See the registry's log, or its rules for this repository.")
    return Unavailable(
        "registry.unreachable", message, "Check the address, the network and the proxy, and run it again."
    )
