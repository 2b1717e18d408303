"""The smooth L1 losses, which train the corrections of boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.detection._losses import add_up, term_gradient
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Fault,
    Flat,
    OperatorError,
    Rank4,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    inline,
    kernel,
    operator,
    positive,
    same_shape,
)

_SIDES = 4  # the numbers that correct one box


@dataclass(frozen=True)
class SmoothL1Args:
    """A smooth L1 loss's arguments. An error e costs e² / (2 beta) below `beta`, and |e| - beta / 2 from there on."""

    beta: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.beta < math.inf:
            raise OperatorError(f"beta must be positive and finite, not {self.beta}")

    def in_numpy(self, errors: Array) -> Array:
        near = np.minimum(abs(errors), self.beta)
        return np.asarray((near * near / (2 * self.beta) + (abs(errors) - near)) * self.scale)


@inline
def _cost(error: Any, beta: Any) -> Any:
    return error / beta * error / 2 if abs(error) < beta else abs(error) - beta / 2


@inline
def _slope(error: Any, beta: Any) -> Any:
    return math.copysign(1, error) if abs(error) >= beta else error / beta


@kernel(split="terms")
def _terms(Y_hat: Flat, Y: Flat, inside: Flat, outside: Flat, terms: Flat, beta: float, start: int, stop: int) -> None:
    for i in range(start, stop):
        terms[i] = outside[i] * _cost(inside[i] * (Y_hat[i] - Y[i]), beta)


@kernel(split="dY_hat")
def _slopes(
    Y_hat: Flat, Y: Flat, inside: Flat, outside: Flat, dterm: Flat, dY_hat: Flat, beta: float, start: int, stop: int
) -> None:
    for i in range(start, stop):
        dY_hat[i] = dterm[0] * outside[i] * inside[i] * _slope(inside[i] * (Y_hat[i] - Y[i]), beta)


@operator(
    outputs="loss",
    samples=[
        Sample((3, 8), (3, 8), positive((3, 8)), positive((3, 8))),
        Sample(*[(2, 4, 3, 2)] * 4, beta=0.11, scale=0.5),
        Sample(*[(0, 4)] * 4),
        Refused((2, 4), (2, 4), (2, 4), (2,), says="same shape"),
        Refused(*[(2, 4)] * 4, beta=0.0, says="beta must be positive"),
    ],
)
def SmoothL1Loss(Y_hat: Spec, Y: Spec, alpha_in: Spec, alpha_out: Spec, *, how: SmoothL1Args) -> Spec:
    """`scale` times the sum of alpha_out * f(alpha_in * (Y_hat - Y)), over the number of rows.

    f(e) is e² / (2 beta) where |e| < `beta`, and |e| - beta / 2 elsewhere. Only Y_hat has a gradient.
    """
    Y_hat.require_rank(1)
    return same_shape(Y_hat, Y, alpha_in, alpha_out).like(())


@SmoothL1Loss.lowering
def _(
    steps: Steps, Y_hat: Tensor, Y: Tensor, alpha_in: Tensor, alpha_out: Tensor, loss: Tensor, how: SmoothL1Args
) -> None:
    terms = steps.scratch((Y.size,), Y.dtype)
    steps.run(_terms, Y_hat, Y, alpha_in, alpha_out, terms, how.beta)
    add_up(steps, terms, (Y.shape[0],), how.scale, loss)


@SmoothL1Loss.in_numpy
def _(Y_hat: Array, Y: Array, alpha_in: Array, alpha_out: Array, how: SmoothL1Args) -> Array:
    return np.asarray((alpha_out * how.in_numpy(alpha_in * (Y_hat - Y))).sum() / max(len(Y), 1))


def _lower_gradient(
    steps: Steps,
    Y_hat: Tensor,
    Y: Tensor,
    alpha_in: Tensor,
    alpha_out: Tensor,
    dloss: Tensor,
    dY_hat: Tensor,
    how: SmoothL1Args,
) -> None:
    dterm = term_gradient(steps, dloss, (Y.shape[0],), how.scale)
    steps.run(_slopes, Y_hat, Y, alpha_in, alpha_out, dterm, dY_hat.reshape(-1), how.beta)


gradient_operator(SmoothL1Loss, reads="Y_hat Y alpha_in alpha_out dloss", writes="dY_hat", lower=_lower_gradient)


@kernel(fault="row {0} of {locations} is not an (image, channel, y, x) at which {Y_hat} has four channels")
def _locate(Y_hat: Rank4, locations: Rows, offsets: Flat) -> Fault:
    count, height, width, channels = Y_hat.shape
    for row in range(len(locations)):
        image, channel, y, x = locations[row, 0], locations[row, 1], locations[row, 2], locations[row, 3]
        if not (0 <= image < count and 0 <= channel <= channels - _SIDES and 0 <= y < height and 0 <= x < width):
            return row, 0
        offsets[row] = ((int(image) * height + int(y)) * width + int(x)) * channels + int(channel)
    return None


@kernel
def _selected_terms(Y_hat: Flat, Y: Rows, offsets: Flat, terms: Rows, beta: float) -> None:
    for row, side in np.ndindex(Y.shape):
        terms[row, side] = _cost(Y_hat[offsets[row] + side] - Y[row, side], beta)


@kernel
def _add_selected_slopes(Y_hat: Flat, Y: Rows, offsets: Flat, dterm: Flat, dY_hat: Flat, beta: float) -> None:
    for row, side in np.ndindex(Y.shape):
        at = offsets[row] + side
        dY_hat[at] += dterm[0] * _slope(Y_hat[at] - Y[row, side], beta)


def _offsets(steps: Steps, Y_hat: Tensor, locations: Tensor) -> Tensor:
    """Where each location's four channels start in the stored tensor. The run fails unless they lie inside."""
    offsets = steps.scratch(locations.shape[:1], np.int64)
    steps.run(_locate, Y_hat, locations, offsets)
    return offsets


_LOCATIONS = np.array([[1, 4, 2, 1], [0, 0, 0, 0], [1, 2, 2, 1]], np.float32)  # the first and the last overlap


@operator(
    outputs="loss",
    types={"Y_hat Y normalizer dloss": FLOATS, "locations": (*FLOATS, *INDICES)},
    images="Y_hat",
    samples=[
        Sample((2, 8, 3, 2), (3, 4), _LOCATIONS, np.array([2.5], np.float32), beta=0.6, scale=0.5),
        Sample((2, 3, 2, 8), (3, 4), _LOCATIONS, np.array(0.2, np.float32), order="NHWC"),
        Sample((1, 4, 2, 2), (0, 4), (0, 4), np.zeros(1, np.float32)),
        Refused((2, 7, 3, 2), (3, 4), _LOCATIONS, (1,), says="row 0 of locations"),
        Refused((2, 8, 3, 2), (2, 4), _LOCATIONS, (1,), says="for each location"),
    ],
)
def SelectSmoothL1Loss(
    Y_hat: Spec, Y: Spec, locations: Spec, normalizer: Spec, *, how: SmoothL1Args, order: Order = "NCHW"
) -> Spec:
    """`scale` times the sum of SmoothL1Loss's f(Y_hat - Y) at some locations, over max(normalizer, 1).

    A row of `locations` is (image, channel, y, x). The same row of Y has the targets of four channels from there on.
    """
    Y_hat.require_rank(4, 4)
    locations.require_rank(2, 2)
    locations.require_shape((locations.shape[0], 4), "to give an image, a channel, y and x")
    Y.require_shape((locations.shape[0], _SIDES), "to give four targets for each location")
    normalizer.require_size(1)
    return Y_hat.like(())


@SelectSmoothL1Loss.lowering
def _(
    steps: Steps, Y_hat: Tensor, Y: Tensor, locations: Tensor, normalizer: Tensor, loss: Tensor, how: SmoothL1Args
) -> None:
    terms = steps.scratch(Y.shape, Y.dtype)
    steps.run(_selected_terms, Y_hat, Y, _offsets(steps, Y_hat, locations), terms, how.beta)
    add_up(steps, terms.reshape(-1), normalizer, how.scale, loss)


@SelectSmoothL1Loss.in_numpy
def _(Y_hat: Array, Y: Array, locations: Array, normalizer: Array, how: SmoothL1Args, order: Order) -> Array:
    planes = Y_hat if order == "NCHW" else np.moveaxis(Y_hat, -1, 1)
    image, channel, y, x = locations.astype(np.int64).T[:, :, None]
    selected = planes[image, channel + np.arange(_SIDES), y, x]
    return np.asarray(how.in_numpy(selected - Y).sum() / max(normalizer.item(), 1))


def _lower_selected_gradient(
    steps: Steps,
    Y_hat: Tensor,
    Y: Tensor,
    locations: Tensor,
    normalizer: Tensor,
    dloss: Tensor,
    dY_hat: Tensor,
    how: SmoothL1Args,
) -> None:
    offsets, dterm = _offsets(steps, Y_hat, locations), term_gradient(steps, dloss, normalizer, how.scale)
    moves.fill(steps, dY_hat, 0)
    steps.run(_add_selected_slopes, Y_hat, Y, offsets, dterm, dY_hat, how.beta)


gradient_operator(
    SelectSmoothL1Loss,
    reads="Y_hat Y locations normalizer dloss",
    writes="dY_hat",
    images="Y_hat dY_hat",
    lower=_lower_selected_gradient,
)
