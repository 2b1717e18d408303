"""Reading and writing a table's rows by index, on which all sparse operators are built."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from netbrew.ops.kit import Fault, Flat, Rows, Spec, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, load, prefetch, store

AHEAD = 16  # how many rows in advance to ask memory for
ROW_COST = 32  # of reaching a random row, beyond that of its elements
BUCKETS = 2**14  # that rows are hashed into
_DEAL_COST = 12  # for each index
_FEW_THREADS = 4  # that lose less by each reading all the indices than by passing pairs between their caches
_PADDING = 16  # int64s, which keep two threads off one cache line
_OUT_OF_RANGE = "{indices} holds {0} at position {1}, which is out of range for the {limit} {note}"
ONE = np.ones(1, np.float32)


class Shares(NamedTuple):
    """Indices dealt out so that each row is one thread's: its repeats stay in order, and nothing needs a lock.

    Each of the `pairs` is a position in the indices and the row found there. They are sorted by share, and share `s`
    stops at `ends[s]`.
    """

    ends: Tensor
    pairs: Tensor
    cost: int


def row_width(table: Spec) -> int:
    return table.fold(1)[1]


def require_rows(table: Spec, indices: Spec, values: Spec) -> None:
    """Refuse `values` unless it has one of the table's rows for each index."""
    table.require_rank(1)
    values.require_size(indices.size * row_width(table), f"to give a row of {table} for each of {indices}")


def deal(steps: Steps, indices: Tensor, table: Tensor) -> Shares:
    """Check the indices against the table's rows, and share them out among threads."""
    cost = indices.size * (2 * row_width(table) + ROW_COST)
    ends, pairs = steps.scratch((steps.parts(cost),), np.int64), steps.scratch((indices.size, 2), np.int64)
    if steps.threads <= _FEW_THREADS:
        steps.run(_pick, ends, pairs, indices, table.shape[0], cost=cost, note=f"rows of {table}")
    else:
        # A counting sort, in which each thread has a chunk of the indices, and a row of `places` to itself.
        sorting = _DEAL_COST * indices.size
        places = steps.scratch((steps.parts(sorting), ends.size + _PADDING), np.int64)
        steps.run(_count, places, indices, table.shape[0], cost=sorting, note=f"rows of {table}")
        steps.run(_accumulate, places, ends)
        steps.run(_sort, places, indices, pairs, cost=sorting)
    return Shares(ends, pairs, cost)


def put_rows(steps: Steps, shares: Shares, table: Tensor, values: Tensor) -> None:
    steps.run(_put_rows, shares.ends, shares.pairs, table.bits, values.bits, cost=shares.cost)


def take_rows(steps: Steps, table: Tensor, rows: Tensor, target: Tensor) -> None:
    """Copy these rows of the table, which must all exist."""
    steps.run(_take_rows, table.bits, rows, target.bits, cost=2 * target.size + 4 * rows.size)


@inline
def bucket_of(row: Any) -> Any:
    """A hash that spreads ids which are sorted by frequency, or share a stride. A bucket's rows are in one share."""
    return np.uint64(row * 40503 >> 2 & BUCKETS - 1)


@inline
def start_of(ends: Flat, share: int) -> int:
    """Where a share starts among the pairs."""
    return ends[share - 1] if share else 0


@inline
def prefetch_row(table: Flat, at: int, width: int) -> None:
    """The start of a long row is enough, since the hardware follows from there."""
    for column in range(0, min(width, 128), 16):
        prefetch(table, at + column)


@inline
def copy_row(source: Flat, read: int, target: Flat, write: int, width: int) -> None:
    for column in range(0, width, LANES):
        store(target, write + column, load(source, read + column, width - column), width - column)


@inline
def _share_of(row: Any, shares: int) -> Any:
    return bucket_of(row) * np.uint64(shares) // np.uint64(BUCKETS)


@inline
def _chunk(indices: Flat, places: Rows, number: int) -> tuple[Any, Any]:
    return np.uint64(len(indices) * number // len(places)), np.uint64(len(indices) * (number + 1) // len(places))


@kernel(split="ends", fault=_OUT_OF_RANGE)
def _pick(ends: Flat, pairs: Rows, indices: Flat, limit: int, start: int, stop: int) -> Fault:
    """Each share finds its own pairs among all the indices."""
    for share in range(start, stop):
        place, end, strays = np.uint64(0), np.uint64(0), 0
        for position in range(len(indices)):
            row = np.int64(indices[position])
            strays += int(np.uint64(row) >= np.uint64(limit))
            place += np.uint64(_share_of(row, len(ends)) < np.uint64(share))
            end += np.uint64(_share_of(row, len(ends)) <= np.uint64(share))
        for position in range(len(indices) if strays else 0):
            if not 0 <= indices[position] < limit:
                return int(np.int64(indices[position])), position
        ends[share] = end
        for position in range(len(indices)):
            if place == end:
                break
            # Written for every index and kept for ours, because a branch here would be mispredicted half the time.
            row = np.int64(indices[position])
            pairs[place, 0], pairs[place, 1] = position, row
            place += np.uint64(_share_of(row, len(ends)) == np.uint64(share))
    return None


@kernel(split="places", fault=_OUT_OF_RANGE)
def _count(places: Rows, indices: Flat, limit: int, start: int, stop: int) -> Fault:
    for chunk in range(start, stop):
        counts = places[chunk]
        for share in range(len(counts)):
            counts[share] = 0
        first, end = _chunk(indices, places, chunk)
        for position in range(first, end):
            row = np.int64(indices[position])
            if np.uint64(row) >= np.uint64(limit):
                return int(row), int(np.int64(position))
            counts[_share_of(row, len(counts) - _PADDING)] += 1
    return None


@kernel
def _accumulate(places: Rows, ends: Flat) -> None:
    """Turn each count into the place where that chunk's part of that share starts."""
    before = 0
    for share in range(len(ends)):
        for chunk in range(len(places)):
            places[chunk, share], before = before, before + places[chunk, share]
        ends[share] = before


@kernel(split="places")
def _sort(places: Rows, indices: Flat, pairs: Rows, start: int, stop: int) -> None:
    for chunk in range(start, stop):
        own = places[chunk]
        first, end = _chunk(indices, places, chunk)
        for position in range(first, end):
            row = np.int64(indices[position])
            share = _share_of(row, len(own) - _PADDING)
            place = np.uint64(own[share])
            own[share] += 1
            pairs[place, 0], pairs[place, 1] = position, row


@kernel(split="ends")
def _put_rows(ends: Flat, pairs: Rows, table: Rows, values: Flat, start: int, stop: int) -> None:
    width, own = table.shape[1], pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own)):
        if item + AHEAD < len(own):
            prefetch_row(table, own[item + AHEAD, 1] * width, width)
        copy_row(values, own[item, 0] * width, table, own[item, 1] * width, width)


@kernel(split="rows")
def _take_rows(table: Rows, rows: Flat, target: Flat, start: int, stop: int) -> None:
    width = table.shape[1]
    if width == 1:
        for i in range(start, stop):
            target[i] = table[np.uint64(rows[i]), 0]
        return
    for i in range(start, stop):
        if i + AHEAD < stop:
            prefetch_row(table, rows[i + AHEAD] * width, width)
        copy_row(table, rows[i] * width, target, i * width, width)
