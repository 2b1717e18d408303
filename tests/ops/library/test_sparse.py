"""Lookups and scatters at sizes that cross vectors and threads, and the form of their gradients."""

import numpy as np
import pytest
from calls import apply, holding, make

from netbrew import ops
from netbrew.proto import caffe2_pb2
from netbrew.transforms.autodiff import GradientSlice, add_gradients


@pytest.mark.parametrize("width", [1, 15, 16, 17, 32, 33, 100])
def test_lookups_and_their_transposes_are_matrix_products(width, eager_threads):
    ops.set_num_threads(3)
    rng = np.random.default_rng(width)
    lengths = rng.integers(0, 30, 11).astype(np.int32)
    indices, segments = rng.integers(0, 40, lengths.sum()), np.repeat(np.arange(11), lengths)
    table, weights, dy = (rng.standard_normal(shape, np.float32) for shape in ((40, width), len(indices), (11, width)))
    matrix = np.zeros((11, 40))
    np.add.at(matrix, (segments, indices), weights)

    pooled = apply("SparseLengthsWeightedSum", table, weights, indices, lengths)
    np.testing.assert_allclose(pooled, matrix @ table, atol=1e-4)
    rows = apply("Gather", table, indices) * weights[:, None]
    np.testing.assert_allclose(apply("UnsortedSegmentSum", rows, segments, num_segments=11), pooled, atol=1e-4)
    slices = apply("SparseLengthsIndicesInGradientWeightedSumGradient", weights, dy, lengths, indices)
    updated = apply("ScatterWeightedSum", table, np.float32(1), indices, slices, np.float32(-0.5))
    np.testing.assert_allclose(updated, table - 0.5 * matrix.T @ dy, atol=1e-4)


def test_a_long_segment_stays_accurate():
    count = 1_000_000
    mean = apply("LengthsMean", np.full(count, 0.1, np.float32), np.int32([count]))
    assert mean == pytest.approx(0.1, rel=1e-4)


def test_the_largest_of_a_segment_keeps_nan_wherever_it_stands():
    found = apply("LengthsMax", np.float32([np.nan, 1, 1, np.nan, -np.inf]), np.int32([2, 2, 1, 0]))
    np.testing.assert_array_equal(found, [np.nan, np.nan, -np.inf, 0])


def test_a_repeated_row_is_scaled_each_time_before_anything_is_added():
    inputs = np.float32([1, 1, 1]), np.float32(2), np.int32([0, 0, 1]), np.float32([1, 10, 100]), np.float32(1)
    assert apply("ScatterWeightedSum", *inputs).tolist() == [15, 102, 1]


@pytest.mark.parametrize("bad", [-1, 4, 2**32, -(2**63)])
@pytest.mark.parametrize(
    "op",
    [make("ScatterAssign", "table ids rows", "table"), make("ScatterWeightedSum", "table w ids rows w", "table")],
    ids=lambda op: op.type,
)
def test_a_bad_index_leaves_the_table_as_it_was(op, bad):
    table = np.ones((4, 2), np.float32)
    workspace = holding(table=table, ids=np.array([0, bad]), rows=table[:2] * 5, w=np.float32([2]))
    with pytest.raises(ops.DataError, match=f'"ids".* holds {bad} at position 1'):
        workspace.run(op)
    np.testing.assert_array_equal(workspace.fetch_blob("table"), table)


@pytest.mark.parametrize(
    ("type", "inputs"),
    [
        ("SparseLengthsIndicesInGradientSumGradient", (np.ones((1, 2)), np.int32([3]), np.int32([0, 0]))),
        ("LengthsWeightedSumGradient", (np.ones(2), np.ones((2, 2)), np.int32([3, -1]))),
        ("LengthsWeightedSumWithMainInputGradient", (np.ones(2), np.ones((1, 3)), np.int32([2]), np.ones((2, 2)))),
        ("LengthsMaxWithMainInputAndForwardOutputGradient", (np.ones(1), np.ones(1), np.int32([3]), np.ones(2))),
        ("UnsortedSegmentMeanGradient", (np.ones((2, 2)), np.int32([2]))),
        ("BatchGatherGradient", (np.ones((2, 2)), np.int32([2]), np.ones((2, 1)))),
        ("BatchGatherGradient", (np.ones((2, 2)), np.int32([1]), np.ones((2, 2)))),
        ("BooleanMaskGradient", (np.array([True, True]), np.ones(1))),
        ("LengthsToSegmentIds", (np.array([2**62] * 4),)),
    ],
)
def test_inputs_that_disagree_are_refused(type, inputs):
    outputs = 2 if "WeightedSumWithMainInput" in type else 1
    with pytest.raises((ops.DataError, ops.ShapeError)):
        apply(type, *inputs, outputs=outputs)


@pytest.mark.parametrize(
    "op",
    [
        make("Gather", "table ids"),
        make("SparseLengthsSum", "table ids lengths"),
        make("SparseLengthsMean", "table ids lengths"),
        make("SparseLengthsWeightedSum", "table weights ids lengths"),
    ],
    ids=lambda op: op.type,
)
def test_lookups_give_sparse_gradients(op):
    gradient = add_gradients(caffe2_pb2.NetDef(op=[op]), {"y": "dy"})["table"]
    assert isinstance(gradient, GradientSlice)
    assert gradient.indices == "ids"


def test_rows_gathered_from_the_end_can_be_updated():
    net = caffe2_pb2.NetDef(op=[make("Gather", "table ids", wrap_indices=1)])
    indices, values = add_gradients(net, {"y": "dy"})["table"]
    net.op.append(make("ScatterWeightedSum", f"table one {indices} {values} one", "table"))
    one, dy = np.ones(1, np.float32), np.float32([1, 10, 100])
    workspace = holding(table=np.zeros(3, np.float32), ids=np.int32([-1, 2, -3]), dy=dy, one=one)
    workspace.run(net)
    assert workspace.fetch_blob("table").tolist() == [100, 0, 11]


def test_sparse_and_dense_gradients_of_one_blob_add_up():
    net = caffe2_pb2.NetDef(op=[make("Gather", "table ids", "a"), make("LengthsSum", "table lengths", "b")])
    gradient = add_gradients(net, {"a": "da", "b": "db"})["table"]
    workspace = holding(
        table=np.zeros(3, np.float32),
        ids=np.int32([[2, 2]]),
        lengths=np.int32([3]),
        da=np.float32([[1, 10]]),
        db=np.float32([100]),
    )
    workspace.run(net)
    assert workspace.fetch_blob(gradient).tolist() == [100, 100, 111]


def test_log_sum_exp_of_extremes():
    data, ids = np.float32([1000, 1000, -np.inf, -np.inf, -np.inf, 2, np.inf, 1]), np.repeat(np.arange(4), 2)
    wanted = [1000 + np.log(2), -np.inf, 2, np.inf]
    np.testing.assert_allclose(apply("SortedSegmentRangeLogSumExp", data, ids), wanted, rtol=1e-6)


def test_a_range_gradient_may_have_an_axis_for_time():
    data, ids = np.log(np.float32([[1, 2], [3, 2]])), np.zeros(2, np.int32)
    Y, dY = np.log(np.float32([[[4, 4]]])), np.float32([[[4, 8]]])
    np.testing.assert_allclose(apply("SortedSegmentRangeLogSumExpGradient", data, Y, dY, ids), [[1, 4], [3, 4]], 1e-5)


def test_an_inner_operator_blames_the_users_blobs():
    op = make("SparseUnsortedSegmentSum", "table words bags")
    with pytest.raises(ops.NetError, match=r'SparseUnsortedSegmentSum.*"words" .* holds 5 .* "table"'):
        ops.evaluate(op, [np.ones((2, 3), np.float32), np.int32([5]), np.int32([0])])


def test_removing_rows_of_an_empty_tensor_does_not_list_them():
    y = apply("RemoveDataBlocks", np.empty((2**40, 0), np.float32), np.array([3, 0, 3]))
    assert y.shape == (2**40 - 2, 0)
