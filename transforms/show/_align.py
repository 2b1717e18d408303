"""Which operator of one net stands for which of another. It takes time in proportion to the nets' sizes.

Any pairing gives a true diff, since each pair is compared afterwards. A good pairing gives a short one.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from netbrew.transforms.show._flow import Flow, Step

Key = Callable[[Step], Hashable]
Neighbours = Callable[[Step], Iterable[Step]]

# How many unpaired operators in a row the search steps over, and how many it looks at in all.
_REACH = 4
_MOST_CANDIDATES = 32


class Alignment:
    """`partner` maps the steps of each flow to those of the other."""

    def __init__(self, old: Flow, new: Flow) -> None:
        self.partner: dict[Step, Step] = {}
        self._unexplored: deque[Step] = deque()
        self._signature = functools.cache(_signature)
        past = self._pasts(old) | self._pasts(new)
        future = self._futures(old) | self._futures(new)
        both = old.steps, new.steps

        # An edit changes an operator's past or its future but never both, so names are needed only to tell twins apart.
        self._pair(*both, lambda step: (past[step], future[step], _written(step)))
        self._pair(*both, lambda step: (past[step], future[step]))
        self._pair(*both, future.__getitem__, only_unique=True)
        self._pair(*both, lambda step: (past[step], _written(step)))
        self._pair(*both, past.__getitem__, only_unique=True)
        self._spread()
        # Between edits, from the surest clue to the weakest.
        clues: list[Key] = [
            lambda step: (self._signature(step), _read(step), _written(step)),
            lambda step: (step.type, _parameters(step) or step),
            lambda step: (step.type, _written(step)),
        ]
        for clue in clues:
            self._pair(*both, clue, only_unique=True)
            self._spread()
        for clue in (past.__getitem__, future.__getitem__, clues[0]):
            self._pair(*both, clue)
            self._spread()

    def _pasts(self, flow: Flow) -> dict[Step, int]:
        """A hash of each operator with all that it depends on."""
        found: dict[Step, int] = {}
        for step in flow.steps:
            sources = [(found[v.writer], v.position) if v.writer else v.name for v in step.inputs]
            found[step] = hash((self._signature(step), *sources))
        return found

    def _futures(self, flow: Flow) -> dict[Step, int]:
        """A hash of each operator with all that depends on it."""
        found: dict[Step, int] = {}
        uses: dict[Step, int] = defaultdict(int)
        for step in reversed(flow.steps):
            found[step] = hash((self._signature(step), _parameters(step), uses[step]))
            for position, version in enumerate(step.inputs):
                if version.writer:
                    uses[version.writer] += hash((found[step], position, version.position))
        return found

    def _pair(self, olds: Iterable[Step], news: Iterable[Step], key: Key, only_unique: bool = False) -> None:
        groups: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, steps in enumerate((olds, news)):
            for step in self._unpaired(steps):
                groups[key(step)][side].append(step)
        for old_group, new_group in groups.values():
            if not only_unique or len(old_group) == len(new_group) == 1:
                for old, new in zip(old_group, new_group, strict=False):
                    self.partner[old], self.partner[new] = new, old
                    self._unexplored.append(old)

    def _spread(self) -> None:
        """Pair the neighbours of pairs, and then theirs."""
        while self._unexplored:
            pair = (old := self._unexplored.popleft()), self.partner[old]
            for neighbours in (_readers, _writers):
                olds, news = (self._unpaired(neighbours(step)) for step in pair)
                if olds and news:
                    self._pair(olds, news, lambda step: (self._signature(step), _parameters(step)))
                    self._pair(olds, news, lambda step: (step.type, _parameters(step) or step))
                    self._pair(olds, news, self._signature)
                    self._pair(self._beyond(olds, neighbours), self._beyond(news, neighbours), self._signature, True)
                    self._pair(olds, self._beyond(news, neighbours), self._signature)
                    self._pair(self._beyond(olds, neighbours), news, self._signature)
                    self._pair(olds, news, lambda step: step.type)

    def _beyond(self, steps: list[Step], neighbours: Neighbours) -> list[Step]:
        """The unpaired steps within reach of these, nearest first."""
        found = layer = self._unpaired(steps)[:_MOST_CANDIDATES]
        for _ in range(_REACH):
            nearby = (each for step in layer for each in islice(neighbours(step), _MOST_CANDIDATES))
            layer = self._unpaired(nearby)[:_MOST_CANDIDATES]
            found = found + layer
        return found

    def _unpaired(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in dict.fromkeys(steps) if step not in self.partner]


def _signature(step: Step) -> Hashable:
    settings = frozenset((name, setting.key) for name, setting in step.settings.items())
    return step.type, settings, len(step.inputs), len(step.outputs)


def _read(step: Step) -> Hashable:
    return tuple(version.name for version in step.inputs)


def _written(step: Step) -> Hashable:
    return tuple(version.name for version in step.outputs)


def _parameters(step: Step) -> Hashable:
    return tuple(version.name for version in step.inputs[1:] if version.writer is None)


def _readers(step: Step) -> Iterator[Step]:
    return (reader for version in step.outputs for reader in version.readers)


def _writers(step: Step) -> Iterator[Step]:
    return (version.writer for version in step.inputs if version.writer)
