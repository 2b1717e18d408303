"""Finding where a NaN comes from."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from typing import Any

from netbrew.transforms import Graph, Value, graph_pass
from netbrew.transforms._graph import is_check, names_of


@graph_pass
def find_nans(graph: Graph, ignore: Iterable[Any] = ()) -> int:
    """Make a run stop at the first NaN or infinity, with an error that names the operator that wrote it.

    Inputs and weights are checked too. `ignore` has the names or globs of blobs that may hold one, such as masks.
    """
    patterns, count = names_of(ignore), 0

    def needs_check(value: Value) -> bool:
        is_ignored = any(fnmatch.fnmatchcase(value.name, pattern) for pattern in patterns)
        return not is_ignored and not any(is_check(reader.op) for reader in value.readers)

    for level in graph.walk():
        for node in level:
            inputs = [value for value in node.inputs if value.producer is None]
            outputs = () if node.type == "Free" or node.effects else node.outputs  # those may hold nothing
            for op, values in ((level.before(node), inputs), (level.after(node), outputs)):
                for value in filter(needs_check, values):
                    op.EnforceFinite(value)
                    count += 1
    return count
