"""Import all-MiniLM-L6-v2 from ONNX, check it, and time it beside ONNX Runtime. The model comes from Hugging Face.

The checks: it matches ONNX Runtime on padded batches, with shapes given and without; it still does when exported again;
a fine-tuning step lowers a loss; and quantization keeps it near the float net on fresh tokens. Each engine is timed in
a process of its own, and its figure is its best round's median run.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import timing
from child import Child
from engines import netdef
from graph import Array

SHAPES = [(1, 128), (8, 128)]
OUTPUT = "last_hidden_state"
TOLERANCE, INT8_TOLERANCE = 1e-4, 0.15

Batch = dict[str, Array]
Encode = Callable[[Batch], Array]


def padded_batch(batch: int, length: int) -> Batch:
    """Random tokens. Every sentence but the first ends early."""
    rng = np.random.default_rng(batch)
    lengths = np.array([length, *rng.integers(1, length, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def _with_netbrew(path: str, threads: int, example: Batch | None = None) -> Encode:
    from netbrew.net.onnx import import_model

    predictor = netdef.start(threads).Predictor(*import_model(path, example))
    return lambda batch: predictor.run(batch)[0]


def _with_ort(model: str | bytes, threads: int, example: Batch | None = None) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda batch: session.run(None, batch)[0]


ENGINES: dict[str, Callable[[str, int, Batch], Encode]] = {
    "netbrew": _with_netbrew,
    "netbrew-any": lambda path, threads, example: _with_netbrew(path, threads),
    "ort": _with_ort,
}


def _losses(nets: tuple[Any, Any], batch: Batch) -> tuple[int, list[float]]:
    """The number of parameters, and the loss before and after one step, of a new head on each first token."""
    from netbrew.net import brew, optimizer, pair, workspace

    model = pair.to_trainable(*nets)
    count = len(model.params)
    first = model.net.Slice(OUTPUT, "first", starts=[0, 0], ends=[-1, 1])
    _, loss = model.net.SoftmaxWithLoss([brew.fc(model, first, "head", 384, 2), "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, 2e-5)
    workspace.RunNetOnce(model.param_init_net)
    for name, value in {**batch, "label": np.arange(len(batch["input_ids"]), dtype=np.int32) % 2}.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(model.net, keep=[loss])
    losses = []
    for _ in range(2):
        workspace.RunNet(model.net)
        losses.append(float(workspace.FetchBlob(loss)))
    return count, losses


def _in_int8(path: str, reference: Encode) -> list[tuple[float, int, float, float]]:
    """For each max_error: that, the number of Int8FCs, the share of the size, and the error on fresh tokens."""
    from netbrew.net import workspace
    from netbrew.net.onnx import import_model
    from netbrew.transforms import passes

    samples, fresh, rows = [padded_batch(size, 32) for size in range(8, 14)], padded_batch(16, 32), []
    expected = reference(fresh)
    for max_error in np.inf, 0.1, 0.05:
        init_net, net = import_model(path)
        report = passes.quantize(samples=samples, max_error=max_error).apply(net, init_net=init_net)
        error = np.linalg.norm(workspace.Predictor(init_net, net).run(fresh)[0] - expected) / np.linalg.norm(expected)
        layers = sum(op.type == "Int8FC" for op in net.op)
        rows.append((max_error, layers, report.bytes / report.float_bytes, float(error)))
    return rows


def check(path: str, threads: int) -> dict[str, Any]:
    from netbrew.net import workspace
    from netbrew.net.onnx import export_model, import_model

    reference, nets = _with_ort(path, threads), import_model(path)
    batches = [padded_batch(*shape) for shape in (*SHAPES, (3, 17))]
    predictor = workspace.Predictor(*nets)
    exported = export_model(*nets, batches[-1], free_axes=dict.fromkeys(batches[-1], (0, 1)))
    ways: dict[str, Encode] = {
        "imported with shapes": lambda batch: _with_netbrew(path, threads, batch)(batch),
        "imported without shapes": lambda batch: predictor.run(batch)[0],
        "exported again": _with_ort(exported.SerializeToString(), threads),
    }
    errors = {
        way: float(np.max([np.abs(encode(batch) - reference(batch)).max() for batch in batches]))
        for way, encode in ways.items()
    }
    count, losses = _losses(nets, padded_batch(8, 32))
    return {"errors": errors, "parameters": count, "losses": losses, "int8": _in_int8(path, reference)}


def measure(engine: str, path: str, shape: list[int], threads: int, seconds: float) -> float:
    batch = padded_batch(*shape)
    encode = ENGINES[engine](path, threads, batch)
    for _ in range(3):
        encode(batch)
    return 1e3 * statistics.median(timing.step_times(lambda: encode(batch), seconds))


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_options(parser)
    parser.set_defaults(threads=2)
    parser.add_argument("--only", choices=["checks", "times"])
    options = parser.parse_args()
    path, threads = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options.threads

    if options.only != "times":
        found = Child(check, path, threads, threads=threads).result()
        for way, error in found["errors"].items():
            print(f"{way:24} differs from ONNX Runtime by {error:.1e} at most")
        before, after = found["losses"]
        print(f"one Adam step on {found['parameters']} parameters and a new head: loss {before:.4f} -> {after:.4f}")
        for limit, layers, share, error in found["int8"]:
            print(f"int8 with max_error={limit}: {layers} Int8FCs, {share:.1%} of the size, off by {error:.1%}")
        is_near = all(error <= INT8_TOLERANCE for limit, *_, error in found["int8"] if limit < np.inf)
        if not (all(error <= TOLERANCE for error in found["errors"].values()) and after < before and is_near):
            sys.exit("a check failed")
    if options.only != "checks":
        print(f"{'tokens':8}{'engine':14}{'ms':>8}{'to netbrew':>12}  on {threads} thread(s)")
        for shape in SHAPES:
            best = dict.fromkeys(ENGINES, np.inf)
            for engine in [*ENGINES] * options.rounds:
                child = Child(measure, engine, path, shape, threads, options.seconds, threads=threads)
                best[engine] = min(best[engine], child.result())
            for engine, ms in best.items():
                print(f"{'x'.join(map(str, shape)):8}{engine:14}{ms:8.2f}{ms / best['netbrew']:11.2f}x")


if __name__ == "__main__":
    main()
