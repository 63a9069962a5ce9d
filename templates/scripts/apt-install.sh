#!/bin/sh
# Installs apt packages through the site's mirrors, and leaves no trace of the site in the layer.
set -eu

lacking=
for package in "$@"; do
    installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Version}' "${package%%=*}" 2>/dev/null) || true
    case "$package $installed" in
    *=*) [ "$installed" = "installed ${package#*=}" ] || lacking=yes ;;
    *" installed "*) ;;
    *) lacking=yes ;;
    esac
done
[ -n "$lacking" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir -p "$work/sources" "$work/lists/partial" "$work/cache/archives/partial"
mirrors=/run/secrets/kiln-apt-mirrors
[ -s "$mirrors" ] || mirrors=/dev/null
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources; do
    [ ! -f "$file" ] || sed -E -f "$mirrors" "$file" >"$work/sources/${file##*/}"
done

cat >"$work/apt.conf" <<SETTINGS
Dir::Etc::SourceList "/dev/null";
Dir::Etc::SourceParts "$work/sources";
Dir::State::Lists "$work/lists";
Dir::Cache "$work/cache";
Acquire::Retries "3";
APT::Install-Recommends "false";
Dpkg::Use-Pty "false";
SETTINGS
[ ! -s /run/secrets/kiln-ca ] || echo 'Acquire::https::CAInfo "/run/secrets/kiln-ca";' >>"$work/apt.conf"
[ ! -s /run/secrets/kiln-apt-logins ] || echo 'Dir::Etc::netrc "/run/secrets/kiln-apt-logins";' >>"$work/apt.conf"
export DEBIAN_FRONTEND=noninteractive

echo "kiln: reading the apt archives"
if ! apt-get -c "$work/apt.conf" update --error-on=any; then
    echo "kiln: cannot reach an apt archive"
    exit 1
fi
echo "kiln: apt-get install $*"
apt-get -c "$work/apt.conf" install --yes --allow-downgrades "$@"
rm -f /var/log/apt/* /var/log/dpkg.log /var/log/alternatives.log
