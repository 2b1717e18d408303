"""Gradient operators with the inputs that earlier versions of Caffe2 saved: each works, or is refused by name."""

import numpy as np
import pytest
from calls import apply, run

from netbrew import ops
from netbrew.net import core

F = np.float32


def test_div_gradient_from_the_divisor_the_quotient_and_its_gradient():
    """The real Caffe2 gives these."""
    inputs = F([2, 4]), F([[3, 1], [1, 2]]), F([[1, 1], [2, 2]])
    dA, dB = apply("DivGradient", *inputs, outputs=2)
    assert (dA.tolist(), dB.tolist()) == ([[0.5, 0.25], [1, 0.5]], [-2.5, -1.25])
    dA, dB = apply("DivGradient", *inputs, outputs=2, broadcast=1, axis=0)
    assert (dA.tolist(), dB.tolist()) == ([[0.5, 0.5], [0.5, 0.5]], [-2, -1.5])


@pytest.mark.parametrize(
    ("type", "wanted"),
    [
        ("ReduceFrontSumGradient", [[2, 4], [2, 4]]),
        ("ReduceFrontMeanGradient", [[1, 2], [1, 2]]),
        ("ReduceBackSumGradient", [[2, 2], [4, 4]]),
        ("ReduceBackMeanGradient", [[1, 1], [2, 2]]),
    ],
)
def test_a_shape_in_place_of_the_input(type, wanted):
    assert apply(type, F([2, 4]), np.int64([2, 2])).tolist() == wanted
    net = core.Net("old")
    getattr(net, type)(["dy", net.Shape("x")], "dx")
    assert run(net, x=np.zeros((2, 2), F), dy=F([2, 4])).fetch_blob("dx").tolist() == wanted


def test_integer_data_under_a_cast_is_not_taken_for_a_shape():
    net = core.Net("counts")
    found = net.AddGradientOperators([net.Cast(net.ReduceFrontSum("x"))])["x"]
    assert run(net, x=np.int64([5, 7])).fetch_blob(str(found)).tolist() == [0, 0]


def test_detectrons_affine_channel_gradient_has_the_scale_first():
    dY = np.arange(8, dtype=F).reshape(1, 2, 2, 2)
    wanted = [0, 2, 4, 6, -4, -5, -6, -7]
    assert apply("AffineChannelGradient", F([2, -1]), dY).ravel().tolist() == wanted
    net = core.Net("old")
    net.AffineChannelGradient([net.Copy("scale"), "dy"], "dx")
    assert run(net, scale=F([2, -1]), dy=dY).fetch_blob("dx").ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("type", "inputs", "outputs"),
    [("FCGradient", 4, 3), ("LRNGradient", 4, 1), ("AveragedLossGradient", 1, 1), ("LSTMUnitGradient", 8, 2)],
)
def test_other_counts_of_inputs_or_outputs_are_refused(type, inputs, outputs):
    with pytest.raises(ops.NetError, match=f"{type}.*takes"):
        apply(type, *[F([1])] * inputs, outputs=outputs, size=1)
