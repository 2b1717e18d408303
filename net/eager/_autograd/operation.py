"""Running one operator on terms: choosing it by element type, and recording it for gradients and for a trace."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.net.eager._autograd.state import current, traces
from netbrew.net.eager._autograd.terms import Node, Term
from netbrew.ops import NetError, OperatorError, find_operator, is_operator
from netbrew.ops._cpu import Routine, Storage
from netbrew.ops._schema import BoundedCache, Call, Slots, SymFloat, by_name, call_by_name, user_frame
from netbrew.ops.kit import no_gradient
from netbrew.proto import caffe2_pb2, make_argument, quantization_of

CACHED_OPERATIONS = 2048
_MAX_KEYED_ITEMS = 64  # a longer list is data, which isn't worth keeping
_EXACT = frozenset([int, bool, str, bytes, type(None)])  # equal only if they make the same argument
_NO_ARGUMENT = caffe2_pb2.Argument()
_PLAIN_DEFAULTS: dict[str, dict[str, Any]] = {  # where an Int8 form has another
    "AveragePool": {"count_include_pad": False},
    "Concat": {"order": "NCHW"},
    "ResizeNearest": {"order": "NCHW"},
    "RoIAlign": {"order": "NCHW"},
}
_PACKAGES = frozenset(f"netbrew.net.eager.{room}" for room in ("_autograd", "_modules", "_tracing"))
_MADE_UP_NAME = re.compile(r' ?"_(?:in|out)\d+"')


class Operation:
    """An operator with its arguments. It makes the outputs that are `wanted`, and the first `shown` are the user's.

    One that `is_named` comes from a net, and keeps its blobs' names.
    """

    def __init__(
        self,
        op_def: caffe2_pb2.OperatorDef,
        shown: int | None = None,
        wanted: Sequence[bool] = (),
        is_named: bool = False,
    ) -> None:
        self.op_def = op_def
        self.type = op_def.type
        self.made = len(op_def.output)
        self.shown = self.made if shown is None else shown
        self.is_named = is_named
        self.routine = Routine(op_def, wanted, advances=is_named)
        self.call = call = self.routine.call
        self.run = self._run_nested if call.uses_scope else self.routine.run
        constants = call.output_slots.select(call.operator.constants, self.made)
        stops = call.operator.gradient is no_gradient
        self.differentiable = [] if stops else [index for index in range(self.made) if index not in constants]
        self.recipes: dict[Hashable, Any] = {}  # its gradients, as the backward pass has worked them out

    def _run_nested(self, inputs: Sequence[Storage], workspace: object) -> list[Storage]:
        """Run a control-flow operator in a scratch workspace, since it finds its blobs by name."""
        if not self.is_named:
            raise OperatorError("runs nets on named blobs", "Use Python's own if and while.")
        scratch = Workspace()
        for name, value in zip(self.op_def.input, inputs, strict=True):
            scratch.create_blob(name).set(value.peek())
        scratch.run(self.op_def)
        return [Storage.copy_of(scratch.fetch_blob(name)) for name in self.op_def.output]


def apply(operation: Operation, inputs: list[Term]) -> list[Term]:
    """Run the operation, and return a term for each output that it makes."""
    try:
        values = operation.run([term.value for term in inputs], Workspace.current)
    except NetError as error:
        raise explained(error, operation.type) from error.__cause__
    mode = current.mode
    outputs = [Term(value) for value in values]
    if mode.grad and operation.differentiable:
        for term in inputs:
            if term.origin is not None:
                frame = sys._getframe(2)
                while frame.f_globals.get("__package__") in _PACKAGES and frame.f_back:  # user_frame takes longer
                    frame = frame.f_back
                node = Node(operation, inputs, values, frame.f_code, frame.f_lineno)
                for index in operation.differentiable:
                    if values[index].type.is_float:
                        outputs[index].origin, outputs[index].index = node, index
                break
    if mode.trace:
        mode.trace.add(operation, inputs, outputs, mode.grad)
    elif traces:
        for trace in traces.copy():
            trace.refuse_elsewhere(inputs)
    return outputs


def explained(error: NetError, place: str, node: Node | None = None) -> NetError:
    """The error with its operator and the user's line: the one that made `node`, or else the one that is running."""
    frame, _ = user_frame()
    code, line = (node.code, node.line) if node else (frame.f_code, frame.f_lineno)
    hint = "" if _MADE_UP_NAME.search(error.hint) else error.hint  # it would be about a blob
    plain = type(error)(_MADE_UP_NAME.sub("", error.cause), hint)
    return plain.at(place, f"Called at {os.path.basename(code.co_filename)}:{line}.")


_operations: BoundedCache[Hashable, Operation] = BoundedCache(CACHED_OPERATIONS)


def operation_for(type: str, inputs: Sequence[Term], arguments: Mapping[str, Any]) -> Operation:
    """The operator of this name, or its Int8 form if an input is quantized."""
    for term in inputs:
        if term.value.type.is_quantized and is_operator(f"Int8{type}"):
            type, arguments = f"Int8{type}", _for_int8(type, inputs, arguments)
            break
    # A user's operator may be defined again, so the key has the definition and not the name.
    key = find_operator(type), len(inputs), *arguments, *map(_frozen, arguments.values())
    try:
        return _operations[key]
    except KeyError:
        return _operations.add(key, _build(type, inputs, **arguments))
    except TypeError:  # an argument can't be hashed
        operation = _build(type, inputs, **arguments)
        operation.routine.is_cached = False
        return operation


def run(type: str, /, *inputs: Term, **arguments: Any) -> Term:
    """The first output of an operator."""
    return apply(operation_for(type, inputs, arguments), list(inputs))[0]


def run_all(type: str, /, *inputs: Term, **arguments: Any) -> list[Term]:
    return apply(operation_for(type, inputs, arguments), list(inputs))


def _frozen(value: Any) -> Any:
    """A key for an argument, in which 1 differs from 1.0, and 0.0 from -0.0."""
    kind = type(value)
    if kind in _EXACT:
        return value
    if kind in (list, tuple) and len(value) <= _MAX_KEYED_ITEMS:
        return tuple(value if _EXACT.issuperset(map(type, value)) else map(_frozen, value))
    if kind is np.ndarray and value.size <= _MAX_KEYED_ITEMS:
        return kind, _frozen(value.ravel().tolist())
    return (kind, repr(value)) if isinstance(value, float | np.generic) else []


def _plain(value: Any) -> Any:
    """An argument with any symbolic size, or tensor of one integer, as a plain number."""
    if isinstance(value, SymFloat):
        return float(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_numpy = isinstance(value, np.ndarray | np.generic | type)
    return operator.index(value) if hasattr(value, "__index__") and not is_numpy else value


def _build(
    type: str, inputs: Sequence[Term], /, outputs: int | None = None, random_seed: int | None = None, **arguments: Any
) -> Operation:
    op_def = caffe2_pb2.OperatorDef(type=type, input=[f"_in{index}" for index in range(len(inputs))])
    declared = (leaf for each in find_operator(type).arguments for leaf in each.leaves())
    floats = {leaf.argument for leaf in declared if leaf.hint in (float, float | None)}
    try:
        for name, given in arguments.items():
            if (value := _plain(given)) is not None:
                is_whole = name in floats and isinstance(value, int | np.integer)  # Caffe2 would refuse it as an int
                op_def.arg.append(make_argument(name, float(value) if is_whole else value))
    except (TypeError, ValueError) as error:
        raise error.__class__(f"{type}: {error}") from None
    if random_seed is not None:
        op_def.device_option.random_seed = random_seed
    try:
        shown, made = _output_counts(op_def, outputs, arguments)
        op_def.output.extend(f"_out{index}" for index in range(made))
        Call(op_def, arguments)
        return Operation(op_def, shown)
    except NetError as error:
        raise explained(error, type) from None


def _output_counts(op_def: caffe2_pb2.OperatorDef, asked: int | None, arguments: Mapping[str, Any]) -> tuple[int, int]:
    """How many outputs the caller gets, and how many are made: a gradient, and Caffe2, may need the optional ones."""
    slots = _output_slots(op_def)
    if asked is None and slots.rest:
        asked = len(by_name(op_def).get("split", _NO_ARGUMENT).ints) or (
            len(op_def.input) if _is_one_each(slots, op_def) else None
        )
        if asked is None:
            raise OperatorError("can have any number of outputs", "Pass that number as outputs=.")
    if asked is not None and (not isinstance(asked, int) or asked < 0):
        raise OperatorError(f"outputs must be a number of outputs, not {asked!r}")
    shown = (slots.least or len(slots.names[:1])) if asked is None else asked
    plain = op_def.type.removeprefix("Int8")
    has_gradient = is_operator(plain) and find_operator(plain).gradient not in (None, no_gradient)
    has_gradient = has_gradient and not plain.endswith("Gradient")
    needs_all = has_gradient and not arguments.get("is_test") and shown >= slots.least
    return shown, max(shown, len(slots.names)) if needs_all else shown


def _output_slots(op_def: caffe2_pb2.OperatorDef) -> Slots:
    found, given = find_operator(op_def.type), by_name(op_def)
    if isinstance(found.outputs, str):
        return Slots.parse(found.outputs)
    return Slots.parse(call_by_name(found.outputs, {each.name: each.read(given) for each in found.arguments}))


def _is_one_each(slots: Slots, op_def: caffe2_pb2.OperatorDef) -> bool:
    return slots.names == ("Y",) and find_operator(op_def.type).inputs.names == ("X",)


def _for_int8(type: str, inputs: Sequence[Term], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments with which the Int8 form does what the operator does."""
    given = {name: value for name, value in arguments.items() if value is not None}
    has_type = "Y_scale" in given or "Y_zero_point" in given
    return _PLAIN_DEFAULTS.get(type, {}) | given | ({} if has_type else _output_type(type, inputs))


def _output_type(type: str, inputs: Sequence[Term]) -> dict[str, Any]:
    """A scale and a zero point that hold every result, where the inputs' types tell."""
    found = [each for term in inputs if (each := quantization_of(term.dtype))]
    if type in ("Add", "AddRelu", "Sum", "SumRelu"):
        scale = sum(each.scale for each in found)
        zero_point = round(sum(each.scale * each.zero_point for each in found) / scale)
    elif type in ("Sigmoid", "Softmax"):
        scale, zero_point = 1 / 256, 0
    elif not type.startswith(("FC", "Conv")):
        scale, zero_point, _ = found[0]
    else:
        problem = OperatorError("needs Y_scale and Y_zero_point for quantized inputs", "They say the result's type.")
        raise explained(problem, type)
    return {"Y_scale": scale, "Y_zero_point": zero_point}
