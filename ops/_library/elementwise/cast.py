"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from netbrew.ops._cpu import Lanewise
from netbrew.ops._ir import moves
from netbrew.ops._library.shape.known import carrying
from netbrew.ops.kit import (
    BFLOAT16,
    PLAIN,
    STRING,
    Array,
    Backward,
    DType,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    dtypes,
    generic,
    integers,
    is_float,
    kernel,
    operator,
    same_shape,
    uniform,
)
from netbrew.ops.vector.simd import (
    LANES,
    convert,
    from_bfloat16,
    from_half,
    load,
    maximum,
    minimum,
    store,
    to_bfloat16,
    to_half,
)
from netbrew.proto.caffe2_pb2 import TensorProto
from netbrew.proto.tensors import DTYPES

_LARGEST_HALF = float(np.finfo(np.float16).max)
_NAMED = {key: dtype for number, dtype in DTYPES.items() for key in (number, TensorProto.DataType.Name(number))}

_FROM_HALF = Lanewise("HalfToFloat", lambda bits: from_half(bits))
_TO_HALF = Lanewise("FloatToHalf", lambda x, most: to_half(minimum(maximum(convert(x, np.float32), -most), most)), 1)
_FROM_BFLOAT16 = Lanewise("BFloat16ToFloat", lambda bits: from_bfloat16(bits))
_TO_BFLOAT16 = Lanewise("FloatToBFloat16", lambda x: to_bfloat16(convert(x, np.float32)))


@generic
def _on_the_way(x: Any, Y: Any) -> Any:
    """Floats reach the narrow integers through int32, so that they wrap around as they do in C."""
    narrows = isinstance(x.dtype, types.Float) and isinstance(Y.dtype, types.Integer) and Y.dtype.bitwidth < 32
    return (lambda x, Y: convert(x, np.int32)) if narrows else lambda x, Y: x


@kernel(split="Y", rowwise="X -> Y")
def _cast(X: Flat, Y: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(Y, i, _on_the_way(load(X, i, stop - i), Y), stop - i)


def cast(steps: Steps, X: Tensor, Y: Tensor) -> None:
    if X.dtype == Y.dtype:
        moves.copy(steps, X, Y)
    elif X.dtype in (np.float16, BFLOAT16):
        wide = Y if Y.dtype == np.float32 else steps.scratch((Y.size,), np.float32)
        (_FROM_BFLOAT16 if X.dtype == BFLOAT16 else _FROM_HALF).run(steps, [X], wide)
        cast(steps, wide, Y)
    elif Y.dtype == np.float16:
        _TO_HALF.run(steps, [X], Y, np.inf)
    elif Y.dtype == BFLOAT16:
        _TO_BFLOAT16.run(steps, [X], Y)
    else:
        steps.run(_cast, X, Y)


def named_dtype(name: int | str, argument: str = "to") -> DType:
    dtype = _NAMED.get(name.upper() if isinstance(name, str) else name)
    if dtype is None:
        raise OperatorError(f"{argument} must be a DataType, such as FLOAT or INT32, not {name!r}")
    return dtype


def _as_text(X: Array) -> Array:
    form = b"%f" if is_float(X.dtype) else b"%d"
    return np.array([form % number for number in X.ravel().tolist()], STRING).reshape(X.shape)


def _reference(X: Array, to: int | str) -> Array:
    dtype = named_dtype(to)
    return (np.char.mod(b"%f" if is_float(X.dtype) else b"%d", X) if dtype == STRING else X).astype(dtype)


@operator(
    types=PLAIN,
    lower=lambda steps, X, Y, to: moves.copy(steps, Y.value, Y) if named_dtype(to) == STRING else cast(steps, X, Y),
    inplace={"Y": "X"},
    any_layout=True,
    reference=_reference,
    samples=[
        Sample((2, 3, 2, 3), to=TensorProto.DOUBLE),
        Sample(uniform((19,), -99, 99), to="int8"),
        Sample(integers((19,), 0, 256, np.uint8)),
        Sample(integers((19,), -1, 2, np.int64), to=TensorProto.BOOL),
        Sample(integers((19,), -99, 99), to="float16"),
        Sample((2, 3, 2, 1), to=TensorProto.STRING),
        Refused((3,), to="real", says="DataType"),
        Refused(np.empty((2**60, 0), np.float32), to="string", says="possible shape"),
    ],
)
def Cast(X: Spec, *, to: int | str = TensorProto.FLOAT, from_type: int | str | None = None) -> Spec:
    """X as the DataType `to`, given by number or by name. Floats round towards zero on their way to integers.

    Gradients pass between floats only, unless `from_type` is given: then X's gradient is cast to that type.
    """
    if named_dtype(to) == STRING:
        return Spec.of(_as_text(X.values()))
    Y = X.like(dtype=named_dtype(to))
    return (
        carrying(Y, lambda values: values.astype(Y.dtype), X, on_sizes=lambda size: size) if X.dtype.kind == "i" else Y
    )


@Cast.differentiate
def _(g: Backward, X: Ref, dY: Ref, to: int | str, from_type: int | str | None) -> Ref | None:
    if not is_float(named_dtype(to)):
        return None
    if from_type is None:
        return g.CastGradient(dY, X)
    named_dtype(from_type, "from_type")
    return g.Cast(dY, to=from_type, from_type=to)


@operator(outputs="dX", types={"dY": PLAIN, "X": PLAIN}, any_layout=True)
def CastGradient(dY: Spec, X: Spec) -> Spec:
    """The gradient of Cast: dY in X's type if both are floats, and otherwise zeros."""
    return same_shape(X, dY)


@CastGradient.lowering
def _(steps: Steps, dY: Tensor, dX: Tensor) -> None:
    if is_float(dY.dtype) and is_float(dX.dtype):
        cast(steps, dY, dX)
    else:
        moves.fill(steps, dX, 0)


@CastGradient.differentiate
def _(g: Backward, dY: Ref, ddX: Ref) -> Ref:
    return g.CastGradient(ddX, dY)


@operator(
    types=dtypes("float32"),
    lower=lambda steps, X, Y, clip: _TO_HALF.run(steps, [X], Y, _LARGEST_HALF if clip else np.inf),
    any_layout=True,
    gradient=lambda g, dY: g.HalfToFloat(dY),
    reference=lambda X, clip: (np.clip(X, -_LARGEST_HALF, _LARGEST_HALF) if clip else X).astype(np.float16),
    samples=[Sample((2, 3, 2, 3)), Sample(np.array([-1e6, 1e-7, 7e4], np.float32), clip=1)],
)
def FloatToHalf(X: Spec, *, clip: bool = False) -> Spec:
    """X as float16. With `clip`, what is too large becomes the largest float16, and not infinity."""
    return X.like(dtype=np.float16)


@operator(
    types=dtypes("float16"),
    lower=cast,
    any_layout=True,
    gradient=lambda g, dY: g.FloatToHalf(dY),
    reference=lambda X: X.astype(np.float32),
    samples=[Sample(uniform((2, 3, 2, 3), -9, 9, np.float16))],
)
def HalfToFloat(X: Spec) -> Spec:
    """X, which is float16, as float32."""
    return X.like(dtype=np.float32)
