"""Importing single ONNX operators in the forms that the node cases lack."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import allow_only_native_steps, check, check_image, model_of, noise, types

from netbrew.net import pair, workspace
from netbrew.net.onnx import import_model

SCALES = {"up": np.float32([1, 1, 2, 3]), "odd": np.float32([1, 1, 1.5, 0.7]), "none": np.float32([])}
SCALES_FROM_SHAPE = """shape = Shape(x) all = Cast<to = 1>(shape) a, b = Split(all)
    ones = Constant<value = float[2] {1, 1}>() goal = Constant<value = float[2] {14, 15}>()
    ratios = Div(goal, b) scales = Concat<axis = 0>(ones, ratios)"""
OLD_FORMS = [
    (9, "y = Slice<starts = [1, -4], ends = [100, -1], axes = [2, 3]>(x)"),
    (9, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
    (9, "y = Pad<pads = [0, 1, 1, 0, 0, 2, -1, 1], value = 1.5>(x)"),
    (9, "y = Clip<min = -0.5>(x)"),
    (9, "y = Softmax(x)"),
    (9, "y = LogSoftmax<axis = 2>(x)"),
    (9, "y, mask = Dropout<ratio = 0.2>(x)"),
    (9, "a = Unsqueeze<axes = [1, 5]>(x) y = Squeeze<axes = [1, 5]>(a)"),
    (9, "a, b = Split<axis = 1, split = [1, 2]>(x) y = Concat<axis = 1>(b, a)"),
    (9, "y, i = TopK<k = 2, axis = 2>(x)"),
    (9, "y = BatchNormalization<momentum = 0.5>(x, c, c, c, c)"),
    (9, "y = Upsample(x, up)"),
    (9, 'y = Upsample<mode = "linear">(x, up)'),
    (10, "y = Resize(x, odd)"),
    (10, 'y = Resize<mode = "linear">(x, odd)'),
    (10, "y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1>(x)"),
    (10, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'),
    (11, 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">(x, none, odd)'),
    (11, 'y = Resize<mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel">(x, none, up)'),
    (11, "y = Resize(x, none, up)"),
    (9, f"{SCALES_FROM_SHAPE} y = Upsample(x, scales)"),
    (10, f'{SCALES_FROM_SHAPE} y = Resize<mode = "linear">(x, scales)'),
    (9, "y = Shrink<bias = 0.2>(x)"),
    (9, "y = LpPool<kernel_shape = [2, 3], p = 3, pads = [1, 0, 1, 1]>(x)"),
    (9, "y = GlobalLpPool(x)"),
    (9, "y = MaxRoiPool<pooled_shape = [2, 3]>(x, rois)"),
    (12, "y = MaxPool<kernel_shape = [2, 3], dilations = [2, 2], strides = [2, 3], pads = [1, 0, 1, 1], "
     "ceil_mode = 1>(x)"),
    (19, "y = AveragePool<kernel_shape = [2, 3], dilations = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1]>(x)"),
    (19, "y = AveragePool<kernel_shape = [2, 2], dilations = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x)"),
    (11, "y = ReduceSum<axes = [-1, 1]>(x)"),
    (11, "y = ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0], group = 3>(x, w)"),
    (11, 'y = DepthToSpace<blocksize = 1, mode = "CRD">(x)'),
    (12, "y = Softmax<axis = -2>(x)"),
    (12, 'y = Einsum<equation = "bcik,bcjk->bcji">(x, x)'),
    (12, "y = ReduceMean<axes = [2, 3]>(x)"),
    (19, "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, "
     "count_include_pad = 1>(x)"),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "body"), OLD_FORMS)
def test_older_forms(opset, body):
    rois = np.float32([[0, 0, 0, 4, 5], [1, 1, 2, 3, 9]])
    check_image(body, opset, **SCALES, c=np.abs(noise(3)), w=noise(3, 3, 3, 3), rois=rois)


def test_counting_and_one_hot_as_opset_9_has_them():
    body = """size = Shape(x) ones = ConstantOfShape<value = int64[1] {1}>(size) places = NonZero(ones)
        y = OneHot<axis = 1>(places, three, values)"""
    model = model_of("(float[n] x) => (float[1, 3, n] y)", body, 9, three=[3], values=np.float32([0, 1]))
    check(model, {"x": noise(4)})


def test_stored_weights_of_other_types_become_float32():
    body = """a = Cast<to = 1>(half) b = DequantizeLinear<axis = 1>(levels, scales) h = MatMul(x, a) y = MatMul(h, b)"""
    stored = {"half": noise(3, 3).astype(np.float16), "levels": np.int8([[-128, 3], [9, 127], [0, 1]])}
    model = model_of("(float[n, 3] x) => (float[n, 2] y)", body, **stored, scales=np.float32([0.01, 0.02]))
    x = noise(2, 3)
    init, predict = import_model(model)
    assert types(predict)["FC"] == 2 == len(pair.to_trainable(init, predict).params)
    wanted = x @ stored["half"] @ (stored["levels"] * [0.01, 0.02])
    np.testing.assert_allclose(workspace.Predictor(init, predict).run([x])[0], wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("body", "in_numpy"),
    [
        ("y = Reshape(x, heads)", lambda x, u: x.reshape(*x.shape[:2], 2, 2)),
        ("size = Shape(x) y = Expand(row, size)", lambda x, u: np.broadcast_to(noise(4), x.shape)),
        ("size = Shape(x) y = Expand(u, size)", lambda x, u: u + 0 * x),
        ("y = Max(x, u)", np.maximum),
        ("a = Add(x, u) y = Reshape(a, heads)", lambda x, u: (x + u).reshape(*(x + u).shape[:2], 2, 2)),
        ("y = ReduceMax(x, one)", lambda x, u: x.max(1, keepdims=True, initial=-np.inf)),
        ("y = ReduceMin<keepdims = 0>(x, one)", lambda x, u: x.min(1, initial=np.inf)),
        ("a = Less(x, row) y = ReduceMax(a, one)", lambda x, u: (x < noise(4)).any(1, keepdims=True)),
        ("a = Less(x, row) y = ReduceMin(a, one)", lambda x, u: (x < noise(4)).all(1, keepdims=True)),
    ],
)
def test_a_free_axis_may_be_empty(body, in_numpy):
    signature = "(float[n, t, 4] x, float[k, l, 4] u) => (float[] y)"
    model = model_of(signature, body, 20, heads=[0, 0, 2, 2], row=noise(4), one=[1])
    predictor = workspace.Predictor(*import_model(model))
    for first, second in [((0, 2), (1, 2)), ((3, 0), (3, 1)), ((1, 1), (0, 2)), ((0, 0), (1, 1)), ((3, 2), (1, 2))]:
        x, u = noise(*first, 4), noise(*second, 4, seed=1)
        np.testing.assert_array_equal(predictor.run([x, u])[0], in_numpy(x, u), strict=True)


BOUND = st.integers(-8, 8) | st.sampled_from([2**63 - 1, -(2**63)])


@settings(max_examples=60)
@given(BOUND, BOUND, st.sampled_from([1, 1, 2, 3, -1, -2]), st.booleans())
def test_slice_is_pythons(start, end, step, is_fed):
    start = max(start, -5) if step < 0 else start  # before the front, ONNX starts at 0 and Python takes nothing
    bounds, x = {"a": np.array([start]), "b": np.array([end])}, noise(2, 5)
    signature = f"(float[n, m] x {', int64[1] a, int64[1] b' * is_fed}) => (float[n, ?] y)"
    model = model_of(signature, "y = Slice(x, a, b, c, d)", c=[1], d=[step], **({} if is_fed else bounds))
    for shapes in None, {"x": x}:
        (y,) = workspace.Predictor(*import_model(model, shapes)).run({"x": x, **(bounds if is_fed else {})})
        np.testing.assert_array_equal(y, x[:, start:end:step], strict=True)


def test_arithmetic_on_free_sizes_stays_native(monkeypatch):
    allow_only_native_steps(monkeypatch)
    body = """shape = Shape(x) small = Cast<to = 6>(shape) wide = Cast<to = 7>(small) n, c, h, w = Split(wide)
        over = Mod(w, four) short = Sub(four, over) more = Mod(short, four) pads = Concat<axis = 0>(zeros, more)
        padded = Pad(x, pads) total = Add(w, more) count = Div(total, four) rows = Mul(h, count)
        target = Concat<axis = 0>(n, c, rows, four) cut = Reshape(padded, target)
        free = Concat<axis = 0>(n, minus, minus, minus) is_free = Equal(free, minus) sizes = Where(is_free, one, free)
        expanded = Expand(bias, sizes) y = Add(cut, expanded)"""
    stored = {"four": [4], "zeros": [0] * 7, "minus": [-1], "one": [1], "bias": noise(1, 3, 1, 1)}
    _, static = check_image(body, **stored)
    assert "Shape" not in types(static)


@pytest.mark.parametrize(("value", "left"), [(0, []), (1, ["PadImage"])])
def test_zero_padding_joins_a_convolution(value, left):
    body = "a = Pad(x, pads, value) y = Conv<pads = [1, 0, 0, 1], strides = [2, 2]>(a, w)"
    for net in check_image(body, pads=[0, 0, 0, 1, 0, 0, 2, 3], value=np.float32(value), w=noise(4, 3, 3, 3)):
        assert list(types(net)) == [*left, "Conv"]


def test_pytorchs_attention_takes_the_plain_form():
    body = """t = Transpose<perm = [0, 1, 3, 2]>(x) q = Mul(x, root) k = Mul(t, root) dots = MatMul(q, k)
        masked = Add(dots, mask) p = Softmax(masked) is_nan = IsNaN(p) y = Where(is_nan, zero, p)"""
    mask = np.float32([[0]] * 6 + [[-np.inf]])
    for net in check_image(body, root=np.float32([0.6]), zero=np.float32([0]), mask=mask):
        assert [op.type for op in net.op[-5:]] == ["BatchMatMul", "Scale", "Add", "Softmax", "ReplaceNaN"]


def test_gradients_pass_picked_rows_and_stop_at_integers():
    body = """h = Mul(x, w) a = Gather(h, zero) b = Gather(h, one) size = Shape(a) count = Squeeze(size)
        steps = Range(zero, count, one) grid = Expand(steps, rows) shift = Cast<to = 1>(grid) y = Sum(a, b, shift)"""
    source = model_of("(float[2, n] x) => (float[1, n] y)", body, w=noise(2, 1), zero=0, one=1, rows=[1, 1])
    model = pair.to_trainable(*import_model(source))
    model.AddGradientOperators([model.net.SumElements("y", "loss")])
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", noise(2, 5))
    workspace.RunNetOnce(model.net)
    np.testing.assert_allclose(workspace.FetchBlob("w_grad"), noise(2, 5).sum(1, keepdims=True), rtol=1e-5)


def test_functions_are_inlined():
    functions = """<domain: "local", opset_import: ["": 17]>
        Leak <slope> (a, top) => (b) { c = LeakyRelu<alpha: float = @slope>(a) b = Clip(c, , top) }"""
    body = "h = local.Leak<slope = 0.5>(x, top) y = local.Leak(h)"
    check(model_of("(float[n] x) => (float[n] y)", body, functions=functions, top=np.float32(0.3)), {"x": noise(9)})


def test_an_omitted_input_is_omitted_in_a_functions_branches_too():
    functions = """<domain: "local", opset_import: ["": 17]>
        Cap (a, top) => (b) { yes = Constant<value = bool {1}>() b = If(yes)<
            then_branch = t () => (float[n] p) { p = Clip(a, , top) },
            else_branch = e () => (float[n] q) { q = Neg(a) }> }"""
    body = "a = local.Cap(x) b = local.Cap(x, top) y = Add(a, b)"
    model = model_of("(float[n] x) => (float[n] y)", body, functions=functions, top=np.float32(1))
    assert workspace.Predictor(*import_model(model)).run([np.float32([0.5, 3])])[0].tolist() == [1, 4]


@pytest.mark.parametrize("side", ["SAME_LOWER", "SAME_UPPER"])
@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides = [2, 3], {}>(x, w)",
        "Conv<strides = [7, 6], {}>(x, w)",
        "MaxPool<kernel_shape = [3, 2], strides = [2, 2], {}>(x)",
        "AveragePool<kernel_shape = [3, 2], strides = [2, 2], {}>(x)",
        "AveragePool<kernel_shape = [3, 2], strides = [3, 2], count_include_pad = 1, {}>(x)",
        "LpPool<kernel_shape = [2, 1], strides = [2, 6], {}>(x)",
    ],
)
def test_padding_to_the_same_size(node, side):
    check_image("y = " + node.format(f'auto_pad = "{side}"'), w=noise(4, 3, 3, 3))


def test_a_branch_that_shapes_decide():
    body = """shape = Shape(x) is_one = Equal(shape, one) y = If(is_one)<
        then_branch = a () => (float[n] p) { p = Relu(x) }, else_branch = b () => (float[n] q) { q = Neg(x) }>"""
    model = model_of("(float[n] x) => (float[n] y)", body, one=[1])
    assert types(check(model, {"x": noise(3)}, {"x": (3,)})) == {"Negative": 1}
    assert types(check(model, {"x": noise(3)}))["If"] == 1
