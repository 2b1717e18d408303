"""Passes for a finished training net, which change when its weights are updated, or follow them as they are."""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext

import numpy as np

from netbrew.proto import data_type_of
from netbrew.transforms import Builder, GradientSlice, Graph, Node, Skip, TransformError, Value, graph_pass
from netbrew.transforms._analysis import known_gradients, trained_weights
from netbrew.transforms._graph import parts_of

_REDUCTIONS = ("Sum", "Allreduce", "AllreduceWait")  # over devices and ranks


@graph_pass(preserves=False)
def average_weights(graph: Graph, decay: float = 0.99) -> int:
    """Keep a moving average of each trained weight as `<name>_average`, which moves by `1 - decay` at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"average_weights takes a decay from 0 to 1, not {decay!r}")
    weights, groups = _trained(graph), defaultdict[Value | None, list[Value]](list)
    for weight in weights:
        groups[_update_condition(weight)].append(weight)
    for condition, members in groups.items():
        with graph.when(condition) if condition else nullcontext(graph.at_end()) as op:
            for weight in members:
                average = op.state(f"{weight.name}_average", weight, shared=True)
                old, new = op.Scale(average, scale=float(decay)), op.Scale(graph[weight.name], scale=1.0 - decay)
                graph.assign(average, op.Add(old, new))
    return len(weights)


def _update_condition(weight: Value) -> Value | None:
    """What decides whether a run updates the weight, as under `accumulate_gradients`. None if every run does."""
    value, condition = weight.graph[weight.name], None
    while (node := value.producer) and node.type == "If" and "else_net" not in node.args:
        value, condition = node.captures.get(weight.name, weight), node.inputs[0]
    return condition if value is weight else None


@graph_pass(preserves=False)
def accumulate_gradients(graph: Graph, steps: int) -> int | Skip:
    """Update on every `steps`-th run only, by the mean of those runs' gradients. Schedules count the updates."""
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"accumulate_gradients takes 1 or more steps, not {steps!r}")
    known = known_gradients(graph)
    gradients = {weight: _as_computed(weight, known.get(weight.name)) for weight in _trained(graph)}
    if steps == 1:
        return Skip("every run updates already")
    updates = _updates(graph, gradients)

    op = graph.at_end()
    runs, zero = op.state("accumulated_runs", np.int64(0), shared=True), op.constant(np.int64(0))
    carried, share = op.Cast(op.GT(runs, zero), to=data_type_of(np.dtype(np.float32))), op.constant([1 / steps])
    runs_now = op.Mod(op.Add(runs, op.constant(np.int64(1))), divisor=steps)
    is_due = op.EQ(runs_now, zero, outputs="update_is_due")
    graph.assign(runs, runs_now)

    means: dict[Value, Value] = {}
    for weight, gradient in gradients.items():
        if isinstance(gradient, Value):
            mean = op.state(f"{weight.name}_mean_grad", np.zeros(weight.shape, weight.dtype), shared=True)
            graph.assign(mean, op.WeightedSum(mean, carried, gradient, share))
            means[gradient] = graph[mean.name]
        else:
            updates += _accumulate_rows(op, weight, gradient, steps, means)
    for node in updates:
        node.rewire(tuple(means.get(value, value) for value in node.inputs), node.captures)
    op.only_if(is_due, updates)
    return len(gradients)


def _accumulate_rows(
    op: Builder, table: Value, gradient: GradientSlice, steps: int, means: dict[Value, Value]
) -> list[Node]:
    """List a sparse gradient's rows after those of the earlier runs. Returns the operators that empty the lists."""
    row, emptying = table.shape[1:], []
    ids = op.FlattenToVec(op.Cast(gradient.indices, to=data_type_of(np.dtype(np.int64))))
    rows = op.Scale(op.Reshape(gradient.values, shape=[-1, *row], outputs=2)[0], scale=1 / steps)
    for name, old, new, empty in (
        ("ids", gradient.indices, ids, np.zeros(0, np.int64)),
        ("rows", gradient.values, rows, np.zeros((0, *row), table.dtype)),
    ):
        listed = op.state(f"{table.name}_grad_{name}", empty, shared=True)
        op.graph.assign(listed, op.Concat(listed, new, axis=0, outputs=2)[0])
        means[old] = op.graph[listed.name]
        op.graph.assign(listed, op.ConstantFill(shape=empty.shape, dtype=data_type_of(empty.dtype)))
        emptying.append(op.added[-1])
    return emptying


def _trained(graph: Graph) -> list[Value]:
    if not (weights := trained_weights(graph)):
        raise TransformError(f'net "{graph.net_def.name}" updates no parameter', "Apply this after the optimizer.")
    return weights


def _as_computed(weight: Value, gradient: Value | GradientSlice | None) -> Value | GradientSlice:
    """A weight's gradient, summed over the replicas, and before weight decay, clipping or an update overwrites it."""
    if gradient is None:
        cause = f"accumulate_gradients can't treat {weight}, since nothing says which blob is its gradient"
        raise TransformError(cause, "Apply the pass to the model, and not to its net.")
    data = parts_of(gradient)[-1]
    while (node := data.producer) and not node.is_gradient and node.type not in _REDUCTIONS:
        if (earlier := next((value for value in node.reads if value.name == data.name), None)) is None:
            break
        data = earlier
    return data if isinstance(gradient, Value) else gradient._replace(values=data)


def _updates(graph: Graph, gradients: dict[Value, Value | GradientSlice]) -> list[Node]:
    """What the weights' new values need besides the gradients, and all that follows from that."""
    before = set(graph.upstream(*(part for gradient in gradients.values() for part in parts_of(gradient))))
    updates = set(graph.upstream(*(graph[weight.name] for weight in gradients))) - before
    for weight in gradients:
        if (update := graph[weight.name].producer) not in updates or update.type == "If":
            raise TransformError(
                f"accumulate_gradients can't treat {weight}, whose update, {update}, isn't a plain one"
            )
    for node in graph:
        if any(value.producer in updates for value in node.reads):
            updates.add(node)
    for counter in (value.producer for node in updates for value in node.reads if value.producer in before):
        if counter and counter.type in ("Iter", "AtomicIter"):
            cause = (
                f"the updates and the forward pass both read the counter of {counter}, so it can't count the updates"
            )
            raise TransformError(cause, "Give the forward pass a counter of its own.")
    return list(updates)
