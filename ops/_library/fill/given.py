"""Fills with the values of an argument. Saved init nets hold their weights in these."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._ir import moves
from netbrew.ops._library.fill.extent import Extent, element_type, elements
from netbrew.ops._library.shape.known import carrying
from netbrew.ops.kit import (
    ANY,
    STRING,
    Array,
    DType,
    FloatArray,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import TensorProto

Values: TypeAlias = tuple[int, ...] | tuple[bytes, ...] | FloatArray

GIVEN_FILLS = {"float32": "GivenTensorFill"}  # by the name of the element type; `_typed` adds the others
_given_fill = partial(operator, types=ANY, inplace={"Y": "X"}, gradient=no_gradient)


def _holding(values: Values, dtype: DType, extent: Extent, X: Spec | None) -> Spec:
    flat, Y = elements(values, dtype, "values"), Spec(extent.of(X), dtype)
    if flat.size != Y.size:
        raise ShapeError(f"the shape {Y.shape} needs {Y.size} values, but there are {flat.size}")
    # Only a spec's value can bring new strings in.
    return Spec.of(flat.reshape(Y.shape)) if dtype == STRING else carrying(Y, lambda: flat)


def _write(steps: Steps, Y: Tensor, values: Values) -> None:
    moves.copy(steps, np.asarray(values, Y.dtype) if Y.value is None else Y.value, Y)


def _in_numpy(X: Array | None, extent: Extent, values: Values, dtype: DTypeLike) -> Array:
    return np.array(values, dtype).reshape(extent.of(None if X is None else Spec.of(X)))


@_given_fill(
    lower=_write,
    reference=lambda X, extent, values, dtype: _in_numpy(X, extent, values, element_type(dtype)),
    samples=[
        Sample(shape=[2, 2], values=[0.5, 1, 2, np.inf]),
        Sample((2,), extra_shape=[1], values=[2**60 + 1, -1], dtype=10),
        Sample(shape=[0, 3], values=[]),
        Refused(shape=[3], values=[1.0], says="needs 3 values"),
        Refused(shape=[1], values=["ale"], says="numeric"),
    ],
)
def GivenTensorFill(X: Spec | None = None, *, extent: Extent, values: Values, dtype: int = 1) -> Spec:
    """A tensor that holds `values`, as float32 unless `dtype` says otherwise. The shape is found as in ConstantFill."""
    return _holding(values, element_type(dtype), extent, X)


def _typed(word: str, dtype: DType, example: Sequence[object]) -> None:
    GIVEN_FILLS[dtype.name] = f"GivenTensor{word}Fill"

    @_given_fill(
        GIVEN_FILLS[dtype.name],
        f"GivenTensorFill for {'strings' if dtype == STRING else dtype}.",
        lower=_write,
        reference=lambda X, extent, values: _in_numpy(X, extent, values, dtype),
        samples=[Sample(shape=[1, len(example)], values=example)],
        ignores="dtype",
    )
    def _(X: Spec | None = None, *, extent: Extent, values: Values) -> Spec:
        return _holding(values, dtype, extent, X)


_typed("Int", np.dtype(np.int32), [3, -(2**31)])
_typed("Int16", np.dtype(np.int16), [3, -(2**15)])
_typed("Int64", np.dtype(np.int64), range(2**60, 2**60 + 70))
_typed("Double", np.dtype(np.float64), [0.5, -3.0])
_typed("Bool", np.dtype(np.bool_), [1, 0, 2])
_typed("String", STRING, ["ale", "", "ale"])


def _bytes(values: tuple[bytes, ...]) -> Array:
    return np.frombuffer(b"".join(values), np.uint8)


@_given_fill(
    lower=lambda steps, Y, values: _write(steps, Y, _bytes(values)),
    reference=lambda X, extent, values: _in_numpy(X, extent, _bytes(values), np.uint8),
    samples=[Sample(shape=[2, 2], values=[b"\x00\xffab"]), Refused(shape=[2], values=[b"a"], says="needs 2 values")],
    ignores="dtype",
)
def GivenTensorByteStringToUInt8Fill(X: Spec | None = None, *, extent: Extent, values: tuple[bytes, ...]) -> Spec:
    """GivenTensorFill for uint8, with the bytes of one string as its values."""
    return _holding(_bytes(values), np.dtype(np.uint8), extent, X)


def _packed(values: tuple[bytes, ...], dtype: int) -> Array:
    data, found = _bytes(values), element_type(dtype)
    if found == STRING:
        raise OperatorError("dtype must be a type of number, not STRING")
    if data.size % found.itemsize:
        raise ShapeError(f"{data.size} bytes are not a whole number of {found} values")
    return data != 0 if found == np.bool_ else data.view(found)


@_given_fill(
    lower=lambda steps, Y, values, dtype: _write(steps, Y, _packed(values, dtype)),
    reference=lambda X, extent, values, dtype: _in_numpy(X, extent, _packed(values, dtype), element_type(dtype)),
    samples=[
        Sample(shape=[2, 1], values=[b"\x80\x3f\x20\xc0"], dtype=TensorProto.BFLOAT16),
        Sample(shape=[3], values=[b"\x80\x00\x7f"], dtype=TensorProto.INT8),
        Refused(shape=[1], values=[b"abc"], says="whole number"),
        Refused(shape=[1], values=[b"a"], dtype=TensorProto.STRING, says="not STRING"),
    ],
)
def GivenTensorBytesFill(X: Spec | None = None, *, extent: Extent, values: tuple[bytes, ...], dtype: int = 1) -> Spec:
    """GivenTensorFill with the elements' little-endian bytes as its values, in one string. Caffe2 lacks it."""
    return _holding(_packed(values, dtype), element_type(dtype), extent, X)
