"""bfloat16 as an element type: conversions, moves, files and fills."""

import ml_dtypes
import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, eager, workspace
from netbrew.ops.kit import BFLOAT16, PLAIN
from netbrew.proto import caffe2_pb2, data_type_of
from netbrew.transforms._graph import fill_operators
from netbrew.transforms._verify.difference import difference

TABLE = np.linspace(-3, 3, 12).reshape(4, 3).astype(ml_dtypes.bfloat16)


def run(type, *arrays, **arguments):
    return ops.evaluate(core.CreateOperator(type, [f"x{i}" for i in range(len(arrays))], "y", **arguments), arrays)[0]


def assert_identical(got, want):
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_every_value_widens_exactly():
    every = np.arange(2**16, dtype=np.uint16)
    assert_identical(run("Cast", every.view(BFLOAT16)).view(np.uint32), every.astype(np.uint32) << 16)


def test_rounding_is_to_the_nearest_even_and_nan_stays():
    upper = np.arange(2**16, dtype=np.uint32) << 16
    wide = (upper[:, None] | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    got, is_nan = run("Cast", wide, to="bfloat16"), np.isnan(wide)
    assert_identical(got[~is_nan], wide[~is_nan].astype(BFLOAT16))
    assert np.isnan(got[is_nan].astype(np.float32)).all()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "bool"])
def test_casts_to_and_from_other_types(dtype):
    other = TABLE.astype(np.float32).astype(dtype)
    assert_identical(run("Cast", TABLE, to=data_type_of(dtype)), other)
    assert_identical(run("Cast", other, to="bfloat16"), other.astype(np.float32).astype(BFLOAT16))


def test_operators_that_move_data():
    assert_identical(run("Gather", TABLE, np.int32([3, 0])), TABLE[[3, 0]])
    assert_identical(run("Transpose", TABLE), TABLE.T)
    assert_identical(run("Concat", TABLE, TABLE, axis=1), np.hstack([TABLE, TABLE]))
    assert_identical(run("ConstantFill", shape=[2], value=0.3, dtype=core.DataType.BFLOAT16), np.full(2, 0.3, BFLOAT16))
    with pytest.raises(ops.NetError, match=r"(?s)bfloat16.*add a Cast"):
        run("Tanh", TABLE)


def test_a_gradient_passes_through_it():
    net = core.Net("rounded")
    gradients = net.AddGradientOperators([net.SumElements(net.Cast(net.Cast("x", to="bfloat16"), to="float"))])
    workspace.FeedBlob("x", np.float32([0.1, 2]))
    workspace.RunNetOnce(net)
    assert_identical(workspace.FetchBlob(gradients["x"]), np.float32([1, 1]))


def test_a_checkpoint_keeps_it(tmp_path):
    place = {"db": str(tmp_path / "saved"), "db_type": "minidb"}
    workspace.FeedBlob("table", TABLE)
    workspace.RunOperatorOnce(core.CreateOperator("Save", "table", [], chunk_size=5, **place))
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], "back", source_blob_names=["table"], **place))
    assert_identical(workspace.FetchBlob("back"), TABLE)


@pytest.mark.parametrize("portable", [True, False])
@pytest.mark.parametrize("dtype", [dtype for dtype in PLAIN if dtype.itemsize < 4 and dtype != np.bool_], ids=str)
def test_narrow_fills(dtype, portable):
    array = np.arange(-500, 500).reshape(10, 100).astype(dtype)
    net = caffe2_pb2.NetDef(op=fill_operators("w", array, portable=portable))
    workspace.RunNetOnce(net)
    assert_identical(workspace.FetchBlob("w"), array)
    if not portable or dtype == BFLOAT16 or dtype.itemsize == 1:
        assert net.ByteSize() < array.nbytes + 150
    if portable and dtype != BFLOAT16:
        assert "GivenTensorBytesFill" not in [op.type for op in net.op]


def test_the_verifier_compares_it_as_floats():
    assert difference(TABLE, (TABLE * 1.01).astype(BFLOAT16), 0.05) is None
    assert "differs" in difference(TABLE, -TABLE, 0.05)


def test_eager_tensors_convert_and_promote():
    narrow = eager.Tensor(TABLE.astype(np.float32)).astype(BFLOAT16)
    assert_identical(narrow.numpy(), TABLE)
    assert_identical((narrow + eager.Tensor(np.float32([0]))).numpy(), TABLE.astype(np.float32))


def test_it_counts_as_a_float():
    assert_identical(run("Sum", TABLE, TABLE), TABLE + TABLE)
    with pytest.raises(ops.NetError, match="NaN"):
        run("NanCheck", np.array([1, np.nan], BFLOAT16))
    x = eager.Tensor(np.float32([0.1, 2]), requires_grad=True)
    x.astype(BFLOAT16).astype(np.float32).sum().backward()
    assert_identical(x.grad.numpy(), np.float32([1, 1]))
