"""Ctrl-C, delivered at the moments at which it does the most harm."""

from unittest import mock

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net._runtime.blob import Blob
from netbrew.ops._native.pool import pool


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
    board = pool.borrow()
    try:
        assert pool.borrow() == board != 0
        pool.give_back()
    finally:
        pool.give_back()
