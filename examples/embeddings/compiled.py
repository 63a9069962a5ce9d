"""The same server under torch.compile. Its layers are alike, so one is traced and compiled for all."""

from server import app, model

for layer in model.encoder.layer:
    layer.compile(dynamic=True)

__all__ = ["app"]
