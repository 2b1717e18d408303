import random

import numpy as np
import pytest

from netbrew.proto import FormatError, numpy_to_tensor
from netbrew.proto.blobs import blob_to_records, records_to_blobs
from netbrew.proto.caffe2_pb2 import BlobProto, TensorProto, TensorProtos

ARRAYS = {
    "matrix": np.arange(24, dtype=np.float32).reshape(4, 6).T,
    "scope/half": np.float16([1, -2, 3]),
    "scalar": np.array(7),
    "empty": np.zeros((0, 3), np.uint8),
    "words": np.array([b"a", b"", b"\0"], object),
}


def records(value, chunk_size=0):
    return list(blob_to_records("x", value, chunk_size))


@pytest.mark.parametrize("chunk_size", [-1, 0, 1, 2, 24])
def test_round_trip_with_chunks_in_any_order(chunk_size):
    saved = [record for name, array in ARRAYS.items() for record in blob_to_records(name, array, chunk_size)]
    random.Random(chunk_size).shuffle(saved)
    loaded = records_to_blobs(saved, "db")
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_chunks_have_caffe2s_keys_and_fields():
    saved = records(np.int32([5, 6, 7]), 2)
    assert [key for key, _ in saved] == ["x#%0", "x#%1"]
    tensor = TensorProto(dims=[3], data_type="INT32", int32_data=[7], name="x", segment={"begin": 2, "end": 3})
    tensor.device_detail.device_type = 0
    assert BlobProto.FromString(saved[1][1]) == BlobProto(name="x", type="Tensor", tensor=tensor)


@pytest.mark.parametrize("value", [b"", b"\xfftext", BlobProto(name="x", type="DBReader", content=b"state")])
def test_other_blobs_are_one_record(value):
    assert [key for key, _ in records(value)] == ["x"]
    assert records_to_blobs(records(value), "db") == {"x": value}


def test_a_tensor_with_no_segment_or_chunk_number_is_whole():
    blob = BlobProto(type="Tensor", tensor=numpy_to_tensor([1, 2]))
    assert records_to_blobs([("x", blob.SerializeToString())], "db")["x"].tolist() == [1, 2]


def test_bfloat16_rounds_and_keeps_nans():
    array = np.uint32([0x3F807FFF, 0x3F808000, 0xFF800000, 0x7F800001, 0xFFFFFFFF]).view(np.float32)
    loaded = records_to_blobs(blob_to_records("x", array, 2, bfloat16=True), "db")["x"]
    np.testing.assert_array_equal(loaded, [1, 1 + 2**-7, -np.inf, np.nan, np.nan])


def test_unwanted_blobs_are_not_parsed():
    assert records_to_blobs([("y#%0", b"\xff"), *records(b"v")], "db", wanted=lambda name: name == "x") == {"x": b"v"}


CHUNKS = records(np.arange(6), 2)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CHUNKS[1:], "element 0 of 6 is missing"),
        (CHUNKS[::2], "element 2 of 6 is missing"),
        (CHUNKS[:2], "element 4 of 6 is missing"),
        ([*CHUNKS, CHUNKS[1]], "twice"),
        (records(np.arange(6), 3)[:1] + CHUNKS[1:], "overlaps"),
        (records(np.zeros(0)) * 2, "twice"),
        (records(b"v") + CHUNKS, "twice"),
        (CHUNKS + records(b"v"), "twice"),
        (CHUNKS[:1] + records(np.zeros(6), 2)[1:], "disagree"),
        (CHUNKS[:1] + records(np.arange(6).reshape(2, 3), 2)[1:], "disagree"),
        ([("x", CHUNKS[0][1][:-1])], "damaged"),
        ([("x", TensorProtos(protos=[numpy_to_tensor([1])]).SerializeToString())], "not a saved blob"),
    ],
)
def test_bad_records_are_refused(saved, cause):
    with pytest.raises(FormatError, match=f'^db: blob "x": .*{cause}'):
        records_to_blobs(saved, "db")


@pytest.mark.parametrize(
    ("name", "value", "chunk_size"), [("a#%1", b"v", 0), ("a", b"v", -2), ("a", [1], 0), ("a", np.uint32([1]), 0)]
)
def test_what_could_not_be_loaded_is_not_saved(name, value, chunk_size):
    with pytest.raises((TypeError, ValueError), match=f'Blob "{name}"'):
        list(blob_to_records(name, value, chunk_size))
