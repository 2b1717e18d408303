"""Reductions over the first or the last axes, perhaps of only so many elements for each result."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netbrew.ops._library.reduce.statistics import MAX, MEAN, SUM, Statistic, again
from netbrew.ops._library.shape.known import integers_of
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    NUMBERS,
    Array,
    Backward,
    Fault,
    Flat,
    GradientOp,
    Ref,
    Refused,
    Rows,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    integers,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, iota, load, store, where


@kernel(fault="{lengths} holds {0} at position {1}, but a length must be from 0 to {limit}")
def _check(lengths: Flat, limit: int) -> Fault:
    for i in range(len(lengths)):
        if not 0 <= lengths[i] <= limit:
            return int(lengths[i]), i
    return None


@kernel(split="source")
def _mask(source: Rows, lengths: Flat, target: Rows, front: bool, blank: float, start: int, stop: int) -> None:
    """Copy, with `blank` past the length of each column (`front`) or each row."""
    width = source.shape[1]
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            inside = load(lengths, column, count) > row if front else iota() < min(max(lengths[row] - column, 0), LANES)
            store(target, at, where(inside, load(source, at, count), blank), count)


def _reduce_end(end: str, name: str, statistic: Statistic, in_numpy: Callable[..., Array], what: str) -> None:
    front = end == "Front"

    def as_matrix(X: Tensor, num_reduce_dim: int) -> tuple[Tensor, Shape]:
        rows, columns = X.fold(num_reduce_dim if front else X.ndim - num_reduce_dim)
        return X.reshape(rows, columns), (1, columns) if front else (rows, 1)

    def mask(steps: Steps, source: Tensor, lengths: Tensor, target: Tensor, blank: float) -> None:
        steps.run(_check, lengths, source.shape[0 if front else 1])
        steps.run(_mask, source, lengths, target, front, blank)

    def reference(X: Array, lengths: Array | None, num_reduce_dim: int) -> Array:
        if lengths is None:
            axes = range(num_reduce_dim) if front else range(X.ndim - num_reduce_dim, X.ndim)
            return np.asarray(in_numpy(X, tuple(axes)), X.dtype)
        lines = np.moveaxis(X, 0, -1) if front else X
        results = [in_numpy(line[:n]) for line, n in zip(lines.reshape(lengths.size, -1), lengths, strict=True)]
        return np.array(results, X.dtype).reshape(lines.shape[:-1])

    @operator(
        f"Reduce{end}{name}",
        f"{what} over the {'first' if front else 'last'} `num_reduce_dim` axes. "
        "With one axis, `lengths` may say how many of its elements go into each result.",
        types={"X": FLOATS if statistic is MAX else NUMBERS, "lengths": INDICES},
        reference=reference,
        samples=[
            Sample((3, 2, 19), num_reduce_dim=2),
            Sample((19, 19), integers((19,), 1, 20)),
            Sample((2, 3), num_reduce_dim=0),
            Sample((2, 0, 3)),
            Refused((2, 3), num_reduce_dim=3, says="num_reduce_dim=3"),
            Refused((2, 2), np.array([1, 3], np.int32), says="from 0 to 2"),
        ],
    )
    def forward(X: Spec, lengths: Spec | None = None, *, num_reduce_dim: int = 1) -> Spec:
        if not 0 <= num_reduce_dim <= X.ndim:
            raise ShapeError(f"num_reduce_dim={num_reduce_dim} is out of range for {X}")
        Y = X.like(X.shape[num_reduce_dim:] if front else X.shape[: X.ndim - num_reduce_dim])
        if lengths:
            if num_reduce_dim != 1:
                raise ShapeError(f"{lengths} needs num_reduce_dim=1, not {num_reduce_dim}")
            lengths.require_size(Y.size, f"to give one length for each result from {X}")
        return Y

    @forward.lowering
    def _(steps: Steps, X: Tensor, lengths: Tensor | None, Y: Tensor, num_reduce_dim: int) -> None:
        X, kept = as_matrix(X, num_reduce_dim)
        if lengths:
            whole, X = X, steps.scratch(X.shape, X.dtype)
            mask(steps, whole, lengths, X, -np.inf if statistic is MAX else 0)
        statistic.lower(steps, X, Y, kept, lengths)

    def lower_to_ties(
        steps: Steps, dY: Tensor, X: Tensor, lengths: Tensor | None, dX: Tensor, num_reduce_dim: int
    ) -> None:
        (X, kept), (dX, _) = as_matrix(X, num_reduce_dim), as_matrix(dX, num_reduce_dim)
        if lengths:
            mask(steps, X, lengths, dX, -np.inf)
        if X.size:
            MAX.mark(steps, dX if lengths else X, dX, kept)
            if lengths:  # or the blanks would tie with a largest element of -inf
                mask(steps, dX, lengths, dX, 0)
            MAX.share(steps, dX, dY, kept)

    def lower_to_all(steps: Steps, dY: Tensor, lengths: Tensor | None, dX: Tensor, num_reduce_dim: int) -> None:
        dX, kept = as_matrix(dX, num_reduce_dim)
        statistic.lower_gradient(steps, dX, None, dY, dX, kept, lengths)
        if lengths:
            mask(steps, dX, lengths, dX, 0)

    def second_order(g: Backward, dY: Ref, X: Ref, lengths: Ref, ddX: Ref, Y: Ref = None) -> Ref:
        return g.emit(f"Reduce{end}Sum", g.Mul(ddX, again(g, g.filled(dY, 1), X, Y, lengths)), inherit=True)

    if statistic is MAX:
        types = {"X": FLOATS, "lengths": INDICES}
        gradient_operator(forward, "dY X Y lengths?", "dX", types=types, lower=lower_to_ties, gradient=second_order)
        return
    forward.gradient = GradientOp(reads="dY X lengths", writes="dX")

    @operator(
        f"{forward.name}Gradient",
        f"The gradient of {forward.name}. Older nets pass the shape of X, as an int64 vector, in its place.",
        outputs="dX",
        types={"dY": FLOATS, "X": NUMBERS, "lengths": INDICES},
        lower=lower_to_all,
        gradient=second_order,
    )
    def backward(
        dY: Spec, X: Spec, lengths: Spec | None = None, *, num_reduce_dim: int = 1, zero_for_integers: bool = False
    ) -> Spec:
        is_shape = X.dtype == np.int64 and X.ndim == 1 and not zero_for_integers  # with that, it is the data
        dX = dY.like(integers_of(X) if is_shape else X.shape)
        Y = forward.rule(dX, lengths, num_reduce_dim=num_reduce_dim)
        dY.require_shape(Y.shape, f"to match the output of {forward.name}")
        return dX


for _end in "Front", "Back":
    _reduce_end(_end, "Sum", SUM, np.sum, "The sum")
    _reduce_end(_end, "Mean", MEAN, np.mean, "The mean")
    _reduce_end(_end, "Max", MAX, np.max, "The largest element")


@operator(
    types=NUMBERS,
    lower=lambda steps, X, Y: SUM.lower(steps, X.reshape(*X.fold(1)), Y, (Y.size, 1)),
    gradient=lambda g, X, dY: g.RowMul(g.filled(X, 1), dY),
    reference=lambda X: X.sum(axis=tuple(range(1, X.ndim)), dtype=X.dtype),
    samples=[Sample((3, 2, 19)), Sample((4,)), Sample((2, 0)), Refused((), says="rank")],
)
def ReduceTailSum(X: Spec) -> Spec:
    """The sum over all axes but the first."""
    X.require_rank(1)
    return X.like(X.shape[:1])
