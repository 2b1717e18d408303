"""Fused chains and plans for changing lengths give what the plain operators give."""

import numpy as np
import pytest
from random_nets import interpret

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime import planner

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.uniform(0.5, 1.5, shape).astype(np.float32) * rng.choice(np.float32([-1, 1]), shape)


def check(net, feeds, keep):
    """Run twice, the second time with other values, and return how many operations that took."""
    workspace.CreateNet(net, input_blobs=feeds, keep=keep)
    for factor in 1, 2:
        feeds = {name: value * np.float32(factor) for name, value in feeds.items()}
        for name, value in feeds.items():
            workspace.FeedBlob(name, value)
        workspace.RunNet(net)
        expected = interpret(net.Proto(), feeds)
        for name in keep or expected:
            scale = np.abs(expected[name]).max()
            np.testing.assert_allclose(workspace.FetchBlob(name), expected[name], atol=2e-5 * scale, err_msg=name)
    return len(workspace.Workspace.current.nets[net.Name()].program.operations)


def statistics(channels):
    return {
        "b": draw(channels),
        "s": draw(channels),
        "t": draw(channels),
        "m": draw(channels),
        "v": abs(draw(channels)),
    }


@pytest.mark.parametrize(
    ("type", "x", "w", "y", "arguments"),
    [
        ("Conv", (2, 600, 3, 3), (21, 600, 1, 1), (2, 21, 3, 3), {}),
        ("Conv", (2, 32, 16, 17), (35, 32, 3, 3), (2, 35, 16, 17), {"pad": 1}),
        ("Conv", (2, 19, 5, 6), (19, 1, 3, 3), (2, 19, 5, 6), {"pad": 1, "group": 19}),
        ("Conv", (2, 70, 5, 6), (70, 1, 5, 5), (2, 70, 5, 6), {"pad": 2, "group": 70}),
        ("Conv", (2, 6, 4, 4), (9, 2, 1, 1), (2, 9, 4, 4), {"group": 3}),
        ("ConvTranspose", (2, 40, 3, 3), (40, 17, 2, 2), (2, 17, 6, 6), {"stride": 2}),
        ("ConvTranspose", (2, 40, 3, 3), (40, 2, 4, 4), (2, 2, 6, 6), {}),
        ("FC", (5, 9), (21, 9), (5, 21), {}),
    ],
)
def test_a_whole_chain_is_one_operation(type, x, w, y, arguments, eager_threads):
    net = core.Net("chain")
    top = getattr(net, type)(["x", "w", "b"], "product", **arguments)
    top = net.AffineChannel([net.SpatialBN([top, "s", "t", "m", "v"], "normed", is_test=1), "t", "s"], "moved")
    net.Clip(net.Sum(["skip", top], "total"), "y", min=-3, max=6)
    assert check(net, {"x": draw(*x), "w": draw(*w), "skip": draw(*y), **statistics(y[1])}, ["y"]) == 1


def test_weights_that_the_net_changes():
    net = core.Net("training")
    net.Relu(net.FC(["x", net.Scale("w", "w", scale=0.5), "b"], "y"), "y")
    assert check(net, {"x": draw(35, 150), "w": draw(141, 150), "b": draw(141)}, None) == 2


def test_chains_that_must_stay_apart():
    feeds = {"x": draw(4, 3, 5), "w": draw(3, 5), "row": draw(3), **statistics(3)}

    def product(name):
        net = core.Net(name)
        return net, net.FC(["x", "w", "b"], "h", axis=2)

    net, h = product("fetchable")
    net.Relu(h, "y")
    assert check(net, feeds, None) == 2
    net, h = product("overwritten_input")
    net.Negative("x", "x")
    net.Relu(h, "y")
    assert check(net, feeds, ["y"]) == 3
    net, h = product("broadcast")
    net.Relu(net.Add([h, "row"], h), "y")
    check(net, feeds, ["y"])
    net, h = product("other_axis")
    net.SpatialBN([h, "s", "t", "m", "v"], "y", is_test=1)
    check(net, feeds, ["y"])


def test_an_error_in_a_chain_names_its_own_operator():
    net = core.Net("bad")
    net.Relu(net.Sum([net.FC(["x", "w", "b"], "h"), "skip"], "total"), "y")
    with pytest.raises(ops.ShapeError, match=r'Sum \(op 1 .*"skip"'):
        check(net, {"x": draw(2, 3), "w": draw(4, 3), "b": draw(4), "skip": draw(2, 5)}, ["y"])


def test_changing_id_counts_share_a_few_plans(monkeypatch, eager_threads):
    net = core.Net("bags")
    pooled = [net.SparseLengthsSum(["table", f"ids{i}", f"lengths{i}"], f"bag{i}") for i in range(2)]
    net.Gather(["other", "ids0"], "rows")
    net.SumElements(net.Mul(pooled, "both"), "loss")
    slices = net.AddGradientOperators(["bag0"])["table"]
    net.ScatterWeightedSum(["table", "one", slices.indices, slices.values, "rate"], "table")
    blobs = {"table": draw(50, 5), "other": draw(50, 2), "one": np.float32([1]), "rate": np.float32([-0.001])}
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net, input_blobs=["ids0", "ids1", "lengths0", "lengths1"])
    built, build = [], planner.Planner._build
    monkeypatch.setattr(planner.Planner, "_build", lambda *given: built.append(1) or build(*given))
    for step in range(60):
        for i in range(2):
            lengths = rng.integers(0, 1 if step == 30 else 90 if step == 40 else 30, 8)
            blobs |= {f"lengths{i}": lengths, f"ids{i}": rng.integers(0, 50, lengths.sum())}
            for name in f"lengths{i}", f"ids{i}":
                workspace.FeedBlob(name, blobs[name])
        workspace.RunNet(net)
        blobs = interpret(net.Proto(), blobs)
        for name, value in blobs.items():
            np.testing.assert_allclose(workspace.FetchBlob(name), value, rtol=1e-4, atol=1e-4, err_msg=name)
    assert len(built) < 10
    workspace.FeedBlob("ids0", np.append(blobs["ids0"][1:], 50))
    with pytest.raises(ops.DataError, match=r'"ids0".* holds 50'):
        workspace.RunNet(net)


def test_a_blob_that_python_may_look_at_is_not_fused_away():
    seen, net = [], core.Net("watched")
    net.Relu(net.FC(["x", "w", "b"], "h"), "r")
    net.Python(lambda inputs, outputs, space: seen.append(space.blobs["h"].fetch()), pass_workspace=True)(["r"], [])
    net.Scale("r", "h", scale=100.0)
    feeds = {"x": draw(2, 3), "w": draw(4, 3), "b": draw(4)}
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    np.testing.assert_allclose(seen, [feeds["x"] @ feeds["w"].T + feeds["b"]] * 2, atol=1e-5)
