"""LayerNorm and RMSNorm, which normalise rows. RMSNorm is LayerNorm about a mean of 0."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._library.norm._second_order import View, with_own_statistics
from netbrew.ops.kit import (
    Array,
    Backward,
    Double,
    Flat,
    GradientOp,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    operator,
    same_shape,
)
from netbrew.ops.vector.simd import LANES, Vec, convert, iota, load, store, total, where, zeros

_CHUNK = 64  # rows whose shares of the parameters' gradients are summed in the tensors' own type


def _rows(X: Spec, axis: int, *per_column: Spec | None) -> tuple[int, ...]:
    """The axes that count rows. Each of the other tensors must have one element for each column."""
    axis = X.axis(axis)
    for spec in filter(None, per_column):
        spec.require_size(X.fold(axis)[1], f"to match {X} from axis {axis} on")
    return X.shape[:axis]


def _check_epsilon(name: str, value: float) -> None:
    if not value >= 0:
        raise OperatorError(f"{name} must be 0 or more, not {value}")


def _matrix(X: Tensor, axis: int) -> Tensor:
    return X.reshape(*X.fold(X.axis(axis)))


@operator(
    roles={"gamma": "weight", "beta": "bias"},
    outputs="Y mean std",
    inplace={"Y": "X"},
    constants="mean std",
    gradient=GradientOp("dY Y mean std X gamma", "dX dgamma dbeta"),
    samples=[
        Sample((3, 19)),
        Sample((2, 3, 2, 4), (2, 4), (2, 4), axis=-2, epsilon=0.1, elementwise_affine=True),
        Sample((0, 4), (4,), (4,), elementwise_affine=True),
        Refused((3, 4), (3,), (3,), elementwise_affine=True, says="must have 4 elements"),
        Refused((3, 4), (4,), (4,), says="elementwise_affine"),
    ],
)
def LayerNorm(
    X: Spec,
    gamma: Spec | None = None,
    beta: Spec | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> list[Spec]:
    """Standardises over the axes from `axis` on. With `elementwise_affine` it multiplies by `gamma` and adds `beta`.

    `std` has `epsilon` under its root. No gradient flows through the outputs `mean` and `std`.
    """
    _check_epsilon("epsilon", epsilon)
    if {gamma is not None, beta is not None} != {elementwise_affine}:
        raise OperatorError("takes gamma and beta if elementwise_affine=1, and neither otherwise")
    statistic = X.like((*_rows(X, axis, gamma, beta), 1))
    return [X.like(), statistic, statistic]


@LayerNorm.in_numpy
def _(X: Array, gamma: Array | None, beta: Array, axis: int, epsilon: float) -> list[Array]:
    rows = X.reshape(*X.shape[:axis], math.prod(X.shape[axis:]))
    mean, std = rows.mean(axis=-1, keepdims=True), np.sqrt(rows.var(axis=-1, keepdims=True) + epsilon)
    Y = (rows - mean) / std
    return [(Y if gamma is None else Y * gamma.ravel() + beta.ravel()).reshape(X.shape), mean, std]


@LayerNorm.lowering
def _(
    steps: Steps,
    X: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    Y: Tensor,
    mean: Tensor,
    std: Tensor,
    axis: int,
    epsilon: float,
) -> None:
    steps.run(_normalize_rows, _matrix(X, axis), gamma, beta, Y, mean, std, epsilon, cost=4 * X.size)


@operator(outputs="dX dgamma? dbeta?", inplace={"dX": "dY"}, ignores="elementwise_affine")
def LayerNormGradient(
    dY: Spec,
    Y: Spec,
    mean: Spec,
    std: Spec,
    X: Spec,
    gamma: Spec | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> list[Spec]:
    """The gradient of LayerNorm."""
    for statistic in mean, std:
        statistic.require_size(math.prod(_rows(X, axis, gamma)), f"to match the rows of {X}")
    return [same_shape(X, dY), *([gamma.like()] * 2 if gamma else [])]


@LayerNormGradient.differentiate
def _(
    g: Backward,
    dY: Ref,
    X: Ref,
    gamma: Ref,
    axis: int,
    epsilon: float,
    ddX: Ref,
    ddgamma: Ref = None,
    ddbeta: Ref = None,
) -> list[Ref]:
    of_x, of_gamma, of_dy = with_own_statistics(View.of_rows(g, axis), X, gamma, dY, (ddX, ddgamma, ddbeta), epsilon)
    return [of_dy, None, None, None, of_x, of_gamma]


@operator(
    roles={"gamma": "weight", "beta": "bias"},
    outputs="Y inv_rms",
    inplace={"Y": "X"},
    constants="inv_rms",
    gradient=GradientOp("dY X gamma inv_rms", "dX dgamma dbeta"),
    samples=[
        Sample((3, 19), (19,), (19,)),
        Sample((2, 3, 2, 4), (2, 4), (2, 4), axis=2, eps=0.1),
        Sample((0, 4), (4,), (4,)),
        Refused((3, 4), (4,), (4,), axis=2, says="out of range"),
    ],
)
def RMSNorm(X: Spec, gamma: Spec, beta: Spec, *, axis: int = 1, eps: float = 0.0) -> list[Spec]:
    """Divides by the root of `eps` plus the mean square over the axes from `axis` on, then applies `gamma` and `beta`.

    No gradient flows through the output `inv_rms`.
    """
    _check_epsilon("eps", eps)
    return [X.like(), X.like(_rows(X, axis, gamma, beta))]


@RMSNorm.in_numpy
def _(X: Array, gamma: Array, beta: Array, axis: int, eps: float) -> list[Array]:
    rows = X.reshape(*X.shape[:axis], gamma.size)
    inv_rms = ((rows**2).mean(axis=-1) + eps) ** -0.5
    return [(rows * inv_rms[..., None] * gamma.ravel() + beta.ravel()).reshape(X.shape), inv_rms]


@RMSNorm.lowering
def _(steps: Steps, X: Tensor, gamma: Tensor, beta: Tensor, Y: Tensor, inv_rms: Tensor, axis: int, eps: float) -> None:
    steps.run(_normalize_rows, _matrix(X, axis), gamma, beta, Y, None, inv_rms, eps, cost=4 * X.size)


@operator(outputs="dX dgamma dbeta", inplace={"dX": "dY"})
def RMSNormGradient(dY: Spec, X: Spec, gamma: Spec, inv_rms: Spec, *, axis: int = 1, eps: float = 0.0) -> list[Spec]:
    """The gradient of RMSNorm."""
    inv_rms.require_size(math.prod(_rows(X, axis, gamma)), f"to match the rows of {X}")
    return [same_shape(X, dY), gamma.like(), gamma.like()]


@RMSNormGradient.differentiate
def _(
    g: Backward, dY: Ref, X: Ref, gamma: Ref, axis: int, eps: float, ddX: Ref, ddgamma: Ref, ddbeta: Ref
) -> list[Ref]:
    view, given = View.of_rows(g, axis), (ddX, ddgamma, ddbeta)
    of_x, of_gamma, of_dy = with_own_statistics(view, X, gamma, dY, given, eps, centred=False)
    return [of_dy, of_x, of_gamma]


@LayerNormGradient.lowering
@RMSNormGradient.lowering
def _(
    steps: Steps,
    dY: Tensor,
    X: Tensor,
    gamma: Tensor | None,
    dX: Tensor,
    dgamma: Tensor | None,
    dbeta: Tensor | None,
    axis: int,
    mean: Tensor | None = None,
    std: Tensor | None = None,
    inv_rms: Tensor | None = None,
) -> None:
    matrix, spread = _matrix(X, axis), std or inv_rms
    if dgamma and dbeta and (dgamma.wanted or dbeta.wanted):
        rows, columns = matrix.shape
        of_gamma, of_beta = (steps.scratch((-(-rows // _CHUNK), columns), X.dtype) for _ in range(2))
        steps.run(_parameter_shares, matrix, dY, mean, spread, of_gamma, of_beta)
        sum_to(steps, of_gamma, dgamma, (1, columns))
        sum_to(steps, of_beta, dbeta, (1, columns))
    if dX.wanted:
        steps.run(_row_gradients, matrix, dY, gamma, mean, spread, dX, cost=6 * X.size)


# In the kernels, `mean` is empty for RMSNorm, and `spread` is then `inv_rms` rather than `std`.


@kernel(split="X", rowwise="X -> Y mean spread")
def _normalize_rows(
    X: Rows, gamma: Flat, beta: Flat, Y: Flat, mean: Flat, spread: Flat, epsilon: Double, start: int, stop: int
) -> None:
    width, is_centred = X.shape[1], len(mean) > 0
    weight = 1 / max(width, 1)
    for row in range(start, stop):
        pivot = np.float64(X[row, 0]) if is_centred and width else 0.0  # sums about it lose no digits to a large mean
        first = second = zeros(np.float64)
        for i in range(0, width, LANES):
            deviation = convert(load(X, row * width + i, width - i), np.float64) - pivot
            if width - i < LANES:
                deviation = where(iota() < width - i, deviation, 0)
            first, second = first + deviation, second + deviation * deviation
        shift = total(first) * weight if is_centred else 0.0
        root = math.sqrt(abs(total(second) * weight - shift * shift) + epsilon)
        inverse, centre, offset = 1 / root, 0.0, 0.0
        if is_centred:
            mean[row] = pivot + shift
            centre, offset = mean[row], (mean[row] - pivot - shift) * inverse  # what rounding the mean took away
        spread[row] = root if is_centred else inverse
        for i in range(0, width, LANES):
            y = (load(X, row * width + i, width - i) - centre) * inverse + offset
            if len(gamma):
                y = y * load(gamma, i, width - i) + load(beta, i, width - i)
            store(Y, row * width + i, y, width - i)


@inline
def _centre_and_inverse(mean: Flat, spread: Flat, row: int) -> tuple[float, float]:
    return (np.float64(mean[row]), 1 / np.float64(spread[row])) if len(mean) else (0.0, np.float64(spread[row]))


@inline
def _weighted(dY: Flat, gamma: Flat, at: int, column: int, count: int) -> Vec:
    dy = load(dY, at + column, count)
    return dy * load(gamma, column, count) if len(gamma) else dy


@kernel(split="X", rowwise="X dY mean spread -> dX")
def _row_gradients(X: Rows, dY: Flat, gamma: Flat, mean: Flat, spread: Flat, dX: Flat, start: int, stop: int) -> None:
    width = X.shape[1]
    for row in range(start, stop):
        at, (centre, inverse) = row * width, _centre_and_inverse(mean, spread, row)
        first = second = zeros(np.float64)
        for i in range(0, width, LANES):
            dy = convert(_weighted(dY, gamma, at, i, width - i), np.float64)
            first, second = first + dy, second + dy * convert(load(X, at + i, width - i) - centre, np.float64)
        through_mean = total(first) / width if len(mean) else 0.0
        through_spread = total(second) * inverse / width
        for i in range(0, width, LANES):
            standard = (load(X, at + i, width - i) - centre) * inverse
            dy = _weighted(dY, gamma, at, i, width - i)
            store(dX, at + i, (dy - through_mean - standard * through_spread) * inverse, width - i)


@kernel(split="of_gamma")
def _parameter_shares(
    X: Rows, dY: Flat, mean: Flat, spread: Flat, of_gamma: Rows, of_beta: Rows, start: int, stop: int
) -> None:
    rows, width = X.shape
    for row in range(start * _CHUNK, min(stop * _CHUNK, rows)):
        centre, inverse = _centre_and_inverse(mean, spread, row)
        for i in range(0, width, LANES):
            at, sums, count = row * width + i, row // _CHUNK * width + i, width - i
            dy = load(dY, at, count)
            product = dy * (load(X, at, count) - centre) * inverse
            if row % _CHUNK:
                product, dy = product + load(of_gamma, sums, count), dy + load(of_beta, sums, count)
            store(of_gamma, sums, product, count)
            store(of_beta, sums, dy, count)
