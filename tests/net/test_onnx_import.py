"""Importing ONNX models, with ONNX Runtime as the reference."""

import os
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser

from netbrew import ops
from netbrew.net import core, optimizer, pair, workspace
from netbrew.net._runtime import runner
from netbrew.net.onnx import ConversionError, export_model, import_model, verify
from netbrew.proto import FormatError, save_net

onnxruntime.set_default_logger_severity(3)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model_of(signature, body, opset=17, functions="", **initializers):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} demo {signature} {{ {body} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def check(model, feed, shapes=None):
    """Returns the predict net."""
    init, predict = import_model(model, shapes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for found, wanted in zip(workspace.Predictor(init, predict).run(feed), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    return predict


def check_image(body, opset=17, shape=(2, 3, 7, 6), result="float[?, ?, ?, ?]", **initializers):
    """With its sizes free, and with them given."""
    model, feed = model_of(f"(float[n, 3, h, w] x) => ({result} y)", body, opset, **initializers), {"x": noise(*shape)}
    return check(model, feed), check(model, feed, feed)


def types(net):
    return Counter(op.type for op in net.op)


def problems(model, inputs=None):
    with pytest.raises(ConversionError) as caught:
        import_model(model, inputs)
    return [str(problem) for problem in caught.value.problems]


@pytest.fixture
def native_only(monkeypatch):
    monkeypatch.setattr(runner._HostStep, "run", lambda step: pytest.fail("an operator ran in Python"))


# An encoder layer, as PyTorch writes it for opset 11


def layer_norm(x, y):
    return f"""
        {y}_mean = ReduceMean<axes = [-1]>({x}) {y}_off = Sub({x}, {y}_mean) {y}_square = Pow({y}_off, two)
        {y}_var = ReduceMean<axes = [-1]>({y}_square) {y}_more = Add({y}_var, epsilon) {y}_std = Sqrt({y}_more)
        {y}_unit = Div({y}_off, {y}_std) {y}_scaled = Mul({y}_unit, gamma) {y} = Add({y}_scaled, beta)"""


def encoder():
    heads = "".join(
        f"""{x}_raw = MatMul(h, {x}_w) {x}_all = Add({x}_b, {x}_raw) {x}_cut = Reshape({x}_all, by_head)
            {x} = Transpose<perm = {order}>({x}_cut) """
        for x, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""
        shape = Shape(ids) batch = Gather(shape, zero) length = Gather(shape, first)
        n = Unsqueeze<axes = [0]>(batch) t = Unsqueeze<axes = [0]>(length)
        positions = Range(zero, length, first) words = Gather(table, ids) places = Gather(place_table, positions)
        h = Add(words, places) by_head = Concat<axis = 0>(n, t, head_sizes) {heads}
        wide = Unsqueeze<axes = [1, 2]>(mask) seen = Cast<to = 1>(wide) hidden = Sub(one, seen) bias = Mul(hidden, low)
        dots = MatMul(q, k) scores = Div(dots, two) masked = Add(scores, bias) weights = Softmax<axis = 3>(masked)
        mixed = MatMul(weights, v) back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        whole = Concat<axis = 0>(n, t, width) joined = Reshape(back, whole) {layer_norm("joined", "z")}
        inner = Div(z, root) bell = Erf(inner) gate = Add(bell, one) gated = Mul(z, gate) y = Mul(gated, half)"""
    numbers = {"one": 1, "two": 2, "half": 0.5, "root": 2**0.5, "low": -1e30, "epsilon": 1e-5}
    shapes = {"table": (20, 8), "place_table": (16, 8), "gamma": (8,), "beta": (8,)}
    shapes |= {f"{x}_{part}": shape for x in "qkv" for part, shape in {"w": (8, 8), "b": (8,)}.items()}
    weights = {name: noise(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}
    constants = {name: np.float32(number) for name, number in numbers.items()}
    constants |= {"zero": 0, "first": 1, "head_sizes": [2, 4], "width": [8]}
    return model_of(
        "(int64[n, t] ids, int64[n, t] mask) => (float[n, t, 8] y)", body, 11, **weights, **constants
    ), shapes


def tokens(batch, length):
    rng = np.random.default_rng(length)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(0, 20, (batch, length)), "mask": mask.astype(np.int64)}


def test_encoder_with_shapes_has_no_shape_arithmetic():
    predict = check(encoder()[0], tokens(2, 5), {"ids": (2, 5), "mask": (2, 5)})
    found = types(predict)
    assert [found[type] for type in ("FC", "BatchMatMul", "LayerNorm", "Gelu", "Scale")] == [3, 2, 1, 1, 2]
    assert not found.keys() & {"Shape", "Concat", "Range", "ReduceMean", "Erf", "Div"}
    assert predict.external_input[:2] == ["ids", "mask"] and predict.external_output == ["y"]


def test_encoder_without_shapes_runs_natively_at_any_size(native_only):
    model = encoder()[0]
    predictor = workspace.Predictor(*import_model(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in tokens(1, 1), tokens(9, 16), tokens(10, 16), tokens(3, 7):
        np.testing.assert_allclose(predictor.run(feed)[0], session.run(None, feed)[0], atol=1e-4)


@pytest.mark.parametrize("shapes", [None, tokens(4, 6)], ids=["free", "given"])
def test_fine_tuning_trains_the_weights_alone(shapes):
    source, weights = encoder()
    model = pair.to_trainable(*import_model(source, shapes))
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr("y"), "loss")])
    assert set(map(str, model.params)) == set(map(str, model.param_to_grad)) == weights.keys()
    optimizer.build_sgd(model, 0.05)
    workspace.RunNetOnce(model.param_init_net)
    for name, array in tokens(4, 6).items():
        workspace.FeedBlob(name, array)
    workspace.CreateNet(model.net)
    losses = [workspace.RunNet(model.net) and float(workspace.FetchBlob("loss")) for _ in range(3)]
    assert losses[0] > losses[1] > losses[2]


def test_masks_and_sizes_are_no_parameters_but_a_single_bias_is():
    body = "a = Add(x, mask) b = Mul(a, sizes) c = MatMul(b, w) y = Add(c, bias)"
    mask, sizes = np.triu(np.full((3, 3), -100, np.float32), 1), np.float32([8, 16, 32])
    stored = {"mask": mask, "sizes": sizes, "w": noise(3, 1), "bias": np.zeros(1, np.float32)}
    model = pair.to_trainable(*import_model(model_of("(float[3, 3] x) => (float[3, 1] y)", body, **stored)))
    assert list(map(str, model.params)) == ["w", "bias"]


def test_a_tied_weight_stays_one_and_equal_weights_stay_two():
    body = (
        "h = Gather(table, ids) b2 = Identity(b1) a = Add(h, b1) b = Mul(a, b2) t = Transpose(table) y = MatMul(b, t)"
    )
    source = model_of("(int64[n] ids) => (float[n, 5] y)", body, table=noise(5, 4), b1=noise(4))
    check(source, {"ids": np.array([4, 0])})
    assert list(map(str, pair.to_trainable(*import_model(source)).params)) == ["table", "b1", "b2"]


def test_names_are_readable():
    model = model_of("(float[n, 4] x) => (float[n, 4] y)", "a = MatMul(x, w) b = Relu(a) y = Tanh(b)", w=noise(4, 4))
    names = {"a": "/head/fc/MatMul_output_0", "w": "onnx::MatMul_12", "b": "17"}
    model.graph.initializer[0].name = names["w"]
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in each] for each in (node.input, node.output))
    predict = import_model(model)[1]
    assert [op.output[0] for op in predict.op[-3:]] == ["head.fc.MatMul", "relu_17", "y"]
    assert predict.external_input == ["x", "head.fc.weight"]


def test_outputs_that_are_inputs_constants_or_each_other():
    outputs = "float[2] x, float[2] a, float[2] b, float[2] c, float[2] w, float[2] b"
    body = "a = Identity(x) b = Relu(x) c = Identity(b)"
    check(model_of(f"(float[2] x) => ({outputs})", body, w=noise(2, seed=1)), {"x": noise(2)})


def test_an_input_with_an_initializer_is_fed_only_if_it_is_given():
    model = model_of("(float[2] x, float[2] w) => (float[2] y)", "y = Mul(x, w)", w=noise(2))
    check(model, {"x": noise(2, seed=1)})
    assert check(model, {"x": noise(2), "w": noise(2, seed=2)}, {"w": (2,)}).external_input == ["x", "w"]
    assert verify(model, *import_model(model, {"w": (2,)}), {"w": (2,)}) == {"y": 0}


def test_importing_compiles_one_kernel_at_most():
    before = len(ops.compiled_kernels())
    import_model(encoder()[0], tokens(2, 5))
    assert len(ops.compiled_kernels()) - before <= 1


# Single operators in the forms that the node cases lack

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


def test_sizes_come_from_the_inputs_alone():
    """A Shape of any other blob would keep that from being fused away."""
    predict = import_model(encoder()[0])[1]
    assert {op.input[0] for op in predict.op if op.type == "Shape"} <= {"ids", "mask"}


def test_an_imported_model_exports_again_with_no_shapes_given():
    nets = import_model(encoder()[0])
    assert verify(export_model(*nets), *nets, tolerance=1e-4)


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


def test_arithmetic_on_free_sizes_stays_native(native_only):
    body = """shape = Shape(x) small = Cast<to = 6>(shape) wide = Cast<to = 7>(small) n, c, h, w = Split(wide)
        over = Mod(w, four) short = Sub(four, over) more = Mod(short, four) pads = Concat<axis = 0>(zeros, more)
        padded = Pad(x, pads) total = Add(w, more) count = Div(total, four) rows = Mul(h, count)
        target = Concat<axis = 0>(n, c, rows, four) cut = Reshape(padded, target)
        free = Concat<axis = 0>(n, minus, minus, minus) is_free = Equal(free, minus) sizes = Where(is_free, one, free)
        stretched = Expand(bias, sizes) y = Add(cut, stretched)"""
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


def test_a_quotient_that_is_rounded_is_exact():
    model = model_of("(float[1, n] x) => (float[1, n] y)", "a = Div(x, by) y = Floor(a)", by=np.float32(41))
    check(model, {"x": np.arange(0, 4100, 41, dtype=np.float32)[None]})


def test_functions_are_inlined():
    functions = """<domain: "local", opset_import: ["": 17]>
        Leak <slope> (a, top) => (b) { c = LeakyRelu<alpha: float = @slope>(a) b = Clip(c, , top) }"""
    body = "h = local.Leak<slope = 0.5>(x, top) y = local.Leak(h)"
    check(model_of("(float[n] x) => (float[n] y)", body, functions=functions, top=np.float32(0.3)), {"x": noise(9)})


def test_a_branch_that_shapes_decide():
    body = """shape = Shape(x) is_one = Equal(shape, one) y = If(is_one)<
        then_branch = a () => (float[n] p) { p = Relu(x) }, else_branch = b () => (float[n] q) { q = Neg(x) }>"""
    model = model_of("(float[n] x) => (float[n] y)", body, one=[1])
    assert types(check(model, {"x": noise(3)}, {"x": (3,)})) == {"Negative": 1}
    assert "known shapes" in problems(model)[0]


# Refusals


def test_all_problems_are_listed_at_once():
    body = """a = Hardmax(x) b = Resize<antialias = 1>(a, , up) c = local.Mystery(x) unused = Hardmax(x)
        d = LpPool<kernel_shape = [2, 2], dilations = [2, 2]>(x) e = Relu(d) y = Sum(b, c, e)"""
    assert problems(model_of("(float[1, 1, 4, 4] x) => (float[1, 1, 4, 4] y)", body, 18, **SCALES)) == [
        'Hardmax (node 0, output "a"): this operator isn\'t supported',
        'Resize (node 1, output "b"): the attribute antialias=1 isn\'t supported',
        'local.Mystery (node 2, output "c"): only the standard operators and the model\'s own functions are supported',
        'LpPool (node 4, output "d"): the attribute dilations=[2, 2] isn\'t supported',
    ]


@pytest.mark.parametrize(
    ("body", "opset", "says"),
    [
        ("y = Relu<alpha = 1.0>(x)", 17, "alpha"),
        ("y = Relu(x, x)", 17, "isn't valid ONNX"),
        ("y = Relu(z)", 17, 'no earlier node makes its input "z"'),
        ("z = Relu(x)", 17, "nothing in the graph makes it"),
        ("y = Relu(x)", 5, "too old"),
        ("y = Relu(x)", 999, "knows opsets up to"),
        ("y = Gelu(x)", 17, "opset 17 has no such operator"),
        ('y = Gelu<approximate = "roughly">(x)', 20, "only 'none' or 'tanh'"),
        ("y = Unsqueeze(x, axes)", 17, '"axes" must be a constant'),
        ("y = Reshape(x, five)", 17, "Reshape"),
        ("a = Cast<to = 10>(x) y = Sqrt(a)", 17, "is float16"),
        ("y = Concat<axis = 0>(x, , x)", 17, "isn't valid ONNX"),
        ("a = ReduceMax<keepdims = 0>(x) y = Resize(x, , a)", 17, "has rank 0"),
        ("none = Slice(five, five, five) y = CumSum(x, none)", 17, "must have one element"),
        ("a = Unsqueeze<axes = [0]>(x) y, b, c, d, e = BatchNormalization(a, x, x, x, x)", 9, "training mode"),
        ("y = local.Again(x)", 17, "nested more than"),
    ],
)
def test_refusals(body, opset, says):
    again = '<domain: "local", opset_import: ["": 17, "local": 1]> Again (a) => (b) { b = local.Again(a) }'
    (problem,) = problems(model_of("(float[2] x, int64[1] axes) => (float[2] y)", body, opset, again, five=[5]))
    assert says in problem


def test_inputs_must_fit_the_model():
    model = model_of("(float[n, 3] image) => (float[n, 3] y)", "y = Relu(image)")
    assert problems(model, {"imag": (1, 3), "image": (1, 4)}) == [
        'input ("imag"): the model has no such input. Did you mean "image"?',
        "input (\"image\"): the shape (1, 4) doesn't fit the model's (?, 3)",
    ]


# Files


@pytest.fixture
def path(tmp_path):
    """A model with its weights in a file beside it."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    model = model_of("(float[n, 16] x) => (float[n, 32] y)", "y = MatMul(x, w)", w=noise(16, 32))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def check_file(path):
    (y,) = workspace.Predictor(*import_model(path)).run([noise(2, 16)])
    np.testing.assert_allclose(y, noise(2, 16) @ noise(16, 32), atol=1e-5)


def complaint(path):
    with pytest.raises(FormatError) as caught:
        import_model(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


def test_external_data(path, tmp_path):
    check_file(path)
    for name in "model.onnx", "weights.bin":  # as in Hugging Face's cache
        os.symlink(path.with_name(name), tmp_path / name)
    check_file(tmp_path / "model.onnx")
    assert "give the model's path" in problems(onnx.load(path, load_external_data=False))[0]


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "link.bin"])
def test_external_data_stays_in_the_folder(path, tmp_path, location):
    path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    os.symlink(tmp_path / "weights.bin", path.with_name("link.bin"))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in complaint(path)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def test_bad_data_files(path):
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:100])
    assert "weights.bin" in complaint(path) and "cut off" in complaint(path)
    data.write_bytes(POINTER)
    assert "Git LFS pointer" in complaint(path)
    data.unlink()
    assert "is missing" in complaint(path)


def test_bad_model_files(path):
    whole = path.read_bytes()
    for length in range(1, len(whole) - 12):  # up to the opset that it doesn't use
        path.write_bytes(whole[:length])
        assert "cut off" in complaint(path)
    garbled = whole.replace(b"MatMul", b"Mat\xfful")
    for content, says in (b"", "is empty"), (POINTER, "Git LFS pointer"), (garbled, "is damaged"):
        path.write_bytes(content)
        assert says in complaint(path)
    net = core.Net("old")
    net.Relu("x", "y")
    save_net(net.Proto(), path.with_suffix(".pb"))
    assert "is a Caffe2 NetDef" in complaint(path.with_suffix(".pb"))
