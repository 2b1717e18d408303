"""From the builder's steps to a pair of nets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from netbrew.net.onnx._errors import ConversionError, Problem
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.values import Step, Value
from netbrew.net.predictor._fills import fills, unscoped_operator
from netbrew.ops import BlobError, Spec
from netbrew.ops.kit import PLAIN, STRING, Array
from netbrew.proto import caffe2_pb2, data_type_of
from netbrew.transforms.passes import recognize_gelu, recognize_layer_norm
from netbrew.transforms.passes._activations import swish

_SMALL = 64  # elements of a constant that could be a shape
# Each with the operators of which its patterns need one, so that most nets skip most of them.
_REWRITES = [(recognize_layer_norm, {"ReduceMean"}), (recognize_gelu, {"Erf", "Tanh"}), (swish, {"Sigmoid"})]


class _Names:
    """Each value gets the name that it wishes for, with a number if that is taken."""

    def __init__(self, fixed: Mapping[Value, str]) -> None:
        self.of = dict(fixed)
        self._taken = set(fixed.values())
        self._counts = Counter[str]()

    def __call__(self, value: Value) -> str:
        if value not in self.of:
            name = value.name
            while name in self._taken:
                self._counts[value.name] += 1
                name = f"{value.name}_{self._counts[value.name]}"
            self._taken.add(name)
            self.of[value] = name
        return self.of[value]


def write(
    op: Builder, name: str, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]
) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net."""
    fixed = {value: value.name for value in inputs}
    for blob, value in dict(outputs).items():
        if fixed.get(value) != blob:
            if value in fixed or value.array is not None:
                source, value = value, Value(blob, value.dtype)
                op.steps.append(Step(caffe2_pb2.OperatorDef(type="Copy"), [source], [value]))
            fixed[value] = blob
    steps, names = _needed(op.steps, set(fixed)), _Names(fixed)

    init = caffe2_pb2.NetDef(name=f"{name}_init")
    predict = caffe2_pb2.NetDef(name=name, external_input=[value.name for value in inputs])
    predict.external_output.extend(blob for blob, _ in outputs)
    saved = _fill_constants(dict.fromkeys(value for step in steps for value in step.inputs), names, init, predict)
    predict.external_input.extend(saved)
    for step in steps:
        step.op_def.input[:], step.op_def.output[:] = map(names, step.inputs), map(names, step.outputs)
        predict.op.append(step.op_def)
    init.op.extend(map(_placeholder, inputs))

    types = {step.op_def.type for step in steps}
    for rewrite, signs in _REWRITES:
        if types & signs:
            rewrite.apply(predict, saved)
    return init, predict


def _placeholder(value: Value) -> caffe2_pb2.OperatorDef:
    """Caffe2's Predictor needs an input to exist. It is empty, so that one which is never fed can't pass for zeros.

    Its shape has 0 for the batch and the free sizes, which is how the exporter reads it.
    """
    shape = [0, *(size if isinstance(size, int) else 0 for size in (value.dims or ())[1:])]
    return unscoped_operator("ConstantFill", [], [value.name], shape=shape, dtype=data_type_of(value.dtype))


def _fill_constants(
    values: Iterable[Value], names: _Names, init: caffe2_pb2.NetDef, predict: caffe2_pb2.NetDef
) -> dict[str, Spec]:
    """Weights and large integer tables go in the init net, and this returns their specs.

    Other constants are filled in the predict net, where fine-tuning doesn't take them for parameters, and where the
    runtime knows their values as it plans.
    """
    saved: dict[str, Spec] = {}
    firsts: dict[object, Value] = {}
    problems = []
    for value, array in ((value, value.array) for value in values if value.array is not None):
        if not value.is_weight and array.size <= (1 if array.dtype.kind == "f" else _SMALL):
            if (first := firsts.setdefault((array.dtype, array.shape, array.tobytes()), value)) is not value:
                names.of[value] = names(first)
                continue
            value.name = f"constant_{array.flat[0]!s}" if array.size == 1 else value.name
        is_saved = value.is_weight or (array.dtype.kind != "f" and array.size > _SMALL)
        try:
            (init if is_saved else predict).op.extend(_fills(names(value), array, compact=not is_saved))
        except BlobError as error:
            problems.append(Problem("constant", f'"{value.name}"', error.cause))
        if is_saved:
            saved[names(value)] = Spec(array.shape, array.dtype)
    if problems:
        raise ConversionError(problems)
    return saved


def _needed(steps: list[Step], wanted: set[Value]) -> list[Step]:
    needed = []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            needed.append(step)
            wanted.update(step.inputs)
    return needed[::-1]


def _fills(name: str, array: Array, compact: bool) -> list[caffe2_pb2.OperatorDef]:
    if array.dtype not in PLAIN:
        raise BlobError(f"netbrew can't import {'strings' if array.dtype == STRING else array.dtype}")
    if compact and array.dtype == np.float32 and array.size > 1 and (array == array.flat[0]).all():
        return [unscoped_operator("ConstantFill", [], [name], shape=array.shape, value=array.flat[0])]
    return fills(name, array)
