#!/bin/sh
# Turns a tree of unpacked packages into an installed system.
set -eu
cd "$1"
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true
export SOURCE_DATE_EPOCH=946684800 # for /etc/shadow
started=$(date +%s)

mkdir -p /var/lib/dpkg /etc/dpkg/dpkg.cfg.d /etc/apt/apt.conf.d
: >/var/lib/dpkg/status
printf '#!/bin/sh\n# Installing a package starts no service.\nexit 101\n' >/usr/sbin/policy-rc.d
chmod 755 /usr/sbin/policy-rc.d
cat >/etc/dpkg/dpkg.cfg.d/container <<'SETTINGS'
force-unsafe-io
path-exclude /usr/share/doc/*
path-include /usr/share/doc/*/copyright
path-exclude /usr/share/info/*
path-exclude /usr/share/locale/*/LC_MESSAGES/*.mo
path-exclude /usr/share/man/*/*
path-exclude /usr/bin/*lto-dump-*
path-exclude /usr/lib/python3*/config-*/libpython3*.a
SETTINGS
find /usr/share/doc /usr/share/info /usr/share/locale /usr/share/man -type f ! -name copyright -delete
echo 'Acquire::Languages "none";' >/etc/apt/apt.conf.d/container
[ -e /usr/bin/awk ] || ln -s mawk /usr/bin/awk

# The essential packages depend on each other in circles, so the first few go in by force.
echo "kiln: installing the essential packages"
dpkg --force-depends --install base-passwd.deb
dpkg --force-depends --install base-files.deb dpkg.deb libc6.deb perl-base.deb
rm /usr/bin/awk
dpkg --force-depends --install mawk.deb debconf.deb
dpkg --force-depends --unpack ./*.deb
dpkg --force-depends --configure --pending
[ -z "$(dpkg --audit)" ]

install -m 644 sources.list /etc/apt/sources.list
sh settle.sh "$started"
