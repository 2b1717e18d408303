"""The import rules, a family to a file."""

from netbrew.net.onnx._import.rules import (
    activation,
    conv,
    dense,
    elementwise,
    fill,
    indexing,
    norm,
    quantize,
    reduce,
    regions,
    resize,
    shape,
)

__all__ = [
    "activation",
    "conv",
    "dense",
    "elementwise",
    "fill",
    "indexing",
    "norm",
    "quantize",
    "reduce",
    "regions",
    "resize",
    "shape",
]
