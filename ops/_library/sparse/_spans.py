"""A span is up to SPAN neighbouring elements of a row, held in four vectors.

Embedding rows are so short that a loop over their single vectors would cost more than the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types

from netbrew.ops.kit import Flat, generic, inline
from netbrew.ops.vector.simd import LANES, Vec, convert, from_half, load, prefetch, store, zeros

SPAN = min(4 * LANES, 32)  # where two vectors hold that, the compiler drops the others
_BLOCK = 256  # rows that are summed in their own type
Span: TypeAlias = tuple[Vec, Vec, Vec, Vec]


@generic
def load_widened(table: Any, at: Any, count: Any) -> Callable[..., Vec]:
    """Like `load`, but float16 becomes float32."""
    if table.dtype == types.uint16:
        return lambda table, at, count: from_half(load(table, at, count))
    return lambda table, at, count: load(table, at, count)


@inline
def _load_four(table: Flat, at: int, count: int) -> Span:
    return (
        load_widened(table, at, count),
        load_widened(table, at + LANES, count - LANES),
        load_widened(table, at + 2 * LANES, count - 2 * LANES),
        load_widened(table, at + 3 * LANES, count - 3 * LANES),
    )


@inline
def _store_four(table: Flat, at: int, span: Span, count: int) -> None:
    store(table, at, span[0], count)
    if count > LANES:
        store(table, at + LANES, span[1], count - LANES)
    if count > 2 * LANES:
        store(table, at + 2 * LANES, span[2], count - 2 * LANES)
    if count > 3 * LANES:
        store(table, at + 3 * LANES, span[3], count - 3 * LANES)


@inline
def load_span(table: Flat, at: int, count: int) -> Span:
    return _load_four(table, at, SPAN) if count >= SPAN else _load_four(table, at, count)


@inline
def store_span(table: Flat, at: int, span: Span, count: int) -> None:
    if count >= SPAN:
        _store_four(table, at, span, SPAN)
    else:
        _store_four(table, at, span, count)


@inline
def prefetch_span(table: Flat, at: int, count: int) -> None:
    prefetch(table, at)
    prefetch(table, at + min(count, SPAN) - 1)


@inline
def zero_span(like: Flat) -> Span:
    return zeros(like), zeros(like), zeros(like), zeros(like)


@inline
def scaled(span: Span, factor: Vec) -> Span:
    return span[0] * factor, span[1] * factor, span[2] * factor, span[3] * factor


@inline
def added(a: Span, b: Span) -> Span:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inline
def converted(span: Span, like: Any) -> Span:
    return convert(span[0], like), convert(span[1], like), convert(span[2], like), convert(span[3], like)


def in_blocks(sum_rows: Callable[..., Span]) -> Callable[..., Span]:
    """`sum_rows(like, first, last, *given)` for any number of rows. Its sums of blocks add up in float64."""

    @inline
    def sum_blocks(like: Flat, first: int, last: int, given: tuple[Any, ...]) -> Span:
        sums, so_far = zero_span(like), converted(zero_span(like), np.float64)
        for block in range(first, last, _BLOCK):
            sums = sum_rows(like, block, min(block + _BLOCK, last), *given)
            if last - first > _BLOCK:
                so_far = added(so_far, converted(sums, np.float64))
                sums = converted(so_far, like)
        return sums

    return sum_blocks
