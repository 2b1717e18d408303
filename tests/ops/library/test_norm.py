"""The normalising operators, beyond what the samples show."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core
from netbrew.net.workspace import Workspace


def run(type, *inputs, outputs=1, **arguments):
    op = core.CreateOperator(type, [f"in{i}" for i in range(len(inputs))], list("abcde")[:outputs], **arguments)
    return ops.evaluate(op, [np.asarray(value, np.float32) for value in inputs])


def standardized(X, axes):
    X = X.astype(float)
    return (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + 1e-5)


def test_statistics_survive_a_mean_far_above_the_deviation():
    X = np.random.default_rng(0).normal(1e5, 0.5, (4, 3, 40, 41)).astype(np.float32)
    X[0, 0, 0, 0] += 100  # the first element is no good guess at the mean either
    ones, zeros = np.ones(3), np.zeros(3)
    results = {
        (0, 2, 3): run("SpatialBN", X, ones, zeros, zeros, ones, outputs=5),
        (2, 3): run("InstanceNorm", X, ones, zeros),
        (1, 2, 3): run("GroupNorm", X, ones, zeros, group=1),
        (3,): run("LayerNorm", X, outputs=3, axis=3),
    }
    for axes, (Y, *_) in results.items():
        np.testing.assert_allclose(Y, standardized(X, axes), rtol=1e-5, atol=1e-5)
    variance = run("Moments", X, outputs=2, axes=[0, 2, 3], keepdims=0)[1]
    np.testing.assert_allclose(variance, X.astype(float).var((0, 2, 3)), rtol=1e-2)


@settings(max_examples=40)
@given(st.integers(1, 4), st.integers(2, 700), st.sampled_from([1, 2, 3, 16, 20, 257]), st.booleans())
def test_random_sizes_shared_among_threads(eager_threads, batch, pixels, channels, per_image):
    rng = np.random.default_rng(0)
    X, dY = rng.normal(1, 2, (2, batch, pixels, channels)).astype(np.float32)
    scale, bias = rng.normal(size=(2, channels))
    if per_image:
        (Y,), axes = run("InstanceNorm", X, scale, bias, order="NHWC"), (1,)
        dX, dscale, dbias = run("InstanceNormGradient", X, scale, bias, dY, outputs=3, order="NHWC")
    else:
        (Y, _, _, *saved), axes = run("SpatialBN", X, scale, bias, bias, bias**2, outputs=5, order="NHWC"), (0, 1)
        dX, dscale, dbias = run("SpatialBNGradient", X, scale, dY, *saved, outputs=3, order="NHWC")
    Z, factor = standardized(X, axes), scale / np.sqrt(X.var(axes, float, keepdims=True) + 1e-5)
    centred = dY - dY.mean(axes, float, keepdims=True) - Z * (dY * Z).mean(axes, keepdims=True)
    np.testing.assert_allclose(Y, Z * scale + bias, atol=1e-4)
    np.testing.assert_allclose(dX / factor, centred, atol=1e-3)
    np.testing.assert_allclose(dscale, (dY * Z).sum((0, 1)), atol=1e-3)
    np.testing.assert_allclose(dbias, dY.sum((0, 1), float), atol=1e-3)


def test_running_statistics_update_in_place_and_reach_the_test_net():
    workspace, train, test = Workspace(), core.Net("train"), core.Net("test")
    inputs = {"X": [[1], [5]], "scale": [2], "bias": [1], "mean": [0], "var": [0]}
    for name, value in inputs.items():
        workspace.create_blob(name).set(np.array(value, np.float32))
    train.SpatialBN(list(inputs), ["Y", "mean", "var", "saved_mean", "saved_inv_std"], momentum=0.5, is_test=0)
    test.SpatialBN(list(inputs), "Z", is_test=1)
    training, testing = workspace.create_net(train), workspace.create_net(test)
    for mean, var in (1.5, 4), (2.25, 6):
        training.run()
        testing.run()
        assert (workspace.fetch_blob("mean"), workspace.fetch_blob("var")) == (mean, var)
        np.testing.assert_allclose(workspace.fetch_blob("Z"), (np.array([[1], [5]]) - mean) / var**0.5 * 2 + 1, 1e-4)


def test_a_batch_of_one_value_leaves_the_running_variance_finite():
    Y, _, var, _, _ = run("SpatialBN", [[7]], [2], [3], [0], [1], outputs=5, momentum=0.5)
    assert (Y, var) == (3, 0.5)


def test_gradients_summed_over_two_half_batches_give_the_whole_batchs():
    rng = np.random.default_rng(0)
    (X, dY), scale = rng.normal(size=(2, 6, 3)), rng.normal(size=3)
    saved = run("SpatialBN", X, scale, scale, scale, scale, outputs=5)[3:]
    dX, *totals = run("SpatialBNGradient", X, scale, dY, *saved, outputs=3)
    half, *averages = run("SpatialBNGradient", X[:3], scale, dY[:3], *saved, *totals, outputs=3, num_batches=2)
    np.testing.assert_allclose(half, dX[:3], atol=1e-5)
    np.testing.assert_allclose(averages, np.divide(totals, 2), atol=1e-5)


def test_a_frozen_affine_channel_passes_the_gradient_to_its_input_alone():
    net, workspace = core.Net("frozen"), Workspace()
    net.AffineChannel(["X", "scale", "bias"], "Y")
    gradients = net.AddGradientOperators({"Y": "seed"})
    for name, value in {"X": [[[1], [1]]], "scale": [2, 3], "bias": [0, 0], "seed": [[[5], [7]]]}.items():
        workspace.create_blob(name).set(np.array(value, np.float32))
    workspace.run(net)
    assert "scale" not in gradients
    assert workspace.fetch_blob(str(gradients["X"])).ravel().tolist() == [10, 21]


def test_parameter_gradients_over_many_rows(eager_threads):
    X, dY = np.random.default_rng(0).normal(size=(2, 200, 21)).astype(np.float32)
    ones = np.ones(21)
    saved = run("LayerNorm", X, ones, ones, outputs=3, elementwise_affine=1)
    _, dgamma, dbeta = run("LayerNormGradient", dY, *saved, X, ones, outputs=3)
    np.testing.assert_allclose(dgamma, (dY * standardized(X, 1)).sum(0), atol=1e-4)
    np.testing.assert_allclose(dbeta, dY.sum(0), atol=1e-4)


def test_lrn_keeps_each_pixel_to_itself(eager_threads):
    X = np.random.default_rng(0).normal(size=(1, 30, 40, 3))
    X[0, 5, 5, 2] = np.nan
    squares = np.pad(X**2, [(0, 0)] * 3 + [(1, 1)])
    expected = X / (1 + squares[..., :-2] + squares[..., 1:-1] + squares[..., 2:]) ** 0.75
    np.testing.assert_allclose(run("LRN", X, size=3, alpha=3.0, beta=0.75, order="NHWC")[0], expected, 1e-5)


@pytest.mark.parametrize(("type", "unit"), [("Normalize", [0.6, -0.8]), ("NormalizeL1", [3 / 7, -4 / 7])])
def test_vectors_of_zeros_and_of_huge_values(type, unit):
    np.testing.assert_allclose(run(type, [[0, 0], [3e30, -4e30]])[0], [[0, 0], unit], 1e-6)


@pytest.mark.parametrize(
    ("type", "shapes", "outputs"),
    [
        ("SpatialBNGradient", [(2, 3), (3,), (1, 3), (3,), (3,)], 3),
        ("SpatialBNGradient", [(2, 3), (3,), (2, 3), (3,), (2,)], 3),
        ("AffineChannelGradient", [(2, 3), (2,)], 1),
        ("InstanceNormGradient", [(2, 3, 4), (3,), (3,), (2, 3, 4), (1, 3), (2, 3)], 3),
        ("LayerNormGradient", [(2, 3), (2, 3), (1, 1), (2, 1), (2, 3)], 1),
        ("RMSNormGradient", [(2, 3), (2, 3), (2,), (2,)], 3),
        ("MomentsGradient", [(1, 1), (1, 2), (2, 3), (1, 1)], 1),
        ("NormalizeGradient", [(2, 3), (2, 2)], 1),
    ],
)
def test_gradient_operators_refuse_mismatched_inputs(type, shapes, outputs):
    with pytest.raises(ops.ShapeError, match=type):
        run(type, *map(np.ones, shapes), outputs=outputs)


@pytest.mark.parametrize("arguments", [{"epsilon": -1.0}, {"momentum": 1.5}, {"num_batches": 0}, {"num_batches": 2}])
def test_bad_arguments_of_batch_norm_are_named(arguments):
    with pytest.raises(ops.OperatorError, match=next(iter(arguments))):
        run("SpatialBN", [[1]], [1], [1], [1], [1], outputs=5, **arguments)


def test_differentiating_an_affine_gradient_that_lacks_an_input_is_refused():
    net = core.Net("lacking")
    net.AffineChannelGradient(["dy", "scale"], ["dx", "dscale", "dbias"], is_learnable=1)
    with pytest.raises(ops.OperatorError, match="takes dY, X and the scale"):
        net.AddGradientOperators(["dx"])
