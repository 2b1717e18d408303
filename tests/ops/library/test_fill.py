"""The fills that aren't random: shapes, element types and exact values."""

import tracemalloc

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.ops._schema.call import Call
from netbrew.proto.tensors import DTYPES


def fill(type, *inputs, **arguments):
    op = core.CreateOperator(type, [f"in{index}" for index in range(len(inputs))], "out", **arguments)
    return ops.evaluate(op, inputs)[0]


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def test_the_three_sources_of_a_shape():
    X = np.array([4, 0, 2])
    assert fill("ConstantFill").shape == ()
    assert fill("ConstantFill", shape=[2, 3]).shape == (2, 3)
    assert fill("ConstantFill", X, extra_shape=[5]).shape == (3, 5)
    assert fill("ConstantFill", X, input_as_shape=1, extra_shape=[5]).shape == (4, 0, 2, 5)


@pytest.mark.parametrize("code", DTYPES)
@pytest.mark.parametrize("type", ["ConstantFill", "GivenTensorFill"])
def test_every_element_type(type, code):
    value = b"ale" if DTYPES[code].kind == "O" else 1
    arguments = {"value": value} if type == "ConstantFill" else {"values": [value] * 70}
    assert_equal(fill(type, shape=[70], dtype=code, **arguments), np.full(70, value, DTYPES[code]))


@pytest.mark.parametrize(
    ("value", "expected"), [(2**62 + 1, np.int64), (True, np.int64), (-0.5, np.float32), (np.nan, np.float32)]
)
def test_the_value_decides_the_type_if_nothing_else_does(value, expected):
    assert_equal(fill("ConstantFill", shape=[100], value=value), np.full(100, value, expected))


@pytest.mark.parametrize(
    ("given", "expected"),
    [("float64", "float64"), ("float16", "float16"), ("float32", "float32"), ("int64", "float32")],
)
def test_dtype_from_input(given, expected):
    assert_equal(fill("ConstantFill", np.zeros(3, given), value=1.5, dtype_from_input=1), np.full(3, 1.5, expected))


def test_ints_serve_as_floats_and_large_ints_stay_exact():
    assert_equal(fill("GivenTensorFill", shape=[2], values=[1, 2]), np.array([1, 2], np.float32))
    assert fill("GivenTensorFill", shape=[1], values=[2**62 + 1], dtype=core.DataType.INT64).item() == 2**62 + 1


def test_weights_are_read_without_a_python_list():
    weights = np.random.default_rng(0).random((500, 1000), np.float32)
    op = core.CreateOperator("GivenTensorFill", [], "w", shape=weights.shape, values=weights)
    assert_equal(ops.evaluate(op, [])[0], weights)
    tracemalloc.start()
    try:
        ops.evaluate(op, [])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * weights.nbytes  # a list would take eight times as much


def test_small_integer_fills_carry_their_value():
    def inferred(type, **arguments):
        return Call(core.CreateOperator(type, [], "out", **arguments)).infer([])[0].value

    assert inferred("GivenTensorInt64Fill", shape=[2], values=[3, -1]).tolist() == [3, -1]
    assert inferred("ConstantFill", shape=[2], value=4).tolist() == [4, 4]
    assert inferred("ConstantFill", shape=[10**9], value=4) is None


def test_a_tall_diagonal_starts_again():
    assert fill("DiagonalFill", shape=[5, 2], value=1).tolist() == [[1, 0], [0, 1], [0, 0], [1, 0], [0, 1]]


def test_integer_ranges_are_pythons():
    for limits in np.random.default_rng(0).integers(-40, 40, (50, 3), np.int32):
        if limits[2]:
            assert_equal(fill("Range", *limits), np.array(range(*limits), np.int32))


def test_a_float_range_counts_in_its_own_precision():
    assert len(fill("Range", *np.array([0, 0.3, 0.1], np.float32))) == 3


@pytest.mark.parametrize(
    ("type", "inputs", "arguments", "says"),
    [
        ("ConstantFill", [np.zeros(2)], {"shape": [2]}, "not from both"),
        ("ConstantFill", [], {"extra_shape": [2]}, "extra_shape needs an input"),
        ("ConstantFill", [np.zeros(2)], {"input_as_shape": 1}, "int32 or int64"),
        ("ConstantFill", [], {"dtype": 99}, "dtype=99"),
        ("ConstantFill", [], {"dtype": 2, "value": 1.5}, "doesn't fit int32"),
        ("ConstantFill", [], {"dtype": 4, "value": 1}, "must be text"),
        ("ConstantFill", [], {"shape": [2**40, 2**10]}, "GiB"),
        ("ConstantFill", [], {"shape": [2**40, 2**10], "value": "ale"}, "GiB"),
        ("ConstantFill", [np.zeros(2), np.zeros(1)], {"dtype": 1}, "dtype asks for float32"),
        ("GivenTensorIntFill", [], {"values": [2**31]}, "doesn't fit int32"),
        ("GivenTensorFill", [], {"shape": [1]}, "values is required"),
        ("Range", [np.array(np.inf)], {}, "can't count"),
        ("Range", [np.array(1e300)], {}, "possible shape"),
    ],
)
def test_refusals(type, inputs, arguments, says):
    with pytest.raises(ops.NetError, match=says):
        fill(type, *inputs, **arguments)
