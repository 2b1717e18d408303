"""Trading time for memory: the backward pass computes activations again, instead of keeping them."""

from __future__ import annotations

import fnmatch
import itertools
import math
from collections.abc import Iterable
from typing import Any

from netbrew.ops._schema import did_you_mean
from netbrew.transforms import Graph, Node, Skip, TransformError, Value, graph_pass
from netbrew.transforms._analysis import liveness
from netbrew.transforms._graph import names_of


@graph_pass
def recompute(graph: Graph, segments: int | None = None, checkpoints: Iterable[Any] = ()) -> int | Skip:
    """Keep activations only between segments of the forward pass, and compute each segment again when it is needed.

    `segments` is about the square root of the depth by default. Or name the blobs to keep, as `checkpoints`.
    """
    forward = list(itertools.takewhile(lambda node: not node.is_gradient, graph))
    backward = graph.nodes[len(forward) :]
    if not backward:
        return Skip("the net has no backward pass yet")
    if names := names_of(checkpoints):
        saved = _named(names, forward)
    else:
        saved = _between_segments(forward, {value for node in backward for value in node.inputs}, segments)

    ready = {value: value for value in saved}  # what the backward pass reads for each value
    for node in graph:
        # A random operator would draw other numbers. By-products, such as a batch's mean, follow the first output.
        if node.position >= backward[0].position or not node.is_pure or node.output in saved or node.output.is_kept:
            ready.update((value, value) for value in node.writes)
    count = len(graph)
    for reader in backward:
        if missing := [value for value in reader.inputs if value.producer and value not in ready]:
            op = graph.before(reader)
            for node in graph.upstream(*missing, given=ready):
                # Fresh names keep running statistics from being updated twice.
                inputs = [ready.get(value, value) for value in node.inputs]
                again = op.like(node, inputs, [f"{value.name}_again" for value in node.outputs])
                op.added[-1].op.is_gradient_op = True
                ready.update(zip(node.outputs, again, strict=True))
        reader.inputs = [ready.get(value, value) for value in reader.inputs]
    return len(graph) - count


def _named(patterns: list[str], forward: list[Node]) -> set[Value]:
    """The last version of each named blob, which comes after an activation that works in place."""
    latest = {value.name: value for node in forward for value in node.outputs}
    saved: set[Value] = set()
    for pattern in patterns:
        if not (matched := {*fnmatch.filter(latest, pattern), *latest.keys() & {pattern}}):
            raise TransformError(f'the forward pass has no blob "{pattern}"', did_you_mean(pattern, latest))
        saved.update(map(latest.__getitem__, matched))
    return saved


def _between_segments(forward: list[Node], wanted: set[Value], segments: int | None) -> set[Value]:
    """The values that cross a cut, and those of the last segment, which the backward pass reads at once."""
    lives = liveness.lifetimes(forward)
    sizes = liveness.sizes(lives)
    activations = [value for value in lives if value in wanted and sizes[value]]
    if segments is None:
        segments = round(math.sqrt(len(activations))) or 1
    elif segments < 1:
        raise ValueError(f"segments must be 1 or more, not {segments}")

    # Segments hold about equal shares of the activations. Each ends at the narrowest place near its due end.
    held = liveness.totals({value: liveness.Life(lives[value].born, len(forward)) for value in activations}, sizes)
    crossing = liveness.totals(lives, sizes)
    places: dict[int, list[tuple[int, float, int]]] = {}
    for place, (done, width) in enumerate(zip(held, crossing, strict=False)):
        share = done * segments / held[-1]
        if 0 < round(share) < segments:
            places.setdefault(round(share), []).append((width, abs(share - round(share)), place))
    cuts = [min(choices)[2] for choices in places.values()]
    last = max(cuts, default=-1)
    return {value for value, life in lives.items() if life.born > last or any(life.spans(cut) for cut in cuts)}
