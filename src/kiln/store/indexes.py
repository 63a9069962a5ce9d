"""Which folder or index offers a wheel. A logical index has its makers' address until the site maps it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

import requests
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from kiln.formats.lockfile import BY_URL
from kiln.site import http, tools
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.stack import user_requirements
from kiln.stack.model import Stack
from kiln.stack.requirements import SDIST_SUFFIXES
from kiln.stack.schema import PUBLIC
from kiln.store.download import Source
from kiln.util.errors import BadInput, Unavailable

WHEEL_FOLDERS = "wheels"  # the logical index of what came from the stack's own `wheels`


class Indexes:
    def __init__(self, stack: Stack, site: Site) -> None:
        self.stack = stack
        self.site = user_requirements.with_user_indexes(stack, site)
        self._pages: dict[tuple[str, Version | None], dict[str | None, list[Source]]] = {}

    @cached_property
    def conda_channel(self) -> str:
        return tools.channel_url(self.site)

    def in_stack_folders(self, name: str) -> list[Source]:
        return [each for folder in self.stack.dependencies.wheels for each in self._offers(Path(folder).as_uri(), name)]

    def in_local_folders(self, name: str) -> list[Source]:
        """The stack's wheel folders, then the site's."""
        links = [link for link in self.site.python.find_links if local_path(link)]
        return [*self.in_stack_folders(name), *(each for link in links for each in self._offers(link, name))]

    def on_index(
        self, index: str, name: str, *, sdists: bool = False, version: Version | None = None
    ) -> Iterator[list[Source]]:
        """The wheels, or the sdists, at each of the index's URLs. The next is asked only when the caller needs more.

        With a `version`, the wheels of others may be left out: some projects list tens of thousands.
        """
        if index == WHEEL_FOLDERS:
            yield self.in_stack_folders(name)
            return
        forbidden, is_offered = None, False
        for page in self._project_pages(index, name):
            if self.site.offline and not local_path(page):
                continue
            try:
                offers = self._offers(page, name, sdists, version)
            except requests.RequestException as error:
                failure = Unavailable(
                    "index.unreachable",
                    f"cannot read the `{index}` index at {page}: {http.explain(error)}",
                    f'Name a mirror or a folder of wheels in {self.site.file_name}: [indexes] {index} = "...".',
                )
                # An index in a storage bucket, as PyTorch's is, says 403 of a project that it lacks.
                if error.response is None or error.response.status_code != requests.codes.forbidden:
                    raise failure from error
                offers, forbidden = [], forbidden or failure
            else:
                is_offered = is_offered or bool(offers or self._offers(page, name, not sdists, version))
            yield offers
        if forbidden and not is_offered:
            raise forbidden

    def of_locked_file(self, name: str, file: str, sha256: str, index: str) -> Iterator[Source]:
        """Sources for a file whose hash is known, local ones first."""
        links = [link for link in self.site.python.find_links if local_path(link)]
        sdists = [each for link in links for each in self._offers(link, name, sdists=True)]
        for source in (*self.in_local_folders(name), *sdists):
            if source.file == file:
                yield replace(source, sha256=sha256)
        if index == BY_URL:
            return
        namesakes = []
        for offers in self.on_index(index, name, sdists=not file.endswith(".whl")):
            for source in (each for each in offers if each.file == file):
                if source.sha256 in (None, sha256):
                    yield replace(source, sha256=sha256)
                else:  # last, to be refused by hash if no other address has the right bytes
                    namesakes.append(replace(source, sha256=sha256))
        yield from namesakes

    def _project_pages(self, index: str, name: str) -> list[str]:
        if index != PUBLIC:
            return _pages_of(self._address(index), name)
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        python = self.site.python
        addresses = [] if python.no_index else [*python.extras, python.default or PYPI_SIMPLE_ENDPOINT]
        return [*python.find_links, *(page for address in addresses for page in _pages_of(address, name))]

    def _address(self, index: str) -> str:
        if index in self.site.settings.indexes:
            return self.site.location(self.site.settings.indexes[index])
        if index in self.stack.vendor.indexes:
            return self.stack.vendor.indexes[index]
        raise BadInput(
            "index.unknown",
            f"the stack takes a pin from the index `{index}`, which has no address",
            f'Give it one in {self.site.file_name}: [indexes] {index} = "https://...".',
        )

    def _offers(self, page: str, name: str, sdists: bool = False, version: Version | None = None) -> list[Source]:
        local = local_path(page)
        if (key := (page, None if local else version)) not in self._pages:
            by_project: dict[str | None, list[Source]] = {}
            for source in _read_local(local) if local else self._read_remote(page, name, version):
                by_project.setdefault(project_of(source.file) or sdist_of(source.file)[0], []).append(source)
            self._pages[key] = by_project
        return [each for each in self._pages[key].get(name, []) if each.file.endswith(".whl") != sdists]

    def _read_remote(self, page: str, name: str, version: Version | None) -> list[Source]:
        from pypi_simple import ACCEPT_ANY, ProjectPage

        response = self.site.session.get(page, headers={"Accept": ACCEPT_ANY})
        if response.status_code == requests.codes.not_found:
            return []
        response.raise_for_status()
        try:
            if version and "+json" in response.headers.get("Content-Type", ""):
                data = response.json()
                data["files"] = [each for each in data["files"] if _wheel_version(each["filename"]) == version]
                packages = ProjectPage.from_json_data(data, response.url).packages
            else:
                packages = ProjectPage.from_response(response, name).packages
        except (ValueError, KeyError, TypeError) as error:
            raise requests.RequestException("its answer is not a package index") from error
        return [
            Source(
                _file_at(p.url, p.filename),
                p.url,
                p.digests.get("sha256"),
                p.requires_python,
                p.is_yanked,
                p.upload_time,
            )
            for p in packages
        ]


def project_of(file: str) -> str | None:
    """The project that a wheel's file name belongs to; None for any other name, or one with a path in it."""
    with suppress(InvalidWheelFilename):
        return None if "/" in file else parse_wheel_filename(file)[0]
    return None


def _wheel_version(file: str) -> Version | None:
    """Without parsing its tags, which is most of the cost of reading a long page."""
    with suppress(InvalidVersion, IndexError):
        return Version(file.split("-")[1]) if file.endswith(".whl") else None
    return None


def sdist_of(file: str) -> tuple[str | None, str]:
    """The project and version in an sdist's file name."""
    suffix = next((each for each in SDIST_SUFFIXES if file.endswith(each)), None)
    with suppress(InvalidSdistFilename):
        if suffix and re.fullmatch(r"\w[\w.+!-]*", file):
            name, version = parse_sdist_filename(f"{file.removesuffix(suffix)}.tar.gz")
            return name, str(version)
    return None, ""


def _file_at(url: str, text: str) -> str:
    """A web server's listing of a folder shortens long names in the text of its links."""
    return unquote(urlsplit(url).path.rpartition("/")[2]) if text.endswith(("..>", "...")) else text


def _pages_of(address: str, name: str) -> list[str]:
    """A folder may be laid out as an index or hold wheels directly."""
    page = f"{address.rstrip('/')}/{name}/"
    return [page, address] if local_path(address) else [page]


def _read_local(path: Path) -> list[Source]:
    page = path / "index.html" if path.is_dir() else path
    found = [
        Source(file.name, file.as_uri())
        for file in sorted(path.glob("*"))
        if file.name.endswith((".whl", *SDIST_SUFFIXES))
    ]
    if not found and page.is_file() and "href" in (html := page.read_text(errors="replace")):
        from pypi_simple import RepositoryPage

        for link in RepositoryPage.from_html(html, base_url=page.as_uri()).links:
            url, fragment = urldefrag(link.url)
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            found.append(
                Source(
                    _file_at(url, link.text),
                    url,
                    sha256,
                    link.get_str_attrib("data-requires-python"),
                    "data-yanked" in link.attrs,
                )
            )
    return found
