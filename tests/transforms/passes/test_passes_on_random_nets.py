"""Each pass that preserves meaning, on nets with in-place writes and reused names, against a run of the original."""

import copy
import functools

import numpy as np
import pytest
from random_nets import NAMES, interpret, random_net

from netbrew.net import core, memonger, workspace
from netbrew.transforms import Graph, Pipeline, declare_roles, passes
from netbrew.transforms.autodiff import add_gradients

SEEDS = range(4)
EVERYTHING = Pipeline(
    [
        passes.fold_constants,
        passes.fold_batch_norm,
        passes.merge_common_subexpressions,
        passes.fuse_activations,
        passes.to_nhwc,
        passes.recompute,
        passes.remove_dead_code,
    ],
    name="everything",
)
ROUND_TRIP = Pipeline([passes.to_nhwc, passes.to_nchw], name="round_trip")
PRESERVING = [each for name in passes.__all__ if (each := getattr(passes, name)).preserves and name != "to_nchw"]


def baited_net(seed):
    """A random net, with something for each pass to do spliced in at random places."""
    rng = np.random.default_rng(seed)
    plain, feeds = random_net(seed, np.float32)
    init, baits = core.Net("init"), []

    def read():
        return str(rng.choice(NAMES[:3]))

    def constant(*shape, low=-0.4, high=0.4):
        values = rng.uniform(low, high, shape).astype(np.float32)
        return init.GivenTensorFill([], f"constant{len(init.Proto().op)}", shape=shape, values=values)

    def normalized_conv(net, out):
        net.Conv([read(), constant(3, 3, 3, 3), *[constant(3)] * rng.integers(2)], out, kernel=3, pad=1)
        net.SpatialBN([out, constant(3), constant(3), constant(3), constant(3, low=0.5, high=2)], out, is_test=1)
        return net.Sub([constant(3, 1, 1), net.Mul([out, constant(3)], out, broadcast=1, axis=1)], out)

    def twice(net, out):
        x = read()
        net.Cos(x, "first")
        net.Cos(x, x)
        net.Cos(x, "other")  # of the new x, so no duplicate
        net.Sum([x, "first", "other"], out)

    def swish(net, out):
        x = read()
        net.Mul([net.Sigmoid(x, "gate"), x], out)

    def number(value):
        return constant(low=value, high=value)

    def formulas(net, out):
        x = read()
        net.Sub([x, net.ReduceMean(x, "step", axes=[-1])], "centred")
        net.Add([net.ReduceMean(net.Sqr("centred", "step"), "step", axes=[-1]), number(0.1)], "step")
        net.Div(["centred", net.Sqrt("step", "step")], out)
        net.Add([net.Erf(net.Scale(out, "step", scale=0.5**0.5), "step"), number(1)], "step")
        return net.Scale(net.Mul([out, "step"], out), out, scale=0.5)

    def weight_maths(net, out):
        net.StopGradient(net.Tanh(net.Scale(constant(4), "offset", scale=3.0), "offset"), "offset")
        net.Add([read(), "offset"], out)

    def running_statistics(net, out):
        state = [constant(3), constant(3, low=0.5, high=2)]
        net.SpatialBN([read(), "bias", "bias", *state], [out, *state, "mean", "spread"], is_test=0)

    for bait in (
        normalized_conv,
        lambda net, out: net.StopGradient(normalized_conv(net, out), out),  # no gradient reads this one's values
        twice,
        swish,
        formulas,
        lambda net, out: net.StopGradient(formulas(net, out), out),
        weight_maths,
        running_statistics,
        lambda net, out: net.Relu(net.Conv([read(), "filter", "bias"], out, kernel=3, pad=1), out),
        lambda net, out: net.Sin(net.Sin(read(), "unused"), "unused"),
    ):
        bait(part := core.Net("bait"), read())
        baits.append(part.Proto().op)
    operators = [[op] for op in plain.Proto().op]
    # Only ahead of a Reshape's pair or after it do all names have their usual shape.
    places = [at for at, (op,) in enumerate(operators[:-2]) if op.type not in ("Sin", "Reshape")]
    for bait in baits:
        operators[rng.choice(places)][:0] = bait
    net_def = core.Net("baited").Proto()
    net_def.op.extend(op for group in operators for op in group)
    declare_roles(net_def, constants=[name for name in Graph(net_def).inputs if name not in feeds])
    return net_def, init.Proto(), feeds


def results(net_def, init_net, feeds, names):
    """From the runtime, on the second run, so that a pass which spoils the state or a weight shows."""
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init_net)
    for _ in range(2):
        for name, value in feeds.items():
            workspace.FeedBlob(name, value)
        workspace.RunNetOnce(net_def)
    return {role: workspace.FetchBlob(name) for role, name in names.items()}


def differentiate(net_def, feeds):
    """The blobs to compare, by their roles."""
    fed = feeds.keys() & Graph(net_def).inputs
    gradients = add_gradients(net_def, {"loss": None})
    state = {name: name for op in net_def.op if op.type == "SpatialBN" for name in op.output[1:3]}
    return {"loss": "loss", **state, **{f"d{name}": gradients[name] for name in fed if name in gradients}}


@functools.cache
def reference(seed):
    """The net with its gradients, the blobs to compare, and their values."""
    net_def, init_net, feeds = baited_net(seed)
    names = differentiate(net_def, feeds)
    return net_def, names, results(net_def, init_net, feeds, names)


def assert_same(found, expected):
    for role, value in expected.items():
        np.testing.assert_allclose(found.get(role, 0), value, atol=2e-4 * max(1, np.abs(value).max()), err_msg=role)


@pytest.mark.parametrize("when", ["before gradients", "after gradients"])
@pytest.mark.parametrize("transform", [*PRESERVING, ROUND_TRIP, EVERYTHING], ids=lambda each: each.name)
def test_values_and_gradients_are_unchanged(transform, when):
    for seed in SEEDS:
        net_def, init_net, feeds = baited_net(seed)
        original, names, expected = copy.deepcopy(reference(seed))
        shapes = {name: value.shape for name, value in feeds.items()} if seed % 2 else None
        if when == "before gradients":
            report = transform.apply(net_def, shapes, ["loss"], init_net)
            names = differentiate(net_def, feeds)
        else:
            report = transform.apply(net_def := original, shapes, names.values(), init_net)

        has_nothing_to_do = transform is passes.recompute and when == "before gradients"
        has_nothing_to_do |= transform is passes.recognize_rms_norm and shapes is None
        has_nothing_to_do |= transform in (passes.merge_lora, passes.merge_parallel_layers)
        assert bool(report.applied) != has_nothing_to_do, f"seed {seed}: {report}"
        assert_same(results(net_def, init_net, feeds, names), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_recycling_blobs_changes_nothing(seed):
    net_def, init_net, feeds = baited_net(seed)
    names = differentiate(net_def, feeds)
    expected = interpret(net_def, interpret(init_net, feeds))
    for lean in (
        memonger.optimize_inference_fast(net_def, names.values()),
        memonger.share_grad_blobs(net_def, ["loss"], names.values(), ""),
    ):
        found = interpret(lean, interpret(init_net, feeds))
        assert len(found) < len(expected)
        for name in names.values():
            np.testing.assert_array_equal(found[name], expected[name])
