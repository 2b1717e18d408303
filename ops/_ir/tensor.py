"""Tensors as an operator's lowering sees them: places in buffers that have no address yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._schema import Shape, Spec, greatest, hint_of, is_same, is_static, is_zero, least, stored_shape

View: TypeAlias = tuple[tuple[int, int], ...]
"""Where the elements lie, in their stored order: a size and a stride for each loop of a nest, the outermost first."""


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that a plan will place."""

    nbytes: int
    constant: bool = False  # the net never writes them, so what is computed from them can be kept between runs
    may_be_constant: bool = False  # as in TensorType
    view: View | None = None  # of an input that the nodes so far take to be dense, though it isn't
    outer_axis: int = 0  # of an output, if its lowering has chosen one


class Tensor(Spec):
    """A dense piece of a buffer. A kernel gets it in the order in which it is stored."""

    __slots__ = ("buffer", "channels_last", "offset", "wanted")

    def __init__(
        self, spec: Spec, buffer: Buffer, offset: int = 0, channels_last: bool = False, wanted: bool = True
    ) -> None:
        self.shape, self.dtype, self.value, self.label = spec.shape, spec.dtype, spec.value, spec.label
        self.buffer = buffer
        self.offset = offset  # in bytes
        self.channels_last = channels_last  # declared (N, C, ...), but stored (N, ..., C)
        self.wanted = wanted  # False for an output that nobody reads. It may still be written.

    @property
    def stored(self) -> Tensor:
        """The same memory, with the axes in the order in which they are stored."""
        return self._view(stored_shape(self.shape)) if self.channels_last else self

    @property
    def strides(self) -> Shape:
        """The distance in elements between neighbours along each declared axis."""
        shape = self.stored.shape
        dense = dense_strides(shape)
        return tuple(dense[self.stored_axis(axis)] for axis in range(len(shape)))

    @property
    def bits(self) -> Tensor:
        """The items as unsigned integers, so that a kernel that only moves them is compiled once for each size."""
        return self.view(f"u{self.dtype.itemsize}")

    def stored_axis(self, axis: int) -> int:
        """Where a declared axis lies in `stored`."""
        if not self.channels_last or axis == 0:
            return axis
        return self.ndim - 1 if axis == 1 else axis - 1

    def reshape(self, *shape: int) -> Tensor:
        """The stored elements under another shape. One size may be -1."""
        if any(is_same(size, -1) for size in shape):
            rest = -math.prod(shape)
            shape = tuple((0 if is_zero(rest) else self.size // rest) if is_same(size, -1) else size for size in shape)
        if hint_of(math.prod(shape)) != hint_of(self.size):
            raise ValueError(f"can't view {self} as {shape}")
        return self._view(shape)

    def view(self, dtype: DTypeLike) -> Tensor:
        """The same bytes as another type: with the same shape if the item size is the same, and flat otherwise."""
        size = np.dtype(dtype).itemsize
        if size == self.dtype.itemsize:
            return Tensor(Spec(self.shape, dtype, label=self.label), self.buffer, self.offset, self.channels_last)
        return Tensor(Spec((self.nbytes // size,), dtype, label=self.label), self.buffer, self.offset)

    def __getitem__(self, rows: int | slice) -> Tensor:
        """One row or a run of rows, along the first stored axis."""
        count, *rest = self.stored.shape
        row_bytes = math.prod(rest) * self.dtype.itemsize
        if not isinstance(rows, slice):
            row = rows if not is_static(rows, count) and rows >= 0 else range(count)[rows]
            return self._view(tuple(rest), row * row_bytes)
        if rows.step not in (None, 1):
            raise ValueError(f"rows of {self} must be adjacent")
        first, end = (_within(count, *each) for each in ((rows.start, 0), (rows.stop, count)))
        return self._view((greatest(end - first, 0), *rest), first * row_bytes)

    def part(self, start: int, *shape: int) -> Tensor:
        """The stored elements from `start` on, under this shape. The caller vouches that they exist."""
        return self._view(shape, start * self.dtype.itemsize)

    def _view(self, shape: Shape, skip: int = 0) -> Tensor:
        return Tensor(Spec(shape, self.dtype, label=self.label), self.buffer, self.offset + skip, False, self.wanted)


class Strided(NamedTuple):
    """Elements of a tensor: those at `start` plus multiples of `strides`. A stride may be 0 or negative."""

    tensor: Tensor
    strides: Sequence[int]
    start: int = 0


def dense_strides(shape: Sequence[int], unit: int = 1) -> list[int]:
    """The strides of a tensor with no gaps, whose innermost is `unit`."""
    return [unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _within(count: int, position: int | None, default: int) -> int:
    """A bound of a slice, as Python takes it."""
    if position is None:
        return default
    bound: int = greatest(position + count, 0) if position < 0 else least(position, count)
    return bound
