"""Models from the Hugging Face hub, through its own client, so that its HF_* variables and its login apply."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from kiln.site.config import Site
from kiln.store import download
from kiln.util import home
from kiln.util.errors import BadInput, KilnError, Unavailable

# Repositories often hold the same weights several times over.
_PICKLES = ["*pytorch_model*.bin", "*pytorch_model*.bin.index.json"]
_OTHER_RUNTIMES = ["*.onnx", "*.onnx_data", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.gguf", "*.mlmodel"]
_OTHER_FOLDERS = ["onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*"]


def wanted(paths: list[str], patterns: list[str]) -> list[str]:
    """The files that match; with no patterns, all but second copies of PyTorch's weights."""
    if patterns:
        return [path for path in paths if _matches(path, patterns)]
    has_safetensors = any(path.endswith(".safetensors") for path in paths)
    unwanted = [".git*", *(_PICKLES if has_safetensors else [])]
    if has_safetensors or any(_matches(path, _PICKLES) for path in paths):
        unwanted += _OTHER_RUNTIMES + _OTHER_FOLDERS
    return [path for path in paths if not _matches(path, unwanted)]


def listing(name: str, revision: str | None, site: Site) -> tuple[str, list[str]]:
    """The commit that a revision means now, and its files."""
    with _client(name, site) as client:
        info = client.model_info(name, revision=revision, timeout=30)
    return info.sha, [file.rfilename for file in info.siblings or []]


def fetch(name: str, commit: str, path: str, site: Site, *, as_file: str) -> Path:
    """One file, into the store. The client's own cache is read, and not filled."""
    import huggingface_hub

    with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, path, revision=commit), str):
            return download.keep(shutil.copyfile(cached, Path(scratch, "copy")), as_file)
        with _client(name, site) as client:
            return download.keep(Path(client.hf_hub_download(name, path, revision=commit, local_dir=scratch)), as_file)


def failure(name: str, error: Exception) -> KilnError:
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    if isinstance(error, RevisionNotFoundError):
        return BadInput("model.unknown", f"{name} has no such revision", "Check it, or run `kiln lock --upgrade`.")
    if isinstance(error, RepositoryNotFoundError) or _status_of(error) in (401, 403, 404):
        message = f"{name} is neither a folder here nor a model that the hub will give"
        return BadInput("model.unknown", message, "Check the name. A gated model needs HF_TOKEN.")
    message = f"cannot fetch the model {name}: {' '.join(str(error).split())[:300]}"
    return Unavailable("model.fetch", message, "Set HF_ENDPOINT to a mirror, or give a folder.")


@contextmanager
def _client(name: str, site: Site) -> Iterator[Any]:
    if site.offline:
        raise Unavailable(
            "offline", f"the model {name} is not in the store, and --offline was given", "Run once without it."
        )
    if site.settings.ca_bundle:
        os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(site.ca_bundle)))
    import huggingface_hub  # slow to import
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()  # they would draw over our own
    try:
        yield huggingface_hub
    except Exception as error:  # which kinds there are depends on the client's HTTP library
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise failure(name, error) from error


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _matches(path: str, patterns: list[str]) -> bool:
    return any(fnmatch(path, pattern) for pattern in patterns)
