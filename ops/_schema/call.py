"""One OperatorDef, checked against its operator's definition and ready to be inferred, lowered or differentiated."""

from __future__ import annotations

import functools
import math
import re
import sys
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.ops._schema.arguments import HINTS, by_name
from netbrew.ops._schema.errors import ArgumentWarning, GradientError, NetError, OperatorError, ShapeError, did_you_mean
from netbrew.ops._schema.frames import user_frame
from netbrew.ops._schema.gradient import ZERO_FOR_INTEGERS, Backward, GradientOp, Ref, Slices
from netbrew.ops._schema.layout import layout_matters
from netbrew.ops._schema.registry import find_operator
from netbrew.ops._schema.slots import Slots, call_by_name, parameters
from netbrew.ops._schema.spec import QUANTIZED, STRING, DType, Spec, Types, is_among, is_float, kind_of, type_name
from netbrew.ops._schema.symbolic import hint_of
from netbrew.proto import caffe2_pb2
from netbrew.proto.limits import MAX_RANK

_warned: set[tuple[str, str]] = set()


class Call:
    """A checked operator. Later edits of the OperatorDef don't reach it, and its errors don't say where it is.

    An argument that would have no effect is an error if it is among the `new_arguments`. Otherwise it comes from a
    file, whose model was trained without it, and gets a warning.
    """

    def __init__(self, op_def: caffe2_pb2.OperatorDef, new_arguments: Container[str] = ()) -> None:
        operator = find_operator(op_def.type)
        self.operator = operator = operator if op_def.input else operator.without_inputs or operator
        self.inputs: list[str] = list(op_def.input)
        self.outputs: list[str] = list(op_def.output)
        operator.inputs.require(len(self.inputs), "input")
        given = by_name(op_def)
        self.arguments = {parameter.name: parameter.read(given) for parameter in operator.arguments}
        self._named = {**self.arguments, "num_outputs": len(self.outputs)}
        if operator.host or "op" in parameters(operator.rule):
            self._named["op"] = caffe2_pb2.OperatorDef()
            self._named["op"].CopyFrom(op_def)
        outputs = operator.outputs
        self.output_slots = Slots.parse(outputs if isinstance(outputs, str) else call_by_name(outputs, self._named))
        self.output_slots.require(len(self.outputs), "output")
        self._zero_for_integers = op_def.is_gradient_op and ZERO_FOR_INTEGERS in given
        # Gradient operators inherit arguments that they have no use for.
        for name, problem in () if op_def.is_gradient_op else self._ignored(given):
            ignore_or_refuse(operator.name, name, problem, name in new_arguments)

    @property
    def sees_its_def(self) -> bool:
        """Whether its functions may look at the OperatorDef, and so at its blobs' names."""
        return "op" in self._named

    @property
    def uses_workspace(self) -> bool:
        """Whether it may read and write blobs that it doesn't name."""
        return self.operator.host is not None and "workspace" in parameters(self.operator.host)

    @property
    def uses_scope(self) -> bool:
        """Whether it reads and writes its blobs itself, and so may leave some alone."""
        return self.operator.host is not None and "scope" in parameters(self.operator.host)

    @property
    def may_draw(self) -> bool:
        """Whether it may draw random numbers, and so needs a seed."""
        host = self.operator.host
        return not self.operator.pure and (host is None or "invocation" in parameters(host))

    @functools.cached_property
    def type_groups(self) -> list[tuple[list[int], Types]]:
        """The inputs that must share an element type, and the types that each such group may have."""
        types, count = self.operator.types, len(self.inputs)
        if isinstance(types, Mapping):
            return [(self.operator.inputs.select(names, count), allowed) for names, allowed in types.items()]
        return [(list(range(count)), types)]

    def check_types(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Refuse element types that the operator doesn't take. Returns the specs, labelled for messages."""
        labelled = self._labelled(inputs, self.operator.inputs, self.inputs)
        for index in self.refused_integers(inputs):
            labelled[index].dtype = np.dtype(np.float32)
        for members, allowed in self.type_groups:
            _check_group([labelled[index] for index in members], allowed)
        return labelled

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        """The outputs' specs, followed by those of any optional outputs that the OperatorDef leaves out."""
        labelled = self.check_types(inputs)
        for spec in labelled:
            if spec.value is not None and not spec.value.size:  # a rule may make an array of its shape
                _require_possible(spec)
        result = call_by_name(self.operator.rule, self._named | self.operator.inputs.bind(labelled))
        specs = [result] if isinstance(result, Spec) else list(result or ())
        if (result is None and self.outputs) or not all(isinstance(spec, Spec) for spec in specs):
            raise OperatorError(f"its shape rule returned {result!r}", "Return a Spec for each output, as X.like() is.")
        if len(specs) < len(self.outputs):
            raise OperatorError(f"has {len(self.outputs)} outputs, but gives {len(specs)} for these inputs")
        specs = self._labelled(specs, self.output_slots, self.outputs)
        for spec in specs:
            _require_possible(spec)
        return specs

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        """Which inputs and outputs it wants channels-last, given which inputs already are."""
        operator = self.operator
        if operator.images and self._order() == "NCHW":
            last_in = operator.inputs.select(operator.images, len(inputs))
            last_out = self.output_slots.select(operator.images, len(outputs))
            return (
                [index in last_in and spec.ndim > 2 for index, spec in enumerate(inputs)],
                [index in last_out and spec.ndim > 2 for index, spec in enumerate(outputs)],
            )
        rank = outputs[0].ndim if operator.any_layout and outputs else 0
        pairs = zip(inputs, channels_last, strict=True)
        follow = any(last and spec.ndim == rank and layout_matters(spec.shape) for spec, last in pairs)
        return [follow and spec.ndim == rank for spec in inputs], [follow and spec.ndim == rank for spec in outputs]

    def may_overwrite(self, output: int) -> list[int]:
        """The inputs whose memory the kernels allow this output to take."""
        names = self.operator.inplace.get(self.output_slots.label(output), "")
        return self.operator.inputs.select(names, len(self.inputs)) if names else []

    def named(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> dict[str, Any]:
        """All that a lowering may ask for by name. The inputs get their labels for messages."""
        for index, tensor in enumerate(inputs):
            tensor.label = _label(self.operator.inputs, self.inputs, index)
        return self._named | self.operator.inputs.bind(inputs) | self.output_slots.bind(outputs)

    def apply(self, function: Callable[..., Any], inputs: Sequence[Any], **more: Any) -> list[Any]:
        """The results of a host function or a reference, for the inputs' contents."""
        result = call_by_name(function, self._named | self.operator.inputs.bind(inputs) | more)
        return list(result) if isinstance(result, tuple | list) else [] if result is None else [result]

    def differentiate(
        self, g: Backward, inputs: Sequence[Ref], outputs: Sequence[Ref], gradients: Sequence[Ref | Slices | None]
    ) -> list[Ref | Slices | None]:
        """Emit the backward operators, and return each input's gradient."""
        operator, slots = self.operator, self.output_slots
        constants = slots.select(operator.constants, len(outputs))
        gradients = [None if index in constants else gradient for index, gradient in enumerate(gradients)]
        if all(gradient is None for gradient in gradients):
            return [None] * len(inputs)
        if (rule := operator.gradient) is None:
            if operator.name.endswith("Gradient"):
                raise GradientError(f"{operator.name.removesuffix('Gradient')} has first-order gradients only")
            raise GradientError("has no gradient", "Put a StopGradient after it, if none is needed there.")

        asked = dict.fromkeys(rule.reads.split(), True) if isinstance(rule, GradientOp) else _required(rule)
        for index, (output, gradient) in enumerate(zip(outputs, gradients, strict=True)):
            name = "d" + slots.label(index).partition("[")[0]
            if gradient is None:
                gradients[index] = g.filled(output, 0) if asked.get(name) and index not in constants else None
            elif name in asked:
                gradients[index] = gradient if operator.takes_slices else g.dense(gradient, output)
            elif len(asked) > 1:  # a rule that asks for nothing stops every gradient on purpose
                raise GradientError(f"has no gradient through its output {_label(slots, self.outputs, index)}")
        named = operator.inputs.bind(inputs) | slots.bind(outputs)
        named |= {f"d{name}": gradient for name, gradient in slots.bind(gradients).items()}

        if isinstance(rule, GradientOp):
            return self._emit_gradient_op(g, rule, named)
        result = call_by_name(rule, self._named | named, g)
        found = list(result) if isinstance(result, tuple | list) and not isinstance(result, Slices) else [result]
        return (found + [None] * len(inputs))[: len(inputs)]

    def _emit_gradient_op(self, g: Backward, rule: GradientOp, named: Mapping[str, Any]) -> list[Ref | None]:
        slots, count = self.operator.inputs, len(self.inputs)
        reads = [ref for name in rule.reads.split() for ref in _as_list(named[name])]
        writes = [index for name in rule.writes.split() for index in slots.select(name[1:], count)]
        results = g.emit(rule.type or f"{self.operator.name}Gradient", *reads, outputs=len(writes), inherit=True)
        found = dict(zip(writes, _as_list(results), strict=True))
        return [found.get(index) for index in range(count)]

    def refused_integers(self, inputs: Sequence[Spec]) -> list[int]:
        """The inputs that count as floats, since they only show that this is the gradient of integers."""
        if not self._zero_for_integers:
            return []
        indices, is_refused = set[int](), False
        for members, allowed in self.type_groups:
            given = {inputs[index].dtype for index in members}
            if np.dtype(np.float32) not in allowed:
                indices.update(members)
            elif any(dtype.kind in "biu" for dtype in given):
                is_refused |= len(given) > 1 or not given.issubset(allowed)
        return [index for index in range(len(inputs)) if is_refused and index not in indices]

    def _order(self) -> str:
        holders = (value for value in self.arguments.values() if hasattr(value, "order"))
        return str(self.arguments.get("order") or next((holder.order for holder in holders), "NCHW"))

    def _labelled(self, specs: Sequence[Spec], slots: Slots, blobs: list[str]) -> list[Spec]:
        return [Spec(spec.shape, spec.dtype, spec.value, _label(slots, blobs, i)) for i, spec in enumerate(specs)]

    def _ignored(self, given: Mapping[str, object]) -> Iterator[tuple[str, OperatorError]]:
        """The arguments that would have no effect, each with the reason."""
        operator = self.operator
        for name in sorted(given.keys() - operator.argument_names - HINTS - set(operator.ignores.split())):
            if re.sub(r"_\d+_", "_N_", name, count=1) not in operator.argument_names:
                yield name, OperatorError(f'has no argument "{name}"', did_you_mean(name, operator.argument_names))
        for group in self.arguments.values():
            for name, reason in group.ignored().items() if hasattr(group, "ignored") else ():
                yield name, OperatorError(f"has {name} {reason}")


def ignore_or_refuse(owner: str, argument: str, problem: OperatorError, is_new: bool) -> None:
    """Raise for an argument with no effect in new code. In a loaded net or a Caffe2 program, warn of it once."""
    if is_new and not _is_caffe2_program():
        raise problem
    if (owner, argument) not in _warned:
        _warned.add((owner, argument))
        message = f"{owner} {problem.cause}, so it is ignored, as in Caffe2. {problem.hint}"
        warnings.warn(message.rstrip(), ArgumentWarning, stacklevel=user_frame()[1])


def ignore_or_refuse_keywords(function: str, keywords: Iterable[str]) -> None:
    """`ignore_or_refuse` for the keywords that a function of Caffe2's took and never read."""
    for name in keywords:
        try:
            ignore_or_refuse(function, name, OperatorError(f'has no argument "{name}"'), is_new=True)
        except OperatorError as error:
            raise error.at(function) from None


def _is_caffe2_program() -> bool:
    """Whether `compat` is installed. It imports nothing itself, so that a script can still set up its environment."""
    return any(hasattr(finder, "stands_in_for_caffe2") for finder in sys.meta_path)


def check(op_def: caffe2_pb2.OperatorDef, new_arguments: Container[str] = ()) -> None:
    """Raise if the operator is unknown, or its inputs, outputs or arguments don't fit its definition.

    An argument that would be ignored gets a warning, but is refused if it is among the `new_arguments`.
    """
    try:
        Call(op_def, new_arguments)
    except NetError as error:
        raise error.at(headline(op_def)) from None


def default_output_count(type: str, input_count: int) -> int | None:
    """How many outputs to name for a caller who names none, or None if only the caller can know."""
    outputs = find_operator(type).outputs
    if not isinstance(outputs, str):
        return None
    slots = Slots.parse(outputs)
    return None if slots.rest else slots.least


def headline(op_def: caffe2_pb2.OperatorDef) -> str:
    """How errors name an operator that isn't in a net."""
    return f'{op_def.type} (output "{op_def.output[0]}")' if op_def.output else op_def.type


def _require_possible(spec: Spec) -> None:
    sizes = [hint_of(size) or 1 for size in spec.shape]  # NumPy bounds an empty array's other axes too
    if spec.ndim > MAX_RANK or any(size < 0 for size in spec.shape) or math.prod(sizes) >= 2**56:
        raise ShapeError(f"{spec} isn't a possible shape (the limits are {MAX_RANK} axes and 2^56 elements)")


def _label(slots: Slots, blobs: list[str], index: int) -> str:
    return f'{slots.label(index)} "{blobs[index]}"' if index < len(blobs) else slots.label(index)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _required(function: Callable[..., Any]) -> dict[str, bool]:
    """The function's parameters, and whether each must have a value. One that defaults to None needn't."""
    return {name: parameter.default is not None for name, parameter in parameters(function).items()}


def _conversion(found: DType, allowed: Types) -> str:
    """How to get from one type to another, if there is a way."""
    if is_among(found, QUANTIZED):
        return "Add an Int8Dequantize, or use an Int8 operator."
    if allowed == QUANTIZED and is_float(found):
        return "Add an Int8Quantize."
    convertible = kind_of(found) in "biuf" and allowed[0] != STRING and allowed[0].kind != "V"
    return f"Feed it with .astype(np.{allowed[0]}), or add a Cast." if convertible else ""


def _check_group(specs: list[Spec], allowed: Types) -> None:
    for spec in specs:
        if not is_among(spec.dtype, allowed):
            names = " or ".join(map(type_name, allowed))
            cause = f"{spec} is {type_name(spec.dtype)}, but must be {names}"
            raise ShapeError(cause, _conversion(spec.dtype, allowed))
        if spec.dtype != specs[0].dtype and allowed != QUANTIZED:  # those may differ in scale and zero point
            first = specs[0]
            odd = min(first, spec, key=lambda each: -allowed.index(each.dtype))
            usual = (spec if odd is first else first).dtype
            cause = f"{first} is {type_name(first.dtype)}, but {spec} is {type_name(spec.dtype)}"
            raise ShapeError(cause, f"Feed {odd.label} with .astype(np.{usual}), or add a Cast.")
