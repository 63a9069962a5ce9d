"""Prints the seconds that the first call of a compiled transformer block takes, with torch.compile's own imports."""

import time

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_grad_enabled(False)
block = torch.nn.TransformerEncoderLayer(512, 8, activation=torch.nn.SiLU(), batch_first=True, device=device).eval()
tokens = torch.randn(4, 128, 512, device=device)
expected = block(tokens).cpu()

started = time.perf_counter()
answer = torch.compile(lambda x: block(x), fullgraph=True)(tokens).cpu()
seconds = time.perf_counter() - started
torch.testing.assert_close(answer, expected, atol=1e-2, rtol=1e-2)
print(f"{seconds:.2f}")
