"""Weights that are stored as float16, bfloat16 or int8, and computed with in float32."""

from __future__ import annotations

import numpy as np

from netbrew.ops._cpu import widen
from netbrew.ops._ir import Contraction, Epilogue, Loop, moves
from netbrew.ops._library.dense.fc import Layer
from netbrew.ops._schema import greatest
from netbrew.ops.kit import (
    BFLOAT16,
    Array,
    Backward,
    Draw,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    dtypes,
    integers,
    kernel,
    no_gradient,
    operator,
    uniform,
)
from netbrew.ops.vector.simd import LANES, load, store

_NARROW, _FLOAT32 = dtypes("bfloat16 float16 int8"), dtypes("float32")


def _bytes(*shape: int) -> Draw:
    return integers(shape, -128, 128, np.int8)


def _check_scales(W: Spec, scales: Spec | None) -> None:
    if (scales is None) == (W.dtype == np.int8):
        raise OperatorError(f"takes scales if {W} is int8, and not otherwise")
    if scales and (W.size % scales.size if scales.size else W.size):
        raise ShapeError(f"{W} can't be cut into equal groups, one for each of {scales}")


@kernel(split="W")
def _decompress(W: Rows, scales: Flat, Y: Flat, start: int, stop: int) -> None:
    width = W.shape[1]
    for group in range(start, stop):
        scale = scales[group] if len(scales) else np.float32(1)
        for i in range(group * width, (group + 1) * width, LANES):
            store(Y, i, widen(load(W, i, (group + 1) * width - i)) * scale, (group + 1) * width - i)


def _lower_decompress(steps: Steps, W: Tensor, scales: Tensor | None, Y: Tensor) -> None:
    groups = W.part(0, scales.size, W.size // greatest(scales.size, 1)) if scales else W
    steps.run(_decompress, groups, scales or np.empty(0, np.float32), Y)


def _decompressed(W: Array, scales: Array | None) -> Array:
    if scales is None or not W.size:
        return W.astype(np.float32)
    return np.reshape(W.reshape(scales.size, -1) * scales.reshape(-1, 1), W.shape)


@operator(
    types={"W": _NARROW, "scales": _FLOAT32},
    lower=_lower_decompress,
    reference=_decompressed,
    gradient=no_gradient,
    samples=[
        Sample(uniform((3, 19), -2, 2, BFLOAT16)),
        Sample(uniform((2, 3, 2), -2, 2, np.float16)),
        Sample(_bytes(3, 38), (3, 2)),
        Sample(_bytes(0, 4), (0, 1)),
        Refused(_bytes(3, 4), says="takes scales"),
        Refused(_bytes(3, 4), (5,), says="equal groups"),
    ],
)
def Decompress(W: Spec, scales: Spec | None = None) -> Spec:
    """W as float32. If it is int8, it is cut into equal groups of neighbours, and each is multiplied by its scale."""
    _check_scales(W, scales)
    return W.like(dtype=np.float32)


def _layer(X: Spec, W: Spec, scales: Spec | None, axis: int) -> Layer:
    W.require_rank(2, 2)
    _check_scales(W, scales)
    if scales and (scales.ndim != 2 or scales.shape[0] != W.shape[0] or not scales.shape[1]):
        raise ShapeError(f"{scales} must have a row for each of {W}, and a column for each group")
    return Layer.of(X, W, axis, 1)


@operator(
    roles={"b": "bias"},
    types={"X b scales": _FLOAT32, "W": _NARROW},
    samples=[
        Sample((7, 19), uniform((37, 19), -2, 2, BFLOAT16), (37,)),
        Sample((1, 5), uniform((70, 5), -2, 2, np.float16), (70,)),
        Sample((2, 3, 12), _bytes(21, 12), (21,), uniform((21, 3), 0, 0.02), axis=2),
        Sample((2, 5), _bytes(3, 5), (3,), uniform((3, 1), 0, 0.02)),
        Sample((0, 4), _bytes(3, 4), (3,), (3, 1)),
        Refused((2, 4), _bytes(3, 4), (3,), (4, 1), says="a row for each"),
    ],
)
def CompressedFC(X: Spec, W: Spec, b: Spec, scales: Spec | None = None, *, axis: int = 1) -> Spec:
    """FC with the weights that Decompress makes of W and `scales`. They get no gradient."""
    layer = _layer(X, W, scales, axis)
    b.require_size(layer.units, f"to match {W}")
    return X.like(layer.output)


@CompressedFC.lowering
def _(
    steps: Steps,
    X: Tensor,
    W: Tensor,
    b: Tensor,
    scales: Tensor | None,
    Y: Tensor,
    axis: int,
    epilogue: Epilogue | None = None,
) -> None:
    layer, by_group = _layer(X, W, scales, axis), None
    K = [Loop(layer.features, a=1, b=1)]
    if scales:
        groups = scales.shape[1]
        length = layer.features // groups
        K = [Loop(groups, a=length, b=length), Loop(length, a=1, b=1)]
        with steps.hoist(scales):
            moves.transpose(steps, scales, by_group := steps.scratch((groups, layer.units), scales.dtype), (1, 0))
    rows, units = Loop(layer.rows, a=layer.features, c=layer.units), Loop(layer.units, b=layer.features, c=1)
    steps.add(Contraction(X, W, Y, [rows], K, units, epilogue=epilogue or Epilogue(bias=b), b_scales=by_group))


@CompressedFC.in_numpy
def _(X: Array, W: Array, b: Array, scales: Array | None, axis: int) -> Array:
    return np.reshape(X.reshape(Spec.of(X).fold(axis)) @ _decompressed(W, scales).T + b, (*X.shape[:axis], b.size))


@CompressedFC.differentiate
def _(g: Backward, X: Ref, W: Ref, scales: Ref, dY: Ref) -> list[Ref]:
    db, dX = g.CompressedFCGradient(X, dY, W, *filter(None, [scales]), outputs=2, inherit=True)
    return [dX, None, db]


@operator(outputs="db dX", types={"X dY scales": _FLOAT32, "W": _NARROW})
def CompressedFCGradient(X: Spec, dY: Spec, W: Spec, scales: Spec | None = None, *, axis: int = 1) -> tuple[Spec, Spec]:
    """The gradient of CompressedFC."""
    layer = _layer(X, W, scales, axis)
    dY.require_size(layer.rows * layer.units, f"to match the output {layer.output}")
    return X.like((layer.units,)), X.like()


@CompressedFCGradient.lowering
def _(steps: Steps, X: Tensor, dY: Tensor, W: Tensor, scales: Tensor | None, db: Tensor, dX: Tensor, axis: int) -> None:
    layer = _layer(X, W, scales, axis)
    if db.wanted:
        layer.to_bias(steps, dY, db)
    if dX.wanted:  # it isn't hoisted, so that only one layer is ever held in float32
        _lower_decompress(steps, W, scales, wide := steps.scratch(W.shape, dY.dtype))
        layer.to_input(steps, dY, wide, dX)


@CompressedFCGradient.differentiate
def _(g: Backward, W: Ref, scales: Ref, ddb: Ref, ddX: Ref) -> list[Ref]:
    return [None, g.CompressedFC(ddX, W, ddb, *filter(None, [scales]), inherit=True)]
