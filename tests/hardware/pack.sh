#!/bin/sh
# Gathers what verify.sh needs into FOLDER, for a machine with no network: pack.sh FOLDER [ITS PYTHON, AS IN 3.12]
# Run it from a checkout that has its .venv, on the same kind of processor.
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)
python=$checkout/.venv/bin/python
mkdir -p "$1/wheels"
kit=$(cd "$1" && pwd)

# The two left out are large, and only download.
"$python" - "$checkout/pyproject.toml" >"$kit/requirements.txt" <<'PYTHON'
import sys, tomli
needed = tomli.load(open(sys.argv[1], "rb"))["project"]["dependencies"]
print("pip", *(line for line in needed if not line.startswith(("py-rattler", "huggingface-hub"))), sep="\n")
PYTHON
# An image takes these releases of the self-test's libraries from kiln's installation, or else from an index.
sed -E 's/.* ([^-]+)-([^-]+)-.*/\1==\2/' "$checkout/src/kiln/selftest/libraries.sha256" >>"$kit/requirements.txt"
"$python" -m pip download --quiet --only-binary=:all: ${2:+--python-version="$2"} --dest="$kit/wheels" -r "$kit/requirements.txt"

# Podman's programs hold the path at which they were installed, so this is verify.sh's home.
export KILN_HOME=/var/tmp/kiln-hardware/home
prefix=$("$python" -c 'from kiln.site import config, tools; print(tools.private_prefix("podman", config.Site.load()))')
programs="bin/podman bin/runc bin/conmon lib/podman/netavark"
cd "$prefix"
strip $programs
libraries=$(ldd $programs | sed -n "s|.* => $prefix/.*/\([^/ ]*\) .*|lib/\1|p" | sort -u)
tar --create --dereference --transform="s|^|${prefix##*/}/|" $programs $libraries etc/containers share/containers .complete |
    xz -T0 >"$kit/podman.tar.xz"
rm -rf "$KILN_HOME"
du -sh "$kit"
