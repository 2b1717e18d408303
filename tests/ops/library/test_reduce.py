"""Reductions and row-wise operators at the sizes and values that their samples don't reach."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops._cpu.reduction import COLUMN_CHUNK, GROUP, ROW_CHUNK, STRIP

SIZES = [1, 2, 3, GROUP + 1, 16, 67, COLUMN_CHUNK + 1, STRIP + 5, ROW_CHUNK + 3]
shapes = st.lists(st.sampled_from(SIZES), min_size=1, max_size=5).map(
    lambda sizes: tuple(size for axis, size in enumerate(sizes) if math.prod(sizes[: axis + 1]) < 300_000)
)


def call(type, *arrays, outputs=1, **arguments):
    names = [f"in{index}" for index in range(len(arrays))], [f"out{index}" for index in range(outputs)]
    results = ops.evaluate(core.CreateOperator(type, *names, **arguments), arrays)
    return results if outputs > 1 else results[0]


def floats(values):
    return np.array(values, np.float32)


def whole_numbers(shape, seed=0):
    """Their sums are exact in any order, and they tie often."""
    return np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)


@settings(max_examples=60)
@given(shapes, st.data())
def test_any_axes_of_any_shape(eager_threads, shape, data):
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    X = whole_numbers(shape)
    top = X.max(axes, keepdims=True)
    dY = whole_numbers(top.shape, seed=1)
    np.testing.assert_array_equal(call("ReduceSum", X, axes=axes), X.sum(axes, keepdims=True))
    np.testing.assert_array_equal(call("ReduceL1", X, axes=axes), abs(X).sum(axes, keepdims=True))
    np.testing.assert_array_equal(call("ReduceMax", X, axes=axes), top)
    shares = (top == X) / (top == X).sum(axes, keepdims=True)
    np.testing.assert_allclose(call("ReduceMaxGradient", dY, X, top, axes=axes), shares * dY, rtol=1e-6)


@settings(max_examples=40)
@given(shapes, st.data())
def test_ties_rank_in_their_order(eager_threads, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    k = data.draw(st.integers(1, shape[axis]))
    X = whole_numbers(shape)
    values, indices, flat = call("TopK", X, k=k, axis=axis, outputs=3)
    np.testing.assert_array_equal(indices, np.argsort(-X, axis, kind="stable").take(range(k), axis))
    np.testing.assert_array_equal(values, np.take_along_axis(X, indices, axis))
    np.testing.assert_array_equal(X.ravel()[flat], values.ravel())
    np.testing.assert_array_equal(call("ArgMax", X, axis=axis, keepdims=0), X.argmax(axis))
    np.testing.assert_array_equal(call("ArgMin", X, axis=axis, keepdims=0), X.argmin(axis))


@pytest.mark.parametrize("shape", [(2_000_000, 1), (1_000_000, 2)])
def test_long_sums_stay_accurate(shape):
    X = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(call("ReduceFrontSum", X), shape[0] / 10, rtol=2e-6)
    np.testing.assert_allclose(call("DotProduct", X.reshape(1, -1), X.reshape(1, -1)), X.size / 100, rtol=2e-6)


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_sums_have_the_same_bits_on_any_number_of_threads(axes):
    X = np.random.default_rng(0).normal(size=(300, 5000)).astype(np.float32)
    ops.set_num_threads(1)
    alone = call("ReduceSum", X, axes=axes)
    ops.set_num_threads(3)
    np.testing.assert_array_equal(call("ReduceSum", X, axes=axes), alone)


@pytest.mark.parametrize(("type", "reference"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_keep_nan_and_infinity(type, reference, axis):
    X = whole_numbers((75, 75))
    X[range(70), range(70)] = np.nan
    X[72], X[:, 73] = -np.inf, np.inf
    np.testing.assert_array_equal(call(type, X, axes=[axis], keepdims=0), reference(X, axis))


def test_nan_in_rankings():
    X = floats([1, np.nan, 3, np.nan, 2])
    assert call("TopK", X, k=3, outputs=2)[1].tolist() == [1, 3, 2]
    assert call("ArgMax", X).tolist() == [2]
    assert call("ArgMax", X[1:]).tolist() == [0]


def test_reductions_of_nothing():
    X = np.zeros((0, 2), np.float32)
    assert call("ReduceMean", X, axes=[0]).tolist() == [[0, 0]]
    assert call("ReduceMax", X).item() == np.finfo(np.float32).min
    assert call("ReduceMin", X.astype(np.int64)).item() == np.iinfo(np.int64).max
    assert call("DotProduct", X.T, X.T).tolist() == [0, 0]


@pytest.mark.parametrize(("name", "expected"), [("Sum", [0, 6]), ("Mean", [0, 3]), ("Max", [-np.inf, 4])])
def test_nothing_past_a_length_counts(name, expected):
    X, lengths = floats([[np.nan, 2], [9, 4], [9, np.inf]]), np.array([0, 2], np.int32)
    assert call(f"ReduceFront{name}", X, lengths).tolist() == expected
    assert call(f"ReduceBack{name}", X.T, lengths).tolist() == expected


def test_integer_means_are_exact_and_round_towards_zero():
    X = np.array([[-3, 3, 2**60 + 1], [-4, 4, 2**60 + 1]])
    assert call("ReduceFrontMean", X).tolist() == [-3, 3, 2**60 + 1]


def test_norms_have_no_gradient_at_zero():
    X, dY = floats([[0, 0], [3, -4]]), floats([[1], [1]])
    np.testing.assert_allclose(call("ReduceL2Gradient", dY, X, floats([[0], [5]]), axes=[1]), [[0, 0], [0.6, -0.8]])
    assert call("ReduceL1Gradient", dY, X, floats([[0], [7]]), axes=[1]).tolist() == [[0, 0], [1, -1]]


def test_cosine_of_a_zero_row_and_of_huge_rows():
    X = floats([[0, 0], [3e15, 4e15]])
    np.testing.assert_allclose(call("CosineSimilarity", X, X), [0, 1])


def test_reduce_sum_infers_its_shape():
    net = core.Net("sum")
    net.ReduceSum("x", "y", axes=[0, 2], keepdims=0)
    shapes, _ = workspace.InferShapesAndTypes([net], {"x": [2, 3, 4]})
    assert list(shapes["y"]) == [3]


@pytest.mark.parametrize(
    ("type", "inputs", "error", "says"),
    [
        ("TopKGradient", [floats([1]), np.array([3]), floats([1, 2, 3])], ops.DataError, "holds 3"),
        ("TopKGradient", [floats([[1], [1]]), np.array([[0], [0]]), floats([[1, 2]])], ops.ShapeError, "to match"),
        ("ReduceBackSumGradient", [floats([1]), floats([[1, 2]]), np.array([-1])], ops.DataError, "holds -1"),
        ("ReduceSumGradient", [floats([1, 2]), floats([1, 2]), floats([3])], ops.ShapeError, "must have shape"),
        ("SumElementsGradient", [floats([1, 2]), floats([])], ops.ShapeError, "1 element"),
    ],
)
def test_gradient_operators_check_what_they_are_fed(type, inputs, error, says):
    with pytest.raises(error, match=says):
        call(type, *inputs)
