"""Branches and loops, which become If and While with nested nets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.loops import Iteration, loop
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.subgraphs import Subgraph
from netbrew.net.onnx._import.table import rule
from netbrew.net.onnx._import.values import Step, Value, constant
from netbrew.ops._schema import is_same


def _scalar(op: Builder, x: Value, dtype: str) -> Value:
    if x.dtype != dtype:
        raise Refusal(f'isn\'t valid ONNX: "{x.name}" is {x.dtype}, but must be {dtype}')
    result: Value = reshape(op, x, [])
    return result


@rule()
def If(op: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    if (holds := condition.scalar) is not None:
        (else_branch if holds else then_branch).visit.is_judged = True
        return (then_branch if holds else else_branch)()
    stem, nets = op.stem, {"then_net": list[Step](), "else_net": list[Step]()}
    with op.nested(nets["then_net"]):
        firsts = then_branch()
    with op.nested(nets["else_net"]):
        seconds = else_branch()
    if [each.dtype for each in firsts] != [each.dtype for each in seconds]:
        raise Refusal("isn't valid ONNX: its branches' outputs differ in number or in type")
    op.stem = stem
    results = [_either(stem, *pair) for pair in zip(firsts, seconds, strict=True)]
    for steps, values in zip(nets.values(), (firsts, seconds), strict=True):
        with op.nested(steps):
            for result, value in zip(results, values, strict=True):
                op.assign(result, value)
    op.control("If", _scalar(op, condition, "bool"), results, **nets)
    return results


def _either(name: str, a: Value, b: Value) -> Value:
    """An output of an If, with the sizes that both branches agree on."""
    if a.dims is None or b.dims is None or a.ndim != b.ndim:
        return Value(name, a.dtype)
    return Value(name, a.dtype, tuple(m if is_same(m, n) else None for m, n in zip(a.shape, b.shape, strict=True)))


@rule()
def Loop(op: Builder, limit: Value | None, condition: Value | None, *initial: Value, body: Subgraph) -> Any:
    if len(body.graph.output) <= len(initial):
        raise Refusal("isn't valid ONNX: its body must give a condition and each carried value")
    # Some exporters declare the number and the condition as vectors.
    shapes = [[1] * min(len(each.type.tensor_type.shape.dim), 1) for each in body.graph.input[:2]]

    def iterate(index: Value, carried: list[Value]) -> Iteration:
        counters = (reshape(op, *pair) for pair in zip((index, constant(True)), shapes, strict=False))
        goes_on, *results = body(*counters, *carried)
        return Iteration(_scalar(op, goes_on, "bool"), results[: len(initial)], results[len(initial) :])

    first = _scalar(op, condition, "bool") if condition else constant(True)
    return loop(op, limit and _scalar(op, limit, "int64"), first, initial, iterate, body.visit.changing)


@rule()
def Scan(
    op: Builder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    states = len(inputs) - num_scan_inputs
    if not 0 <= states < len(inputs) or len(body.graph.output) < states:
        raise Refusal(f"isn't valid ONNX: num_scan_inputs={num_scan_inputs} doesn't fit its inputs and its body")
    sequences = _with_settings(inputs[states:], scan_input_axes, scan_input_directions)
    length, *others = (x.shape[x.axis(axis)] for x, axis, _ in sequences)
    if not all(is_same(length, other) for other in others):
        if len({size for size in (length, *others) if isinstance(size, int)}) > 1:
            raise Refusal("isn't valid ONNX: its sequences differ in length")
        # A Split into one piece refuses another length.
        sequences = [(op.onnx.Split(x, [length], axis=axis), axis, back) for x, axis, back in sequences]
    last = op.sizes.tensor(length - 1)

    def iterate(index: Value, carried: list[Value]) -> Iteration:
        items = [op.onnx.Gather(x, op.Sub(last, index) if back else index, axis=axis) for x, axis, back in sequences]
        results = body(*carried, *items)
        return Iteration(constant(True), results[:states], results[states:])

    results = loop(op, op.sizes.tensor(length), constant(True), inputs[:states], iterate, body.visit.changing)
    stacks = _with_settings(results[states:], scan_output_axes, scan_output_directions)
    return [*results[:states], *(_laid_out(op, *each) for each in stacks)]


def _with_settings(xs: Sequence[Value], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[Value, int, int]]:
    """Each of a Scan's sequences, with its axis and whether it runs backwards."""
    if {len(axes), len(directions)} - {0, len(xs)} or set(directions) - {0, 1}:
        raise Refusal("isn't valid ONNX: it needs an axis, and a direction of 0 or 1, for each sequence")
    return list(zip(xs, axes or [0] * len(xs), directions or [0] * len(xs), strict=True))


def _laid_out(op: Builder, stack: Value, axis: int, is_backward: int) -> Any:
    op.sizes.measure_unknown(stack)
    order = list(range(1, stack.ndim))
    order.insert(stack.axis(axis), 0)
    return op.onnx.Transpose(op.onnx.Slice(stack, [-1], [-(2**62)], [0], [-1]) if is_backward else stack, perm=order)
