"""Choosing the range that a tensor's 256 levels cover, from a histogram of its values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netbrew.ops._library import STEPS, type_of_range
from netbrew.ops.kit import Array, DType

_DROPPED_BITS = 17  # of a float32, which leaves its sign, its exponent and 64 bins to an octave
_BINS = 1 << (32 - _DROPPED_BITS)
_TAIL = 1e-4
_SHRINKINGS = 2.0 ** -np.arange(0, 8, 1 / 16)

Range = tuple[float, float]


class Histogram:
    """A histogram by a float's leading bits. It needs no range in advance, and an outlier costs no resolution."""

    def __init__(self) -> None:
        self.low = self.high = 0.0  # zero always has a level, as padding needs it
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> None:
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        self._counts += np.bincount(values.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def bins(self) -> tuple[Array, Array]:
        """The middles and the counts of those in use, in rising order. Zeros are left out: any range holds them."""
        (used,) = np.nonzero(self._counts * (np.arange(_BINS) % (_BINS // 2) > 0))
        middles = ((2 * used + 1) << (_DROPPED_BITS - 1)).astype(np.uint32).view(np.float32).astype(np.float64)
        order = np.argsort(middles)
        return middles[order].clip(self.low, self.high), self._counts[used][order]


def _min_max(seen: Histogram) -> Range:
    return seen.low, seen.high


def _least_squares(seen: Histogram) -> Range:
    values, counts = seen.bins()
    lows, highs = seen.low * _SHRINKINGS[:, None], seen.high * _SHRINKINGS[:, None]
    below, above = np.minimum(values - lows, 0) ** 2 @ counts, np.maximum(values - highs, 0) ** 2 @ counts
    rounding = counts.sum() * ((highs.T - lows) / STEPS) ** 2 / 12
    low, high = divmod(int(np.argmin(below[:, None] + above + rounding)), len(_SHRINKINGS))
    return lows[low, 0], highs[high, 0]


def _percentile(seen: Histogram) -> Range:
    values, counts = seen.bins()
    if counts.sum() * _TAIL < 1:
        return _min_max(seen)
    low, high = values[np.searchsorted(np.cumsum(counts) / counts.sum(), [_TAIL, 1 - _TAIL])]
    return min(low, 0), max(high, 0)


METHODS: dict[str, Callable[[Histogram], Range]] = {
    "mse": _least_squares,
    "minmax": _min_max,
    "percentile": _percentile,
}


def type_for(seen: Histogram, method: str) -> DType | None:
    """The quantized type that suits these values, unless they are all but zero."""
    return type_of_range(*map(float, METHODS[method](seen)))
