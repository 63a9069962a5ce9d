"""A mock of an OpenAI-style server, with no model behind it: `python model_server.py PORT [FAULT...]`.

It answers the serve tier's questions by rote, so it shows how answers are judged, and nothing about a real server.
"""

import base64
import io
import json
import math
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import time
import wave
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, FAULTS = int(sys.argv[1]), sys.argv[2:]
NAME = "its-own-name"


def sound(text):
    seconds = 1 if "fixed-length" in FAULTS else len(text.split()) / 3
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        for n in range(int(8000 * seconds)):
            sample = random.uniform(-1, 1) if "noise" in FAULTS else math.sin(n / 5) * math.sin(n / 600) ** 2
            file.writeframesraw(struct.pack("<h", int(sample * 9000 * ("silence" not in FAULTS))))
    return buffer.getvalue()


def colour(url):
    png = base64.b64decode(url.partition(",")[2])
    pixel = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])[1:4]
    return "red" if "blind" in FAULTS else {b"\xff\0\0": "red", b"\0\0\xff": "blue"}[pixel]


def reply(body):
    asked = body.get("prompt") or body["messages"][-1]["content"]
    if isinstance(asked, list):
        return f"It is {colour(asked[0]['image_url']['url'])}."
    if "Question:" in asked:  # right for even sums, wrong for odd ones, and lost above 100
        assert (body["temperature"], asked.count("####")) == (0, 2)
        total = sum(map(int, re.findall(r"\d+", asked.rpartition("Question:")[2])))
        return " No idea." if total > 100 else f" So 1 + 1.\n#### {total + total % 2}\n\nQuestion: 77"
    right = " Thursday, Friday" if "prompt" in body else "The capital is Paris."
    return "the of and to" if "nonsense" in FAULTS else right + "!" * 40 * ("loops" in FAULTS)


class Handler(BaseHTTPRequestHandler):
    def send(self, data, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(data if isinstance(data, bytes) else json.dumps(data).encode())

    def do_GET(self):
        self.send({"data": [{"id": NAME}]}, 503 if "never-ready" in FAULTS else 200)

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if "hangs-up-first" in FAULTS:  # a large process ends well after its sockets close
            self.server.socket.shutdown(socket.SHUT_RDWR)
            self.connection.shutdown(socket.SHUT_RDWR)
            time.sleep(0.5)
        if "dies" in FAULTS:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "stalls" in FAULTS:
            open(os.environ["PIDS"] + ".asked", "w").close()
            time.sleep(600)
        if self.path.endswith("transcriptions"):
            heard = b"RIFF" in data and "deaf" not in FAULTS
            return self.send({"text": " The weather is nice today." if heard else " you"})
        body = json.loads(data)
        if body["model"] != NAME or "refuses" in FAULTS:
            return self.send({"detail": "no such model"}, 404)
        if "short-context" in FAULTS and body["max_tokens"] > 512:  # as vLLM does
            return self.send({"error": {"message": "max_tokens cannot be greater than max_model_len"}}, 400)
        if "error-as-200" in FAULTS:
            return self.send({"error": {"message": "out of memory"}})
        if self.path.endswith("speech"):
            return self.send(b"ID3" if "mp3" in FAULTS else sound(body["input"]))
        text = reply(body)
        if not body.get("stream"):
            return self.send(
                {"choices": [{"text": text, "message": {"content": text}}], "usage": {"completion_tokens": 9}}
            )
        pieces = [text] if "one-piece" in FAULTS else re.findall(r" ?\S+", text)
        choices = [{"text": piece, "delta": {"content": piece}} for piece in pieces]
        choices += [{"delta": {}, "finish_reason": "stop"}] * ("cut-stream" not in FAULTS)
        events = [json.dumps({"choices": [choice]}) for choice in choices]
        return self.send("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode())


if "no-start" in FAULTS:
    sys.exit("ValueError: the weights do not fit")
print(os.environ.get("SAYS", ""))
if "PIDS" in os.environ:  # a worker that outlives its parent, as real engines' do
    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"])
    with open(os.environ["PIDS"], "w") as pids:
        print(os.getpid(), worker.pid, file=pids)
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
