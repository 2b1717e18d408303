"""Pretrained models from Hugging Face, and the jobs that people run on them.

Only `torch_module` and `export` need PyTorch and transformers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from child import Child
from graph import Array, Feeds, Predict

EXPORTS = Path(__file__).resolve().parent.parent / "build" / "models"


class Model(NamedTuple):
    name: str
    source: str  # on Hugging Face
    kind: str  # the class in transformers that loads it
    call: Callable[..., list[Any]]  # takes the PyTorch module, and then the inputs in order
    example: Feeds
    free_axes: dict[str, tuple[int, ...]]


class Workload(NamedTuple):
    """A job returns results to compare. Its flag asks for a short warm-up, on lengths that the job doesn't use."""

    model: Model
    job: Callable[[Predict, bool], Array]
    trains: bool = False  # then a call also takes "label", takes a step of Adam and returns the loss
    adapted: tuple[str, ...] = ()  # the layers that get LoRA. Then the rest is frozen, but for the classifier.


def torch_module(model: Model) -> Any:
    import torch
    import transformers

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            torch.manual_seed(0)  # for a head that the model lacks
            self.inner = getattr(transformers, model.kind).from_pretrained(model.source, dtype=torch.float32)

        def forward(self, *inputs: Any) -> Any:
            return tuple(model.call(self.inner, *inputs))

    return Module().eval()


def export(model: Model, python: str, threads: int) -> str:
    """The path of the model's ONNX file. The first time, PyTorch writes it, in that Python."""
    folder = EXPORTS / model.name
    if not folder.exists():
        print(f"Exporting {model.source} to {folder}", flush=True)
        EXPORTS.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=EXPORTS) as scratch:  # so that an interrupted export isn't taken for a whole one
            (written := Path(scratch, model.name)).mkdir()
            Child(_write_onnx, model.name, str(written / "model.onnx"), threads=threads, python=python).result()
            written.rename(folder)
    return str(folder / "model.onnx")


def _write_onnx(name: str, path: str) -> None:
    import torch

    model = next(work.model for work in WORKLOADS.values() if work.model.name == name)
    inputs = tuple(torch.from_numpy(value.copy()) for value in model.example.values())
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in model.free_axes.values())
    with torch.no_grad():
        torch.onnx.export(torch_module(model), inputs, path, input_names=list(model.example), dynamic_shapes=(free,))


def save_pair(path: str, folder: str, compression: dict[str, Any] | None = None) -> None:
    """Import an ONNX file and save it as a pair. `compression` holds the options of `compress_weights`."""
    from netbrew.net import onnx, pair
    from netbrew.transforms import passes

    init_net, net = onnx.import_model(path)
    if compression:
        passes.compress_weights(**compression).apply(net, init_net=init_net)
    pair.save(folder, init_net, net, weights="safetensors")


def _text(batch: int, length: int) -> Feeds:
    ids = np.random.RandomState(length).randint(1000, 5000, (batch, length)).astype(np.int64)
    return {"ids": ids, "mask": np.ones_like(ids)}


def _draw(*shape: int) -> Array:
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def _decoder(name: str, source: str, layers: int, heads: int, width: int) -> Model:
    """A model that takes the keys and values so far, and gives the last token's logits and longer keys and values."""

    def call(module: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> list[Any]:
        from transformers import DynamicCache

        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        out = module(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        return [out.logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))]

    tokens = {"ids": _text(2, 4)["ids"], "mask": _text(2, 9)["mask"], "positions": np.tile(np.arange(5, 9), (2, 1))}
    past = {f"past{n}": _draw(2, heads, 5, width) for n in range(2 * layers)}
    free_axes = dict.fromkeys(tokens, (0, 1)) | dict.fromkeys(past, (0, 2))
    return Model(name, source, "AutoModelForCausalLM", call, tokens | past, free_axes)


def decode(model: Model, predict: Predict, ids: Array, prompt: int) -> Iterator[Array]:
    """The logits that follow the first `prompt` tokens, and then each later one, with the keys and values fed back."""
    past = {name: value[:1, :, :0].copy() for name, value in model.example.items() if name.startswith("past")}
    seen = 0
    for end in range(prompt, ids.shape[1] + 1):
        feeds = {"ids": ids[:, seen:end], "mask": np.ones((1, end), np.int64), "positions": np.arange(seen, end)[None]}
        logits, *longer = predict(feeds | past)
        past, seen = dict(zip(past, longer, strict=True)), end
        yield logits.ravel()


def _generate(model: Model, predict: Predict, warming: bool) -> Array:
    """A prompt of 32 tokens, and then 96 one at a time. They are given, so that no near tie parts the engines."""
    prompt, tokens = (200, 4) if warming else (32, 96)
    return np.array([logits.max() for logits in decode(model, predict, _text(1, prompt + tokens)["ids"], prompt)])


def _stream(predict: Predict, warming: bool) -> Array:
    """Eighty requests, each of a length that hasn't come before."""
    lengths = (90, 91, 92) if warming else np.random.RandomState(0).permutation(np.arange(8, 88))
    return np.array([predict(_text(1, int(length)))[0].ravel()[:2] for length in lengths])


def _repeat(feeds: Feeds, times: int, predict: Predict, warming: bool) -> Array:
    return [predict(feeds)[0].ravel()[:500].copy() for _ in range(2 if warming else times)][-1]


def _fine_tune(step: Predict, warming: bool) -> Array:
    """Eight steps, with at least the embeddings frozen, on batches of 8 that are padded to different lengths."""
    labels = np.arange(8, dtype=np.int32) % 2
    losses = [step(_text(8, length) | {"label": labels})[0] for length in ((80, 79) if warming else range(40, 72, 4))]
    return np.array(losses[:1])


DISTILBERT = Model(
    "distilbert",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "AutoModelForSequenceClassification",
    lambda module, ids, mask: [module(input_ids=ids, attention_mask=mask).logits],
    _text(2, 8),
    {"ids": (0, 1), "mask": (0, 1)},
)
MINILM = DISTILBERT._replace(name="minilm", source="sentence-transformers/all-MiniLM-L6-v2")
DINO = Model(
    "dino",
    "facebook/dinov2-small",
    "AutoModel",
    lambda module, image: [module(pixel_values=image).pooler_output],
    {"image": _draw(2, 3, 224, 224)},
    {"image": (0,)},
)
WHISPER = Model(
    "whisper",
    "openai/whisper-tiny",
    "WhisperForConditionalGeneration",
    lambda module, sound, ids: [module(input_features=sound, decoder_input_ids=ids, use_cache=False).logits],
    {"sound": _draw(2, 80, 3000), "ids": _text(2, 4)["ids"]},
    {"sound": (0,), "ids": (0, 1)},
)
GPT2 = _decoder("gpt2", "distilbert/distilgpt2", layers=6, heads=12, width=64)
SMOLLM = _decoder("smollm", "HuggingFaceTB/SmolLM2-135M-Instruct", layers=30, heads=3, width=64)

WORKLOADS = {
    "distilbert_stream": Workload(DISTILBERT, _stream),
    "dino_infer": Workload(DINO, partial(_repeat, {"image": _draw(1, 3, 224, 224)}, 15)),
    "whisper_infer": Workload(WHISPER, partial(_repeat, {"sound": _draw(1, 80, 3000), "ids": _text(1, 24)["ids"]}, 4)),
    "gpt2_generate": Workload(GPT2, partial(_generate, GPT2)),
    "smollm_generate": Workload(SMOLLM, partial(_generate, SMOLLM)),
    "distilbert_tune": Workload(DISTILBERT, _fine_tune, trains=True),
    "distilbert_lora": Workload(DISTILBERT, _fine_tune, trains=True, adapted=("q_lin", "v_lin")),
    "minilm_lora": Workload(MINILM, _fine_tune, trains=True, adapted=("query", "value")),
}
