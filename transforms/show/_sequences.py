"""Where a sequence repeats itself, and where it is best cut."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

_LONGEST_PERIOD = 2000


def cut_widths(length: int, spans: Iterable[tuple[int, int]]) -> list[int]:
    """How many values cross the cut before each item, and the one at the end. A span is from writer to last reader."""
    steps = [0] * (length + 1)
    for first, last in spans:
        if first < last:
            steps[first + 1] += 1
            steps[last + 1] -= 1
    return list(itertools.accumulate(steps))


def narrowest(widths: Sequence[int], cuts: Iterable[int]) -> int:
    """The cut that the fewest values cross. Of equals it is the last, so an activation stays with its layer."""
    return min(cuts, key=lambda cut: (widths[cut], -cut))


def even_cuts(widths: Sequence[int], pieces: int) -> list[int]:
    """Narrow cuts that leave pieces of about one size. Both ends are among them."""
    length = len(widths) - 1
    play = length // pieces // 3
    middles = (piece * length // pieces for piece in range(1, pieces))
    return [0, *(narrowest(widths, range(middle - play, middle + play + 1)) for middle in middles), length]


def repeats(keys: Sequence[Hashable], widths: Sequence[int], is_worth: Callable[[range], bool]) -> list[range]:
    """The runs in which the keys repeat, each as the starts of its copies. Short periods come before long."""
    is_free = np.ones(len(keys), bool)
    found = []
    for start, stop, period in sorted(_periodic_runs(keys), key=lambda run: (run[2], run[0] - run[1])):
        free = start + np.flatnonzero(is_free[start:stop])
        if len(free) < 2 * period or free[-1] - free[0] >= len(free):
            continue
        length = len(free) // period * period
        first = narrowest(widths, range(free[0], free[-1] + 2 - length))
        if is_worth(copies := range(first, first + length, period)):
            is_free[copies.start : copies.stop] = False
            found.append(copies)
    return sorted(found, key=lambda copies: copies.start)


def _periodic_runs(keys: Sequence[Hashable]) -> Iterator[tuple[int, int, int]]:
    """The start, stop and period of each longest run that holds at least two copies of something."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    for period in range(1, min(len(keys) // 2, _LONGEST_PERIOD) + 1):
        agrees = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        runs = np.flatnonzero(agrees[1:] != agrees[:-1]).reshape(-1, 2)
        for start, stop in runs[runs[:, 1] - runs[:, 0] >= period].tolist():
            yield start, stop + period, period
