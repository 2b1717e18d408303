"""Short ways to run an operator or a net, and to check what it gives."""

import numpy as np

from netbrew import ops
from netbrew.net import core
from netbrew.net.workspace import Workspace


def make(type, inputs, outputs="y", **arguments):
    """An OperatorDef, from names with spaces between them."""
    return core.CreateOperator(type, inputs.split(), outputs.split(), **arguments)


def apply(type, *arrays, outputs=1, **arguments):
    """The operator's output, or a list if there are several."""
    inputs, results = [f"in{i}" for i in range(len(arrays))], [f"out{i}" for i in range(outputs)]
    found = ops.evaluate(core.CreateOperator(type, inputs, results, **arguments), arrays)
    return found[0] if outputs == 1 else found


def holding(**blobs):
    workspace = Workspace()
    for name, value in blobs.items():
        workspace.create_blob(name).set(value)
    return workspace


def run(net, **feeds):
    """A workspace in which the net has run once."""
    workspace = holding(**feeds)
    workspace.run(net)
    return workspace


def assert_close(got, want, rtol=1e-4, atol=1e-5):
    """In shape and type too, which `assert_allclose` can check only since NumPy 2."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
