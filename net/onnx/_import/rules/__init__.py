"""The import rules, a family to a file."""

from netbrew.net.onnx._import.rules import (
    activation,
    control,
    conv,
    dense,
    elementwise,
    fill,
    indexing,
    norm,
    quantize,
    random,
    recurrent,
    reduce,
    regions,
    resize,
    sampling,
    shape,
)

__all__ = [
    "activation",
    "control",
    "conv",
    "dense",
    "elementwise",
    "fill",
    "indexing",
    "norm",
    "quantize",
    "random",
    "recurrent",
    "reduce",
    "regions",
    "resize",
    "sampling",
    "shape",
]
