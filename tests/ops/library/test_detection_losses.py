"""Detectron's training operators, beyond what the samples show: worked examples, huge logits and changing sizes."""

import math

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.net._runtime.operation import Operation
from netbrew.net.workspace import Workspace

ONE = np.ones(1, np.float32)


def net_of(type, inputs, outputs=1, **arguments):
    net = core.Net("loss")
    getattr(net, type)([f"in{at}" for at in range(inputs)], [f"out{at}" for at in range(outputs)], **arguments)
    return net, net.AddGradientOperators({"out0": "dout"})["in0"]


def with_gradient(type, *inputs, outputs=1, **arguments):
    (net, gradient), workspace = net_of(type, len(inputs), outputs, **arguments), Workspace()
    for name, value in {"dout": np.float32(1), **{f"in{at}": value for at, value in enumerate(inputs)}}.items():
        workspace.feed_blob(name, value)
    workspace.run(net)
    return workspace.fetch_blob("out0"), workspace.fetch_blob(gradient).ravel()


def pixel(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, -1, 1, 1)


@pytest.mark.parametrize(
    ("type", "inputs", "outputs", "reads"),
    [
        ("SigmoidCrossEntropyLoss", 2, 1, "in0 in1 dout"),
        ("SmoothL1Loss", 4, 1, "in0 in1 in2 in3 dout"),
        ("SelectSmoothL1Loss", 4, 1, "in0 in1 in2 in3 dout"),
        ("SigmoidFocalLoss", 3, 1, "in0 in1 in2 dout"),
        ("SoftmaxFocalLoss", 3, 2, "in0 in1 in2 out1 dout"),
        ("GroupSpatialSoftmax", 1, 1, "out0 dout"),
        ("SpatialNarrowAs", 2, 1, "in0 in1 dout"),
        ("SampleAs", 2, 1, "in0 in1 dout"),
        ("PSRoIPool", 2, 2, "in0 in1 out1 dout"),
        ("RoIPoolF", 2, 2, "in0 in1 out1 dout"),
        ("UpsampleNearest", 1, 1, "in0 dout"),
        ("BatchPermutation", 2, 1, "in1 dout"),
        ("AffineChannel", 3, 1, "dout in1"),
        ("RoIAlign", 2, 1, "in0 in1 dout"),
    ],
)
def test_the_gradient_operator_is_caffe2s(type, inputs, outputs, reads):
    _, backward = net_of(type, inputs, outputs)[0].Proto().op
    assert (backward.type, backward.input, backward.output) == (f"{type}Gradient", reads.split(), ["in0_grad"])


def test_cross_entropy_of_huge_and_of_ignored_logits():
    x, targets = np.float32([1e30, -1e4, np.inf, -np.inf, 0, np.nan]), np.int32([1, 1, 1, 0, 0, -1])
    loss, slopes = with_gradient("SigmoidCrossEntropyLoss", x, targets, scale=5.0)
    np.testing.assert_allclose(loss, 1e4 + math.log(2), rtol=1e-6)
    np.testing.assert_allclose(slopes, [0, -1, 0, 0, 0.5, 0], rtol=1e-6)


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
@pytest.mark.parametrize("size", [200, 1e30, np.inf])
def test_focal_losses_of_huge_logits(gamma, size):
    """A right answer costs nothing, and a wrong one its whole margin, with a slope of its weight."""
    focus = {"gamma": gamma, "num_classes": 2}
    logits, labels = pixel([size, -size, np.nan, np.nan]), pixel([1, -1], np.int32)
    loss, slopes = with_gradient("SigmoidFocalLoss", logits, labels, ONE, **focus)
    assert (loss, slopes.tolist()) == (0, [0, 0, 0, 0])
    loss, slopes = with_gradient("SigmoidFocalLoss", -logits, labels, ONE, **focus)
    np.testing.assert_allclose([loss, *slopes], [size, -0.25, 0.75, 0, 0], rtol=1e-6)

    loss, slopes = with_gradient("SoftmaxFocalLoss", pixel([-size, 0, np.nan, 0]), labels, ONE, outputs=2, **focus)
    assert (loss, slopes.tolist()) == (0, [0, 0, 0, 0])
    loss, slopes = with_gradient("SoftmaxFocalLoss", pixel([0, -size, np.nan, 0]), labels, ONE, outputs=2, **focus)
    np.testing.assert_allclose([loss, *slopes], [size / 4, 0.25, -0.25, 0, 0], rtol=1e-6)


def test_focal_losses_keep_their_digits_where_p_rounds_to_1():
    q, label = math.exp(-20), pixel([1], np.int32)
    loss, slopes = with_gradient("SigmoidFocalLoss", pixel([20]), label, ONE, num_classes=1)
    np.testing.assert_allclose([loss, *slopes], [q * q / 4, -q * q / 2], rtol=1e-4)
    loss, slopes = with_gradient("SoftmaxFocalLoss", pixel([0, 20]), label, ONE, outputs=2, num_classes=2)
    np.testing.assert_allclose([loss, *slopes], [q * q / 4, q * q / 2, -q * q / 2], rtol=1e-4)


@pytest.mark.parametrize(("type", "outputs"), [("SigmoidFocalLoss", 1), ("SoftmaxFocalLoss", 2)])
def test_a_nan_that_counts_shows_in_the_loss_and_the_gradient(type, outputs):
    loss, slopes = with_gradient(type, pixel([np.nan, 0]), pixel([1], np.int32), ONE, outputs=outputs, num_classes=2)
    assert np.isnan(loss) and np.isnan(slopes[0])


def test_smooth_l1_on_both_sides_of_beta():
    errors, zeros, inside = (
        np.float32([[0.25, -3], [1e30, 0]]),
        np.zeros((2, 2), np.float32),
        np.float32([[1, 2], [0, 1]]),
    )
    loss, slopes = with_gradient("SmoothL1Loss", errors, zeros, inside, zeros + 4, beta=0.5)
    np.testing.assert_allclose([loss, *slopes], [2 * (0.0625 + 5.75), 1, -4, 0, 0])


@pytest.mark.parametrize("location", [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1], [0, np.nan, 0, 0]])
def test_a_location_outside_the_predictions_is_refused(location):
    with pytest.raises(ops.NetError, match="row 0 of locations"):
        with_gradient("SelectSmoothL1Loss", pixel([0] * 4), np.zeros((1, 4), np.float32), np.float32([location]), ONE)


def test_each_bin_of_a_position_sensitive_pool_reads_its_own_channel():
    X = np.arange(16, dtype=np.float32).reshape(4, 4) + pixel([0, 100, 200, 300])
    op = core.CreateOperator("PSRoIPool", ["X", "rois"], ["Y", "channels"], group_size=2, spatial_scale=0.5)
    Y, channels = ops.evaluate(op, [X, np.float32([[0, 0, 0, 7, 7]])])
    assert (Y.ravel().tolist(), channels.ravel().tolist()) == ([2.5, 104.5, 210.5, 312.5], [0, 1, 2, 3])


def sized_inputs(type, rng, count, height, width):
    scores, labels = (count, 4, height, width), rng.integers(-1, 2, (count, 2, height, width), np.int32)
    corners = np.zeros((height - 2, 4), np.float32)
    others = {
        "SigmoidCrossEntropyLoss": [rng.integers(-1, 2, scores, np.int32)],
        "SmoothL1Loss": list(rng.random((3, *scores), np.float32)),
        "SelectSmoothL1Loss": [corners + 1, corners, ONE],
        "SigmoidFocalLoss": [labels, ONE],
        "SoftmaxFocalLoss": [labels, ONE],
        "GroupSpatialSoftmax": [],
        "SpatialNarrowAs": [np.zeros((count, 4, height - 1, width - 2), np.float32)],
        "PSRoIPool": [np.float32([[0, 0, 1, 3, 4]] * height)],
    }
    return [rng.standard_normal(scores, np.float32), *others[type]]


@pytest.mark.parametrize(
    ("type", "outputs", "arguments"),
    [
        ("SigmoidCrossEntropyLoss", 1, {}),
        ("SmoothL1Loss", 1, {}),
        ("SelectSmoothL1Loss", 1, {}),
        ("SigmoidFocalLoss", 1, {"num_classes": 2}),
        ("SoftmaxFocalLoss", 2, {"num_classes": 2}),
        ("GroupSpatialSoftmax", 1, {"num_classes": 2}),
        ("SpatialNarrowAs", 1, {}),
        ("PSRoIPool", 2, {"group_size": 2}),
    ],
)
def test_one_plan_serves_images_of_any_size(type, outputs, arguments, monkeypatch):
    rng, created, fresh = np.random.default_rng(0), Workspace(), Workspace()
    net = core.Net("sizes")
    names = [f"in{at}" for at in range(len(sized_inputs(type, rng, 1, 3, 3)))]
    getattr(net, type)(names, [f"out{at}" for at in range(outputs)], **arguments)
    gradient = net.AddGradientOperators([net.SumSqrElements("out0", "loss")])["in0"]
    compile, lowered = Operation.compile, []
    monkeypatch.setattr(Operation, "compile", lambda *args: (lowered.append(1), compile(*args))[1])
    for step, size in enumerate([(2, 5, 6), (3, 7, 9), (5, 6, 13), (4, 9, 7), (2, 8, 11), (6, 4, 5), (3, 11, 8)]):
        for name, value in zip(names, sized_inputs(type, rng, *size), strict=True):
            created.feed_blob(name, value)
            fresh.feed_blob(name, value)
        if not step:
            created.create_net(net)
        lowered.clear()
        created.run_net(net)
        assert step < 4 or not lowered
        fresh.run(net)
        for name in "out0", gradient:
            np.testing.assert_array_equal(created.fetch_blob(name), fresh.fetch_blob(name))
