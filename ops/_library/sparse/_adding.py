"""Adding rows into a table by index, accurately however often a row comes up.

A row's first repeats are added where it lies, which is fastest. The rest are set aside, sorted by row, and summed as
long segments are.
"""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.sparse._pooling import sum_segment
from netbrew.ops._library.sparse._rows import AHEAD, BUCKETS, ONE, Shares, bucket_of, row_width, start_of
from netbrew.ops._library.sparse._spans import SPAN, added, load_span, prefetch_span, scaled, store_span
from netbrew.ops.kit import Array, Flat, Rows, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, load, store

_MOST_REPEATS = 255  # of the rows in one bucket, before further ones are set aside
_DIGIT_BITS = 8


def add_rows(
    steps: Steps,
    shares: Shares,
    table: Tensor,
    values: Tensor,
    weight: Tensor | Array = ONE,
    keep: Tensor | Array = ONE,
) -> None:
    """Multiply the rows by `keep`, once for each time that they come up, and then add `weight * values`."""
    parts, count = shares.ends.size, shares.pairs.shape[0]
    repeats = steps.scratch((parts, BUCKETS if table.dtype.kind == "f" else 0), np.uint8)  # integers lose nothing
    sorting = steps.scratch((2, count), np.int64), steps.scratch((parts, 2**_DIGIT_BITS), np.int64)
    rows = values.reshape(count, row_width(table))
    steps.run(_add_rows, shares.ends, shares.pairs, table, rows, weight, keep, repeats, *sorting, cost=shares.cost)


@inline
def _add_span(table: Rows, values: Rows, factor: float, places: tuple[int, ...], column: int, count: int) -> None:
    read, write, later_read, later_write = places
    prefetch_span(values, later_read + column, count)
    prefetch_span(table, later_write + column, count)
    change = scaled(load_span(values, read + column, count), factor)
    store_span(table, write + column, added(load_span(table, write + column, count), change), count)


@kernel(split="ends")
def _add_rows(
    ends: Flat, pairs: Rows, table: Rows, values: Rows, weight: Flat, keep: Flat,
    repeats: Rows, lists: Rows, digits: Rows, start: int, stop: int,
) -> None:  # fmt: skip
    width, factor, kept = table.shape[1], weight[0], keep[0]
    for share in range(start, stop):
        own, seen = pairs[start_of(ends, share) : ends[share]], repeats[share]
        count = len(own)
        for item in range(count if kept != 1 else 0):
            write = own[item, 1] * width
            for column in range(0, width, LANES):
                store(table, write + column, load(table, write + column, width - column) * kept, width - column)
        first = ends[share] - count
        end, is_counted = first, count > _MOST_REPEATS and len(seen) > 0
        for bucket in range(0, BUCKETS if is_counted else 0, LANES):
            store(seen, bucket, 0, LANES)
        for item in range(np.uint64(count)):
            position, row = own[item, 0], own[item, 1]
            if is_counted:
                if seen[bucket_of(row)] == _MOST_REPEATS:
                    lists[0, np.uint64(end)] = item
                    end += 1
                    continue
                seen[bucket_of(row)] += 1
            later = min(item + np.uint64(AHEAD), np.uint64(count - 1))
            places = position * width, row * width, own[later, 0] * width, own[later, 1] * width
            column = 0
            while column + SPAN <= width:  # a constant count takes the tests out of the loop
                _add_span(table, values, factor, places, column, SPAN)
                column += SPAN
            if column < width:
                _add_span(table, values, factor, places, column, width - column)
        if end > first:
            items, spare = _sort_by_row(own, len(table), lists[0, first:end], lists[1, first:end], digits[share])
            _add_sorted(own, table, values, weight, items, spare)


@inline
def _sort_by_row(pairs: Rows, rows: int, items: Flat, spare: Flat, places: Flat) -> tuple[Flat, Flat]:
    """A stable radix sort. Returns the list that holds the result, and the other."""
    shift, mask = 0, len(places) - 1
    while (rows - 1) >> shift:
        for digit in range(len(places)):
            places[digit] = 0
        for item in items:
            places[pairs[item, 1] >> shift & mask] += 1
        before = 0
        for digit in range(len(places)):
            places[digit], before = before, before + places[digit]
        for item in items:
            digit = pairs[item, 1] >> shift & mask
            spare[places[digit]] = item
            places[digit] += 1
        items, spare, shift = spare, items, shift + _DIGIT_BITS
    return items, spare


@inline
def _add_sorted(pairs: Rows, table: Rows, values: Rows, weight: Flat, items: Flat, positions: Flat) -> None:
    for i in range(len(items)):
        positions[i] = pairs[items[i], 0]
    width, first = table.shape[1], 0
    for end in range(1, len(items) + 1):
        row = pairs[items[first], 1]
        if end == len(items) or pairs[items[end], 1] != row:
            for column in range(0, width, SPAN):
                at, left = row * width + column, width - column
                change = scaled(sum_segment(table, first, end, values, positions, weight[:0], column), weight[0])
                store_span(table, at, added(load_span(table, at, left), change), left)
            first = end
