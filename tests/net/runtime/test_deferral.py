"""The gradient of a net's data is worked out when it is first read, and is what the run would have left."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime.deferral import DeferredGradient

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def worked_out(monkeypatch):
    """The shapes of the blobs that were worked out late."""
    shapes, materialize = [], DeferredGradient.materialize
    monkeypatch.setattr(
        DeferredGradient, "materialize", lambda *args: shapes.append(args[1].shape) or materialize(*args)
    )
    return shapes


def training_net(name="train"):
    """It changes the weights after it has used them, as an optimizer does. Gather fails on a bad index."""
    net = core.Net(name)
    net.FCGradient(["x", "w", "dy"], ["dw", "db", "dx"])
    net.Sub(["w", "dw"], "w")
    net.Gather(["db", "index"], "picked")
    return net


def feed(rows):
    """Returns the gradient that a run should give."""
    feeds = {"x": draw(rows, 5), "w": draw(3, 5), "dy": draw(rows, 3), "index": np.int32([0])}
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    return feeds["dy"] @ feeds["w"]


def assert_holds(name, expected):
    np.testing.assert_allclose(workspace.FetchBlob(name), expected, atol=1e-4, rtol=1e-5)


def test_it_is_worked_out_once_and_then_as_the_net_runs(worked_out):
    feed(40)
    workspace.CreateNet(net := training_net())
    workspace.RunNet(net, 3)
    assert worked_out == []
    for _ in range(3):
        expected = feed(40)
        workspace.RunNet(net)
        feed(6)
        assert_holds("dx", expected)
    assert worked_out == [(40, 5)]
    assert not workspace.Workspace.current.nets[net.Name()]._private.own
    assert sorted(workspace.Blobs()) == ["db", "dw", "dx", "dy", "index", "picked", "w", "x"]


@pytest.mark.parametrize("type, filters", [("Conv", (4, 3, 3, 3)), ("ConvTranspose", (3, 4, 3, 3))])
def test_an_image_has_its_declared_layout(type, filters, worked_out):
    feeds = {"x": draw(2, 3, 6, 5), "w": draw(*filters), "dy": draw(2, 4, 6, 5)}
    op = core.CreateOperator(f"{type}Gradient", list(feeds), ["dw", "db", "dx"], kernel=3, pad=1)
    net = core.Net("image")
    net.Proto().op.append(op)
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    assert workspace.InferShapesAndTypes([net])[0]["dx"] == [2, 3, 6, 5]
    np.testing.assert_array_equal(workspace.FetchBlob("dx"), ops.evaluate(op, list(feeds.values()))[2])
    assert worked_out == [(2, 3, 6, 5)]


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_failed_run_leaves_the_gradient_that_it_got_to(fails_first, worked_out):
    net = training_net()
    if fails_first:
        net.Proto().op.insert(0, core.CreateOperator("Gather", ["x", "index"], "early"))
    old = feed(40)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    new = feed(50)
    workspace.FeedBlob("index", np.int32([77]))
    with pytest.raises(ops.DataError):
        workspace.RunNet(net)
    assert_holds("dx", old if fails_first else new)
    assert len(worked_out) == 1


def test_a_run_during_the_working_out_wins(monkeypatch):
    """As when another thread fetches."""
    feed(40)
    workspace.CreateNet(net := training_net())
    workspace.RunNet(net)
    materialize, later = DeferredGradient.materialize, []

    def overtaken(thunk, like):
        result = materialize(thunk, like)
        if not later:
            later.append(feed(40))
            workspace.RunNet(net)
        return result

    monkeypatch.setattr(DeferredGradient, "materialize", overtaken)
    workspace.FetchBlob("dx")
    assert_holds("dx", later[0])


def test_large_weights_are_not_copied_for_one_row(worked_out):
    feeds = {"x": draw(1, 300), "w": draw(300, 300), "dy": draw(1, 300), "index": np.int32([0])}
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(net := training_net())
    workspace.RunNet(net)
    assert_holds("dx", feeds["dy"] @ feeds["w"])
    assert worked_out == []


ACTIONS = "train", "train twin", "feed", "overwrite", "fetch", "read", "remove"


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from([1, 9, 10, 30])), max_size=12))
def test_any_order_of_runs_feeds_and_reads(actions):
    workspace.ResetWorkspace()
    feed(30)
    workspace.FeedBlob("dx", expected := draw(9, 5))
    nets = {
        "train": training_net(),
        "train twin": training_net("twin"),
        "read": core.Net("r"),
        "overwrite": core.Net("o"),
    }
    nets["read"].Negative("dx", "negated")
    nets["overwrite"].Copy("x", "dx")
    for net in nets.values():
        workspace.CreateNet(net)
    for action, rows in [*actions, ("read", 0)]:
        if action.startswith("train"):
            expected = feed(rows)
        elif action == "overwrite":
            expected = workspace.FetchBlob("x")
        elif action == "fetch":
            assert_holds("dx", expected)
        elif action != "read":
            if action == "remove":
                workspace.Workspace.current.remove_blob("dx")
            workspace.FeedBlob("dx", expected := draw(rows, 5))
        if action in nets:
            workspace.RunNet(nets[action])
        if action == "read":
            assert_holds("negated", -expected)
