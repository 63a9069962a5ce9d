"""Signatures by key, made and checked by cosign. Nothing is told to, or asked of, Sigstore's public services.

Every manifest gets a signature in cosign's first format: any registry can hold it, and cosign 2 and 3 verify it.
An image or an index gets a Sigstore bundle too where the registry takes one, since cosign 4 is to read only those.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import CompletedProcess

from kiln.registry import errors, manifests
from kiln.registry.oras import Repository
from kiln.site import logins, tools
from kiln.site.config import Site
from kiln.util import processes, progress
from kiln.util.errors import BadInput, Unavailable

_FIRST_FORMAT = "--new-bundle-format=false"
_SIGN_IN_FIRST_FORMAT = ("--yes", _FIRST_FORMAT, "--use-signing-config=false", "--tlog-upload=false")
_NO_SIGNATURE, _NO_MATCH = 10, 12  # cosign's exit statuses
_SIGNATURE_LAYER = "application/vnd.dev.cosign.simplesigning.v1+json"
_SIGNATURE_BUNDLE = "https://sigstore.dev/cosign/sign/v1"
# These name no service and no authority. Without them, cosign would download Sigstore's.
_NO_SERVICES = {
    "signing-config": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
    "trusted-root": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
}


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


def sign(repository: Repository, image: str, documents: list[str]) -> None:
    """Sign these manifests, if the site has a key."""
    if not repository.site.settings.signing_key:
        return
    key, digests = f"--key={_key(repository.site, 'signing_key')}", [*documents, image]
    result = _cosign(repository, ["sign", key, *_SIGN_IN_FIRST_FORMAT], digests)
    if result.returncode:
        if not isinstance(errors.failure(repository.name, repository.site, _cause(result)), errors.Rejected):
            raise _failed(f"sign in {repository}", result)
        for digest in digests:
            _sign_and_upload(repository, digest, key)
    elif repository.takes_artifacts:
        _add_bundle(repository, image, key)


def sign_index(repository: Repository, index: str, others: list[str]) -> None:
    """A signature on an index vouches for every image in it, so the other platforms' must have this key's."""
    if not repository.site.settings.signing_key:
        return
    with _file(_public_key(repository.site).encode()) as key:
        vouched = all(_is_signed(repository, digest, key) for digest in others)
    if vouched:
        sign(repository, index, [])
    else:
        message = "the index is left unsigned, since another platform's image lacks this key's signature"
        progress.warn("signature.index", message, "Push that platform's image again with this key.")


def is_trusted(repository: Repository, digest: str) -> bool:
    """Whether the site's key has signed this manifest. A site with no key takes anything."""
    site = repository.site
    return not site.settings.verify_key or _is_signed(repository, digest, _key(site, "verify_key"))


def _is_signed(repository: Repository, digest: str, key: str) -> bool:
    result = _cosign(repository, ["verify", f"--key={key}", "--insecure-ignore-tlog", _FIRST_FORMAT], [digest])
    if result.returncode == 0:
        return True
    if result.returncode not in (_NO_SIGNATURE, _NO_MATCH):
        if "loading" in result.stderr:
            raise BadInput("signature.key", f"cannot use verify_key: {_cause(result)}", "Name cosign's public key.")
        is_denial = isinstance(errors.failure(repository.name, repository.site, _cause(result)), errors.Denied)
        if not is_denial or repository.manifest(_signature_tag(digest)):
            raise _failed(f"read signatures in {repository}", result)
    return _has_bundle(repository, digest, key)


def _has_bundle(repository: Repository, digest: str, key: str) -> bool:
    with _without_services("trusted-root") as root:
        result = _cosign(repository, ["verify", f"--key={key}", "--insecure-ignore-tlog", root], [digest])
    # cosign passes any attestation by the key, such as a scanner's, and a signature in the first format.
    return result.returncode == 0 and any(
        each["critical"]["type"] == _SIGNATURE_BUNDLE for each in json.loads(result.stdout)
    )


def _add_bundle(repository: Repository, digest: str, key: str) -> None:
    with _file(_public_key(repository.site).encode()) as public:
        if _has_bundle(repository, digest, public):  # cosign would add another
            return
    with _without_services("signing-config") as config, _without_services("trusted-root") as root:
        result = _cosign(repository, ["sign", key, "--yes", config, root], [digest])
    if result.returncode:
        progress.say(f"{repository} has the signature in cosign's first format only: {_cause(result)}")


def _sign_and_upload(repository: Repository, digest: str, key: str) -> None:
    """Write what `cosign sign` would, for a registry that it cannot write to."""
    existing = repository.manifest(_signature_tag(digest))
    if existing:
        with _file(_public_key(repository.site).encode()) as public:
            if _is_signed(repository, digest, public):
                return
    # Byte for byte cosign's own, or it would not see that this is signed already.
    claim = {"identity": {"docker-reference": repository.name}, "image": {"docker-manifest-digest": digest}}
    content = {"critical": claim | {"type": "cosign container image signature"}, "optional": None}
    payload = json.dumps(content, separators=(",", ":")).encode()
    with _file(payload) as path:
        result = processes.run([_program(repository.site), "sign-blob", key, *_SIGN_IN_FIRST_FORMAT, path])
    if result.returncode:
        raise _failed(f"sign {digest}", result)
    signature = {"annotations": {"dev.cosignproject.cosign/signature": result.stdout.strip()}}
    layers = existing.content["layers"] if existing else []
    layers = [*layers, manifests.descriptor_of(_SIGNATURE_LAYER, payload) | signature]
    config = manifests.config_for(layer["digest"] for layer in layers)
    oci, docker = (
        manifests.of_fields(form, config=manifests.descriptor_of(config_type, config), layers=layers)
        for form, config_type in manifests.CONFIG_OF.items()
    )
    try:
        repository.upload(oci, _signature_tag(digest), [config, payload])
    except errors.Rejected:
        repository.upload(docker, _signature_tag(digest), [config, payload])


def _signature_tag(digest: str) -> str:
    return f"{digest.replace(':', '-')}.sig"


@contextmanager
def _file(content: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix="kiln-") as file:
        Path(file.name).write_bytes(content)
        yield file.name


@contextmanager
def _without_services(option: str) -> Iterator[str]:
    with _file(json.dumps({"mediaType": _NO_SERVICES[option]}).encode()) as path:
        yield f"--{option}={path}"


def _program(site: Site) -> str:
    return str(tools.program("cosign", site))


def _failed(action: str, result: CompletedProcess[str]) -> Unavailable:
    cause = _cause(result)
    return Unavailable("signature.failed", f"cannot {action}: {cause}", logins.helper_fix(cause) or "Run it again.")


def _public_key(site: Site) -> str:
    result = processes.run([_program(site), "public-key", f"--key={_key(site, 'signing_key')}"])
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
    command = [_program(repository.site), *words, *transport, *map(repository.reference, digests)]
    return processes.run(command, env=repository.environment)


def _cause(result: CompletedProcess[str]) -> str:
    _, found, cause = result.stderr.rpartition("error during command execution: ")
    return " ".join(cause.split()) if found else str(processes.last_error(result))
