"""Losses that hold derivatives train, and normalisations take a third derivative."""

import numpy as np
import pytest
from samples import calls, gradient_case

from netbrew import ops
from netbrew.net import brew, optimizer, workspace
from netbrew.net.model_helper import ModelHelper


def derivative(model, y, x):
    """Of the sum of y. Each example's y depends on its own x alone."""
    return model.net.AddGradientOperators([y])[x]


def train(model, loss, rate, steps, **feeds):
    model.AddGradientOperators([loss])
    optimizer.build_adam(model, rate)
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net)
    first = workspace.FetchBlob(loss)
    workspace.RunNet(model.net, steps)
    return first, workspace.FetchBlob(loss)


def test_a_gradient_penalty_brings_a_critics_slope_to_one():
    model = ModelHelper("critic")
    features = brew.tanh(model, brew.conv(model, "x", "conv", dim_in=2, dim_out=4, kernel=3), "features")
    score = brew.fc(model, brew.max_pool(model, features, "pool", kernel=2, stride=2), "score", dim_in=16, dim_out=1)
    slope = derivative(model, score, "x")
    norm = model.ReduceL2(slope, "norm", axes=[1, 2, 3], keepdims=0)
    penalty = model.AveragedLoss(model.SquaredL2Distance([norm, "ones"], "misses"), "penalty")

    x = np.random.default_rng(0).standard_normal((8, 2, 6, 6), np.float32)
    first, last = train(model, penalty, 0.003, 300, x=x, ones=np.ones(8, np.float32))
    assert last < first / 20
    np.testing.assert_allclose(np.linalg.norm(workspace.FetchBlob(slope).reshape(8, -1), axis=1), 1, atol=0.05)


def test_a_physics_informed_loss_solves_its_equation():
    """u'' = -u, with u(0) = 0 and u(π/2) = 1, is the sine. Training takes a third derivative."""
    model = ModelHelper("oscillator")
    hidden = brew.tanh(model, brew.fc(model, "x", "fc1", dim_in=1, dim_out=16), "hidden")
    u = brew.fc(model, hidden, "u", dim_in=16, dim_out=1)
    curvature = derivative(model, derivative(model, u, "x"), "x")
    residual = model.SumSqrElements(model.Add([curvature, u], "unbalanced"), "residual", average=1)
    ends = model.SumSqrElements(model.Sub([model.Gather([u, "ends"], "at_ends"), "given"], "off"), "boundary")

    x = np.linspace(0, np.pi / 2, 24, dtype=np.float32).reshape(-1, 1)
    train(
        model,
        model.Add([residual, ends], "loss"),
        0.01,
        1500,
        x=x,
        ends=np.int32([0, -1]),
        given=np.float32([[0], [1]]),
    )
    np.testing.assert_allclose(workspace.FetchBlob(u), np.sin(x), atol=0.02)


@pytest.mark.parametrize("name", ["GroupNorm", "InstanceNorm", "LayerNorm", "Normalize", "RMSNorm", "SpatialBN"])
def test_a_normalisation_matches_finite_differences_to_the_third_order(name):
    """Saved statistics are constants, so a rule that read them would be right only to the second."""
    for op, inputs, sample in calls(ops.find_operator(name)):
        case = gradient_case(op, inputs, in_float64=True)
        if "num_batches" in sample.arguments:
            with pytest.raises(ops.GradientError, match="first-order gradients only when num_batches"):
                case.deeper()
        else:
            (second := case.deeper()).check()
            second.deeper().check()
