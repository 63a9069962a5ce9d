"""A server for benchmarks/answers.py: answers_server.py MODEL PORT. It loads one real model, once.

POST /plant {"change": NAME} takes a fresh copy of the model, applies a fault or a harmless change to it, and answers
with the place at which a fault must be found. Every other POST is for the model.
"""

import base64
import copy
import io
import json
import sys
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy
import torch
import transformers
from answers_cases import MODELS
from huggingface_hub import snapshot_download
from PIL import Image

CASE = MODELS[sys.argv[1]]
FILES = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.*", "merges.txt", "special_tokens_map.json"]
FOLDER = snapshot_download(CASE.source, allow_patterns=FILES, ignore_patterns=["*/*"])
PRISTINE = getattr(transformers, CASE.loader).from_pretrained(FOLDER, dtype=torch.float32).eval()
INPUTS = "the model's inputs"


class Service:
    """The model, and the settings of the code around it."""

    def __init__(self):
        self.model = copy.deepcopy(PRISTINE)
        self.prepares_wrongly = self.one_at_a_time = self.ignores_mask = False
        self.stale = None
        torch.set_num_threads(1)

    def answer(self, request):
        with torch.inference_mode():
            return getattr(self, CASE.task)(request)

    def encode(self, *texts):
        batch = TOKENIZER(*texts, padding=True, return_tensors="pt", add_special_tokens=not self.prepares_wrongly)
        if self.stale is not None:  # a buffer that is filled once for each size of batch
            batch = self.stale.setdefault(len(texts[0]), batch)
        mask = batch["attention_mask"]
        given = {**batch, "attention_mask": torch.ones_like(mask) if self.ignores_mask else mask}
        return self.model(**given), mask

    def batches(self, items):
        return [[each] for each in items] if self.one_at_a_time else [items]

    def embeddings(self, request):
        vectors = []
        for texts in self.batches(request["input"]):
            output, mask = self.encode(texts)
            vectors += torch.nn.functional.normalize((output[0].float() * mask.unsqueeze(-1)).sum(1))
        as_base64 = request.get("encoding_format") == "base64"
        encoded = [
            base64.b64encode(each.numpy().tobytes()).decode() if as_base64 else each.tolist() for each in vectors
        ]
        return {"data": [{"index": number, "embedding": each} for number, each in enumerate(encoded)]}

    def reranking(self, request):
        scores = []
        for documents in self.batches(request["documents"]):
            logits = self.encode([request["query"]] * len(documents), documents)[0].logits[:, 0].float()
            scores += (logits if request.get("raw_scores") else logits.sigmoid()).tolist()
        ranked = sorted(enumerate(scores), key=lambda pair: -pair[1])[: request.get("top_n")]
        return {"results": [{"index": index, "relevance_score": score} for index, score in ranked]}

    def chat(self, request):
        prompt = request["prompt"]
        if TOKENIZER.chat_template:
            turns = [{"role": "user", "content": prompt}]
            prompt = TOKENIZER.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        given = TOKENIZER(" " * self.prepares_wrongly + prompt, return_tensors="pt")
        options = {"max_new_tokens": 10, "do_sample": False, "pad_token_id": TOKENIZER.eos_token_id}
        made = self.model.generate(**given, **options, return_dict_in_generate=True, output_logits=True)
        tokens = made.sequences[0, given["input_ids"].shape[1] :].tolist()
        choice = {"index": 0, "message": {"content": TOKENIZER.decode(tokens)}}
        if request.get("logprobs"):
            choice["logprobs"] = {"content": [logprobs_of(*pair) for pair in zip(tokens, made.logits, strict=True)]}
        return {"choices": [choice], "usage": {"completion_tokens": len(tokens)}}

    def speech(self, request):
        with wave.open(io.BytesIO(base64.b64decode(request["audio"]))) as file:
            samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        samples = samples[::2] if self.prepares_wrongly else samples  # 8 kHz, taken for 16
        given = PROCESSOR(samples, sampling_rate=16000, return_tensors="pt").to(self.model.dtype)
        if self.model.can_generate():
            tokens = self.model.generate(**given, language="en", max_new_tokens=24)
            return {"text": PROCESSOR.batch_decode(tokens, skip_special_tokens=True)[0]}
        return {"text": PROCESSOR.batch_decode(self.model(**given).logits.argmax(-1))[0]}

    def images(self, request):
        picture = Image.open(io.BytesIO(base64.b64decode(request["image"]))).convert("RGB")
        picture = Image.merge("RGB", picture.split()[::-1]) if self.prepares_wrongly else picture
        pixels = PROCESSOR(picture, return_tensors="pt")["pixel_values"].to(self.model.dtype)
        scores, ids = self.model(pixel_values=pixels).logits[0].float().softmax(-1).topk(5)
        labels = [self.model.config.id2label[each] for each in ids.tolist()]
        return [{"label": label, "score": score} for label, score in zip(labels, scores.tolist(), strict=True)]

    def part(self, name):
        path = f"{CASE.layers}.{CASE.layer}.{getattr(CASE, name)}"
        return path, self.model.get_submodule(path)

    # Faults. Each returns where it is.

    def outputs_lost(self):
        path, linear = self.part("linear")
        linear.register_forward_hook(lambda _, __, output: output.index_fill(-1, torch.arange(-8, 0), 0))
        return path

    def bias_not_loaded(self):
        path, module = self.part("biased")
        module.bias.data.zero_()
        return path

    def weight_left_random(self):
        path, linear = self.part("linear")
        linear.weight.data.normal_(std=0.02, generator=torch.Generator().manual_seed(0))
        return path

    def layer_dropped(self):
        layers = self.model.get_submodule(CASE.layers)
        del layers[-1]
        return f"{CASE.layers}.{len(layers)}"

    def gelu_by_sigmoid(self):
        """CLIP's approximation, in every layer."""
        for layer in self.model.get_submodule(CASE.layers):
            layer.get_submodule(CASE.activation).forward = lambda x: x * torch.sigmoid(1.702 * x)
        return f"{CASE.layers}.0.{CASE.activation}"

    def attention_scaled(self):
        path, attention = self.part("attention")
        attention.scaling *= 1.41
        return path

    def attention_wrong_for_odd_lengths(self):
        path, attention = self.part("attention")
        sound = attention.forward

        def forward(*args, **kwargs):
            output, *rest = sound(*args, **kwargs)
            return output.roll(output.shape[1] % 2, 1), *rest

        attention.forward = forward
        return path

    def left_in_training_mode(self):
        self.model.train()
        return CASE.first_to_train

    def overflow(self):
        path, linear = self.part("linear")
        linear.weight.data.view(-1)[0] = torch.inf
        return path

    def positions_shifted(self):
        table = self.model.get_submodule(CASE.positions)
        table.weight.data = table.weight.data.roll(-1, 0)
        return CASE.positions

    def mask_ignored(self):
        self.ignores_mask = True
        return INPUTS

    def input_prepared_wrongly(self):
        """No special tokens; a space before the prompt; the wrong sample rate; BGR for RGB."""
        self.prepares_wrongly = True
        return INPUTS

    def one_answer_for_two_inputs(self):
        self.stale = {}
        return INPUTS

    # Harmless changes.

    def nothing(self):
        pass

    def float16(self):
        self.model.half()

    def bfloat16(self):
        self.model.bfloat16()

    def threads(self):
        torch.set_num_threads(2)

    def batching(self):
        self.one_at_a_time = True

    def attention_kernel(self):
        self.model.set_attn_implementation("eager")

    def compiled(self):
        for layer in self.model.get_submodule(CASE.layers):
            layer.compile(dynamic=True)


def logprobs_of(token, logits):
    logprobs = logits[0].float().log_softmax(-1)
    top = [{"token": TOKENIZER.decode([each]), "logprob": logprobs[each].item()} for each in logprobs.topk(5).indices]
    return {"token": TOKENIZER.decode([token]), "logprob": logprobs[token].item(), "top_logprobs": top}


class Handler(BaseHTTPRequestHandler):
    service = None

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/plant":
            Handler.service = Service()
            reply = getattr(self.service, request["change"])()
        else:
            reply = self.service.answer(request)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


if CASE.task == "speech":
    PROCESSOR = transformers.AutoProcessor.from_pretrained(FOLDER)
elif CASE.task == "images":
    PROCESSOR = transformers.AutoImageProcessor.from_pretrained(FOLDER, backend="pil")
else:
    TOKENIZER = transformers.AutoTokenizer.from_pretrained(FOLDER)
HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
