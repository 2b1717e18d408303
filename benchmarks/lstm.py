"""Time a training step of an LSTM (2 layers of 256, 50 time steps, batch 32) beside PyTorch's and Caffe2's.

A step feeds a batch, runs forward and backward, updates the weights by SGD and fetches the loss. Each engine runs in a
process of its own, and its figure is its best round's median step. All must give the same first losses.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import timing
from child import Child
from engines import netdef
from graph import Array

LAYERS, UNITS, LENGTH, BATCH = 2, 256, 50, 32
RATE = 0.002

Step = Callable[[Array, Array], float]
Layer = tuple[Array, Array, Array, Array]  # weights and biases for the input, and then for the state


def _with_netdef(package: str, layers: list[Layer], threads: int, keep_loss_only: bool = False) -> Step:
    workspace = netdef.start(threads, package)
    model_helper, optimizer, rnn_cell = (
        import_module(f"{package}.{name}") for name in ("model_helper", "optimizer", "rnn_cell")
    )
    model = model_helper.ModelHelper("lstm")
    hidden, *_ = rnn_cell.LSTM(model, "x", None, ["zeros"] * 2 * LAYERS, UNITS, [UNITS] * LAYERS, scope="lstm")
    distances = model.net.SquaredL2Distance([hidden, "target"], "distances")
    model.AddGradientOperators([model.net.AveragedLoss(distances, "loss")])
    optimizer.build_sgd(model, RATE, policy="fixed")

    workspace.RunNetOnce(model.param_init_net)
    for name, value in zip(model.params, (value for layer in layers for value in layer)):  # noqa: B905  (Python 3.9)
        workspace.FeedBlob(name, value)
    workspace.FeedBlob("zeros", np.zeros((1, BATCH, UNITS), np.float32))
    workspace.CreateNet(model.net, input_blobs=["x", "target"], **({"keep": ["loss"]} if keep_loss_only else {}))

    def step(x: Array, target: Array) -> float:
        workspace.FeedBlob("x", x)
        workspace.FeedBlob("target", target)
        workspace.RunNet(model.net)
        return float(workspace.FetchBlob("loss"))

    return step


def _with_torch(layers: list[Layer], threads: int) -> Step:
    import torch

    torch.set_num_threads(threads)
    lstm = torch.nn.LSTM(UNITS, UNITS, LAYERS)
    for number, layer in enumerate(layers):
        for index, name in enumerate(("weight_ih", "bias_ih", "weight_hh", "bias_hh")):
            i, f, o, g = np.split(layer[index], 4)
            getattr(lstm, f"{name}_l{number}").data.copy_(torch.from_numpy(np.concatenate([i, f, g, o])))
    sgd = torch.optim.SGD(lstm.parameters(), RATE, fused=True)

    def step(x: Array, target: Array) -> float:
        hidden, _ = lstm(torch.from_numpy(x))
        loss = torch.nn.functional.mse_loss(hidden, torch.from_numpy(target), reduction="sum") / (2 * LENGTH)
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        return float(loss.item())

    return step


ENGINES: dict[str, Callable[[list[Layer], int], Step]] = {
    "netbrew": partial(_with_netdef, netdef.NETBREW, keep_loss_only=True),
    "netbrew-all": partial(_with_netdef, netdef.NETBREW),
    "torch": _with_torch,
    "caffe2": partial(_with_netdef, netdef.CAFFE2),
}


def measure(engine: str, threads: int, seconds: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def draw(scale: float, *shape: int) -> Array:
        return rng.uniform(-scale, scale, shape).astype(np.float32)

    weights, biases = partial(draw, 0.1, 4 * UNITS, UNITS), partial(draw, 0.1, 4 * UNITS)
    step = ENGINES[engine]([(weights(), biases(), weights(), biases()) for _ in range(LAYERS)], threads)
    x = draw(1, LENGTH, BATCH, UNITS)
    batch = partial(step, x, np.roll(x, 1, axis=0) / 4 + 0.25)
    losses = [batch() for _ in range(4)]
    return {"losses": losses, "ms": 1e3 * statistics.median(timing.step_times(batch, seconds))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_options(parser)
    parser.add_argument("--torch-python", help="a Python that has PyTorch")
    options = parser.parse_args()
    pythons = {"torch": options.torch_python, "caffe2": options.caffe2_python}
    pythons = {"netbrew": sys.executable, "netbrew-all": sys.executable} | {k: v for k, v in pythons.items() if v}

    runs: dict[str, list[dict[str, Any]]] = {engine: [] for engine in pythons}
    for _ in range(options.rounds):
        for engine, python in pythons.items():
            child = Child(measure, engine, options.threads, options.seconds, threads=options.threads, python=python)
            runs[engine].append(child.result())

    best = {engine: min(run["ms"] for run in rounds) for engine, rounds in runs.items()}
    print(f"{'engine':14}{'ms':>8}{'to netbrew':>12}  first losses, on {options.threads} thread(s)")
    for engine, rounds in runs.items():
        losses = " ".join(f"{loss:.3f}" for loss in rounds[0]["losses"])
        print(f"{engine:14}{best[engine]:8.1f}{best[engine] / best['netbrew']:11.2f}x  {losses}")
    for engine, rounds in runs.items():
        if not all(timing.agree(run["losses"], runs["netbrew"][0]["losses"]) for run in rounds):
            sys.exit(f"{engine} and netbrew disagree")


if __name__ == "__main__":
    main()
