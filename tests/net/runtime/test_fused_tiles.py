"""Chains that are fused into loops over tiles give the very bits that they give apart."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, model_helper, optimizer, workspace
from netbrew.net._runtime import tiling
from netbrew.ops import kit
from netbrew.ops._ir import Steps, fusion
from netbrew.ops._schema import registry


def dense_and_gelu(net):
    return net.Gelu(net.FC(["x", "w", "b"], axis=2), "y")


def residual_and_layer_norm(net):
    return net.LayerNorm([net.Add(["x", "z"], "sum"), "b", "b"], ["y", "mean", "std"], axis=2, elementwise_affine=1)[0]


def rms_norm(net):
    root = net.Sqrt(net.Add([net.ReduceMean(net.Sqr("x"), axes=[2]), "epsilon"]))
    return net.Mul(["b", net.Mul(["x", net.Reciprocal(root)])], "y")


def rotary(net):
    first, second = net.Split("x", 2, axis=2)
    turned = net.Concat([net.Negative(second), first], 2, axis=2)[0]
    return net.Add([net.Mul(["x", "z"]), net.Mul([turned, "b"])], "y")


def gated_unit(net):
    return net.Mul([net.Swish(net.FC(["x", "w", "b"], axis=2)), "z"], "y")


def in_place(net):
    net.WeightedSum(["z", "epsilon", "x", "epsilon"], "z")
    return net.Tanh(net.Add(["x", "z"], "x"), "y")


def attention_and_its_gradient(net):
    heads = net.Transpose(net.Reshape("x", 2, shape=[0, 0, 8, 4])[0], axes=[0, 2, 1, 3])
    weights = net.Softmax(net.Scale(net.BatchMatMul([heads, heads], trans_b=1), scale=0.5), axis=3)
    return net.AddGradientOperators([net.SumSqrElements(net.BatchMatMul([weights, heads]))])["x"]


def run(build, sizes, keep):
    net, space, rng = core.Net("chain"), workspace.Workspace(), np.random.default_rng(0)
    names, found = [str(build(net)), *keep], []
    space.feed_blob("epsilon", np.float32([0.5]))
    for name, shape in ("w", (32, 32)), ("b", (32,)):
        space.feed_blob(name, rng.standard_normal(shape, np.float32))
    for size in sizes:
        for name in "xz":
            space.feed_blob(name, rng.standard_normal((*size, 32), np.float32))
        (runner := space.nets.get(net.Name()) or space.create_net(net, keep=names)).run()
        found.append([space.fetch_blob(name) for name in (*names, "x", "z")])
    return found, max(len(piece.parts) for piece in runner._stages[0].plan.layout.pieces)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("sizes", [[(3, 41)], [(2, 9), (3, 41), (1, 1), (7, 64), (2, 3)]], ids=["fixed", "changing"])
@pytest.mark.parametrize(
    ("build", "length", "keep"),
    [
        (dense_and_gelu, 2, []),
        (residual_and_layer_norm, 2, ["sum", "mean"]),
        (rms_norm, 7, []),
        (rotary, 5, []),
        (gated_unit, 3, []),
        (in_place, 3, []),
        (attention_and_its_gradient, 3, []),
    ],
)
def test_a_chain_is_fused_and_keeps_its_bits(build, length, keep, sizes, threads, monkeypatch):
    ops.set_num_threads(threads)
    monkeypatch.setattr(Steps, "part_cost", 64)
    monkeypatch.setattr(fusion, "_PRODUCT_ROWS", 12)
    found, longest = run(build, sizes, keep)
    assert longest >= length
    monkeypatch.setattr(tiling, "_LONGEST_RUN", 1)
    np.testing.assert_equal((found, 0), run(build, sizes, keep))


def deep_model():
    model, x = model_helper.ModelHelper("deep"), "x"
    for layer in range(8):
        x = brew.tanh(model, brew.fc(model, x, f"fc{layer}", 128, 128), f"tanh{layer}")
    model.AddGradientOperators([model.net.SumSqrElements(x, "loss")])
    workspace.FeedBlob("x", np.ones((2, 128), np.float32))
    return model


def test_a_gradients_memory_is_used_again_once_its_update_has_run():
    model = deep_model()
    optimizer.build_adam(model, 0.01)
    workspace.RunNetOnce(model.param_init_net)
    runner = workspace.C.Workspace.current.create_net(model.net, keep=["loss"])
    runner.run()
    assert runner._stages[0].plan.arena_bytes < 4 * 128 * 128 * 4


def test_no_update_passes_a_check():
    model = deep_model()
    model.net.EnforceFinite(model.net.Log(model.net.Scale(model.net.Sqr("fc0_w_grad"), scale=-1.0)), [])
    optimizer.build_sgd(model, 0.1)
    workspace.RunNetOnce(model.param_init_net)
    before = [workspace.FetchBlob(name) for name in model.params]
    workspace.CreateNet(model.net, keep=["loss"])
    with pytest.raises(ops.NetError):
        workspace.RunNet(model.net)
    np.testing.assert_equal([workspace.FetchBlob(name) for name in model.params], before)


@kit.kernel(split="X", rowwise="X -> Y")
def _reverse_last_axis(X: kit.Cube, Y: kit.Cube, start: int, stop: int):
    for row in range(start, stop):
        for i, j in np.ndindex(X.shape[1:]):
            Y[row, i, j] = X[row, i, X.shape[2] - 1 - j]


@kit.kernel(split="X", rowwise="X offsets -> Y")
def _add_offsets(X: kit.Rows, offsets: kit.Flat, Y: kit.Rows, start: int, stop: int):
    for row in range(start, stop):
        for i in range(X.shape[1]):
            Y[row, i] = X[row, i] + offsets[row]


@kit.kernel(split="X", rowwise="X -> Y")
def _reverse_through_scratch(X: kit.Rows, Y: kit.Rows, lines: kit.Rows, start: int, stop: int, thread: int):
    for row in range(start, stop):
        for i in range(X.shape[1]):
            lines[thread, X.shape[1] - 1 - i] = X[row, i]
        for i in range(X.shape[1]):
            Y[row, i] = lines[thread, i]


@pytest.mark.parametrize(
    ("lower", "reference", "length"),
    [
        (lambda steps, X, Y: steps.run(_reverse_last_axis, X, Y), lambda x: x[..., ::-1], 3),
        (
            lambda steps, X, Y: steps.run(_add_offsets, X, np.arange(60, dtype=np.float32), Y),
            lambda x: x + np.arange(60, dtype=np.float32)[:, None, None],
            0,
        ),
        (
            lambda steps, X, Y: steps.run(_reverse_through_scratch, X, Y, steps.scratch((steps.threads, 96), X.dtype)),
            lambda x: x[:, ::-1, ::-1],
            0,
        ),
    ],
    ids=["three axes", "rows of a constant", "scratch for each thread"],
)
def test_a_users_rowwise_kernel_is_right_in_a_chain(lower, reference, length, monkeypatch):
    ops.set_num_threads(3)
    monkeypatch.setattr(Steps, "part_cost", 64)
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))
    kit.operator("Rowwise", lower=lower)(lambda X: X.like())
    found, longest = run(lambda net: net.Negative(net.Rowwise(net.Negative("x")), "y"), [(60, 3)], [])
    np.testing.assert_array_equal(found[0][0], -reference(-found[0][1]))
    assert longest == length
