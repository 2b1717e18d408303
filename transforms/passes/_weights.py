"""For passes that compute new weights: asking about those in doubt, and tidying the init net afterwards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from netbrew.transforms import Graph, Value


def question_about(graph: Graph, value: Value) -> str | None:
    """What the user would have to declare for this blob to count as a constant, if that is all that it lacks."""
    roles = graph.analysis.roles
    return roles.question(value.name, "shapes") if value.producer is None and roles.is_doubtful(value.name) else None


@contextmanager
def tidy_weights(graph: Graph) -> Iterator[None]:
    """Turn the weights that the block adds into plain fills, and drop those that it leaves unread."""
    init = graph.init_graph
    if init is None:
        yield
        return
    old_nodes = set(init)
    old_weights = {name for name, value in graph.inputs.items() if value.is_constant}
    yield

    needed = [name for name, value in graph.inputs.items() if name in init and value.is_used]
    for name in needed:
        weight = init.keep(init[name])
        if weight.producer and weight.producer not in old_nodes and weight.producer.inputs:
            array = weight.array()  # None if the init net draws it, or loads it from a database
            if array is not None and array.dtype != np.float64:  # a fill holds only float32's digits
                init.replace(weight, init.after(weight).constant(array))
    superseded = old_weights.difference(needed)
    init.release(*superseded)
    init.prune(*(node for node in init if node not in old_nodes or any(v.name in superseded for v in node.outputs)))
