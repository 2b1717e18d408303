"""Labels, extreme scores, and the gradients that Caffe2 drops or gets wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core, workspace

CLASSIFIERS = {
    "SoftmaxWithLoss": (["softmax", "loss"], (2, 3), (2,)),
    "SpatialSoftmaxWithLoss": (["softmax", "loss"], (2, 3, 1, 1), (2, 1, 1)),
    "LabelCrossEntropy": (["loss"], (2, 3), (2,)),
    "Accuracy": (["loss"], (2, 3), (2,)),
}
each_classifier = pytest.mark.parametrize("type", CLASSIFIERS)


def floats(values):
    return np.array(values, np.float32)


def run(type, inputs, outputs, seeds=None, **arguments):
    """The outputs, followed by the first input's gradient if `seeds` has gradients for outputs."""
    net = core.Net("loss")
    getattr(net, type)(list(inputs), outputs, **arguments)
    for name, value in {**inputs, **{f"{name}_seed": value for name, value in (seeds or {}).items()}}.items():
        workspace.FeedBlob(name, value)
    if seeds:
        gradients = net.AddGradientOperators({name: f"{name}_seed" for name in seeds})
        outputs = [*outputs, gradients[next(iter(inputs))]]
    workspace.RunNetOnce(net)
    return [workspace.FetchBlob(name) for name in outputs]


def classify(type, label):
    outputs, scores_shape, label_shape = CLASSIFIERS[type]
    scores = floats([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3]]).reshape(scores_shape)
    return run(type, {"scores": scores, "digits": label.reshape(label_shape)}, outputs)[-1]


@each_classifier
def test_int64_labels_work_like_int32(type):
    label = np.array([2, 0])
    np.testing.assert_array_equal(classify(type, label), classify(type, label.astype(np.int32)))


@each_classifier
def test_float_labels_are_refused_with_the_fix(type):
    with pytest.raises(ops.ShapeError, match=r'(?s)"digits" .* is float32.*astype\(np.int32\)'):
        classify(type, floats([2, 0]))


@each_classifier
@pytest.mark.parametrize("value", [3, -2, 2**32 + 1])
def test_a_label_out_of_range_is_named(type, value):
    with pytest.raises(ops.DataError, match=f'"digits" .* holds {value} at position 1.* the 3 classes'):
        classify(type, np.array([0, value]))


@pytest.mark.parametrize("type", ["SoftmaxWithLossGradient", "LabelCrossEntropyGradient"])
def test_gradient_operators_check_labels_too(type):
    X = floats([[0.5, 0.5]])
    inputs = {"X": X, "label": np.array([2]), **({"softmax": X} if "Softmax" in type else {}), "dY": floats([1])}
    with pytest.raises(ops.DataError, match="holds 2"):
        run(type, inputs, ["dX"])


@pytest.mark.parametrize("label", [[1.5, -0.5], [0.5, 0.4], [np.nan, 1]])
def test_soft_labels_must_be_probabilities(label):
    inputs = {"X": floats([[1, 2], [3, 4]]), "label": floats([[1, 0], label])}
    with pytest.raises(ops.DataError, match='row 1 of label "label"'):
        run("SoftmaxWithLoss", inputs, ["softmax", "loss"], label_prob=1)


@settings(max_examples=30)
@given(st.sampled_from([1, 5, 300]), st.integers(1, 70), st.booleans(), st.sampled_from([0, 1e4]))
def test_softmax_loss_and_its_gradient(eager_threads, rows, classes, soft, offset):
    rng = np.random.default_rng(classes)
    X, label = floats(rng.normal(offset, 3, (rows, classes))), rng.integers(0, classes, rows)
    targets = rng.dirichlet(np.ones(classes), rows) if soft else np.eye(classes)[label]
    weights = floats(rng.uniform(0.1, 1, (rows, 1)))
    inputs = {"X": X, "label": floats(targets) if soft else label, "weights": weights}
    softmax, loss, dX = run("SoftmaxWithLoss", inputs, ["softmax", "loss"], {"loss": floats(2)}, label_prob=soft)
    logs = X - np.logaddexp.reduce(X.astype(float), 1, keepdims=True)
    shares = weights / weights.sum()
    np.testing.assert_allclose(softmax, np.exp(logs), rtol=1e-5)
    np.testing.assert_allclose(loss, -(shares * targets * logs).sum(), rtol=1e-5)
    np.testing.assert_allclose(dX, 2 * shares * (np.exp(logs) - targets), atol=1e-6)


@pytest.mark.parametrize("type", ["SoftmaxWithLoss", "SpatialSoftmaxWithLoss"])
@pytest.mark.parametrize("with_loss", [False, True])
def test_a_gradient_on_the_softmax_counts(type, with_loss):
    outputs, shape, label_shape = CLASSIFIERS[type]
    inputs = {"X": np.log(floats([[1, 1, 2], [2, 1, 1]])).reshape(shape), "label": np.zeros(label_shape, np.int32)}
    seeds = {"softmax": floats([[0, 0, 8], [0, 0, 0]]).reshape(shape)} | ({"loss": floats(8)} if with_loss else {})
    expected = floats([[-1, -1, 2], [0, 0, 0]]) + with_loss * floats([[-3, 1, 2], [-2, 1, 1]])
    np.testing.assert_allclose(run(type, inputs, outputs, seeds)[-1].reshape(2, 3), expected, atol=1e-6)


def test_extreme_scores():
    inputs = {"X": floats([[0, 200, -np.inf], [np.nan, 0, 0]]), "label": np.array([0, 1])}
    assert np.isnan(run("SoftmaxWithLoss", inputs, ["softmax", "loss"])[1])
    softmax, loss = run("SoftmaxWithLoss", {name: value[:1] for name, value in inputs.items()}, ["softmax", "loss"])
    assert (softmax.tolist(), loss) == ([[0, 1, 0]], 200)

    inputs = {"logits": floats([[200], [-200], [20]]), "targets": floats([[0], [0], [1]])}
    loss, dX = run("SigmoidCrossEntropyWithLogits", inputs, ["loss"], {"loss": floats([1, 1, 1])})
    np.testing.assert_allclose(loss, [200, 0, np.exp(-20)], rtol=1e-5)
    np.testing.assert_allclose(dX.ravel(), [1, 0, 0], atol=1e-7)

    (loss,) = run("LabelCrossEntropy", {"X": floats([[0, 1], [np.nan, 0]]), "label": np.array([0, 0])}, ["loss"])
    np.testing.assert_allclose(loss, [-np.log(1e-20), np.nan], rtol=1e-6)


def test_a_batch_in_which_no_pixel_counts():
    inputs = {"X": np.ones((1, 2, 1, 2), np.float32), "label": np.full((1, 1, 2), -1)}
    _, loss, dX = run("SpatialSoftmaxWithLoss", inputs, ["softmax", "loss"], {"loss": floats(1)})
    assert loss == 0
    assert not dX.any()


def test_spatial_scale_scales_the_loss_and_its_gradient():
    """Caffe2 scales the gradient alone."""
    inputs = {"X": np.zeros((1, 2, 1, 1), np.float32), "label": np.zeros((1, 1, 1), np.int32)}
    softmax, loss, dX = run("SpatialSoftmaxWithLoss", inputs, ["softmax", "loss"], {"loss": floats(1)}, scale=4.0)
    assert (loss, dX.ravel().tolist()) == (pytest.approx(4 * np.log(2)), [-2, 2])
    (dX,) = run("SpatialSoftmaxWithLossGradient", inputs | {"softmax": softmax, "dloss": floats(1)}, ["dX"], scale=4.0)
    assert dX.ravel().tolist() == [-2, 2]


def test_an_ignored_pixel_may_hold_anything():
    inputs = {"X": np.float32([[[[0, np.nan]], [[0, np.inf]]]]), "label": np.int32([[[0, -1]]])}
    _, loss, dX = run("SpatialSoftmaxWithLoss", inputs, ["softmax", "loss"], {"loss": floats(1)})
    assert (loss, dX.ravel().tolist()) == (pytest.approx(np.log(2)), [-0.5, 0, 0.5, 0])


def test_a_net_that_has_diverged_is_not_accurate():
    assert run("Accuracy", {"X": np.full((2, 3), np.nan, np.float32), "label": np.array([0, 2])}, ["Y"]) == [0]
