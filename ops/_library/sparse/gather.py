"""Picking slices along an axis."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sparse._adding import add_rows
from netbrew.ops._library.sparse._rows import deal, take_rows
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    Array,
    Backward,
    Ref,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Slices,
    Spec,
    Steps,
    Tensor,
    check_indices,
    integers,
    kernel,
    no_gradient,
    operator,
)


def _gathered(data: Spec, indices: Spec, axis: int, match_outer: bool) -> Spec:
    axis = data.axis(axis)
    if match_outer and (axis == 0 or indices.shape[:axis] != data.shape[:axis]):
        raise ShapeError(
            f"match_outer needs {data} and {indices} to share one or more axes, all those before axis={axis}"
        )
    return data.like((*data.shape[:axis], *indices.shape[axis * match_outer :], *data.shape[axis + 1 :]))


@kernel(split="rows")
def _number_rows(indices: Rows, size: int, rows: Rows, start: int, stop: int) -> None:
    for outer in range(start, stop):
        own = outer if len(indices) > 1 else 0
        for i in range(rows.shape[1]):
            rows[outer, i] = outer * size + indices[own, i] + (size if indices[own, i] < 0 else 0)


def _as_rows(
    steps: Steps, data: Tensor, indices: Tensor, axis: int, match_outer: bool, wrap_indices: bool | None
) -> tuple[Tensor, Tensor]:
    """`data` as a table with a row for each slice, and the checked numbers of the rows to pick."""
    wraps = axis == 0 if wrap_indices is None else wrap_indices
    axis = data.axis(axis)
    outer, size = math.prod(data.shape[:axis]), data.shape[axis]
    check_indices(steps, indices, size, f"entries along axis {axis} of {data}", low=-size * wraps)
    lists = indices.reshape(*indices.fold(axis * match_outer))
    rows = steps.scratch((outer, lists.shape[1]), np.int64)
    if rows.size:
        steps.run(_number_rows, lists, size, rows)
    return data.reshape(*data.fold(axis + 1)), rows


def _lower(
    steps: Steps, data: Tensor, indices: Tensor, Y: Tensor, axis: int, match_outer: bool, wrap_indices: bool | None
) -> None:
    table, rows = _as_rows(steps, data, indices, axis, match_outer, wrap_indices)
    take_rows(steps, table, rows.reshape(rows.size), Y)


def _reference(data: Array, indices: Array, axis: int, match_outer: bool) -> Array:
    if not match_outer:
        return np.asarray(np.take(data, indices, axis))
    picked = np.array([data[outer][indices[outer]] for outer in np.ndindex(data.shape[:axis])])
    return picked.reshape(*indices.shape, *data.shape[axis % data.ndim + 1 :])


@operator(
    roles={"data": "operand"},
    types={"data": ANY, "indices": INDICES},
    lower=_lower,
    reference=_reference,
    samples=[
        Sample((5, 19), integers((2, 4), -5, 5)),
        Sample((5,), integers((7,), 0, 5, np.int64), dense_gradient=1),
        Sample((5, 2), integers((0,), 0, 5)),
        Sample((2, 4, 3), integers((5,), -4, 4), axis=-2, wrap_indices=1),
        Sample((2, 3, 4), integers((2, 3, 2), 0, 4), axis=2, match_outer=1),
        Sample(np.array([b"a", b"b", b"c"], object), np.array(-1)),
        Refused((3, 2), np.array([3]), says="out of range"),
        Refused((3, 2), np.array([-1]), axis=1, says="out of range"),
    ],
)
def Gather(
    data: Spec,
    indices: Spec,
    *,
    axis: int = 0,
    match_outer: bool = False,
    wrap_indices: bool | None = None,
    dense_gradient: bool = False,
) -> Spec:
    """The slices of `data` at `indices` along `axis`. On axis 0 the gradient is sparse, unless `dense_gradient` is set.

    With `match_outer`, each position in the axes before `axis` has its own indices. With `wrap_indices`, which is the
    default on axis 0, negative indices count from the end.
    """
    return _gathered(data, indices, axis, match_outer)


@Gather.differentiate
def _(
    g: Backward, data: Ref, indices: Ref, dY: Ref, axis: int, wrap_indices: bool | None, dense_gradient: bool
) -> Ref | Slices:
    if axis != 0:
        return g.BatchGatherGradient(data, indices, dY, inherit=True)
    # By default the gradient has the very blob `indices`, as in Caffe2, and an update refuses a negative one.
    slices = Slices(g.WrapIndices(data, indices) if wrap_indices else indices, dY)
    return g.dense(slices, data) if dense_gradient else slices


@operator(
    types={"data": ANY, "indices": INDICES},
    gradient=no_gradient,
    reference=lambda data, indices: np.where(indices < 0, indices + len(data), indices),
    samples=[Sample((4, 2), integers((2, 9), -4, 4)), Refused((), np.array([0]), says="rank")],
)
def WrapIndices(data: Spec, indices: Spec) -> Spec:
    """`indices`, with the number of rows of `data` added to the negative ones. Sparse updates take no others."""
    data.require_rank(1)
    return indices.like()


@WrapIndices.lowering
def wrap(steps: Steps, data: Tensor, indices: Tensor, Y: Tensor) -> None:
    steps.run(_number_rows, indices.reshape(1, indices.size), data.shape[0], Y.reshape(1, Y.size))


@operator(
    types={"data": ANY, "indices": INDICES},
    gradient=lambda g, data, indices, dY: g.BatchGatherGradient(data, indices, dY, inherit=True),
    reference=lambda data, indices, match_outer: _reference(data, indices, 1, match_outer),
    samples=[
        Sample((3, 4, 17), integers((2, 3), 0, 4)),
        Sample((3, 4), integers((3, 5), 0, 4, np.int64), match_outer=1),
        Refused((3, 4), integers((2, 5), 0, 4), match_outer=1, says="match_outer"),
    ],
)
def BatchGather(data: Spec, indices: Spec, *, match_outer: bool = False) -> Spec:
    """Gather along axis 1."""
    return _gathered(data, indices, 1, match_outer)


@BatchGather.lowering
def _(steps: Steps, data: Tensor, indices: Tensor, Y: Tensor, match_outer: bool) -> None:
    _lower(steps, data, indices, Y, 1, match_outer, wrap_indices=False)


@operator(outputs="ddata", types={"data dY": FLOATS, "indices": INDICES})
def BatchGatherGradient(
    data: Spec, indices: Spec, dY: Spec, *, axis: int = 1, match_outer: bool = False, wrap_indices: bool = False
) -> Spec:
    """The dense gradient of BatchGather, and of Gather on any axis."""
    dY.require_shape(_gathered(data, indices, axis, match_outer).shape, f"to match the slices of {data}")
    return data.like()


@BatchGatherGradient.lowering
def _(
    steps: Steps, indices: Tensor, dY: Tensor, ddata: Tensor, axis: int, match_outer: bool, wrap_indices: bool
) -> None:
    table, rows = _as_rows(steps, ddata, indices, axis, match_outer, wrap_indices)
    moves.fill(steps, ddata, 0)
    add_rows(steps, deal(steps, rows, table), table, dY)


@BatchGatherGradient.differentiate
def _(g: Backward, indices: Ref, dddata: Ref, axis: int, match_outer: bool, wrap_indices: bool) -> list[Ref]:
    return [None, None, g.Gather(dddata, indices, axis=axis, match_outer=match_outer, wrap_indices=wrap_indices)]
