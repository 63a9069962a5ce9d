"""ops.sample against torch.multinomial, and against one plain read of the weights. Exits 1 on a missed target."""

import argparse
import sys
from functools import partial

import torch
from ops_harness import CATEGORIES, Table, eager, load_compat, replayed

# Rows: the least speed-up over torch.multinomial, and the most time as a multiple of probs.sum(-1).
TARGETS = {
    "cuda": {1: (6, None), 8: (6, None), 64: (8, None), 256: (8, 1.15), 1024: (8, 1.15)},
    "cpu": {1: (40, None), 64: (40, None)},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=TARGETS, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    ops = load_compat(arguments.device).ops
    measure = replayed if arguments.device == "cuda" else partial(eager, calls=2)

    table = Table("Rows", "`ops.sample`", "`torch.multinomial`", "`probs.sum(-1)`", "Speed-up", "Of the sum")
    for rows, (speed_up, of_sum) in TARGETS[arguments.device].items():
        probs = torch.randn(rows, CATEGORIES, device=arguments.device).softmax(-1)
        probs = probs.to(getattr(torch, arguments.dtype))
        ours, stock, read = measure(
            partial(ops.sample, probs), partial(torch.multinomial, probs, 1), partial(probs.sum, -1)
        )
        table.row(rows, ours, stock, read, table.at_least(stock / ours, speed_up), table.at_most(ours / read, of_sum))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
