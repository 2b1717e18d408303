"""The window and the pools, beyond what the samples show."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core, eager
from netbrew.net.workspace import Workspace
from netbrew.ops._library.conv.window import Window
from netbrew.proto import make_argument
from netbrew.transforms import graph_pass
from netbrew.transforms.autodiff import add_gradients


def run(type, *inputs, **arguments):
    names = [f"in{index}" for index in range(len(inputs))]
    arrays = [np.asarray(value, np.float32) for value in inputs]
    return ops.evaluate(core.CreateOperator(type, names, ["out"], **arguments), arrays)[0]


@pytest.mark.parametrize(
    ("size", "arguments", "placed"),
    [
        (8, {"kernel": 3, "stride": 2, "pads": (1, 0)}, (4, 1, 0)),
        (8, {"kernel": 3, "dilation": 3}, (2, 0, 0)),
        (8, {"kernel": 3, "stride": 2, "legacy_pad": 1}, (3, 0, 0)),
        (8, {"kernel": 3, "stride": 2, "legacy_pad": 2}, (4, 0, 1)),
        (8, {"kernel": 3, "dilation": 2, "legacy_pad": 2}, (8, 2, 2)),
        (9, {"kernel": 1, "stride": 3, "legacy_pad": 2}, (3, -1, -1)),
        (8, {"kernel": 3, "stride": 2, "legacy_pad": 3}, (4, 0, 2)),
        (2, {"kernel": 3, "stride": 2, "legacy_pad": 3}, (1, 0, 2)),
        (3, {"kernel": 2, "stride": 2, "pad": 1, "legacy_pad": 3}, (2, 1, 1)),
        (5, {"kernel": 1, "stride": 3, "legacy_pad": 3}, (2, 0, 0)),  # Caffe2 adds a window outside the input
        (7, {"kernel": 2, "global_pooling": True}, (1, 0, 0)),
    ],
)
def test_output_size_and_pads(size, arguments, placed):
    place = Window(**arguments).over(ops.Spec((1, 1, size)))
    assert place.output + place.before + place.after == placed


def test_a_filter_gives_the_kernel_or_agrees_with_it():
    X = ops.Spec((2, 6, 7, 3))
    place = Window(order="NHWC").over(X, (2, 3))
    assert (place.batch, place.channels, place.kernel, place.output) == (2, 3, (2, 3), (5, 5))
    with pytest.raises(ops.ShapeError, match="the filter's is"):
        Window(kernel=2).over(X, (2, 3))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({}, "needs the argument kernel"),
        ({"kernel": 0}, "kernel must be from 1"),
        ({"kernel": 2, "stride": 0}, "stride must be from 1"),
        ({"kernel": 2, "stride": 2**62}, "stride must be from 1"),
        ({"kernel": 2, "pad": -1}, "pad must be from 0"),
        ({"kernels": [2, 2, 2]}, "must have 2 values"),
        ({"kernel": 2, "pads": [1, 1]}, "must have 4 values"),
        ({"kernel": 2, "pad": 1, "legacy_pad": 2}, "no pad can be given"),
        ({"kernel": 2, "legacy_pad": 4}, "legacy_pad"),
        ({"kernel": 2, "dilation": 2}, "no dilation"),
        ({"kernel": 2, "order": "CHWN"}, "order"),
        ({"global_pooling": 1, "stride": 2}, "global_pooling takes no"),
    ],
)
def test_bad_arguments_are_refused(arguments, says):
    with pytest.raises(ops.NetError, match=says):
        run("MaxPool", np.ones((1, 1, 4, 4)), **arguments)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"stride_h": 2}, "stride_h without stride_w"),
        ({"strid": 2}, 'no argument "strid"'),
        ({"stride": 2, "strides": [1, 1]}, "stride besides strides"),
    ],
)
def test_an_argument_with_no_effect_is_refused_in_new_code_and_ignored_in_a_file(arguments, says):
    image = np.ones((1, 1, 4, 4), np.float32)
    for new_code in (
        lambda: run("MaxPool", image, kernel=2, **arguments),
        lambda: eager.ops.MaxPool(image, kernel=2, **arguments),
        lambda: graph_pass(lambda g: g.at_end().MaxPool(g["x"], kernel=2, **arguments)).apply(
            core.Net("n").Relu("x").Net()
        ),
    ):
        with pytest.raises(ops.OperatorError, match=says):
            new_code()
    loaded = core.CreateOperator("MaxPool", "x", "y", kernel=2)
    loaded.arg.extend(make_argument(*item) for item in arguments.items())
    with pytest.warns(ops.ArgumentWarning, match=says):
        assert ops.evaluate(loaded, [image])[0].shape == (1, 1, 3, 3)


def test_an_image_with_no_pixels_is_refused():
    with pytest.raises(ops.ShapeError, match="no pixels"):
        run("AveragePool", np.ones((1, 1, 0)), kernel=2, pad=1)


@pytest.mark.parametrize("type", ["MaxPoolGradient", "AveragePoolGradient", "LpPoolGradientGradient"])
def test_gradient_operators_refuse_mismatched_inputs(type):
    with pytest.raises(ops.ShapeError):
        run(type, np.ones((1, 1, 4, 4)), np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2)), kernel=2)


@st.composite
def poolings(draw):
    """A channels-last shape and a window's arguments."""
    kernels = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    pads = [draw(st.integers(0, size - 1)) for size in kernels * 2]
    spatial = [draw(st.integers(size, size + 4)) for size in kernels]
    shape = (draw(st.integers(1, 2)), *spatial, draw(st.sampled_from([1, 3, 16, 21])))
    return shape, {"kernels": kernels, "strides": [draw(st.integers(1, 4)) for _ in kernels], "pads": pads}


@settings(max_examples=40)
@given(poolings())
def test_random_windows_shared_among_threads(eager_threads, pooling):
    shape, arguments = pooling
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, shape).astype(np.float32)  # with ties
    largest, mean = (run(type, X, order="NHWC", **arguments) for type in ("MaxPool", "AveragePool"))
    dY = rng.normal(size=mean.shape)
    of_largest, of_mean = np.zeros(shape), np.zeros(shape)
    for index in np.ndindex(mean.shape[1:-1]):
        first = np.multiply(index, arguments["strides"]) - arguments["pads"][: len(index)]
        box = (slice(None), *map(slice, np.maximum(first, 0), first + arguments["kernels"]))
        pixel, axes = (slice(None), *(slice(i, i + 1) for i in index)), tuple(range(1, len(index) + 1))
        np.testing.assert_array_equal(largest[pixel], X[box].max(axes, keepdims=True))
        np.testing.assert_allclose(mean[pixel], X[box].mean(axes, keepdims=True), atol=1e-5)
        ties = X[box] == largest[pixel]
        of_largest[box] += ties / ties.sum(axes, keepdims=True) * dY[pixel]
        of_mean[box] += dY[pixel] * dY[pixel].size / X[box].size
    for type, Y, expected in ("MaxPoolGradient", largest, of_largest), ("AveragePoolGradient", mean, of_mean):
        np.testing.assert_allclose(run(type, X, Y, dY, order="NHWC", **arguments), expected, atol=1e-4)


def test_max_keeps_nan_and_never_takes_the_padding():
    X = [[[-np.inf, 1, np.nan, np.nan, 3, -2, -4]]]
    np.testing.assert_array_equal(run("MaxPool", X, kernel=2, stride=2, pads=[1, 0]), [[[-np.inf, np.nan, np.nan, -2]]])


def test_a_long_average_stays_accurate():
    assert run("AveragePool", np.full((1, 1, 300_000), 0.1), global_pooling=1).item() == pytest.approx(0.1, rel=1e-6)


def test_a_window_of_zeros_has_finite_lp_gradients_of_both_orders():
    net = core.Net("zeros")
    net.LpPool("X", "Y", kernel=2, stride=2)
    names, workspace = ["Y"], Workspace()
    for seed in "like_Y", "like_X":
        names.append(add_gradients(net.Proto(), {names[-1]: seed})["X"])
    for name, value in {"X": [0, 0, 3, 4], "like_Y": [1, 1], "like_X": [1, 1, 1, 1]}.items():
        workspace.create_blob(name).set(np.array([[value]], np.float32))
    workspace.run(net.Proto())
    first, second = (workspace.fetch_blob(name).ravel() for name in names[1:])
    np.testing.assert_allclose(first, [0, 0, 0.6, 0.8], atol=1e-6)
    np.testing.assert_allclose(second, [0, 0, 0.032, -0.024], atol=1e-6)


@pytest.mark.parametrize(
    "type", ["Conv", "Conv2D", "ConvTranspose", "Int8Conv", "Int8ConvTranspose", "LpPool", "MaxPool"]
)
def test_every_operator_with_a_window_refuses_half_a_setting(type):
    with pytest.raises(ops.OperatorError, match="stride_h without stride_w"):
        core.CreateOperator(type, ["x"] if "Pool" in type else ["x", "w", "b"], "y", kernel=3, stride_h=2)
