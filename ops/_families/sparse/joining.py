"""Adding up the sparse gradients of a table, by joining their indices and their rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netbrew.ops._families.elementwise.cast import cast
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    integers,
    no_gradient,
    operator,
)
from netbrew.ops.vector import moves
from netbrew.ops.vector.moves import Strided


def _joined(counts: Sequence[Shape]) -> Shape:
    """The shapes end to end if they differ only in their first size, and else as one vector."""
    if all(shape and shape[1:] == counts[0][1:] for shape in counts):
        return sum(shape[0] for shape in counts), *counts[0][1:]
    return (sum(map(math.prod, counts)),)


def _lower(steps: Steps, X: Tensor, more: list[Tensor], Y: Tensor) -> None:
    start = 0
    for piece in X, *more:
        same = piece if piece.dtype == Y.dtype else steps.scratch(piece.shape, Y.dtype)
        if same is not piece:
            cast(steps, piece, same)
        moves.copy_strided(steps, (piece.size,), Strided(same, (1,)), Strided(Y, (1,), start))
        start += piece.size


def _reference(X: Array, more: list[Array], table: Array | None = None) -> Array:
    pieces, row = [X, *more], () if table is None else table.shape[1:]
    is_alike = len({piece.shape[1:] for piece in pieces}) == 1 and all(piece.ndim > len(row) for piece in pieces)
    return np.concatenate(pieces if is_alike else [piece.reshape(-1, *row) for piece in pieces])


@operator(
    types={},
    lower=_lower,
    gradient=no_gradient,
    reference=_reference,
    samples=[
        Sample(integers((2, 3), 0, 9), integers((0, 3), 0, 9), integers((4, 3), 0, 9)),
        Sample(integers((2, 3), -9, 9), integers((19,), 0, 9, np.int64), np.array(4)),
        Sample(np.array(4), np.array(2)),
        Refused(integers((2,), 0, 9), (2,), says="int32 or int64"),
    ],
)
def ConcatIndices(X: Spec, *more: Spec) -> Spec:
    """The inputs joined along their first axis, or as one vector if their other axes differ. It is int64 if one is."""
    pieces = X, *more
    for piece in (piece for piece in pieces if piece.dtype not in INDICES):
        raise ShapeError(f"{piece} must be int32 or int64")
    return Spec(_joined([piece.shape for piece in pieces]), np.result_type(*(piece.dtype for piece in pieces)))


@operator(
    types={"table": ANY, "X more": ANY},
    lower=_lower,
    reference=_reference,
    samples=[
        Sample((5, 4), (2, 3, 4), (0, 3, 4), (1, 3, 4)),
        Sample((5, 19), (2, 3, 19), (3, 19), (19,)),
        Sample((5,), (), ()),
        Refused((5, 4), (2, 4), (2, 3), says="must end in"),
    ],
)
def ConcatRows(table: Spec, X: Spec, *more: Spec) -> Spec:
    """Tensors of rows like those of `table`, joined as ConcatIndices joins the rows' indices."""
    table.require_rank(1)
    row, counts = table.shape[1:], []
    for piece in X, *more:
        rank = piece.ndim - len(row)
        if rank < 0 or piece.shape[rank:] != row:
            raise ShapeError(f"the shape of {piece} must end in that of a row of {table}")
        counts.append(piece.shape[:rank])
    return X.like((*_joined(counts), *row))


@ConcatRows.differentiate
def _(g: Backward, X: Ref, more: list[Ref], dY: Ref) -> list[Ref]:
    pieces = X, *more
    _, sizes = g.Concat(*map(g.FlattenToVec, pieces), axis=0, outputs=2)
    parts = g.Split(g.FlattenToVec(dY), sizes, axis=0, outputs=len(pieces))
    return [None, *map(g.ResizeLike, parts if more else [parts], pieces)]
