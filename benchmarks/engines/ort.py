"""ONNX Runtime, with all of its graph optimizations and its fused attention."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from graph import Array, Graph, Op, Predict, Step, Unsupported

_RENAMED = {"SpatialBN": "BatchNormalization", "Sum": "Add"}
_CONTRIB = "com.microsoft"


def make_step(g: Graph, threads: int) -> Step:
    if g.trains:
        raise Unsupported("inference only")
    return step_of(model_of(g).SerializeToString(), g, threads)


def model_of(g: Graph) -> Any:
    from onnx import TensorProto, helper, numpy_helper

    constants = {**g.params, **g.stats}
    graph = helper.make_graph(
        [node for op in g.ops for node in _nodes(op, constants)],
        "bench",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, value.shape) for name, value in g.inputs.items()],
        [helper.make_tensor_value_info(g.output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def step_of(model: bytes | str, g: Graph, threads: int) -> Step:
    session = _session(model, threads)
    return lambda: session.run(None, g.inputs)[0]


def load(model: bytes | str, threads: int) -> Predict:
    """Load an ONNX model, given as its bytes or its path."""
    return partial(_session(model, threads).run, None)


def _session(model: bytes | str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _nodes(op: Op, constants: dict[str, Array]) -> list[Any]:
    """The operator in ONNX. It may add or replace constants."""
    from onnx.helper import make_node

    kind, inputs, output, args = op
    inner = f"{output}_inner"
    if "kernel" in args:
        window = {
            "kernel_shape": [args["kernel"]] * 2,
            "strides": [args["stride"]] * 2,
            "pads": [args.get("pad", 0)] * 4,
        }
        return [make_node(kind, inputs, [output], group=args.get("group"), **window)]
    if kind == "AveragePool":
        return [make_node("GlobalAveragePool", inputs, [inner]), make_node("Flatten", [inner], [output])]
    if kind == "FC" and args["axis"] == 1:
        return [make_node("Gemm", inputs, [output], transB=1)]
    if kind == "FC":
        x, weights, bias = inputs
        constants[weights] = constants[weights].T
        return [make_node("MatMul", [x, weights], [inner]), make_node("Add", [inner, bias], [output])]
    if kind == "Clip":
        constants.update({f"{output}_{name}": np.array(limit, np.float32) for name, limit in args.items()})
        return [make_node(kind, [*inputs, f"{output}_min", f"{output}_max"], [output])]
    if kind == "LayerNorm":
        return [make_node("LayerNormalization", inputs, [output], axis=-1)]
    if kind == "Attention":
        return [make_node("MultiHeadAttention", inputs, [output], domain=_CONTRIB, num_heads=args["heads"])]
    return [make_node(_RENAMED.get(kind, kind), inputs, [output], domain=_CONTRIB if kind == "Gelu" else None, **args)]
