"""LoRA, pruning, accumulation, averaging and merging, each against NumPy or a plain model, and all together."""

import copy

import numpy as np
import pytest

from netbrew.net import brew, core, data_parallel_model, eager, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import parse_net
from netbrew.transforms import TransformError, declare_roles, graph_pass, passes

RNG = np.random.default_rng(0)
WEIGHTS = {"fc1": RNG.standard_normal((8, 6), np.float32) / 2, "fc2": RNG.standard_normal((3, 8), np.float32) / 2}
DATA, LABELS = RNG.standard_normal((64, 6), np.float32), RNG.integers(3, size=64, dtype=np.int32)
TABLE = RNG.standard_normal((3, 8), np.float32)


def fc(model, x, name):
    w = WEIGHTS[name]
    return brew.fc(model, x, name, w.shape[1], len(w), weight_init=("GivenTensorFill", {"values": w}))


def forward(model, scale=1.0, looks_up=False):
    hidden = fc(model, "x", "fc1")
    if looks_up:
        table = model.param_init_net.GivenTensorFill([], "table", shape=TABLE.shape, values=TABLE)
        model.AddParameter(table)
        hidden = model.Add([hidden, model.Gather([table, "label"])])
    _, loss = model.SoftmaxWithLoss([fc(model, model.Tanh(hidden, "h"), "fc2"), "label"], ["p", "mean"])
    return [model.Scale(loss, "loss", scale=scale)]


def build(update=lambda model: optimizer.build_sgd(model, 0.1), first=None, second=None, **options):
    model = ModelHelper("training")
    model.AddGradientOperators(
        forward(model, **options), pre_grad_net_transformer_fun=first, net_transformer_fun=second
    )
    update(model)
    return model


def train(net, batch, steps, start=0, prefixes=("",)):
    for step in range(start, start + steps):
        for number, prefix in enumerate(prefixes):
            rows = slice(at := (step * len(prefixes) + number) * batch, at + batch)
            workspace.FeedBlob(prefix + "x", DATA[rows])
            workspace.FeedBlob(prefix + "label", LABELS[rows])
        workspace.RunNet(net) if workspace.Nets() else workspace.RunNetOnce(net)


def trained(model, batch, steps, keep=None):
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=["x", "label"], keep=keep)
    train(model.net, batch, steps)
    return fetch(model.params)


def fetch(names):
    return {str(name): workspace.FetchBlob(name) for name in names}


def assert_close(found, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def weight_gradient(w1, x, labels):
    """The gradient of the loss for the first layer's weight, with zero biases."""
    h = np.tanh(x @ w1.T)
    p = np.exp(h @ WEIGHTS["fc2"].T)
    error = (p / p.sum(1, keepdims=True) - np.eye(3)[labels]) / len(x)
    return ((error @ WEIGHTS["fc2"]) * (1 - h * h)).T @ x


def test_lora_trains_only_its_two_matrices_as_numpy_does():
    model = build(first=passes.lora(names=["fc1"], rank=2, alpha=6))
    assert model.params == ["fc1_w_lora_a", "fc1_w_lora_b"]
    workspace.RunNetOnce(model.param_init_net)
    a, b = fetch(model.params).values()
    for step in range(3):
        gradient = 3 * weight_gradient(WEIGHTS["fc1"] + 3 * b @ a, DATA[step * 4 :][:4], LABELS[step * 4 :][:4])
        a, b = a - 0.1 * b.T @ gradient, b - 0.1 * gradient @ a.T
    train(model.net, 4, 3)
    assert_close(fetch(model.GetAllParams()), {"fc1_w_lora_a": a, "fc1_w_lora_b": b, "fc1_w": WEIGHTS["fc1"]})


def test_lora_leaves_trained_what_it_is_told_to():
    assert build(first=passes.lora(names="fc1", train=["fc2"])).params[:2] == ["fc2_w", "fc2_b"]


def stored(shapes):
    init, rng = core.Net("init"), np.random.default_rng(1)
    for name, shape in shapes.items():
        init.GivenTensorFill([], name, shape=shape, values=rng.standard_normal(shape, np.float32) / 2)
    return init


LAYERS = {
    "fc of images": ((2, 3, 2, 2), {"w": (5, 12), "b": (5,)}, lambda net: net.FC(["x", "w", "b"])),
    "fc of sequences": ((2, 3, 4), {"w": (5, 4), "b": (5,)}, lambda net: net.FC(["x", "w", "b"], axis=2)),
    "transposed": ((2, 4), {"w": (4, 5), "b": (5,)}, lambda net: net.FCTransposed(["x", "w", "b"])),
    "product": ((2, 4), {"w": (4, 5)}, lambda net: net.MatMul(["x", "w"])),
    "batched": ((2, 3, 4), {"w": (5, 4)}, lambda net: net.BatchMatMul(["x", "w"], trans_b=1, broadcast=1)),
    "tied": ((2, 3, 4), {"w": (5, 4)}, lambda net: net.BatchMatMul(["x", net.Transpose("w")], broadcast=1)),
    "twice": ((2, 4), {"w": (4, 4)}, lambda net: net.MatMul([net.Tanh(net.MatMul(["x", "w"])), "w"])),
    "conv": ((1, 3, 6, 5), {"w": (4, 3, 3, 3), "b": (4,)}, lambda net: net.Conv([*"xwb"], kernel=3, stride=2, pad=1)),
    "nhwc": ((1, 6, 5, 3), {"w": (4, 2, 3, 3)}, lambda net: net.Conv(["x", "w"], kernels=[2, 3], order="NHWC")),
    "conv1d": ((1, 3, 7), {"w": (4, 3, 2)}, lambda net: net.Conv1D(["x", "w"], kernels=[2], dilations=[2])),
}  # fmt: skip


def layer_pair(kind):
    shape, shapes, add = LAYERS[kind]
    net = core.Net("layer")
    net.AddExternalOutput(net.Tanh(add(net), "y"))
    declare_roles(net, inputs=["x"], parameters=list(shapes))
    return stored(shapes).Proto(), net.Proto(), np.random.default_rng(2).standard_normal(shape, np.float32)


def predict(init, net, x):
    return workspace.Predictor(init, net).run({"x": x})[0]


@pytest.mark.parametrize("dtype", [None, "int8"])
@pytest.mark.parametrize("kind", LAYERS)
def test_lora_starts_as_the_layer_learns_and_merges(kind, dtype, tmp_path):
    init, net, x = layer_pair(kind)
    if dtype:
        passes.compress_weights(dtype=dtype).apply(net, init_net=init)
    model, before = pair.to_trainable(init, net), predict(init, net, x)
    model.AddGradientOperators([model.SumElements("y")], pre_grad_net_transformer_fun=passes.lora(rank=2, alpha=3))
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", x)
    workspace.RunNetOnce(model.net)
    np.testing.assert_allclose(workspace.FetchBlob("y"), before, atol=1e-6)
    workspace.RunNetOnce(model.net)
    assert len(model.params) == 2

    pair.save(tmp_path, model, ["x"], ["y"])
    init, net = pair.load(tmp_path)
    adapted = predict(init, net, x)
    assert adapted.sum() < before.sum() - 0.01
    assert passes.merge_lora.apply(net, init_net=init).applied == 1 + (kind == "twice")
    np.testing.assert_allclose(predict(init, net, x), adapted, atol=1e-5)
    assert len(net.op) == 2 + 2 * (kind == "twice") and not any("lora" in op.output[0] for op in init.op)


@pytest.mark.parametrize("transform", [passes.lora, passes.prune])
def test_a_layer_that_cannot_be_treated_is_refused_by_name(transform):
    model = ModelHelper("mixed")
    brew.layer_norm(model, brew.fc(model, "x", "block_fc", 4, 4), "block_norm", 4)
    with pytest.raises(TransformError, match=rf'{transform.name} can\'t treat "block_norm", op \d \(LayerNorm\)'):
        transform(names=["block*"]).apply(model)
    with pytest.raises(TransformError, match="first hook"):
        transform.apply(build())


def test_lora_shares_an_adapter_between_transposes_of_a_float64_weight():
    model = ModelHelper("tied")
    model.AddParameter(w := model.param_init_net.GivenTensorDoubleFill([], "w", shape=[6, 6], values=np.eye(6)))
    loss = model.SumElements(model.MatMul([model.MatMul(["x", model.Transpose(w)]), model.Transpose(w)]))
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=passes.lora(rank=1))
    assert model.params == ["w_lora_a", "w_lora_b"]
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", x := DATA.astype(np.float64))
    workspace.RunNetOnce(model.net)
    expected = np.full((6, 1), 2 * (x @ workspace.FetchBlob("w_lora_a").T).sum())
    np.testing.assert_allclose(workspace.FetchBlob(model.param_to_grad["w_lora_b"]), expected)


@pytest.mark.parametrize("transform", [passes.lora, passes.prune, passes.fake_quantize], ids=str)
def test_a_joined_teacher_stays_as_it_is(transform, tmp_path):
    trained(teacher := build(), 4, 1)
    pair.save(tmp_path, teacher, ["x"], ["fc2"])
    student = ModelHelper("student")
    (target,) = pair.join(student, pair.load(tmp_path), "teacher/", inputs={"x": "x"})
    loss = student.SumSqrElements(student.Sub([brew.fc(student, "x", "scores", 6, 3), target]))
    student.AddGradientOperators([loss], pre_grad_net_transformer_fun=transform)
    assert not any(str(name).startswith("teacher/") for name in student.GetAllParams())
    trained(student, 4, 1)
    assert_close({"y": workspace.FetchBlob(target)}, {"y": predict(*pair.load(tmp_path), DATA[:4])})


@pytest.mark.parametrize("has_param_model", [True, False])
@pytest.mark.parametrize("transform", [passes.prune, passes.lora(rank=2) + passes.compress_weights], ids=str)
def test_a_test_model_reads_the_trained_weights_and_changes_none(transform, has_param_model):
    model = build(first=transform)
    test = ModelHelper("test", param_model=model) if has_param_model else ModelHelper("test", init_params=False)
    brew.fc(test, test.Tanh(brew.fc(test, "x", "fc1", 6, 8)), "fc2", 8, 3)
    transform.apply(test)
    weights = trained(model, 4, 3)
    if not has_param_model:
        workspace.RunNetOnce(test.param_init_net)
    assert_close(fetch(weights), weights)
    workspace.RunNetOnce(test.net)
    found = fetch(["fc2"])
    workspace.RunNet(model.net)
    assert_close(found, fetch(["fc2"]))


def test_a_table_is_compressed_only_once():
    init, net = stored({"table": (5, 4)}).Proto(), core.Net("lookup")
    net.AddExternalOutput(net.Gather(["table", "x"]))
    declare_roles(net, inputs=["x"], parameters=["table"])
    assert [passes.compress_weights(dtype="int8").apply(net, init_net=init).applied for _ in range(2)] == [1, 0]


def test_lora_refuses_groups():
    brew.conv(model := ModelHelper("grouped"), "x", "conv", 4, 4, 3, group=2)
    with pytest.raises(TransformError, match=r'"conv", op 0 \(Conv\): it has 2 groups'):
        passes.lora.apply(model)


def test_pruned_weights_stay_zero_and_the_rest_train_as_numpy_does():
    model = build(first=passes.prune(sparsity=0.25, names=["fc1"]) + passes.freeze(names=["fc2", "fc1_b"]))
    mask = abs(WEIGHTS["fc1"]) > np.sort(abs(WEIGHTS["fc1"]), None)[11]
    w = WEIGHTS["fc1"] * mask
    for step in range(3):
        w = w - 0.1 * mask * weight_gradient(w, DATA[step * 4 :][:4], LABELS[step * 4 :][:4])
    assert_close(trained(model, 4, 3), {"fc1_w": w})

    decayed = build(
        lambda model: (optimizer.add_weight_decay(model, 0.1), optimizer.build_adam(model, 0.1)), passes.prune
    )
    assert [(value == 0).mean() for name, value in trained(decayed, 4, 5).items() if "_w" in name] == [0.5, 0.5]


def test_pruning_goes_by_the_trained_weights():
    losses = forward(model := ModelHelper("later"))
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("fc2_w", np.arange(24, dtype=np.float32).reshape(3, 8))
    model.AddGradientOperators(losses, pre_grad_net_transformer_fun=passes.prune(names="fc2"))
    assert workspace.FetchBlob("fc2_w").ravel().tolist() == [0] * 12 + list(range(12, 24))
    train(model.net, 4, 1)


UPDATES = {
    "sgd": lambda model: optimizer.build_sgd(model, 0.1, policy="step", stepsize=1, gamma=0.5),
    "momentum": lambda model: optimizer.build_sgd(model, 0.1, momentum=0.9, max_gradient_norm=0.1),
    "adam": lambda model: (optimizer.add_weight_decay(model, 0.1), optimizer.build_adam(model, 0.01, epsilon=1e-3)),
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.1, epsilon=1e-2),
    "adamw": lambda model: (
        optimizer.clip_grad_norm(model, 0.1),
        optimizer.build_adamw(model, 0.01, epsilon=1e-3, policy="warmupCosine", num_iter=2, max_iter=5),
    ),
}


@pytest.mark.parametrize("looks_up", [False, True])
@pytest.mark.parametrize("keep", [None, ["loss"]])
@pytest.mark.parametrize("update", UPDATES)
def test_accumulating_is_training_with_a_larger_batch(update, keep, looks_up):
    expected = trained(build(UPDATES[update], looks_up=looks_up), 12, 3)
    passes.accumulate_gradients(steps=3).apply(model := build(UPDATES[update], looks_up=looks_up))
    assert_close(trained(model, 4, 9, keep), expected)
    train(model.net, 4, 2, start=9)
    assert_close(fetch(model.params), expected)


@pytest.mark.parametrize("transform", [passes.accumulate_gradients(steps=2), passes.average_weights], ids=str)
def test_a_loaded_net_is_treated_like_its_model(transform):
    model = build(UPDATES["adam"])
    net, init = (parse_net(each.SerializeToString(), "file") for each in (model.Proto(), model.InitProto()))
    transform.apply(model)
    assert transform.apply(net, init_net=init).applied == 4
    trained(model, 4, 4)
    expected = fetch(model.GetAllParams())
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init)
    train(net, 4, 4)
    assert_close(fetch(expected), expected)


@pytest.mark.parametrize("transform", [passes.accumulate_gradients(steps=2), passes.average_weights], ids=str)
def test_a_net_with_no_updates_is_refused(transform):
    with pytest.raises(TransformError, match="updates no parameter"):
        transform.apply(build(lambda model: None))


@pytest.mark.parametrize("order", ["alone", "first", "last"])
def test_the_average_follows_each_update(order):
    model, average, accumulate = build(UPDATES["adam"]), passes.average_weights(decay=0.75), passes.accumulate_gradients
    {"alone": average, "first": average + accumulate(steps=2), "last": accumulate(steps=2) + average}[order].apply(
        model
    )
    expected, runs = trained(model, 4, 0), 1 if order == "alone" else 2
    for step in range(3):
        train(model.net, 4, runs, step * runs)
        expected = {name: 0.75 * value + 0.25 * workspace.FetchBlob(name) for name, value in expected.items()}
    assert_close({name: workspace.FetchBlob(f"{name}_average") for name in expected}, expected)


def test_the_average_moves_on_runs_that_skip_a_later_change_of_the_weight():
    @graph_pass(preserves=False)
    def never_halve(graph):
        with graph.when(graph.at_end().constant(False)) as op:
            graph.assign(graph.inputs["fc1_w"], op.Scale(graph["fc1_w"], scale=0.5))

    (never_halve + passes.average_weights(decay=0.5)).apply(model := build())
    expected = (trained(model, 4, 1)["fc1_w"] + WEIGHTS["fc1"]) / 2
    assert_close(fetch(["fc1_w_average"]), {"fc1_w_average": expected})


@pytest.mark.parametrize("dtype", [None, "bfloat16", "int8"])
@pytest.mark.parametrize("kind", ["fc of sequences", "transposed", "product", "batched", "conv", "nhwc"])
def test_parallel_layers_become_one(kind, dtype):
    init, net, x = layer_pair(kind)
    layer, names, by_columns = net.op[0], list(LAYERS[kind][1]), kind in ("transposed", "product")
    for number in (1, 2):
        shapes = {f"{name}{number}": list(shape) for name, shape in LAYERS[kind][1].items()}
        for shape in shapes.values():
            shape[-1 if by_columns else 0] += number
        init.op.extend(stored(shapes).Proto().op)
        net.op.append(twin := copy.deepcopy(layer))
        net.op[-1].input[:], net.op[-1].output[:] = ["x", *shapes], [f"y{number}"]
        net.external_input.extend(shapes)
        net.external_output.append(f"y{number}")
        declare_roles(net, parameters=list(shapes))
    if dtype:
        passes.compress_weights(dtype=dtype).apply(net, init_net=init)
    expected = workspace.Predictor(init, net).run([x])
    if dtype and "Conv" in twin.type:
        assert "no two layers" in str(passes.merge_parallel_layers.apply(net, init_net=init))
        return
    assert passes.merge_parallel_layers.apply(net, init_net=init).applied == 1
    assert [op.type for op in net.op][1:] == ["Split", "Tanh"] and not {op.output[0] for op in init.op} & set(names)
    for found, value in zip(workspace.Predictor(init, net).run([x]), expected, strict=True):
        np.testing.assert_allclose(found, value, atol=1e-5)


def test_a_random_frozen_weight_is_compressed_alike_in_all_replicas():
    def layers(model, scale):
        return [model.SumElements(brew.fc(model, brew.fc(model, "x", "base", 6, 8), "head", 8, 2))]

    hook = passes.freeze(names="base") + passes.compress_weights(dtype="int8")
    data_parallel_model.Parallelize_CPU(
        model := ModelHelper("random"), lambda model: None, layers, pre_grad_net_transformer_fun=hook, devices=[0, 1]
    )
    workspace.RunNetOnce(model.param_init_net)
    assert (workspace.FetchBlob("cpu_0/base_w_int8") == workspace.FetchBlob("cpu_1/base_w_int8")).all()
    assert not workspace.HasBlob("cpu_0/base_w") and "cpu_0/base_w" not in model.GetAllParams()


def test_all_together_on_two_devices_through_a_checkpoint(tmp_path):
    first, devices = passes.lora(rank=2) + passes.compress_weights(dtype="int8"), ("cpu_0/", "cpu_1/")

    def start():
        workspace.ResetWorkspace()
        data_parallel_model.Parallelize_CPU(
            model := ModelHelper("together"),
            lambda model: None,
            forward,
            optimizer_builder_fun=UPDATES["adam"],
            pre_grad_net_transformer_fun=first,
            net_transformer_fun=passes.recompute(segments=2),
            devices=[0, 1],
        )
        (passes.accumulate_gradients(steps=2) + passes.average_weights).apply(model)
        workspace.RunNetOnce(model.param_init_net)
        return model

    model, path = start(), {"db": str(tmp_path / "checkpoint"), "db_type": "minidb", "absolute_path": 1}
    initial = {name.removeprefix("cpu_0/"): value for name, value in fetch(model.GetParams("cpu_0")).items()}
    train(model.net, 4, 3, prefixes=devices)  # which ends between two updates
    blobs = sorted(map(str, data_parallel_model.GetCheckpointParams(model)))
    workspace.RunOperatorOnce(core.CreateOperator("Save", blobs, [], **path))
    train(model.net, 4, 3, 3, devices)
    unbroken = fetch(model.GetAllParams(""))

    model = start()
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], blobs, **path))
    data_parallel_model.FinalizeAfterCheckpoint(model)
    train(model.net, 4, 3, 3, devices)
    assert all((workspace.FetchBlob(name) == value).all() for name, value in unbroken.items())

    plain = build(UPDATES["adam"], first)
    trained(plain, 16, 0)
    for name, value in initial.items():
        workspace.FeedBlob(name, value)
    train(plain.net, 16, 3)
    assert "CompressedFC" in [op.type for op in plain.Proto().op]
    assert_close({name: unbroken[f"cpu_1/{name}"] for name in initial}, fetch(initial))


def test_an_eager_optimizer_trains_the_adapters_of_a_traced_module():
    module = eager.Sequential(eager.Linear(6, 8), eager.ops.Tanh, eager.Linear(8, 3))
    adamw, before = eager.AdamW(module, lr=0.05, clip_norm=1.0), module.state_dict()
    model = eager.to_trainable(
        module, eager.cross_entropy, DATA, LABELS, optimizer=adamw, pre_grad_net_transformer_fun=passes.lora(rank=2)
    )
    passes.accumulate_gradients(steps=2).apply(model)
    losses = [model.step(DATA, LABELS) for _ in range(40)]
    assert losses[0] == losses[1] > losses[-1] + 0.05
    assert all((model.state_dict()[name] == np.asarray(value)).all() for name, value in before.items())
