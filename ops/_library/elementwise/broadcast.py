"""Broadcasting two tensors against each other, and summing a gradient back to either's shape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from netbrew.ops._cpu import Broadcast, sum_to
from netbrew.ops._ir import Strided, moves
from netbrew.ops._schema import broadcast_shapes, is_same
from netbrew.ops.kit import Array, OperatorError, Shape, ShapeError, Spec, Steps, Tensor


@dataclass(frozen=True)
class Broadcasting:
    """NumPy's rule; or with `broadcast`, Caffe2's older one, which lines B up with A from `axis` on.

    `axis_str` names that axis by its letter in `order`. With neither, B lines up with A's last axes.
    """

    broadcast: bool = False
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def ignored(self) -> dict[str, str]:
        """The arguments that have no effect, each with the reason."""
        given = {"axis": self.axis != -1, "axis_str": self.axis_str}
        return {name: "without broadcast=1" for name, is_given in given.items() if is_given and not self.broadcast}

    def shapes(self, A: Spec, B: Spec) -> tuple[Shape, Shape, Shape]:
        """The shapes of A, B and the result, all of one rank."""
        if self.broadcast:
            return A.shape, self.within(A, B), A.shape
        a, b = ((1,) * (max(A.ndim, B.ndim) - spec.ndim) + spec.shape for spec in (A, B))
        if (lined := broadcast_shapes(a, b)) is None:
            hint = "Shapes line up at their last axes. Pass broadcast=1 and axis= to line B up elsewhere."
            raise ShapeError(f"{A} and {B} can't be broadcast together", hint)
        return lined

    def broadcast_to(self, A: Array, B: Array) -> Array:
        """B in the shape that makes NumPy's rule do the same, for references."""
        return B.reshape(self.shapes(Spec.of(A), Spec.of(B))[1])

    def within(self, A: Spec, B: Spec) -> Shape:
        """B's shape by the older rule, padded with 1s to A's rank."""
        axis = self.first_axis(A.ndim - B.ndim)
        padded = (1,) * axis + B.shape + (1,) * (A.ndim - B.ndim - axis) if 0 <= axis <= A.ndim - B.ndim else None
        if padded is not None and all(is_same(n, 1) or m == n or n == 1 for m, n in zip(A.shape, padded, strict=True)):
            return tuple(m if not is_same(n, 1) and m == n else 1 for m, n in zip(A.shape, padded, strict=True))
        if B.size != 1:
            raise ShapeError(f"{B} must match {A} from axis {axis} on")
        return (1,) * A.ndim

    def first_axis(self, default: int) -> int:
        if not self.axis_str:
            return default if self.axis == -1 else self.axis
        if self.axis != -1:
            raise OperatorError("takes axis or axis_str, but has both")
        if self.axis_str not in list(self.order):
            raise OperatorError(f'axis_str must be a letter of the order "{self.order}", not "{self.axis_str}"')
        return self.order.index(self.axis_str)


@dataclass(frozen=True)
class OlderBroadcasting(Broadcasting):
    """The arguments of an operator that always follows the older rule."""

    broadcast: bool = True


def lined_up(steps: Steps, tensor: Tensor, shape: Shape, frame: Tensor) -> Tensor:
    """The tensor, seen as `shape`, with its axes in the order in which `frame` is stored. It is copied if need be."""
    stored, view = _in_frame(tensor, shape, frame)
    if view is None:
        return tensor.reshape(*stored)
    with steps.hoist(tensor):
        result = steps.scratch(stored, tensor.dtype)
        moves.copy_strided(steps, stored, view, Strided(result, result.strides))
    return result


@contextlib.contextmanager
def written_in_frame(steps: Steps, target: Tensor, shape: Shape, frame: Tensor) -> Iterator[Tensor]:
    """`lined_up` for a tensor that the block writes."""
    stored, view = _in_frame(target, shape, frame)
    result = steps.scratch(stored, target.dtype) if view else target.reshape(*stored)
    yield result
    if view:
        moves.copy_strided(steps, stored, Strided(result, result.strides), view)


def unbroadcast(steps: Steps, source: Tensor, target: Tensor) -> None:
    """Sum over the axes along which `target`, which is lined up with `source`, would repeat."""
    if is_same(source.size, target.size):
        moves.copy(steps, source, target)
    else:
        sum_to(steps, source, target, target.shape)


def _in_frame(tensor: Tensor, shape: Shape, frame: Tensor) -> tuple[Shape, Strided | None]:
    """`shape` in the frame's stored order; and how to walk the tensor in that order, unless it is stored so."""
    order = sorted(range(frame.ndim), key=frame.stored_axis)
    stored = tuple(shape[axis] for axis in order)
    if not (tensor.channels_last or frame.channels_last):
        return stored, None
    # Where the sizes differ in number, some symbolic ones have been found to be 1.
    axes = [axis for axis, size in enumerate(tensor.shape) if not is_same(size, 1)]
    wide = [axis for axis, size in enumerate(shape) if not is_same(size, 1)]
    if len(axes) != len(wide):
        axes, wide = ([axis for axis, size in enumerate(each) if size != 1] for each in (tensor.shape, shape))
    own = dict(zip(wide, axes, strict=True))
    positions = [tensor.stored_axis(own[axis]) for axis in order if axis in own]
    strides = [tensor.strides[own[axis]] if axis in own else 0 for axis in order]
    return stored, None if positions == sorted(positions) else Strided(tensor, strides)


class Pairwise(Broadcast):
    """A function of two tensors that an operator's arguments line up."""

    def broadcast(self, steps: Steps, A: Tensor, B: Tensor, C: Tensor, rule: Broadcasting) -> None:
        a, b, _ = rule.shapes(A, B)
        self.run(steps, lined_up(steps, A, a, C), lined_up(steps, B, b, C), C)

    def summed(self, steps: Steps, A: Tensor, B: Tensor, target: Tensor) -> None:
        """Unbroadcast the results, which are like A. B and `target` are lined up with A."""
        if is_same(target.size, A.size):
            self.run(steps, A.stored, B, target)
        else:
            results = steps.scratch(A.stored.shape, target.dtype)
            self.run(steps, A.stored, B, results)
            unbroadcast(steps, results, target)
