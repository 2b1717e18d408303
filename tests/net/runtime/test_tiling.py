"""Attention and separable convolutions, which run a tile at a time, give what the plain operators give."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_nets import interpret

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops._library.fused import attending, separable

rng = np.random.default_rng(0)


def run_in_tiles(net, shapes, keep=("y",)):
    """Check the net against its operators run one by one, and return how many steps ran in tiles."""
    space = workspace.Workspace()
    for iteration in range(2):
        feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
        for name, value in feeds.items():
            space.feed_blob(name, value)
        runner = space.nets[net.Name()] if iteration else space.create_net(net, keep=keep)
        runner.run()
        expected = interpret(net.Proto(), feeds)
        for name in keep:
            np.testing.assert_allclose(space.fetch_blob(name), expected[name], atol=2e-5 * abs(expected[name]).max())
    pieces = runner._stages[0].plan.layout.pieces
    return sum(step.kernel.name == "run_chunks" for piece in pieces for step in piece.compiled.code.steps)


def encoder_attention(mask_first=False, axis=3):
    net = core.Net("attention")
    q, v = (net.Transpose(name, f"{name}_heads", axes=[0, 2, 1, 3]) for name in "qv")
    k = net.Scale(net.Transpose("k", "k_heads", axes=[0, 2, 3, 1]), "k_heads", scale=0.5)
    scores = net.Scale(net.BatchMatMul([q, k], "scores", broadcast=1), "scores", scale=3.0)
    scores = net.Add(["mask", scores] if mask_first else [scores, "mask"], "masked")
    mixed = net.BatchMatMul([net.Softmax(scores, "weights", axis=axis), v], "mixed", broadcast=1)
    net.Transpose(mixed, "y", axes=[0, 2, 1, 3])
    return net


@settings(max_examples=25, deadline=None)
@given(st.data())
def test_attention_of_any_shape(data):
    batch, heads, queries, keys, depth, width = (data.draw(st.integers(1, most)) for most in (3, 3, 40, 40, 20, 20))
    shared = data.draw(st.sampled_from([1, heads]))
    mask = [data.draw(st.sampled_from([1, size])) for size in (batch, heads, queries)]
    shapes = {
        "q": (batch, queries, heads, depth),
        "k": (batch, keys, shared, depth),
        "v": (batch, keys, shared, width),
        "mask": (*mask[data.draw(st.integers(0, 3)) :], keys),
    }
    assert run_in_tiles(encoder_attention(data.draw(st.booleans())), shapes) == 1


@pytest.mark.parametrize("queries, width", [(101, 70), (150, 70), (150, 130)])
def test_long_attention_is_cut_and_shared(queries, width, monkeypatch, eager_threads):
    monkeypatch.setattr(attending, "_SCORES", 1)
    shapes = {"q": (1, queries, 2, 9), "k": (1, 600, 1, 9), "v": (1, 600, 2, width), "mask": (queries, 600)}
    assert run_in_tiles(encoder_attention(), shapes) == 1


@pytest.mark.parametrize("axes", [None, [2, 0, 1]])
def test_attention_on_transposed_operands(axes):
    net = core.Net("bare")
    scores = net.BatchMatMul(["q", "k"], "scores", trans_a=1, trans_b=1)
    net.Transpose(net.BatchMatMul([net.Softmax(scores, scores, axis=-1), "v"], "mixed", trans_b=1), "y", axes=axes)
    assert run_in_tiles(net, {"q": (3, 5, 21), "k": (3, 19, 5), "v": (3, 18, 19)}) == 1


def test_attention_that_zeroes_its_masked_rows():
    net = core.Net("masked")
    mask = net.GivenTensorFill([], "mask", shape=[2, 3], values=[0, -np.inf, 0, *[-np.inf] * 3])
    weights = net.Softmax(net.Add([net.BatchMatMul(["q", "k"], "scores"), mask], "scores"), "weights", axis=2)
    net.BatchMatMul([net.ReplaceNaN(weights, weights), "v"], "y")
    assert run_in_tiles(net, {"q": (4, 2, 5), "k": (4, 5, 3), "v": (4, 3, 6)}) == 1


def test_what_is_not_attention_runs_apart():
    shapes = {"q": (2, 5, 3, 4), "k": (2, 6, 3, 4), "v": (2, 6, 3, 7), "mask": (6,)}
    assert run_in_tiles(encoder_attention(axis=2), shapes) == 0
    assert run_in_tiles(encoder_attention(), shapes, keep=["y", "weights"]) == 0
    assert run_in_tiles(encoder_attention(), shapes | {"mask": (5, 1)}) == 0
    assert run_in_tiles(encoder_attention(), shapes | {"q": (2, 1, 3, 4), "mask": (5, 6)}) == 0
    with pytest.raises(ops.ShapeError, match=r"BatchMatMul \(op 8 "):
        run_in_tiles(encoder_attention(), shapes | {"v": (2, 9, 3, 7)})


def inverted_residual(wide, skip=False, order="NCHW", **window):
    net = core.Net("block")
    x = net.Relu(net.Conv(["x", "w0", "b"], "h", order=order), "h")
    x = net.AffineChannel([net.Conv([x, "w1"], "h", group=wide, order=order, **window), "b", "b"], "h", order=order)
    x = net.Conv([net.Clip(x, x, min=0.0, max=1.0), "w2"], "narrow" if skip else "y", order=order)
    if skip:
        net.Sum([x, "x"], "y")
    return net


@pytest.mark.parametrize(
    "window",
    [
        {"kernel": 3, "pad": 1, "skip": True},
        {"kernel": 3, "pads": [0, 0, 1, 1], "stride": 2},
        {"kernel": 5, "pad": 2, "stride": 2},
        {"kernel": 3, "dilation": 2, "pad": 2, "order": "NHWC", "skip": True},
        {"kernel": 3, "stride": 4, "legacy_pad": 2},
        {"kernel": 3},
    ],
)
@pytest.mark.parametrize("narrow", [3, 40])
def test_separable_convolutions(window, narrow, monkeypatch, eager_threads):
    monkeypatch.setattr(separable, "_CACHED", 2500)
    size, wide = window["kernel"], 19
    shapes = {"x": (3, narrow, 45, 100), "w0": (wide, narrow, 1, 1), "w1": (wide, 1, size, size)}
    shapes["w2"] = (narrow, wide, 1, 1)
    if window.get("order") == "NHWC":
        shapes = {name: (shape[0], *shape[2:], shape[1]) for name, shape in shapes.items()}
    assert run_in_tiles(inverted_residual(wide, **window), shapes | {"b": (wide,)}) == 1


@settings(max_examples=40, deadline=None)
@given(st.data())
def test_rows_are_handed_from_tile_to_tile(eager_threads, data):
    """Each of the three convolutions has a window of its own."""
    ops.set_num_threads(data.draw(st.integers(1, 3)))
    net, x, shapes = core.Net("windows"), "x", {"x": (data.draw(st.integers(1, 3)), 9, 200, 16)}
    for name, group in ("a", 1), ("b", 9), ("y", 1):
        height, stride, gap = (data.draw(st.integers(1, most)) for most in (4, 2, 2))
        above, below = (data.draw(st.integers(0, height - 1)) for _ in range(2))
        shapes[f"{name}_w"] = (9, 9 // group, height, 1)
        window = {"strides": [stride, 1], "dilations": [gap, 1], "pads": [above, 0, below, 0]}
        x = net.Conv([x, f"{name}_w"], name, group=group, **window)
    with mock.patch.multiple(separable, _CACHED=data.draw(st.integers(700, 1000)), _SAVING=1000):
        assert run_in_tiles(net, shapes) == 1


def test_fed_data_is_not_prepared_like_a_weight():
    net = core.Net("product")
    net.BatchMatMul(["a", "b"], "y", trans_b=1)
    a = rng.uniform(size=(5, 9)).astype(np.float32)
    workspace.FeedBlob("a", a)
    runner = workspace.CreateNet(net, input_blobs=["b"]) and workspace.Workspace.current.nets[net.Name()]
    for runs_per_feed, is_prepared in (2, True), (1, False):
        for b in rng.uniform(size=(6, 7, 9)).astype(np.float32):
            workspace.FeedBlob("b", b)
            workspace.RunNet(net, runs_per_feed)
            np.testing.assert_allclose(workspace.FetchBlob("y"), a @ b.T, rtol=1e-5)
        assert bool(runner._stages[0].plan.layout.hoisted) == is_prepared
