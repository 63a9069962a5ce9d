# publish.sh TREES UPDATED: makes two signed archives of the debs in /debs and the packages' trees in TREES.
# Launchpad's publisher runs apt-ftparchive, which lists SHA512 too. Ubuntu's dpkg compresses with zstd.
set -eu
pack() {
    mkdir -p "$2"
    dpkg-deb --root-owner-group -Zzstd -z1 --build "$1" "$2" >/dev/null
}
index() (
    cd "/archives/$1"
    mkdir -p "dists/$2/main/binary-amd64"
    apt-ftparchive packages "pool/$2" >"dists/$2/main/binary-amd64/Packages"
    apt-ftparchive -o "APT::FTPArchive::Release::Suite=$2" -o APT::FTPArchive::Release::Codename=jammy \
        release "dists/$2" >/tmp/Release
    gpg --batch --local-user "$1@archive.invalid" --clearsign --output "dists/$2/InRelease" /tmp/Release
)

for deb in /debs/*.deb; do
    case "$deb" in "/debs/$2_"*) suite=jammy-updates ;; *) suite=jammy ;; esac
    dpkg-deb --raw-extract "$deb" /tmp/tree
    pack /tmp/tree "/archives/ubuntu/pool/$suite"
    rm -r /tmp/tree
done
for archive in ubuntu ubuntu2204; do
    for tree in "$1/$archive"/*; do pack "$tree" "/archives/$archive/pool/jammy"; done
    gpg --batch --passphrase '' --quick-generate-key "$archive@archive.invalid" ed25519 sign never
    gpg --export "$archive@archive.invalid" >"/archives/$archive.gpg"
    index "$archive" jammy
done
index ubuntu jammy-updates
