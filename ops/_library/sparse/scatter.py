"""Writing and adding rows at indices."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sparse._adding import add_rows
from netbrew.ops._library.sparse._rows import ONE, copy_row, deal, put_rows, require_rows, start_of
from netbrew.ops._library.sparse.gather import wrap
from netbrew.ops.kit import (
    ANY,
    FLOATS,
    INDICES,
    NUMBERS,
    Array,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    integers,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, store, zeros


def summed_by_index(indices: Spec, values: Spec, rows: int | None) -> Spec:
    """A table that the values are added into. Without a number of `rows`, it ends at the largest index."""
    if values.shape[: indices.ndim] != indices.shape:
        raise ShapeError(f"the shape of {values} must start with that of {indices}")
    if rows is None:
        rows = int(indices.values().max(initial=-1)) + 1
    return values.like((rows, *values.shape[indices.ndim :]))


def sum_by_index(steps: Steps, indices: Tensor, values: Tensor, Y: Tensor, wrap_indices: bool = False) -> None:
    if wrap_indices and indices.size:
        wrapped = steps.scratch(indices.shape, indices.dtype)
        wrapped.label = indices.label
        wrap(steps, Y, indices, wrapped)
        indices = wrapped
    shares = deal(steps, indices, Y)
    moves.fill(steps, Y, 0)
    add_rows(steps, shares, Y, values)


def sum_by_index_in_numpy(indices: Array, values: Array, rows: int | None) -> Array:
    rows = indices.max(initial=-1) + 1 if rows is None else rows
    table = np.zeros((rows, *values.shape[indices.ndim :]), values.dtype)
    np.add.at(table, indices, values)
    return table


@operator(
    types={"indices": INDICES, "values": NUMBERS, "like": ANY},
    lower=sum_by_index,
    gradient=lambda g, indices, dY: (None, g.Gather(dY, indices)),
    reference=lambda indices, values, like, output_first_dim: sum_by_index_in_numpy(
        indices, values, (output_first_dim or None) if like is None else len(like)
    ),
    samples=[
        Sample(integers((9,), 0, 4), (9, 19), output_first_dim=5),
        Sample(integers((2, 3), 0, 4, np.int64), (2, 3, 2), np.zeros((6, 2), np.int32)),
        Sample(integers((5,), 0, 4), integers((5,), -9, 9)),
        Sample(integers((0,), 0, 4), (0, 3)),
        Sample(integers((5,), -4, 4), (5, 2), output_first_dim=4, wrap_indices=1),
        Refused(np.array([0, -1]), (2,), says="out of range"),
        Refused(np.array([0, 1]), (3,), says="must start with"),
    ],
)
def SparseToDense(
    indices: Spec, values: Spec, like: Spec | None = None, *, output_first_dim: int = 0, wrap_indices: bool = False
) -> Spec:
    """Zeros, with `values` added at the rows `indices`.

    There are as many rows as `like` has, or `output_first_dim`, or else just enough for the largest index. With
    `wrap_indices`, negative ones count from the end.
    """
    if like is None:
        return summed_by_index(indices, values, output_first_dim if output_first_dim > 0 else None)
    like.require_rank(1)
    if output_first_dim > 0 and output_first_dim != like.shape[0]:
        raise ShapeError(f"output_first_dim={output_first_dim} disagrees with the rows of {like}")
    return summed_by_index(indices, values, like.shape[0])


@operator(
    types={"data slices": ANY, "indices": INDICES},
    inplace={"Y": "data"},
    samples=[
        Sample((4, 19), integers((7,), 0, 4), (7, 19)),
        Sample(integers((5,), 0, 9), integers((2, 2), 0, 5, np.int64), integers((2, 2), 10, 19)),
        Refused((4, 2), np.array([4]), (1, 2), says="out of range"),
        Refused((4, 2), np.array([1]), (1, 3), says="2 elements"),
    ],
)
def ScatterAssign(data: Spec, indices: Spec, slices: Spec) -> Spec:
    """`data` with the rows `indices` replaced by `slices`. Where a row repeats, the last slice stays."""
    require_rows(data, indices, slices)
    return data.like()


@ScatterAssign.lowering
def _(steps: Steps, data: Tensor, indices: Tensor, slices: Tensor, Y: Tensor) -> None:
    shares = deal(steps, indices, data)
    moves.copy(steps, data, Y)
    put_rows(steps, shares, Y, slices)


@ScatterAssign.in_numpy
def _(data: Array, indices: Array, slices: Array) -> Array:
    result = data.copy()
    for row, value in zip(indices.flat, slices.reshape(indices.size, *data.shape[1:]), strict=True):
        result[row] = value
    return result


@kernel(split="ends")
def _cut_rows(ends: Flat, pairs: Rows, table: Rows, slices: Flat, start: int, stop: int) -> None:
    """Move rows out and leave zeros. Going backwards, only the last of a row's repeats finds anything."""
    width = table.shape[1]
    own = pairs[start_of(ends, start) : ends[stop - 1]]
    for item in range(len(own) - 1, -1, -1):
        read = own[item, 1] * width
        copy_row(table, read, slices, own[item, 0] * width, width)
        for column in range(0, width, LANES):
            store(table, read + column, zeros(table), width - column)


def _assign_backward(steps: Steps, indices: Tensor, dY: Tensor, ddata: Tensor, dslices: Tensor) -> None:
    ends, pairs, cost = deal(steps, indices, dY)
    moves.copy(steps, dY, ddata)
    steps.run(_cut_rows, ends, pairs, ddata, dslices, cost=cost)


gradient_operator(
    ScatterAssign,
    reads="data indices slices dY",
    writes="ddata dslices",
    types={"data slices dY": FLOATS, "indices": INDICES},
    lower=_assign_backward,
    gradient=lambda g, indices, dddata, ddslices: (None, None, None, g.ScatterAssign(dddata, indices, ddslices)),
    inplace={"ddata": "dY"},
)


@operator(
    types={"data slices": FLOATS, "keep": FLOATS, "indices": INDICES, "weight": FLOATS},
    inplace={"Y": "data"},
    samples=[
        Sample((4, 19), ONE, integers((9,), 0, 4), (9, 19), ()),
        Sample((6,), (1,), integers((2, 2), 0, 6, np.int64), (2, 2), (1,), (2, 2), (1,)),
        Refused((4, 2), ONE, np.array([-1]), (1, 2), ONE, says="out of range"),
        Refused((4, 2), ONE, np.array([1]), (1, 2), ONE, (1, 2), says="a weight"),
    ],
)
def ScatterWeightedSum(data: Spec, keep: Spec, indices: Spec, slices: Spec, weight: Spec, *more: Spec) -> Spec:
    """`data` with the rows `indices` replaced by `keep * row + weight * slice`. `more` has further slices and weights.

    A row that repeats is first multiplied by `keep` once for each time, and then gets all its slices.
    """
    if len(more) % 2:
        raise OperatorError(f"{more[-1]} must be followed by a weight")
    keep.require_size(1)
    for values, factor in zip((slices, *more[::2]), (weight, *more[1::2]), strict=True):
        require_rows(data, indices, values)
        factor.require_size(1)
        if values.dtype != data.dtype or factor.dtype not in FLOATS:
            raise ShapeError(f"{values} must be {data.dtype} like {data}, and {factor} must be a float")
    return data.like()


@ScatterWeightedSum.lowering
def _(
    steps: Steps,
    data: Tensor,
    keep: Tensor,
    indices: Tensor,
    slices: Tensor,
    weight: Tensor,
    more: list[Tensor],
    Y: Tensor,
) -> None:
    shares = deal(steps, indices, data)
    moves.copy(steps, data, Y)
    add_rows(steps, shares, Y, slices, weight, keep)
    for values, factor in zip(more[::2], more[1::2], strict=True):
        add_rows(steps, shares, Y, values, factor)


@ScatterWeightedSum.in_numpy
def _(data: Array, keep: Array, indices: Array, slices: Array, weight: Array, more: list[Array]) -> Array:
    result = data.copy()
    np.multiply.at(result, indices, keep.item())
    for values, factor in zip((slices, *more[::2]), (weight, *more[1::2]), strict=True):
        np.add.at(result, indices, factor.item() * values.reshape(indices.shape + data.shape[1:]))
    return result
