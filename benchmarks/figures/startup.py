"""ResNet-50 from a pair of files in a new process: the time to the first prediction, and the memory."""

from __future__ import annotations

import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from child import Child, peak_mb, resident_mb
from engines import netdef
from figures import Figure
from timing import agree
from workloads import graph_of


def measure(options: Namespace) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:

        def launch(package: str, **settings: str) -> Any:
            arguments = folder, package, options.threads, time.monotonic()  # that clock is the same in every process
            return Child(_predict, *arguments, threads=options.threads, **settings).result()

        Child(_save, folder, threads=options.threads).result()
        cache = f"{folder}/kernels"
        cold = launch(netdef.NETBREW, NUMBA_CACHE_DIR=cache)
        warm_runs = [launch(netdef.NETBREW, NUMBA_CACHE_DIR=cache) for _ in range(options.rounds)]
        caffe2 = launch(netdef.CAFFE2, python=options.caffe2_python) if options.caffe2_python else None

    warm = min(warm_runs, key=lambda run: run["seconds"])
    for state, run, target in ("cold", cold, 45), ("warm", warm, 3):
        note = f"{run['compiled']} kernels compiled"
        yield Figure(f"first prediction, {state} kernel cache", run["seconds"], "s", at_most=target, note=note)
    yield Figure("settled memory", warm["settled"], "MB", at_most=450)
    if caffe2 is None:
        yield Figure("peak memory", warm["peak"], "MB", note="the target is Caffe2's peak, which needs --caffe2-python")
        return
    if not agree(warm["result"], caffe2["result"]):
        raise SystemExit("netbrew and Caffe2 disagree on the saved ResNet-50")
    note = f"the target is Caffe2's peak; it starts in {caffe2['seconds']:.1f} s, settles at {caffe2['settled']:.0f} MB"
    yield Figure("peak memory", warm["peak"], "MB", at_most=caffe2["peak"], note=note)


def _save(folder: str) -> None:
    from netbrew.net import pair, workspace

    graph = graph_of("resnet50_infer")
    model = netdef.build_model(graph)
    workspace.RunNetOnce(model.param_init_net)
    pair.save(folder, model, list(graph.inputs), [graph.output])
    np.savez(Path(folder, "inputs.npz"), **graph.inputs)  # type: ignore[arg-type]


def _predict(folder: str, package: str, threads: int, launched: float) -> dict[str, Any]:
    workspace = netdef.start(threads, package)
    compiled_kernels: Callable[[], list[str]] = list
    if package == netdef.CAFFE2:
        predictor = workspace.Predictor(*(Path(folder, f"{net}_net.pb").read_bytes() for net in ("init", "predict")))
    else:
        from netbrew.net import pair
        from netbrew.ops import compiled_kernels

        predictor = workspace.Predictor(*pair.load(folder))
    inputs = dict(np.load(Path(folder, "inputs.npz")))
    result = predictor.run(inputs)[0]
    seconds = time.monotonic() - launched
    for _ in range(5):
        predictor.run(inputs)
    memory = {"peak": peak_mb(), "settled": resident_mb()}
    return {"seconds": seconds, **memory, "compiled": len(compiled_kernels()), "result": result.tolist()}
