"""Rules on a net that has its backward pass. The reference is the same rule as the first hook."""

import random

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import parse_net
from netbrew.transforms import Skip, TransformError, graph_pass, passes, rewrite

WIDTH = 4


@rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    return op.Swish(x)


@rewrite(lambda op, x: op.Relu(x), preserves=False)
def to_gated(op, x):
    return op.Mul(op.Tanh(x), op.Sigmoid(x))


@rewrite(lambda op, x: op.Relu(x), preserves=False)
def to_prelu(op, x):
    return op.PRelu(x, op.parameter("slope", np.full(WIDTH, 0.25, np.float32)))


@rewrite(lambda op, x: op.Relu(x), preserves=False)
def drop_relu(op, x):
    return x


@rewrite(lambda op, a, b: op.Sum(a, b), preserves=False)
def sum_to_product(op, a, b):
    return op.Mul(a, op.Cos(b))


@rewrite(lambda op, a, b: op.Sub(a, b), preserves=False)
def cut_one_side(op, a, b):
    return op.Sum(a, op.StopGradient(b))


@rewrite(lambda op, x, factor: op.Scale(x, scale=factor), preserves=False)
def double_scales(op, x, factor):
    return op.Scale(x, scale=2 * factor)


@rewrite(lambda op, x, w, b: op.FC(x, w, b), preserves=False)
def factorize(op, x, w, b):
    if "_left" in w.name:
        return Skip("done")
    left, singular, right = np.linalg.svd(w.current_array(), full_matrices=False)
    thin = op.MatMul(x, op.parameter(f"{w.name}_right", right[:2].T.copy()))
    return op.FC(thin, op.parameter(f"{w.name}_left", left[:, :2] * singular[:2]), b)


RULES = [swish, to_gated, to_prelu, drop_relu, sum_to_product, cut_one_side, double_scales, factorize]
OPTIMIZERS = {
    "sgd": lambda model: optimizer.build_sgd(model, 0.1),
    "momentum": lambda model: optimizer.build_sgd(model, 0.1, momentum=0.9, max_gradient_norm=0.2),
    "adam": lambda model: (optimizer.add_weight_decay(model, 0.1), optimizer.build_adam(model, 0.01, epsilon=1e-3)),
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.05, epsilon=1e-2),
    "adamw": lambda model: (optimizer.clip_grad_norm(model, 0.2), optimizer.build_adamw(model, 0.01, epsilon=1e-3)),
}


def dense(model, x, name, rng):
    weights = np.random.default_rng(rng.randrange(999)).uniform(-1, 1, (WIDTH, WIDTH)).astype(np.float32)
    return brew.fc(model, x, name, WIDTH, WIDTH, weight_init=("GivenTensorFill", {"values": weights}))


def forward(model, seed):
    """A random net with branches, reused names and operators in place, that has something for every rule."""
    rng = random.Random(seed)
    seen = [dense(model, "x", "first", rng)]
    kinds = ["relu", "swish", "sum", "sub", "scale", "dense", "dense", *rng.choices(["relu", "sum", "dense"], k=2)]
    for number, kind in enumerate(rng.sample(kinds, len(kinds))):
        x, other = seen[-1], rng.choice(seen)
        name = x if kind in ("relu", "scale") and rng.random() < 0.5 else f"{kind}{number}"
        layers = {
            "relu": lambda: model.Relu(x, name),  # noqa: B023
            "swish": lambda: model.Mul([model.Sigmoid(x), x], name),  # noqa: B023
            "sum": lambda: model.Sum([x, other], name),  # noqa: B023
            "sub": lambda: model.Sub([x, dense(model, other, f"side{number}", rng)], name),  # noqa: B023
            "scale": lambda: model.Scale(x, name, scale=0.4),  # noqa: B023
            "dense": lambda: dense(model, x, name, rng),  # noqa: B023
        }
        seen.append(layers[kind]())
    return model.SoftmaxWithLoss([seen[-1], "label"], ["p", "loss"])[1]


def build(seed=0, update="sgd", first=None, second=None):
    model = ModelHelper("finished")
    model.AddGradientOperators([forward(model, seed)], pre_grad_net_transformer_fun=first, net_transformer_fun=second)
    OPTIMIZERS[update](model)
    return model


def train(net, init, names, prefixes=("",)):
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init)
    rng = np.random.default_rng(0)
    for _ in range(3):
        for prefix in prefixes:
            workspace.FeedBlob(prefix + "x", rng.standard_normal((5, WIDTH), np.float32))
            workspace.FeedBlob(prefix + "label", rng.integers(WIDTH, size=5, dtype=np.int32))
        workspace.RunNetOnce(net)
    return {name: workspace.FetchBlob(name) for name in map(str, names)}


def assert_trains_like(model, reference, prefixes=("",)):
    names = [*reference.GetAllParams(""), *(prefix + "loss" for prefix in prefixes)]
    expected = train(reference.net, reference.param_init_net, names, prefixes)
    found = train(*(model if isinstance(model, tuple) else (model.net, model.param_init_net)), names, prefixes)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=2e-4, atol=2e-5, err_msg=name)


def types(model):
    return [op.type for op in model.Proto().op]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_finished_model_trains_as_if_the_rule_had_come_first(rule, seed):
    update = list(OPTIMIZERS)[seed % len(OPTIMIZERS)]
    reference, model = build(seed, update, first=rule), build(seed, update)
    report = rule.apply(model)
    assert report.applied and not report.skipped
    assert sorted(map(str, model.param_to_grad)) == sorted(map(str, reference.param_to_grad))
    assert_trains_like(model, reference)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
@pytest.mark.parametrize("as_caffe2_marks_it", [False, True])
def test_a_loaded_net_does_too(rule, as_caffe2_marks_it):
    model = build(3, "adam")
    for op in model.Proto().op:
        op.is_gradient_op &= not (as_caffe2_marks_it and op.type in ("Sum", "ConstantFill"))
    net, init = (parse_net(each.SerializeToString(), "file") for each in (model.Proto(), model.InitProto()))
    assert rule.apply(net, init_net=init).applied
    assert_trains_like((net, init), build(3, "adam", first=rule))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
@pytest.mark.parametrize("earlier", [passes.recompute(segments=3), passes.clip_gradients(limit=0.05)], ids=str)
def test_what_the_second_hook_did_stays(rule, earlier):
    model = build(1, "momentum", second=earlier)
    assert rule.apply(model).applied
    assert any("_again" in name for op in model.Proto().op for name in op.output) == (earlier.name == "recompute")
    assert_trains_like(model, build(1, "momentum", first=rule, second=earlier))


@pytest.mark.parametrize("rule", [to_gated, to_prelu, factorize], ids=lambda rule: rule.name)
def test_as_the_second_hook(rule):
    assert_trains_like(build(2, "adam", second=rule), build(2, "adam", first=rule))


def test_the_checks_of_find_nans_follow_the_gradients():
    model = build(1, second=passes.find_nans)
    assert to_gated.apply(model).applied
    assert_trains_like(model, build(1, first=to_gated))


def test_a_new_parameter_gets_an_average_of_its_own():
    model, reference = build(update="adam"), build(update="adam", first=to_prelu)
    (passes.average_weights(decay=0.5) + to_prelu).apply(model)
    passes.average_weights(decay=0.5).apply(reference)
    assert_trains_like(model, reference)


def test_frozen_layers_stay_frozen():
    freeze = passes.freeze(names=["first", "dense*"])
    model = build(5, first=freeze)
    assert to_prelu.apply(model).applied
    assert_trains_like(model, build(5, first=freeze + to_prelu))


def test_rules_follow_one_another():
    model = build(6, "adam")
    (swish + to_prelu + factorize + sum_to_product).apply(model)
    assert_trains_like(model, build(6, "adam", first=swish + to_prelu + factorize + sum_to_product))


def test_only_the_gradient_of_what_changed_is_new():
    model = build()
    before = list(model.Proto().op)
    assert swish.apply(model, {"x": (5, WIDTH), "label": ops.Spec((5,), np.int32)}, verify=True).verified
    new = [op.type for op in model.Proto().op if not any(op is old for old in before)]
    assert new[:2] == ["Swish", "SwishGradient"] and set(new[2:]) <= {"Sum"}
    assert not {"Sigmoid", "MulGradient", "SigmoidGradient"} & set(types(model))


def test_a_superseded_weight_leaves_with_its_update():
    model = build(0, "adam")
    factorize.apply(model)
    names = {name for net in (model.Proto(), model.InitProto()) for op in net.op for name in (*op.input, *op.output)}
    assert not names & {"first_w", "first_w_grad", "first_w_first_moment"} and "first_w" not in model.GetAllParams()
    assert "first_w_left_first_moment" in model.GetComputedParams()


@pytest.mark.parametrize("rule", [to_gated, to_prelu, factorize], ids=lambda rule: rule.name)
def test_on_two_devices(rule):
    def parallel(first):
        model = ModelHelper("parallel")
        data_parallel_model.Parallelize_CPU(
            model,
            lambda model: None,
            lambda model, scale: [model.Scale(forward(model, 4), "share", scale=scale)],
            optimizer_builder_fun=OPTIMIZERS["momentum"],
            pre_grad_net_transformer_fun=first,
            devices=[0, 1],
        )
        return model

    model = parallel(None)
    assert rule.apply(model).applied
    assert_trains_like(model, parallel(rule), ("cpu_0/", "cpu_1/"))


def test_a_sparse_gradient_follows_the_change():
    def lookups(first):
        model = ModelHelper("lookups")
        table = model.param_init_net.GivenTensorFill([], "table", shape=[WIDTH, WIDTH], values=np.arange(16) / 9 - 1)
        model.AddParameter(table)
        hidden = model.Relu(model.Sum([model.Gather([table, "label"]), dense(model, "x", "h", random.Random(0))]))
        loss = model.SoftmaxWithLoss([hidden, "label"], ["p", "loss"])[1]
        model.AddGradientOperators([loss], pre_grad_net_transformer_fun=first)
        OPTIMIZERS["adagrad"](model)
        return model

    for rule in (to_prelu, sum_to_product):
        model = lookups(None)
        assert rule.apply(model).applied and "SparseAdagrad" in types(model)
        assert_trains_like(model, lookups(rule))


def straight_through(model, *devices):
    for op in model.Proto().op:
        if op.type == "TanhGradient":
            op.type, op.input[:] = "Copy", op.input[1:]


def test_a_gradient_of_the_users_own_is_never_dropped():
    def chain(first=None):
        model, rng = ModelHelper("chain"), random.Random(0)
        top = model.Relu(model.Tanh(model.Relu(dense(model, "x", "a", rng), "early"), "squashed"), "late")
        loss = model.SoftmaxWithLoss([dense(model, top, "b", rng), "label"], ["p", "loss"])[1]
        model.AddGradientOperators([loss], pre_grad_net_transformer_fun=first, net_transformer_fun=straight_through)
        OPTIMIZERS["sgd"](model)
        return model

    to_sine = rewrite(lambda op, x: op.Tanh(x))(lambda op, x: op.Sin(x))
    assert "can't be derived again" in to_sine.apply(chain()).skipped[0].reason
    to_elu = rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Elu(x))
    report = to_elu.apply(model := chain())
    assert report.applied == 1 and [miss.place for miss in report.skipped] == ["op 1"]
    late = rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Elu(x) if x.name == "squashed" else Skip())
    assert_trains_like(model, chain(late))


def test_a_gradient_penalty_is_refused():
    net = core.Net("penalty")
    first = net.AddGradientOperators([net.Relu(net.Sqr("x"), "y")])["x"]
    net.AddGradientOperators([net.Sum([net.Sqr(first), net.Relu("x")])])
    assert to_gated.apply(net).applied == 0


def test_a_replacement_with_no_gradient_is_skipped():
    to_indices = rewrite(lambda op, x: op.Relu(x))(lambda op, x: op.Lars(x, x, x, x, x))
    model = build()
    before = model.Proto().SerializeToString()
    assert "its Lars has no gradient" in str(to_indices.apply(model))
    assert model.Proto().SerializeToString() == before


def test_a_branch_with_a_gradient_is_left_alone():
    model, then, otherwise = ModelHelper("outer"), ModelHelper("then"), ModelHelper("else")
    then.Relu("h", "y")
    otherwise.Sqr("h", "y")
    model.Relu("x", "h")
    model.If(["flag", "h"], "y", then_net=then.Proto(), else_net=otherwise.Proto())
    model.AddGradientOperators([model.Relu("y", "z")])
    report = to_gated.apply(model)
    assert report.applied == 1 and len(report.skipped) == 2
    workspace.FeedBlob("flag", np.array(False))
    workspace.FeedBlob("x", np.float32([0.5]))
    workspace.RunNetOnce(model.net)
    sigmoid = 1 / (1 + np.exp(-0.25))
    slope = (1 - np.tanh(0.25) ** 2) * sigmoid + np.tanh(0.25) * sigmoid * (1 - sigmoid)
    np.testing.assert_allclose(workspace.FetchBlob("x_grad"), slope, rtol=1e-5)


def test_a_pattern_of_the_updates_applies_to_them():
    halve = rewrite(lambda op, step, lr: op.LearningRate(step, **lr), preserves=False)(
        lambda op, step, lr: op.Scale(op.LearningRate(step, **lr), scale=0.0)
    )
    model = build()
    assert halve.apply(model).applied == 1
    first = train(model.net, model.param_init_net, ["first_w"])["first_w"]
    workspace.RunNetOnce(model.param_init_net)
    assert (first == workspace.FetchBlob("first_w")).all()


def test_a_new_parameter_that_could_not_be_trained_is_refused():
    @graph_pass
    def late(graph):
        y = graph["first"]
        graph.replace(y, (op := graph.after(y)).Mul(y, op.parameter("gain", np.ones(WIDTH, np.float32))))

    with pytest.raises(TransformError, match='"gain" would get no gradient'):
        late.apply(build())
    passes.accumulate_gradients(steps=2).apply(model := build())
    with pytest.raises(TransformError):
        to_prelu.apply(model)
    assert "slope" not in model.GetAllParams() and "PRelu" not in types(model)
