"""Fills with one value."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import Strided, moves
from netbrew.ops._library.fill.extent import Extent, element_type, elements
from netbrew.ops._library.shape.known import carrying
from netbrew.ops.kit import (
    ANY,
    STRING,
    Array,
    DType,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    is_float,
    no_gradient,
    operator,
    require_fit,
    type_name,
)


def typed_scalar(value: float | bytes | None, dtype: int | DType | None) -> Array:
    """The argument `value` in the type that `dtype` names, or else in its own. It is zero by default."""
    if dtype is None:
        dtype = STRING if isinstance(value, bytes) else np.dtype(np.int64 if isinstance(value, int) else np.float32)
    kind = element_type(dtype) if isinstance(dtype, int) else dtype
    if value is None:
        value = b"" if kind == STRING else 0
    return elements([value], kind, "value").reshape(())


def fill_value(X: Spec | Array | None, value: float | bytes | None, dtype: int | None, dtype_from_input: bool) -> Array:
    if not dtype_from_input:
        return typed_scalar(value, dtype)
    if X is None or dtype is not None:
        raise OperatorError("dtype_from_input needs an input, and no dtype")
    return typed_scalar(value, X.dtype if is_float(X.dtype) else np.dtype(np.float32))


@operator(
    types={"X": ANY, "V": ANY},
    inplace={"Y": "X"},
    any_layout=True,
    gradient=no_gradient,
    samples=[
        Sample(shape=[3, 19], value=1.5),
        Sample(shape=[2], value=7),
        Sample(shape=[2], value="ale"),
        Sample((2, 3, 2, 2), value=2.0, dtype_from_input=1),
        Sample((0, 3), extra_shape=[2], dtype=5, value=1),
        Sample(np.array([2, 17]), np.array([5], np.int32), input_as_shape=1),
        Refused(shape=[2], value=300, dtype=6, says="doesn't fit uint8"),
        Refused(shape=[-1], says="negative"),
    ],
)
def ConstantFill(
    X: Spec | None = None,
    V: Spec | None = None,
    *,
    extent: Extent,
    value: int | float | bytes | None = None,
    dtype: int | None = None,
    dtype_from_input: bool = False,
) -> Spec:
    """A tensor with `value`, or the one element of V, throughout. Without `dtype`, an int value gives int64.

    The shape is `shape`, or that of X (its values, with `input_as_shape`) followed by `extra_shape`. With
    `dtype_from_input` the type is that of X if X holds floats, and float32 if not.
    """
    shape = extent.of(X)
    if V is not None:
        V.require_size(1)
        if dtype is not None and element_type(dtype) != V.dtype:
            raise ShapeError(f"{V} is {type_name(V.dtype)}, but dtype asks for {type_name(element_type(dtype))}")
        return V.like(shape)
    constant = fill_value(X, value, dtype, dtype_from_input)
    Y = Spec(shape, constant.dtype)
    if constant.dtype == STRING:  # only a spec's value can bring new strings in
        require_fit(Y.nbytes, Y)
        return Spec.of(np.broadcast_to(constant, shape))
    return carrying(Y, lambda: np.full(shape, constant))


@ConstantFill.lowering
def _(
    steps: Steps,
    X: Tensor | None,
    V: Tensor | None,
    Y: Tensor,
    value: float | bytes | None,
    dtype: int | None,
    dtype_from_input: bool,
) -> None:
    if V is not None:
        moves.copy_strided(steps, [Y.size], Strided(V, [0]), Strided(Y, [1]))
    elif Y.value is not None:
        moves.copy(steps, Y.value, Y)
    else:
        moves.fill(steps, Y, fill_value(X, value, dtype, dtype_from_input))


@ConstantFill.in_numpy
def _(
    X: Array | None, V: Array | None, extent: Extent, value: float | bytes, dtype: int | None, dtype_from_input: bool
) -> Array:
    shape = extent.of(None if X is None else Spec.of(X))
    return np.full(shape, fill_value(X, value, dtype, dtype_from_input) if V is None else V.reshape(()))


@operator(
    types=ANY,
    inplace={"Y": "X"},
    gradient=no_gradient,
    samples=[
        Sample(shape=[3, 19], value=1.5),
        Sample(shape=[7, 2], value=3),
        Sample((3, 3, 3), value=1, dtype=6),
        Sample(shape=[0, 2]),
        Refused(shape=[2, 2, 3], says="equal"),
    ],
)
def DiagonalFill(
    X: Spec | None = None, *, extent: Extent, value: int | float | None = None, dtype: int | None = None
) -> Spec:
    """Zeros, with `value` on the diagonal. In a tall matrix the diagonal starts again after a row of zeros.

    The shape and the type are found as in ConstantFill.
    """
    Y = Spec(extent.of(X), typed_scalar(value, dtype).dtype)
    if Y.ndim < 2 or (Y.ndim > 2 and len(set(Y.shape)) > 1):
        raise ShapeError(f"the shape {Y.shape} must have two sizes, or more that are all equal")
    return Y


@DiagonalFill.lowering
def _(steps: Steps, Y: Tensor, value: float | None) -> None:
    constant = steps.scratch((), Y.dtype)
    moves.fill(steps, constant, typed_scalar(value, Y.dtype))
    moves.fill(steps, Y, 0)
    step = sum(Y.strides)
    count = -(-Y.size // step) if Y.ndim == 2 else Y.shape[0]
    moves.copy_strided(steps, [count], Strided(constant, [0]), Strided(Y, [step]))


@DiagonalFill.in_numpy
def _(X: Array | None, extent: Extent, value: float | None, dtype: int | None) -> Array:
    constant = typed_scalar(value, dtype)
    Y = np.zeros(extent.of(None if X is None else Spec.of(X)), constant.dtype)
    np.fill_diagonal(Y, constant, wrap=True)
    return Y
