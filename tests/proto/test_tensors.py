import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from netbrew.proto import DTYPES, FormatError, data_type_of, numpy_to_tensor, tensor_to_numpy
from netbrew.proto.caffe2_pb2 import TensorProto as T

NUMERIC = sorted({dtype.name for dtype in DTYPES.values()} - {"object"})


@pytest.mark.parametrize("dtype", NUMERIC)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_round_trip_in_any_layout_and_byte_order(dtype, data):
    drawn = "uint16" if dtype == "bfloat16" else dtype  # which Hypothesis doesn't know
    array = data.draw(arrays.arrays(drawn, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))).astype(dtype)
    swapped = array.astype(array.dtype.newbyteorder(), order="F")
    assert numpy_to_tensor(swapped).SerializeToString() == numpy_to_tensor(array).SerializeToString()
    result = tensor_to_numpy(numpy_to_tensor(swapped))
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable and result.flags.c_contiguous


@pytest.mark.parametrize(
    ("array", "fields"),
    [
        (np.float32([1, -2]), {"data_type": T.FLOAT, "float_data": [1, -2]}),
        (np.float64([1, -2]), {"data_type": T.DOUBLE, "double_data": [1, -2]}),
        (np.float16([1, -2]), {"data_type": T.FLOAT16, "int32_data": [0x3C00, 0xC000]}),
        (np.int64([1, -2]), {"data_type": T.INT64, "int64_data": [1, -2]}),
        (np.int8([1, -2]), {"data_type": T.INT8, "int32_data": [1, -2]}),
        (np.uint8([1, 254]), {"data_type": T.UINT8, "int32_data": [1, 254]}),
        (np.array([True, False]), {"data_type": T.BOOL, "int32_data": [1, 0]}),
        (np.array(["é", b"\0"], object), {"data_type": T.STRING, "string_data": [b"\xc3\xa9", b"\0"]}),
        (np.array(["a", ""]), {"data_type": T.STRING, "string_data": [b"a", b""]}),
    ],
)
def test_each_type_is_stored_where_caffe2_stores_it(array, fields):
    assert numpy_to_tensor(array, "t").SerializeToString() == T(dims=[2], name="t", **fields).SerializeToString()


@pytest.mark.parametrize(
    ("fields", "array"),
    [
        ({"data_type": T.BYTE, "byte_data": b"\x01\xfe"}, np.uint8([1, 254])),
        ({"data_type": T.INT16, "byte_data": b"\x01\x00\xfe\xff"}, np.int16([1, -2])),
        ({"data_type": T.FLOAT16, "byte_data": b"\x00\x3c\x00\xc0"}, np.float16([1, -2])),
        ({"data_type": T.BOOL, "byte_data": b"\x02\x00"}, np.array([True, False])),
        ({"raw_data": b"\0\0\x80\x3f\0\0\0\xc0"}, np.float32([1, -2])),
        ({"data_format": T.FMT_BFLOAT16, "raw_data": b"\x80\x3f\0\xc0"}, np.float32([1, -2])),
        ({"float_data": [1, -2], "segment": {"begin": 0, "end": 2}}, np.float32([1, -2])),
        ({"data_type": T.STRING, "string_data": [b"a\0", b""]}, np.array([b"a\0", b""], object)),
    ],
)
def test_every_storage_form_is_read(fields, array):
    result = tensor_to_numpy(T(dims=[2], **fields))
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


def test_long_integer_tensors_cross_blocks():
    array = np.arange(150_000, dtype=np.int32)
    np.testing.assert_array_equal(tensor_to_numpy(numpy_to_tensor(array)), array)


def test_an_empty_tensor_needs_no_type():
    assert tensor_to_numpy(T(dims=[0, 2], data_type=T.UNDEFINED)).shape == (0, 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2**40, 2**40], "float_data": [1]}, "found 1"),
        ({"dims": [1], "int32_data": [1]}, "found 0"),
        ({"dims": [-1, -1], "float_data": [1]}, "negative"),
        ({"dims": [0, 2**62, 2**62]}, "can't hold"),
        ({"dims": [2**50], "float_data": [1], "segment": {"begin": 0, "end": 1}}, "missing"),
        ({"dims": [1], "float_data": [1], "segment": {"begin": 1, "end": 2}}, "outside"),
        ({"dims": [1], "data_type": T.UINT8, "int32_data": [300]}, "300 doesn't fit"),
        ({"dims": [1], "raw_data": b"abc"}, "whole number"),
        ({"dims": [1], "data_format": 7}, "data_format 7"),
        ({"dims": [1], "data_type": T.REBATCHING_BUFFER}, "REBATCHING_BUFFER"),
    ],
)
def test_inconsistent_tensors_are_refused(fields, cause):
    with pytest.raises(FormatError, match=f'"w".*{cause}'):
        tensor_to_numpy(T(name="w", **fields))


def test_types_that_caffe2_lacks_are_refused():
    with pytest.raises(TypeError, match="uint32"):
        data_type_of(np.uint32)
    with pytest.raises(TypeError, match="NoneType"):
        numpy_to_tensor(np.array([None]))


def test_an_element_type_that_the_schema_lacks_is_not_read_as_float():
    with pytest.raises(FormatError, match="element type 99"):
        tensor_to_numpy(T.FromString(T(dims=[1], raw_data=bytes(4)).SerializeToString() + b"\x10c"))
