"""From an ONNX model to an init net and a predict net."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx

from netbrew.net.onnx._errors import ConversionError, Problem, Refusal
from netbrew.net.onnx._import import rules as _rules  # noqa: F401  (it fills the table)
from netbrew.net.onnx._import.files import load_model
from netbrew.net.onnx._import.nodes import opset_of
from netbrew.net.onnx._import.values import ELEMENT_TYPES, Value
from netbrew.net.onnx._import.walk import Scope, Walk
from netbrew.net.onnx._import.writing import write
from netbrew.net.onnx._types import Inferred, read_type
from netbrew.ops import Spec
from netbrew.ops._schema import did_you_mean
from netbrew.ops.kit import Array, type_name
from netbrew.proto import caffe2_pb2

__all__ = ["import_model"]

ShapeLike: TypeAlias = Spec | Array | Iterable[int]


def import_model(
    model_or_path: onnx.ModelProto | str | os.PathLike[str], inputs: Mapping[Any, ShapeLike] | None = None
) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net of an ONNX model, whose inputs and outputs keep their names and their order.

    `inputs` maps names to shapes, Specs or example arrays. The nets are then for those shapes alone, and have no shape
    arithmetic. Sizes that neither `inputs` nor the model fixes stay free.

    Raises ConversionError with all that can't be converted, and FormatError for a bad file.
    """
    model, arrays = (model_or_path, {}) if isinstance(model_or_path, onnx.ModelProto) else load_model(model_or_path)
    graph, newest = model.graph, onnx.defs.onnx_opset_version()
    opset = opset_of(model, newest)
    if not 0 < opset <= newest:
        raise ConversionError([("model", f"opset {opset}", f"the installed onnx package knows opsets up to {newest}")])
    if not graph.output:
        raise ConversionError([("model", f'graph "{graph.name}"', "it has no outputs")])

    walk = Walk(model.functions, arrays)
    fed = _inputs(walk, graph, {str(name): given for name, given in (inputs or {}).items()})
    results = walk.graph(graph, Scope(opset), fed)
    outputs = [(output.name, value) for output, value in zip(graph.output, results, strict=True) if value]
    return write(walk, graph.name or "imported", list(filter(None, fed.values())), outputs)


def _inputs(walk: Walk, graph: onnx.GraphProto, given: Mapping[str, ShapeLike]) -> dict[str, Value | None]:
    """The values of the graph's inputs. An input that has an initializer is a constant, unless it is given."""
    stored = {tensor.name for tensor in graph.initializer} - given.keys()
    declared = {each.name: each.type for each in graph.input if each.name not in stored}
    for name in sorted(given.keys() - declared.keys()):
        hint = did_you_mean(name, declared) or f"It has {', '.join(declared)}."
        walk.problems.append(Problem("input", f'"{name}"', f"the model has no such input. {hint}"))
    values: dict[str, Value | None] = dict.fromkeys(declared)
    for name, type in declared.items():
        try:
            values[name] = walk.add_input(name, _input_type(type, given.get(name)))
        except Refusal as refusal:
            walk.problems.append(Problem("input", f'"{name}"', str(refusal)))
    return values


def _input_type(type: onnx.TypeProto, given: ShapeLike | None) -> Inferred:
    """An input's element type and dims.

    Each free axis becomes a symbol of its own: exporters name axes as they are told to, equal or not.
    """
    if (known := read_type(type, {})) is None:
        raise Refusal("only tensors are supported")
    dtype, dims = known
    if dtype not in ELEMENT_TYPES:
        raise Refusal(f"the element type {type_name(dtype)} isn't supported")
    if given is None:
        return known
    shape = given.shape if isinstance(given, Spec | np.ndarray) else Spec(given).shape
    fits = dims is None or (len(dims) == len(shape) and all(a in (None, b) for a, b in zip(dims, shape, strict=True)))
    if not fits or min(shape, default=0) < 0:
        wanted = ", ".join("?" if dim is None else str(dim) for dim in dims or ())
        raise Refusal(f"the shape {shape} doesn't fit the model's ({wanted})")
    return dtype, shape
