"""For transforms that compute new weights: asking about those in doubt, and tidying the init net afterwards."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from netbrew.transforms._graph import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph


def question_about(graph: Graph, value: Value) -> str | None:
    """What the user would have to declare for this blob to count as a constant, if that is all that it lacks."""
    roles = graph.analysis.roles
    return roles.question(value.name, "shapes") if value.producer is None and roles.is_doubtful(value.name) else None


@contextmanager
def tidy_weights(graph: Graph, if_any_new: bool = False) -> Iterator[None]:
    """Turn the constants that the block computes into plain fills, and drop the weights that it leaves unread.

    With `if_any_new`, a block that makes no weight supersedes none, and the init net may still serve other nets.
    """
    were_used = [value for value in graph.inputs.values() if value.is_used]
    opened = graph.init_graph if "init_graph" in vars(graph) else None  # opening it takes time
    old_nodes = {node for node in opened or () if node.index is None}
    yield

    unread = [value for value in were_used if not value.is_used]
    if not (unread or "init_graph" in vars(graph)) or (init := graph.init_graph) is None:
        return
    new_nodes = {node for node in init if node.index is None} - old_nodes
    if if_any_new and not new_nodes:
        return
    for name, value in graph.inputs.items():
        if name in init and (value.is_used or name in graph.new_weights):
            _settle(init, init.keep(init[name]), new_nodes, folds=value.is_constant)
    superseded = {value.name for value in unread if value.role != "input" and value.name in init}
    init.release(*superseded)
    for name in superseded:
        graph.drop_weight(name)
    for node in reversed(init):
        if node.index is None or any(value.name in superseded for value in node.outputs):
            _remove_unused(init, node, keeping=old_nodes)


def _settle(init: Graph, weight: Value, new_nodes: Collection[Node], folds: bool) -> None:
    """Have a new weight made by one fill, if it is known; or else without the Copy that gave it its name."""
    if (node := weight.producer) is None or node not in new_nodes or not node.inputs:
        return
    source = node.inputs[0]
    if folds and (array := weight.array()) is not None and array.dtype != np.float64:  # a fill has float32's digits
        init.replace(weight, init.after(weight).constant(array))
    elif node.type == "Copy" and source.producer in new_nodes and source.readers == [node] and not source.is_kept:
        init.replace(node, source)


def _remove_unused(init: Graph, node: Node, keeping: Collection[Node]) -> None:
    """`prune`, which here also takes random fills."""
    pending = [node]
    while pending:
        node = pending.pop()
        is_removable = not node.is_removed and node not in keeping and (node.is_pure or node.type.endswith("Fill"))
        if is_removable and not any(value.is_used for value in node.writes):
            init.remove(node)
            pending += (value.producer for value in node.reads if value.producer)
