"""The ONNX graph while it is built. Values get their names only when it is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx

from netbrew.net.onnx._sizes import Dim
from netbrew.net.onnx._types import element_code
from netbrew.ops import ShapeError
from netbrew.ops.kit import Array, DType
from netbrew.proto import quantization_of

if TYPE_CHECKING:
    from netbrew.net.onnx._export.builder import Builder

Dims: TypeAlias = tuple[Dim | None, ...]  # a size is None only while the rule that makes the value runs
Integer: TypeAlias = "int | Value"  # a number, or an int64 scalar that the model works out


def _operation(type: str, reflected: bool = False, neutral: int | None = None) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        if isinstance(other, int | float) and other == neutral:
            return self
        return self.builder.emit(type, [other, self] if reflected else [self, other])[0]

    return apply


@dataclass(eq=False, repr=False)
class Value:
    """A tensor. Python's operators emit nodes, and `/` rounds integers towards zero, as ONNX's Div does."""

    builder: Builder
    dtype: DType
    shape: Dims | None  # None only where the branches of an If give different ranks
    array: Array | None = None  # the contents of a constant
    blob: str = ""  # the first blob that held it
    items: Array | None = None  # of the result of shape arithmetic: its Dims, as objects
    measures: Dim | None = None  # for an Integer: the axis that it is the length of
    transposes: tuple[Value, tuple[int, ...]] | None = None  # what it is a transpose of, and by which permutation
    likely_rank: int = 0  # for declaring an output that has no shape

    __add__ = __radd__ = _operation("Add", neutral=0)
    __mul__ = __rmul__ = _operation("Mul", neutral=1)
    __sub__, __rsub__ = _operation("Sub", neutral=0), _operation("Sub", reflected=True)
    __truediv__, __rtruediv__ = _operation("Div", neutral=1), _operation("Div", reflected=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__  # for sizes, which aren't negative
    __lt__, __le__, __gt__, __ge__ = map(_operation, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__ = _operation("And"), _operation("Or")
    __array_ufunc__ = None  # so NumPy's numbers leave arithmetic to these

    def __neg__(self) -> Value:
        return self.builder.Neg(self)

    @property
    def dims(self) -> Dims:
        if self.shape is None:
            raise ShapeError(f'the rank of "{self.blob}" depends on which branch of an If runs')
        return self.shape

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def sizes(self) -> list[Any]:
        """An Integer for each axis."""
        return [self.size(axis) for axis in range(self.ndim)]

    def size(self, axis: int) -> Any:
        axis = self.axis(axis)
        if isinstance(dim := self.dims[axis], int):
            return dim
        size = self.builder.Squeeze(self.builder.Shape(self, start=axis, end=axis + 1), [0])
        size.measures = dim
        return size

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f'"{self.blob}" has rank {self.ndim}, and so no axis {axis}')
        return axis % self.ndim

    def require_rank(self, least: int, most: int | None = None) -> None:
        if not least <= self.ndim <= (most or least):
            wanted = f"{least} to {most}" if most else least
            raise ShapeError(f'"{self.blob}" has rank {self.ndim}, but must have {wanted}')

    @property
    def storage(self) -> DType:
        """The type that ONNX sees. The scale and zero point of a quantized tensor go into the nodes that read it."""
        return quantization.storage if (quantization := quantization_of(self.dtype)) else self.dtype

    def type_proto(self, shape: Sequence[int | str | None] | None) -> onnx.TypeProto:
        """Its type, given its shape in ONNX's terms."""
        return onnx.helper.make_tensor_type_proto(element_code(self.storage), shape)


@dataclass(eq=False)
class Node:
    type: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Graph:
    """The model's graph, a branch or the body of a loop. An inner one reads the values around it."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
