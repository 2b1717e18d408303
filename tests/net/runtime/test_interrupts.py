"""Ctrl-C, delivered at the moments at which it does the most harm."""

import itertools
import sys
from unittest import mock

import numpy as np
import pytest
from calls import holding, make, run

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime.blob import Blob
from netbrew.ops._cpu import commands
from netbrew.ops._cpu.pool import pool
from netbrew.ops._ir import Steps
from netbrew.proto import caffe2_pb2


def test_the_next_run_has_the_right_shapes():
    net = core.Net("interrupted")
    net.Relu("x", "y")
    workspace.FeedBlob("x", np.ones(5, np.float32))
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    workspace.FeedBlob("x", np.ones(3, np.float32))
    with mock.patch.object(Blob, "declare", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        workspace.RunNet(net)
    workspace.RunNet(net)
    assert workspace.FetchBlob("y").shape == (3,)


def test_workers_that_were_never_given_back_can_be_borrowed_again():
    ops.set_num_threads(2)
    workers = pool.workers(2)
    slot = workers.enter()
    try:
        assert workers.enter() == slot != 0
    finally:
        workers.leave()


def interrupted(action, line):
    """Raise KeyboardInterrupt before that line of the runtime's own code. False if the action ended sooner."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if frame.f_code.co_filename.rpartition("/")[2] not in WATCHED:
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


WATCHED = {"blob.py", "store.py", "runner.py", "segment.py", "hoisting.py", "known_values.py", "commands.py"}
X, W = np.ones((16, 8), np.float32), np.arange(32, dtype=np.float32).reshape(4, 8)
ACTIONS = {
    "a weight is fed": lambda: workspace.FeedBlob("w", -W),
    "a weight shrinks": lambda: workspace.FeedBlob("w", W[:2]),
    "a weight grows": lambda: workspace.FeedBlob("w", np.tile(W, (9, 1))),
    "a shape is fed": lambda: (workspace.FeedBlob("shape", np.int64([4, -1])), workspace.RunNet("product")),
    "another net updates a weight": lambda: workspace.RunNet("update"),
    "the batch changes": lambda: (workspace.FeedBlob("x", 2 * X[:4]), workspace.RunNet("product")),
}


@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_an_interrupt_at_any_line_leaves_nothing_stale(action):
    product, update = core.Net("product"), core.Net("update")
    product.Reshape([product.MatMul(["x", "w"], trans_b=1), "shape"], ["y", "old"])
    update.Scale(update.Transpose(update.Transpose("w", "t"), "w"), "w", scale=2.0)
    for line in itertools.count():
        workspace.Workspace.current.nets.clear()
        for name, value in {"x": X, "w": W, "shape": np.int64([2, -1])}.items():
            workspace.FeedBlob(name, value)
        for name, net in ("update", update), ("product", product):
            net.Proto().name = name
            workspace.CreateNet(net)
            workspace.RunNet(net, 2)
        was_interrupted = interrupted(action, line)
        try:
            x, w, shape = workspace.FetchBlobs(["x", "w", "shape"])
        except ops.BlobError as error:
            assert "interrupted" in str(error)
            continue
        assert any(np.array_equal(w, each) for each in (4 * W, 8 * W, -W, W[:2], np.tile(W, (9, 1))))
        workspace.RunNet("product")
        np.testing.assert_array_equal(workspace.FetchBlob("y"), (x @ w.T).reshape(shape))
        if not was_interrupted:
            break


def run_interrupted(net, feeds, pause, monkeypatch):
    """The workspace after a run that pauses after every step, and meets Ctrl-C there. None if it ended sooner."""
    pauses, go_on = itertools.count(), commands.Executable._continue

    def interrupt():
        if next(pauses) == pause:
            raise KeyboardInterrupt

    def with_interrupt(executable, ending):
        executable.on_pause = interrupt
        go_on(executable, ending)

    with monkeypatch.context() as patch:
        patch.setattr(commands, "TIME_SLICE", 0)
        patch.setattr(commands.Executable, "_continue", with_interrupt)
        space = holding(**feeds)
        try:
            space.create_net(net).run()
        except KeyboardInterrupt:
            return space
    return None


@pytest.mark.parametrize(
    ("size", "operators"),
    [
        (9000, [make("Softmax", "a", "a"), make("Softmax", "b", "b")]),
        (1500, [make("Cast", "a", "a", to="int32"), make("Copy", "b", "c"), make("Softmax", "b", "d")]),
        (1500, [make("Copy", "a", "b"), make("Copy", "a", "c"), make("Copy", "a", "d")]),
    ],
    ids=["several steps in place", "a new type in a wave", "state in a wave"],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_blob_is_left_old_or_new(size, operators, is_nested, monkeypatch):
    ops.set_num_threads(16)
    monkeypatch.setattr(Steps, "part_cost", 1000)
    net = caffe2_pb2.NetDef(name="cut short", op=operators)
    if is_nested:
        flag = make("ConstantFill", "", "flag", shape=[], value=1, dtype=core.DataType.BOOL)
        net = caffe2_pb2.NetDef(name="outer", op=[flag, make("If", "flag", "", then_net=net)])
    old = dict(zip("abcd", np.random.default_rng(0).uniform(1, 5, (4, 1, size)).astype(np.float32), strict=True))
    new = run(net, **old)
    spaces = (run_interrupted(net, old, pause, monkeypatch) for pause in itertools.count())
    stopped = list(itertools.takewhile(lambda space: space is not None, spaces))
    assert stopped
    for space, name in itertools.product(stopped, "abc"):
        if is_nested and name != "a" and not space.blobs[name].type:  # an overwritten blob may be left with no value
            continue
        found = space.fetch_blob(name)
        assert np.array_equal(found, old[name]) or np.array_equal(found, new.fetch_blob(name))


def test_workers_are_woken_after_each_time_slice(monkeypatch):
    ops.set_num_threads(2)
    monkeypatch.setattr(commands, "TIME_SLICE", 0)
    net, workers = core.Net("sliced"), pool.workers(2)
    for _ in range(5):
        net.Scale("x", "x", scale=2.0)
        net.SumElements("x", "total")
    with mock.patch.object(workers, "_wake", wraps=workers._wake) as wake:
        run(net, x=np.ones(1 << 17, np.float32))
    assert wake.call_count >= 5
