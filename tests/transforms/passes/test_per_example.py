"""clip_per_example, against the gradients of one example at a time."""

import numpy as np
import pytest

from netbrew.net import brew, core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.ops import Spec
from netbrew.transforms import Pipeline, TransformError, passes

BATCH, CLASSES = 6, 3


def weight(model, name, *shape):
    values = np.random.default_rng(sum(shape) + len(name)).standard_normal(shape).astype(np.float32) / 2
    model.AddParameter(blob := model.param_init_net.GivenTensorFill([], name, shape=shape, values=values))
    return blob


def dense(model, x, name, features, units, **arguments):
    return model.FC(
        [x, weight(model, f"{name}_w", units, features), weight(model, f"{name}_b", units)], name, **arguments
    )


def perceptron(model):
    shared = weight(model, "shared", 5, 5)
    hidden = model.Tanh(model.MatMul([model.Tanh(dense(model, "x", "fc", 4, 5)), shared]))
    return model.Add([model.MatMul([hidden, shared], trans_b=1), weight(model, "shift", 5)], broadcast=1), 5


def convolutions(model):
    top = model.Conv(
        ["x", weight(model, "w1", 4, 1, 3, 2), weight(model, "b1", 4)], kernels=[3, 2], group=2, pad=1, stride=2
    )
    top = model.GroupNorm([top, weight(model, "gn_s", 4), weight(model, "gn_b", 4)], 3, group=2)[0]
    top = model.PRelu([top, weight(model, "slope", 4)])
    top = model.ConvTranspose([top, weight(model, "w2", 4, 3, 2, 2), weight(model, "b2", 3)], kernel=2, stride=2, adj=1)
    top = model.InstanceNorm([top, weight(model, "in_s", 3), weight(model, "in_b", 3)])
    top = model.Mul([top, weight(model, "gain", 3, 1, 1)])
    top = model.Sub([top, weight(model, "mean", 3)], broadcast=1, axis=1)
    top = model.Conv([model.NCHW2NHWC(top), weight(model, "w3", 2, 2, 2, 3)], kernel=2, dilation=2, order="NHWC")
    return model.ReduceMean(model.Tanh(top), axes=[1, 2], keepdims=0), 2


def older_broadcasting(model):
    top = model.Conv(["x", weight(model, "w", 4, 2, 1, 1)], kernel=1)
    top = model.Add([top, weight(model, "shift", 1, 4)], broadcast=1, axis=0)
    top = model.Mul([top, weight(model, "gain", 4)], broadcast=1, axis_str="C")
    return model.Flatten(model.Tanh(top)), 4 * 6 * 5


def transformer(model):
    table, positions = weight(model, "table", 7, 4), weight(model, "positions", 9, 4)
    length = model.Squeeze(model.Slice(model.Shape("x"), starts=[1], ends=[2]), dims=[0])
    top = model.Add([model.Gather([table, "x"]), model.Gather([positions, model.Range(length)])])
    top = model.LayerNorm([top, weight(model, "ln_s", 4), weight(model, "ln_b", 4)], 3, axis=2, elementwise_affine=1)[0]
    scores = model.Softmax(model.BatchMatMul([dense(model, top, "query", 4, 4, axis=2), top], trans_b=1), axis=2)
    flat = model.Reshape(model.BatchMatMul([scores, top]), 2, shape=[-1, 4])[0]
    top = model.Reshape(dense(model, flat, "flat", 4, 4), 2, shape=[-1, 5, 4])[0]
    return model.BatchMatMul([model.ReduceMean(top, axes=[1], keepdims=0), model.Transpose(table)], broadcast=1), 7


def lookups(model):
    table = weight(model, "table", 7, 2)
    return model.Tanh(model.Flatten(model.Add([model.Gather([table, "x"]), model.Gather([table, "x"])]))), 10


def bags(model):
    lengths = model.ConstantFill(model.ReduceMax("x", axes=[1], keepdims=0), value=5, dtype=core.DataType.INT32)
    both = [getattr(model, kind)([weight(model, kind, 7, 3), model.FlattenToVec("x"), lengths]) for kind in BAGS]
    return model.Mul(both), 3


BAGS = "SparseLengthsSum", "SparseLengthsMean"
RNG = np.random.default_rng(0)
IDS, LABELS = RNG.integers(7, size=(BATCH, 5)), RNG.integers(CLASSES, size=BATCH, dtype=np.int32)
DATA = {
    perceptron: RNG.standard_normal((BATCH, 4), np.float32),
    **dict.fromkeys([convolutions, older_broadcasting], RNG.standard_normal((BATCH, 2, 6, 5), np.float32)),
    **dict.fromkeys([transformer, lookups, bags], IDS),
}


def forward(model, body, scale=1.0):
    top, width = body(model)
    return [model.SoftmaxWithLoss([dense(model, top, "head", width, CLASSES), "label"], ["p", "loss"], scale=scale)[1]]


def build(body, second=None, first=None):
    model = ModelHelper("examples")
    model.AddGradientOperators(forward(model, body), pre_grad_net_transformer_fun=first, net_transformer_fun=second)
    workspace.RunNetOnce(model.param_init_net)
    return model


def gradients(model, body, rows=slice(None)):
    workspace.FeedBlob("x", DATA[body][rows])
    workspace.FeedBlob("label", LABELS[rows])
    workspace.RunNetOnce(model.net)
    found = {}
    for name, gradient in model.param_to_grad.items():
        found[str(name)] = total = np.zeros_like(workspace.FetchBlob(name))
        if isinstance(gradient, core.GradientSlice):
            np.add.at(total, *map(workspace.FetchBlob, gradient))
        else:
            total += workspace.FetchBlob(gradient).reshape(total.shape)
    return found


def clipped_mean(body, first=None):
    """The reference, and a limit that clips half of the examples."""
    plain = build(body, first=first)
    each = [gradients(plain, body, slice(row, row + 1)) for row in range(BATCH)]
    norms = [np.sqrt(sum((value**2).sum() for value in one.values())) for one in each]
    factors = np.minimum(1, (limit := float(np.median(norms))) / np.array(norms))
    return {name: sum(f * one[name] for f, one in zip(factors, each, strict=True)) / BATCH for name in each[0]}, limit


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("body", DATA, ids=lambda body: body.__name__)
def test_it_gives_the_mean_of_the_clipped_gradients(body):
    expected, limit = clipped_mean(body)
    model = build(body, passes.clip_per_example(limit=limit) + passes.recompute)
    assert_close(gradients(model, body), expected)
    assert isinstance(model.param_to_grad.get("table"), core.GradientSlice) == (body is lookups)


def test_through_masks_and_frozen_layers():
    first = passes.prune(names="fc") + passes.freeze(names="shared")
    expected, limit = clipped_mean(perceptron, first)
    assert_close(gradients(build(perceptron, passes.clip_per_example(limit=limit), first), perceptron), expected)


@pytest.mark.parametrize("body", [perceptron, lookups], ids=lambda body: body.__name__)
def test_on_two_devices_with_accumulation(body):
    expected, limit = clipped_mean(body)
    data_parallel_model.Parallelize_CPU(
        model := ModelHelper("parallel"),
        lambda model: None,
        lambda model, scale: forward(model, body, scale),
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 1.0),
        net_transformer_fun=passes.clip_per_example(limit=limit),
        devices=[0, 1],
    )
    passes.accumulate_gradients(steps=3).apply(model)
    workspace.RunNetOnce(model.param_init_net)
    before = {name: workspace.FetchBlob(f"cpu_1/{name}") for name in expected}
    for row in range(BATCH):
        workspace.FeedBlob(f"cpu_{row % 2}/x", DATA[body][row : row + 1])
        workspace.FeedBlob(f"cpu_{row % 2}/label", LABELS[row : row + 1])
        if row % 2:
            workspace.RunNetOnce(model.net)
    assert_close({name: value - workspace.FetchBlob(f"cpu_1/{name}") for name, value in before.items()}, expected)


@pytest.mark.parametrize("is_reduced", [True, False])
def test_a_summed_loss_gives_the_sum(is_reduced):
    model = ModelHelper("summed")
    loss = model.MatMul(["x", weight(model, "w", 2, 1)])
    if is_reduced:
        loss = model.Add([model.SumElements(loss), model.Scale(model.SumSqrElements(loss), scale=0.0)])
    model.AddGradientOperators([loss], net_transformer_fun=passes.clip_per_example(limit=1))
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", np.float32([[3, 4], [0.5, 0], [0, 0]]))
    workspace.RunNetOnce(model.net)
    np.testing.assert_allclose(workspace.FetchBlob("w_grad").ravel(), [1.1, 0.8], rtol=1e-6)


def test_an_empty_batch_gives_just_the_noise():
    found = gradients(build(perceptron, passes.clip_per_example(limit=0.5, noise=4)), perceptron, slice(0))
    assert 1.4 < np.concatenate([value.ravel() for value in found.values()]).std() < 2.6


def test_the_noise_has_its_spread_and_reaches_every_row():
    quiet = gradients(build(lookups, passes.clip_per_example(limit=0.5)), lookups, slice(2))
    model = build(lookups, passes.clip_per_example(limit=0.5, noise=3))
    draws = [gradients(model, lookups, slice(2)) for _ in range(30)]
    noise = np.array([np.concatenate([(draw[name] - quiet[name]).ravel() for name in quiet]) for draw in draws])
    assert abs(noise.std() - 3 * 0.5 / 2) < 0.05 and noise.std(0).min() > 0.3


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda model, x: brew.spatial_bn(model, x, "odd", 4, is_test=False), r"\(SpatialBN\): it mixes"),
        (lambda model, x: model.Transpose(x, "odd"), r"\(Transpose\): it mixes"),
        (lambda model, x: model.Sub([x, model.ReduceMean(x, "odd", axes=[0])]), r"\(ReduceMean\): it mixes"),
        (lambda model, x: model.Div([x, model.Sqrt(model.SumSqrElements(x, "odd"))]), r"\(SumSqrElements\): it mixes"),
        (lambda model, x: model.FC([x, x, "bias"], "odd"), r"\(FC\): it mixes"),
        (lambda model, x: model.Gather([x, "label"], "odd"), r"\(Gather\): it mixes"),
        (lambda model, x: model.CumSum(x, "odd", axis=0), r"\(CumSum\): it mixes"),
        (lambda model, x: model.Slice(x, "odd", starts=[1, 0], ends=[-1, -1]), r"\(Slice\): it mixes"),
        (lambda model, x: model.Div([x, weight(model, "d", 4)], "odd"), r"\(Div\): there is no rule"),
    ],
)
def test_what_it_cannot_treat_is_refused_by_name(layer, cause):
    with pytest.raises(TransformError, match=f'"odd", op . {cause}'):
        build(lambda model: (layer(model, dense(model, "x", "fc", 4, 4)), 4), passes.clip_per_example)


@pytest.mark.parametrize(
    "layer", [lambda model, x: model.BatchMatMul([x, x]), lambda model, x: model.Softmax(x, axis=-2)]
)
def test_shapes_show_more_ways_to_mix_the_examples(layer):
    hook = Pipeline([passes.clip_per_example], shapes={"x": (4, 4), "label": Spec((4,), np.dtype(np.int32))})
    with pytest.raises(TransformError, match="it mixes"):
        build(lambda model: (layer(model, dense(model, "x", "fc", 4, 4)), 4), hook)


def test_it_comes_before_other_changes_of_the_gradients():
    with pytest.raises(TransformError, match="isn't as the backward pass left it"):
        build(perceptron, passes.clip_gradients + passes.clip_per_example)
