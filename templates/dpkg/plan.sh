#!/bin/sh
# Asks apt what it would install, and installs nothing. Its answer goes to /plan.
# The folder $1 holds the files `wanted` and `upgraded`, and an earlier lock's debs, which apt takes for installed.
set -eu
cd "$1"
mkdir -p /plan /tmp/apt/lists/partial /tmp/apt/dpkg/updates
export APT_CONFIG=/tmp/apt/apt.conf DPKG_ADMINDIR=/tmp/apt/dpkg
{
    echo 'Dir::State { Lists "/tmp/apt/lists"; status "/tmp/apt/dpkg/status"; extended_states "/tmp/apt/marks"; };'
    echo 'APT { Install-Recommends "false"; AutoRemove { RecommendsImportant "false"; SuggestsImportant "false"; }; };'
    echo 'Acquire { Retries "3"; Languages "none"; https::CAInfo "/run/secrets/kiln-ca"; };'
    echo 'Dir::Etc::netrc "/run/secrets/kiln-apt-logins";'
} >"$APT_CONFIG"

cp /var/lib/dpkg/status /tmp/apt/in-base
for kept in *.deb *.control; do
    case "$kept" in
    \**) continue ;;
    *.deb) dpkg-deb --field "$kept" ;;
    *) cat "$kept" && echo "Architecture: $(dpkg --print-architecture)" ;;
    esac
    printf 'Status: install ok installed\n\n'
done >/tmp/apt/kept
# Of two entries for a package the first counts.
awk -v RS= -v ORS='\n\n' '!seen[$2]++' /tmp/apt/kept /tmp/apt/in-base >"$DPKG_ADMINDIR/status"
# What was kept only as a dependency goes, once nothing needs it.
awk -v RS= 'FILENAME == "wanted" { for (i = 1; i <= NF; i++) { sub(/=.*/, "", $i); stays[$i] }; next }
            FILENAME ~ /in-base/ { stays[$2]; next }
            !($2 in stays) { print "Package: " $2 "\nAuto-Installed: 1\n" }' \
    wanted /tmp/apt/in-base /tmp/apt/kept >/tmp/apt/marks
dpkg-query --show --showformat='${db:Status-Status} ${Package}=${Version}\n' 2>/dev/null |
    sed -n 's/^installed //p' >/plan/installed
cut -d= -f1 /plan/installed | cat - /plan/installed >/tmp/apt/met
set -f
# shellcheck disable=SC2046
set -- $(grep -vxFf /tmp/apt/met wanted || true) $(grep -xFf /tmp/apt/met upgraded || true)
set +f

# shellcheck disable=SC2016
apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | sort -u >/plan/archives
find /etc/apt/sources.list /etc/apt/sources.list.d -type f -exec sed -i -E -f /run/secrets/kiln-apt-mirrors {} + \
    2>/dev/null || true
if [ $# != 0 ]; then
    echo "kiln: reading the apt archives"
    apt-get update --error-on=any || { echo "kiln: cannot reach an apt archive" && exit 1; }
fi
apt-get install --simulate --autoremove --allow-downgrades "$@" >/tmp/apt/steps || { cat /tmp/apt/steps && exit 1; }
sed -n 's/^Remv \([^ ]*\).*/\1/p' /tmp/apt/steps >/plan/removed
sed -n 's/^Inst \([^ ]*\) \(\[[^]]*\] \)\{0,1\}(\([^ ]*\) .*/\1=\3/p' /tmp/apt/steps >/tmp/apt/added
xargs -r apt-cache show </tmp/apt/added >/plan/added
# Unless told, apt prints the strongest hash that the index has, and Ubuntu's has SHA512.
(cd /tmp/apt && xargs -r apt-get download -o Acquire::ForceHash=SHA256 --print-uris <added) >/plan/uris
rm -rf /tmp/apt /var/cache/apt/*.bin
