# shellcheck shell=sh
# Sourced by the scripts beside it, whose arguments it reads: installs kiln, and makes a base of this machine's own files.
# CARD=0 takes that card, even if it is in use.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3} vendor=${VENDOR:-cuda} work=/var/tmp/kiln-hardware on_card=${CARD:+--devices=$CARD}
mkdir -p "$1" "$work"
results=$(cd "$1" && pwd)
minor=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
[ $# -gt 1 ] || "$here/pack.sh" "$work/kit" "$minor"
kit=$(cd "${2:-$work/kit}" && pwd)
export KILN_HOME=$work/home KILN_ENGINE=embedded KILN_CONFIG=/dev/null PATH="$work/bin:$PATH:/usr/local/cuda/bin"

say() { echo "== $(date +%T) $*"; }
podman() { "$KILN_HOME/bin/podman" "$@"; }
image_of() { "$python" -c 'import json, sys; print(json.load(sys.stdin)["image"])' <"$results/$1.json"; }
version_of() { "$python" -c 'import importlib.metadata as m, sys; print(m.version(sys.argv[1]))' "$1"; }

install_kiln() {
    "$python" -m venv --clear --without-pip "$work/venv"
    "$work/venv/bin/python" "$(echo "$kit"/wheels/pip-*.whl)/pip" install --quiet --no-index --no-deps --no-compile "$kit"/wheels/*.whl
    mkdir -p "$KILN_HOME/tools" "$work/bin"
    tar --extract --file="$kit/podman.tar.xz" --directory="$KILN_HOME/tools"
    cat >"$work/bin/kiln" <<SCRIPT
#!/bin/sh
PYTHONPATH="$here/../../src" exec "$work/venv/bin/python" -m kiln.cli "\$@"
SCRIPT
    chmod +x "$work/bin/kiln"
}

make_base() {
    mkdir -p "$work/base/var/lib/dpkg"
    PYTHONPATH=$(echo "$kit"/wheels/packaging-*.whl) "$python" "$here/base_files.py" "$work/base/var/lib/dpkg/status" >"$work/files"
    tar --create --no-recursion --directory=/ --verbatim-files-from --files-from="$work/files" \
        --directory="$work/base" var/lib/dpkg/status | podman import --quiet - localhost/machine-files
    programs=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
    nvcc=$(command -v nvcc) && programs=$programs:$(dirname "$(realpath "$nvcc")")
    # Triton looks for the driver in ldconfig's cache. A Python under /root must be open to the image's user.
    printf 'FROM localhost/machine-files\nENV PATH=%s\nRUN ldconfig && chmod 755 /root\n' "$programs:/usr/sbin:/usr/bin" |
        podman build --quiet --layers --tag=localhost/machine --file=- "$work/base"
}

# The machine as a stack of this vendor.
write_stack() {
    cat <<STACK
extends = "$1"
base = "localhost/machine"
adopt = true
python = "$minor"
wheels = ["$kit/wheels"]
pins.torch = "$(version_of torch)"
STACK
    [ "$1" = cpu ] && return
    echo "pins.triton = \"$(version_of triton)\""
    "$python" -c 'import torch; print(f"sdk = {torch.version.cuda!r}")'
}

# Builds $work/NAME.toml with the other arguments, and fails unless the verdict is `verified`.
verify() {
    name=$1
    shift
    kiln build "$work/$name.toml" "$@" --offline --json >"$results/$name.json" || true
    "$python" - "$results/$name.json" <<'PYTHON'
import collections, json, sys
built = json.load(open(sys.argv[1]))
counts = collections.Counter((each["tier"], each["outcome"]) for each in (built.get("report") or {}).get("checks", []))
print(built.get("verdict"), *(f"{tier}: {count} {outcome}" for (tier, outcome), count in counts.items()), sep="\n  ")
sys.exit(built.get("verdict") != "verified")
PYTHON
}

say "install kiln and Podman"
[ -x "$work/bin/kiln" ] || install_kiln
kiln doctor
say "make the base"
podman image exists localhost/machine || make_base
