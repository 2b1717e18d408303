"""What the fills share: where the output's shape comes from, and how arguments become its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netbrew.ops._library.shape.known import integers_of
from netbrew.ops.kit import STRING, Array, DType, OperatorError, Shape, ShapeError, Spec, type_name
from netbrew.proto.tensors import DTYPES


@dataclass(frozen=True)
class Extent:
    """Either `shape`, or the input's shape (its values, with `input_as_shape`) followed by `extra_shape`."""

    shape: tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False

    def of(self, X: Spec | None) -> Shape:
        if X is None:
            if self.extra_shape or self.input_as_shape:
                raise OperatorError(f"{'extra_shape' if self.extra_shape else 'input_as_shape'} needs an input")
            shape = self.shape
        elif self.shape:
            raise OperatorError(f"takes its shape from the argument shape or from {X}, not from both")
        else:
            shape = (*(integers_of(X) if self.input_as_shape else X.shape), *self.extra_shape)
        if any(size < 0 for size in shape):
            raise ShapeError(f"the shape {shape} has a negative size")
        return shape


def element_type(dtype: int) -> DType:
    if dtype not in DTYPES:
        raise OperatorError(f"dtype={dtype} isn't an element type", "Use a member of core.DataType, such as FLOAT.")
    return DTYPES[dtype]


def elements(values: Sequence[float | bytes] | Array, dtype: DType, argument: str) -> Array:
    """An argument's values in this type. Floats may round; anything else must fit exactly."""
    strings = len(values) > 0 and isinstance(values[0], bytes)
    if len(values) > 0 and strings != (dtype == STRING):
        raise OperatorError(f"{argument} must be {'numeric' if strings else 'text'}, as dtype is {type_name(dtype)}")
    given = np.asarray(values, STRING if strings else None)
    with np.errstate(all="ignore"):
        converted = given.astype(dtype, copy=False)
    if dtype.kind in "iu" and (lost := given[converted != given]).size:
        raise OperatorError(f"{argument} holds {lost[0]}, which doesn't fit {dtype}")
    return converted
