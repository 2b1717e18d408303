"""What a shape rule knows of a tensor, and the groups of element types that operators take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from netbrew.ops._schema.errors import ShapeError
from netbrew.ops._schema.symbolic import as_size, hint_of, is_static
from netbrew.proto import MappedArray, plain_array
from netbrew.proto.limits import MAX_RANK
from netbrew.proto.quantized import quantization_of

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Types: TypeAlias = tuple[DType, ...]

STRING: DType = np.dtype(object)  # an array of bytes objects
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)  # NumPy gives it the kind "V", so ask `is_float` or `kind_of`
OPAQUE: DType = np.dtype("V1")  # a blob that isn't a tensor, such as a mutex or a database reader


def dtypes(names: str) -> Types:
    """A group of element types, as in `dtypes("float32 int32")`."""
    return tuple(np.dtype(name) for name in names.split())


FLOATS = dtypes("float32 float64")
INDICES = dtypes("int32 int64")
NUMBERS = FLOATS + INDICES
BOOLS = dtypes("bool")
PLAIN = NUMBERS + BOOLS + dtypes("float16 bfloat16 int8 uint8 int16 uint16")
# For operators that only move or compare items. Their kernels see strings as int64 codes.
ANY = (*PLAIN, STRING)
# These two stand for quantized types of any scale and zero point. Kernels see the raw integers.
QUANTIZED: Types = (np.dtype([("quantized", np.uint8)]),)
QUANTIZED_INT32: Types = (np.dtype([("quantized", np.int32)]),)
TENSORS = ANY + QUANTIZED + QUANTIZED_INT32  # all that a blob's tensor can be


class ValuesNeeded(Exception):
    """A shape depends on data. The runtime answers by running the operator once its inputs exist."""


class Spec:
    """A tensor's shape and element type. Its sizes may be symbolic.

    Small tensors that describe shapes also carry their `value`. If some of that is symbolic, it is an array of objects.
    """

    __slots__ = ("dtype", "label", "shape", "value")

    def __init__(
        self, shape: Iterable[int], dtype: DTypeLike = np.float32, value: Array | None = None, label: str = ""
    ) -> None:
        self.shape: Shape = tuple(map(as_size, shape))
        self.dtype: DType = np.dtype(dtype)
        self.value = value
        self.label = label

    @staticmethod
    def of(value: Array) -> Spec:
        """The spec of a tensor whose contents are known without running anything."""
        return Spec(value.shape, value.dtype, value)

    @staticmethod
    def of_sizes(sizes: Any, dtype: DTypeLike = np.int64) -> Spec:
        """The spec of an integer tensor that holds these sizes: one, a list, or an array."""
        held = np.array(sizes, object)
        if is_static(*held.flat):
            return Spec.of(np.array(held.tolist(), np.int64).astype(dtype).reshape(held.shape))
        most = 2 ** (8 * np.dtype(dtype).itemsize - 1) - 1
        if not all(-most <= size <= most for size in held.flat):  # they would wrap around
            return Spec.of_sizes(np.array([int(size) for size in held.flat], object).reshape(held.shape), dtype)
        return Spec(held.shape, dtype, held)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def values(self) -> Array:
        """The contents, for a rule whose result depends on them."""
        held = self.sizes()
        return held.astype(self.dtype) if held.dtype != self.dtype else held

    def sizes(self) -> Array:
        """`values`, but any symbolic ones stay so."""
        if self.value is None:
            raise ValuesNeeded(f"the shape depends on the values of {self}")
        return self.value

    def like(self, shape: Iterable[int] | None = None, dtype: DTypeLike | None = None) -> Spec:
        """A spec for an output, with this one's shape and type unless they are given."""
        return Spec(self.shape if shape is None else shape, self.dtype if dtype is None else dtype)

    def axis(self, axis: int, name: str = "axis") -> int:
        """`axis` counted from the front, if the tensor has it."""
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"{name}={axis} is out of range for {self}")
        return axis % self.ndim

    def fold(self, axis: int) -> tuple[int, int]:
        """The tensor as a matrix: the sizes before `axis`, and from it on."""
        return math.prod(self.shape[:axis]), math.prod(self.shape[axis:])

    def require_rank(self, least: int, most: int | None = None) -> None:
        """Refuse a rank outside `least..most`; with no `most`, any higher rank passes."""
        if self.ndim < least or (most is not None and self.ndim > most):
            wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
            raise ShapeError(f"{self} must have rank {wanted}")

    def require_shape(self, shape: Iterable[int], reason: str = "") -> None:
        """Refuse any other shape. `reason` ends the sentence, as in "to match X"."""
        if self.shape != (wanted := tuple(shape)):
            raise ShapeError(f"{self} must have shape {wanted} {reason}".rstrip())

    def require_size(self, size: int, reason: str = "") -> None:
        """Refuse any other number of elements."""
        if self.size != size:
            raise ShapeError(f"{self} must have {size} element{'s' * (hint_of(size) != 1)} {reason}".rstrip())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.shape == other.shape and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __str__(self) -> str:
        return f"{self.label} {self.shape if self.ndim <= MAX_RANK else f'({self.ndim:,} axes)'}".lstrip()

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {type_name(self.dtype)})"


def same_shape(first: Spec, *others: Spec) -> Spec:
    """The spec that all the given tensors must share."""
    for other in others:
        if other.shape != first.shape:
            raise ShapeError(f"{first} and {other} must have the same shape")
    return first.like()


def spec_of(value: object) -> Spec:
    """The spec of a blob's contents, value included."""
    return Spec.of(value) if isinstance(value, np.ndarray) else Spec((), OPAQUE)


def is_among(dtype: DType, types: Types) -> bool:
    """`dtype in types`, for groups that may have QUANTIZED or QUANTIZED_INT32."""
    if dtype.names is None:
        return dtype in types
    return quantization_of(dtype) is not None and np.dtype([("quantized", dtype[0])]) in types


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind of element, but "f" for bfloat16 too."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def is_float(dtype: DType) -> bool:
    """Whether it is a floating-point type of any width."""
    return kind_of(dtype) == "f"


def type_name(dtype: DType) -> str:
    """How messages name an element type."""
    if dtype.names and quantization_of(dtype):
        return f"quantized {dtype[0]} ({dtype.names[0]})"
    if dtype.names == ("quantized",):
        return f"quantized {dtype[0]}"
    return "string" if dtype == STRING else "not a tensor" if dtype == OPAQUE else dtype.name


def as_tensor(value: Any) -> Array:
    """An array in the machine's byte order, with any strings as bytes objects."""
    if type(value) is MappedArray and value.pages:  # on its way to the blob that takes it over
        return value
    array = plain_array(value)
    if array.dtype.kind not in "OSUT":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in items):
        raise TypeError("an array of objects must hold strings only")
    return np.array(items, STRING).reshape(array.shape)
