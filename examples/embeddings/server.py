"""POST /embed turns texts into unit vectors, so that a dot product says how alike two texts are."""

from threading import Lock
from typing import Annotated

import torch
from fastapi import Body, FastAPI
from transformers import AutoModel, AutoTokenizer

MODEL = "/models/embedder"
MAX_TOKENS = 256  # as in the model's sentence_bert_config.json

device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModel.from_pretrained(MODEL).to(device)
in_use = Lock()  # FastAPI serves requests from several threads, and a tokenizer takes one at a time
app = FastAPI()


@app.get("/health")
def health() -> str:
    return "ready"


@app.post("/embed")
def embed(texts: Annotated[list[str], Body(embed=True, min_length=1, max_length=256)]) -> list[list[float]]:
    with in_use, torch.inference_mode():
        batch = tokenizer(texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt").to(device)
        tokens = model(**batch).last_hidden_state
    total = (tokens * batch.attention_mask.unsqueeze(-1)).sum(dim=1)  # less the padding
    return torch.nn.functional.normalize(total).tolist()
