"""What is known of a tensor while a model is imported."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._sizes import Dim
from netbrew.ops.kit import BFLOAT16, PLAIN, Array, DType
from netbrew.proto import caffe2_pb2

INT64: DType = np.dtype(np.int64)
ELEMENT_TYPES = tuple(dtype for dtype in PLAIN if dtype != BFLOAT16)  # that an imported value may have
FLOAT: DType = np.dtype(np.float32)

Dims: TypeAlias = tuple[Dim, ...]


class Step(NamedTuple):
    """An operator of the predict net. Its blobs have no final names yet."""

    op_def: caffe2_pb2.OperatorDef
    inputs: list[Value]
    outputs: list[Value]
    nets: Mapping[str, list[Step]] = {}  # the nested ones, by argument


@dataclass(eq=False, repr=False)
class Value:
    """A constant, an input, or an operator's output."""

    name: str  # a hint; clashes are settled when the nets are written
    dtype: DType
    dims: tuple[Dim | None, ...] | None = None  # a rule leaves as None what ONNX's inference is to fill in
    array: Array | None = None  # of a constant
    items: Array | None = None  # of the result of shape arithmetic: its Dims, as objects
    readers: int = 0  # how many ONNX nodes read the contents
    is_stored: bool = False  # it is one of the file's tensors, perhaps rearranged
    is_folded: bool = False  # the importer worked it out from other constants
    is_weight: bool = False  # fine-tuning may change it
    is_inlined: bool = False  # its contents are built in elsewhere, so feeding it would change only some uses
    is_overridable: bool = False  # it is an initializer that the graph lists as an input too
    is_numbered: bool = False  # the exporter made its name up, so the importer may choose its name and its layout
    is_variable: bool = False  # a loop writes it again in each iteration
    transposes: Value | None = None  # of a stored matrix that was transposed: the original
    wide: Value | None = None  # of a float16 value: the float32 one that rules read in its place
    step: Step | None = None  # that makes it

    def made_by(self, *types: str) -> Step | None:
        """Its step, if that is of one of these types and no other node needs the value. A rule may then absorb it."""
        return self.step if self.step and self.step.op_def.type in types and self.readers <= 1 else None

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise Refusal(f'the rank of "{self.name}" is unknown; give the shapes of the inputs')
        return tuple(dim for dim in self.dims if dim is not None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        known = tuple(dim for dim in self.dims or () if isinstance(dim, int))
        return known if self.dims is not None and len(known) == len(self.dims) else None

    @property
    def scalar(self) -> float | None:
        """The one number of a constant that is no weight."""
        return self.array.item() if self.array is not None and self.array.size == 1 and not self.is_weight else None

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.ndim <= axis < self.ndim:
            raise Refusal(f'"{self.name}" has rank {self.ndim}, and so no axis {axis}')
        return axis % self.ndim

    def size(self, axis: int) -> int:
        """The length of an axis as a number. The node is refused if that isn't known."""
        if not isinstance(size := self.shape[self.axis(axis)], int):
            raise Refusal(f'needs the size of "{self.name}" along axis {axis}; give the shapes of the inputs')
        return size

    def tolist(self) -> list[Any]:
        """The elements of an input that Caffe2's operator takes as an argument."""
        if self.array is None:
            raise Refusal(f'"{self.name}" must be a constant')
        return list(self.array.ravel().tolist())

    def item(self) -> Any:
        """The one element of an input that Caffe2's operator takes as an argument."""
        if len(elements := self.tolist()) != 1:
            raise Refusal(f'"{self.name}" must have one element, not {len(elements)}')
        return elements[0]


def constant(array: Any, dtype: DType | None = None, name: str = "constant") -> Value:
    data = np.asarray(array, dtype)
    return Value(name, data.dtype, data.shape, data)


def zeros(shape: tuple[int, ...], like: Value) -> Value:
    return constant(np.zeros(shape, like.dtype), name="zeros")
