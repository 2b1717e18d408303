import numpy as np
import pytest

from netbrew.proto import argument_floats, argument_value, make_argument
from netbrew.proto.caffe2_pb2 import Argument, NetDef, TensorProto

NET, TENSOR = NetDef(name="body"), TensorProto(dims=[1])


@pytest.mark.parametrize(
    ("value", "field", "stored"),
    [
        (0.0, "f", 0.0),
        (np.float16(1.5), "f", 1.5),
        (0, "i", 0),
        (True, "i", 1),
        (np.bool_(True), "i", 1),
        (np.int64(-(2**63)), "i", -(2**63)),
        ("é", "s", b"\xc3\xa9"),
        (np.bytes_(b"\xff"), "s", b"\xff"),
        (NET, "n", NET),
        (NetDef(), "n", NetDef()),
        (TENSOR, "s", b"\x08\x01"),
        ([1, 2.5], "floats", [1.0, 2.5]),
        ((True, np.int8(2)), "ints", [1, 2]),
        (range(2), "ints", [0, 1]),
        ((n / 2 for n in range(2)), "floats", [0.0, 0.5]),
        (["a", b"b"], "strings", [b"a", b"b"]),
        ([NET, NET], "nets", [NET, NET]),
        ([TENSOR], "strings", [b"\x08\x01"]),
        (np.array(1.5), "floats", [1.5]),
        (np.array([1e300]), "floats", [np.inf]),
        (np.array([[1, 2], [3, 4]], ">f4").T, "floats", [1.0, 3.0, 2.0, 4.0]),
        (np.array([[True], [False]]), "ints", [1, 0]),
        (np.array(["a"]), "strings", [b"a"]),
    ],
)
def test_values_go_to_their_field_and_come_back(value, field, stored):
    argument = make_argument("a", value)
    assert argument.SerializeToString() == Argument(name="a", **{field: stored}).SerializeToString()
    assert argument_value(argument) == stored
    assert type(argument_value(argument)) is type(stored)


@pytest.mark.parametrize("value", [[], np.zeros((0, 3), np.float32)])
def test_an_empty_list_sets_nothing(value):
    argument = make_argument("a", value)
    assert argument == Argument(name="a")
    assert argument_value(argument) is None
    assert argument_floats(argument).shape == (0,)


def test_tensor_fields_are_read():
    assert argument_value(Argument(t=TENSOR)) == TENSOR
    assert argument_value(Argument(tensors=[TENSOR])) == [TENSOR]


@pytest.mark.parametrize("value", [None, {"a": 1}, 1j, [1, "a"], [[1]], [None], np.array([1j]), 2**63, [2**63]])
def test_other_values_are_refused_by_name(value):
    with pytest.raises((TypeError, ValueError), match='Argument "alpha"'):
        make_argument("alpha", value)


@pytest.mark.parametrize("size", [1, 31, 32, 5000])
def test_floats_come_back_as_an_array_of_their_own(size):
    values = np.random.default_rng(size).standard_normal(size, np.float32)
    argument = make_argument("values", values)
    argument_floats(argument)[:] = 0
    np.testing.assert_array_equal(argument_floats(argument), values, strict=True)


def test_ints_serve_as_floats_and_strings_do_not():
    np.testing.assert_array_equal(argument_floats(make_argument("v", [1, 2])), np.float32([1, 2]), strict=True)
    with pytest.raises(ValueError, match='"v" must be a list of numbers'):
        argument_floats(make_argument("v", ["1"]))
