"""When each value is needed, and so which blobs can share one place."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from netbrew import ops
from netbrew.transforms._analysis.graph import Graph
from netbrew.transforms._graph import Node, Value


class Life(NamedTuple):
    """The positions of the operator that writes a value, and of the last one that needs it."""

    born: int
    dies: int

    def spans(self, position: int) -> bool:
        """Whether the value is held from that operator to the next."""
        return self.born <= position < self.dies


_Group = list[tuple[str, Life]]


def lifetimes(nodes: Sequence[Node]) -> dict[Value, Life]:
    """The life of each value that these operators write, as far as they read it."""
    lives: dict[Value, Life] = {}
    for position, node in enumerate(nodes):
        lives.update((value, Life(lives[value].born, position)) for value in node.reads if value in lives)
        lives.update((value, Life(position, position)) for value in node.writes)
    return lives


def sizes(values: Collection[Value]) -> dict[Value, int]:
    """The values' bytes. Unless all shapes are known, an operator's first output counts 1, and its others nothing."""
    known = {value: value.spec.nbytes for value in values if value.spec}
    if len(known) == len(values):
        return known
    return {value: int(value.producer is not None and value is value.producer.writes[0]) for value in values}


def totals(lives: Mapping[Value, Life], sizes: Mapping[Value, int]) -> list[int]:
    """How much is held after each operator, up to the last at which a value dies."""
    changes = [0] * (1 + max((life.dies for life in lives.values()), default=0))
    for value, life in lives.items():
        changes[life.born] += sizes[value]
        changes[life.dies] -= sizes[value]
    return list(itertools.accumulate(changes[:-1]))


def share_names(
    graph: Graph, names: Iterable[str], prefix: str = "", sizes: Mapping[str, int] | None = None
) -> dict[str, _Group]:
    """Give one new name to blobs that are never needed at once. Returns each new name's blobs, in turn.

    Of `names`, those that the net reads first or must keep are left alone. With `sizes`, like goes with like.
    """
    lives, sizes = lifetimes(graph.nodes), sizes or {}
    known_by_name = {value.name for node in graph if _may_use_names(node) for value in (*node.reads, *node.writes)}
    free_names = set(names).difference(known_by_name, graph.kept, graph.inputs)
    spans: dict[str, Life] = {}  # a blob's versions stay together, since some operators must work in place
    for value, life in lives.items():
        if value.name in free_names:
            spans[value.name] = Life(spans.get(value.name, life).born, life.dies)

    groups: list[_Group] = []
    vacant: list[_Group] = []
    ending: dict[int, list[_Group]] = {}
    now = 0
    for name, life in spans.items():
        vacant += (group for position in range(now, life.born) for group in ending.pop(position, ()))
        now = life.born
        if vacant:
            misfits = [abs(sizes.get(group[0][0], 0) - sizes.get(name, 0)) for group in vacant] if sizes else [0]
            group = vacant.pop(misfits.index(min(misfits)))
        else:
            groups.append(group := [])
        group.append((name, life))
        ending.setdefault(life.dies, []).append(group)

    shared = {graph.fresh(f"{prefix}__m{n}_shared"): group for n, group in enumerate(g for g in groups if g[1:])}
    renames = {name: new for new, group in shared.items() for name, _ in group}
    for value in lives:
        if value.name in renames:
            graph.final.pop(value.name, None)
            value.name = renames[value.name]
    return shared


def _may_use_names(node: Node) -> bool:
    """Whether it may know blobs by name, as nested nets do, and operators such as Save."""
    return bool(node.captures or node.effects or not ops.is_operator(node.type) or ops.find_operator(node.type).host)
