"""POST /transcribe takes a WAV, FLAC, Ogg or MP3 file as its body, and answers with the words."""

import io
from threading import Lock
from typing import Annotated

import soundfile
import soxr
import torch
from fastapi import Body, FastAPI, HTTPException
from transformers import pipeline

device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
whisper = pipeline("automatic-speech-recognition", "/models/whisper", device=device)
in_use = Lock()  # FastAPI serves requests from several threads, and a pipeline takes one at a time
app = FastAPI()


@app.get("/health")
def health() -> str:
    return "ready"


@app.post("/transcribe")
def transcribe(audio: Annotated[bytes, Body(media_type="application/octet-stream")]) -> dict[str, str]:
    try:
        channels, rate = soundfile.read(io.BytesIO(audio), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise HTTPException(415, error.error_string) from error
    samples = soxr.resample(channels.mean(axis=1), rate, whisper.feature_extractor.sampling_rate)
    with in_use:
        heard = whisper(samples, return_timestamps=True)  # Whisper needs them to go on past 30 seconds
    return {"text": heard["text"].strip()}
