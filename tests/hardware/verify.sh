#!/bin/sh
# Takes an image that kiln builds to `verified` on this machine's NVIDIA card: verify.sh RESULTS [PACKED FOLDER]
#
# It needs root, and a python3 with torch, but no engine, registry or container toolkit. With the folder that pack.sh
# makes, it needs no network either. The base is made from this machine's own files, and adopted.
# Then it does the same with [warm], and times the first compiled call of each. VENDOR=cpu rehearses it with no card.
. "$(dirname "$0")/machine.sh"

say "build and test"
{ write_stack "$vendor"; echo "files.\"/app/first_call.py\" = \"$here/first_call.py\""; } >"$work/plain.toml"
verify plain $on_card
say "warm it"
printf 'extends = "plain.toml"\nwarm.command = ["python3", "/app/first_call.py"]\n' >"$work/warmed.toml"
verify warmed $on_card
say "seconds of the first compiled call, each in a new container"
for name in plain warmed plain warmed plain warmed; do
    seconds=$(kiln run "$(image_of "$name")" $on_card -- python3 /app/first_call.py)
    echo "$name $seconds" | tee -a "$results/first-call.txt"
done
say "done; $work can be deleted"
