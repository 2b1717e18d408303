"""Fusion: consecutive nodes become one loop over tiles, so that what they hand on never leaves a core's cache.

Each node keeps its own kernel, so a new chain compiles nothing, and no bit of a result changes.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir.nests import Axis, Nest
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Buffer, Tensor
from netbrew.ops._ir.views import exact_quotient
from netbrew.ops._schema import Spec, at_least, greatest, is_same, is_zero, key_of, least, size_function, typical

_LARGEST_UNIT = 1 << 20  # bytes of one buffer that a tile can't have less than
_TILE_COSTS = 4  # a tile of its widest buffer has the bytes of so many `Steps.part_cost`
_PRODUCT_ROWS = 120  # that make a pass over B worth while


class Tiling(NamedTuple):
    """Some nests, cut into `units` that don't depend on each other. Each has its outer loops, and its inner ones."""

    nests: Sequence[Nest]
    units: int
    loops: Sequence[tuple[list[Axis], list[Axis]]]
    unit_bytes: Mapping[Buffer, int]  # of each buffer in which the units follow each other, however it is accessed

    @property
    def is_flat(self) -> bool:
        """Whether a tile can be any run of units."""
        return all(len(outer) == 1 for outer, _ in self.loops)


def find_tiling(nests: Sequence[Nest]) -> Tiling | None:
    """The finest way to cut the nests alike, if there is one with units that fit the cache."""
    counts = {
        key_of(count): count
        for nest in nests
        for count in itertools.accumulate((axis[0] for axis in nest.axes), operator.mul)
        if typical(count) > 1
    }
    found = (_tiling(nests, count) for count in sorted(counts.values(), key=typical, reverse=True))
    return next(filter(None, found), None)


def _tiling(nests: Sequence[Nest], units: int) -> Tiling | None:
    loops = [nest.split(units) for nest in nests]
    if not all(loops):
        return None
    unit_bytes: dict[Buffer, int] = {}
    scattered = set[Buffer]()
    for nest, (outer, _) in zip(nests, filter(None, loops), strict=True):
        for slot, tensor in enumerate(nest.operands, 1):
            size = stride = exact_quotient(tensor.buffer.nbytes, units)
            for axis in reversed(outer):
                is_dense = stride is not None and is_same(axis[slot] * tensor.dtype.itemsize, stride)
                stride = stride * axis[0] if stride is not None and is_dense else None
            if size is None or stride is None:
                scattered.add(tensor.buffer)
            else:
                unit_bytes[tensor.buffer] = size
    written = {nest.operands[at].buffer for nest in nests for at in nest.results}
    if not scattered.isdisjoint(written):
        return None
    dense = {buffer: size for buffer, size in unit_bytes.items() if buffer not in scattered}
    tiling, widest = Tiling(nests, units, list(filter(None, loops)), dense), max(map(typical, dense.values()))
    return tiling if (0 if tiling.is_flat else Steps.part_cost) <= widest <= _LARGEST_UNIT else None


class _Work(NamedTuple):
    units: int
    least: int  # in a tile
    threads: int


@size_function
def _tiles(work: _Work) -> tuple[int, int]:
    """The number of tiles that the threads share, and their height. A last tile has what is left, and at least that."""
    count = (work.units // max(work.least, 1) - 1) // work.threads * work.threads
    return (count, work.units // (count + 1)) if count > 0 else (0, 1)


def add_tiles(steps: Steps, tiling: Tiling, inner: Collection[Buffer], cost: int) -> None:
    """Add the nests' nodes, tile by tile. The `inner` buffers, which nothing else sees, shrink to a tile."""
    units, condition = tiling.units, functools.reduce(operator.mul, (nest.condition for nest in tiling.nests))

    def add_tile(first: int, height: int) -> None:
        scratch = {buffer: steps.scratch((tiling.unit_bytes[buffer] * height,), np.uint8).buffer for buffer in inner}
        for nest, (outer, rest) in zip(tiling.nests, tiling.loops, strict=True):
            tensors = [
                _from(tensor, scratch[tensor.buffer], 0)
                if tensor.buffer in inner
                else _from(tensor, tensor.buffer, _position(outer, slot, first))
                for slot, tensor in enumerate(nest.operands, 1)
            ]
            axes = outer if height is units else [(height, *outer[-1][1:])]
            steps.add(nest.build(tensors, [*axes, *rest]))

    def add_loop(count: int, height: int) -> None:
        with steps.loop(count, chunk=1, cost=cost) as index:
            add_tile(index * height, height)

    if not tiling.is_flat:
        is_tiled = condition * at_least(units, 2 * steps.threads)
        steps.branch(is_tiled, lambda: add_loop(units, 1), lambda: add_tile(0, units))
        return
    widest = max(map(typical, tiling.unit_bytes.values()))
    rows = _PRODUCT_ROWS if tiling.nests[0].repeats_b else -(-_TILE_COSTS * Steps.part_cost // max(widest, 1))
    count, height = _tiles(_Work(units * condition, rows, steps.threads))
    if not is_zero(count):
        add_loop(count, greatest(height, 1))
    add_tile(count * height, greatest(units - count * height, least(units, 1)))


def _position(outer: Sequence[Axis], slot: int, unit: int) -> int:
    """Where a unit starts in an operand."""
    position = 0
    for axis in reversed(outer[1:]):
        unit, index = divmod(unit, axis[0])
        position += index * axis[slot]
    return position + unit * outer[0][slot]


def _from(tensor: Tensor, buffer: Buffer, skip: int) -> Tensor:
    """The rest of a buffer, from so many elements after the tensor's start."""
    if buffer is tensor.buffer and is_zero(skip):
        return tensor
    offset = tensor.offset + skip * tensor.dtype.itemsize
    size = (buffer.nbytes - offset) // tensor.dtype.itemsize
    return Tensor(Spec((size,), tensor.dtype, label=tensor.label), buffer, offset)
