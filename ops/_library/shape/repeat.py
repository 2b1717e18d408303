"""Operators that repeat elements. Their gradients add the repeats up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._ir import Strided, dense_strides, moves
from netbrew.ops._library.shape.known import integers_of
from netbrew.ops._schema import broadcast_shapes, is_same
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    Array,
    OperatorError,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    operator,
)


@dataclass(frozen=True)
class Tiling:
    tiles: int | None = None
    axis: int = 0

    def of(self, X: Spec, count: Spec | None, along: Spec | None) -> tuple[int, int]:
        """The number of tiles and the axis. Inputs replace the arguments."""
        tiles = self.tiles if count is None else _integer(count)
        if tiles is None or tiles < 0:
            raise OperatorError("needs tiles of 0 or more, as an argument or as its second input")
        if along is not None:
            return tiles, X.axis(_integer(along))
        # Caffe2 keeps this slip on purpose, because saved models rely on it.
        return tiles, X.axis(0 if count is not None and count.dtype == np.int64 else self.axis)


def _integer(spec: Spec) -> int:
    spec.require_size(1)
    return cast("int", spec.sizes().item())


def _resized(X: Spec, axis: int, size: int) -> Spec:
    return X.like((*X.shape[:axis], size, *X.shape[axis + 1 :]))


@operator(
    types={"X": ANY, "count": INDICES, "along": INDICES},
    gradient=lambda g, count, along, dY: g.TileGradient(dY, count, along, inherit=True),
    samples=[
        Sample((2, 19), tiles=3, axis=0),
        Sample((2, 1), np.array([19], np.int32), np.array([-1])),
        Sample((0, 3), tiles=2, axis=1),
        Refused((2,), tiles=-1, says="0 or more"),
    ],
)
def Tile(X: Spec, count: Spec | None = None, along: Spec | None = None, *, tiling: Tiling) -> Spec:
    """`tiles` copies of X, joined along `axis`. The inputs `count` and `along` replace those arguments.

    As in Caffe2, an int64 `count` with no `along` tiles axis 0, whatever `axis` says.
    """
    tiles, axis = tiling.of(X, count, along)
    return _resized(X, axis, X.shape[axis] * tiles)


@Tile.lowering
def _(steps: Steps, X: Tensor, count: Tensor | None, along: Tensor | None, Y: Tensor, tiling: Tiling) -> None:
    tiles, axis = tiling.of(X, count, along)
    outer, inner = X.fold(axis)
    moves.copy_strided(steps, (outer, tiles, inner), Strided(X, (inner, 0, 1)), Strided(Y, (tiles * inner, inner, 1)))


@Tile.in_numpy
def _(X: Array, count: Array | None, along: Array | None, tiling: Tiling) -> Array:
    tiles = tiling.tiles if count is None else count.item()
    return np.concatenate([X] * (tiles or 0), tiling.axis if along is None else along.item())


@operator(
    outputs="dX",
    types={"dY": FLOATS, "count": INDICES, "along": INDICES},
    gradient=lambda g, count, along, ddX: g.Tile(ddX, count, along, inherit=True),
)
def TileGradient(dY: Spec, count: Spec | None = None, along: Spec | None = None, *, tiling: Tiling) -> Spec:
    """The gradient of Tile."""
    tiles, axis = tiling.of(dY, count, along)
    if not tiles or dY.shape[axis] % tiles:
        raise ShapeError(f"axis {axis} of {dY} can't be cut into {tiles} tiles")
    return _resized(dY, axis, dY.shape[axis] // tiles)


@TileGradient.lowering
def _(steps: Steps, dY: Tensor, count: Tensor | None, along: Tensor | None, dX: Tensor, tiling: Tiling) -> None:
    tiles, axis = tiling.of(dY, count, along)
    outer, inner = dX.fold(axis)
    sum_to(steps, dY.reshape(outer, tiles, inner), dX, (outer, 1, inner))


def _interleaved(repeats: Sequence[int], shape: Shape) -> Shape:
    """A tiled tensor's shape with each axis as two: the tile, and the place within it."""
    return tuple(size for pair in zip(repeats, shape, strict=True) for size in pair)


@operator(
    types={"X": ANY, "repeats": INDICES},
    gradient=lambda g, X, repeats, dY: g.NumpyTileGradient(X, repeats, dY),
    reference=lambda X, repeats: np.tile(X, repeats),
    samples=[
        Sample((2, 3, 5), np.array([2, 1, 4])),
        Sample((2, 3), np.array([0, 2], np.int32)),
        Sample(np.array([b"ale", b""], object), np.array([2])),
        Refused((2, 3), np.array([2]), says="each axis"),
        Refused((2,), np.array([-1]), says="negative"),
    ],
)
def NumpyTile(X: Spec, repeats: Spec) -> Spec:
    """X repeated `repeats[i]` times along each axis `i`, as by `numpy.tile`."""
    repeats.require_shape((X.ndim,), f"to have a count for each axis of {X}")
    counts = integers_of(repeats)
    if any(count < 0 for count in counts):
        raise ShapeError(f"{repeats} holds the negative count {min(counts)}")
    return X.like(size * count for size, count in zip(X.shape, counts, strict=True))


@NumpyTile.lowering
def _(steps: Steps, X: Tensor, repeats: Tensor, Y: Tensor) -> None:
    box = _interleaved(integers_of(repeats), X.shape)
    source = Strided(X, _interleaved([0] * X.ndim, X.strides))
    moves.copy_strided(steps, box, source, Strided(Y, dense_strides(box)))


def _sum_tiles(steps: Steps, X: Tensor, repeats: Tensor, dY: Tensor, dX: Tensor) -> None:
    tiles = dY.reshape(*_interleaved(integers_of(repeats), X.shape))
    sum_to(steps, tiles, dX, _interleaved([1] * X.ndim, X.shape))


gradient_operator(
    NumpyTile,
    reads="X repeats dY",
    writes="dX",
    types={"X dY": FLOATS, "repeats": INDICES},
    lower=_sum_tiles,
    gradient=lambda g, repeats, ddX: (None, None, g.NumpyTile(ddX, repeats)),
)


def _padded(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)


@operator(
    types={"X": ANY, "shape": INDICES},
    gradient=lambda g, X, dY: g.ExpandGradient(dY, X),
    reference=lambda X, shape: X * np.ones(np.maximum(shape, 1), X.dtype),
    samples=[
        Sample((3, 1), np.array([2, -1, 19])),
        Sample((2, 1, 3), np.array([2, 1], np.int32)),
        Sample((0, 1), np.array([2])),
        Refused((3,), np.array([2]), says="can't be expanded"),
    ],
)
def Expand(X: Spec, shape: Spec) -> Spec:
    """X broadcast against the shape in the second input, as NumPy would. A size below 1 there counts as 1."""
    wanted = integers_of(shape)
    rank = max(X.ndim, len(wanted))
    sizes = [size if size >= 1 else 1 for size in _padded(wanted, rank)]
    if (lined_up := broadcast_shapes(X.shape, tuple(sizes))) is None:
        raise ShapeError(f"{X} can't be expanded to {wanted}")
    return X.like(lined_up[2])


@Expand.lowering
def _(steps: Steps, X: Tensor, Y: Tensor) -> None:
    X = X.reshape(*_padded(X.shape, Y.ndim))
    axes = zip(X.shape, X.strides, Y.shape, strict=True)
    strides = [0 if is_same(size, 1) or size != full else stride for size, stride, full in axes]
    moves.copy_strided(steps, Y.shape, Strided(X, strides), Strided(Y, Y.strides))


@operator(
    outputs="dX",
    lower=lambda steps, dY, dX: sum_to(steps, dY, dX, _padded(dX.shape, dY.ndim)),
    gradient=lambda g, dY, ddX: g.Expand(ddX, g.Shape(dY)),
)
def ExpandGradient(dY: Spec, X: Spec) -> Spec:
    """The gradient of Expand."""
    pairs = zip(X.shape[::-1], dY.shape[::-1], strict=False)
    if X.ndim > dY.ndim or any(have not in (1, size) for have, size in pairs):
        raise ShapeError(f"{dY} isn't an expansion of {X}")
    return X.like()
