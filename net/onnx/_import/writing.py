"""From the builder's steps to a pair of nets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from netbrew.net.onnx._errors import ConversionError, Problem
from netbrew.net.onnx._import.rewrites import recognize_formulas
from netbrew.net.onnx._import.values import Step, Value
from netbrew.net.onnx._import.walk import Walk
from netbrew.ops import BlobError, Spec
from netbrew.ops.kit import PLAIN, STRING, Array
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms._graph import (
    NameAllocator,
    compact_fills,
    piecewise_fills,
    zeros_fill,
)

_SMALL = 64  # elements of a constant that could be a shape


class _Names:
    """Gives each value its blob name, with a number if its own is taken.

    A Predictor takes weights by name. So an initializer's name goes only to a blob that means all that it meant.
    """

    def __init__(self, fixed: Mapping[Value, str], stored: Mapping[str, Value]) -> None:
        self.of = dict(fixed)
        self._stored = stored
        self._names = NameAllocator([*fixed.values(), *stored], first=1)

    def __call__(self, value: Value) -> str:
        if value not in self.of and self._stored.get(value.name) is value and not value.is_inlined:
            self.of[value] = value.name
        if value not in self.of:
            self.of[value] = self._names.fresh(f"{value.name}_folded" if value.name in self._stored else value.name)
        return self.of[value]


def write(
    walk: Walk, name: str, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]
) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net. It raises the walk's problems, with those of the constants."""
    op, fixed = walk.op, {value: value.name for value in inputs}
    for blob, value in dict(outputs).items():
        if fixed.get(value) != blob:
            if value in fixed or value.array is not None:
                source, value = value, Value(blob, value.dtype)
                op.steps.append(Step(caffe2_pb2.OperatorDef(type="Copy"), [source], [value]))
            fixed[value] = blob
    # A refusal cuts off what comes before it.
    steps, names = op.steps if walk.problems else _needed(op.steps, set(fixed)), _Names(fixed, walk.stored)

    init = caffe2_pb2.NetDef(name=f"{name}_init")
    predict = caffe2_pb2.NetDef(name=name, external_input=[value.name for value in inputs])
    predict.external_output.extend(blob for blob, _ in outputs)
    read = dict.fromkeys(value for step in steps for value in step.inputs)
    saved = _fill_constants(read, names, init, predict, walk.problems)
    if walk.problems:
        raise ConversionError(walk.problems)
    predict.external_input.extend(saved)
    for step in steps:
        step.op_def.input[:], step.op_def.output[:] = map(names, step.inputs), map(names, step.outputs)
        predict.op.append(step.op_def)
    init.op.extend(map(_placeholder, inputs))
    statistics = {name for op in predict.op if op.type == "SpatialBN" for name in op.input[3:]}
    roles = {name: _role(spec, name in statistics) for name, spec in saved.items()}
    declarations.record_roles(predict, roles | {value.name: "input" for value in inputs})
    declarations.record_shapes(predict, {value.name: _sizes(value) for value in inputs if value.dims is not None})

    averaged = (step.inputs[0] for step in steps if step.op_def.type == "ReduceMean")
    recognize_formulas(predict, {names(x): _spec(x) for x in averaged if x.dims is not None} | saved)
    return init, predict


def _role(stored: Spec, is_statistic: bool) -> str:
    return "state" if is_statistic else "parameter" if stored.dtype.kind == "f" else "constant"


def _sizes(value: Value) -> declarations.Sizes:
    """The sizes to record for an input. Many a model that takes any batch says 1, so the first axis is left free."""
    return tuple(size if axis and isinstance(size, int) else None for axis, size in enumerate(value.shape))


def _spec(value: Value) -> Spec:
    """The value's spec, with 0 for each free size."""
    return Spec([size if isinstance(size, int) else 0 for size in value.dims or ()], value.dtype)


def _placeholder(value: Value) -> caffe2_pb2.OperatorDef:
    """The fill for an input, which Caffe2's Predictor needs. It is empty, so an unfed one can't pass for zeros.

    Its shape has 0 for the batch and the free sizes.
    """
    return zeros_fill(value.name, [0, *_spec(value).shape[1:]], value.dtype)


def _fill_constants(
    values: Iterable[Value], names: _Names, init: caffe2_pb2.NetDef, predict: caffe2_pb2.NetDef, problems: list[Problem]
) -> dict[str, Spec]:
    """Add the constants' fills. Weights and large integer tables go in the init net, and their specs are returned.

    Other constants are filled in the predict net, where fine-tuning doesn't take them for parameters, and where the
    runtime knows their values as it plans.
    """
    saved: dict[str, Spec] = {}
    firsts: dict[object, Value] = {}
    for value, array in ((value, value.array) for value in values if value.array is not None):
        if not value.is_weight and array.size <= (1 if array.dtype.kind == "f" else _SMALL):
            if (first := firsts.setdefault((array.dtype, array.shape, array.tobytes()), value)) is not value:
                names.of[value] = names(first)
                continue
            value.name = f"constant_{array.flat[0]!s}" if array.size == 1 else value.name
        is_saved = value.is_weight or (array.dtype.kind != "f" and array.size > _SMALL)
        try:
            for fill in _fills(names(value), array, is_saved):
                (init if is_saved else predict).op.add().CopyFrom(fill)
        except BlobError as error:
            problems.append(Problem("constant", f'"{value.name}"', error.cause))
        if is_saved:
            saved[names(value)] = Spec(array.shape, array.dtype)
    return saved


def _needed(steps: list[Step], wanted: set[Value]) -> list[Step]:
    """The steps that the wanted values depend on."""
    needed = []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            needed.append(step)
            wanted.update(step.inputs)
    return needed[::-1]


def _fills(name: str, array: Array, is_saved: bool) -> Iterable[caffe2_pb2.OperatorDef]:
    if array.dtype not in PLAIN:
        raise BlobError(f"netbrew can't import {'strings' if array.dtype == STRING else array.dtype}")
    return piecewise_fills(name, array) if is_saved else compact_fills(name, array)
