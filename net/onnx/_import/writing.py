"""From the builder's steps to a pair of nets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from netbrew.net.onnx._errors import ConversionError, Problem
from netbrew.net.onnx._import.pooling import pick_early
from netbrew.net.onnx._import.pruning import every_step, is_saved, needed, shared
from netbrew.net.onnx._import.recurrence import use_outer_names
from netbrew.net.onnx._import.rewrites import recognize_formulas
from netbrew.net.onnx._import.values import ELEMENT_TYPES, Step, Value
from netbrew.net.onnx._import.walk import Walk
from netbrew.net.onnx._import.weights import use_fc_layout
from netbrew.ops import BlobError, Spec
from netbrew.ops.kit import STRING, Array
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms._graph import (
    NameAllocator,
    compact_fills,
    every_operator,
    nested_names,
    piecewise_fills,
    zeros_fill,
)


class _Names:
    """Gives each value its blob name, with a number if its own is taken.

    A Predictor takes weights by name. So an initializer's name goes only to a blob that means all that it meant.
    """

    def __init__(self, fixed: Mapping[Value, str], stored: Mapping[str, Value]) -> None:
        self.of = dict(fixed)
        taken = set(fixed.values())  # a nested graph's initializer may have an input's name
        self._stored = {name: value for name, value in stored.items() if name not in taken}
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
                op.assign(value, source)
            fixed[value] = blob
    # A refusal cuts off what comes before it.
    steps = op.steps if walk.problems else shared(needed(op.steps, set(fixed)), fixed)
    names = _Names(fixed, walk.stored)
    use_fc_layout(every_step(steps))

    init = caffe2_pb2.NetDef(name=f"{name}_init")
    predict = caffe2_pb2.NetDef(name=name, external_input=[value.name for value in inputs])
    predict.external_output.extend(blob for blob, _ in outputs)
    read = dict.fromkeys(value for step in every_step(steps) for value in step.inputs)
    saved = _fill_constants(read, names, init, predict, walk.problems)
    if walk.problems:
        raise ConversionError(walk.problems)
    predict.external_input.extend(saved)
    _add_operators(predict, steps, names)
    init.op.extend(map(_placeholder, inputs))
    statistics = {name for op in every_operator(predict) if op.type == "SpatialBN" for name in op.input[3:]}
    roles = {name: _role(spec, name in statistics) for name, spec in saved.items()}
    declarations.record_roles(predict, roles | {value.name: "input" for value in inputs})
    declarations.record_shapes(predict, {value.name: _sizes(value) for value in inputs if value.dims is not None})

    averaged = [step.inputs[0] for step in steps if step.op_def.type == "ReduceMean"]
    squares = (step for step in steps if step.op_def.type in ("Mul", "Sqr") and step.outputs[0] in averaged)
    averaged += [step.inputs[0] for step in squares]  # RMSNorm's input
    recognize_formulas(predict, {names(x): _spec(x) for x in averaged if x.dims is not None} | saved)
    if any(step.op_def.type == "Gather" and step.inputs[1].dims == () for step in steps):
        values = (value for step in steps for value in (*step.inputs, *step.outputs))
        pick_early(ranks={names(x): len(x.dims) for x in values if x.dims is not None}).apply(predict)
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
    values: Iterable[Value],
    names: _Names,
    init: caffe2_pb2.NetDef,
    predict: caffe2_pb2.NetDef,
    problems: list[Problem],
) -> dict[str, Spec]:
    """Add the constants' fills. Weights and large integer tables go in the init net, and their specs are returned.

    Other constants are filled in the predict net, where fine-tuning doesn't take them for parameters, and where the
    runtime knows their values as it plans.
    """
    saved: dict[str, Spec] = {}
    for value in values:
        if (array := value.array) is None:
            continue
        if goes_in_init := is_saved(value):
            saved[names(value)] = Spec(array.shape, array.dtype)
        elif array.size == 1:
            value.name = f"constant_{array.flat[0]!s}"
        value.array = None  # so that a weight is freed once the net holds it
        try:
            for fill in _fills(names(value), array, goes_in_init):
                (init if goes_in_init else predict).op.add().CopyFrom(fill)
        except BlobError as error:
            problems.append(Problem("constant", f'"{value.name}"', error.cause))
    return saved


def _add_operators(net: caffe2_pb2.NetDef, steps: Iterable[Step], names: _Names) -> None:
    for step in steps:
        op_def = net.op.add()
        op_def.CopyFrom(step.op_def)
        op_def.input[:], op_def.output[:] = map(names, step.inputs), map(names, step.outputs)
        if op_def.type == "RecurrentNetwork":
            use_outer_names(op_def)
        for argument, nested in step.nets.items():
            inner = op_def.arg.add(name=argument).n
            inner.name = f"{op_def.output[0]}_{argument}"
            _add_operators(inner, nested, names)
        if step.nets:  # an If or a While lists what its nets read
            op_def.input[:] = dict.fromkeys([*op_def.input, *nested_names(op_def)[0]])


def _fills(name: str, array: Array, goes_in_init: bool) -> Iterable[caffe2_pb2.OperatorDef]:
    if array.dtype not in ELEMENT_TYPES:
        raise BlobError(f"netbrew can't import {'strings' if array.dtype == STRING else array.dtype}")
    return piecewise_fills(name, array) if goes_in_init else compact_fills(name, array)
