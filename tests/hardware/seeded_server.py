"""OpenAI-style embeddings from an encoder of MiniLM's shape, with seeded weights: seeded_server.py HOST PORT.

$DEVICE and $DTYPE say where it runs. On the device type in $FAULT_ON, one layer's attention has the wrong scale.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from torch import nn

WIDTH, HEADS, LAYERS = 384, 12, 6


class Attention(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number, self.qkv = number, nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, hidden):
        heads = self.qkv(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_faulty = self.number == 3 and hidden.device.type == os.environ.get("FAULT_ON")
        mixed = nn.functional.scaled_dot_product_attention(*heads, scale=1.0 if is_faulty else None)
        return mixed.transpose(1, 2).flatten(2)


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.attention, self.norm = Attention(number), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, hidden):
        hidden = self.norm(hidden + self.attention(hidden))
        return self.norm(hidden + self.mlp(hidden))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layers = nn.Embedding(256, WIDTH), nn.Sequential(*map(Layer, range(LAYERS)))

    def forward(self, input_ids):
        return nn.functional.normalize(self.layers(self.table(input_ids)).float().mean(1))


def embed(text):
    with torch.inference_mode():
        return model(input_ids=torch.tensor([list(text.encode())], device=os.environ["DEVICE"]))[0].tolist()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200 if self.path == "/health" else 404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/embeddings":
            return self.reply(404, {})
        texts = json.loads(body)["input"]
        vectors = map(embed, [texts] if isinstance(texts, str) else texts)
        return self.reply(200, {"data": [{"embedding": each} for each in vectors]})

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


torch.manual_seed(0)
model = Encoder().eval().to(os.environ["DEVICE"], getattr(torch, os.environ.get("DTYPE", "float32")))
HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
