"""RetinaNet's focal losses. With p the probability of the truth and q = 1 - p, a term is -alpha q^gamma log(p).

Neither q nor log(p) is taken from p, which rounds to 1 or to 0 for large logits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._library.activation.softmax_rows import softmax_rows
from netbrew.ops._library.detection._anchors import anchor_rows, anchor_shape, anchors_in_numpy
from netbrew.ops._library.detection._losses import add_up, term_gradient
from netbrew.ops._library.detection.group_softmax import softmax_in_numpy
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Backward,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    check_indices,
    gradient_operator,
    inline,
    integers,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, iota, load, maximum, minimum, splat, store, total, where, zeros
from netbrew.ops.vector.vmath import decay, log1p

_IGNORED = -1
_FAR = 1e30  # stands in for an infinity that is about to be multiplied by 0
_TYPES = {"X normalizer probabilities dloss": FLOATS, "labels": INDICES}
_NORMALIZER = np.array([2.5], np.float32)


@dataclass(frozen=True)
class FocalArgs:
    """A focal loss's arguments. Objects weigh `alpha`, the background 1 - alpha, and easy examples less by `gamma`."""

    alpha: float = 0.25
    gamma: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.gamma < math.inf:
            raise OperatorError(f"gamma must be finite and not negative, but is {self.gamma}")

    def in_numpy(self, log_p: Array, is_object: Array, normalizer: Array) -> Array:
        terms = np.where(is_object, self.alpha, 1 - self.alpha) * (-np.expm1(log_p)) ** self.gamma * -log_p
        return np.asarray(terms.sum() / max(normalizer.item(), 1) * self.scale)


def _loss_spec(X: Spec, labels: Spec, normalizer: Spec, num_classes: int, order: Order) -> Spec:
    labels.require_shape(anchor_shape(X, num_classes, order), f"to give a label for each anchor of {X}")
    normalizer.require_size(1)
    return X.like(())


def _check_labels(steps: Steps, labels: Tensor, count: int) -> None:
    check_indices(steps, labels.reshape(-1), count, "classes with the background, or -1 to ignore it", low=_IGNORED)


@inline
def _binary(z: Any, gamma: Any) -> tuple[Any, Any, Any, Any]:
    """p, q, -log(p) and q^gamma, for a vector of the truth's logits."""
    small = decay(-abs(z))
    tail = log1p(small)
    p, q = where(z < 0, small, 1) / (1 + small), where(z < 0, 1, small) / (1 + small)
    return p, q, maximum(-z, 0) + tail, decay(-gamma * minimum(maximum(z, 0) + tail, _FAR))


@kernel(split="X")
def _sigmoid_terms(X: Rows, labels: Flat, terms: Flat, alpha: float, gamma: float, start: int, stop: int) -> None:
    classes = X.shape[1]
    for row in range(start, stop):
        sums = zeros(np.float64)
        for first in range(0, 0 if labels[row] == _IGNORED else classes, LANES):
            x, is_object = load(X, row * classes + first, classes - first), iota() == labels[row] - 1 - first
            _, _, nll, modulation = _binary(where(is_object, x, -x), gamma)
            term = where(is_object, splat(alpha, X), 1 - alpha) * modulation * nll
            sums += convert(where(iota() < classes - first, term, 0), sums)
        terms[row] = total(sums)


@kernel(split="X")
def _sigmoid_slopes(
    X: Rows, labels: Flat, dterm: Flat, dX: Rows, alpha: float, gamma: float, start: int, stop: int
) -> None:
    classes = X.shape[1]
    for row in range(start, stop):
        for first in range(0, classes, LANES):
            at, left = row * classes + first, classes - first
            x, is_object = load(X, at, left), iota() == labels[row] - 1 - first
            p, q, nll, modulation = _binary(where(is_object, x, -x), gamma)
            slope = modulation * (q + gamma * p * minimum(nll, _FAR)) * dterm[0]
            signed = where(is_object, splat(-alpha, X), 1 - alpha) * slope
            store(dX, at, zeros(X) if labels[row] == _IGNORED else signed, left)


@operator(
    outputs="loss",
    types=_TYPES,
    images="X labels",
    samples=[
        Sample((2, 6, 2, 3), integers((2, 2, 2, 3), -1, 4), _NORMALIZER, num_classes=3, gamma=2.0, scale=0.5),
        Sample((1, 3, 2, 19), integers((1, 3, 2, 1), -1, 20), (), num_classes=19, alpha=0.6, gamma=0.5, order="NHWC"),
        Sample((1, 2, 2, 2), integers((1, 2, 2, 2), 0, 2), np.zeros(1, np.float32), num_classes=1, gamma=0.0),
        Sample((0, 80, 2, 2), np.empty((0, 1, 2, 2), np.int32), _NORMALIZER),
        Refused((1, 3, 1, 1), np.full((1, 1, 1, 1), 4, np.int32), (1,), num_classes=3, says="holds 4"),
        Refused((1, 6, 2, 2), integers((1, 1, 2, 2), 0, 2), (1,), num_classes=3, says="a label for each anchor"),
        Refused((1, 80, 1, 1), integers((1, 1, 1, 1), 0, 2), (1,), gamma=-1.0, says="gamma"),
    ],
)
def SigmoidFocalLoss(
    X: Spec, labels: Spec, normalizer: Spec, *, focal: FocalArgs, num_classes: int = 80, order: Order = "NCHW"
) -> Spec:
    """`scale` times the sum of -a (1 - p)^gamma log(p) over all logits, over max(normalizer, 1).

    X has `num_classes` channels for each anchor, and `labels` has one. A label is a class from 1 on, 0 for the
    background, or -1 to leave the anchor out. For the label's class p = sigmoid(X) and a = `alpha`. For the others
    p = 1 - sigmoid(X) and a = 1 - alpha.
    """
    return _loss_spec(X, labels, normalizer, num_classes, order)


@SigmoidFocalLoss.lowering
def _(
    steps: Steps, X: Tensor, labels: Tensor, normalizer: Tensor, loss: Tensor, focal: FocalArgs, num_classes: int
) -> None:
    _check_labels(steps, labels, num_classes + 1)
    terms = steps.scratch((labels.size,), X.dtype)
    steps.run(_sigmoid_terms, anchor_rows(X, num_classes), labels, terms, focal.alpha, focal.gamma, cost=24 * X.size)
    add_up(steps, terms, normalizer, focal.scale, loss)


@SigmoidFocalLoss.in_numpy
def _(X: Array, labels: Array, normalizer: Array, focal: FocalArgs, num_classes: int, order: Order) -> Array:
    used = labels != _IGNORED
    logits = anchors_in_numpy(X, num_classes, order)[used].astype(np.float64)
    is_object = labels[used][:, None] == np.arange(1, num_classes + 1)
    return focal.in_numpy(-np.logaddexp(0, np.where(is_object, -logits, logits)), is_object, normalizer)


def _lower_sigmoid_gradient(
    steps: Steps,
    X: Tensor,
    labels: Tensor,
    normalizer: Tensor,
    dloss: Tensor,
    dX: Tensor,
    focal: FocalArgs,
    num_classes: int,
) -> None:
    _check_labels(steps, labels, num_classes + 1)
    dterm = term_gradient(steps, dloss, normalizer, focal.scale)
    logits, slopes = anchor_rows(X, num_classes), anchor_rows(dX, num_classes)
    steps.run(_sigmoid_slopes, logits, labels, dterm, slopes, focal.alpha, focal.gamma, cost=24 * X.size)


gradient_operator(
    SigmoidFocalLoss,
    reads="X labels normalizer dloss",
    writes="dX",
    images="X labels dX",
    lower=_lower_sigmoid_gradient,
)


@inline
def _anchor_terms(X: Rows, P: Rows, row: int, label: int) -> tuple[float, float]:
    """q and -log(p) of one anchor, from its scores and their softmax."""
    q, top = 0.0, 0
    for other in range(X.shape[1]):
        q += 0.0 if other == label else P[row, other]
    if q < 0.5:
        return q, -math.log1p(-q)
    for other in range(X.shape[1]):  # the largest probability is the one that can't have underflowed
        top = other if X[row, other] > X[row, top] else top
    return q, np.float64(X[row, top]) - X[row, label] - math.log(P[row, top])


@kernel(split="X")
def _softmax_terms(
    X: Rows, P: Rows, labels: Flat, terms: Flat, alpha: float, gamma: float, start: int, stop: int
) -> None:
    for row in range(start, stop):
        terms[row] = 0
        if labels[row] != _IGNORED:
            q, nll = _anchor_terms(X, P, row, labels[row])
            terms[row] = (alpha if labels[row] else 1 - alpha) * q**gamma * nll


@kernel(split="X")
def _softmax_slopes(
    X: Rows, P: Rows, labels: Flat, dterm: Flat, dX: Rows, alpha: float, gamma: float, start: int, stop: int
) -> None:
    for row in range(start, stop):
        label = labels[row]
        if label == _IGNORED:
            dX[row, :] = 0
            continue
        q, nll = _anchor_terms(X, P, row, label)
        ratio = min(nll, _FAR) / q if q else 1.0  # which is its limit
        slope = dterm[0] * (alpha if label else 1 - alpha) * q**gamma * (1 + gamma * P[row, label] * ratio)
        for other in range(X.shape[1]):
            dX[row, other] = slope * P[row, other]
        dX[row, label] = -slope * q


@operator(
    outputs="loss probabilities",
    types=_TYPES,
    images="X labels probabilities",
    samples=[
        Sample((2, 6, 2, 3), integers((2, 2, 2, 3), -1, 3), _NORMALIZER, num_classes=3, gamma=2.0, scale=0.5),
        Sample((1, 3, 2, 19), integers((1, 3, 2, 1), -1, 19), (), num_classes=19, alpha=0.6, gamma=0.5, order="NHWC"),
        Sample((1, 2, 2, 2), integers((1, 1, 2, 2), 0, 2), np.zeros(1, np.float32), num_classes=2, gamma=0.0),
        Sample((0, 81, 2, 2), np.empty((0, 1, 2, 2), np.int32), _NORMALIZER),
        Refused((1, 3, 1, 1), np.full((1, 1, 1, 1), 3, np.int32), (1,), num_classes=3, says="holds 3"),
    ],
)
def SoftmaxFocalLoss(
    X: Spec, labels: Spec, normalizer: Spec, *, focal: FocalArgs, num_classes: int = 81, order: Order = "NCHW"
) -> list[Spec]:
    """`scale` times the sum of -a (1 - p)^gamma log(p) over all anchors, over max(normalizer, 1).

    `probabilities` is the GroupSpatialSoftmax of X, and p is that of the anchor's label. For the background, which is
    class 0, a = 1 - `alpha`, and otherwise a = alpha. A label of -1 leaves the anchor out.
    """
    return [_loss_spec(X, labels, normalizer, num_classes, order), X.like()]


@SoftmaxFocalLoss.lowering
def _(
    steps: Steps,
    X: Tensor,
    labels: Tensor,
    normalizer: Tensor,
    loss: Tensor,
    probabilities: Tensor,
    focal: FocalArgs,
    num_classes: int,
) -> None:
    _check_labels(steps, labels, num_classes)
    scores, shares = anchor_rows(X, num_classes), anchor_rows(probabilities, num_classes)
    terms = steps.scratch((labels.size,), X.dtype)
    softmax_rows(steps, scores, shares)
    steps.run(_softmax_terms, scores, shares, labels, terms, focal.alpha, focal.gamma, cost=8 * X.size)
    add_up(steps, terms, normalizer, focal.scale, loss)


@SoftmaxFocalLoss.in_numpy
def _(X: Array, labels: Array, normalizer: Array, focal: FocalArgs, num_classes: int, order: Order) -> list[Array]:
    used = labels != _IGNORED
    scores, truths = anchors_in_numpy(X, num_classes, order)[used].astype(np.float64), labels[used]
    log_p = -np.logaddexp.reduce(scores - np.take_along_axis(scores, truths[:, None], axis=1), axis=1)
    return [focal.in_numpy(log_p, truths > 0, normalizer), softmax_in_numpy(X, num_classes, order)]


def _lower_softmax_gradient(
    steps: Steps,
    X: Tensor,
    labels: Tensor,
    normalizer: Tensor,
    probabilities: Tensor,
    dloss: Tensor,
    dX: Tensor,
    focal: FocalArgs,
    num_classes: int,
) -> None:
    _check_labels(steps, labels, num_classes)
    dterm = term_gradient(steps, dloss, normalizer, focal.scale)
    scores, shares, slopes = (anchor_rows(tensor, num_classes) for tensor in (X, probabilities, dX))
    steps.run(_softmax_slopes, scores, shares, labels, dterm, slopes, focal.alpha, focal.gamma, cost=8 * X.size)


gradient_operator(
    SoftmaxFocalLoss,
    reads="X labels normalizer probabilities dloss",
    writes="dX",
    images="X labels probabilities dX",
    lower=_lower_softmax_gradient,
)


@SoftmaxFocalLoss.differentiate
def _(
    g: Backward, X: Ref, labels: Ref, normalizer: Ref, probabilities: Ref, dloss: Ref, dprobabilities: Ref = None
) -> Ref:
    dX = g.SoftmaxFocalLossGradient(X, labels, normalizer, probabilities, dloss, inherit=True)
    if dprobabilities is None:
        return dX
    return g.Add(dX, g.GroupSpatialSoftmaxGradient(probabilities, dprobabilities, inherit=True))
