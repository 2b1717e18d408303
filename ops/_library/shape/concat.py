"""Concat and Split, each of which is the other's gradient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.shape.known import carrying, integers_of
from netbrew.ops._schema import is_zero
from netbrew.ops.kit import (
    ANY,
    INDICES,
    Array,
    Backward,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    operator,
    same_shape,
)


@dataclass(frozen=True)
class ConcatArgs:
    """The axis of the whole along which its pieces lie."""

    axis: int | None = None
    order: Literal["NCHW", "NHWC"] = "NCHW"
    add_axis: bool = False

    @property
    def position(self) -> int:
        return self.order.index("C") if self.axis is None else self.axis

    @property
    def stacks(self) -> bool:
        """Whether the pieces lack that axis. As in Caffe2, `add_axis` counts only beside `axis`."""
        return self.add_axis and self.axis is not None


def _places(whole: Tensor, pieces: Sequence[Tensor], joining: ConcatArgs) -> Iterator[tuple[Shape, Strided, Strided]]:
    """Each piece as a matrix: its shape, the piece itself, and its place in the whole."""
    rows, width = whole.stored.fold(whole.stored_axis(whole.axis(joining.position)))
    start = 0
    for piece in pieces:
        columns = 0 if is_zero(rows) else piece.size // rows
        yield (rows, columns), Strided(piece, (columns, 1)), Strided(whole, (width, 1), start)
        start += columns


@operator(
    outputs="Y split_info?",
    types=ANY,
    any_layout=True,
    constants="split_info",
    samples=[
        Sample((2, 3, 2, 2), (2, 19, 2, 2), (2, 0, 2, 2), outputs=2),
        Sample((2, 3, 2, 2), (2, 3, 1, 2), axis=-2),
        Sample((1, 2, 2, 3), (1, 2, 2, 1), order="NHWC", outputs=2),
        Sample((2, 3), (2, 3), axis=-1, add_axis=1, outputs=2),
        Refused((2, 3), (3, 3), says="apart from axis 1"),
    ],
)
def Concat(X: Spec, *more: Spec, joining: ConcatArgs) -> tuple[Spec, Spec]:
    """The inputs joined along `axis`, or along the channels of `order`, and the size of each there.

    With `add_axis` they are stacked along a new axis.
    """
    pieces = X, *more
    if joining.stacks:
        same_shape(*pieces)
        axis = Spec((*X.shape, len(pieces)), label="a stack of the rank of").axis(joining.position)
        before, after, sizes = X.shape[:axis], X.shape[axis:], [1] * len(pieces)
    else:
        axis = X.axis(joining.position)
        before, after = X.shape[:axis], X.shape[axis + 1 :]
        for other in more:
            if (other.ndim, other.shape[:axis], other.shape[axis + 1 :]) != (X.ndim, before, after):
                raise ShapeError(f"{X} and {other} must have the same shape, apart from axis {axis}")
        sizes = [piece.shape[axis] for piece in pieces]
    Y = carrying(X.like((*before, sum(sizes), *after)), lambda *values: np.hstack(values), *pieces)
    return Y, Spec.of_sizes(sizes, np.int32 if all(size < 2**31 for size in sizes) else np.int64)


@Concat.lowering
def _(steps: Steps, X: Tensor, more: list[Tensor], Y: Tensor, split_info: Tensor, joining: ConcatArgs) -> None:
    for shape, piece, place in _places(Y, [X, *more], joining):
        moves.copy_strided(steps, shape, piece, place)
    if split_info.wanted:
        moves.copy(steps, split_info.sizes(), split_info)


@Concat.differentiate
def _(g: Backward, X: Ref, more: list[Ref], split_info: Ref, dY: Ref) -> Ref:
    if split_info is None:
        _, split_info = g.Concat(X, *more, outputs=2, inherit=True)
    return g.Split(dY, split_info, outputs=1 + len(more), inherit=True, split=None)


@Concat.in_numpy
def _(X: Array, more: list[Array], joining: ConcatArgs) -> tuple[Array, Array]:
    pieces = [np.expand_dims(piece, joining.position) if joining.stacks else piece for piece in (X, *more)]
    return np.concatenate(pieces, joining.position), np.array(
        [piece.shape[joining.position] for piece in pieces], np.int32
    )


@operator(
    outputs="*Ys",
    types={"X": ANY, "sizes": INDICES},
    any_layout=True,
    samples=[
        Sample((2, 22, 2, 2), split=[3, 0, 19], outputs=3),
        Sample((2, 3, 4, 2), axis=-2, outputs=2),
        Sample((1, 2, 2, 3), np.array([1, 2], np.int32), order="NHWC", outputs=2),
        Sample((2, 3), axis=0, add_axis=1, outputs=2),
        Refused((2, 5), outputs=2, says="2 equal pieces"),
        Refused((2, 5), split=[6, -1], outputs=2, says="add up to 5"),
    ],
)
def Split(
    X: Spec, sizes: Spec | None = None, *, joining: ConcatArgs, split: tuple[int, ...] = (), num_outputs: int
) -> list[Spec]:
    """X cut along `axis`, or along the channels of `order`: into equal pieces, or as `split` or `sizes` says.

    With `add_axis` each output is one slice, without that axis.
    """
    axis = X.axis(joining.position)
    before, length, after = X.shape[:axis], X.shape[axis], X.shape[axis + 1 :]
    if num_outputs == 0:
        raise OperatorError("takes at least 1 output, but has 0")
    if joining.stacks:
        if length != num_outputs:
            raise ShapeError(f"with add_axis, {X} gives {length} outputs along axis {axis}, not {num_outputs}")
        return [X.like((*before, *after))] * num_outputs
    if sizes is not None:
        if split:
            raise OperatorError("takes the sizes either as the argument split or as a second input")
        split = integers_of(sizes)
    elif not split:
        if length % num_outputs:
            raise ShapeError(f"axis {axis} of {X} can't be cut into {num_outputs} equal pieces")
        split = (length // num_outputs,) * num_outputs
    if len(split) != num_outputs or any(size < 0 for size in split) or sum(split) != length:
        raise ShapeError(f"axis {axis} of {X} needs {num_outputs} sizes that add up to {length}, not {list(split)}")
    return [X.like((*before, size, *after)) for size in split]


@Split.lowering
def _(steps: Steps, X: Tensor, Ys: list[Tensor], joining: ConcatArgs) -> None:
    for shape, piece, place in _places(X, Ys, joining):
        if piece.tensor.wanted:
            moves.copy_strided(steps, shape, place, piece)


@Split.differentiate
def _(g: Backward, dYs: list[Ref]) -> Ref:
    return g.Concat(*dYs, outputs=2, inherit=True, split=None)[0]


@Split.in_numpy
def _(X: Array, sizes: Array | None, joining: ConcatArgs, split: tuple[int, ...], num_outputs: int) -> list[Array]:
    if joining.stacks:
        return list(np.moveaxis(X, joining.position, 0))
    lengths = split if sizes is None else sizes
    return np.split(X, np.cumsum(lengths)[:-1] if len(lengths) else num_outputs, joining.position)


@operator(
    outputs="*Ys",
    types={"X": ANY, "lengths": INDICES},
    any_layout=True,
    lower=Split.lower,
    gradient=lambda g, dYs, joining: g.Concat(*dYs, outputs=2, axis=joining.position)[0],
    samples=[
        Sample((2, 22, 2, 2), np.array([1, 2, 0, 19], np.int32), outputs=2),
        Sample((6, 2), np.array([1, 0, 2]), axis=0, use_scaling_lengths=1, outputs=3),
        Refused((2, 3), np.array([1, 1, 1]), outputs=2, says="2 equal groups"),
        Refused((2, 3), np.array([1, 1]), outputs=2, says="add up to 3"),
    ],
)
def SplitByLengths(
    X: Spec, lengths: Spec, *, joining: ConcatArgs, use_scaling_lengths: bool = False, num_outputs: int
) -> list[Spec]:
    """Split in which each output takes the next `len(lengths) / outputs` of the lengths, and gets their sum.

    With `use_scaling_lengths`, all are multiplied by the whole number that makes them cover the axis.
    """
    given, size = integers_of(lengths), X.shape[X.axis(joining.position)]
    if joining.add_axis:
        raise OperatorError("takes no add_axis")
    if not num_outputs or len(given) % num_outputs:
        raise ShapeError(f"{lengths} can't be cut into {num_outputs} equal groups, one for each output")
    if any(length < 0 for length in given):
        raise ShapeError(f"{lengths} holds the negative length {min(given)}")
    covered = sum(given)
    factor = size // covered if use_scaling_lengths and covered else 1
    each = len(given) // num_outputs
    sums = [sum(given[each * number : each * (number + 1)]) for number in range(num_outputs)]
    sizes = tuple(factor * total for total in sums)
    pieces: list[Spec] = Split.rule(X, joining=joining, split=sizes, num_outputs=num_outputs)
    return pieces


@SplitByLengths.in_numpy
def _(X: Array, lengths: Array, joining: ConcatArgs, num_outputs: int) -> list[Array]:
    ends = np.cumsum(lengths.reshape(num_outputs, -1).sum(axis=1))
    return np.split(X, ends[:-1] * (X.shape[joining.position] // max(ends[-1], 1)), joining.position)


Concat.alias("DepthConcat").doc = "An older name for Concat."
Split.alias("DepthSplit").doc = "An older name for Split."
