"""Cross-entropies of independent yes-or-no scores, averaged over the last axis."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.reduce.statistics import MEAN
from netbrew.ops.kit import (
    Array,
    Backward,
    Flat,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Shape,
    Spec,
    Steps,
    Tensor,
    gradient_operator,
    kernel,
    operator,
    positive,
    same_shape,
    uniform,
)
from netbrew.ops.vector.simd import LANES, load, maximum, store
from netbrew.ops.vector.vmath import sigmoid, softplus


@kernel(split="logits")
def _losses(
    logits: Flat, targets: Flat, weights: Flat, losses: Flat, flipped: bool, unjoined: bool, start: int, stop: int
) -> None:
    for i in range(start, stop, LANES):
        x, t = load(logits, i, stop - i), load(targets, i, stop - i)
        tail = softplus(-abs(x))  # added last, so that it isn't lost beside a large x
        if flipped:
            loss = (2 * t - 1) * (maximum(-x, 0) + tail)
        elif unjoined:
            loss = (1 - t) * (maximum(x, 0) + tail) - x * t
        else:
            loss = maximum(x, 0) - x * t + tail
        store(losses, i, loss * load(weights, i, stop - i) if len(weights) else loss, stop - i)


@kernel(split="logits")
def _times_slopes(
    logits: Flat, targets: Flat, weights: Flat, dlogits: Flat, flipped: bool, unjoined: bool, start: int, stop: int
) -> None:
    for i in range(start, stop, LANES):
        x, t = load(logits, i, stop - i), load(targets, i, stop - i)
        p = sigmoid(-x if flipped else x)
        slope = (1 - 2 * t) * p if flipped else (1 - t) * p - t if unjoined else p - t
        if len(weights):
            slope *= load(weights, i, stop - i)
        store(dlogits, i, slope * load(dlogits, i, stop - i), stop - i)


def _kept(logits: Spec) -> Shape:
    return (*logits.shape[:-1], 1)[: logits.ndim]


def _lower(
    steps: Steps,
    logits: Tensor,
    targets: Tensor,
    Y: Tensor,
    weights: Tensor | None = None,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
) -> None:
    losses = steps.scratch(logits.shape, logits.dtype)
    steps.run(_losses, logits, targets, weights, losses, log_D_trick, unjoined_lr_loss, cost=16 * logits.size)
    MEAN.lower(steps, losses, Y, _kept(logits))


def _lower_gradient(
    steps: Steps,
    dY: Tensor,
    logits: Tensor,
    targets: Tensor,
    dlogits: Tensor,
    weights: Tensor | None = None,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
) -> None:
    MEAN.lower_gradient(steps, logits, None, dY, dlogits, _kept(logits))
    steps.run(_times_slopes, logits, targets, weights, dlogits, log_D_trick, unjoined_lr_loss, cost=8 * logits.size)


def _in_numpy(
    logits: Array, targets: Array, weights: Array | int = 1, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    if_yes, if_no = np.logaddexp(0, -logits), np.logaddexp(0, logits)
    if_yes, if_no = (if_yes, -if_yes) if log_D_trick else (-logits if unjoined_lr_loss else if_yes, if_no)
    return np.asarray(np.atleast_1d(weights * (targets * if_yes + (1 - targets) * if_no)).mean(-1))


@operator(
    lower=_lower,
    reference=_in_numpy,
    samples=[
        Sample((3, 19), uniform((3, 19), 0, 1)),
        Sample((2, 3, 1), uniform((2, 3, 1), 0, 1), log_D_trick=1),
        Sample((5,), uniform((5,), 0, 1), unjoined_lr_loss=1),
        Sample((), ()),
        Sample((0, 3), (0, 3)),
        Refused((2, 1), (2,), says="same shape"),
        Refused((2,), (2,), log_D_trick=1, unjoined_lr_loss=1, says="both"),
    ],
)
def SigmoidCrossEntropyWithLogits(
    logits: Spec, targets: Spec, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Spec:
    """The cross-entropy of p = sigmoid(logits) against `targets`, averaged over the last axis.

    With `log_D_trick` a target of 0 costs log(p), as for a GAN's generator. With `unjoined_lr_loss` a target of 1 costs
    -logit, which also takes back an earlier 0 for the same example.
    """
    if log_D_trick and unjoined_lr_loss:
        raise OperatorError("log_D_trick and unjoined_lr_loss can't both be set")
    return same_shape(logits, targets).like(logits.shape[:-1])


@operator(
    lower=_lower,
    reference=_in_numpy,
    samples=[Sample((3, 19), uniform((3, 19), 0, 1), positive((3, 19))), Refused((2,), (2,), (1,), says="same shape")],
)
def WeightedSigmoidCrossEntropyWithLogits(logits: Spec, targets: Spec, weights: Spec) -> Spec:
    """`weights` times the cross-entropy of sigmoid(logits) against `targets`, averaged over the last axis."""
    return same_shape(logits, targets, weights).like(logits.shape[:-1])


def _second_order(
    g: Backward,
    dY: Ref,
    logits: Ref,
    targets: Ref,
    ddlogits: Ref,
    weights: Ref = None,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
) -> tuple[Ref, Ref]:
    slopes = g.emit(g.forward.type, g.filled(dY, 1), logits, targets, weights, inherit=True)
    of_dy = g.ReduceBackSum(g.ExpandDims(g.Mul(ddlogits, slopes), dims=[0]))  # a scalar has no axis to sum
    shares = g.emit(g.forward.type, dY, g.filled(logits, 0), g.filled(logits, -0.5), weights)  # where the slope is 1
    if log_D_trick or unjoined_lr_loss:
        misses = g.Sub(g.filled(targets, 1), targets)
        shares = g.Mul(shares, g.Sub(targets, misses) if log_D_trick else misses)
    return g.ResizeLike(of_dy, dY), g.SigmoidGradient(g.Sigmoid(logits), g.Mul(ddlogits, shares))


for _loss, _more in (SigmoidCrossEntropyWithLogits, ""), (WeightedSigmoidCrossEntropyWithLogits, "weights"):
    gradient_operator(_loss, f"dY logits targets {_more}", "dlogits", lower=_lower_gradient, gradient=_second_order)
