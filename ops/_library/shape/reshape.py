"""Operators that give the same elements another shape, and those that report a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.shape.copies import copy
from netbrew.ops._library.shape.known import carrying, integers_of
from netbrew.ops._schema import is_same
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    Backward,
    OperatorError,
    Ref,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    no_gradient,
    operator,
)


def _as(X: Spec, shape: Iterable[int]) -> Spec:
    return carrying(X.like(shape), np.array, X)


def _resize_back(g: Backward, X: Ref, dY: Ref) -> Ref:
    return g.ResizeLike(dY, X)


_reshaping = partial(operator, types=ANY, lower=copy, inplace={"Y": "X"})


@operator(
    outputs="Y old_shape?",
    types={"X": ANY, "new_shape": INDICES},
    inplace={"Y": "X"},
    constants="old_shape",
    samples=[
        Sample((2, 3, 4), shape=[0, -1], outputs=2),
        Sample((2, 3), np.array([3, 1, 2], np.int32), outputs=2),
        Sample((3, 0), shape=[0, 5], outputs=2),
        Sample((), shape=[1]),
        Refused((2, 3), shape=[-1, 4], says="6 elements"),
        Refused((2, 3), shape=[-1, -1], says="one -1"),
    ],
)
def Reshape(X: Spec, new_shape: Spec | None = None, *, shape: tuple[int, ...] | None = None) -> tuple[Spec, Spec]:
    """X in the shape that the argument or the second input gives, and the shape that it had.

    One size may be -1, for what is left. A 0 keeps the size that X has there, unless X is empty.
    """
    if new_shape is not None and shape is None:
        shape = integers_of(new_shape)
    elif new_shape is not None or shape is None:
        raise OperatorError("takes the new shape either as the argument shape or as a second input")
    if shape.count(-1) > 1 or any(size < -1 for size in shape):
        raise ShapeError(f"the shape {shape} may have one -1, and no other negative size")
    sizes = list(shape)
    for axis, (size, old) in enumerate(zip(shape, X.shape, strict=False)):
        if not is_same(size, old) and size == 0 and X.size:
            sizes[axis] = old
    if -1 in sizes:
        sizes[sizes.index(-1)] = X.size // (-math.prod(sizes) or 1)
    if math.prod(sizes) != X.size:
        raise ShapeError(f"{X} has {X.size} elements, which don't fill the shape {shape}")
    # int32 can't hold every size.
    old_type = new_shape.dtype if new_shape is not None and all(size < 2**31 for size in X.shape) else np.int64
    return _as(X, sizes), Spec.of_sizes(X.shape, old_type)


@Reshape.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, old_shape: Tensor) -> None:
    moves.copy(steps, X, Y)
    if old_shape.wanted:
        moves.copy(steps, old_shape.sizes(), old_shape)


@Reshape.differentiate
def _(g: Backward, X: Ref, old_shape: Ref, dY: Ref) -> Ref:
    return g.ResizeLike(dY, X) if old_shape is None else g.Reshape(dY, old_shape, outputs=2)[0]


@Reshape.in_numpy
def _(X: Array, new_shape: Array | None, shape: tuple[int, ...]) -> tuple[Array, Array]:
    wanted = np.array(shape) if new_shape is None else new_shape
    sizes = [size or (X.shape[axis] if X.size else 0) for axis, size in enumerate(wanted)]
    return X.reshape(sizes), np.array(X.shape, wanted.dtype)


@_reshaping(
    gradient=_resize_back,
    reference=lambda X, like: X.reshape(like.shape),
    samples=[Sample((2, 6), (3, 4)), Refused((2, 6), (5,), says="12 elements")],
    types={"X": ANY, "like": ANY},
)
def ResizeLike(X: Spec, like: Spec) -> Spec:
    """X in the shape of `like`."""
    like.require_size(X.size, f"to match {X}")
    return _as(X, like.shape)


@_reshaping(
    gradient=_resize_back,
    reference=lambda X, axis: X.reshape(math.prod(X.shape[:axis]), math.prod(X.shape[axis:])),
    samples=[Sample((2, 3, 4)), Sample((2, 3), axis=2), Sample((0, 3), axis=0), Refused((2,), axis=2, says="axis")],
)
def Flatten(X: Spec, *, axis: int = 1) -> Spec:
    """X as a matrix. The axes before `axis` count its rows."""
    return _as(X, X.fold(axis if axis == X.ndim else X.axis(axis)))


@_reshaping(
    gradient=_resize_back,
    reference=lambda X: X.ravel(),
    samples=[Sample((2, 3, 4)), Sample(())],
)
def FlattenToVec(X: Spec) -> Spec:
    """X as a vector."""
    return _as(X, [X.size])


def _chosen(dims: tuple[int, ...], rank: int) -> set[int]:
    if not dims or min(dims) < 0 or max(dims) >= rank:
        raise ShapeError(f"dims must list axes from 0 to {rank - 1}, not {list(dims)}")
    return set(dims)


@_reshaping(
    gradient=lambda g, dY: g.ExpandDims(dY, inherit=True),
    reference=lambda X, dims: X.squeeze(dims),
    samples=[Sample((1, 3, 1, 1), dims=[3, 0]), Sample((1,), dims=[0]), Refused((2, 3), dims=[1], says="size 1")],
)
def Squeeze(X: Spec, *, dims: tuple[int, ...]) -> Spec:
    """X without the axes `dims`, which must have size 1."""
    dropped = _chosen(dims, X.ndim)
    if any(X.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"{X} must have size 1 along the axes {list(dims)}")
    return _as(X, [size for axis, size in enumerate(X.shape) if axis not in dropped])


@_reshaping(
    gradient=lambda g, dY: g.Squeeze(dY, inherit=True),
    reference=lambda X, dims: np.expand_dims(X, tuple(set(dims))),
    samples=[Sample((2, 3), dims=[3, 0, 0]), Sample((), dims=[0]), Refused((2,), dims=[2], says="from 0 to 1")],
)
def ExpandDims(X: Spec, *, dims: tuple[int, ...]) -> Spec:
    """X with new axes of size 1. `dims` are their positions in the output."""
    rank = X.ndim + len(set(dims))
    added, sizes = _chosen(dims, rank), iter(X.shape)
    return _as(X, [1 if axis in added else next(sizes) for axis in range(rank)])


@_reshaping(
    gradient=lambda g, dY: g.MergeDim(dY),
    reference=lambda X, dim_size: np.stack(np.split(X, dim_size)),
    samples=[Sample((6, 2), dim_size=3), Sample((0,), dim_size=2), Refused((5,), dim_size=2, says="divide")],
)
def PrependDim(X: Spec, *, dim_size: int) -> Spec:
    """X with its first axis split in two, of which the first has size `dim_size`."""
    X.require_rank(1)
    if dim_size < 1 or X.shape[0] % dim_size:
        raise ShapeError(f"dim_size={dim_size} must be positive and divide the first size of {X}")
    return _as(X, [dim_size, X.shape[0] // dim_size, *X.shape[1:]])


@_reshaping(
    gradient=_resize_back,
    reference=lambda X: np.concatenate(X),
    samples=[Sample((2, 3, 4)), Refused((2,), says="rank")],
)
def MergeDim(X: Spec) -> Spec:
    """X with its first two axes joined."""
    X.require_rank(2)
    return _as(X, [X.shape[0] * X.shape[1], *X.shape[2:]])


_measuring = partial(
    operator,
    types=ANY,
    lower=lambda steps, Y: moves.copy(steps, Y.sizes(), Y),
    gradient=no_gradient,
)


@_measuring(
    reference=lambda X, axes: np.array(X.shape, np.int64)[list(axes) or ...],
    samples=[Sample((2, 0, 4)), Sample(()), Sample((2, 3), axes=[1, 1, 0]), Refused((2,), axes=[1], says="range")],
)
def Shape(X: Spec, *, axes: tuple[int, ...] = ()) -> Spec:
    """The sizes of X as int64: all of them, or those along `axes`."""
    return Spec.of_sizes([X.shape[X.axis(axis, "axes")] for axis in axes] or X.shape)


@_measuring(
    reference=lambda X: np.array(X.size, np.int64),
    samples=[Sample((2, 3)), Sample(())],
)
def Size(X: Spec) -> Spec:
    """The number of elements in X, as an int64 scalar."""
    return Spec.of_sizes(X.size)
