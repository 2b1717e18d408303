"""The one driver that lowers an operator to the IR: for plans, for eager calls, for `evaluate`, and inside others."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from netbrew.ops._ir import moves
from netbrew.ops._ir.nodes import Copy, Node
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Buffer, Strided, Tensor, dense_strides
from netbrew.ops._ir.types import TensorType
from netbrew.ops._ir.views import Alias, extent_of, read_through, take_alias
from netbrew.ops._schema import (
    STRING,
    Call,
    Operator,
    OperatorError,
    Spec,
    ValuesNeeded,
    call_by_name,
    env_of,
    layout_matters,
    require_fit,
)

_MOST_KNOWN = 4096  # bytes of a known value that are worth carrying along


class Composite(Protocol):
    """Stands in for a Call, and lowers itself. A fused group of operators is one."""

    operator: Operator
    inputs: list[str]
    outputs: list[str]

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]: ...
    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]: ...
    def may_overwrite(self, output: int) -> list[int]: ...
    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None: ...


@dataclass(eq=False)
class Lowered:
    """An operator's nodes for inputs of certain types. The outputs may go on past the OperatorDef's."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    input_types: list[TensorType]  # what the nodes need. If one isn't what was given, the caller converts that.
    output_types: list[TensorType]
    aliases: dict[int, Alias]  # by output
    counter: Buffer | None  # for `Steps.rng_counter`


def lower(
    call: Call | Composite,
    types: Sequence[TensorType],
    wanted: Sequence[bool],
    threads: int,
    seed: int = 0,
    transient: Sequence[bool] = (),
    specs: tuple[list[Spec], list[Spec]] | None = None,
) -> Lowered:
    """Lower an operator whose `wanted` outputs are read. Raises ValuesNeeded if it has to run through Python.

    An output that is `transient` needs no memory of its own, and may become an Alias. `specs` has the inputs' and the
    outputs', if the caller has inferred them from more than the types say.
    """
    try:
        return _lower(call, types, wanted, threads, seed, transient, specs)
    except (TypeError, AttributeError):
        if all(each.is_static for each in types):
            raise
    # Some code takes nothing but an int, as much of NumPy does.
    lowered = _lower(call, [each.specialized() for each in types], wanted, threads, seed, transient, specs)
    lowered.input_types = [
        given.but(channels_last=needed.channels_last, view=needed.view and given.view, constant=needed.constant)
        for given, needed in zip(types, lowered.input_types, strict=True)
    ]
    return lowered


def lower_copy(source: TensorType, channels_last: bool, threads: int) -> Lowered:
    """A dense copy of a value in this layout. One that is a view must keep its layout."""
    target = source.but(channels_last=channels_last, view=None, constant=False, may_be_constant=False)
    steps = Steps(threads)
    given, made = (_tensor(source.spec(), each, each.channels_last) for each in (source, target))
    if source.view:
        sizes, strides = zip(*source.view, strict=True)
        steps.add(Copy(sizes, Strided(extent_of(given, source.view), strides), Strided(made, dense_strides(sizes))))
    else:
        (moves.copy if source.channels_last == target.channels_last else moves.relayout)(steps, given, made)
    return Lowered(steps.nodes, [given], [made], [source], [target], {}, None)


def lower_move(source: TensorType, threads: int) -> Lowered:
    """A copy of a value in the layout that its blob would have."""
    if not source.outer_axis:
        return lower_copy(source, source.channels_last, threads)
    steps, (given, made) = Steps(threads), (Tensor(source.spec(), Buffer(source.nbytes)) for _ in range(2))
    moves.copy(steps, given, made)
    return Lowered(steps.nodes, [given], [made], [source], [source.plain()], {}, None)


def lower_inline(steps: Steps, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Add an operator's nodes to another's. It gets copies of the tensors that it wants in another layout."""

    def staged(tensor: Tensor, channels_last: bool) -> Tensor:
        if tensor.channels_last == channels_last:
            return tensor
        return Tensor(tensor, steps.scratch(tensor.shape, tensor.dtype).buffer, 0, channels_last)

    def relayout(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source is not target:
                moves.relayout(steps, source, target)

    last_in, last_out = call.layouts(inputs, outputs, [tensor.channels_last for tensor in inputs])
    sources, targets = list(map(staged, inputs, last_in)), list(map(staged, outputs, last_out))
    relayout(inputs, sources)
    lower_call(steps, call, sources, targets)
    relayout(targets, outputs)


def lower_call(steps: Steps, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **more: Any) -> None:
    """Add the nodes for tensors that have the specs of `call.infer` and the layouts of `call.layouts`."""
    operator, named = call.operator, call.named(inputs, outputs) | more
    for tensor in outputs:
        require_fit(tensor.nbytes, tensor)
    if call.refused_integers(inputs):
        for tensor in outputs:
            moves.fill(steps, tensor, 0)
    elif operator.lower:
        call_by_name(operator.lower, named, steps)
    elif operator.kernel:
        if missing := operator.kernel.parameters.keys() - named.keys():
            raise OperatorError(f"its kernel asks for {', '.join(sorted(missing))}, which the operator lacks")
        steps.run(operator.kernel, *(named[name] for name in operator.kernel.parameters))
    else:
        raise OperatorError("has no kernel", "Give its definition one of kernel=, lower= and host=.")


def _lower(
    call: Call | Composite,
    types: Sequence[TensorType],
    wanted: Sequence[bool],
    threads: int,
    seed: int,
    transient: Sequence[bool],
    specs: tuple[list[Spec], list[Spec]] | None,
) -> Lowered:
    given = specs[0] if specs else [each.spec() for each in types]
    results = specs[1] if specs else call.infer(given)
    if any(spec.dtype == STRING for spec in (*given, *results)):
        raise ValuesNeeded
    last_in, last_out = call.layouts(given, results, [each.channels_last for each in types])
    needed = list(map(_in_layout, types, last_in))
    inputs = list(map(_tensor, given, needed, last_in))
    all_wanted = itertools.chain(wanted, itertools.repeat(False))
    outputs = [
        Tensor(spec, Buffer(spec.nbytes), 0, last, is_wanted)
        for spec, last, is_wanted in zip(results, last_out, all_wanted, strict=False)
    ]
    sizes = (size for each in types if not each.is_static for size in each.sizes)
    steps = Steps(threads, seed, env_of(*sizes))
    if any(transient) and call.operator.pure and all(out.value is not None for out in outputs if out.wanted):
        for tensor in (tensor for tensor in outputs if tensor.wanted):  # shape arithmetic has been done by now
            moves.copy(steps, tensor.sizes(), tensor)
    elif isinstance(call, Call):
        lower_call(steps, call, inputs, outputs)
    else:
        call.lower(steps, inputs, outputs)

    nodes = steps.nodes
    for slot, view in ((slot, each.buffer.view) for slot, each in enumerate(inputs) if each.buffer.view):
        if (strided := read_through(nodes, inputs[slot], view)) is None:
            needed[slot], inputs[slot].buffer.constant = needed[slot].but(view=None, constant=False), False
        else:
            nodes = strided
    candidates = [(at, out) for at, out in itertools.compress(enumerate(outputs), transient) if out.wanted]
    aliases = {
        at: alias for at, out in candidates if not out.buffer.outer_axis and (alias := take_alias(nodes, inputs, out))
    }
    made = [_type_of(tensor, aliases.get(at)) for at, tensor in enumerate(outputs)]
    return Lowered(nodes, inputs, outputs, needed, made, aliases, steps.counter)


def _in_layout(given: TensorType, channels_last: bool) -> TensorType:
    if given.channels_last == (channels_last and layout_matters(given.shape)):
        return given
    return given.but(channels_last=channels_last, view=None, constant=False)


def _tensor(spec: Spec, type: TensorType, channels_last: bool) -> Tensor:
    buffer = Buffer(spec.nbytes, type.constant, type.may_be_constant, type.view)
    return Tensor(spec, buffer, 0, channels_last)


def _type_of(tensor: Tensor, alias: Alias | None) -> TensorType:
    value = tensor.value if tensor.value is not None and tensor.value.nbytes <= _MOST_KNOWN else None
    view, outer_axis = alias and alias.view, tensor.buffer.outer_axis
    return TensorType.of(tensor.shape, tensor.dtype, tensor.channels_last, view, value, outer_axis=outer_axis)
