"""Time netbrew beside its peers on pretrained models, in float32, and check that all compute the same thing.

The models come from Hugging Face. PyTorch exports each to ONNX once, into build/models. netbrew imports that file, and
each round loads the saved pair. Each engine runs in a process of its own, the engines take turns, and an engine's
figure is its best round's time for the whole job, whatever --seconds says. "Ready" is from importing the engine to the
end of a short warm-up.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

import numpy as np

import compare
import timing
from child import Child, peak_mb
from engines import netdef, ort, vino
from graph import Array, Feeds, Predict
from pretrained import WORKLOADS, Workload, export, save_pair, torch_module

# Caffe2's Adam and PyTorch's differ in their first steps, so the rate is small and the losses may differ more.
RATE, LOSS_TOLERANCE = 1e-6, 2e-2
RANK, ALPHA = 8, 16


def _with_netbrew(work: Workload, folder: str, threads: int) -> Predict:
    from netbrew.net import optimizer, pair
    from netbrew.transforms import passes

    workspace = netdef.start(threads)
    init_net, net = pair.load(folder)
    if not work.trains:
        return workspace.Predictor(init_net, net).run

    model = pair.to_trainable(init_net, net, freeze=["*embeddings*"])
    _, loss = model.SoftmaxWithLoss([net.external_output[0], "label"], ["probabilities", "loss"])
    lora = passes.lora(names=[f"*{name}*" for name in work.adapted], rank=RANK, alpha=ALPHA, train=["*classifier*"])
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=lora if work.adapted else None)
    optimizer.build_adam(model, RATE)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=[*work.model.example, "label"], keep=[loss])

    def step(feeds: Feeds) -> list[Array]:
        for name, value in feeds.items():
            workspace.FeedBlob(name, value)
        workspace.RunNet(model.net)
        return [workspace.FetchBlob(loss)]

    return step


def _with_torch(work: Workload, path: str, threads: int) -> Predict:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(work.trains)
    module = torch_module(work.model)

    def forward(feeds: Feeds) -> tuple[torch.Tensor, ...]:
        return module(*(torch.from_numpy(feeds[name]) for name in work.model.example))

    if not work.trains:
        return lambda feeds: [output.numpy() for output in forward(feeds)]

    for name, parameter in module.named_parameters():
        parameter.requires_grad_("classifier" in name if work.adapted else "embeddings" not in name)
    for name, layer in list(module.named_modules()):
        if name.endswith(work.adapted):
            layer.a = torch.nn.Parameter(torch.randn(RANK, layer.in_features) / layer.in_features**0.5)
            layer.b = torch.nn.Parameter(torch.zeros(layer.out_features, RANK))
            layer.register_forward_hook(lambda own, x, y: y + (x[0] @ own.a.T * (ALPHA / RANK)) @ own.b.T)
    adam = torch.optim.Adam([each for each in module.parameters() if each.requires_grad], RATE, fused=True)

    def step(feeds: Feeds) -> list[Array]:
        adam.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(feeds)[0], torch.from_numpy(feeds["label"]).long())
        loss.backward()
        adam.step()
        return [loss.detach().numpy()]

    return step


# netbrew is given the pair's folder, and its peers the ONNX file.
ENGINES: dict[str, Callable[[Workload, str, int], Predict]] = {
    "netbrew": _with_netbrew,
    "torch": _with_torch,
    "ort": lambda work, path, threads: ort.load(path, threads),
    "openvino": lambda work, path, threads: vino.load(path, threads),
}
TRAINERS = {"netbrew", "torch"}


def measure(workload: str, engine: str, path: str, threads: int) -> timing.Run:
    work, started = WORKLOADS[workload], time.perf_counter()
    predict = ENGINES[engine](work, path, threads)
    work.job(predict, True)
    ready = time.perf_counter()
    results = work.job(predict, False)
    return {
        "ms": 1e3 * (time.perf_counter() - ready),
        "first": ready - started,
        "mb": peak_mb(),
        "versions": timing.versions(engine),
        "results": np.ravel(results).tolist(),
    }


def _race(workload: str, options: argparse.Namespace) -> dict[str, timing.Run]:
    work, threads = WORKLOADS[workload], options.threads
    engines = [engine for engine in options.engines if engine in TRAINERS or not work.trains]
    path = export(work.model, options.peers_python, threads)
    with TemporaryDirectory() as folder:
        if "netbrew" in engines:
            Child(save_pair, path, folder, threads=threads).result()

        def start(engine: str) -> Child:
            source, python = (folder, sys.executable) if engine == "netbrew" else (path, options.peers_python)
            return Child(measure, workload, engine, source, threads, threads=threads, python=python)

        tolerance = LOSS_TOLERANCE if work.trains else timing.TOLERANCE
        return timing.race(workload, engines, start, options.rounds, tolerance)


def main() -> None:
    peers = "torch, transformers, onnxscript, onnxruntime and openvino"
    options = compare.parse_options(__doc__, WORKLOADS, ENGINES, ",".join(ENGINES), peers)
    compare.run_all(_race, options, first="ready")


if __name__ == "__main__":
    main()
