import gzip
import tarfile

import numpy as np
import pytest
from google.protobuf.internal import api_implementation
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew.proto import FormatError, load_net, make_argument, numpy_to_tensor, parse_net, save_net
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef, PartitionInfo, PlanDef

TEXT = 'name: "tiny"\nop {\n  input: "x"\n  output: "y"\n  type: "Relu"\n}\n'
NET = NetDef(name="tiny", op=[OperatorDef(input=["x"], output=["y"], type="Relu")])
BINARY = NET.SerializeToString()
FIELD_100 = b"\xa2\x06\x03new"

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
HTML = b"\n\n<!DOCTYPE html>\n<html></html>"
ONNX = b"\x08\x07\x12\x07pytorch\x3a\x03\x12\x01g\x42\x02\x10\x0d"
ONNX_WITHOUT_PRODUCER = b"\x08\x07\x3a\x03\x12\x01g"
CAFFE = b"\x0a\x01n\xa2\x06\x09\x0a\x01r\x12\x04ReLU"
OLD_CAFFE = b"\x0a\x01n\x12\x05\x22\x01r\x28\x12"


@pytest.mark.parametrize("name", ["a.pbtxt", "a.PBTXT", "a.prototxt", "a.txt", "a.pb", "a.txt.model", "a"])
def test_the_suffix_picks_the_format(tmp_path, name):
    save_net(NET, tmp_path / name)
    assert (tmp_path / name).read_bytes() == (TEXT.encode() if name.lower().endswith("txt") else BINARY)
    assert load_net(str(tmp_path / name)) == NET


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_editors_save_it(newline):
    text = "\ufeff# it's a comment\n" + TEXT.replace("  ", "\t").rstrip()
    assert parse_net(text.replace("\n", newline).encode(), "a.pbtxt") == NET


def test_text_keeps_floats_bytes_and_names_exactly(tmp_path):
    floats = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32).view(np.float32)
    limits = np.finfo(np.float32)
    floats = np.append(floats[~np.isnan(floats)], np.float32([-0.0, np.inf, np.nan, limits.max, 1e-45]))
    arguments = [make_argument("floats", floats), make_argument("bytes", bytes(range(256)) + "é\\x1".encode())]
    net = NetDef(name='é\u2028\x85网\\"\r\n😀', arg=arguments)
    net.arg.add(name="doubles", t=numpy_to_tensor([1 / 3, 5e-324]))
    save_net(net, tmp_path / "a.pbtxt")
    assert load_net(tmp_path / "a.pbtxt").SerializeToString() == net.SerializeToString()


def test_cuda_gpu_id_is_renamed_outside_strings_only():
    text = r"""# don't
    name: "\" cuda_gpu_id: 1 #" type: 'cuda_gpu_id' external_input: "\\" device_option { cuda_gpu_id: 2 }"""
    net = parse_net(text.encode(), "a.pbtxt")
    assert (net.name, net.type, net.device_option.device_id) == ('" cuda_gpu_id: 1 #', "cuda_gpu_id", 2)


@pytest.mark.parametrize("place", ["net", "operator", "net without operators"])
def test_unknown_fields_survive_in_binary_and_are_not_lost_to_text(tmp_path, place):
    net = NetDef(name="n") if place == "net without operators" else NetDef.FromString(BINARY)
    (net.op[0] if place == "operator" else net).MergeFromString(FIELD_100)
    save_net(net, tmp_path / "a.pb")
    loaded = load_net(tmp_path / "a.pb")
    assert FIELD_100 in loaded.SerializeToString()
    with pytest.raises(FormatError, match="would lose"):
        save_net(loaded, tmp_path / "a.pbtxt")
    assert not (tmp_path / "a.pbtxt").exists()


@pytest.mark.parametrize("source", ["a.pb", "a.pbtxt"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (LFS, "Git LFS"),
        (HTML, "HTML"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("utf-16-be"), "UTF-16"),
        (gzip.compress(BINARY, mtime=0), "gzip"),
        (ONNX, "ONNX"),
        (ONNX_WITHOUT_PRODUCER, "ONNX"),
        (b"ir_version: 7\ngraph {}", "ONNX"),
        (CAFFE, "Caffe 1"),
        (OLD_CAFFE, "Caffe 1"),
        (b'name: "n"\ninput: "data"\nlayer {\n}', "Caffe 1"),
    ],
)
def test_other_files_are_recognised_under_either_suffix(source, data, cause):
    with pytest.raises(FormatError, match=f"^{source} .*{cause}"):
        parse_net(data, source)


@pytest.mark.parametrize(
    ("source", "data", "cause"),
    [
        ("a.pb", BINARY[:-2], "cut off"),
        ("a.pb", b"# comment\n" + TEXT.encode(), "text format"),
        ("a.pb", numpy_to_tensor([1, 2], "t").SerializeToString(), "not a NetDef"),
        ("a.pb", PlanDef(network=[NetDef(num_workers=1)]).SerializeToString(), "not a NetDef"),
        ("a.pbtxt", BINARY, "binary format"),
        ("a.pbtxt", b"# nothing\n", "is empty"),
        ("a.pbtxt", TEXT[:-3].encode(), "line 5: .*cut off"),
        ("a.pbtxt", TEXT.replace("output", "outptu").encode(), 'line 4: .*"outptu"'),
        ("a.pbtxt", TEXT.replace("y", "é", 2).encode("latin-1"), "line 1: .*not UTF-8"),
        ("a.pbtxt", b"arg { " + b"floats: 1 " * 500 + b"floats: x }", "line 1: .*x"),
        ("a.pbtxt", b"partition_info {}", r"required field partition_info\[0\].name"),
        ("a.pbtxt", b"arg { n { " * 2000, "too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_one_short_line(source, data, cause):
    with pytest.raises(FormatError, match=f"^{source}.*{cause}") as caught:
        parse_net(data, source)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 300


def test_a_file_over_the_limit_is_refused_by_size(tmp_path):
    with open(tmp_path / "huge.pb", "wb") as file:
        file.truncate(2**31)
    with pytest.raises(FormatError, match=r"huge\.pb.*2 GB"):
        load_net(tmp_path / "huge.pb")


@pytest.mark.parametrize("name", ["a.pb", "a.pbtxt"])
def test_what_could_not_be_loaded_is_not_saved(tmp_path, name):
    with pytest.raises(FormatError, match="give the net a name"):
        save_net(NetDef(), tmp_path / name)
    with pytest.raises(FormatError, match="required field"):
        save_net(NetDef(partition_info=[PartitionInfo()]), tmp_path / name)
    with pytest.raises(TypeError, match="takes a NetDef"):
        save_net(PlanDef(name="plan"), tmp_path / name)
    assert not list(tmp_path.iterdir())


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([("a.pb", BINARY), ("a.pbtxt", TEXT.encode())]), st.integers(0, 60), st.binary(max_size=4))
def test_damage_gives_a_net_or_a_format_error(sample, position, junk):
    source, data = sample
    try:
        assert parse_net(data[:position] + junk + data[position + 1 :], source).IsInitialized()
    except FormatError as error:
        assert str(error).startswith(source) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# a licence\n" * 1000 + b'input: "data"\nlayer {\n}', "Caffe 1"),
        (b'name: "n" layer { name: "a" }', "Caffe 1"),
        (b'net: "train.prototxt"\nbase_lr: 0.01\n', "Caffe 1"),
        (tarfile.TarInfo("model/net.pb").tobuf(), "tar archive"),
        (TEXT.encode() + b"\x1b", r"line 7: .*got \\x1b"),
        (b"op { tpye: 1 }", r'"tpye"\.$'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_more_causes_are_told_apart(data, cause):
    with pytest.raises(FormatError, match=f"^a.prototxt.*{cause}"):
        parse_net(data, "a.prototxt")


@pytest.mark.skipif(api_implementation.Type() == "python", reason="that form refuses such names itself")
def test_a_name_that_text_could_not_bring_back_is_not_saved_as_text(tmp_path):
    with pytest.raises(FormatError, match=r"a\.pbtxt: .*not UTF-8"):
        save_net(NetDef.FromString(BINARY.replace(b"x", b"\xff")), tmp_path / "a.pbtxt")
