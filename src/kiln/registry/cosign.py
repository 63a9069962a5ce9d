"""Signatures by key, made and checked by cosign. Nothing is told to, or asked of, Sigstore's public services."""

import re
import tempfile
from subprocess import CompletedProcess

from kiln.registry.oras import Repository
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import processes, progress
from kiln.util.errors import BadInput, Unavailable

# The format that cosign 2 and 3 both verify.
_FORMAT = "--new-bundle-format=false"
_NO_SIGNATURE, _NO_MATCH = 10, 12  # cosign's exit statuses


def require_keys(site: Site) -> None:
    """Find out before anything is uploaded or tested that the result could not be signed."""
    if site.settings.signing_key:
        _public_key(site)
    elif site.settings.verify_key:
        raise BadInput(
            "signature.no-key",
            "this site takes only signed images, and names no key to sign with",
            f"Set signing_key in {site.file_name}.",
        )


def sign(repository: Repository, digests: list[str]) -> None:
    """Sign these manifests, if the site has a key."""
    if not repository.site.settings.signing_key:
        return
    words = ["sign", f"--key={_key(repository.site, 'signing_key')}", "--yes", _FORMAT]
    result = _cosign(repository, [*words, "--use-signing-config=false", "--tlog-upload=false"], digests)
    if result.returncode:
        raise Unavailable("signature.failed", f"cannot sign in {repository}: {_cause(result)}", "Run it again.")


def sign_index(repository: Repository, index: str, others: list[str]) -> None:
    """A signature on an index vouches for every image in it, so the other platforms' must have this key's."""
    if not repository.site.settings.signing_key:
        return
    with tempfile.NamedTemporaryFile("w", prefix="kiln-", suffix=".pub") as key:
        print(_public_key(repository.site), file=key, flush=True)
        vouched = all(_is_signed(repository, digest, key.name) for digest in others)
    if vouched:
        sign(repository, [index])
    else:
        message = "the index is left unsigned, since another platform's image lacks this key's signature"
        progress.warn("signature.index", message, "Push that platform's image again with this key.")


def is_trusted(repository: Repository, digest: str) -> bool:
    """Whether the site's key has signed this manifest. A site with no key takes anything."""
    site = repository.site
    return not site.settings.verify_key or _is_signed(repository, digest, _key(site, "verify_key"))


def _is_signed(repository: Repository, digest: str, key: str) -> bool:
    result = _cosign(repository, ["verify", f"--key={key}", "--insecure-ignore-tlog", _FORMAT], [digest])
    if result.returncode in (0, _NO_SIGNATURE, _NO_MATCH):
        return result.returncode == 0
    if "loading" in result.stderr:
        raise BadInput("signature.key", f"cannot use verify_key: {_cause(result)}", "Name cosign's public key.")
    raise Unavailable("signature.failed", f"cannot read signatures in {repository}: {_cause(result)}", "Run it again.")


def _public_key(site: Site) -> str:
    result = processes.run([str(tools.program("cosign", site)), "public-key", f"--key={_key(site, 'signing_key')}"])
    if result.returncode:
        raise BadInput(
            "signature.key",
            f"cannot use signing_key: {_cause(result)}",
            "Name a key from `cosign generate-key-pair`, and put its password in COSIGN_PASSWORD.",
        )
    return result.stdout


def _key(site: Site, setting: str) -> str:
    """A file, or one of cosign's own addresses such as env://NAME or a key service's."""
    value: str = getattr(site.settings, setting)
    if "-----BEGIN" in value:
        raise BadInput("signature.key", f"{setting} holds a key itself", "Name its file, or env://VARIABLE.")
    if re.match(r"\w+://|pkcs11:", value) and not value.startswith("file://"):
        return value
    path = site.local_path(value)
    if not path.is_file():
        raise BadInput("signature.key", f"{site.file_name}: {setting} names {path}, which is no file", "Correct it.")
    return str(path)


def _cosign(repository: Repository, words: list[str], digests: list[str]) -> CompletedProcess[str]:
    transport = ["--allow-insecure-registry", "--allow-http-registry"] if repository.insecure else []
    command = [str(tools.program("cosign", repository.site)), *words, *transport, *map(repository.reference, digests)]
    return processes.run(command, env=repository.environment)


def _cause(result: CompletedProcess[str]) -> str:
    return str(processes.last_error(result)).removeprefix("error during command execution: ")
