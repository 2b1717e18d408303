"""Quantized types, and how quantized tensors are stored."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netbrew.proto import FormatError, dequantize, numpy_to_tensor, quantization_of, quantize, quantized_type
from netbrew.proto.blobs import blob_to_records, records_to_blobs
from netbrew.proto.caffe2_pb2 import BlobProto, TensorProto

BYTES = np.arange(250, 256, dtype=np.uint8).reshape(2, 3).view(quantized_type(0.1, 3))
BIAS = np.int32([-5, 70000]).view(quantized_type(0.01, 0, np.int32))


@given(st.floats(0, width=32, exclude_min=True, allow_infinity=False), st.integers(0, 255))
def test_a_type_gives_back_its_scale_and_zero_point(scale, zero_point):
    assert quantization_of(quantized_type(scale, zero_point)) == (scale, zero_point, np.uint8)


def test_types_are_equal_if_their_float32_scales_are():
    assert quantized_type(0.1, 3) == quantized_type(np.float32(0.1), np.uint8(3))
    others = quantized_type(np.nextafter(*np.float32([0.1, 1])), 3), quantized_type(0.1, 4), np.dtype(np.uint8)
    assert len({quantized_type(0.1, 3), quantized_type(0.1, 3, np.int32), *others}) == 5


@pytest.mark.parametrize(
    "dtype",
    ["u1", "V1", [("x", "u1")], [("scale=0.0, zero_point=0", "u1")], [("scale=1.0, zero_point=0", "f4")],
     [("scale=1.0, zero_point=0", "u1"), ("more", "u1")], [("scale=1.0, zero_point=0", "u1", 2)]],
)  # fmt: skip
def test_other_types_are_not_quantized(dtype):
    assert quantization_of(dtype) is None


@pytest.mark.parametrize(
    "arguments", [(0, 0), (-1, 0), (np.nan, 0), (1e39, 0), (1e-50, 0), (1, 256), (1, -1), (1, 0, np.int8)]
)
def test_impossible_types_are_refused(arguments):
    with pytest.raises(ValueError, match="not"):
        quantized_type(*arguments)


def test_quantize_rounds_to_even_and_clips():
    found = quantize([0.25, 0.75, -0.25, -9, 900, np.nan], quantized_type(0.5, 3))
    assert found.view(np.uint8).tolist() == [3, 5, 3, 0, 255, 0]
    assert dequantize(found).tolist() == [0, 1, 0, -1.5, 126, -1.5]
    assert quantize([1e12, -1e12], BIAS.dtype).view(np.int32).tolist() == [2**31 - 1, -(2**31)]
    with pytest.raises(TypeError, match="not a quantized type"):
        dequantize(np.zeros(2, np.uint8))


@pytest.mark.parametrize("array", [BYTES, BYTES.T, BYTES[:0], BYTES[0, 0, ...], BIAS])
def test_files_keep_the_type(array):
    np.save(file := io.BytesIO(), array)
    for found in np.load(io.BytesIO(file.getvalue())), records_to_blobs(blob_to_records("x", array, 2), "db")["x"]:
        np.testing.assert_array_equal(found, array, strict=True)


def test_a_record_is_caffe2s():
    fields = b"\x08\x02\x10\x08\x19\0\0\0@\xe1z\x84?!\0\0\0\0\0\0\0\0(\x002\r\xfb" + b"\xff" * 8 + b"\x01\xf0\xa2\x04"
    assert list(blob_to_records("b", BIAS)) == [("b", b"\n\x01b\x12\rInt8TensorCPU*," + fields + b":\x01b@\x02")]


@pytest.mark.parametrize(
    ("field", "value"),
    [("scale", 0), ("bias", 0.5), ("bias", 300), ("is_multiparam", True), ("data_type", TensorProto.INT16)],
)
def test_a_damaged_record_names_its_blob(field, value):
    blob = BlobProto.FromString(next(blob_to_records("x", BYTES))[1])
    setattr(blob.qtensor, field, value)
    with pytest.raises(FormatError, match='db: blob "x"'):
        records_to_blobs([("x", blob.SerializeToString())], "db")


def test_a_tensor_proto_never_drops_the_scale():
    with pytest.raises(TypeError, match="scale and zero point"):
        numpy_to_tensor(BYTES)
