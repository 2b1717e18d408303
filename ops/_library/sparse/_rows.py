"""Reading and writing a table's rows by index, on which all sparse operators are built."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from netbrew.ops.kit import Cube, Fault, Flat, Rows, Spec, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, load, prefetch, store

AHEAD = 16  # how many rows in advance to ask memory for
ROW_COST = 32  # of reaching a random row, beyond that of its elements
BUCKETS = 2**14  # that rows are hashed into
ONE = np.ones(1, np.float32)


class Shares(NamedTuple):
    """Indices dealt out so that each row is one thread's: its repeats stay in order, and nothing needs a lock.

    Share `s` is `pairs[s, : counts[s]]`, each a position in the indices and the row found there.
    """

    counts: Tensor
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
    parts = steps.parts(cost)
    counts, pairs = steps.scratch((parts,), np.int64), steps.scratch((parts, indices.size, 2), np.int64)
    steps.run(_deal, counts, pairs, indices, table.shape[0], cost=cost, note=f"rows of {table}")
    return Shares(counts, pairs, cost)


def put_rows(steps: Steps, shares: Shares, table: Tensor, values: Tensor) -> None:
    steps.run(_put_rows, shares.counts, shares.pairs, table.bits, values.bits, cost=shares.cost)


def take_rows(steps: Steps, table: Tensor, rows: Tensor, target: Tensor) -> None:
    """Copy these rows of the table, which must all exist."""
    steps.run(_take_rows, table.bits, rows, target.bits, cost=2 * target.size + 4 * rows.size)


@inline
def bucket_of(row: Any) -> Any:
    """A hash that spreads ids which are sorted by frequency, or share a stride. A bucket's rows are in one share."""
    return np.uint64(row * 40503 >> 2 & BUCKETS - 1)


@inline
def prefetch_row(table: Flat, at: int, width: int) -> None:
    """The start of a long row is enough, since the hardware follows from there."""
    for column in range(0, min(width, 128), 16):
        prefetch(table, at + column)


@inline
def copy_row(source: Flat, read: int, target: Flat, write: int, width: int) -> None:
    for column in range(0, width, LANES):
        store(target, write + column, load(source, read + column, width - column), width - column)


@kernel(split="counts", fault="{indices} holds {0} at position {1}, which is out of range for the {limit} {note}")
def _deal(counts: Flat, pairs: Cube, indices: Flat, limit: int, start: int, stop: int) -> Fault:
    for share in range(start, stop):
        count = np.uint64(0)
        for position in range(len(indices)):
            row = np.int64(indices[position])
            if np.uint64(row) >= np.uint64(limit):
                return int(row), position
            # Written for every index and kept for ours, because a branch here would be mispredicted half the time.
            pairs[share, count, 0], pairs[share, count, 1] = position, row
            count += np.uint64(bucket_of(row) * np.uint64(len(counts)) // np.uint64(BUCKETS) == np.uint64(share))
        counts[share] = count
    return None


@kernel(split="counts")
def _put_rows(counts: Flat, pairs: Cube, table: Rows, values: Flat, start: int, stop: int) -> None:
    width = table.shape[1]
    for share in range(start, stop):
        for item in range(counts[share]):
            if item + AHEAD < counts[share]:
                prefetch_row(table, pairs[share, item + AHEAD, 1] * width, width)
            copy_row(values, pairs[share, item, 0] * width, table, pairs[share, item, 1] * width, width)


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
