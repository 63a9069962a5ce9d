#!/bin/sh
# install.sh unpack FOLDER: only unpacks its debs, which needs none of their dependencies.
# install.sh finish FOLDER: installs its debs, and configures all. apt has no archive here; it gives dpkg the order.
set -eu
export DEBIAN_FRONTEND=noninteractive SOURCE_DATE_EPOCH=946684800 # for /etc/shadow
started=$(date +%s)
echo "kiln: installing the locked debs"
if [ "$1" = unpack ]; then
    dpkg --auto-deconfigure --unpack "$2"/*.deb
else
    find "$2" -name '*.deb' | LC_ALL=C sort | xargs apt-get install --yes --fix-broken --allow-downgrades \
        --no-install-recommends -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/dev/null \
        -o Dpkg::Use-Pty=false -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
fi
sh "${0%/*}/settle.sh" "$started"
