"""safetensors files, with the `safetensors` package as the reference."""

import json
import os
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from netbrew.proto import FormatError, LazyTensor, MappedArray, SafetensorsFile, quantized_type, safetensors_chunks

TYPES = "bool uint8 int8 float16 int16 uint16 float32 int32 float64 int64".split()  # noqa: SIM905
ARRAYS = {name: np.arange(15).reshape(3, 5).astype(name) for name in TYPES} | {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "naïve/whole lines": np.arange(48, dtype=np.float32),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.safetensors"


def write(path, arrays):
    tensors = {name: LazyTensor(array.shape, array.dtype, lambda array=array: array) for name, array in arrays.items()}
    path.write_bytes(b"".join(safetensors_chunks(tensors)))


def read(path):
    return {name: tensor.read() for name, tensor in SafetensorsFile.open(path).items()}


def assert_same(got, want):
    def described(arrays):
        return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}

    assert described(got) == described(want)


def raw(header, data=b"", padding=8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % padding)
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, start, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_the_package_reads_ours_and_we_read_its(path):
    write(path, ARRAYS)
    assert_same(safetensors.numpy.load_file(path), ARRAYS)
    safetensors.numpy.save_file(ARRAYS, path.with_name("theirs"))
    assert_same(read(path.with_name("theirs")), ARRAYS)


def test_bfloat16_quantized_and_strided_tensors(path):
    narrow, levels = ARRAYS["float32"].astype(ml_dtypes.bfloat16), ARRAYS["uint8"].view(quantized_type(0.1, 3))
    write(path, arrays := {"narrow": narrow.T, "levels": levels})
    assert_same(read(path), arrays)
    theirs = dict(safetensors.deserialize(path.read_bytes()))
    assert (theirs["narrow"]["dtype"], theirs["narrow"]["data"]) == ("BF16", narrow.T.tobytes())


def test_tensors_are_mapped_and_aligned(path):
    write(path, ARRAYS)
    arrays = read(path)
    assert all(array.flags.aligned for array in arrays.values())
    assert all(type(arrays[name]) is MappedArray for name in TYPES[1:])
    assert arrays["naïve/whole lines"].ctypes.data % 64 == 0


def test_a_misaligned_tensor_is_copied(path):
    path.write_bytes(raw({"a": entry([1], 0, 1, "U8"), "b": entry([1], 1, 5)}, b"\1" + np.float32(7).tobytes()))
    assert (array := read(path)["b"]).flags.aligned and array.tolist() == [7]


def test_each_read_is_apart_from_the_others_and_from_the_file(path):
    write(path, ARRAYS)
    first, second = read(path), read(path)
    first["float32"][...] = 0
    assert_same(second, ARRAYS)
    assert_same(safetensors.numpy.load_file(path), ARRAYS)


@pytest.mark.posix
def test_many_tensors_take_few_descriptors_and_give_them_back(path):
    write(path, {str(number): np.ones(3, np.float32) for number in range(200)})
    before = len(os.listdir("/dev/fd"))
    held = [SafetensorsFile.open(path)[str(number)].read() for number in range(200) for _ in range(2)]
    assert len(os.listdir("/dev/fd")) <= before + 3
    del held
    assert len(os.listdir("/dev/fd")) <= before


def test_a_file_is_refused_wherever_it_is_cut(path):
    write(path, {"a": ARRAYS["int16"]})
    for length in range(len(data := path.read_bytes())):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError, match=r"w\.safetensors is (cut off|empty)"):
            SafetensorsFile.open(path)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (struct.pack("<Q", 2**63) + b"{}", "claims a header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (bytes(range(99)), "not a safetensors file"),
        (raw(b'{"a":'), "damaged header"),
        (raw(b'{"\xff":1}'), "damaged header"),
        (raw(b'{"a":' + b"[" * 100_000), "damaged header"),
        (raw(b'{"a":1,"a":2}'), '"a" is listed twice'),
        (raw({"a": 1}), "needs a dtype"),
        (raw({"__metadata__": {"a": 1}}), "must hold strings"),
        (raw({"a": entry([2], 0, 8), "b": entry([2], 4, 12)}, bytes(12)), '"b" overlaps'),
        (raw({"a": entry([1], 4, 8)}, bytes(8)), "follows a gap"),
        (raw({"a": entry([1], 0, 4)}, bytes(5)), "after its last tensor"),
        (raw({"a": entry([3], 0, 4)}, bytes(4)), "takes 12"),
        (raw({"a": entry([-1, -1], 0, 4)}, bytes(4)), "impossible"),
        (raw({"a": entry([True], 0, 4)}, bytes(4)), "impossible"),
        (raw({"a": entry([0, 2**60], 0, 0)}), "impossible"),
        (raw({"a": entry([2**40], 0, 2**42)}), "cut off"),
        (raw({"a": entry([2**62] * 10_000, 0, 4)}), "10,000 axes"),
        (raw({"a": entry([1], 0, 1, "F8_E4M3")}, b"\0"), '"a" has the element type F8_E4M3'),
        (raw({"__metadata__": {"netbrew.quantized.a": "x"}, "a": entry([1], 0, 4)}, bytes(4)), "no valid scale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(path, data, says):
    path.write_bytes(data)
    with pytest.raises(FormatError, match=rf"w\.safetensors.*{says}"):
        read(path)


@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
@pytest.mark.posix
def test_what_is_no_file_is_refused(path, make):
    getattr(os, make)(path)
    with pytest.raises(FormatError, match="not a regular file"):
        read(path)
