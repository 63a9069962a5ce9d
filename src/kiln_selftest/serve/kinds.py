"""Which kinds of request a model offers, told from its files. A server's refusal cannot tell: it may be the fault."""

import json
import re
from pathlib import Path
from typing import Any

ALL = ("completion", "chat", "image-chat", "transcription", "speech")


def offered_by(folder: Path) -> set[str]:
    config = _read(folder / "config.json")
    names = _names(config)
    if re.search(r"(?i)tts|texttospeech", names):
        return {"speech"}
    if re.search(r"(?i:whisper|speechtotext|speech2text|_asr\b)|ASR|ForCTC", names):
        return {"transcription"}
    kinds = {"completion"}
    if not config or any(folder.glob("chat_template.*")) or "chat_template" in _read(folder / "tokenizer_config.json"):
        kinds.add("chat")
        if {*config, *(config.get("thinker_config") or {})} & {"vision_config", "visual"}:
            kinds.add("image-chat")
    return kinds


def surely_offered_by(folder: Path) -> set[str]:
    """Nobody has said that this model generates anything. It may embed, rank or classify."""
    kinds = offered_by(folder)
    writes_text = re.search(r"ForCausalLM|LMHead|ForConditionalGeneration", _names(_read(folder / "config.json")))
    return kinds if writes_text else kinds & {"speech", "transcription"}


def _names(config: dict[str, Any]) -> str:
    return " ".join(map(str, [config.get("model_type"), *(config.get("architectures") or [])]))


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
