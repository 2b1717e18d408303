import copy
from collections import Counter

import numpy as np
import pytest
from random_nets import interpret

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import Pipeline, TransformError, pass_names, passes

RNG = np.random.default_rng(0)


def draw(*shape):
    return RNG.uniform(0.5, 1.5, shape).astype(np.float32)


def types(net):
    return [op.type for op in (net.Proto() if hasattr(net, "Proto") else net).op]


class Pair:
    """A net whose weights are constants of an init net."""

    def __init__(self):
        self.net, self.init = core.Net("net"), core.Net("init")

    def weight(self, *shape):
        return self.init.GivenTensorFill([], f"w{len(self.init.Proto().op)}", shape=shape, values=draw(*shape))

    def apply(self, transform, x, **options):
        """Apply it, and check that "y" stays the same."""
        expected = self.run(x)
        report = transform.apply(self.net, **{"shapes": {"x": x.shape}, "init_net": self.init, **options})
        np.testing.assert_allclose(self.run(x), expected, atol=1e-5 * np.abs(expected).max())
        return report

    def run(self, x):
        return interpret(self.net.Proto(), interpret(self.init.Proto(), {"x": x}))["y"]


def train(model, feeds, steps=1, keep=None):
    """The parameters before and after some steps."""
    workspace.ResetWorkspace()
    ops.set_seed(0)
    workspace.RunNetOnce(model.param_init_net)
    made = [name for op in model.InitProto().op for name in op.output if op.type != "CreateMutex"]
    before = {name: workspace.FetchBlob(name) for name in made}
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(model.net, keep=keep)
    workspace.RunNet(model.net, steps)
    return before, {name: workspace.FetchBlob(name) for name in made}


def test_every_pass_is_found_by_its_name_and_says_what_it_does():
    assert set(passes.__all__) <= set(pass_names())
    assert all(getattr(passes, name).name == name and getattr(passes, name).__doc__ for name in passes.__all__)


# Dead code, common subexpressions and constants


def test_dead_code_goes_but_state_and_side_effects_stay():
    net = core.Net("net")
    net.Dropout(net.Sin("x", "dead"), ["dead", "mask"])
    net.Print(net.Cos("x", "shown"), [])
    net.Iter("step", "step")
    net.Relu("x", "y")
    assert "names no outputs" in str(passes.remove_dead_code.apply(net))
    assert passes.remove_dead_code.apply(net, keep=["y"]).applied == 2
    assert types(net) == ["Cos", "Print", "Iter", "Relu"]


def test_only_pure_operators_with_the_same_arguments_merge():
    net = core.Net("net")
    scaled = [net.Scale("x", "a"), net.Scale("x", "b", scale=1.0), net.Scale("x", "c", scale=2.0)]
    net.Sum([*scaled, net.Dropout("x", "d"), net.Dropout("x", "e")], "y")
    assert passes.merge_common_subexpressions.apply(net).applied == 1
    assert list(net.Proto().op[-1].input) == ["a", "a", "c", "d", "e"]


def test_constants_fold_to_plain_fills_and_settle():
    pair = Pair()
    shared = pair.weight(3, 4)
    w = pair.net.Transpose(pair.net.Scale(shared, "doubled", scale=2.0), "transposed")
    pair.net.Add([pair.net.FC(["x", shared, pair.net.Sqr(pair.weight(3), "b")], "h"), pair.net.MatMul(["x", w])], "y")
    pair.net.ConstantFill([], "flag", shape=[1], value=1.0)
    pair.apply(Pipeline([passes.fold_constants], fixed_point=True), draw(2, 4))
    assert types(pair.net) == ["FC", "MatMul", "Add", "Copy"]
    assert Counter(types(pair.init)) == {"GivenTensorFill": 3, "ConstantFill": 1}


# Batch norm


def layer(pair, kind, order, has_bias):
    """Write "y", with 6 channels. Returns an input."""
    if kind.startswith("FC"):
        w = pair.weight(6, 2, 2) if kind == "FC" else pair.weight(4, 3, 2)
        getattr(pair.net, kind)(["x", w, pair.weight(6)], "y", axis=1 if order == "NCHW" else 2)
        return draw(3, 4) if order == "NCHW" else draw(2, 3, 4)
    filters, per_group = (6, 2) if kind == "Conv" else (4, 3)
    w = pair.weight(filters, per_group, 2, 2) if order == "NCHW" else pair.weight(filters, 2, 2, per_group)
    getattr(pair.net, kind)(["x", w, *[pair.weight(6) for _ in range(has_bias)]], "y", kernel=2, group=2, order=order)
    return draw(2, 4, 3, 3) if order == "NCHW" else draw(2, 3, 3, 4)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "FC", "FCTransposed"])
def test_a_chain_of_affine_steps_folds_into_two_fills(kind, order, has_bias):
    pair = Pair()
    net, x = pair.net, layer(pair, kind, order, has_bias)
    lined_up = (6, 1, 1) if order == "NCHW" and "Conv" in kind else (6,)
    net.SpatialBN(["y", *(pair.weight(6) for _ in range(4))], "y", is_test=1, order=order, epsilon=0.1)
    net.AffineChannel(["y", pair.weight(6), pair.weight(6)], "y", order=order)
    net.Mul(["y", pair.weight(6)], "y", broadcast=1, axis=1 if order == "NCHW" else -1)
    net.Sub([pair.weight(*lined_up), "y"], "y")
    net.Div(["y", pair.weight(*lined_up)], "y")
    net.Scale(net.Add(["y", pair.weight(1)], "y"), "y", scale=0.5)
    assert pair.apply(passes.fold_batch_norm, x).applied == 7
    assert (types(net), types(pair.init)) == ([kind], ["GivenTensorFill"] * 2)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (lambda p: p.net.Mul(["y", p.weight(2)], "y"), "all of a channel alike"),
        (lambda p: p.net.Mul(["y", p.weight(2)], "y", broadcast=1), "all of a channel alike"),
        (lambda p: p.net.Add(["y", p.weight(2, 6, 1, 1)], "y"), "all of a channel alike"),
        (lambda p: p.net.Div([p.weight(6, 1, 1), "y"], "y"), "isn't linear"),
        (lambda p: p.net.Mul(["y", "y"], "y"), "isn't linear"),
        (lambda p: p.net.Floor(p.net.Div(["y", p.weight(1)], "y"), "y"), "a rounding or a comparison follows"),
        (lambda p: p.net.Sum([p.net.Scale("y", "z"), "y"], "y"), "is needed too"),
        (lambda p: p.net.Add(["y", p.net.SumElements("x")], "y"), "isn't a constant"),
        (lambda p: p.net.SpatialBN(["y", *[p.weight(6)] * 4], ["y", *"mvab"], is_test=0), "training mode"),
    ],
)
def test_what_cannot_fold_is_left_with_the_reason(step, says):
    pair = Pair()
    x = layer(pair, "Conv", "NCHW", has_bias=True)
    step(pair)
    before = copy.deepcopy((pair.net.Proto(), pair.init.Proto()))
    assert says in str(pair.apply(passes.fold_batch_norm, x))
    assert (pair.net.Proto(), pair.init.Proto()) == before


def test_layers_that_share_a_weight_fold_apart_and_a_third_still_has_it():
    pair = Pair()
    w, b = pair.weight(4, 4), pair.weight(4)
    branches = [pair.net.Mul([pair.net.FC(["x", w, b]), pair.weight(4)]) for _ in range(2)]
    pair.net.FC([pair.net.Sum(branches), w, b], "y")
    assert pair.apply(passes.fold_batch_norm, draw(2, 4)).applied == 2
    assert len(pair.init.Proto().op) == 6


def test_weights_that_are_drawn_at_random_fold_in_the_init_net():
    model = ModelHelper("model")
    brew.spatial_bn(model, brew.conv(model, "x", "conv", 2, 3, 1), "y", 3, is_test=True)
    assert "isn't a constant" in str(passes.fold_batch_norm.apply(model))  # to the model, they are trained
    report = passes.fold_batch_norm.apply(model.net, init_net=model.param_init_net, inputs={"x": draw(1, 2, 3, 3)})
    assert (types(model.net), report.verified) == (["Conv"], ["y"])


def test_activations_fuse():
    pair = Pair()
    net, x = pair.net, layer(pair, "Conv", "NHWC", has_bias=True)
    net.Relu("y", "y")
    net.Mul(["y", net.Sigmoid("y")], "y", broadcast=1)
    net.Mul([net.Tanh(net.Softplus("y")), "y"], "y")
    pair.apply(passes.fuse_activations, x)
    assert types(net) == ["ConvRelu", "Swish", "Mish"]


# Layouts


def image_chain():
    pair = Pair()
    net = pair.net
    net.Relu(net.Conv(["x", pair.weight(4, 2, 3, 3), pair.weight(4)], "h", kernel=3, pad=1, group=2), "h")
    net.SpatialBN(["h", *(pair.weight(4) for _ in range(4))], "h", is_test=1)
    net.Add([net.Mul(["h", pair.weight(4)], "h", broadcast=1, axis=1), "x"], "h")
    left, right = net.Split(net.LRN("h", "h", size=3, alpha=0.01, beta=0.5), ["left", "right"], axis=1)
    net.Concat([net.PRelu([right, pair.weight(2)]), net.MaxPool(left, kernel=3, pad=1)], ["h", "widths"])
    net.ChannelShuffle(net.Sub(["h", pair.weight(1, 4, 1, 1)], "h"), "h", group=2)
    net.ConvTranspose([net.Dropout("h", "h", is_test=1), pair.weight(4, 3, 2, 2)], "h", kernel=2, stride=2)
    net.FC(["h", pair.weight(2, 3 * 6 * 8), pair.weight(2)], "y")
    return pair, draw(2, 4, 3, 4)


def test_transposes_stand_only_at_the_ends_of_a_chain_and_a_round_trip_has_none():
    pair, x = image_chain()
    original, fills = types(pair.net), len(pair.init.Proto().op)
    pair.apply(passes.to_nhwc, x)
    assert types(pair.net) == ["NCHW2NHWC", *original[:-1], "NHWC2NCHW", "FC"]
    assert types(pair.init) == ["GivenTensorFill"] * fills
    assert not passes.to_nhwc.apply(pair.net, init_net=pair.init).applied
    pair.apply(passes.to_nchw, x)
    assert (types(pair.net), types(pair.init)) == (original, ["GivenTensorFill"] * fills)


def test_a_kept_blob_keeps_its_layout():
    pair, x = image_chain()
    report = passes.to_nhwc.apply(pair.net, keep=["left"], init_net=pair.init, inputs={"x": x})
    assert "left" in report.verified


# Training

FEEDS = {"x": draw(4, 2, 4, 4) - 1, "label": np.int32([0, 1, 2, 0])}


def add_forward(model, scale=1.0):
    top = brew.spatial_bn(model, brew.conv(model, "x", "conv", 2, 3, 3), "bn", 3, is_test=False)
    top = brew.fc(model, model.Relu(top, top), "hidden", 12, 8)
    top = brew.dropout(model, model.Tanh(top, top), "dropped", ratio=0.2, is_test=False)
    top = brew.fc(model, brew.fc(model, top, "more", 8, 8), "logits", 8, 3)
    return [model.SoftmaxWithLoss([top, "label"], ["probabilities", "loss"], scale=scale)[1]]


def trainer(transform=None, when="after"):
    model = ModelHelper("trainer")
    hooks = {"before": {"pre_grad_net_transformer_fun": transform}, "after": {"net_transformer_fun": transform}}
    model.AddGradientOperators(add_forward(model), **hooks.get(when, {}))
    optimizer.build_sgd(model, 1.0, momentum=0.5, nesterov=False)
    if when == "finished":
        transform.apply(model)
    if when == "loaded":
        transform.apply(model.Proto(), init_net=model.InitProto())
    return model


@pytest.mark.parametrize("when", ["before", "after", "finished", "loaded"])
def test_frozen_layers_stay_and_the_others_learn_as_before(when):
    model = trainer(passes.freeze(names=["conv", "bn_[sb]", "more_b"]), when)
    (before, after), (_, unfrozen) = train(model, FEEDS), train(trainer(), FEEDS)
    for name in ("conv_w", "conv_b", "bn_s", "bn_b", "more_b"):
        np.testing.assert_array_equal(after[name], before[name])
    for name in ("bn_rm", "hidden_w", "more_w", "logits_b"):
        np.testing.assert_allclose(after[name], unfrozen[name], atol=1e-6)
    if when != "loaded":
        assert "conv_w" not in model.params and "conv_w" not in model.param_to_grad
        assert not {"ConvGradient", "SpatialBNGradient"} & set(types(model))


def test_freezing_a_name_with_no_device_covers_every_replica():
    model = ModelHelper("parallel")
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: None,
        add_forward,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.1),
        pre_grad_net_transformer_fun=passes.freeze(names="hidden"),
        devices=[0, 1],
    )
    assert not [blob for blob in model.param_to_grad if "hidden" in str(blob)]
    assert "cpu_1/conv_w" in model.param_to_grad


def test_freezing_an_unknown_layer_offers_the_nearest():
    with pytest.raises(ops.BlobError, match=r'"hiden" matches no layer(.|\n)*"hidden"'):
        trainer(passes.freeze(names="hiden"))


def clipped(gradient, limit, by):
    return gradient.clip(-limit, limit) if by == "value" else gradient * min(1, limit / np.linalg.norm(gradient))


@pytest.mark.parametrize("when", ["after", "finished", "loaded"])
@pytest.mark.parametrize("by", ["norm", "value"])
def test_the_optimizer_gets_clipped_gradients(by, when):
    before, plain = train(trainer(), FEEDS)
    _, after = train(trainer(passes.clip_gradients(limit=0.05, by=by), when), FEEDS)
    for name in ("conv_w", "hidden_w", "logits_b"):
        step = before[name] - plain[name]
        assert np.abs(step).max() > 0.05
        np.testing.assert_allclose(before[name] - after[name], clipped(step, 0.05, by), atol=1e-6)


@pytest.mark.parametrize("by", ["norm", "value"])
@pytest.mark.parametrize("ids", [[2, 0, 2], [[2, 0], [2, 2]]])
def test_a_sparse_gradient_is_clipped_as_the_dense_one_would_be(by, ids):
    model = ModelHelper("sparse")
    model.AddParameter("table")
    loss = model.SumElements(model.Sqr(model.Gather(["table", "ids"])), "loss")
    model.AddGradientOperators([loss], net_transformer_fun=passes.clip_gradients(limit=2.5, by=by))
    table, ids = draw(4, 3), np.int32(ids)
    blobs = interpret(model.Proto(), {"table": table, "ids": ids})
    found, expected = np.zeros((2, 4, 3))
    np.add.at(found, *(blobs[str(part)] for part in model.param_to_grad["table"]))
    np.add.at(expected, ids, 2 * table[ids])
    np.testing.assert_allclose(found, clipped(expected, 2.5, by), rtol=1e-5)


def test_clipping_refuses_to_do_nothing():
    with pytest.raises(TransformError, match="no gradients to clip"):
        trainer(passes.clip_gradients, "before")
    with pytest.raises(ValueError, match="limit above 0"):
        trainer(passes.clip_gradients(limit=0))


def test_a_training_net_is_stripped_to_inference():
    model = trainer()
    _, weights = train(model, FEEDS, steps=2)
    net, init = copy.deepcopy((model.Proto(), model.InitProto()))
    passes.to_inference.apply(net, keep=["logits"], init_net=init)
    assert types(net) == ["Conv", "SpatialBN", "Relu", "FC", "Tanh", "Dropout", "FC", "FC"]
    assert (net.external_input[0], net.external_output) == ("x", ["logits"])
    assert {op.output[0] for op in init.op} == set(net.external_input[1:])
    whole, first = (interpret(net, weights | {"x": x})["logits"] for x in (FEEDS["x"], FEEDS["x"][:1]))
    np.testing.assert_allclose(whole[:1], first, atol=1e-5)  # no statistics of the batch, and nothing random


def test_a_model_can_be_cut_between_any_blobs():
    model = trainer()
    with pytest.raises(TransformError, match="names no outputs"):
        passes.to_inference.apply(model)
    passes.to_inference(inputs="hidden", outputs="more").apply(model)
    assert (types(model), model.param_to_grad) == (["Tanh", "Dropout", "FC"], {})
    assert model.Proto().external_input == ["hidden", "more_w", "more_b"]


@pytest.mark.parametrize(
    ("x", "says"),
    [
        (-1, r'"h" .* NaN(.|\n)*test_passes.py(.|\n)*\(Log\)'),
        (0, r'"h_grad" .* infinity(.|\n)*\(Div\)'),
        (np.nan, r'op 0 .*"x" .* NaN'),
    ],
)
def test_the_first_bad_operator_is_named(x, says):
    net = core.Net("net")
    net.Log(net.Copy("x", "h"), "h") if x else net.Exp(net.Log(net.Copy("x", "h"), "low"), "h")
    net.AddGradientOperators([net.SumElements(net.Tanh("h", "h"), "loss")])
    net.AtomicIter([net.CreateMutex([], "mutex"), "step"], "step")
    passes.find_nans(ignore="lo[w]").apply(net)
    assert not passes.find_nans(ignore="low").apply(net).applied
    workspace.FeedBlob("step", np.int64([0]))
    workspace.FeedBlob("x", np.float32([1, 2]))
    workspace.RunNetOnce(net)
    workspace.FeedBlob("x", np.float32([1, x]))
    with pytest.raises(ops.DataError, match=says):
        workspace.RunNetOnce(net)


def test_a_net_with_checks_can_still_be_differentiated():
    net = core.Net("net")
    net.SumElements(net.Mul(["x", "x"]), "loss")
    passes.find_nans.apply(net)
    net.AddGradientOperators(["loss"])
    np.testing.assert_array_equal(interpret(net.Proto(), {"x": np.float32([3])})["x_grad"], [6])


@pytest.mark.parametrize("when", ["after", "finished"])
@pytest.mark.parametrize("options", [{}, {"segments": 5}, {"checkpoints": "logits"}])
def test_recomputing_trains_to_the_same_bits(options, when):
    model = trainer(passes.recompute(**options), when)
    counts = Counter(types(model))
    assert (counts["SpatialBN"], counts["Dropout"]) == (2, 1)
    (_, found), (_, expected) = (train(each, FEEDS, steps=3, keep=["loss"]) for each in (model, trainer()))
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name)


def test_recomputing_sees_a_weight_as_it_was_before_its_update():
    net = core.Net("net")
    net.Sin(net.Mul(["x", "w"], "h"), "h")
    net.Scale("w", "w", scale=2.0)
    net.AddGradientOperators([net.SumElements(net.Sqr("h", "h"), "loss")])
    report = passes.recompute(checkpoints="loss").apply(net, inputs={"x": draw(3), "w": draw(3)})
    assert types(net).count("Sin") == 2 and {"w", "x_grad"} <= set(report.verified)


def test_recomputing_shrinks_the_arena_of_a_deep_net():
    def arena(hook):
        model, top = ModelHelper("deep"), "x"
        for depth in range(50):
            top = model.Relu(brew.fc(model, top, f"fc{depth}", 8, 8), f"fc{depth}")
        model.AddGradientOperators([model.SumElements(top, "loss")], net_transformer_fun=hook)
        optimizer.build_sgd(model, 0.1)
        train(model, {"x": draw(512, 8)}, keep=["loss"])
        return len(workspace.Workspace.current.nets[model.net.Name()].arena.bytes)

    assert arena(passes.recompute) < 0.4 * arena(None)
