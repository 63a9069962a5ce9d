#!/bin/sh
# settle.sh SECONDS: takes the date out of what was written since then, so that its layer is the same in every build.
# A file that keeps its package's time is left, since bytecode records that time.
set -eu
rm -f /var/log/apt/* /var/log/dpkg.log /var/log/alternatives.log /var/cache/ldconfig/aux-cache /var/cache/debconf/*-old
# A mount may be read-only, and is in no layer.
find / -xdev -newermt "@$(($1 - 1))" -exec touch --no-dereference --date=@946684800 {} + 2>/dev/null || true
