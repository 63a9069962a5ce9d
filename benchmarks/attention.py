"""flash_attn_varlen_func, checks included, against the bare ATen call. Exits 1 on a missed target."""

import sys
from functools import partial

import torch
from ops_harness import Table, eager, load_compat, replayed

TOKENS, HEADS, KEY_HEADS, HEAD_SIZE = 4096, 32, 8, 128


def main() -> int:
    if not torch.cuda.is_available():
        print("Not run: this benchmark needs an NVIDIA GPU.")
        return 0
    attention = load_compat("cuda").flash_attn_varlen_func
    q, k, v = (
        torch.randn(TOKENS, heads, HEAD_SIZE, dtype=torch.bfloat16, device="cuda")
        for heads in (HEADS, KEY_HEADS, KEY_HEADS)
    )
    modes = {"eager": partial(eager, calls=100, wait=torch.cuda.synchronize), "graph": replayed}

    table = Table("Sequences", "Mode", "Ours", "Bare ATen", "Ratio")
    for sequences in (1, 4, 16):
        length = TOKENS // sequences
        offsets = torch.arange(0, TOKENS + 1, length, dtype=torch.int32, device="cuda")
        batch = (q, k, v, offsets, offsets, length, length)
        for mode, measure in modes.items():
            ours, bare = measure(
                partial(attention, *batch, causal=True),
                partial(torch.ops.aten._flash_attention_forward.default, *batch, 0.0, True, False),
            )
            table.row(f"{sequences} x {length}", mode, ours, bare, table.at_most(ours / bare, 1.05))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
