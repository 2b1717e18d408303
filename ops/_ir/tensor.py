"""Tensors as an operator's lowering sees them: places in buffers that have no address yet."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._schema.symbolic import greatest
from netbrew.ops._schema.spec import Array, Shape, Spec


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that a plan will place."""

    nbytes: int
    steady: bool = False  # the net never writes them, so what is derived from them can be kept between runs
    wanted: bool = True  # somebody will read them
    sometimes_steady: bool = False  # it depends on earlier runs whether they are, so no bit of a result may

    def __post_init__(self) -> None:
        self.nbytes = greatest(self.nbytes)


class Tensor(Spec):
    """A dense piece of a buffer. A kernel gets it in the order in which it is stored."""

    __slots__ = ("buffer", "channels_last", "offset")

    def __init__(self, spec: Spec, buffer: Buffer, offset: int = 0, channels_last: bool = False) -> None:
        self.shape, self.dtype, self.value, self.label = spec.shape, spec.dtype, spec.value, spec.label
        self.buffer = buffer
        self.offset = offset  # in bytes
        self.channels_last = channels_last  # declared (N, C, ...), but stored (N, ..., C)

    @property
    def wanted(self) -> bool:
        """False for an output that nobody reads. It may still be written."""
        return self.buffer.wanted

    @property
    def steady(self) -> bool:
        return self.buffer.steady

    @property
    def stored(self) -> Tensor:
        """The same memory, with the axes in the order in which they are stored."""
        return self._view(stored_shape(self.shape)) if self.channels_last else self

    @property
    def strides(self) -> Shape:
        """The distance in elements between neighbours along each declared axis."""
        shape = self.stored.shape
        dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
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
        if -1 in shape:
            rest = -math.prod(shape)
            shape = tuple((self.size // rest if rest else 0) if size == -1 else size for size in shape)
        if math.prod(shape) != self.size:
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
            return self._view(tuple(rest), range(count)[rows] * row_bytes)
        chosen = range(count)[rows]
        if chosen.step != 1:
            raise ValueError(f"rows of {self} must be adjacent")
        return self._view((len(chosen), *rest), chosen.start * row_bytes)

    def _view(self, shape: Shape, skip: int = 0) -> Tensor:
        return Tensor(Spec(shape, self.dtype, label=self.label), self.buffer, self.offset + skip)


def stored_shape(shape: Shape) -> Shape:
    """The shape in which a channels-last tensor is stored."""
    return (shape[0], *shape[2:], shape[1])


def declared_view(stored: Array) -> Array:
    """A channels-last array, seen with its channels second."""
    return np.moveaxis(stored, -1, 1)


def layout_matters(shape: Shape) -> bool:
    """Whether channels-last puts the elements in another order."""
    return len(shape) > 2 and shape[0] > 0 and shape[1] > 1 and math.prod(shape[2:]) > 1
