"""The record of the parameters and the state that an edit of a graph makes."""

from __future__ import annotations

from typing import Literal, NamedTuple

from netbrew.transforms._graph.names import split_replica


class NewWeight(NamedTuple):
    """A blob from `Builder.parameter` or `Builder.state`."""

    role: Literal["parameter", "state"]
    is_shared: bool  # all the replicas of Parallelize have one value


class NewWeights(dict[str, NewWeight]):
    """The new weights by name."""

    def __init__(self) -> None:
        self.existing: set[str] = set()
        """The model's weights. It may share some with another model, which made them with the same transform."""
        self.are_filled = True
        """False for a model that expects its weights to exist."""
        self.snapshots: dict[str, str] = {}
        """What the init net computes from a weight that changes later, with that weight."""
        self.restarted: set[str] = set()
        """The older weights that got another value."""
        self._firsts: dict[str, str] = {}

    def twin_of(self, name: str) -> str | None:
        """The same weight in another replica, if that has it already."""
        replica, stem = split_replica(name)
        first = self._firsts.setdefault(stem, name) if replica else name
        return first if first != name and first in self else None
