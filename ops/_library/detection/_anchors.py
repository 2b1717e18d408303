"""Images whose channels are `num_classes` scores for each anchor. Channels-last, an anchor's scores are one row."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import Array, OperatorError, Shape, ShapeError, Spec, Tensor


def anchor_shape(scores: Spec, num_classes: int, order: Order) -> Shape:
    """The shape that has one channel for each anchor."""
    scores.require_rank(4, 4)
    if num_classes < 1:
        raise OperatorError(f"num_classes must be positive, not {num_classes}")
    sizes = dict(zip(order, scores.shape, strict=True))
    if sizes["C"] % num_classes:
        raise ShapeError(f"{scores} has {sizes['C']} channels, which is no multiple of num_classes={num_classes}")
    return tuple((sizes | {"C": sizes["C"] // num_classes}).values())


def anchor_rows(scores: Tensor, num_classes: int) -> Tensor:
    return scores.reshape(-1, num_classes)


def anchors_in_numpy(scores: Array, num_classes: int, order: Order) -> Array:
    """For the references: the scores with an axis for the anchors in the channels' place, and the classes last."""
    axis = order.index("C")
    before, channels, after = scores.shape[:axis], scores.shape[axis], scores.shape[axis + 1 :]
    return np.moveaxis(scores.reshape(*before, channels // num_classes, num_classes, *after), axis + 1, -1)
