#!/bin/bash
# upgrade.sh STACK FOLDER: audits the stack's lock, takes the fixes, and builds it.
# If the lock has changed, leaves proposal.txt in FOLDER, and names the lock in $GITHUB_OUTPUT.
set -euo pipefail
stack=$1 folder=$2
kiln=$(dirname "$0")/../.venv/bin/kiln

"$kiln" audit "$stack" --json >"$folder/audit.json" || [ $? = 1 ]
mapfile -t upgrades < <(jq -r '.upgrades[] | "--upgrade-package=\(.)"' "$folder/audit.json")
[ ${#upgrades[@]} != 0 ] || exit 0

cp "$("$kiln" lock "$stack" --in-checkout --locked --json | jq -r .lock)" "$folder/before.lock"
lock=$("$kiln" lock "$stack" --in-checkout "${upgrades[@]}" --json | jq -r .lock)
[ "$("$kiln" diff "$folder/before.lock" "$lock" --json | jq .differs)" = true ] || exit 0

verdict=$("$kiln" build "$stack" --locked --json | jq -r .verdict)
{
    printf 'Take security fixes for %s\n\nThe upgraded image is %s.\n\n' "$stack" "$verdict"
    jq -r '.vulnerabilities[] | select(.upgrades != []) | "- \(.id) in \(.package): \(.severity), \(if .fixed then "fixed in \(.fixed)" else "up to \(.last_affected)" end)"' "$folder/audit.json"
} >"$folder/proposal.txt"
echo "lock=$lock" >>"$GITHUB_OUTPUT"
