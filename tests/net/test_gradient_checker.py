import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.net.gradient_checker import GradientChecker, GradientMismatch, NetGradientChecker, check_gradients
from netbrew.ops._schema import registry
from netbrew.ops.kit import Spec, operator

RNG = np.random.default_rng(0)
X, W = RNG.uniform(0.5, 2, (2, 3, 4)).astype(np.float32)


def product(error=0.0):
    """An operator for x * w whose gradient of w is off by a factor of 1 + error, and a list of its runs' types."""
    runs = []

    def forward(inputs, outputs):
        runs.append(inputs[0].data.dtype)
        outputs[0].feed(inputs[0].data * inputs[1].data)

    def backward(inputs, outputs):
        x, w, _, dy = (tensor.data for tensor in inputs)
        outputs[0].feed(dy * w)
        outputs[1].feed(dy * x * (1 + error))

    return core.CreatePythonOperator(forward, ["x", "w"], "y", backward), runs


def as_net(op):
    net = core.Net("checked")
    net.extend_ops([op])
    return net


@pytest.fixture
def square(monkeypatch):
    """Defines the operator Square, with the given gradient."""
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))

    def define(gradient):
        @operator(host=lambda X: X * X, gradient=gradient)
        def Square(X: Spec) -> Spec:
            return X.like()

        return core.CreateOperator("Square", "x", "y")

    return define


def test_a_wrong_gradient_is_named_at_any_size_in_as_many_runs():
    counts = []
    for size in (5, 200_000):
        inputs = list(RNG.uniform(0.5, 2, (2, size)).astype(np.float32))
        op, runs = product()
        check_gradients(op, inputs)
        counts.append(len(runs))
        with pytest.raises(GradientMismatch, match='gradient of "w" is wrong'):
            check_gradients(product(error=-2)[0], inputs)
    assert counts[0] == counts[1] < 10


def test_float64_finds_an_error_that_float32_would_hide(square):
    with pytest.raises(GradientMismatch, match="in float64"):
        check_gradients(square(lambda g, X, dY: g.Scale(g.Mul(X, dY), scale=2.0002)), [X])


def test_the_second_order_has_its_own_check(square):
    op = square(lambda g, X, dY: g.Mul(g.Add(X, g.StopGradient(X)), dY))
    check_gradients(op, [X])
    with pytest.raises(GradientMismatch, match='second-order gradient of "x"'):
        check_gradients(op, [X], order=2)


def test_a_net_with_random_and_sparse_parts_is_checked_apart_from_the_workspace():
    net = core.Net("whole")
    dropped, _ = net.Dropout(net.Gather(["table", "ids"]), 2, is_test=0)
    net.Tanh(net.Mul([dropped, "x"], "y"), "y")
    workspace.FeedBlob("table", W)
    before = net.Proto().SerializeToString()
    check_gradients(net, {"ids": [2, 0, 2], "x": X})
    assert (workspace.Blobs(), net.Proto().SerializeToString()) == (["table"], before)


@pytest.mark.parametrize(
    ("op_type", "inputs", "says"),
    [("StopGradient", [X], "nothing to check"), ("Tanh", {"X": X}, 'Did you mean "x"'), ("Tanh", X, "a dict")],
)
def test_a_check_of_nothing_is_refused(op_type, inputs, says):
    with pytest.raises(ops.NetError, match=says):
        check_gradients(core.CreateOperator(op_type, "x", "y"), inputs)


def test_check_simple_differentiates_half_the_squares(capsys):
    checker = GradientChecker(stepsize=0.01, threshold=0.01)
    in_place = core.CreateOperator("Mul", ["x", "w"], "x")
    good, gradient, estimate = checker.CheckSimple(in_place, [X, W], 1, [0], ensure_outputs_are_inferred=True)
    assert good and not capsys.readouterr().out and not workspace.Blobs()
    np.testing.assert_allclose(gradient, X * X * W, rtol=1e-6)
    np.testing.assert_allclose(estimate, X * X * W, rtol=1e-3)

    assert not checker.CheckSimple(product(error=0.1)[0], [X, W], 1, [0])[0]
    assert '"w" and its estimate differ in 12 of 12' in capsys.readouterr().out
    by_hand = [core.CreateOperator("Mul", ["y_grad", "x"], "w_grad")]
    assert checker.CheckSimple(product(error=0.1)[0], [X, W], 1, [0], grad_ops=by_hand)[0]
    with pytest.raises(AssertionError, match="inferred as None"):
        checker.CheckSimple(product()[0], [X, W], 1, [0], ensure_outputs_are_inferred=True)


def test_nets_are_checked_and_compared():
    right, wrong = as_net(core.CreateOperator("Mul", ["x", "w"], "z")), as_net(product(error=0.2)[0])
    workspace.FeedBlob("x", X)
    NetGradientChecker.Check(right, ["z"], {"w": W}, "w", step_size=0.01)
    with pytest.raises(GradientMismatch, match=r'"w" and its estimate(.|\n)*y = Python\(x, w\)'):
        NetGradientChecker.Check(wrong, ["y"], {"w": W}, "w", step_size=0.01)
    NetGradientChecker.CompareNets([right, wrong], [["z"], ["y"]], [0], ["x"], {"w": W})
    with pytest.raises(GradientMismatch, match='gradients of "w" in nets 0 and 1'):
        NetGradientChecker.CompareNets([right, wrong], [["z"], ["y"]], [0], ["x", "w"], {"w": W})
