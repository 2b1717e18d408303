"""Imported operators that select, scatter, sample or draw, and the narrow element types."""

import numpy as np
import pytest
from onnx_models import check, fed_model, noise, reference, types

from netbrew.net import pair, workspace
from netbrew.net.onnx import import_model
from netbrew.ops import NetError


def check_both(body, feed, opset=21, **initializers):
    for free in False, True:
        check(fed_model(body, feed, opset, free, **initializers), feed)


def run(body, feed, opset=21, **initializers):
    return workspace.Predictor(*import_model(fed_model(body, feed, opset, True, **initializers))).run(feed)[0]


@pytest.mark.parametrize(
    "x", [noise(2, 3, 4) > 0, np.float32([0, np.nan, -0.0, 0.5]), np.zeros((2, 3), int), noise(2, 0)]
)
def test_nonzero(x):
    check_both("y = NonZero(x)", {"x": x})


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize(("count", "limit", "least"), [(60, 99, -9), (60, 4, 0.5), (60, 0, 0), (9, 5, 9), (0, 5, 0)])
def test_nms_with_ties_and_boxes_of_no_area(centres, count, limit, least):
    boxes = np.abs(noise(2, count, 4) * 2).round()
    feed = {"boxes": boxes, "scores": noise(2, 3, count).round(1), "limit": np.array([limit])}
    body = f"y = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, limit, overlap, least)"
    check_both(body, feed, overlap=np.float32([0.25]), least=np.float32([least]))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize(("axis", "shape"), [(0, (5, 2, 4)), (-1, (2, 3, 6)), (1, (3, 0, 4))])
def test_scatter_elements(reduction, axis, shape):
    feed = {"x": noise(3, 3, 4), "at": np.random.default_rng(0).integers(-3, 3, shape), "new": noise(*shape, seed=1)}
    check_both(f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, at, new)', feed)


def test_scatter_elements_checks_each_index_against_its_own_axis():
    with pytest.raises(NetError, match="out of range"):
        run("y = ScatterElements<axis = 1>(x, at, new)", {"x": noise(3, 2), "at": np.array([[2]]), "new": noise(1, 1)})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    body = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, grid)'
    feed = {"x": noise(2, 3, 4, 5), "grid": noise(2, 6, 3, 2) * 1.5}
    check(fed_model(body, feed, free=True), feed)


@pytest.mark.parametrize(
    ("type", "function"), [("Expm1", np.expm1), ("Asinh", np.arcsinh), ("Acosh", np.arccosh), ("Atanh", np.arctanh)]
)
def test_formulas_hold_over_the_whole_range(type, function):
    x = np.float32([0, 1e-30, 1e-6, 0.01, 0.5, 0.999, 1, 1.001, 30, 1e9, 3e38, np.inf, np.nan])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(f"y = {type}(x)", {"x": x}, 29), function(x), rtol=2e-6)


@pytest.mark.parametrize(
    ("body", "mean", "std"),
    [
        ("y = RandomNormal<shape = [200, 100], mean = 2.0, scale = 3.0>()", 2, 3),
        ("y = RandomNormalLike<dtype = 11>(x)", 0, 1),
        ("y = RandomUniform<shape = [200, 100], low = -1.0, high = 5.0>()", 2, 3**0.5),
        ("a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)", 0, 6**-0.5),
        ("y = Bernoulli<dtype = 7>(x)", 0.2, 0.4),
        ("y = Multinomial<sample_size = 100>(logits)", 1.6, 0.8),
    ],
)
def test_random_operators_have_their_distributions(body, mean, std):
    feed = {
        "x": np.full((200, 100), 0.2, np.float32),
        "logits": np.tile(np.float32([0, -np.inf, np.log(4), -np.inf]), (200, 1)),
    }
    model = fed_model(body, feed, free=True)
    predictor = workspace.Predictor(*import_model(model))
    (y,), (again,) = predictor.run(feed), predictor.run(feed)
    assert y.shape == (200, 100) and (y != again).any()
    assert y.dtype == (np.int64 if "Bernoulli" in body else reference(model, feed)[0].dtype)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, std], atol=0.05 * std)


def test_a_seed_repeats_and_each_iteration_draws_anew():
    body = """y = Loop(three, )<body = b (int64 i, bool c) => (bool d, float[4] v) {
        d = Identity(c) v = RandomNormalLike<seed = 1.5>(x) }>"""
    first, second = (run(body, {"x": noise(4)}, three=np.int64(3)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == 12


def test_a_float16_model_computes_in_float32():
    body = "p = MatMul(x, w) q = Add(p, b) r = Relu(q) s = MatMul(r, w) y = Softmax(s)"
    x, w, b = (noise(*shape).astype(np.float16) for shape in [(2, 4), (4, 4), (4,)])
    model = fed_model(body, {"x": x}, free=True, w=w, b=b)
    init, predict = import_model(model)
    (y,) = workspace.Predictor(init, predict).run({"x": x})
    assert y.dtype == np.float16 and types(predict)["Cast"] == 2 and "Add" not in types(predict)
    np.testing.assert_allclose(y, reference(model, {"x": x})[0], rtol=5e-3, atol=1e-4)
    assert list(map(str, pair.to_trainable(init, predict).params)) == ["w_folded", "b_folded"]


def test_a_cast_to_float16_rounds_and_small_integers_wrap():
    check_both("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", {"x": np.float32([1.0004, 1e6])})
    check_both("s = Mul(x, x) y = Div(s, x)", {"x": np.uint8([3, 17, 200])})


@pytest.mark.parametrize(
    "body",
    [
        'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)',
        "a = BatchNormalization<spatial = 1>(x, v, v, v, v) y = MaxPool<kernel_shape = [2, 2]>(a)",
        "a = Max(x, x) b = Sum(a, x) c = Greater(b, x) y = Cast<to = 1>(c)",
        "a = Flatten<axis = 3>(x) b = Gemm(a, w, v) y = PRelu(b, v)",
        "y = Hardmax<axis = 2>(x)",
    ],
)
def test_opset_7(body):
    check_both(body, {"x": noise(2, 3, 4, 6)}, 7, v=np.float32([0.5, 1.5, 2]), w=noise(6, 3))
