"""The activations far from zero, on long rows, and in place."""

import math

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace

FAR = np.float32([-1e9, -200, -50, 50, 200, 1e9])


def value_and_gradient(type, x, seed=None, output="y", **arguments):
    net = core.Net("activation")
    gradients = net.AddGradientOperators({getattr(net, type)("x", output, **arguments): "seed"})
    workspace.FeedBlob("x", x)
    workspace.FeedBlob("seed", np.ones_like(x) if seed is None else seed)
    workspace.RunNetOnce(net)
    return workspace.FetchBlob(output), workspace.FetchBlob(gradients["x"])


@pytest.mark.parametrize(
    ("type", "arguments"), [("Softplus", {}), ("Swish", {}), ("Mish", {}), ("Gelu", {}), ("Gelu", {"fast_gelu": 1})]
)
def test_smooth_rectifiers_become_relu_far_out(type, arguments):
    y, dx = value_and_gradient(type, FAR, **arguments)
    np.testing.assert_allclose(y, np.maximum(FAR, 0), rtol=1e-6, atol=1e-15)
    np.testing.assert_allclose(dx, FAR > 0, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize(
    "type", ["Relu", "ReluN", "LeakyRelu", "Elu", "HardSigmoid", "Sigmoid", "Tanh", "Mish", "Gelu"]
)
def test_nan_is_not_hidden(type):
    assert np.isnan(ops.evaluate(core.CreateOperator(type, "x", "y"), [np.float32([np.nan])])[0])


@pytest.mark.parametrize("alpha", [0.5, 0, -2])
def test_leaky_relu_in_place_has_the_right_gradient_for_any_slope(alpha):
    _, dx = value_and_gradient("LeakyRelu", np.float32([-3, 3]), output="x", alpha=alpha)
    assert dx.tolist() == [alpha, 1]


def test_elu_refuses_the_gradient_that_its_output_cannot_tell():
    with pytest.raises(ops.GradientError, match="alpha=-1"):
        value_and_gradient("Elu", FAR, alpha=-1)


@pytest.mark.parametrize("width", [1, 15, 16, 17, 32, 1000, 300_000])
def test_softmax_of_large_and_masked_scores(eager_threads, width):
    rng = np.random.default_rng(width)
    x, seed = np.float32(rng.normal(0, 1, (2, 3, width))) + np.float32([[[1e4], [0], [-1e4]], [[0]] * 3])
    x[:, 1::3] = -np.inf
    exact = np.exp(x.astype(float) - x.max(1, keepdims=True))
    exact /= exact.sum(1, keepdims=True)
    y, dx = value_and_gradient("Softmax", x, seed)
    np.testing.assert_allclose(y, exact, rtol=2e-6)
    np.testing.assert_allclose(dx, exact * (seed - (exact * seed).sum(1, keepdims=True)), atol=1e-6 * exact.max())


def test_gelu_keeps_its_digits_in_the_negative_tail():
    x = np.linspace(-12, 12, 4001, dtype=np.float32)
    exact = [value / 2 * math.erfc(-value / math.sqrt(2)) for value in x.tolist()]
    np.testing.assert_allclose(value_and_gradient("Gelu", x)[0], exact, rtol=1e-5)
