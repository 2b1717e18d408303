"""Sums of many equal elements, in which float32's rounding errors all go the same way."""

import numpy as np
import pytest
from calls import apply, assert_close

N = 2**22
TENTH = np.float32(0.1)


def tenths(*shape):
    return np.full(shape or N, TENTH)


def zeros(*shape):
    return np.zeros(shape or N, np.int32)


def ones(*shape):
    return np.ones(shape, np.float32)


ALL = np.int32([N])
SUMS = {
    "CumSum": lambda: apply("CumSum", tenths())[-1],
    "CumSum down columns": lambda: apply("CumSum", tenths(N, 2), axis=0, reverse=1)[0],
    "UnsortedSegmentSum": lambda: apply("UnsortedSegmentSum", tenths(), zeros()),
    "UnsortedSegmentMean": lambda: apply("UnsortedSegmentMean", tenths(), zeros()) * N,
    "SortedSegmentSum": lambda: apply("SortedSegmentSum", tenths(), zeros()),
    "SparseToDense": lambda: apply("SparseToDense", zeros(), tenths()),
    "ScatterWeightedSum": lambda: apply("ScatterWeightedSum", 0 * ones(1), ones(1), zeros(), tenths(), ones(1)),
    "BatchGatherGradient": lambda: apply("BatchGatherGradient", ones(1, 1), zeros(), tenths(1, N)),
    "LengthsSum": lambda: apply("LengthsSum", tenths(), ALL),
    "SparseLengthsMean": lambda: apply("SparseLengthsMean", tenths(1, 35), zeros(), ALL) * N,
    "SparseLengthsWeightedSum": lambda: apply("SparseLengthsWeightedSum", ones(1), tenths(), zeros(), ALL),
    "SparseLengthsSumFused8BitRowwise": lambda: apply(
        "SparseLengthsSumFused8BitRowwise", apply("FloatToFused8BitRowwiseQuantized", tenths(1, 3)), zeros(), ALL
    ),
    "the weights of a weighted sum": lambda: apply(
        "LengthsWeightedSumWithMainInputGradient", ones(1), ones(1, N), np.int32([1]), tenths(1, N), outputs=2
    )[1],
    "CrossEntropy": lambda: apply("CrossEntropy", np.exp(-ones(1, N)), tenths(1, N)),
    "MatMul": lambda: apply("MatMul", tenths(1, N), ones(N, 1)),
    "FC": lambda: apply("FC", tenths(1, N), ones(2, N), 1e5 * ones(2)) - 1e5,
    "FCGradient": lambda: apply("FCGradient", ones(N, 1), ones(1, 1), tenths(N, 1), outputs=2)[0],
    "ResizeNearestGradient": lambda: apply(
        "ResizeNearestGradient", tenths(1, 1, 2048, 2048), ones(1, 1, 1, 1), height_scale=2048, width_scale=2048
    ),
    "UpsampleBilinearGradient": lambda: apply(
        "UpsampleBilinearGradient", tenths(1, 1, 2048, 2048), ones(1, 1, 1, 1), height_scale=2048, width_scale=2048
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_keeps_its_digits(name):
    np.testing.assert_allclose(SUMS[name](), N * float(TENTH), rtol=3e-5)


@pytest.mark.parametrize("rows", [1, 7, 300, 70_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_rows_that_come_up_often_among_rows_that_do_not(eager_threads, rows, dtype):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.concatenate([rng.integers(rows, size=3000), rng.integers(rows, size=9).repeat(700)]))
    values, sums = rng.integers(-9, 9, (len(ids), 35)).astype(dtype), np.zeros((rows, 35), dtype)
    np.add.at(sums, ids, values)
    np.testing.assert_array_equal(apply("SparseToDense", ids, values, output_first_dim=rows), sums)


def test_a_convolution_with_a_long_k_gets_its_epilogue_once():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((2, 2, 300_001), (6, 1, 300_000)))
    b = np.float32([1, 2, 3, 4, 5, 6])
    windows = np.stack([x[..., :-1], x[..., 1:]], -1).repeat(3, axis=1)
    wanted = np.maximum(np.einsum("nukp,uk->nup", windows, w[:, 0]) + b[:, None], 0)
    assert_close(apply("ConvRelu", x, w, b, group=2), wanted)
