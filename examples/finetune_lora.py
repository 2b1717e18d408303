"""Fine-tune a pretrained encoder from ONNX with LoRA, merge the result, export it, and score it in ONNX Runtime.

The task is to say whether a sentence puts Anna ahead of Ben, which the encoder's own features barely show.
"""

import itertools
import sys
from importlib.util import find_spec
from pathlib import Path

if not all(map(find_spec, ["huggingface_hub", "onnxruntime", "tokenizers", "tqdm"])):
    sys.exit('This example needs more packages: pip install ".[finetune]"')

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import trange

from netbrew import ops
from netbrew.net import brew, onnx, optimizer, pair, workspace
from netbrew.transforms import passes

MODEL, WIDTH, STEPS, BATCH = "Xenova/all-MiniLM-L6-v2", 384, 150, 16
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/lora")
ops.set_seed(0)
rng = np.random.default_rng(0)

AHEAD, BEHIND = ["beat", "was faster than", "finished before"], ["lost to", "was slower than", "finished after"]
EVENTS = ["race", "final", "marathon", "sprint", "rally", "regatta", "relay", "derby", "heat", "trial", "climb", "swim"]
DAYS = ["on Monday", "last week", "yesterday", "in the rain", "again", "this spring"]


def sentences(events: list[str]) -> tuple[list[str], np.ndarray]:
    cases = list(itertools.product([("Anna", "Ben"), ("Ben", "Anna")], AHEAD + BEHIND, events, DAYS))
    texts = [f"{first} {verb} {second} in the {event} {day}." for (first, second), verb, event, day in cases]
    return texts, np.int32([(names[0] == "Anna") == (verb in AHEAD) for names, verb, *_ in cases])


tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
(train_texts, train_labels), (test_texts, test_labels) = sentences(EVENTS[:8]), sentences(EVENTS[8:])


def encode(texts: list[str]) -> dict[str, np.ndarray]:
    encodings = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def fine_tune(name: str, hook: object) -> float:
    """Train a new head on the encoder, after the hook has had its say. Returns the accuracy on other events."""
    workspace.ResetWorkspace()
    model = pair.to_trainable(*onnx.import_model(hf_hub_download(MODEL, "onnx/model.onnx")))
    pooled = model.ReduceMean("last_hidden_state", "pooled", axes=[1], keepdims=0)
    scores = brew.fc(model, pooled, "head", WIDTH, 2)
    _, loss = model.SoftmaxWithLoss([scores, "label"], ["probabilities", "loss"])
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=hook)
    optimizer.build_adam(model, 0.002)

    test = encode(test_texts)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=[*test, "label"], keep=[loss])
    for _ in (bar := trange(STEPS, desc=name)):
        chosen = rng.choice(len(train_texts), BATCH, replace=False)
        for blob, value in (encode([train_texts[at] for at in chosen]) | {"label": train_labels[chosen]}).items():
            workspace.FeedBlob(blob, value)
        workspace.RunNet(model.net)
        bar.set_postfix(loss=f"{workspace.FetchBlob(loss):.3f}", refresh=False)

    pair.save(folder / name, model, inputs=list(test), outputs=[scores])
    init_net, net = pair.load(folder / name)
    passes.merge_lora.apply(net, init_net=init_net)  # the exported model is as large and as fast as the encoder was
    exported = onnx.export_model(init_net, net, test, free_axes=dict.fromkeys(test, (0, 1)))
    onnx.save_model(exported, folder / f"{name}.onnx")
    (found,) = onnxruntime.InferenceSession(folder / f"{name}.onnx").run(None, test)
    return float(np.mean(found.argmax(1) == test_labels))


head_only = fine_tune("head", passes.freeze(names=["embeddings*", "encoder*"]))
adapted = fine_tune("lora", passes.lora(names=["*query*", "*value*"], rank=8, alpha=16, train=["head"]))
print(f"Accuracy in ONNX Runtime: {head_only:.0%} with a new head alone, {adapted:.0%} with LoRA")
