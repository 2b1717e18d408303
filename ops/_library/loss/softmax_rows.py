"""The kernels of the softmax losses, which see their scores as one row of classes for each example."""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._library.activation.softmax_rows import softmax_row
from netbrew.ops._library.loss.entropy import TINY
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Double,
    Fault,
    Flat,
    Rows,
    Steps,
    Tensor,
    check_indices,
    kernel,
)
from netbrew.ops.vector.simd import (
    LANES,
    convert,
    load,
    minimum,
    smallest,
    splat,
    store,
    total,
    zeros,
)

IGNORED = -1  # the label of a pixel or a row that doesn't count
CEILING = -math.log(TINY)  # on one class's surprise


@kernel
def _weigh(shares: Flat, weights: Flat, label: Flat, scale: Double, by_count: bool) -> None:
    """Each row's share of the loss. `weights` and `label` may be empty."""
    whole = 0.0
    for row in range(len(shares)):
        shares[row] = 0 if len(label) and label[row] == IGNORED else weights[row] if len(weights) else 1
        whole += 1 if by_count else shares[row]
    factor = scale / whole if whole else 0
    for row in range(len(shares)):
        shares[row] *= factor


@kernel(split="label", fault="row {0} of {label} must hold probabilities that add up to 1, as label_prob is set")
def _check_probabilities(label: Rows, start: int, stop: int) -> Fault:
    classes = label.shape[1]
    for row in range(start, stop):
        sums, least = zeros(np.float64), zeros(label)
        for column in range(0, classes, LANES):
            t = load(label, row * classes + column, classes - column)
            sums, least = sums + splat(t, sums), minimum(least, t)
        if smallest(least) < 0 or not abs(total(sums) - 1) < 1e-4:
            return row, 0
    return None


@kernel(split="X")
def _against_classes(X: Rows, label: Flat, softmax: Rows, shares: Flat, ceiling: float, start: int, stop: int) -> None:
    for row in range(start, stop):
        peak, divisor = softmax_row(X, softmax, row)
        if label[row] != IGNORED:
            surprise = peak - X[row, label[row]] + math.log(divisor)
            shares[row] *= ceiling if surprise > ceiling else surprise


@kernel(split="X")
def _against_probabilities(X: Rows, label: Rows, softmax: Rows, shares: Flat, start: int, stop: int) -> None:
    classes = X.shape[1]
    for row in range(start, stop):
        peak, divisor = softmax_row(X, softmax, row)
        sums, end, log_divisor = zeros(np.float64), (row + 1) * classes, math.log(divisor)
        for i in range(row * classes, end, LANES):
            surprise = minimum(peak - load(X, i, end - i) + log_divisor, CEILING)
            sums += convert(load(label, i, end - i) * surprise, sums)
        shares[row] *= total(sums)


@kernel(split="softmax")
def _differences(
    softmax: Rows, label: Flat, targets: Flat, shares: Flat, dloss: Flat, dX: Rows, start: int, stop: int
) -> None:
    """Each row's share of softmax - target. The target is in `label` or in `targets`, or is 0 if both are empty."""
    classes = softmax.shape[1]
    for row in range(start, stop):
        share, end = shares[row] * dloss[0], (row + 1) * classes
        counts = not len(label) or label[row] != IGNORED
        for i in range(row * classes, end, LANES):
            p = load(softmax, i, end - i) if counts else zeros(softmax)  # even a NaN is ignored
            store(dX, i, (p - load(targets, i, end - i) if len(targets) else p) * share, end - i)
        if len(label) and counts:
            dX[row, label[row]] = (softmax[row, label[row]] - 1) * share


@kernel(fault="{label} holds {0} at position {1}, which is neither one of the {classes} classes nor ignore_index")
def _mark_ignored(label: Flat, ignore_index: int, classes: int, marked: Flat) -> Fault:
    for row in range(len(label)):
        if label[row] != ignore_index and not 0 <= label[row] < classes:
            return int(label[row]), row
        marked[row] = IGNORED if label[row] == ignore_index else label[row]
    return None


def without_ignored(steps: Steps, X: Tensor, label: Tensor, ignore_index: int | None) -> tuple[Tensor, int]:
    """The labels with IGNORED in place of `ignore_index`, and the lowest that they may then hold."""
    if ignore_index is None:
        return label, 0
    marked = steps.scratch(label.shape, label.dtype)
    steps.run(_mark_ignored, label, ignore_index, X.shape[1], marked)
    return marked, IGNORED


_NO_LABEL = np.empty(0, np.int32)


def row_shares(
    steps: Steps, X: Tensor, label: Tensor, weights: Tensor | None, scale: float, by_count: bool, lowest: int = 0
) -> Tensor:
    """Check the labels for the rows of X, and return each row's share of the loss."""
    rows, classes = X.shape
    if soft := label.dtype in FLOATS:
        steps.run(_check_probabilities, label.reshape(rows, classes))
    else:
        check_indices(steps, label, classes, f"classes of {X.label}", lowest)
    shares = steps.scratch((rows,), X.dtype)
    steps.run(_weigh, shares, weights, _NO_LABEL if soft else label, scale, by_count)
    return shares


def lower_loss(
    steps: Steps, X: Tensor, label: Tensor, shares: Tensor, softmax: Tensor, loss: Tensor, ceiling: float
) -> None:
    softmax, cost = softmax.reshape(*X.shape), 8 * X.size + 128 * shares.size
    if label.dtype in FLOATS:
        steps.run(_against_probabilities, X, label.reshape(*X.shape), softmax, shares, cost=cost)
    else:
        steps.run(_against_classes, X, label, softmax, shares, ceiling, cost=cost)
    sum_to(steps, shares, loss, (1,))


def lower_gradient(
    steps: Steps, softmax: Tensor, label: Tensor | None, shares: Tensor, dloss: Tensor, dX: Tensor
) -> None:
    targets = (label, None) if label and label.dtype in INDICES else (_NO_LABEL, label)
    steps.run(_differences, softmax, *targets, shares, dloss, dX.reshape(*softmax.shape))
