"""GroupSpatialSoftmax: each anchor's probabilities of the classes."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.activation.softmax_rows import softmax_gradient_rows, softmax_rows
from netbrew.ops._library.detection._anchors import anchor_rows, anchor_shape, anchors_in_numpy
from netbrew.ops._library.shape.pixels import Order
from netbrew.ops.kit import Array, GradientOp, Refused, Sample, Spec, Steps, Tensor, operator, same_shape


def softmax_in_numpy(scores: Array, num_classes: int, order: Order) -> Array:
    grouped = anchors_in_numpy(scores, num_classes, order)
    shares = np.exp(grouped - np.logaddexp.reduce(grouped.astype(np.float64), axis=-1, keepdims=True))
    return np.asarray(np.moveaxis(shares, -1, order.index("C") + 1).reshape(scores.shape))


@operator(
    outputs="probabilities",
    images="scores probabilities",
    inplace={"probabilities": "scores"},
    gradient=GradientOp(reads="probabilities dprobabilities", writes="dscores"),
    reference=softmax_in_numpy,
    samples=[
        Sample((2, 6, 2, 3), num_classes=3),
        Sample((1, 2, 1, 38), num_classes=19, order="NHWC"),
        Sample((0, 81, 2, 2)),
        Refused((1, 7, 2, 2), num_classes=3, says="no multiple of num_classes=3"),
        Refused((1, 7, 2, 2), num_classes=0, says="positive"),
    ],
)
def GroupSpatialSoftmax(scores: Spec, *, num_classes: int = 81, order: Order = "NCHW") -> Spec:
    """At each pixel, the softmax of each run of `num_classes` channels."""
    anchor_shape(scores, num_classes, order)
    return scores.like()


@GroupSpatialSoftmax.lowering
def _(steps: Steps, scores: Tensor, probabilities: Tensor, num_classes: int) -> None:
    softmax_rows(steps, anchor_rows(scores, num_classes), anchor_rows(probabilities, num_classes))


@operator(outputs="dX", images="Y dY dX", inplace={"dX": "Y dY"})
def GroupSpatialSoftmaxGradient(Y: Spec, dY: Spec, *, num_classes: int = 81, order: Order = "NCHW") -> Spec:
    """The gradient of GroupSpatialSoftmax."""
    anchor_shape(Y, num_classes, order)
    return same_shape(Y, dY)


@GroupSpatialSoftmaxGradient.lowering
def _(steps: Steps, Y: Tensor, dY: Tensor, dX: Tensor, num_classes: int) -> None:
    softmax_gradient_rows(steps, *(anchor_rows(tensor, num_classes) for tensor in (Y, dY, dX)))
