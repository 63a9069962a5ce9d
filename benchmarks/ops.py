"""ops.log and ops.multinomial against torch's, under graph replay. Exits 1 on a missed target."""

import sys
from functools import partial

import torch
from ops_harness import CATEGORIES, Table, eager, load_compat, replayed


def main() -> int:
    if not torch.cuda.is_available():
        print("Not run: this benchmark needs an NVIDIA GPU.")
        return 0
    ops = load_compat("cuda").ops
    table = Table("Operator", "Dtype", "Rows", "Ours", "torch's", "Ratio")
    for dtype in ("float32", "float16", "bfloat16"):
        for rows in (1, 8, 64, 256, 1024):
            x = torch.rand(rows, CATEGORIES, device="cuda").to(getattr(torch, dtype))
            ours, stock = replayed(partial(ops.log, x), partial(torch.log, x))
            table.row("log", dtype, rows, ours, stock, table.at_most(ours / stock, 1.1))
    for rows in (1, 64, 1024):
        x = torch.rand(rows, CATEGORIES, device="cuda")
        ours, stock = eager(partial(ops.log, x), partial(torch.log, x), calls=100, wait=torch.cuda.synchronize)
        table.row("log, with no graph", "float32", rows, ours, stock, table.at_most(ours / stock, None))
        ours, stock = replayed(partial(ops.multinomial, x, 1), partial(torch.multinomial, x, 1))
        table.row("multinomial", "float32", rows, ours, stock, table.at_most(ours / stock, None))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
