"""Writing to a registry without first asking what it has.

oras and cosign always ask, and give up if a registry answers 401 or 403 for what it lacks.
"""

import base64
import re
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from kiln.registry import errors
from kiln.registry.manifests import Manifest, digest_of
from kiln.site import http, logins
from kiln.site.config import Site
from kiln.util import progress

_SECONDS = 120


class Uploader:
    def __init__(self, repository: str, site: Site, *, plain_http: bool) -> None:
        self._repository, self._site = repository, site
        self._registry, _, self._path = repository.partition("/")
        host = "registry-1.docker.io" if self._registry == "docker.io" else self._registry
        self._url = f"{'http' if plain_http else 'https'}://{host}/v2/{self._path}/"
        self._authorization: str | None = None

    def put(self, manifest: Manifest, tag_or_digest: str, blobs: list[bytes]) -> None:
        try:
            for blob in blobs:
                started = self._send("POST", f"{self._url}blobs/uploads/")
                location = urljoin(started.url, started.headers.get("Location"))
                self._send("PUT", location, blob, params={"digest": digest_of(blob)})
            self._send("PUT", f"{self._url}manifests/{tag_or_digest}", manifest.data, manifest.descriptor["mediaType"])
        except requests.RequestException as error:
            answer = error.response
            cause = http.explain(error) if answer is None else f"status code {answer.status_code}: {answer.text[:400]}"
            raise errors.failure(self._repository, self._site, cause) from error
        except OSError as error:  # a credential helper does not start
            raise errors.failure(self._repository, self._site, str(error)) from error

    def _send(
        self, method: str, url: str, data: bytes = b"", media_type: str = "application/octet-stream", **options: Any
    ) -> requests.Response:
        options |= {"data": data, "headers": {"Content-Type": media_type}}
        is_registry = urlsplit(url)[:2] == urlsplit(self._url)[:2]  # an upload may be sent on to a store
        response = self._request(method, url, self._authorization if is_registry else None, **options)
        if response.status_code == requests.codes.unauthorized and is_registry:
            self._authorization = self._answer(response.headers.get("WWW-Authenticate", ""))
            response = self._request(method, url, self._authorization, **options)
        response.raise_for_status()
        return response

    def _answer(self, challenge: str) -> str | None:
        """The password, or a token for it from the service that the registry names."""
        login, asked = logins.of(self._registry), dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        password = login and f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        if not challenge.lower().startswith("bearer"):
            return password
        realm = asked.get("realm", "")
        if not realm.startswith("https://") and not self._site.allows_http(self._registry):
            return None
        wanted = {"service": asked.get("service"), "scope": f"repository:{self._path}:pull,push"}
        if login and login.user == logins.TOKEN_USER:
            grant = {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "torchkiln"}
            response = self._request("POST", realm, None, data=wanted | grant)
        else:
            response = self._request("GET", realm, password, params=wanted)
        response.raise_for_status()
        token = str(response.json().get("token") or response.json().get("access_token"))
        progress.hide(token)
        return f"Bearer {token}"

    def _request(self, method: str, url: str, authorization: str | None, **options: Any) -> requests.Response:
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            """As a header, it would give way to ~/.netrc."""
            request.headers.update({"Authorization": authorization} if authorization else {})
            return request

        verify = not self._site.is_insecure(self._registry) and str(self._site.ca_bundle)
        return requests.request(method, url, auth=authorize, verify=verify, timeout=_SECONDS, **options)
