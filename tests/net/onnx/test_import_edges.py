"""Imports at the edges: ties, extremes, NaN and empty data, and arithmetic that must stay exact."""

import numpy as np
import pytest
from onnx_models import check, fed_model, noise, reference, types

from netbrew.net import workspace
from netbrew.net.onnx import export_model, import_model
from netbrew.ops import NetError

F, I32, I64 = np.float32, np.int32, np.int64
LOW, HIGH = -(2**63), 2**63 - 1
IMAGE = np.arange(16, dtype=F).reshape(1, 1, 4, 4)
BOXES = {"x": IMAGE, "a": F([[3, 0, 0, 3], [3, 3, 1, 1]]), "b": I64([0, 0])}
ROWS = I32([[1, 2, 4], [-1, -2, -4], [100, 100, 100], [2**30, 2**30, 2**30 + 1]])

CASES = [
    ("y = Reshape(x, a)", {"x": noise(2, 0, 3), "a": I64([0, 0, 3])}),
    ("y = Reshape(x, a)", {"x": noise(0, 3, 2), "a": I64([-1, 0])}),
    ("y = Reshape<allowzero = 1>(x, a)", {"x": noise(2, 0), "a": I64([0, 3])}),
    ("y = Flatten(x)", {"x": noise(0, 3)}),
    ("y, i = TopK<largest = 0>(x, a)", {"x": I64([0, LOW, HIGH, -1]), "a": I64([3])}),
    ("v, y = TopK<largest = 0>(x, a)", {"x": F([1, np.nan, 3, 1]), "a": I64([3])}),
    *(("y = Trilu(x, a)", {"x": noise(3, 2), "a": I64(k)}) for k in (LOW, HIGH)),
    *(("y = Trilu<upper = 0>(x, a)", {"x": noise(3, 2), "a": I64(k)}) for k in (LOW, HIGH)),
    ("y = Range(x, a, b)", {"x": F(0), "a": F(0.3), "b": F(0.1)}),
    ("y = Range(x, a, b)", {"x": F(1), "a": F(0), "b": F(0.1)}),
    ("y = Range(x, a, b)", {"x": I64(LOW), "a": I64(HIGH), "b": I64(2**62)}),
    ("y = Range(x, a, b)", {"x": I64(2**60), "a": I64(2**60 + 3), "b": I64(1)}),
    ("y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = 2>(x, a, b)", BOXES),
    ("y = RoiAlign<output_height = 2, output_width = 2>(x, a, b)", {**BOXES, "a": F([[3, 3, 1, 1]] * 2)}),
    ("y = BatchNormalization<epsilon = 0.0>(x, a, a, a, a)", {"x": noise(2, 2), "a": F([1, 4])}),
    ("y = LpNormalization(x)", {"x": F([[3e-14, 4e-14], [0, 0]])}),
    ("y = LpNormalization<p = 1, axis = 0>(x)", {"x": F([[1e-20, 0], [3e-20, 0]])}),
    ("y = Sign(x)", {"x": F([np.nan, 1, -2, 0])}),
    ("y = Celu<alpha = 2.0>(x)", {"x": F(-1)}),
    ("y = Clip(x, a)", {"x": F([np.inf, -np.inf, np.nan]), "a": F(0)}),
    ("y = PRelu(x, a)", {"x": F([[np.inf, -np.inf, 1]] * 2), "a": F([[2], [np.inf]])}),
    *(("y = Relu(x)", {"x": np.array([-3, 5], dtype)}) for dtype in (np.int8, I32)),
    *((f"y = Reduce{kind}<keepdims = 0>(x, one)", {"x": ROWS}) for kind in ("Mean", "LogSumExp", "L2")),
    *((f"y = Reduce{kind}(x, one)", {"x": abs(ROWS[:3])}) for kind in ("L1", "LogSum")),
    ("y = Pow(x, a)", {"x": I64([10, 2, -1, 2, -3]), "a": I64([15, 50, -5, -1, 3])}),
    ("y = Pow(x, a)", {"x": I32([9, 1000]), "a": F([0.5, 2])}),
    ("y = Pow(x, a)", {"x": F([-1, 2]), "a": I64([2**24 + 1, 3])}),
    ("y = MatMul(x, a)", {"x": I64([[[2**40, 1]], [[3, 4]]]), "a": I64([[2**20, 1, 0], [1, 2, 3]])}),
    ("y = MatMul(x, a)", {"x": I32([1, 2]), "a": I32([[1, 2], [3, 4]])}),
    ('y = Einsum<equation = "i,i->">(x, a)', {"x": I64([2**31, 1]), "a": I64([2**31, 1])}),
]


@pytest.mark.parametrize(("body", "given"), CASES)
def test_fed_and_stored_values_give_what_onnx_runtime_does(body, given):
    arrays = {name: np.asarray(value) for name, value in given.items()}
    first, others = {"x": arrays["x"]}, {name: array for name, array in arrays.items() if name != "x"}
    check(fed_model(body, arrays, one=[1]), arrays)
    check(fed_model(body, first, free=True, one=[1], **others), first)
    check(fed_model(body, {}, one=[1], **arrays), {})


def predict(model, feed):
    return workspace.Predictor(*import_model(model)).run(feed)[0]


def test_integers_stay_exact_beyond_float64():
    feed = {"x": I64([3, 7]), "a": I64([39, 22])}
    assert predict(fed_model("y = Pow(x, a)", feed), feed).tolist() == [3**39, 7**22]
    feed = {"x": I64([2**60 + 1] * 3)}
    assert predict(fed_model("y = ReduceMean(x)", feed), feed).tolist() == [2**60 + 1]


def test_a_stored_vector_is_sliced_backwards_from_before_its_front():
    check(fed_model("y = Slice(x, a, b, c, d)", {}, x=noise(3), a=[LOW], b=[LOW], c=[0], d=[-1]), {})


def test_top_k_takes_none_and_refuses_too_many():
    model = fed_model("y, i = TopK(x, k)", {"x": noise(3), "k": I64([1])})
    assert predict(model, {"x": noise(3), "k": I64([0])}).shape == (0,)
    for count in 4, HIGH, LOW:
        with pytest.raises(NetError):
            predict(model, {"x": noise(3), "k": I64([count])})


@pytest.mark.parametrize("rounding", ["ceil", "floor"])
@pytest.mark.parametrize(("old", "new"), [(20, 6), (14, 4), (2, 7), (26, 64)])
def test_nearest_resizing_at_ties(rounding, old, new):
    feed = {"x": np.arange(old, dtype=F)}
    for free in False, True:
        check(
            fed_model(f'y = Resize<nearest_mode = "round_prefer_{rounding}">(x, , , n)', feed, free=free, n=[new]), feed
        )


@pytest.mark.parametrize(
    "body",
    [
        "y = Div(x, by)",
        "q = Div(x, by) r = Relu(q) y = Floor(r)",
        "q = Div(x, by) r = Transpose(q) y = Cast<to = 7>(r)",
        "q = Div(x, by) r = MatMul(q, eye) y = Ceil(r)",
        "q = Div(x, by) r = Add(q, rest) s = Softmax(r) y = ArgMax<axis = 1>(s)",
        "a = Mul(x, tenth) b = Mul(tens, tenth) y = MatMul(a, b)",
        "a = Unsqueeze(x, two) b = Tile(a, times) y = GlobalAveragePool(b)",
        "a = Div(x, by) b = Add(a, fifty) y = Pow(b, four)",
    ],
)
def test_no_bit_changes_where_it_could_be_seen(body):
    feed = {"x": F([[41, 82, 164, 369]]), "tens": np.eye(4, dtype=F) * 10}
    numbers = {"by": F(41), "tenth": F(0.1), "fifty": F(50), "four": F(4), "two": [2], "times": [1, 1, 41]}
    model = fed_model(body, feed, eye=np.eye(4, dtype=F), rest=F([8, 7, 5, 0]), **numbers)
    np.testing.assert_array_equal(predict(model, feed), reference(model, feed)[0], strict=True)


def test_attentions_division_is_still_a_scale():
    body = "t = Transpose(x) a = MatMul(x, t) b = Div(a, root) p = Softmax(b) h = MatMul(p, x) y = ArgMax(h)"
    feed = {"x": noise(3, 5)}
    assert "Div" not in types(check(fed_model(body, feed, root=F(5**0.5)), feed))


@pytest.mark.parametrize(("width", "dtype", "fused"), [(3, F, [3]), (1, F, [1]), (3, np.float64, [])])
def test_layer_norm_is_found_only_where_it_is_the_same(width, dtype, fused):
    """The scale may widen the input, and an argument can't hold a float64 epsilon."""
    body = """m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) s = Mul(c, c) v = ReduceMean<axes = [-1]>(s)
        p = Add(v, epsilon) d = Sqrt(p) u = Div(c, d) h = Mul(u, gamma) y = Add(h, beta)"""
    feed = {"x": noise(2, width).astype(dtype)}
    stored = {"epsilon": dtype(1e-5), "gamma": noise(3).astype(dtype), "beta": noise(3, seed=1).astype(dtype)}
    net = check(fed_model(body, feed, 17, **stored), feed)
    assert [len(op.input) for op in net.op if op.type == "LayerNorm"] == fused
    check(fed_model(body, feed, 17, free=True, **stored), feed)


@pytest.mark.parametrize(
    "division",
    [
        "d = Sqrt(p) u = Div(t, d)",
        "d = Sqrt(p) r = Reciprocal(d) u = Mul(t, r)",
        "d = Sqrt(p) r = Div(one, d) u = Mul(t, r)",
        "r = Pow(p, power) u = Mul(r, t)",
    ],
)
@pytest.mark.parametrize("square", ["Pow(t, two)", "Mul(t, t)"])
def test_rms_norm_is_found_where_its_rows_have_one_size(square, division):
    body = f"t = Tanh(x) s = {square} v = ReduceMean<axes = [-1]>(s) p = Add(v, epsilon) {division} y = Mul(gamma, u)"
    feed, stored = {"x": noise(2, 3)}, {"epsilon": F(0.1), "one": F(1), "two": F(2), "power": F(-0.5)}
    assert types(check(fed_model(body, feed, 17, gamma=noise(3), **stored), feed))["RMSNorm"] == 1
    assert "RMSNorm" not in types(check(fed_model(body, feed, 17, free=True, gamma=noise(3), **stored), feed))


def test_a_reshape_by_a_fed_shape_is_exported_again():
    model = export_model(*import_model(fed_model("y = Reshape(x, a)", {"x": noise(2, 0, 3), "a": I64([0, 0])})))
    assert reference(model, {"x": noise(2, 0, 3), "a": I64([0, 0])})[0].shape == (2, 0)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_input_of_low_rank_is_exported_again(shape):
    feed = {"x": np.full(shape, -2, F)}
    (y,) = reference(export_model(*import_model(fed_model("y = Neg(x)", feed, free=True))), feed)
    np.testing.assert_array_equal(y, np.full(shape, 2, F), strict=True)
