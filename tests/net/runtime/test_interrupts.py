"""Ctrl-C, delivered at the moments at which it does the most harm."""

import itertools
import sys
from unittest import mock

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime.blob import Blob
from netbrew.ops._cpu.pool import pool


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
