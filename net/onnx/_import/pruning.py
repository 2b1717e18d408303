"""Making the builder's steps fewer: equal constants and equal operators are shared, and unread ones dropped."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterator, Sequence

from netbrew.net.onnx._import.values import Step, Value
from netbrew.net.onnx._sizes import MAX_ITEMS
from netbrew.ops import find_operator
from netbrew.ops.kit import PLAIN


def is_saved(value: Value) -> bool:
    """Whether a constant goes in the init net, as weights and large integer tables do."""
    return value.is_weight or (value.dtype.kind != "f" and value.array is not None and value.array.size > MAX_ITEMS)


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those of the nets nested in them."""
    for step in steps:
        yield step
        for net in step.nets.values():
            yield from every_step(net)


def needed(steps: Sequence[Step], wanted: set[Value]) -> list[Step]:
    """The steps that the wanted values depend on. What they read is added to `wanted`."""
    kept = []
    for step in reversed(steps):
        if wanted.isdisjoint(step.outputs):
            continue
        wanted.update(step.inputs)
        count = 0
        while step.nets and count != len(wanted):  # an iteration may need what the one before it wrote
            count, nets = len(wanted), {name: needed(net, wanted) for name, net in step.nets.items()}
        if step.nets:
            step = step._replace(outputs=[value for value in step.outputs if value in wanted], nets=nets)
        kept.append(step)
    return kept[::-1]


def shared(steps: Sequence[Step], fixed: Container[Value]) -> list[Step]:
    """The steps without those that repeat an earlier one. The `fixed` values stay."""
    same: dict[Value, Value] = {}
    constants: dict[object, Value] = {}

    def first(value: Value) -> Value:
        if value not in same and value.array is not None and value.dtype in PLAIN and not is_saved(value):
            same[value] = constants.setdefault((value.dtype, value.array.shape, value.array.tobytes()), value)
        return same.get(value, value)

    def within(net: Sequence[Step], earlier: ChainMap[object, Step]) -> Iterator[Step]:
        for step in net:
            nets = {name: list(within(inner, earlier.new_child())) for name, inner in step.nets.items()}
            step = step._replace(inputs=list(map(first, step.inputs)), nets=nets)
            if _is_function_of_inputs(step):
                arguments = (argument.SerializeToString() for argument in step.op_def.arg)
                original = earlier.setdefault((step.op_def.type, len(step.outputs), *arguments, *step.inputs), step)
                if original is not step and not any(value in fixed for value in step.outputs):
                    same.update(zip(step.outputs, original.outputs, strict=True))
                    continue
            yield step

    return list(within(steps, ChainMap()))


def _is_function_of_inputs(step: Step) -> bool:
    """A Copy may write a branch's result, and two Dropouts part ways once the net is trained."""
    type = step.op_def.type
    is_plain = type not in ("Copy", "Dropout") and find_operator(type).pure
    return is_plain and not any(value.is_variable for value in (*step.inputs, *step.outputs))
