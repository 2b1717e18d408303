"""OpenVINO, tuned for latency. It is held to float32, since on some CPUs it would choose bfloat16."""

from __future__ import annotations

import sys

from engines import ort
from graph import Graph, Predict, Step, Unsupported


def make_step(g: Graph, threads: int) -> Step:
    if g.trains:
        raise Unsupported("inference only")
    predict = load(ort.model_of(g).SerializeToString(), threads)
    return lambda: predict(g.inputs)[0]


def load(model: bytes | str, threads: int) -> Predict:
    """Compile an ONNX model, given as its bytes or its path."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO then takes its own stub, which sends nothing
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    source = core.read_model(model) if isinstance(model, bytes) else model
    request = core.compile_model(source, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds).to_tuple())
