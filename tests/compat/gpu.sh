#!/bin/sh
# Everything that needs an NVIDIA GPU: the benchmarks, this folder's tests and the self-test's device tier.
# Needs a Python with a CUDA build of torch and pytest-xdist, and CMake, Ninja and nvcc.
cd "$(dirname "$0")/../.." || exit
python=${PYTHON:-python3}
KILN_OPS_DIR=$(mktemp -d) || exit
trap 'rm -rf "$KILN_OPS_DIR"' EXIT
export KILN_OPS_DIR PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"

arch=$("$python" -c 'import torch; print(*torch.cuda.get_device_capability(), sep="")') || exit
"$python" ops/build.py --out "$KILN_OPS_DIR" --gpu cuda --arch "$arch" || exit

status=0
for benchmark in sampling ops attention; do
    "$python" "benchmarks/$benchmark.py" || status=1
done
COMPAT_TEST_DEVICE=cuda "$python" -m pytest -q -n auto --confcutdir tests/compat tests/compat "$@" || status=1
# With a manifest, so that this Python needs no kiln.
echo '{"format": 1, "foreign": true, "stack": {},
  "selftest": {"device": "cuda", "triton_backend": "nvidia", "collective_backend": "nccl"}}' >"$KILN_OPS_DIR/manifest.json"
"$python" src/kiln_selftest/__main__.py --manifest "$KILN_OPS_DIR/manifest.json" --tier device || status=1
exit $status
