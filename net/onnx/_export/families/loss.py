"""Losses and their gradients, and the summaries of a batch."""

from __future__ import annotations

import math

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.gradients.reduce import spread
from netbrew.net.onnx._export.families.reduce import over
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import TINY

_CEILING = -math.log(TINY)  # on one class's surprise


def _rows(g: Builder, X: Value) -> Value:
    """The rows of probabilities. A vector is one row."""
    return g.fold(X, 1) if X.ndim > 1 else g.unsqueeze(X, [0])


def _column(g: Builder, vector: Value) -> Value:
    return g.widen(g.flat(vector), 2)


def _at_label(g: Builder, rows: Value, label: Value) -> Value:
    return g.GatherElements(rows, _column(g, label), axis=1)


def _is_label(g: Builder, rows: Value, label: Value) -> Value:
    return g.Equal(g.count_to(rows.size(1)), g.cast(_column(g, label), np.int64))


@rule("LabelCrossEntropy")
def label_entropy(g: Builder, X: Value, label: Value) -> Value:
    return g.flat(-g.Log(g.Max(_at_label(g, _rows(g, X), label), TINY)))


@rule("LabelCrossEntropyGradient")
def label_entropy_gradient(g: Builder, X: Value, label: Value, dY: Value) -> Value:
    rows = _rows(g, X)
    return g.like(g.Where(_is_label(g, rows, label), -_column(g, dY) / g.Max(_at_label(g, rows, label), TINY), 0), X)


@rule("CrossEntropy")
def entropy(g: Builder, X: Value, label: Value) -> Value:
    return -g.sum(_rows(g, g.like(label, X) * g.Log(g.Max(X, TINY))), [1], keepdims=False)


@rule("CrossEntropyGradient")
def entropy_gradient(g: Builder, X: Value, label: Value, dY: Value) -> Value:
    return g.like(-_column(g, dY) * _rows(g, g.like(label, X) / g.Max(X, TINY)), X)


rule("MakeTwoClass")(lambda g, X: g.Concat(g.unsqueeze(1 - X, [-1]), g.unsqueeze(X, [-1]), axis=-1))
rule("MakeTwoClassGradient")(lambda g, dY: g.pick(dY, -1, 1) - g.pick(dY, -1, 0))


class _Examples:
    """The rows of a softmax loss: the label of each, and its share of the loss. The label -1 may be `optional`."""

    def __init__(
        self, g: Builder, rows: Value, label: Value, weights: Value | None, scale: float, by_count: bool, optional: bool
    ) -> None:
        self._g, self._is_soft, self._optional = g, label.dtype.kind == "f", optional
        self._label = g.like(label, rows) if self._is_soft else _column(g, label)
        shares = _column(g, weights) if weights else g.fill([rows.size(0), 1], 1, rows.dtype)
        shares = self._counted(shares)
        whole = g.cast(rows.size(0), rows.dtype) if by_count else g.sum(shares, [0, 1], keepdims=False)
        self._shares = shares * g.Where(g.Equal(whole, 0), 0, scale / whole)

    def loss(self, rows: Value, is_capped: bool = False) -> Value:
        g = self._g
        logs = g.LogSoftmax(rows, axis=1)
        if self._is_soft:
            surprises = g.sum(self._label * g.Min(-logs, _CEILING), [1])
        else:
            surprises = -_at_label(g, logs, self._label)
            surprises = self._counted(g.Min(surprises, _CEILING) if is_capped else surprises)
        return g.sum(surprises * self._shares, [0, 1], keepdims=False)

    def gradient(self, softmax: Value, dloss: Value, without_label: bool) -> Value:
        g = self._g
        shares = self._shares * g.reshape(dloss, [])
        if without_label:
            return softmax * shares
        targets = self._label if self._is_soft else g.cast(_is_label(g, softmax, self._label), softmax.dtype)
        return self._counted(softmax - targets) * shares

    def _counted(self, rows: Value) -> Value:
        return self._g.Where(self._label < 0, 0, rows) if self._optional else rows


def _ignoring(g: Builder, label: Value, ignore_index: int | None) -> Value:
    """The labels, with -1 for those that don't count."""
    return label if ignore_index is None else g.Where(g.Equal(label, ignore_index), -1, label)


# The label's type says what `label_prob` does.
@rule("SoftmaxWithLoss", ignores="label_prob")
def softmax_loss(
    g: Builder, X: Value, label: Value, weights: Value | None, axis: int, scale: float, average_by_batch_size: bool,
    ignore_index: int | None,
) -> list[Value]:  # fmt: skip
    rows, label = g.fold(X, axis), _ignoring(g, label, ignore_index)
    examples = _Examples(g, rows, label, weights, scale, average_by_batch_size, optional=ignore_index is not None)
    return [g.like(g.Softmax(rows, axis=1), X), examples.loss(rows)]


@rule("SoftmaxWithLossGradient", ignores="label_prob")
def softmax_loss_gradient(
    g: Builder,
    label: Value,
    rest: list[Value],
    axis: int,
    scale: float,
    average_by_batch_size: bool,
    ignore_index: int | None,
    without_label: bool,
) -> Value:
    *weights, softmax, dloss = rest
    rows, label, optional = g.fold(softmax, axis), _ignoring(g, label, ignore_index), ignore_index is not None
    examples = _Examples(g, rows, label, next(iter(weights), None), scale, average_by_batch_size, optional)
    return g.like(examples.gradient(rows, dloss, without_label), softmax)


@rule("SpatialSoftmaxWithLoss")
def spatial_loss(g: Builder, X: Value, label: Value, weights: Value | None, scale: float) -> list[Value]:
    rows = g.fold(g.move_axis(X, 1, -1), -1)
    examples = _Examples(g, rows, label, weights, scale, by_count=False, optional=True)
    return [g.Softmax(X, axis=1), examples.loss(rows, is_capped=True)]


@rule("SpatialSoftmaxWithLossGradient")
def spatial_loss_gradient(g: Builder, label: Value, rest: list[Value], scale: float, without_label: bool) -> Value:
    *weights, softmax, dloss = rest
    pixels = g.move_axis(softmax, 1, -1)
    rows = g.fold(pixels, -1)
    examples = _Examples(g, rows, label, next(iter(weights), None), scale, by_count=False, optional=True)
    return g.move_axis(g.like(examples.gradient(rows, dloss, without_label), pixels), -1, 1)


@rule("SigmoidCrossEntropyWithLogits WeightedSigmoidCrossEntropyWithLogits")
def sigmoid_loss(
    g: Builder,
    logits: Value,
    targets: Value,
    weights: Value | None = None,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
) -> Value:
    if_yes, if_no = g.Softplus(-logits), g.Softplus(logits)
    if_yes, if_no = (if_yes, -if_yes) if log_D_trick else (-logits if unjoined_lr_loss else if_yes, if_no)
    losses = targets * if_yes + (1 - targets) * if_no
    return over(g, "Mean", losses * weights if weights else losses, range(logits.ndim)[-1:])


@rule("SigmoidCrossEntropyWithLogitsGradient WeightedSigmoidCrossEntropyWithLogitsGradient")
def sigmoid_loss_gradient(
    g: Builder,
    dY: Value,
    logits: Value,
    targets: Value,
    weights: Value | None = None,
    log_D_trick: bool = False,
    unjoined_lr_loss: bool = False,
) -> Value:
    if log_D_trick:
        slopes = (1 - targets * 2) * g.Sigmoid(-logits)
    else:
        slopes = g.Sigmoid(logits) * (1 - targets if unjoined_lr_loss else 1) - targets
    return spread(g, "Mean", logits, dY, range(logits.ndim)[-1:]) * (slopes * weights if weights else slopes)


@rule("MarginRankingCriterion")
def ranking(g: Builder, X1: Value, X2: Value, Y: Value, margin: float) -> Value:
    return g.Relu(margin - g.cast(g.like(Y, X1), X1.dtype) * (X1 - g.like(X2, X1)))


@rule("MarginRankingCriterionGradient")
def ranking_gradient(g: Builder, X1: Value, X2: Value, Y: Value, dloss: Value, margin: float) -> list[Value]:
    signs = g.cast(g.like(Y, X1), X1.dtype)
    push = g.Where(signs * (X1 - g.like(X2, X1)) > margin, 0, signs * dloss)
    return [-push, g.like(push, X2)]


@rule("CosineEmbeddingCriterion")
def embedding(g: Builder, S: Value, Y: Value, margin: float) -> Value:
    return g.Where(g.Equal(g.like(Y, S), 1), 1 - S, g.Relu(S - margin))


@rule("CosineEmbeddingCriterionGradient")
def embedding_gradient(g: Builder, S: Value, Y: Value, dloss: Value, margin: float) -> Value:
    return g.Where(g.Equal(g.like(Y, S), 1), -dloss, g.Where(margin > S, 0, dloss))


@rule("Accuracy")
def accuracy(g: Builder, X: Value, label: Value, top_k: int) -> Value:
    score, is_earlier = _at_label(g, X, label), g.count_to(X.size(1)) < g.cast(_column(g, label), np.int64)
    ahead = g.sum(g.cast((score < X) | (g.Equal(X, score) & is_earlier), np.int32), [1])
    hits = g.cast((ahead < top_k) & g.Not(g.IsNaN(score)), X.dtype)
    return g.sum(hits, [0, 1], keepdims=False) / g.cast(X.size(0), X.dtype)


rule("Perplexity")(lambda g, X: g.Exp(-over(g, "Mean", g.Log(X), range(X.ndim))))
