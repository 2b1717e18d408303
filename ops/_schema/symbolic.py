"""Sizes that differ from run to run, such as a batch's number of ids, so that one plan can serve them all.

A Size goes through shape rules and lowerings like an int, and ends up in a step's words, which are patched for each
run. It stays true to the code that it meets: a comparison narrows the range for which the plan holds, and any other
use pins it to its present value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, slots=True)
class Count:
    """An unknown, with its value while planning and the range in which all decisions so far come out the same."""

    now: int
    low: int
    high: int


def _comparison(test: Callable[[int, int], bool]) -> Callable[[Size, Any], bool]:
    def compare(self: Size, other: Any) -> bool:
        if not isinstance(other, int | Size):
            return test(int(self), other)
        difference = self - other
        if isinstance(difference, Size):
            difference._hold_sign(test)
        return test(present(difference), 0)

    return compare


def _pinning(apply: Callable[..., Any], reflected: bool = False) -> Callable[[Size, Any], Any]:
    return lambda self, other: apply(other, int(self)) if reflected else apply(int(self), other)


class Size:
    """`factor * count + offset`."""

    __slots__ = ("count", "factor", "offset")
    __array_ufunc__ = None  # so NumPy's numbers leave arithmetic to the methods below

    def __init__(self, count: Count, factor: int = 1, offset: int = 0) -> None:
        self.count, self.factor, self.offset = count, factor, offset

    def at(self, count: int) -> int:
        return self.factor * count + self.offset

    def __index__(self) -> int:
        self.count.low = self.count.high = self.count.now
        return self.at(self.count.now)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Size) and other.count is self.count:
            return self._with(self.factor + other.factor, self.offset + other.offset)
        return self._with(self.factor, self.offset + other) if isinstance(other, int) else int(self) + other

    def __mul__(self, other: Any) -> Any:
        return self._with(self.factor * other, self.offset * other) if isinstance(other, int) else int(self) * other

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, int) and other and self.factor % other == 0:
            return self._with(self.factor // other, self.offset // other)
        return int(self) // other

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__
    __mod__, __truediv__, __divmod__ = _pinning(operator.mod), _pinning(operator.truediv), _pinning(divmod)
    __rmod__, __rtruediv__ = _pinning(operator.mod, True), _pinning(operator.truediv, True)
    __rfloordiv__, __rdivmod__ = _pinning(operator.floordiv, True), _pinning(divmod, True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))

    def __eq__(self, other: object) -> bool:
        return _comparison(operator.eq)(self, other)

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        """Messages are put together while planning, when the value that they will be about isn't known."""
        return "n" if (self.factor, self.offset) == (1, 0) else f"{self.factor}n{self.offset:+}".removesuffix("+0")

    def _with(self, factor: int, offset: int) -> Any:
        return Size(self.count, factor, offset) if factor else offset

    def _hold_sign(self, test: Callable[[int, int], bool]) -> None:
        """Narrow the count's range to where `test(self, 0)` stays as it is now. It can only change around the root."""
        count, root = self.count, -self.offset // self.factor
        outcome = test(self.at(count.now), 0)
        for point in range(root - 1, root + 2):
            if test(self.at(point), 0) != outcome:
                if point < count.now:
                    count.low = max(count.low, point + 1)
                else:
                    count.high = min(count.high, point - 1)


def whole(size: Any) -> Any:
    """An int for any whole number, but a Size stays one."""
    return size if type(size) is Size else int(size)


def present(size: Any) -> int:
    """The value while planning, for choices that only affect speed."""
    return size.at(size.count.now) if type(size) is Size else int(size)


def resolved(size: Any, counts: Mapping[Count, int]) -> int:
    return size.at(counts[size.count]) if type(size) is Size else int(size)


def greatest(size: Any) -> int:
    """The most that it can come to, for making room."""
    return max(size.at(size.count.low), size.at(size.count.high)) if type(size) is Size else int(size)
