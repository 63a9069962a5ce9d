#!/bin/sh
# Records a service's answers on the CPU, and holds it to them on this machine's NVIDIA card: answers.sh RESULTS [PACKED FOLDER]
#
# Then it edits the server under `kiln dev`. It needs what verify.sh needs. VENDOR=cpu rehearses all that needs no card.
. "$(dirname "$0")/machine.sh"

write_service() {
    write_stack "$1"
    cat <<STACK
files."/app/server.py" = "$work/server.py"
image.user = "app"
env.DEVICE = "$2"
serve = { default = true, command = ["python3", "/app/server.py", "{host}", "{port}"] }
[answers]
STACK
}

# Prints what the answers' and the card's checks said in $results/NAME.json. One that ended so must say PATTERN.
expect() {
    "$python" - "$results/$1.json" "$2" "$3" <<'PYTHON'
import json, re, sys
path, outcome, pattern = sys.argv[1:]
result = json.load(open(path))
report = result.get("report", result)  # of a build, or of a test
checks = [each for each in report["checks"] if each["id"].startswith(("serve.answers", "serve.card"))]
print(*(f"{each['outcome']} {each['id']}: {each['detail']}" for each in checks), sep="\n")
is_said = any(each["outcome"] == outcome and re.search(pattern, each["detail"]) for each in checks)
is_refused = report["verdict"] == "failed" and not result.get("tags")
sys.exit(not is_said or is_refused != (outcome == "failed"))
PYTHON
}

# Tests the card's image again with one variable set, and leaves $results/NAME.json.
retest() {
    kiln test "$(image_of on-card)" --tier=serve --env="$2" $on_card --json >"$results/$1.json" || true
}

say "record on the CPU"
rm -f "$work"/*.answers
cp "$here/seeded_server.py" "$work/server.py"
write_service cpu cpu >"$work/on-cpu.toml"
verify on-cpu
say "float32 on the card"
write_service "$vendor" "$vendor" >"$work/on-card.toml"
cp "$work/on-cpu.answers" "$work/on-card.answers"
verify on-card $on_card
expect on-card passed "as recorded|relative error"
for dtype in float16 bfloat16; do
    say "$dtype"
    retest "$dtype" "DTYPE=$dtype"
    expect "$dtype" passed "relative error"
done
say "a fault on the card alone"
retest fault "FAULT_ON=$vendor"
expect fault failed "first place that differs is layers.3.attention "
say "kiln dev"
"$python" "$here/edit_loop.py" "$work/server.py" kiln dev "$work/on-card.toml" $on_card 2>"$results/dev.log"
[ "$vendor" = cpu ] && exit
say "a server that stays on the CPU"
write_service "$vendor" cpu >"$work/stays.toml"
cp "$work/on-cpu.answers" "$work/stays.answers"
kiln build "$work/stays.toml" $on_card --offline --json >"$results/stays.json" || true
expect stays failed "without using the card"
say "done; $work can be deleted"
