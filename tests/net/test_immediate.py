import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace


@pytest.fixture(autouse=True)
def immediate():
    workspace.StartImmediate(i_know=True)
    yield
    workspace.StopImmediate()


def test_operators_run_as_they_are_made_in_another_workspace():
    workspace.FeedImmediate("x", np.float32([-1, 2]))
    net = core.Net("watched")
    net.Relu("x", "y")
    core.CreateOperator("Negative", "y", "z")
    assert workspace.FetchImmediate("z").tolist() == [0, -2]
    assert (workspace.ImmediateBlobs(), workspace.Blobs()) == (["x", "y", "z"], [])
    with pytest.raises(ops.BlobError, match='"absent"'):
        net.Relu("absent", "y")
    assert len(net.Proto().op) == 1


def test_stopping_drops_the_blobs():
    workspace.FeedImmediate("x", 1)
    workspace.StopImmediate()
    core.CreateOperator("Relu", "absent", "y")
    assert (workspace.IsImmediate(), workspace.ImmediateBlobs()) == (False, [])
    with pytest.raises(ops.BlobError, match="StartImmediate"):
        workspace.FetchImmediate("x")
    workspace.StartImmediate()
    assert (workspace.IsImmediate(), workspace.ImmediateBlobs()) == (True, [])
