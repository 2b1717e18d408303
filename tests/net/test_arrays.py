"""Arrays as people have them, through each door by which an array comes in."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import _cli, core, eager, workspace
from netbrew.proto import caffe2_pb2, make_argument, numpy_to_tensor, save_net, tensor_to_numpy
from netbrew.proto.blobs import blob_to_records, records_to_blobs

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
DOUBLE = caffe2_pb2.OperatorDef(type="Scale", input=["x"], output=["y"], arg=[make_argument("scale", 2.0)])
NET = caffe2_pb2.NetDef(name="double", op=[DOUBLE])
MASKED = np.ma.array(X, mask=X > 1)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


FORMS = {
    "float64": X.astype(np.float64),
    "Fortran-ordered": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], (2, 3)),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
    "big-endian": X.astype(">f4"),
    "big-endian float64, transposed": X.astype(">f8").T,
    "unaligned": unaligned(X),
    "with an empty mask": np.ma.array(X),
    "matrix": X.view(np.matrix),
    "no axes": np.array(3, np.float32),
    "NumPy scalar": np.float32(3),
    "float": 3.0,
    "list": X[0].tolist(),
    "tuple": tuple(X[0].tolist()),
    "memoryview": memoryview(X),
}


def fed(value):
    workspace.FeedBlob("x", np.ones(np.shape(value), np.float32))  # a blob of the same form takes a shorter way
    workspace.FeedBlob("x", value)
    workspace.RunOperatorOnce(DOUBLE)
    return workspace.FetchBlob("y")


def filled(value):
    workspace.RunOperatorOnce(core.CreateOperator("GivenTensorFill", [], "x", shape=np.shape(value), values=value))
    return 2 * workspace.FetchBlob("x")


def constant(value):
    blob = (net := core.Net("constant")).Const(value)
    workspace.RunNetOnce(net)
    return 2 * workspace.FetchBlob(blob)


DOORS = {
    "FeedBlob": fed,
    "Predictor": lambda value: workspace.Predictor(b"", NET).run([value])[0],
    "evaluate": lambda value: ops.evaluate(DOUBLE, [value])[0],
    "GivenTensorFill": filled,
    "Const": constant,
    "TensorProto": lambda value: 2 * tensor_to_numpy(numpy_to_tensor(value)),
}
each_form = pytest.mark.parametrize("form", FORMS)


@each_form
def test_the_result_is_right(form):
    doors = DOORS | {"eager": lambda value: eager.ops.Scale(eager.Tensor(value), scale=2.0).numpy()}
    expected = 2 * np.asarray(FORMS[form])
    for name, door in doors.items():
        result = door(FORMS[form])
        assert np.shape(result) == expected.shape and np.array_equal(result, expected), name


@each_form
def test_a_npy_file(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    save_net(NET, "net.pb")
    np.save("x.npy", np.asarray(FORMS[form]))
    assert _cli.main(["run", "net.pb", "--input", "x=x.npy", "-o", "out.npz"]) == 0
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], np.float32(2) * np.asarray(FORMS[form], np.float32), strict=True)


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("value", [MASKED, list(MASKED)], ids=["array", "list"])
def test_masked_values_are_refused_with_the_fix(door, value):
    with pytest.raises((ValueError, TypeError, ops.NetError), match=r"\.filled\(0\)|np\.array\("):
        DOORS[door](value)


def test_a_matrix_of_integers_is_stored_flat():
    matrix = np.arange(6).reshape(2, 3).view(np.matrix)
    assert make_argument("values", matrix).ints == list(range(6))
    assert np.array_equal(records_to_blobs(blob_to_records("m", matrix, chunk_size=4), "db")["m"], matrix)


@pytest.mark.parametrize(
    ("value", "says"),
    [
        ([[1.0], [1.0, 2.0]], '"x" can\'t be this list'),
        (X.astype(object), '"x" can\'t be this ndarray'),
        (X.astype(np.float16), r"astype\(np.float32\)"),
        (X.view([("a", "f4")]), "is void32"),
    ],
)
def test_evaluate_names_the_input_that_it_refuses(value, says):
    with pytest.raises(ops.ShapeError, match=says):
        ops.evaluate(DOUBLE, [value])


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="it came with NumPy 2")
def test_strings_of_variable_width():
    workspace.FeedBlob("words", np.array(["ale", "bière"], "T"))
    assert workspace.FetchBlob("words").tolist() == [b"ale", "bière".encode()]


def test_an_eager_tensor_refuses_masked_values():
    with pytest.raises((ValueError, TypeError), match=r"\.filled\(0\)"):
        eager.Tensor(MASKED)
