"""HTTP as the site allows it: its CAs, proxy and passwords, with retries."""

import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import requests.certs
from requests.adapters import HTTPAdapter, Retry

from kiln import __version__
from kiln.site.pip_config import PythonIndexes
from kiln.site.urls import split_credentials
from kiln.util import home, parallel
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash, write_atomically

_CONNECT_SECONDS = 10
_READ_SECONDS = 120
_BUSY = (429, 500, 502, 503, 504)


def ca_bundle(*files: Path | str | None) -> Path:
    """One file with these CAs, those that the environment names, and the public ones."""
    named = [*files, *map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))]
    named += [ssl.get_default_verify_paths().cafile, requests.certs.where()]  # type: ignore[attr-defined]
    paths = [Path(name) for name in named if name and os.path.isfile(name)]
    # Only certificates are kept, once each: a bundle may hold a key, and a build secret is limited to 500 kB.
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    blocks = [block for path in paths for block in path.read_text("latin-1").split(begin)[1:]]
    text = "".join(dict.fromkeys(f"{begin}{block.partition(end)[0]}{end}\n" for block in blocks))
    bundle = home.folder("certificates", short_hash(text)) / "ca.crt"
    if not bundle.exists():
        write_atomically(bundle, text.encode())
    return bundle


class Session(requests.Session):
    """Passwords given in an index's URL also serve the files it links to on the same origin, as in pip."""

    def __init__(self, indexes: PythonIndexes, ca_bundle: Path, *, offline: bool) -> None:
        super().__init__()
        self._indexes, self._ca_bundle, self._offline = indexes, ca_bundle, offline
        self.headers["User-Agent"] = f"torchkiln/{__version__}"
        retry = Retry(5, connect=1, other=0, backoff_factor=0.3, status_forcelist=_BUSY, raise_on_status=False)
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=2 * parallel.THREADS))
        self._credentials: dict[tuple[str, str], tuple[str, str]] = {}

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        url, credentials = split_credentials(url)
        parts = urlsplit(url)
        if self._offline:
            raise Unavailable("offline", f"{url} is needed, and --offline was given", "Run once without it.")
        origin = (parts.scheme, parts.netloc)
        if credentials:
            self._credentials[origin] = credentials
        trusted = {parts.netloc, parts.hostname} & set(self._indexes.trusted_hosts)
        options["verify"] = False if trusted else str(self._ca_bundle)
        options["auth"] = self._credentials.get(origin)
        options["timeout"] = (_CONNECT_SECONDS, _READ_SECONDS)
        if proxy := self._indexes.proxy:
            options["proxies"] = {"http": proxy, "https": proxy}
        return super().request(method, url, *args, **options)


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
        return f"{cause}; name your CA with ca_bundle in kiln.toml"
    prefix = "the proxy failed: " if isinstance(error, requests.exceptions.ProxyError) else ""
    return prefix + (getattr(cause, "strerror", None) or str(cause))
