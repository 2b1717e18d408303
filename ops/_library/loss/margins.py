"""Hinge losses on pairs. At the hinge itself, the gradient is that of the sloping side."""

from __future__ import annotations

import numpy as np

from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Backward,
    Flat,
    Ref,
    Refused,
    Sample,
    Spec,
    gradient_operator,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, convert, load, maximum, store, where

_SIGNS = np.resize(np.array([1, -1, -1], np.int32), 19)


@kernel(split="loss")
def _ranking(X1: Flat, X2: Flat, Y: Flat, loss: Flat, margin: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        lead = convert(load(Y, i, stop - i), X1) * (load(X1, i, stop - i) - load(X2, i, stop - i))
        store(loss, i, maximum(margin - lead, 0), stop - i)


@kernel(split="dloss")
def _ranking_gradient(
    X1: Flat, X2: Flat, Y: Flat, dloss: Flat, dX1: Flat, dX2: Flat, margin: float, start: int, stop: int
) -> None:
    for i in range(start, stop, LANES):
        sign = convert(load(Y, i, stop - i), X1)
        lead = sign * (load(X1, i, stop - i) - load(X2, i, stop - i))
        push = where(lead > margin, 0, sign * load(dloss, i, stop - i))
        store(dX1, i, -push, stop - i)
        store(dX2, i, push, stop - i)


@operator(
    outputs="loss",
    types={"X1 X2": FLOATS, "Y": INDICES},
    kernel=_ranking,
    reference=lambda X1, X2, Y, margin: np.maximum(margin - Y.reshape(X1.shape) * (X1 - X2.reshape(X1.shape)), 0),
    samples=[
        Sample((19,), (19,), _SIGNS),
        Sample((19,), (19,), _SIGNS, margin=0.25),
        Sample((0,), (0,), _SIGNS[:0]),
        Refused((3,), (3,), _SIGNS, says="3 elements"),
    ],
)
def MarginRankingCriterion(X1: Spec, X2: Spec, Y: Spec, *, margin: float = 1.0) -> Spec:
    """max(0, margin - Y * (X1 - X2)), where Y is 1 if X1 should rank higher and -1 if X2 should."""
    for other in X2, Y:
        other.require_size(X1.size, f"to match {X1}")
    return X1.like()


@gradient_operator(MarginRankingCriterion, "X1 X2 Y dloss", "dX1 dX2", kernel=_ranking_gradient).differentiate
def _(g: Backward, X1: Ref, X2: Ref, Y: Ref, ddX1: Ref, ddX2: Ref) -> list[Ref]:
    lead = g.Sub(ddX1, g.ResizeLike(ddX2, X1))
    return [None, None, None, g.MarginRankingCriterionGradient(X1, X2, Y, lead, outputs=2, inherit=True)[0]]


@kernel(split="loss")
def _embedding(S: Flat, Y: Flat, loss: Flat, margin: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        s = load(S, i, stop - i)
        store(loss, i, where(load(Y, i, stop - i) == 1, 1 - s, maximum(s - margin, 0)), stop - i)


@kernel(split="dloss")
def _embedding_gradient(S: Flat, Y: Flat, dloss: Flat, dS: Flat, margin: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        d = load(dloss, i, stop - i)
        store(dS, i, where(load(Y, i, stop - i) == 1, -d, where(load(S, i, stop - i) < margin, 0, d)), stop - i)


@operator(
    outputs="loss",
    types={"S": FLOATS, "Y": INDICES},
    kernel=_embedding,
    reference=lambda S, Y, margin: np.where(Y.reshape(S.shape) == 1, 1 - S, np.maximum(S - margin, 0)),
    samples=[Sample((19,), _SIGNS), Sample((19,), _SIGNS, margin=0.5), Refused((3,), _SIGNS, says="3 elements")],
)
def CosineEmbeddingCriterion(S: Spec, Y: Spec, *, margin: float = 0.0) -> Spec:
    """For similarities S: 1 - S where Y is 1, which marks a matching pair, and max(0, S - margin) elsewhere."""
    Y.require_size(S.size, f"to match {S}")
    return S.like()


@gradient_operator(CosineEmbeddingCriterion, "S Y dloss", "dS", kernel=_embedding_gradient).differentiate
def _(g: Backward, S: Ref, Y: Ref, ddS: Ref) -> list[Ref]:
    return [None, None, g.CosineEmbeddingCriterionGradient(S, Y, ddS, inherit=True)]
