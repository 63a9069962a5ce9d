"""A tiny torch model in a forked worker: torch_server.py PORT. POST /plant changes it, by a line of code."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

server = HTTPServer(("0.0.0.0", int(sys.argv[1])), None)
if os.fork():
    sys.exit(os.wait()[1])

import torch  # noqa: E402
from torch import nn  # noqa: E402


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.dropout, self.head = nn.Embedding(256, 32), nn.Dropout(), nn.Linear(32, 24)
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(32, 32), nn.GELU()) for _ in range(3))

    def forward(self, input_ids):
        hidden = self.dropout(self.table(input_ids))
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        return self.head(hidden.mean(1))


class Service:
    def __init__(self):
        self.model, self.tokenize, self.extra, self.status = Model().eval(), str.encode, dict, 200
        self.gain = 1

    def run(self, text):
        with torch.inference_mode():
            return self.model(input_ids=torch.tensor([list(self.tokenize(text))]))[0].float()


class Handler(BaseHTTPRequestHandler):
    service = Service()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(data) if data.startswith(b"{") else {}
        service, status, reply = self.service, self.service.status, {}
        if self.path == "/plant":
            Handler.service, status = Service(), 200
            exec(body["code"], {"it": self.service, "model": self.service.model, "torch": torch, "time": time})
        elif self.path == "/label":
            reply = {"label": f"class {service.run(body['input']).argmax()}"}
        elif self.path == "/next-token":
            values, tokens = service.run(body["input"]).log_softmax(0).topk(3)
            top = [{"token": str(int(token)), "logprob": float(values[at])} for at, token in enumerate(tokens)]
            content = [{**top[0], "top_logprobs": top}]
            reply = {"choices": [{"message": {"content": top[0]["token"]}, "logprobs": {"content": content}}]}
        elif self.path == "/odds":
            reply = {"probabilities": (service.run(body["input"])[:2] * service.gain).softmax(0).tolist()}
        elif self.path == "/v1/embeddings":
            texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
            reply = {"data": [{"embedding": service.run(text).tolist()} for text in texts], **service.extra()}
        elif self.path == "/whoami":
            reply = {"you": self.headers["Authorization"]}
        elif self.path != "/health":
            status = 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


server.RequestHandlerClass = Handler
server.serve_forever()
