"""Attention, a tile of one head's queries at a time, so that its scores never leave the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir import Contraction, Epilogue, Loop, Steps, Strided, Tensor, View, dense_strides, moves
from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL
from netbrew.ops._schema import Flat, Rows, Shape, at_least, is_same, kernel, least, select, size_function, typical
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import LANES, iota, largest, load, maximum, prefetch, splat, store, total, where, zeros

_SCORES = 72 * 1024  # the most in one tile, unless that leaves it too few queries
_LEAST_QUERIES = 128
_FEW_TILES = 2  # of a head, which each pick out its keys and values for themselves
_BLOCK = 64 * LANES  # weights that are summed apart, to keep their digits
_KEYS_AHEAD = 8  # that a single query prefetches
# Beside a key whose mask is above the second, one whose mask is below the first has a weight of exactly 0.
_HIDDEN, _SEEN = -1e30, -1e20


class Matrices(NamedTuple):
    """A stack of matrices in a tensor, times a factor. A batch axis may be a nest, as where heads share their keys."""

    tensor: Tensor
    axes: Sequence[View]
    factor: float = 1.0

    @staticmethod
    def of(tensor: Tensor) -> Matrices:
        return Matrices(tensor, [(axis,) for axis in zip(tensor.shape, tensor.strides, strict=True)])

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(size for size, _ in nest) for nest in self.axes)

    @property
    def strides(self) -> tuple[int, int]:
        """The strides down and across a matrix."""
        return self.axes[-2][0][1], self.axes[-1][0][1]

    def transposed(self, axes: Sequence[int]) -> Matrices:
        return self._replace(axes=[self.axes[axis] for axis in axes] or self.axes[::-1])

    def swapped(self, is_swapped: bool = True) -> Matrices:
        return self._replace(axes=[*self.axes[:-2], self.axes[-1], self.axes[-2]]) if is_swapped else self

    def gathered(self, steps: Steps) -> Matrices:
        """A copy with each matrix in one piece. Long rows lie an odd number of cache lines apart."""
        loops = list(itertools.chain(*self.axes))
        batch = [1 if is_same(step, 0) else size for size, step in loops[:-2]]  # a broadcast axis stays one
        *others, width = sizes = [*batch, *self.shape[-2:]]
        pitch = select(at_least(width, 128), (width + 15) // 32 * 32 + 16, width)
        copy, strides = steps.scratch((*others, pitch), self.tensor.dtype), dense_strides((*others, pitch))
        moves.copy_strided(steps, sizes, Strided(self.tensor, [step for _, step in loops]), Strided(copy, strides))
        moved = iter(0 if is_same(size, 1) else stride for size, stride in zip(sizes, strides, strict=True))
        axes = [tuple((size, next(moved)) for size, _ in nest) for nest in self.axes]
        return self._replace(tensor=copy, axes=axes)

    def matrix(self, batch: Shape, number: int, row: int = 0) -> Tensor:
        """The memory from a row of one matrix on, when the stack is broadcast to this batch."""
        start = row * self.strides[0]
        own = reversed(list(zip(self.shape[:-2], self.axes, strict=False)))
        for count, (size, nest) in zip(reversed(batch), own, strict=False):
            number, position = divmod(number, count)
            if not is_same(size, 1) and size == count:
                for length, stride in reversed(nest[1:]):
                    position, inner = divmod(position, length)
                    start += inner * stride
                start += position * nest[0][1]
        return self.tensor.part(start, self.tensor.size - start)

    def picked(self, batch: Shape, number: int, row: int = 0) -> Matrices:
        """One matrix of the stack, from a row on, as a stack of no batch axes."""
        return Matrices(self.matrix(batch, number, row), self.axes[-2:])


def attend(
    steps: Steps, Q: Matrices, K: Matrices, V: Matrices, mask: Matrices | None, repair: float, Y: Matrices
) -> None:
    """Y = softmax(factor Q K + mask) V, where Q has the factor, and `repair` replaces a weight that is NaN."""
    operands = Q, K, V, mask, repair, Y
    steps.branch(at_least(Q.shape[-2], 2), lambda: _by_tiles(steps, *operands), lambda: _one_query(steps, *operands))


class _Work(NamedTuple):
    heads: int
    queries: int
    keys: int
    threads: int


@size_function
def _tiles(work: _Work) -> tuple[int, int]:
    """The number and the height of the tiles of a head's queries, which fit the cache and keep the threads busy."""
    to_share = 1 if work.heads >= 8 * work.threads else work.threads // math.gcd(work.threads, work.heads)
    to_fit = max(1, min(work.queries // _LEAST_QUERIES, -(-work.queries * work.keys // _SCORES)))
    count = -(-to_fit // to_share) * to_share
    height = max(1, -(-work.queries // count))
    return -(-work.queries // height), height


def _by_tiles(
    steps: Steps, Q: Matrices, K: Matrices, V: Matrices, mask: Matrices | None, repair: float, Y: Matrices
) -> None:
    batch, (queries, head_size), (keys, width) = Y.shape[:-2], Q.shape[-2:], V.shape[-2:]
    with steps.hoist():
        factors = steps.scratch((keys,), Y.tensor.dtype)
        moves.fill(steps, factors, Q.factor)
    heads = math.prod(batch)
    cost = heads * keys * ((queries + 4) * (head_size + width) // 8 + POLYNOMIAL * queries)
    tiles, rows = _tiles(_Work(heads, queries, keys, steps.parts(cost)))
    if typical(tiles) > _FEW_TILES:
        K, V = K.gathered(steps), V.gathered(steps)
    (q_down, q_across), (k_down, k_across) = Q.strides, K.strides

    with steps.loop(heads * tiles, chunk=1, cost=cost) as index:
        head, tile = divmod(index, tiles)
        first = least(tile * rows, queries - rows)  # the last tile steps back to be whole
        scores = steps.scratch((rows, keys), Y.tensor.dtype)
        bounds = None
        if mask and (repair == 0 or math.isnan(repair)):
            bounds, height = steps.scratch((3,), np.int64), least(rows, mask.shape[-2])
            own = mask.matrix(batch, head, first * at_least(mask.shape[-2], 2))
            steps.run(_count_seen, own.part(0, height, keys), bounds)

        def score(epilogue: Epilogue) -> None:
            loops = [Loop(rows, a=q_down, c=keys)], [Loop(head_size, a=q_across, b=k_down)], Loop(keys, b=k_across, c=1)
            operands = Q.matrix(batch, head, first), K.matrix(batch, head), scores
            steps.add(
                Contraction(*operands, *loops, epilogue=epilogue, a_size=rows * head_size, bounds=bounds and bounds[1:])
            )

        if mask is None:
            score(Epilogue(factors))
        else:
            steps.branch(
                at_least(mask.shape[-2], 2),
                lambda: score(Epilogue(factors, addend=mask.matrix(batch, head, first))),
                lambda: score(Epilogue(factors, bias=mask.matrix(batch, head))),
            )
        own_values, own_rows = V.picked(batch, head), Y.picked(batch, head, first)
        _mix(steps, scores, bounds, repair, own_values, own_rows, skipped=tile * rows - first)


def _one_query(
    steps: Steps, Q: Matrices, K: Matrices, V: Matrices, mask: Matrices | None, repair: float, Y: Matrices
) -> None:
    """Attention for a step of decoding. It reads the keys and values as they lie, as packing would take longer."""
    batch, (keys, width), head_size = Y.shape[:-2], V.shape[-2:], Q.shape[-1]
    Q, K, V = (each if is_same(each.strides[1], 1) else each.gathered(steps) for each in (Q, K.swapped(), V))
    heads = math.prod(batch)
    with steps.loop(heads, chunk=1, cost=2 * heads * keys * (head_size + width)) as head:
        scores = steps.scratch((1, keys), Y.tensor.dtype)
        own_keys, own_values = K.matrix(batch, head), V.matrix(batch, head)
        query, own_mask = Q.matrix(batch, head).part(0, head_size), mask and mask.matrix(batch, head)
        steps.run(_score_keys, query, own_keys, K.strides[0], own_values, V.strides[0], own_mask, Q.factor, scores)
        _mix(steps, scores, None, repair, V.picked(batch, head), Y.picked(batch, head))


def _mix(
    steps: Steps, scores: Tensor, bounds: Tensor | None, repair: float, V: Matrices, Y: Matrices, skipped: int = 0
) -> None:
    """Y = softmax(scores) V for single matrices, but for the first `skipped` rows. The division comes last."""
    (rows, keys), width = scores.shape, V.shape[-1]
    sums, mixed = steps.scratch((rows,), scores.dtype), steps.scratch((rows, width), scores.dtype)
    steps.run(_weigh, scores, bounds or (0, keys), repair, sums)
    loops = [Loop(rows, a=keys, c=width)], [Loop(keys, a=1, b=V.strides[0])], Loop(width, b=V.strides[1], c=1)
    steps.add(Contraction(scores, V.tensor, mixed, *loops, bounds=bounds))
    steps.run(_divide_rows, mixed, sums, Y.tensor, *Y.strides, skipped)


@kernel
def _count_seen(mask: Rows, bounds: Flat) -> None:
    """Count the keys up to the last that any row sees, in `bounds[1]`. Its other two elements mean no limit."""
    rows, keys = mask.shape
    seen = 0
    for row in range(rows - 1, -1, -1):  # under a causal mask, the last row sees the most
        at, end = row * keys, keys
        while end >= LANES and not largest(where(load(mask, at + end - LANES, LANES) <= _HIDDEN, 0, iota() + 1)):
            end -= LANES
        while end and mask[row, end - 1] <= _HIDDEN:
            end -= 1
        seen = max(seen, end if end and mask[row, end - 1] > _SEEN else keys)
    bounds[0], bounds[1], bounds[2] = 2**62, seen, 2**62


@kernel
def _weigh(scores: Rows, bounds: Flat, repair: float, sums: Flat) -> None:
    """Turn each row's first `bounds[1]` scores into exponentials that are at most 1, and add those up."""
    for row in range(len(scores)):
        first = row * scores.shape[1]
        end = first + bounds[1]
        whole = end - bounds[1] % LANES
        is_in_tail, tail = iota() < end - whole, load(scores, whole, end - whole)
        peaks = where(is_in_tail, tail, -np.inf)
        for i in range(first, whole, LANES):
            peaks = maximum(peaks, load(scores, i, LANES))
        peak = largest(peaks)
        lanes = where(is_in_tail, vmath.decay(where(is_in_tail, tail - peak, 0)), 0)
        store(scores, whole, lanes, end - whole)
        for block in range(first, whole, _BLOCK):
            part = zeros(scores)
            for i in range(block, min(block + _BLOCK, whole), LANES):
                grown = vmath.decay(load(scores, i, LANES) - peak)
                store(scores, i, grown, LANES)
                part += grown
            lanes += part
        sums[row] = total(lanes)
        if sums[row] != sums[row]:  # one NaN would make them all NaN
            sums[row] = 1
            for i in range(first, end, LANES):
                store(scores, i, splat(repair, scores), end - i)


@kernel
def _divide_rows(mixed: Rows, sums: Flat, Y: Flat, down: int, across: int, first: int) -> None:
    width = mixed.shape[1]
    for row in range(first, len(mixed)):
        for i in range(0, width if across == 1 else 0, LANES):
            store(Y, row * down + i, load(mixed, row * width + i, width - i) / sums[row], width - i)
        for i in range(0 if across == 1 else width):
            Y[row * down + i * across] = mixed[row, i] / sums[row]


@kernel
def _score_keys(
    query: Flat, K: Flat, k_step: int, V: Flat, v_step: int, mask: Flat, factor: float, scores: Flat
) -> None:
    """One query's scores. The values are prefetched, for the product that follows."""
    size = len(query)
    for key in range(len(scores)):
        sums = zeros(query)
        for i in range(0, size, LANES):
            prefetch(K, (key + _KEYS_AHEAD) * k_step + i)
            prefetch(V, key * v_step + i)
            sums += load(query, i, size - i) * load(K, key * k_step + i, size - i)
        scores[key] = total(sums) * factor + (mask[key] if len(mask) else 0)
