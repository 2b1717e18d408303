"""Offsets in one arena for buffers with known lifetimes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from netbrew.ops._machine import aligned


@dataclass(eq=False, slots=True)
class Span:
    """Memory that is in use from piece `born` to piece `dies`, both included."""

    nbytes: int
    born: int
    dies: int
    home: str | None = None  # the blob whose memory it is, if it isn't in the arena
    offset: int = 0


def place(spans: Iterable[Span]) -> int:
    """Set each span's offset, and return the arena's size."""
    births: defaultdict[int, list[Span]] = defaultdict(list)
    deaths: defaultdict[int, list[Span]] = defaultdict(list)
    for span in spans:
        if span.nbytes:
            births[span.born].append(span)
            deaths[span.dies].append(span)
    arena = _Arena()
    for time in sorted(births.keys() | deaths.keys()):
        for span in births[time]:
            span.offset = arena.take(aligned(span.nbytes))
        for span in deaths[time]:
            arena.give_back(span.offset, span.offset + aligned(span.nbytes))
    return arena.size


class _Arena:
    _SEARCHED = 32  # gaps, latest first: those are still in the cache, and the search stays linear overall

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of the gaps, by start
        self._starts: dict[int, int] = {}  # and the reverse

    def take(self, nbytes: int) -> int:
        recent = zip(reversed(self._ends.items()), range(self._SEARCHED), strict=False)
        fitting = [(end - start, age, start) for (start, end), age in recent if end - start >= nbytes]
        start = min(fitting)[2] if fitting else self._starts.get(self.size, self.size)
        end = self._remove(start) if start in self._ends else start
        if end > start + nbytes:
            self.give_back(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        return start

    def give_back(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        self._ends[start], self._starts[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        return end
