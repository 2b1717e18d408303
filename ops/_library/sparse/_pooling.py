"""Kernels over runs of rows: a segment is the next `length` rows of the data, or of those that indices pick."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._cpu import ROW_CHUNK, attains, larger
from netbrew.ops._library.sparse._rows import AHEAD, ROW_COST, prefetch_row, row_width
from netbrew.ops._library.sparse._spans import (
    SPAN,
    Span,
    added,
    in_blocks,
    load_span,
    load_widened,
    prefetch_span,
    scaled,
    store_span,
    zero_span,
)
from netbrew.ops.kit import Flat, Rows, Steps, Tensor, check_indices, check_lengths, inline, kernel
from netbrew.ops.vector.simd import LANES, Vec, convert, load, splat, store, total, where, zeros

_IN_ORDER = np.empty(0, np.int64)  # in place of indices


def offsets_of(steps: Steps, lengths: Tensor, rows: int, of: str) -> Tensor:
    """Where each segment starts and the last one ends, after checking that they cover `rows`."""
    check_lengths(steps, lengths, rows, of)
    offsets = steps.scratch((lengths.size + 1,), np.int64)
    steps.run(_accumulate, lengths, offsets)
    return offsets


def checked_offsets(steps: Steps, data: Tensor, indices: Tensor | None, lengths: Tensor) -> Tensor:
    if indices is None:
        return offsets_of(steps, lengths, data.shape[0], f"rows of {data}")
    check_indices(steps, indices, data.shape[0], f"rows of {data}")
    return offsets_of(steps, lengths, indices.size, f"entries in {indices}")


def pool(
    steps: Steps, data: Tensor, indices: Tensor | None, offsets: Tensor, weights: Tensor | None, mean: bool, Y: Tensor
) -> None:
    cost = indices.size * (row_width(data) + ROW_COST) if indices else data.size
    steps.run(_pool, Y, data, indices or _IN_ORDER, offsets, weights, mean, cost=cost + Y.size)


def pool_weight_gradient(
    steps: Steps, dY: Tensor, data: Tensor, indices: Tensor | None, offsets: Tensor, dweights: Tensor
) -> None:
    cost = dweights.size * (row_width(data) + ROW_COST)
    steps.run(_dot_rows, dY, data, indices or _IN_ORDER, offsets, dweights, cost=cost)


@inline
def indexed_row(indices: Flat, i: int) -> Any:
    return np.int64(indices[np.uint64(i)]) if len(indices) else i


@kernel
def _accumulate(lengths: Flat, offsets: Flat) -> None:
    offsets[0] = end = 0
    for i in range(len(lengths)):
        end += lengths[i]
        offsets[i + 1] = end


@inline
def _sum_rows(
    Y: Rows, first: int, last: int, data: Rows, indices: Flat, weights: Flat, column: int, count: int
) -> Span:
    width, sums = data.shape[1], zero_span(Y)
    for i in range(first, last):
        if i + AHEAD < len(indices):
            prefetch_span(data, indexed_row(indices, i + AHEAD) * width + column, count)
        span = load_span(data, indexed_row(indices, i) * width + column, count)
        sums = added(sums, scaled(span, weights[np.uint64(i)]) if len(weights) else span)
    return sums


_sum_blocks = in_blocks(_sum_rows)


@inline
def sum_segment(Y: Rows, first: int, last: int, data: Rows, indices: Flat, weights: Flat, column: int) -> Span:
    """The weighted sum of some rows, in Y's type, for the span that starts at `column`."""
    left = data.shape[1] - column
    if left >= SPAN:  # a constant count takes the tests out of the loop
        return _sum_blocks(Y, first, last, (data, indices, weights, column, SPAN))
    return _sum_blocks(Y, first, last, (data, indices, weights, column, left))


@kernel(split="Y")
def _pool(Y: Rows, data: Rows, indices: Flat, offsets: Flat, weights: Flat, mean: bool, start: int, stop: int) -> None:
    width = Y.shape[1]
    for segment in range(start, stop):
        first, last = offsets[segment], offsets[segment + 1]
        for column in range(0, width, SPAN):
            left, sums = width - column, sum_segment(Y, first, last, data, indices, weights, column)
            store_span(Y, segment * width + column, scaled(sums, 1 / max(last - first, 1)) if mean else sums, left)


@kernel(split="dY")
def spread(dY: Rows, offsets: Flat, weights: Flat, mean: bool, dX: Flat, start: int, stop: int) -> None:
    """Give each row of a segment its share of the segment's gradient."""
    width = dY.shape[1]
    for segment in range(start, stop):
        first, last = offsets[segment], offsets[segment + 1]
        for column in range(0, width, SPAN):
            left = width - column
            share = scaled(load_span(dY, segment * width + column, left), 1 / max(last - first, 1) if mean else 1.0)
            for i in range(first, last):
                store_span(
                    dX, i * width + column, scaled(share, weights[np.uint64(i)]) if len(weights) else share, left
                )


@kernel(split="dY")
def _dot_rows(dY: Rows, data: Rows, indices: Flat, offsets: Flat, dweights: Flat, start: int, stop: int) -> None:
    width = dY.shape[1]
    for segment in range(start, stop):
        for i in range(offsets[segment], offsets[segment + 1]):
            if i + AHEAD < len(indices):
                prefetch_row(data, indexed_row(indices, i + AHEAD) * width, width)
            at, dot = indexed_row(indices, i) * width, 0.0
            for chunk in range(0, width, ROW_CHUNK):
                sums = zeros(dY)
                for column in range(chunk, min(chunk + ROW_CHUNK, width), LANES):
                    left = width - column
                    sums += load(dY, segment * width + column, left) * load_widened(data, at + column, left)
                dot += total(sums)
            dweights[i] = dot


@inline
def _largest(data: Flat, first: int, end: int, width: int, count: int) -> Vec:
    """The maximum of the vectors from the element `first` on, a row apart."""
    best = splat(-np.inf if end > first else 0.0, data)
    for at in range(first, end, width):
        best = larger(best, load(data, at, count))
    return best


@kernel(split="Y")
def pool_largest(Y: Rows, data: Flat, offsets: Flat, start: int, stop: int) -> None:
    width = Y.shape[1]
    for segment in range(start, stop):
        for column in range(0, width, LANES):
            first, end, left = offsets[segment] * width + column, offsets[segment + 1] * width, width - column
            store(Y, segment * width + column, _largest(data, first, end, width, left), left)


@kernel(split="dY")
def spread_to_largest(dY: Rows, data: Flat, offsets: Flat, dX: Flat, start: int, stop: int) -> None:
    width = dY.shape[1]
    for segment in range(start, stop):
        for column in range(0, width, LANES):
            first, end, left = offsets[segment] * width + column, offsets[segment + 1] * width, width - column
            best, ties = _largest(data, first, end, width, left), zeros(np.int32)
            for at in range(first, end, width):
                ties += convert(attains(load(data, at, left), best), ties)
            share = load(dY, segment * width + column, left) / convert(ties, dY)
            for at in range(first, end, width):
                store(dX, at, where(attains(load(data, at, left), best), share, 0), left)
