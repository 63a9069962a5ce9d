"""Models from the Hugging Face hub. Its own client lists them, so that its HF_* variables and its login apply."""

import datetime
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kiln.formats.lockfile import ModelFile
from kiln.site.config import Site
from kiln.store import download
from kiln.util.errors import BadInput, KilnError, Refused, Unavailable

_Answer = TypeVar("_Answer")


class HubFile(NamedTuple):
    path: str
    size: int
    sha256: str | None  # the hub gives it for files in LFS, as all weights are


def listing(name: str, revision: str | None, site: Site) -> tuple[str, list[HubFile]]:
    """The commit that a revision means now, and its files."""
    return _ask(name, revision, site, lambda info: (str(info.sha), _files_of(name, info)))


def head(name: str, revision: str | None, site: Site) -> tuple[str, datetime.datetime | None]:
    """That commit, and its time if this hub gives it."""
    return _ask(name, revision, site, lambda info: (str(info.sha), info.last_modified))


def _ask(name: str, revision: str | None, site: Site, read: Callable[[Any], _Answer]) -> _Answer:
    _require_online(name, site)
    if site.settings.ca_bundle:
        os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(site.ca_bundle)))
    import huggingface_hub  # slow to import

    try:
        return read(huggingface_hub.model_info(name, revision=revision, timeout=30))
    except Exception as error:  # which kinds there are depends on the client's HTTP library
        raise failure(name, error) from error


def _files_of(name: str, info: Any) -> list[HubFile]:
    """`siblings` is cut short in a large repository, so it serves only a mirror that does not list trees."""
    from huggingface_hub import errors, hf_api

    try:
        entries = list(hf_api.list_repo_tree(name, revision=info.sha, recursive=True))
    except errors.HfHubHTTPError as error:
        if _status_of(error) != 404:
            raise
        return [HubFile(each.rfilename, 0, None) for each in info.siblings]
    files = (each for each in entries if isinstance(each, hf_api.RepoFile))
    return [HubFile(each.path, each.size, each.lfs.sha256 if each.lfs else None) for each in files]


def fetch(name: str, commit: str, file: HubFile, site: Site) -> Path:
    """One file, into the store. The client's cache is read where a hash can vouch for it, and is not filled."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, file.path, revision=commit)
    if file.sha256 and isinstance(cached, str):
        with suppress(Refused):  # it was edited there, or cut short
            return download.fetch(download.Source(ModelFile.file, Path(cached).absolute().as_uri(), file.sha256), site)
    if not (file.sha256 and download.is_stored(file.sha256, ModelFile.file)):
        _require_online(name, site)
    # Not through the client, which starts a broken download anew in the next run.
    url, token = huggingface_hub.hf_hub_url(name, file.path, revision=commit), _token()
    try:
        return download.fetch(download.Source(ModelFile.file, url, file.sha256, token=token, label=file.path), site)
    except Unavailable as error:
        if _status_of(error.__cause__) in (401, 403):
            raise _gated(name, has_token=bool(token)) from error
        raise Unavailable("model.fetch", str(error), "Run again to resume, or set HF_ENDPOINT to a mirror.") from error


def failure(name: str, error: Exception) -> KilnError:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return BadInput("model.unknown", f"{name} has no such revision", "Check it, or run `kiln lock --upgrade`.")
    if isinstance(error, errors.GatedRepoError):
        return _gated(name, has_token=bool(_token()))
    if isinstance(error, errors.RepositoryNotFoundError) or _status_of(error) in (401, 403, 404):
        message = f"{name} is neither a folder here nor a model that the hub will give"
        return BadInput("model.unknown", message, "Check the name. A private model needs HF_TOKEN.")
    message = f"cannot fetch the model {name}: {' '.join(str(error).split())[:300]}"
    return Unavailable("model.fetch", message, "Set HF_ENDPOINT to a mirror, or give a folder.")


def _token() -> str | None:
    """The one that the client would send."""
    from huggingface_hub import constants, get_token

    return None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()


def _gated(name: str, *, has_token: bool) -> KilnError:
    if has_token:
        fix = "Accept its licence on its page with the token's account, and let the token read gated repositories."
    else:
        fix = "Accept its licence on its page, and set HF_TOKEN."
    return BadInput("model.unknown", f"the hub lists {name}, and withholds its files", fix)


def _require_online(name: str, site: Site) -> None:
    if site.offline:
        message = f"the model {name} is not in the store, and --offline was given"
        raise Unavailable("offline", message, "Run once without it.")


def _status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
