"""Whole training steps in ONNX Runtime."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.onnx import ConversionError, export_model, initial_state, save_model, verify
from netbrew.ops._library.optimizer import learning_rate
from netbrew.ops._schema import Parameter
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import VerificationError, passes

op = core.CreateOperator
STEPS = 20


def session_of(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def follow(model, batches, free_axes=None, noisy=()):
    """Train in both engines, and compare each loss and the last state. Returns the losses."""
    # The init net runs first, since the export builds in the frozen weights that it finds in the workspace.
    model.param_init_net.Proto().device_option.random_seed = 1
    workspace.RunNetOnce(model.param_init_net)
    exported = export_model(model, batches[0], free_axes=free_axes)
    session, state = session_of(exported), initial_state(exported, model)
    names = [each.name for each in session.get_outputs()]
    assert [each.name for each in session.get_inputs()] == [*batches[0], *state]
    assert names == ["loss", *(f"{name}_output" for name in state)]
    assert {node.domain for node in exported.graph.node} == {""} and set(map(str, model.params)) <= state.keys()
    assert {"loss"} <= verify(exported, model, batches[0]).keys()

    for name, array in batches[0].items():
        workspace.FeedBlob(name, array)
    workspace.CreateNet(model.net)
    losses = []
    for batch in batches:
        loss, *new = session.run(None, batch | state)
        state = dict(zip(state, new, strict=True))
        for name, array in batch.items():
            workspace.FeedBlob(name, array)
        workspace.RunNet(model.net)
        np.testing.assert_allclose(loss, workspace.FetchBlob("loss"), rtol=1e-4)
        losses.append(float(loss))
    for name in (name for name in state if not name.startswith(noisy)):
        want = workspace.FetchBlob(name)
        assert (state[name].shape, state[name].dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(state[name], want, atol=1e-3 * np.abs(want).max(initial=0), err_msg=name)
    return losses


def classify(model, scores, **arguments):
    _, loss = model.net.SoftmaxWithLoss([scores, "label"], ["prob", "loss"], **arguments)
    model.AddGradientOperators([loss])
    return model


def mlp(dropout=0.0):
    model = ModelHelper("mlp")
    hidden = brew.relu(model, brew.fc(model, "data", "fc1", 6, 16), "fc1")
    hidden = brew.dropout(model, hidden, "dropped", ratio=dropout, is_test=0) if dropout else hidden
    return classify(model, brew.fc(model, hidden, "fc2", 16, 3))


def batches_of(*shape):
    """Batches of changing size, whose labels can be learned."""
    rng, batches = np.random.default_rng(0), []
    for step in range(STEPS):
        label = rng.integers(3, size=8 + step % 3).astype(np.int32)
        data = rng.standard_normal((len(label), *shape)) + (label - 1).reshape(-1, *[1] * len(shape))
        batches.append({"data": data.astype(np.float32), "label": label})
    return batches


OPTIMIZERS = {
    "sgd": lambda model: optimizer.build_sgd(model, 0.3, policy="step", stepsize=5, gamma=0.5),
    "momentum": lambda model: optimizer.build_sgd(model, 0.1, momentum=0.9, nesterov=False, max_gradient_norm=0.5),
    "nesterov": lambda model: optimizer.build_sgd(model, 0.1, momentum=0.9, allow_lr_injection=True),
    "lars": lambda model: optimizer.build_sgd(model, 0.5, lars=0.5),
    "adam": lambda model: optimizer.build_adam(model, 0.02, policy="linearWarmup", num_iter=5),
    "adamw": lambda model: (
        optimizer.clip_grad_norm(model, 0.5),
        optimizer.build_adamw(model, 0.02, weight_decay=0.1, policy="warmupCosine", num_iter=5, max_iter=20),
    ),
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.1),
    "row-wise": lambda model: optimizer.build_adagrad(model, 0.1, rowWise=True),
    "adadelta": lambda model: optimizer.build_adadelta(model, 1.0),
    "rms_prop": lambda model: optimizer.build_rms_prop(model, 0.02, momentum=0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_mlp_follows_netbrew(name):
    model = mlp()
    optimizer.add_weight_decay(model, 0.01)
    OPTIMIZERS[name](model)
    losses = follow(model, batches_of(6))
    assert np.mean(losses[-5:]) < losses[0]


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_a_conv_net_with_batch_norm_follows_netbrew(order):
    model = ModelHelper("convnet", arg_scope={"order": order})
    brew.conv(model, "data", "conv1", 2, 8, kernel=3, pad=1)
    brew.relu(model, brew.spatial_bn(model, "conv1", "bn", 8, is_test=False), "bn")
    brew.conv(model, brew.max_pool(model, "bn", "pool", kernel=3, stride=2), "conv2", 8, 4, kernel=2, group=2)
    brew.average_pool(model, brew.tanh(model, "conv2", "conv2"), "mean", global_pooling=True)
    optimizer.build_sgd(classify(model, brew.fc(model, "mean", "fc", 4, 3)), 0.1, momentum=0.9)
    # Batch norm takes the first bias out again, so its gradient is rounding noise.
    losses = follow(model, batches_of(*((2, 9, 8) if order == "NCHW" else (9, 8, 2))), noisy=("conv1_b",))
    assert np.mean(losses[-5:]) < losses[0]


def transformer(words=11, width=8, heads=2):
    model = ModelHelper("transformer")
    net = model.net
    table = model.param_init_net.GaussianFill([], "table", shape=[words, width], std=0.5)
    model.AddParameter(table, tags=["WEIGHT"])

    def dense(x, name, dim_in=width, dim_out=width):
        return brew.fc(model, x, name, dim_in, dim_out, axis=2)

    def split(x):
        return net.Transpose(net.Reshape(x, 2, shape=[0, 0, heads, -1])[0], axes=[0, 2, 1, 3])

    x = net.Gather([table, "ids"], "x")
    normal = brew.layer_norm(model, x, "norm", width, axis=2)[0]
    q, k, v = (split(dense(normal, name)) for name in "qkv")
    scores = net.Add([net.Scale(net.BatchMatMul([q, k], trans_b=1), scale=0.5), "mask"], "scores")
    mixed = net.Transpose(net.BatchMatMul([net.Softmax(scores, axis=3), v]), axes=[0, 2, 1, 3])
    x = net.Add([x, dense(net.Reshape(mixed, 2, shape=[0, 0, -1])[0], "out")], "attended")
    x = net.Add([x, dense(net.Gelu(dense(x, "up", dim_out=16)), "down", dim_in=16)], "fed")
    return classify(model, dense(x, "logits", dim_out=words), axis=2)


def texts():
    rng, batches = np.random.default_rng(0), []
    for step in range(STEPS):
        ids = rng.integers(11, size=(3 + step % 2, 5 + step % 3))
        mask = np.triu(np.full((ids.shape[1],) * 2, -1e4, np.float32), 1)
        batches.append({"ids": ids, "mask": mask, "label": (ids + 1) % 11})
    return batches


@pytest.mark.parametrize("name", ["sgd", "momentum", "adam", "adagrad", "row-wise", "adadelta"])
def test_a_transformer_follows_netbrew_at_any_length(name):
    model, batches = transformer(), texts()
    if name == "momentum":  # which merges the rows that repeat
        optimizer.add_weight_decay(model, 0.01)
    OPTIMIZERS[name](model)
    # The softmax takes the keys' bias out again.
    losses = follow(model, batches, dict.fromkeys(batches[0], (0, 1)), noisy=("k_b",))
    assert np.mean(losses[-5:]) < losses[0]


def test_a_gpt_with_lora_and_accumulation_follows_netbrew():
    model = ModelHelper("gpt")
    x = brew.position_embedding(model, brew.embedding(model, "ids", "words", 11, 8), "positions", 16, 8)
    x = model.Add([x, brew.multi_head_attention(model, x, "attention", 8, 2, causal=True)])
    loss = brew.cross_entropy(model, [brew.fc(model, x, "scores", 8, 11, axis=2), "next"], "loss", ignore_index=3)
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=passes.lora(names="*_value", train="words"))
    OPTIMIZERS["adamw"](model)
    passes.accumulate_gradients(steps=2).apply(model)
    texts = (np.random.default_rng(step).integers(11, size=(2, 2 + step % 2, 3 + step % 5)) for step in range(20))
    follow(model, [{"ids": ids, "next": ids} for ids, _ in texts], {"ids": [0, 1], "next": [0, 1]})


def test_quantization_aware_training_follows_netbrew():
    model = ModelHelper("rounded")
    hidden = brew.relu(model, brew.fc(model, "data", "fc1", 6, 16), "hidden")
    _, loss = model.net.SoftmaxWithLoss([brew.fc(model, hidden, "fc2", 16, 3), "label"], ["prob", "loss"])
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=passes.fake_quantize(per_channel=True))
    OPTIMIZERS["sgd"](model)
    assert any(each.type == "FakeQuantizeGradient" for each in model.Proto().op)
    losses = follow(model, batches_of(6))
    assert np.mean(losses[-5:]) < losses[0]


def test_a_model_is_exported_as_far_as_it_is_trained():
    optimizer.build_sgd(model := mlp(), 0.1)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob(name := str(model.params[0]), trained := workspace.FetchBlob(name) + 1)
    assert (initial_state(export_model(model, batches_of(6)[0]), model)[name] == trained).all()


def test_updates_under_an_if_run_on_every_fourth_step():
    model = mlp()
    net, init, then = model.net, model.param_init_net, core.Net("then")
    for param in model.params:
        total = init.ConstantFill(param, f"{param}_total", value=0.0)
        net.Add([total, model.param_to_grad[param]], total)
        then.Sub([param, then.Scale(total, f"{param}_step", scale=0.1)], param)
        then.ConstantFill(total, total, value=0.0)
    runs = init.ConstantFill([], "runs", shape=[1], value=0, dtype=core.DataType.INT64)
    due = net.Not(net.Cast(net.Mod(net.Iter(runs, runs), divisor=4), to=core.DataType.BOOL), "due")
    net.If(due, [], then_net=then.Proto())
    losses = follow(model, batches_of(6)[:-2])
    assert np.mean(losses[-5:]) < losses[0]


def test_a_parallel_model_gives_each_devices_loss():
    def forward(model, scale):
        _, loss = model.net.SoftmaxWithLoss([brew.fc(model, "data", "fc", 6, 3), "label"], ["prob", "whole"])
        return [model.net.Scale(loss, "loss", scale=scale)]

    model = ModelHelper("parallel")
    data_parallel_model.Parallelize_CPU(
        model, lambda model: None, forward, optimizer_builder_fun=OPTIMIZERS["adam"], devices=[0, 1]
    )
    feeds = {f"cpu_{device}/{name}": array for device in (0, 1) for name, array in batches_of(6)[device].items()}
    assert list(verify(export_model(model, feeds), model, feeds))[:2] == ["cpu_0/loss", "cpu_1/loss"]


def test_two_nets_with_other_outputs(tmp_path):
    model = mlp()
    optimizer.build_adam(model, 0.01)
    nets, batch = (model.param_init_net.Proto(), model.net.Proto()), batches_of(6)[0]
    exported = export_model(*nets, batch, outputs=["fc2_w", "prob", "fc1_w_grad"])
    assert [each.name for each in exported.graph.output][:3] == ["fc2_w_output", "prob", "fc1_w_grad"]
    save_model(exported, path := tmp_path / "step.onnx")
    state = initial_state(path, nets[0])
    assert state["optimizer_iteration"].tolist() == [0] and not state["fc1_w_first_moment"].any()
    assert len(verify(path, *nets)) == 2 + len(state)
    assert verify(path, *nets, {"optimizer_iteration": np.array([50]), "fc1_b": np.ones(16, np.float32)})
    with pytest.raises(ops.BlobError, match='doesn\'t fill "fc1_w"'):
        initial_state(path, NetDef())


def test_an_input_that_is_named_replaces_a_constant_or_stays_state():
    model = mlp()
    optimizer.build_sgd(model, 0.1, allow_lr_injection=True)
    batch = batches_of(6)[0]
    exported = export_model(model, batch | {"lr_injection": (1,), "fc2_b": (3,)})
    session, state = session_of(exported), initial_state(exported, model)
    assert [each.shape for each in session.get_inputs() if each.name == "fc2_b"] == [[3]]
    for factor in 0, 1:
        (bias,) = session.run(["fc2_b_output"], batch | state | {"lr_injection": np.float32([factor])})
        assert bias.any() == factor


def test_without_an_optimizer_the_weights_are_constants():
    exported = export_model(mlp(), {"data": (4, 6), "label": np.zeros(4, np.int32)})
    assert [each.name for each in exported.graph.input] == ["data", "label"]
    names = ["loss", "data_grad", "fc1_w_grad", "fc1_b_grad", "fc2_w_grad", "fc2_b_grad"]
    assert list(verify(exported, mlp())) == names and initial_state(exported, mlp()) == {}


def test_a_prediction_is_still_refused_in_training_mode():
    with pytest.raises(ConversionError, match="is_test=0"):
        export_model(mlp(dropout=0.5), {"data": (4, 6)}, outputs=["fc2"])
    with pytest.raises(TypeError, match="predict net is missing"):
        export_model(NetDef())


def test_dropout_draws_new_masks_and_is_verified_with_them():
    model, batch = mlp(dropout=0.25), {"data": np.ones((500, 6), np.float32), "label": np.zeros(500, np.int32)}
    optimizer.build_sgd(model, 0.1)
    (mask,) = (each.output[1] for each in model.Proto().op if each.type == "Dropout")
    exported = export_model(model, batch, outputs=["loss", mask])
    session, feeds = session_of(exported), batch | initial_state(exported, model)
    first, second = (session.run([mask], feeds)[0] for _ in range(2))
    assert abs(first.mean() - 0.75) < 0.03 and abs((first & second).mean() - 0.75**2) < 0.03
    assert len(verify(exported, model, batch, tolerance=1e-4)) == len(exported.graph.output)


def test_verify_finds_another_learning_rate():
    first, second = mlp(), mlp()
    optimizer.build_sgd(first, 0.1)
    optimizer.build_sgd(second, 0.101)
    with pytest.raises(VerificationError, match='"fc2_b_output" differs'):
        verify(export_model(first, batches_of(6)[0]), second, batches_of(6)[0])


WARMUP = {"constant_warmup_num_iter": 3, "linear_warmup_num_iter": 4}
POLICIES = {
    "fixed": {},
    "step": {"stepsize": 3, "gamma": 0.5},
    "exp": {"gamma": 0.9},
    "inv": {"gamma": 0.1, "power": 0.75},
    "poly": {"max_iter": 20, "power": 0.5},
    "gate": {"multiplier_1": 0.2, "multiplier_2": 0.7, "num_iter": 4},
    "alter": {"active_period": 2, "inactive_period": 3, "active_first": 0},
    "constantWarmup": {"multiplier": 0.3, "num_iter": 5},
    "linearWarmup": {"start_multiplier": 0.1, "num_iter": 5},
    "warmupCosine": {"num_iter": 4, "max_iter": 15, "end_multiplier": 0.1},
    "pieceWarmup": {"m1": 0.1, "n1": 3, "m2": 0.4, "n2": 9, "m3": 0.8},
    "hill": {"num_iter": 4, "gamma": 0.2, "power": 1.0, "end_multiplier": 0.3},
    "slope": {"num_iter_1": 3, "multiplier_1": 1.0, "num_iter_2": 12, "multiplier_2": 0.2},
    "cyclical": {"max_lr": 2.0, "stepsize": 3, "decay": 0.5},
    "cosine": {"period": 4, "t_mult": 2.0, "lr_shrink": 0.9},
    "constantThenLinearWarmup": WARMUP,
    "compositeCyclical": {**WARMUP, "cyclical_step_size": 3},
    "compositeCosine": {**WARMUP, "cosine_period": 5},
    "composite": {
        "sub_policy_num_iters": [4, 9],
        "sub_policy_0_policy": "linearWarmup",
        "sub_policy_0_num_iter": 4,
        "sub_policy_1_policy": "exp",
        "sub_policy_1_gamma": 0.9,
        "sub_policy_1_lr_scale": 0.5,
    },
}


def rate_of(rate):
    return export_model(NetDef(), NetDef(op=[rate]), {"t": np.array([0])}, free_axes={"t": []})


@pytest.mark.parametrize("policy", POLICIES)
def test_a_learning_rate_policy(policy):
    rate = op("LearningRate", "t", "lr", base_lr=-0.5, policy=policy, **POLICIES[policy])
    session = session_of(rate_of(rate))
    for t in (np.array([each]) for each in (*range(32), 10**6)):
        np.testing.assert_allclose(session.run(None, {"t": t}), ops.evaluate(rate, [t]), rtol=1e-6)


def test_a_curve_that_cant_be_traced_is_refused_by_its_policy(monkeypatch):
    monkeypatch.setattr("netbrew.net.onnx._export.families.optimizer.curve_at", lambda kind, t, *_: math.gamma(t))
    monkeypatch.setitem(learning_rate._POLICIES, "novel", learning_rate._POLICIES["fixed"])
    with pytest.raises(ConversionError, match='the policy "novel" can\'t be expressed'):
        rate_of(op("LearningRate", "t", "lr", base_lr=1.0, policy="novel"))


@pytest.mark.parametrize("type", ["Adam", "LearningRate", "SoftmaxWithLoss", "SoftmaxWithLossGradient", "ReluGradient"])
def test_an_argument_that_an_operator_gains_is_refused_by_name(type, monkeypatch):
    model, operator = mlp(), ops.find_operator(type)
    optimizer.build_adam(model, 0.1)
    monkeypatch.setitem(vars(operator), "arguments", (*operator.arguments, Parameter("novel", int, 0)))
    monkeypatch.setitem(vars(operator), "argument_names", operator.argument_names | {"novel"})
    assert export_model(model, batches_of(6)[0])
    next(each for each in model.Proto().op if each.type == type).arg.add(name="novel", i=3)
    with pytest.raises(ConversionError, match=rf"{type} \(op.*novel=3 can't be expressed"):
        export_model(model, batches_of(6)[0])


def test_what_a_step_cant_have_is_refused_by_name():
    model = mlp()
    optimizer.build_ftrl(model)
    with pytest.raises(ConversionError, match=r"Ftrl \(op.*no rule"):
        export_model(model, batches_of(6)[0])
    with pytest.raises(ConversionError, match=r"Iter \(op 0.*counts in its output"):
        export_model(NetDef(), NetDef(op=[op("Iter", [], "t")]))
