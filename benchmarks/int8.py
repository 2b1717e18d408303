"""Time ResNet-50 in int8 beside float32, in netbrew and in ONNX Runtime. Each quantizes the net with its own tool.

Both calibrate on the same samples, with uint8 activations and one scale for each weight. Each engine is timed in a
process of its own, and its figure is its best round's median run. The error is the root mean square of the difference
from netbrew's float32 scores, as a share of those.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import timing
from child import Child
from engines import netdef, ort
from graph import Array, Graph, Step
from workloads import WORKLOADS, graph_of

ENGINES = "netbrew", "netbrew-int8", "ort", "ort-int8"
BATCHES = 4
TOLERANCE = 0.25  # a wrong net is off by 100% or more


def _samples(g: Graph) -> list[dict[str, Array]]:
    return [{name: g.draw(*value.shape) for name, value in g.inputs.items()} for _ in range(BATCHES)]


def quantize_with_netbrew(workload: str, folder: str, per_channel: bool) -> None:
    from netbrew.proto import save_net
    from netbrew.transforms import passes

    g = graph_of(workload)
    model = netdef.build_model(g)
    for name in g.inputs:
        model.param_init_net.ConstantFill([], name, shape=[1])
    init_net, net = model.param_init_net.Proto(), model.net.Proto()
    passes.quantize(samples=_samples(g), per_channel=per_channel).apply(net, init_net=init_net)
    save_net(init_net, Path(folder, "init_net.pb"))
    save_net(net, Path(folder, "predict_net.pb"))


def quantize_with_ort(workload: str, folder: str, per_channel: bool) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

    g = graph_of(workload)
    plain, folded = Path(folder, "float.onnx"), Path(folder, "folded.onnx")
    onnx.save(onnx.shape_inference.infer_shapes(ort.model_of(g)), plain)
    quant_pre_process(plain, folded, skip_symbolic_shape=True)
    batches = iter(_samples(g))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}  # the fastest pair on x86
    quantize_static(folded, Path(folder, "int8.onnx"), reader, per_channel=per_channel, **types)


def _step(engine: str, g: Graph, folder: str, threads: int) -> Step:
    if engine == "netbrew-int8":
        from netbrew.net import pair

        predictor = netdef.start(threads).Predictor(*pair.load(folder))
        return lambda: predictor.run(g.inputs)[0]
    if engine == "ort-int8":
        return ort.step_of(str(Path(folder, "int8.onnx")), g, threads)
    return netdef.make_step(g, threads) if engine == "netbrew" else ort.make_step(g, threads)


def measure(engine: str, workload: str, folder: str, threads: int, seconds: float) -> dict[str, Any]:
    step = _step(engine, graph_of(workload), folder, threads)
    scores = [step() for _ in range(3)][-1]
    return {"ms": 1e3 * statistics.median(timing.step_times(step, seconds)), "scores": scores.ravel().tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    timing.add_options(parser)
    names = [name for name in WORKLOADS if name.endswith("_infer")]
    parser.add_argument("--workload", choices=names, default="resnet50_infer")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--per-channel", action="store_true", help="a weight scale for each output channel")
    parser.add_argument("--folder", help="keep the quantized nets here, and use those that are there already")
    options = parser.parse_args()
    threads = options.threads
    engines = list(dict.fromkeys(["netbrew", *options.engines]))

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.folder or scratch, options.workload + "_per_channel" * options.per_channel)
        folder.mkdir(parents=True, exist_ok=True)
        for engine, quantize, file in (
            ("netbrew-int8", quantize_with_netbrew, "predict_net.pb"),
            ("ort-int8", quantize_with_ort, "int8.onnx"),
        ):
            if engine in engines and not (folder / file).exists():
                Child(quantize, options.workload, str(folder), options.per_channel, threads=threads).result()
        runs: dict[str, list[dict[str, Any]]] = {engine: [] for engine in engines}
        for engine in engines * options.rounds:
            arguments = engine, options.workload, str(folder), threads, options.seconds
            runs[engine].append(Child(measure, *arguments, threads=threads).result())

    vnni = sorted({"avx512_vnni", "avx_vnni"}.intersection(Path("/proc/cpuinfo").read_text().split()))
    print(f"{options.workload} on {threads} thread(s). The CPU has {' and '.join(vnni) or 'no VNNI'}.")
    print(f"{'engine':14}{'ms':>8}{'speed-up':>10}{'error':>8}")
    best, reference = (
        {engine: min(run["ms"] for run in runs[engine]) for engine in engines},
        runs["netbrew"][0]["scores"],
    )
    for engine, ms in best.items():
        error = np.linalg.norm(np.subtract(runs[engine][0]["scores"], reference)) / np.linalg.norm(reference)
        print(f"{engine:14}{ms:8.2f}{best['netbrew'] / ms:9.2f}x{error:8.1%}")
        if not error < TOLERANCE:
            sys.exit(f"{engine} disagrees with netbrew")


if __name__ == "__main__":
    main()
