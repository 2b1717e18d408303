"""Choosing by size with no guard, so that the result holds for all sizes. On plain ints these are plain arithmetic.

A condition is 1 or 0: `a * b` is "and", and `1 - a` is "not".
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netbrew.ops._schema.kernel import Kernel
from netbrew.ops._schema.symbolic import (
    CHOOSE,
    MAX,
    MIN,
    NONNEGATIVE,
    Operation,
    ShapeEnv,
    SymInt,
    is_same,
    is_static,
    low_of,
    sign_of,
)


def at_least(a: Any, b: Any) -> Any:
    """The condition that `a >= b`."""
    if type(gap := a - b) is not SymInt:
        return int(gap >= 0)
    sign = sign_of(gap)
    return gap.env.atom(NONNEGATIVE, (gap,), 0) if sign is None else int(sign > 0)


def equal(a: Any, b: Any) -> Any:
    """The condition that `a == b`."""
    return at_least(a, b) * at_least(b, a)


def choose(index: Any, options: Sequence[Any]) -> Any:
    """`options[index]`."""
    if type(index) is not SymInt:
        return options[index]
    if all(is_same(option, options[0]) for option in options):
        return options[0]
    return index.env.atom(CHOOSE, (index, *options), _lowest(options))


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`."""
    return choose(condition, (otherwise, then))


def least(a: Any, b: Any) -> Any:
    """`min(a, b)`."""
    if type(is_above := at_least(a, b)) is not SymInt:
        return b if is_above else a
    return a if is_same(at_least(b, a), 1) else is_above.env.atom(MIN, (a, b), _lowest((a, b)))


def greatest(a: Any, b: Any) -> Any:
    """`max(a, b)`."""
    if type(is_above := at_least(a, b)) is not SymInt:
        return a if is_above else b
    lows = [low for low in map(low_of, (a, b)) if low is not None]
    return b if is_same(at_least(b, a), 1) else is_above.env.atom(MAX, (a, b), max(lows, default=None))


def clamp(size: Any, low: Any, high: Any) -> Any:
    """The size, kept from `low` to `high`. Where those cross, `low` wins."""
    return greatest(low, least(size, high))


def as_atom(size: Any) -> Any:
    """The size as one atom, so that a long run of sums doesn't carry all its terms along. It must not be negative."""
    return size.env.atom(MAX, (size, 0), 0) if type(size) is SymInt and size.operation is None else size


def size_function(function: Callable[..., tuple[int, int]]) -> Callable[..., tuple[Any, Any]]:
    """Let a function from a NamedTuple of ints to two ints, which aren't negative, take symbolic sizes too.

    It is then compiled as a kernel, and called whenever the sizes are bound. So it may branch and loop freely, and
    decides for a symbolic size exactly as for a plain one. It must end, and not raise, for any ints.
    """
    kernel = Kernel(function, None, "")

    @functools.cache
    def operation(group: Any) -> Operation:
        return Operation(function.__name__, lambda which, *sizes: function(group(*sizes))[which], kernel)

    @functools.wraps(function)
    def apply(sizes: Any) -> tuple[Any, Any]:
        if (env := env_of(*sizes)) is None:
            return function(sizes)
        first, second = (env.atom(operation(sizes.__class__), (which, *sizes), 0) for which in range(2))
        return first, second

    return apply


def env_of(*sizes: Any) -> ShapeEnv | None:
    """The environment of the first that is symbolic."""
    return next((size.env for size in sizes if type(size) is SymInt), None)


class _Pair(NamedTuple):
    a: int
    b: int


@size_function
def _divisor(pair: _Pair) -> tuple[int, int]:
    return math.gcd(pair.a, pair.b), 0


def gcd(a: Any, b: Any) -> Any:
    """`math.gcd(a, b)`."""
    return 1 if is_same(a, 1) or is_same(b, 1) else _divisor(_Pair(a, b))[0]


def broadcast_shapes(
    a: tuple[Any, ...], b: tuple[Any, ...]
) -> tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]] | None:
    """The two and the result, all of one rank, as NumPy broadcasts them; or None if they don't go together.

    Along each axis, the two then have the result's very size, or a plain 1.
    """
    rank, axes = max(len(a), len(b)), []
    for m, n in zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True):
        if is_same(m, 1) or is_same(n, 1):
            axes.append((m, n, n if is_same(m, 1) else m))
        elif m == n:
            axes.append((n if is_static(n) else m,) * 3)
        elif (is_first := m == 1) or n == 1:
            axes.append((1, n, n) if is_first else (m, 1, m))
        else:
            return None
    first, second, result = (tuple(axis[side] for axis in axes) for side in range(3))
    return first, second, result


def _lowest(sizes: Sequence[Any]) -> int | None:
    lows = [low for low in map(low_of, sizes) if low is not None]
    return min(lows) if len(lows) == len(sizes) else None
