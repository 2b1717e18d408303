"""Offsets in one arena for buffers with known lifetimes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from netbrew.net._runtime.hoisting import Hoisted
from netbrew.ops._cpu import aligned
from netbrew.ops._schema import as_atom, greatest, is_static, is_zero, key_of, typical


@dataclass(eq=False, slots=True)
class Span:
    """Memory that is in use from piece `born` to piece `dies`, both included."""

    nbytes: int
    born: int = -1
    dies: int = -1
    home: str | Hoisted | None = None  # the blob or the hoisted value whose memory it is, if it isn't in the arena
    offset: int = 0


def place(spans: Iterable[Span]) -> int:
    """Set each span's offset, and return the arena's size."""
    spans = [span for span in spans if not is_zero(span.nbytes)]
    births: defaultdict[int, list[Span]] = defaultdict(list)
    deaths: defaultdict[int, list[Span]] = defaultdict(list)
    for span in spans:
        births[span.born].append(span)
        deaths[span.dies].append(span)
    arena = _Arena() if is_static(*(span.nbytes for span in spans)) else _Slots()
    for time in sorted(births.keys() | deaths.keys()):
        for span in births[time]:
            arena.take(span)
        for span in deaths[time]:
            arena.give_back(span)
    return arena.finish()


class _Slots:
    """An allocator for symbolic sizes, which can't fill gaps: spans share slots, each as large as its largest span."""

    def __init__(self) -> None:
        self._slots: list[list[Span]] = []
        self._free: defaultdict[Hashable, list[list[Span]]] = defaultdict(list)  # by the size of their first span
        self._slot_of: dict[Span, list[Span]] = {}

    def take(self, span: Span) -> None:
        size = typical(span.nbytes)
        # One that is much larger is better left for a span that needs it.
        lists = [free for free in self._free.values() if free and size <= typical(free[-1][0].nbytes) <= 4 * size]
        lists.sort(key=lambda free: typical(free[-1][0].nbytes))
        if free := self._free[key_of(span.nbytes)] or next(iter(lists), []):
            slot = free.pop()
        else:
            self._slots.append(slot := [])
        slot.append(span)
        self._slot_of[span] = slot

    def give_back(self, span: Span) -> None:
        slot = self._slot_of[span]
        self._free[key_of(slot[0].nbytes)].append(slot)

    def finish(self) -> int:
        end = 0
        for slot in self._slots:
            for span in slot:
                span.offset = end
            sizes = {key_of(span.nbytes): span.nbytes for span in slot}.values()
            end = as_atom(end + aligned(functools.reduce(greatest, sizes)))
        return end


class _Arena:
    """An allocator for fixed sizes. It fills gaps by best fit, and joins those that meet."""

    _SEARCHED = 32  # gaps, latest first: those are still in the cache, and the search stays linear overall

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of the gaps, by start
        self._starts: dict[int, int] = {}  # and the reverse

    def take(self, span: Span) -> None:
        nbytes = aligned(span.nbytes)
        recent = zip(reversed(self._ends.items()), range(self._SEARCHED), strict=False)
        fitting = [(end - start, age, start) for (start, end), age in recent if end - start >= nbytes]
        start = min(fitting)[2] if fitting else self._starts.get(self.size, self.size)
        end = self._remove(start) if start in self._ends else start
        if end > start + nbytes:
            self._add(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        span.offset = start

    def give_back(self, span: Span) -> None:
        self._add(span.offset, span.offset + aligned(span.nbytes))

    def finish(self) -> int:
        return self.size

    def _add(self, start: int, end: int) -> None:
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
