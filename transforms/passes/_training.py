"""Passes that change what a net learns."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable
from typing import Any, Literal

from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean
from netbrew.transforms import Builder, GradientSlice, Graph, TransformError, Value, graph_pass
from netbrew.transforms._analysis import known_gradients
from netbrew.transforms._graph import is_check, names_of, split_replica
from netbrew.transforms.autodiff import NOTHING_TO_TRAIN


@graph_pass(preserves=False)
def freeze(graph: Graph, names: Iterable[Any]) -> int:
    """Stop training the layers or parameters with these names or globs, and drop the work that only they needed."""
    known = graph.parameters | graph.frozen or known_gradients(graph)
    frozen = parameters_named(graph, names_of(names), known) - graph.frozen
    if graph.parameters:  # the gradients of a model's data would keep the whole backward pass alive
        needed = {*graph.outputs, *graph.state}
        graph.release(*(v for node in graph if node.is_gradient for v in node.outputs if v.name not in needed))
    for name in frozen:
        graph.freeze(name)
        graph.release(f"{name}_grad")
        if name in graph.inputs and (update := graph[name].producer):
            graph.release(*update.writes)
            graph.replace(graph[name], graph.inputs[name])  # for readers such as a Checkpoint
    for node in reversed(graph):
        if not any(value.is_kept or not all(is_check(each.op) for each in value.readers) for value in node.writes):
            for check in {each for value in node.writes for each in value.readers} if node.is_pure else ():
                graph.remove(check)
            graph.prune(node)
    for name in frozen:
        if name in graph and (update := graph[name].producer):
            raise TransformError(f'"{name}" can\'t be frozen, since {update} writes it and is still needed')
    return len(frozen)


def parameters_named(graph: Graph, patterns: list[str], parameters: Collection[str], asker: str = "freeze") -> set[str]:
    """The parameters that these names or globs match.

    A layer goes by its operator's name, by its output, and by its parameters' names without their last word.
    """
    groups = {name: {name} for name in parameters}
    for node in graph:
        if node.is_gradient:
            break
        if owned := {value.name for value in node.inputs if value.name in parameters}:
            names = node.op.name, *(value.name for value in node.outputs[:1])
            for layer in {*names, *(name.rpartition("_")[0] for name in owned)} - {""}:
                groups.setdefault(layer, set()).update(owned)
    for name, members in list(groups.items()):  # a name with no device means every replica
        groups.setdefault(split_replica(name)[1], set()).update(members)
    found: set[str] = set()
    for pattern in patterns:
        if not (matched := [name for name in groups if name == pattern or fnmatch.fnmatchcase(name, pattern)]):
            raise BlobError(f'{asker}: "{pattern}" matches no layer or parameter', did_you_mean(pattern, groups))
        found.update(*(groups[name] for name in matched))
    return found


@graph_pass
def stop_needless_gradients(graph: Graph) -> None:
    """Have the backward pass end where nothing is left to train, which saves most of its work."""
    learning = {value for name, value in graph.inputs.items() if name in graph.parameters}
    borders: list[Value] = []
    for node in graph:
        if not learning.isdisjoint(node.reads):
            borders += node.inputs
            learning.update(node.writes)
    for value in dict.fromkeys([*borders, *map(graph.value, graph.losses)]):
        if value.producer and value not in learning and value.producer.type != "StopGradient":
            op = graph.after(value)
            graph.replace(value, op.StopGradient(value))
            op.added[0].op.name = NOTHING_TO_TRAIN


@graph_pass(preserves=False)
def clip_gradients(graph: Graph, limit: float = 1.0, by: Literal["norm", "value"] = "norm") -> int:
    """Scale each parameter's gradient down to the L2 norm `limit`, or keep each of its elements within `limit`."""
    if by not in ("norm", "value") or not limit > 0:
        raise ValueError(f'clip_gradients takes by="norm" or "value" and a limit above 0, not {by!r} and {limit}')
    if not (gradients := known_gradients(graph)):
        raise TransformError(f'net "{graph.net_def.name}" has no gradients to clip', "Apply this after they are added.")
    state = set(graph.state)
    for gradient in gradients.values():
        ids, values = gradient if isinstance(gradient, GradientSlice) else (None, gradient)
        # Optimizers overwrite a gradient with their step. It is the version before that which counts.
        while (update := values.producer) and not state.isdisjoint(value.name for value in update.outputs):
            values = next(value for value in update.inputs if value.name == values.name)
        op = graph.after(values, ids) if ids else graph.after(values)
        graph.replace(values, _clipped(op, values, ids, float(limit), by))
    return len(gradients)


def _clipped(op: Builder, values: Value, ids: Value | None, limit: float, by: str) -> Any:
    rows = values
    if ids:  # rows with the same id add up, so the limit is for their sum
        _, places = op.Unique(ids, outputs=2)
        rows = op.UnsortedSegmentSum(values, places)
    if by == "norm":
        return op.ClipTensorByScaling(values, norm_of(op, rows), threshold=limit)
    if ids:
        return op.Div(values, op.Gather(op.Clip(op.Scale(op.Abs(rows), scale=1 / limit), min=1.0), places))
    return op.Clip(values, min=-limit, max=limit)


def norm_of(op: Any, tensor: Any, p: int = 2, name: Any = None) -> Any:
    """Add the operators for an L1 or L2 norm, through a Builder or a Net."""
    total = op.LpNorm(tensor, outputs=name, p=p)
    return total if p == 1 else op.Pow(total, exponent=0.5)
