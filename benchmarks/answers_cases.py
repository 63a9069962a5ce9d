"""The models of benchmarks/answers.py, and what is done to each. The names are methods in answers_server.py.

The limits were settled on the first model of each task. The others are held out: change no limit for their sake,
and after a new rule, add models that it has not seen.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Case:
    task: str
    source: str
    loader: str
    faults: str
    harmless: str
    layers: str  # the list of layers
    layer: int  # the one that gets a fault; the next four are paths inside it
    linear: str
    biased: str = ""
    attention: str = ""
    activation: str = ""
    positions: str = ""
    first_to_train: str = ""  # the first module that acts otherwise in training
    is_held_out: bool = False


_ALWAYS = "float16 bfloat16 threads another_torch"
_EMBEDDINGS = Case(
    "embeddings",
    "sentence-transformers/all-MiniLM-L6-v2",
    "AutoModel",
    "outputs_lost bias_not_loaded gelu_by_sigmoid attention_scaled layer_dropped input_prepared_wrongly "
    "left_in_training_mode weight_left_random positions_shifted mask_ignored attention_wrong_for_odd_lengths "
    "one_answer_for_two_inputs overflow",
    f"{_ALWAYS} batching attention_kernel compiled",
    layers="encoder.layer",
    layer=3,
    linear="output.dense",
    biased="intermediate.dense",
    attention="attention.self",
    activation="intermediate.intermediate_act_fn",
    positions="embeddings.position_embeddings",
    first_to_train="embeddings.dropout",
)
_RERANKING = replace(
    _EMBEDDINGS,
    task="reranking",
    source="cross-encoder/ms-marco-MiniLM-L6-v2",
    loader="AutoModelForSequenceClassification",
    faults="bias_not_loaded gelu_by_sigmoid layer_dropped input_prepared_wrongly weight_left_random mask_ignored",
    harmless=f"{_ALWAYS} batching attention_kernel",
    layers="bert.encoder.layer",
)
_CHAT = Case(
    "chat",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "AutoModelForCausalLM",
    "layer_dropped input_prepared_wrongly weight_left_random attention_scaled attention_wrong_for_odd_lengths",
    f"{_ALWAYS} attention_kernel",
    layers="model.layers",
    layer=3,
    linear="mlp.down_proj",
    attention="self_attn",
)
_GPT2 = replace(
    _CHAT,
    source="distilbert/distilgpt2",
    layers="transformer.h",
    linear="mlp.c_proj",
    attention="attn",
    is_held_out=True,
)
_SPEECH = Case(
    "speech",
    "openai/whisper-tiny",
    "AutoModelForSpeechSeq2Seq",
    "input_prepared_wrongly weight_left_random layer_dropped",
    "float16 bfloat16 attention_kernel",
    layers="model.encoder.layers",
    layer=1,
    linear="fc2",
)
_IMAGES = Case(
    "images",
    "microsoft/resnet-50",
    "AutoModelForImageClassification",
    "input_prepared_wrongly weight_left_random bias_not_loaded layer_dropped left_in_training_mode",
    _ALWAYS,
    layers="resnet.encoder.stages.2.layers",
    layer=3,
    linear="layer.1.convolution",
    biased="layer.1.normalization",
    first_to_train="resnet.embedder.embedder.normalization",
)

MODELS = {
    "minilm": _EMBEDDINGS,
    "marco-minilm": _RERANKING,
    "smollm2": _CHAT,
    "whisper": _SPEECH,
    "resnet": _IMAGES,
    "e5": replace(_EMBEDDINGS, source="intfloat/e5-small-v2", is_held_out=True),
    "marco-tinybert": replace(_RERANKING, source="cross-encoder/ms-marco-TinyBERT-L2-v2", layer=1, is_held_out=True),
    "distilgpt2": _GPT2,
    "minilm-l12": replace(_EMBEDDINGS, source="sentence-transformers/all-MiniLM-L12-v2", is_held_out=True),
    "gpt2": replace(_GPT2, source="openai-community/gpt2"),
    "wav2vec2": replace(
        _SPEECH,
        source="facebook/wav2vec2-base-960h",
        loader="AutoModelForCTC",
        layers="wav2vec2.encoder.layers",
        linear="feed_forward.output_dense",
        is_held_out=True,
    ),
    "vit": replace(
        _IMAGES,
        source="google/vit-base-patch16-224",
        faults="input_prepared_wrongly weight_left_random bias_not_loaded layer_dropped gelu_by_sigmoid",
        layers="vit.layers",
        linear="mlp.fc2",
        biased="mlp.fc1",
        activation="mlp.activation_fn",
        is_held_out=True,
    ),
}
