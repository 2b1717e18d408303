"""Quantization-aware training: the forward pass rounds what `quantize` will round, so the weights adapt to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from netbrew.transforms import Builder, Graph, TransformError, Value, graph_pass
from netbrew.transforms._graph import names_of
from netbrew.transforms.passes._int8_preparation import split_operators
from netbrew.transforms.passes._int8_training import TrainingPlan, units_axis
from netbrew.transforms.passes._training import parameters_named

_LEAST_FACTOR = 1e-12  # a batch norm's scale may start at zero, and the weights before it must still be trained


@graph_pass(preserves=False)
def fake_quantize(
    graph: Graph,
    names: Iterable[Any] | None = None,
    per_channel: bool = False,
    momentum: float = 0.9,
    is_test: bool = False,
) -> int:
    """Round the weights and activations of these layers to 8 bits, as `quantize` will, which then needs no samples.

    Each activation's range is a moving average that keeps the share `momentum`. `per_channel` is as for `quantize`.
    `is_test` is for a test model that shares its weights with the training model: it only reads the ranges.
    """
    if not 0 <= momentum <= 1:
        raise ValueError(f"fake_quantize takes a momentum from 0 to 1, not {momentum!r}")
    for node in graph:
        if node.is_gradient or node.type == "FakeQuantize":
            cause = f'fake_quantize comes too late for net "{graph.net_def.name}", which has {node} already'
            raise TransformError(cause, "Apply it once, in the first hook.")
    weights = {name for name, value in graph.inputs.items() if value.role != "input"}
    chosen = None if names is None else parameters_named(graph, names_of(names), weights, "fake_quantize")
    split_operators(graph)
    plan = TrainingPlan(graph, chosen)
    if not plan.layers:
        raise TransformError(f'fake_quantize finds no layer that quantize would convert in net "{graph.net_def.name}"')

    _round_activations(graph, plan, float(momentum), is_test)
    rounded: dict[object, Value] = {}  # layers that share a weight share its integers too
    for step in plan.layers:
        layer, op = step.node, graph.before(step.node)
        by_channel = per_channel and layer.type != "ConvTranspose"  # folding then scales a channel and its levels alike
        how = layer.inputs[1], units_axis(layer), None if by_channel else plan.folding_factor(op, step), by_channel
        rounded[how] = rounded.get(how) or _rounded_weight(op, *how)
        layer.set_input(1, rounded[how])
    return len(plan.layers)


def _round_activations(graph: Graph, plan: TrainingPlan, momentum: float, is_test: bool) -> None:
    ranges = {x: graph.after(x).state(name, [0.0, 0.0], shared=True) for x, name in plan.range_names().items()}
    results = {step.result for step in plan.steps.values()}
    for x, own in ranges.items():
        # Tensors that must share a scale, as the inputs of a Concat do, each move their own range and span them all.
        others = [ranges[each] for each in plan.groups[x].sources if each is not x]
        readers = [] if x in results else plan.first_readers(x)
        op = graph.before(readers[0]) if readers else graph.after(x)
        names = [f"{x.name}_rounded" if readers else "", *([] if is_test else ["", f"{own.name}_used"])]
        y, *moved = op.FakeQuantize(x, own, *others, outputs=names, momentum=momentum, is_test=is_test)
        if moved:
            graph.assign(own, moved[0])
        for node in readers:  # float operators go on reading x itself
            node.inputs = [y if value is x else value for value in node.inputs]
        if x in results and x.producer:
            x.producer.op.name = x.producer.op.name or x.name  # for reports, as the blob's name passes to y
            graph.replace(x, y)
    for own in ranges.values():
        graph.replace(own, graph[own.name])  # so that later operators read the range as it has moved


def _rounded_weight(op: Builder, w: Value, axis: int, factor: Value | None, per_channel: bool) -> Any:
    """Round a weight whose output channels lie along `axis`, and which folding will multiply by `factor`."""
    if per_channel:
        rows = op.FakeQuantize(op.Transpose(w) if axis else w, symmetric=True, per_channel=True)
        return op.Transpose(rows) if axis else rows
    if factor is None:
        return op.FakeQuantize(w, symmetric=True)
    # It is the folded weight that gets one scale. The layer takes it unfolded, since the batch norm still runs.
    along, size = [-1, *[1] * (w.ndim - axis - 1)], op.Clip(op.Abs(factor), min=_LEAST_FACTOR)
    factor = op.StopGradient(op.Reshape(size, shape=along, outputs=2)[0])
    return op.Mul(op.FakeQuantize(op.Mul(w, factor), symmetric=True), op.Reciprocal(factor))
