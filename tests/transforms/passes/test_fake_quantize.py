"""Quantization-aware training: against NumPy, against the int8 net that follows, and with the other passes."""

import numpy as np
import pytest

from netbrew.net import brew, core, data_parallel_model, eager, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import TransformError, passes

RNG = np.random.default_rng(0)
WEIGHTS = {"fc1": RNG.standard_normal((8, 6), np.float32) / 2, "fc2": RNG.standard_normal((3, 8), np.float32) / 2}
DATA, LABELS = RNG.standard_normal((96, 6), np.float32), RNG.integers(3, size=96, dtype=np.int32)
IMAGES = RNG.standard_normal((96, 3, 6, 6), np.float32)
RANGES = ["fc1_input_range", "fc1_output_range", "fc2_output_range"]


def fc(model, x, name):
    w = WEIGHTS[name]
    return brew.fc(model, x, name, w.shape[1], len(w), weight_init=("GivenTensorFill", {"values": w}))


def dense(model):
    return fc(model, model.Relu(fc(model, "x", "fc1")), "fc2")


def with_loss(model, body=dense):
    return [model.SoftmaxWithLoss([body(model), "label"], ["p", "loss"])[1]]


def build(first=passes.fake_quantize, second=None, body=dense, rate=0.1, model=None):
    model = model or ModelHelper("training")
    model.param_init_net.Proto().device_option.random_seed = 1
    model.AddGradientOperators(with_loss(model, body), pre_grad_net_transformer_fun=first, net_transformer_fun=second)
    optimizer.build_sgd(model, rate)
    return model


def train(model, steps, start=0, data=DATA, prefixes=("",), keep=None):
    if not start:
        workspace.ResetWorkspace()
        workspace.RunNetOnce(model.param_init_net)
    fed = [prefix + name for prefix in prefixes for name in ("x", "label")]
    workspace.CreateNet(model.net, True, input_blobs=fed, keep=keep)
    for step in range(start, start + steps):
        for number, prefix in enumerate(prefixes):
            rows = slice(at := (step * len(prefixes) + number) * 8, at + 8)
            workspace.FeedBlob(prefix + "x", data[rows])
            workspace.FeedBlob(prefix + "label", LABELS[rows])
        workspace.RunNet(model.net)
    return {str(name): workspace.FetchBlob(name) for name in model.GetAllParams("")}


def saved(model, folder, output="fc2", prefix=""):
    pair.save(folder, model, [prefix + "x"], [prefix + output])
    return pair.load(folder)


def predict(init, net, x):
    return workspace.Predictor(init, net).run([x])[0]


def types(net):
    return [op.type for op in net.op]


def assert_quantizes_alike(init, net, x, **options):
    """Returns the int8 net's operators. Only the bias's rounding can tip a level."""
    expected = predict(init, net, x)
    passes.quantize(**options).apply(net, init_net=init)
    last = [op for op in net.op if any(each.name == "Y_scale" for each in op.arg)][-1]
    steps = np.abs(predict(init, net, x) - expected) / next(each.f for each in last.arg if each.name == "Y_scale")
    assert steps.max() < 1.001 and steps.mean() < 0.1 and len(np.unique(expected)) > 8
    assert "FakeQuantize" not in types(net) and not any("range" in op.output[0] for op in init.op)
    return types(net)


def rounded(x, ends):
    """x on the levels of a range, and where it wasn't clipped."""
    scale = (ends[1] - ends[0]) / 255
    zero = round(-ends[0] / scale)
    levels = np.rint(x / scale) + zero
    return (levels.clip(0, 255) - zero) * scale, levels == levels.clip(0, 255)


@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("per_channel", [False, True])
def test_it_trains_as_numpy_does(per_channel, keep):
    known = {f"{name}_w": np.float64(w) for name, w in WEIGHTS.items()} | {"fc1_b": np.zeros(8), "fc2_b": np.zeros(3)}

    def activation(x, name):
        seen = np.array([min(x.min(), 0), max(x.max(), 0)], float)
        known[name] = 0.75 * known.get(name, seen) + 0.25 * seen
        return rounded(x, known[name])

    def weight(name):
        scale = np.abs(known[name]).max(1 if per_channel else None, keepdims=True) / 127
        return np.rint(known[name] / scale) * scale

    clipped = 0
    for step in range(4):
        (x, _), w1, w2 = activation(DATA[step * 8 :][:8], "fc1_input_range"), weight("fc1_w"), weight("fc2_w")
        h, h_passes = activation(np.maximum(before := x @ w1.T + known["fc1_b"], 0), "fc1_output_range")
        y, y_passes = activation(h @ w2.T + known["fc2_b"], "fc2_output_range")
        dy = (np.exp(y) / np.exp(y).sum(1, keepdims=True) - np.eye(3)[LABELS[step * 8 :][:8]]) / 8 * y_passes
        dh = dy @ w2 * h_passes * (before > 0)
        clipped += (~y_passes).sum() + (~h_passes).sum()
        for name, gradient in {"fc1_w": dh.T @ x, "fc1_b": dh.sum(0), "fc2_w": dy.T @ h, "fc2_b": dy.sum(0)}.items():
            known[name] = known[name] - 0.1 * gradient
    found = train(build(passes.fake_quantize(per_channel=per_channel, momentum=0.75)), 4, keep=keep)
    assert clipped and found.keys() == known.keys()
    for name, value in known.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5, err_msg=name)


def parameter(model, name, *shape, low=-0.5, high=0.5):
    values = np.random.default_rng(len(model.params)).uniform(low, high, shape).astype(np.float32)
    model.AddParameter(blob := model.param_init_net.GivenTensorFill([], name, shape=shape, values=values))
    return blob


def conv(model, x, name, inputs=4, **options):
    return brew.conv(model, x, name, inputs, 4, 3, pad=1, **options)


def normed(model, x, name="norm", scales=(0.1, -1.0, 3.0, 0.5)):
    y = brew.spatial_bn(model, x, name, 4, is_test=False)
    model.param_init_net.GivenTensorFill([], f"{name}_s", shape=[4], values=scales)
    return y


def head(model, x, size=4 * 6 * 6):
    return brew.fc(model, x, "fc2", size, 3)


def residual(m):
    x = brew.relu(m, normed(m, conv(m, "x", "conv1", 3, no_bias=True)), "norm")
    y = m.Relu(m.Add([x, normed(m, conv(m, x, "conv2"), "norm2")]))
    return head(m, m.Flatten(m.AveragePool(y, global_pooling=True)), 4)


def joined(m):
    narrow = m.Relu(conv(m, "x", "conv1", 3))
    wide = m.Scale(conv(m, narrow, "conv2"), scale=4.0)
    return head(m, brew.max_pool(m, brew.concat(m, [narrow, wide], "both"), "pool", kernel=2, stride=2), 8 * 3 * 3)


def sequence(m):
    rows = m.Reshape("x", ["rows", "old"], shape=[0, 9, 12])[0]
    product = m.BatchMatMul([rows, parameter(m, "w", 12, 4)], broadcast=1)
    return head(m, m.Relu(m.Add([product, parameter(m, "b", 4)])), 36)


def dropped(m):
    x = brew.fc(m, brew.dropout(m, "x", "thinned", is_test=False), "fc1", 108, 8)
    return head(m, brew.dropout(m, m.Relu(brew.dropout(m, x, "inner", is_test=False)), "outer", is_test=False), 8)


def scaled(m):
    x = conv(m, "x", "conv1", 3)
    factors = m.Reshape(parameter(m, "s", 4, low=0.2, high=4), ["factors", "old"], shape=[4, 1, 1])[0]
    return head(m, m.Clip(m.Mul([factors, x]), min=0.0, max=1.0))


def tied(m):
    w, x = parameter(m, "w", 8, 8), brew.fc(m, "x", "fc1", 108, 8)
    return head(m, m.MatMul([m.Tanh(m.MatMul([x, w])), w]), 8)


# Each with the Int8 operators that it becomes, between Int8Quantize and Int8Dequantize.
BODIES = {
    "residual": (residual, "ConvRelu Conv AddRelu AveragePool FC"),
    "joined": (joined, "ConvRelu Conv Concat MaxPool FC"),
    "sequence": (sequence, "Reshape FC Reshape Relu FC"),
    "dropped": (dropped, "FC FC"),
    "scaled": (scaled, "Conv FC"),
    "tied": (tied, "FC FC FC FC"),
    "sum": (lambda m: head(m, m.Sum([conv(m, "x", f"conv{n}", 3) for n in range(3)])), "Conv Conv Conv Sum Sum FC"),
    "leaky": (lambda m: head(m, m.LeakyRelu(conv(m, "x", "conv1", 3), alpha=0.2)), "Conv LeakyRelu FC"),
    "float sum": (
        lambda m: head(m, m.Add([m.Tanh(x := conv(m, "x", "conv1", 3)), conv(m, x, "conv2")])),
        "Conv Conv FC",
    ),
    "late norm": (lambda m: head(m, normed(m, m.Relu(conv(m, "x", "conv1", 3)))), "ConvRelu FC"),
    "zero scale": (lambda m: head(m, normed(m, conv(m, "x", "conv1", 3), scales=[0.0] * 4)), "Conv FC"),
    "transposed": (lambda m: head(m, normed(m, brew.conv_transpose(m, "x", "up", 3, 4, 2)), 196), "ConvTranspose FC"),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", BODIES)
def test_the_int8_net_is_the_one_that_was_trained(kind, per_channel, tmp_path):
    body, expected = BODIES[kind]
    train(model := build(passes.fake_quantize(per_channel=per_channel), body=body, rate=0.02), 8, data=IMAGES)
    found = assert_quantizes_alike(*saved(model, tmp_path), IMAGES)
    inner = [each[4:] for each in found if each.startswith("Int8") and "uantize" not in each]
    assert " ".join(inner) == expected.replace("FC", "FCPerChannel" if per_channel else "FC")
    assert found.count("Int8Quantize") == 1 + (kind in ("tied", "late norm", "float sum"))


def test_a_sum_that_turns_out_to_broadcast_stays_in_float(tmp_path):
    def body(m):
        x = conv(m, "x", "conv1", 3)
        return head(m, m.Add([x, m.AveragePool(x, global_pooling=True)]))

    train(model := build(body=body), 4, data=IMAGES)
    assert {"Add", "Int8AveragePool"} <= set(assert_quantizes_alike(*saved(model, tmp_path), IMAGES))


def test_saving_freezes_the_ranges_and_training_again_thaws_them(tmp_path):
    before = train(model := build(body=residual), 4, data=IMAGES)
    init, net = saved(model, tmp_path)
    predictor, module = workspace.Predictor(init, net), eager.NetModule(init, net)
    (expected,) = predictor.run([IMAGES])
    predictor.run([IMAGES * 10])
    np.testing.assert_array_equal(predictor.run([IMAGES])[0], expected)
    assert not module.training
    module.train()(IMAGES * 10)
    assert module.eval().weights["conv1_input_range"].numpy()[1] > before["conv1_input_range"][1] + 1

    again = build(None, body=lambda model: "fc2", model=pair.to_trainable(init, net))
    assert set(map(str, again.params)) == set(map(str, model.params))
    after = train(again, 1, data=IMAGES)
    seen = np.array([IMAGES[:8].min(), IMAGES[:8].max()])
    np.testing.assert_allclose(after["conv1_input_range"], 0.9 * before["conv1_input_range"] + 0.1 * seen, rtol=1e-6)
    assert_quantizes_alike(*saved(again, tmp_path), IMAGES)


def test_a_test_model_reads_the_ranges(tmp_path):
    before = train(model := build(), 4)
    dense(test := ModelHelper("test", init_params=False))
    passes.fake_quantize(is_test=True).apply(test)
    workspace.FeedBlob("x", DATA * 2)
    workspace.RunNetOnce(test.net)
    np.testing.assert_array_equal(workspace.FetchBlob("fc2"), predict(*saved(model, tmp_path), DATA * 2))
    assert all((workspace.FetchBlob(name) == before[name]).all() for name in RANGES)


def test_a_layer_with_no_range_is_asked_for_by_name(tmp_path):
    found = train(model := build(passes.fake_quantize(names=["fc1"])), 4)
    init, net = saved(model, tmp_path)
    with pytest.raises(TransformError, match="needs samples for fc2,"):
        passes.quantize.apply(net, init_net=init)
    expected = predict(init, net, DATA)
    passes.quantize(leave=["fc2"]).apply(net, init_net=init)
    np.testing.assert_allclose(predict(init, net, DATA), expected, atol=0.02)
    assert types(net) == ["Int8Quantize", "Int8FC", "Int8Dequantize", "FC"]

    init, net = saved(model, tmp_path)
    assert passes.quantize(samples=DATA / 2).apply(net, init_net=init).applied == 2
    assert next(each.f for each in net.op[0].arg if each.name == "Y_scale") == pytest.approx(
        np.ptp(found["fc1_input_range"]) / 255
    )


def test_what_quantize_cannot_do_without_samples(tmp_path):
    def refused(words, shapes=None, **options):
        init, net = saved(model, tmp_path)
        with pytest.raises(TransformError, match=words):
            passes.quantize(**options).apply(net, shapes, init_net=init)

    train(model := build(None), 1)
    refused("wasn't trained under fake_quantize")
    train(model := build(), 1)
    refused("max_error needs samples", max_error=0.01)
    refused("ranges needs samples", ranges="minmax")
    train(model, 0)
    refused('needs the shape of "x"')
    refused("needs samples for fc1, fc2,", {"x": (2, 6)})


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda m: brew.layer_norm(m, "x", "odd", 4)[0], r"\(LayerNorm\): it has no Int8 form"),
        (lambda m: normed(m, "x", "odd"), r"\(SpatialBN\): it has no Int8 form"),
        (lambda m: m.Conv1D(["x", parameter(m, "odd_w", 4, 4, 3)], "odd", kernels=[3]), ".*two spatial axes"),
        (lambda m: m.Gather([parameter(m, "odd_w", 4, 4), "x"], "odd"), ".*rows of a table"),
    ],
)
def test_a_layer_that_cannot_be_treated_is_refused_if_named(add, words):
    brew.fc(model := ModelHelper("mixed"), add(model), "fc", 4, 4)
    with pytest.raises(TransformError, match=rf'fake_quantize can\'t treat "odd", op 0 {words}'):
        passes.fake_quantize(names=["odd", "fc"]).apply(model)
    assert passes.fake_quantize.apply(model).applied == 1


def test_it_is_applied_once_before_the_gradients():
    with pytest.raises(TransformError, match="first hook"):
        passes.fake_quantize.apply(build(None))
    with pytest.raises(TransformError, match="Apply it once"):
        build(passes.fake_quantize + passes.fake_quantize)
    with pytest.raises(TransformError, match="finds no layer"):
        build(body=lambda model: model.Relu("x"))


@pytest.mark.parametrize("first", [passes.prune + passes.fake_quantize, passes.fake_quantize + passes.prune], ids=str)
def test_pruned_weights_are_zero_in_int8(first, tmp_path):
    model = build(first)
    assert (train(model, 8)["fc1_w"] == 0).mean() == 0.5
    init, net = saved(model, tmp_path)
    assert assert_quantizes_alike(init, net, DATA).count("Int8FC") == 2
    workspace.RunNetOnce(init)
    assert (workspace.FetchInt8BlobRealVal("fc1_w_int8") == 0).mean() >= 0.5


def test_adapters_are_quantized_as_layers_of_their_own(tmp_path):
    found = train(model := build(passes.lora(rank=2) + passes.fake_quantize), 8)
    assert (found["fc1_w"] == WEIGHTS["fc1"]).all() and found["fc1_w_lora_b"].any()
    assert assert_quantizes_alike(*saved(model, tmp_path), DATA).count("Int8FC") == 6


def test_adapters_that_come_later_merge_and_keep_the_ranges(tmp_path):
    train(model := build(passes.fake_quantize + passes.lora(rank=2)), 8)
    init, net = saved(model, tmp_path)
    expected = predict(init, net, DATA)
    (passes.merge_lora + passes.quantize).apply(net, init_net=init)
    assert types(net) == ["Int8Quantize", "Int8FC", "Int8FC", "Int8Dequantize"]
    np.testing.assert_allclose(predict(init, net, DATA), expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize("body", [residual, joined])
def test_recomputing_moves_each_range_once(body):
    expected = train(build(body=body), 3, data=IMAGES)
    model = build(second=passes.recompute(segments=3), body=body)
    assert any(op.type == "FakeQuantize" and op.is_gradient_op and op.input[1:] for op in model.Proto().op)
    for name, value in train(model, 3, data=IMAGES, keep=["loss"]).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5, err_msg=name)


def test_accumulating_moves_the_ranges_on_every_run():
    expected = train(build(rate=0.0), 3)
    passes.accumulate_gradients(steps=3).apply(model := build())
    assert (train(model, 2)["fc1_w"] == WEIGHTS["fc1"]).all()
    found = train(model, 1, start=2)
    assert (found["fc1_w"] != WEIGHTS["fc1"]).any() and all((found[name] == expected[name]).all() for name in RANGES)


def test_on_two_devices_through_a_checkpoint(tmp_path):
    def start():
        data_parallel_model.Parallelize_CPU(
            model := ModelHelper("replicas"),
            lambda model: None,
            lambda model, scale: with_loss(model),
            optimizer_builder_fun=lambda model: optimizer.build_adam(model, 0.01),
            pre_grad_net_transformer_fun=passes.fake_quantize,
            net_transformer_fun=passes.recompute(segments=2),
            devices=[0, 1],
        )
        return model, train(model, 1, prefixes=devices)

    devices, path = ("cpu_0/", "cpu_1/"), {"db": str(tmp_path / "checkpoint"), "db_type": "minidb", "absolute_path": 1}
    model, found = start()
    assert found["cpu_1/fc1_input_range"].tolist() == [DATA[:8].min(), DATA[:8].max()]
    train(model, 2, 1, prefixes=devices)
    blobs = sorted(map(str, data_parallel_model.GetCheckpointParams(model)))
    workspace.RunOperatorOnce(core.CreateOperator("Save", blobs, [], **path))
    unbroken = train(model, 3, 3, prefixes=devices)

    model, _ = start()
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], blobs, **path))
    data_parallel_model.FinalizeAfterCheckpoint(model)
    assert all((value == unbroken[name]).all() for name, value in train(model, 3, 3, prefixes=devices).items())
    assert_quantizes_alike(*saved(model, tmp_path / "pair", prefix="cpu_0/"), DATA)


def test_training_recovers_what_quantizing_loses(tmp_path):
    """One hidden unit is 300 times as large as the others, which one scale then rounds to next to nothing."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((1024, 6), np.float32)
    labels = np.int32((x @ rng.standard_normal((6, 3))).argmax(1))

    def fit(model):
        workspace.ResetWorkspace()
        workspace.RunNetOnce(model.param_init_net)
        workspace.FeedBlob("x", x[:512])
        workspace.FeedBlob("label", labels[:512])
        workspace.CreateNet(model.net)
        workspace.RunNet(model.net, 400)

    def accuracy(init, net):
        return (predict(init, net, x[512:]).argmax(1) == labels[512:]).mean()

    fit(model := build(None, rate=0.5))
    gain = np.float32([300, *[1] * 7])
    for name, factor in {"fc1_w": gain[:, None], "fc1_b": gain, "fc2_w": 1 / gain}.items():
        workspace.FeedBlob(name, workspace.FetchBlob(name) * factor)
    floats, (init, net) = saved(model, tmp_path), pair.load(tmp_path)
    passes.quantize(samples=x[:512], max_error=np.inf).apply(net, init_net=init)
    calibrated = accuracy(init, net)

    model = pair.to_trainable(*floats)
    model.AddGradientOperators(with_loss(model, lambda model: "fc2"), pre_grad_net_transformer_fun=passes.fake_quantize)
    optimizer.build_adam(model, 0.02)
    fit(model)
    init, net = saved(model, tmp_path)
    passes.quantize.apply(net, init_net=init)
    assert accuracy(*floats) > 0.95 and calibrated < 0.8 and accuracy(init, net) > 0.9


def test_onnx_runtime_rounds_alike(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from netbrew.net.onnx import export_model

    train(model := build(passes.fake_quantize(per_channel=True), body=residual), 4, data=IMAGES)
    init, net = saved(model, tmp_path)
    exported = export_model(init, net, {"x": IMAGES.shape})
    assert {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in exported.graph.node}
    options = onnxruntime.SessionOptions()  # its optimizer would round the weights again, in its own way
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (found,) = onnxruntime.InferenceSession(exported.SerializeToString(), options).run(None, {"x": IMAGES})
    expected = predict(init, net, IMAGES)
    np.testing.assert_allclose(found, expected, atol=1.01 * np.ptp(workspace.FetchBlob("fc2_output_range")) / 255)
