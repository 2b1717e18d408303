"""FC, MatMul and Conv at sizes that cross the microkernel's, the blocks' and the threads' boundaries."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core
from netbrew.ops._schema.call import Call

sizes = st.one_of(st.integers(1, 70), st.sampled_from([1, 8, 16, 24, 48, 64, 65, 128, 129, 257, 530]))


def evaluate(type, *arrays, outputs=1, **arguments):
    op = core.CreateOperator(
        type, [f"x{i}" for i in range(len(arrays))], [f"y{i}" for i in range(outputs)], **arguments
    )
    return ops.evaluate(op, arrays)


def draw(rng, *shape):
    """Small whole numbers, so that every sum is exact in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32)


@settings(max_examples=120)
@example(rows=128, features=130, units=256, threads=2)
@given(sizes, sizes, sizes, st.integers(1, 5))
def test_fc_and_its_gradient(eager_threads, rows, features, units, threads):
    ops.set_num_threads(threads)
    rng = np.random.default_rng(rows)
    x, w, b, dy = draw(rng, rows, features), draw(rng, units, features), draw(rng, units), draw(rng, rows, units)
    np.testing.assert_array_equal(evaluate("FC", x, w, b)[0], x @ w.T + b)
    for got, want in zip(evaluate("FCGradient", x, w, dy, outputs=3), (dy.T @ x, dy.sum(0), dy @ w), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("columns", [3, 16, 24, 37, 64, 150])
def test_every_count_of_rows_is_covered_by_microkernels(columns):
    rng = np.random.default_rng(0)
    x, w = draw(rng, 125, 5), draw(rng, 5, columns)
    for rows in range(1, len(x)):
        np.testing.assert_array_equal(evaluate("MatMul", x[:rows], w)[0], x[:rows] @ w)


@pytest.mark.parametrize("rows, K, columns", [(9, 1100, 200), (9, 70, 2048), (70, 33, 1024), (520, 70, 203)])
def test_a_wide_operand_is_packed_or_read_in_place(rows, K, columns, eager_threads):
    rng = np.random.default_rng(0)
    x, w = draw(rng, rows, K), draw(rng, K, columns)
    np.testing.assert_array_equal(evaluate("MatMul", x, w)[0], x @ w)


@settings(max_examples=60)
@given(st.integers(1, 9), sizes, sizes, st.integers(1, 40), st.booleans(), st.booleans(), st.integers(1, 4))
def test_batch_matmul(eager_threads, batch, rows, K, columns, trans_a, trans_b, threads):
    ops.set_num_threads(threads)
    rng = np.random.default_rng(K)
    a, b = draw(rng, batch, rows, K), draw(rng, batch, K, columns)
    stored = a.swapaxes(1, 2) if trans_a else a, b.swapaxes(1, 2) if trans_b else b
    np.testing.assert_array_equal(evaluate("BatchMatMul", *stored, trans_a=trans_a, trans_b=trans_b)[0], a @ b)


@st.composite
def convolutions(draw_from):
    def each(low, high):
        return [draw_from(st.integers(low, high)) for _ in range(rank)]

    rank = draw_from(st.sampled_from([1, 2, 2, 2, 3]))
    group = draw_from(st.sampled_from([1, 1, 1, 2, 3, 19, 40]))
    channels, units = (draw_from(st.sampled_from([1, 3, 8, 17, 36, 70] if group < 4 else [1, 1, 2])) for _ in range(2))
    kernel = draw_from(st.sampled_from([[1] * rank, [3] * rank, each(1, 4)]))
    plain = draw_from(st.booleans())
    strides, dilations = ([1] * rank, [1] * rank) if plain else (each(1, 3), each(1, 2))
    spatial = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, each(1, 24 // rank), strict=True)]
    arguments = {"group": group, "strides": strides, "dilations": dilations, "pads": each(0, 2) + each(0, 2)}
    return (draw_from(st.integers(1, 3)), group * channels, *spatial), (group * units, channels, *kernel), arguments


@settings(max_examples=120)
@given(convolutions(), st.sampled_from(["NCHW", "NHWC"]), st.integers(1, 4))
def test_conv_and_its_gradient(eager_threads, case, order, threads):
    ops.set_num_threads(threads)
    x_shape, w_shape, arguments = case
    rng = np.random.default_rng(threads)
    x, w, dx, dw = (draw(rng, *shape) for shape in (x_shape, w_shape, x_shape, w_shape))
    if order == "NHWC":
        x, w, dx, dw = (np.moveaxis(array, 1, -1) for array in (x, w, dx, dw))
    call = Call(core.CreateOperator("Conv", ["x", "w"], "y", order=order, **arguments))

    def reference(x, w):
        return call.apply(call.operator.reference, [x, w])[0]

    y = reference(x, w)
    np.testing.assert_allclose(evaluate("Conv", x, w, order=order, **arguments)[0], y, atol=1e-2)
    # The operator is linear in each input, so these two identities pin its gradients down.
    dy = draw(rng, *y.shape)
    to_w, to_x = evaluate("ConvGradient", x, w, dy, outputs=2, no_bias=1, order=order, **arguments)
    assert (to_w.astype(float) * dw).sum() == pytest.approx((reference(x, dw) * dy).sum(), abs=0.5)
    assert (to_x.astype(float) * dx).sum() == pytest.approx((reference(dx, w) * dy).sum(), abs=0.5)


def test_conv_by_hand():
    x, w = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3), np.float32([[[[1, 0], [0, -2]]]])
    (y,) = evaluate("Conv", x, w, np.float32([10]), kernel=2, stride=2, pads=[1, 1, 0, 0])
    assert y.tolist() == [[[[10, 6], [-2, -2]]]]


def test_a_nan_stays_in_its_row():
    x = np.ones((7, 9), np.float32)
    x[6, 8] = np.nan
    (y,) = evaluate("FC", x, np.ones((20, 9), np.float32), np.zeros(20, np.float32))
    assert np.isnan(y[6]).all() and (y[:6] == 9).all()


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "arguments"),
    [
        ((5, 17, 22, 19), (35, 17, 3, 3), {"pad": 1}),  # Winograd, with ragged patches and channels
        ((1, 96, 14, 15), (80, 96, 3, 3), {"pads": [0, 2, 2, 0]}),  # Winograd, with too few patches to share
        ((2, 35, 9, 61), (35, 1, 3, 3), {"group": 35, "pad": 1}),  # depthwise, over several strips
        ((2, 35, 8, 61), (35, 1, 3, 3), {"group": 35, "pads": [2, 0, 1, 2], "stride": 2}),
        ((2, 35, 8, 30), (35, 1, 3, 3), {"group": 35, "pads": [4, 0, 1, 1], "stride": 2}),
        ((1, 17, 3, 7), (17, 1, 7, 7), {"group": 17, "pad": 3}),
        ((2, 16, 9, 17), (16, 1, 2, 5), {"group": 16, "pads": [0, 2, 1, 1], "strides": [3, 2]}),
        ((70, 3, 40, 40), (9, 3, 5, 5), {}),  # the input's gradient is spread, a few images at a time
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_each_method_of_convolving(x_shape, w_shape, arguments, threads):
    ops.set_num_threads(threads)
    rng = np.random.default_rng(0)
    x, w, b = draw(rng, *x_shape), draw(rng, *w_shape), draw(rng, w_shape[0])
    call = Call(core.CreateOperator("Conv", ["x", "w", "b"], "y", **arguments))
    (y,) = call.apply(call.operator.reference, [x, w, b])
    np.testing.assert_allclose(evaluate("Conv", x, w, b, **arguments)[0], y, atol=1e-5 * np.abs(y).max())
    dy = draw(rng, *y.shape)
    to_w, _, to_x = evaluate("ConvGradient", x, w, dy, outputs=3, **arguments)
    dx, dw = draw(rng, *x_shape), draw(rng, *w_shape)
    for gradient, change, inputs in (to_w, dw, [x, dw]), (to_x, dx, [dx, w]):
        np.testing.assert_allclose(gradient, np.round(gradient), atol=1e-5 * np.abs(gradient).max())
        assert (np.round(gradient).astype(float) * change).sum() == (
            call.apply(call.operator.reference, inputs)[0] * dy
        ).sum()
