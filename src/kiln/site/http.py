"""HTTP as the site allows it: its certificate authorities, proxy and passwords, with retries."""

from __future__ import annotations

import os
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import requests
import requests.certs
from requests.adapters import HTTPAdapter, Retry

from kiln import __version__
from kiln.site.urls import local_path, split_credentials
from kiln.util import home
from kiln.util.errors import BadInput, Unavailable
from kiln.util.files import short_hash, write_atomically

if TYPE_CHECKING:
    from kiln.site.config import Site

PARALLEL_DOWNLOADS = 6
_CONNECT_SECONDS = 10
_READ_SECONDS = 120


def ca_bundle(site: Site) -> Path:
    """One file with the public authorities and every one that the site or its tools name."""
    named = [os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")]
    named += [site.python.cert, ssl.get_default_verify_paths().cafile, requests.certs.where()]  # type: ignore[attr-defined]
    paths = [Path(name) for name in named if name and os.path.isfile(name)]
    if site.settings.ca_bundle:
        own = local_path(site.location(site.settings.ca_bundle))
        if own is None or not own.is_file() or b"BEGIN CERTIFICATE" not in own.read_bytes():
            raise BadInput(
                "site.ca-bundle",
                f"{site.file_name}: ca_bundle is not a file of PEM certificates",
                "Name the file that holds your site's authority.",
            )
        paths.insert(0, own)
    # Only certificates are kept, once each: a bundle may hold a key, and a build secret is limited to 500 kB.
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    blocks = [block for path in paths for block in path.read_text("latin-1").split(begin)[1:]]
    text = "".join(dict.fromkeys(f"{begin}{block.partition(end)[0]}{end}\n" for block in blocks))
    bundle = home.folder("certificates", short_hash(text)) / "ca.crt"
    if not bundle.exists():
        write_atomically(bundle, text.encode())
    return bundle


class _Session(requests.Session):
    """Passwords given in an index's URL also serve the files it links to on the same origin, as in pip."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self._site = site
        self._credentials: dict[tuple[str, str], tuple[str, str]] = {}

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        url, credentials = split_credentials(url)
        parts = urlsplit(url)
        if self._site.offline:
            raise Unavailable("offline", f"{url} is needed, and --offline was given", "Run once without it.")
        origin = (parts.scheme, parts.netloc)
        if credentials:
            self._credentials[origin] = credentials
        trusted = {parts.netloc, parts.hostname} & set(self._site.python.trusted_hosts)
        options["verify"] = False if trusted else str(self._site.ca_bundle)
        options["auth"] = self._credentials.get(origin)
        options["timeout"] = (_CONNECT_SECONDS, _READ_SECONDS)
        if proxy := self._site.python.proxy:
            options["proxies"] = {"http": proxy, "https": proxy}
        return super().request(method, url, *args, **options)


def session(site: Site) -> requests.Session:
    retry = Retry(
        total=5,
        connect=1,
        other=0,
        backoff_factor=0.3,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    client = _Session(site)
    client.headers["User-Agent"] = f"torchkiln/{__version__}"
    for scheme in ("http://", "https://"):
        client.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=2 * PARALLEL_DOWNLOADS))
    return client


def explain(error: requests.RequestException) -> str:
    """The cause in a few words; requests wraps it in three layers of connection-pool detail."""
    if error.response is not None:
        status = error.response.status_code
        hint = "; check the user name and password" if status in (401, 403) else ""
        return f"HTTP {status} {error.response.reason}{hint}"
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(error, requests.exceptions.SSLError):
        return f"{cause}; name your authority with ca_bundle in kiln.toml"
    prefix = "the proxy failed: " if isinstance(error, requests.exceptions.ProxyError) else ""
    return prefix + (getattr(cause, "strerror", None) or str(cause))
