"""Tied extremes share one gradient, and the gradient finds them in its own input."""

import numpy as np
import pytest
from calls import apply, assert_close, run

from netbrew.net import core, eager

NAN, INF = np.nan, np.inf
ROWS = np.float32([[3, 1, 3, 3], [0, 2, 1, -1], [NAN, 9, NAN, INF], [-INF] * 4])
SHARES = np.float32([[1 / 3, 0, 1 / 3, 1 / 3], [0, 1, 0, 0], [0.5, 0, 0.5, 0], [0.25] * 4])


def shaped(net, x, *shape):
    return net.Reshape(x, 2, shape=shape)[0]


def columns(net, x):
    return net.Split(x, 4, axis=1)


def lengths(net, *values):
    return net.GivenTensorIntFill([], shape=[len(values)], values=values)


LARGEST_OF_EACH_ROW = {
    "Max": lambda net, x: net.Max(columns(net, x)),
    "Min": lambda net, x: net.Negative(net.Min(columns(net, net.Negative(x)))),
    "ReduceMax": lambda net, x: net.ReduceMax(x, axes=[1]),
    "ReduceMin": lambda net, x: net.Negative(net.ReduceMin(net.Negative(x), axes=[1])),
    "ReduceBackMax": lambda net, x: net.ReduceBackMax(x),
    "ReduceFrontMax": lambda net, x: net.ReduceFrontMax(net.Transpose(x)),
    "ReduceBackMax with lengths": lambda net, x: net.ReduceBackMax(
        [net.Tile(x, tiles=2, axis=1), lengths(net, 4, 4, 4, 4)]
    ),
    "RowwiseMax": lambda net, x: net.RowwiseMax(shaped(net, x, 1, 4, 4)),
    "ColwiseMax": lambda net, x: net.ColwiseMax(shaped(net, x, 4, 4, 1)),
    "MaxPool1D": lambda net, x: net.MaxPool1D(shaped(net, x, 1, 4, 4), kernel=4),
    "MaxPool": lambda net, x: net.MaxPool(shaped(net, x, 1, 4, 2, 2), kernel=2),
    "MaxPool3D": lambda net, x: net.MaxPool3D(shaped(net, x, 2, 2, 2, 1, 2), global_pooling=1),
    "LengthsMax": lambda net, x: net.LengthsMax([shaped(net, x, 16), lengths(net, 4, 4, 4, 4)]),
}


@pytest.mark.parametrize("name", LARGEST_OF_EACH_ROW)
def test_ties_get_equal_shares_in_both_orders(name):
    net, dy, ddx = core.Net("ties"), np.float32([1, 2, 3, 4]), np.arange(16, dtype=np.float32).reshape(4, 4)
    y = net.FlattenToVec(LARGEST_OF_EACH_ROW[name](net, "x"))
    dx = net.AddGradientOperators({y: "dy"})["x"]
    assert_close(run(net, x=ROWS, dy=dy).fetch_blob(str(dx)), SHARES * dy[:, None])
    if name != "LengthsMax":
        ddy = net.AddGradientOperators({dx: "ddx"})["dy"]
        assert_close(run(net, x=ROWS, dy=dy, ddx=ddx).fetch_blob(str(ddy)), (SHARES * ddx).sum(1))


@pytest.mark.parametrize(
    ("type", "order", "x_shape", "y_shape", "arguments"),
    [
        ("MaxPoolGradient", "x y dy", (1, 1, 3), (1, 1, 1), {"kernel": 3}),
        ("ReduceMaxGradient", "dy x y", (3,), (1,), {}),
        ("ReduceFrontMaxGradient", "dy x y", (3,), (), {}),
        ("RowwiseMaxGradient", "x y dy", (1, 1, 3), (1, 1), {}),
        ("LengthsMaxWithMainInputAndForwardOutputGradient", "y dy lengths x", (3,), (1,), {}),
    ],
)
def test_a_result_that_was_rounded_otherwise_changes_nothing(type, order, x_shape, y_shape, arguments):
    x, y = np.float32([1, 5, 2]).reshape(x_shape), np.full(y_shape, 5.000001, np.float32)
    named = {"x": x, "y": y, "dy": np.full_like(y, 7), "lengths": np.int32([3])}
    assert apply(type, *map(named.get, order.split()), **arguments).ravel().tolist() == [0, 7, 0]


@pytest.mark.parametrize(("type", "wanted"), [("MaxGradient", [0, 4, 8]), ("MinGradient", [8, 4, 8])])
def test_the_extreme_of_two_is_found_without_the_result(type, wanted):
    a, b, dy = np.float32([1, 2, NAN]), np.float32([3, 2, 0]), np.full(3, 8, np.float32)
    da, db = apply(type, np.full(3, 99, np.float32), dy, a, b, outputs=2)
    assert da.tolist() == wanted and (da + db).tolist() == [8] * 3


@pytest.mark.parametrize("channels", [1, 3, 16, 21])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (2, 3, 1), (3, 2, 1), (3, 3, 0), (2, 1, 0)])
def test_the_usual_windows_on_wide_images(eager_threads, channels, kernel, stride, pad):
    rng, window = np.random.default_rng(0), {"kernel": kernel, "stride": stride, "pad": pad, "order": "NHWC"}
    x = rng.integers(3, size=(2, 7, 29, channels)).astype(np.float32)
    y = apply("MaxPool", x, **window)
    dy, dx = rng.standard_normal(y.shape, np.float32), np.zeros_like(x)
    for n, row, column in np.ndindex(y.shape[:3]):
        box = n, *(slice(max(at * stride - pad, 0), at * stride - pad + kernel) for at in (row, column))
        ties = x[box] == y[n, row, column]
        dx[box] += ties / ties.sum((0, 1)) * dy[n, row, column]
    assert_close(apply("MaxPoolGradient", x, y, dy, **window), dx)


def test_operators_that_report_a_position_give_it_all_to_that_one():
    x = eager.Tensor(np.ones((1, 1, 2, 2), np.float32), requires_grad=True)
    pooled = eager.ops.RoIPool(x, np.float32([[0, 0, 0, 1, 1]]))
    (pooled.sum() + eager.ops.TopK(x.reshape(4), k=2)[0].sum()).backward()
    assert x.grad.numpy().ravel().tolist() == [2, 1, 0, 0]


def test_eager_maxima_share_too():
    x = eager.Tensor(ROWS[:2], requires_grad=True)
    x.max(axis=1).sum().backward()
    assert_close(x.grad.numpy(), SHARES[:2])
