"""Ask a chat model from Hugging Face a question. The first run imports it from ONNX, compresses it and saves it."""

import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

if not all(map(find_spec, ["onnxscript", "tokenizers", "torch", "transformers"])):
    sys.exit('This example needs more packages: pip install ".[generate]"')

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from netbrew.net import onnx, pair, workspace
from netbrew.transforms import passes

MODEL, LAYERS, HEADS, WIDTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 30, 3, 64
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
TEMPLATE = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
MOST_TOKENS = 200

question = sys.argv[1] if len(sys.argv) > 1 else "Why is the sky blue?"
folder = Path(sys.argv[2] if len(sys.argv) > 2 else "build/smollm")


def export(path: Path) -> None:
    """Write one step as ONNX. It takes new tokens and past keys and values, and gives scores and longer ones."""
    import torch
    from transformers import DynamicCache, LlamaForCausalLM

    class Step(LlamaForCausalLM):
        def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            scores = super().forward(tokens, past_key_values=cache, logits_to_keep=1).logits
            return [scores, *(half for layer in cache.layers for half in (layer.keys, layer.values))]

    step = Step.from_pretrained(MODEL, dtype=torch.float32).eval()
    inputs = torch.ones(1, 4, dtype=torch.int64), [torch.zeros(1, HEADS, 5, WIDTH) for _ in range(2 * LAYERS)]
    free_axes = {1: torch.export.Dim.DYNAMIC}, [{2: torch.export.Dim.DYNAMIC}] * (2 * LAYERS)
    torch.onnx.export(step, inputs, path, dynamic_shapes=free_axes, verbose=False)


if not (folder / "predict_net.pb").exists():
    with TemporaryDirectory() as scratch:
        export(Path(scratch, "model.onnx"))
        init_net, net = onnx.import_model(Path(scratch, "model.onnx"))
        passes.compress_weights(dtype="int8").apply(net, init_net=init_net)
        pair.save(folder, init_net, net, weights="safetensors")

predictor = workspace.Predictor(*pair.load(folder))  # maps the weights, and doesn't copy them
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))

tokens = tokenizer.encode(TEMPLATE.format(SYSTEM, question)).ids
past = [np.zeros((1, HEADS, 0, WIDTH), np.float32)] * (2 * LAYERS)
stream = DecodeStream(skip_special_tokens=True)  # holds a token back until its character is whole
for _ in range(MOST_TOKENS):
    scores, *past = predictor.run([np.array([tokens]), *past])  # fed back as they are, they grow in place
    tokens = [int(scores.argmax())]
    if tokens[0] == tokenizer.token_to_id("<|im_end|>"):
        break
    print(stream.step(tokenizer, tokens[0]) or "", end="", flush=True)
print()
