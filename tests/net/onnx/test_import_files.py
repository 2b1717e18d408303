"""Importing ONNX files, and their external data."""

import os

import numpy as np
import onnx
import pytest
from onnx_models import model_of, noise, problems

from netbrew.net import core, pair, workspace
from netbrew.net.onnx import import_model, verify
from netbrew.proto import FormatError, save_net
from netbrew.transforms import VerificationError
from netbrew.transforms._graph import fills


@pytest.fixture
def path(tmp_path):
    """A model with its weights in a file beside it."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    model = model_of("(float[n, 16] x) => (float[n, 32] y)", "y = MatMul(x, w)", w=noise(16, 32))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def check_file(path):
    (y,) = workspace.Predictor(*import_model(path)).run([noise(2, 16)])
    np.testing.assert_allclose(y, noise(2, 16) @ noise(16, 32), atol=1e-5)


def complaint(path):
    with pytest.raises(FormatError) as caught:
        import_model(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.posix
def test_external_data(path, tmp_path):
    check_file(path)
    for name in "model.onnx", "weights.bin":  # as in Hugging Face's cache
        os.symlink(path.with_name(name), tmp_path / name)
    check_file(tmp_path / "model.onnx")
    assert verify(tmp_path / "model.onnx", *import_model(path))
    assert "give the model's path" in problems(onnx.load(path, load_external_data=False))[0]


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "link.bin"])
@pytest.mark.posix
def test_external_data_stays_in_the_folder(path, tmp_path, location):
    path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    os.symlink(tmp_path / "weights.bin", path.with_name("link.bin"))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in complaint(path)
    with pytest.raises(FormatError, match="outside the model's folder"):
        verify(path, core.Net("init"), core.Net("predict"))
    with pytest.raises(VerificationError, match="give the model's path"):
        verify(model, core.Net("init"), core.Net("predict"))


@pytest.mark.posix
def test_a_linked_model_opens_only_its_real_neighbours(path, tmp_path):
    for folder in path.with_name("private"), tmp_path / "links":
        folder.mkdir()
    os.symlink(path.with_name("weights.bin").rename(path.with_name("private") / "key"), tmp_path / "links/weights.bin")
    os.symlink(path, tmp_path / "links/model.onnx")
    assert "outside the model's folder" in complaint(tmp_path / "links/model.onnx")


def test_a_tensor_too_large_for_one_operator_is_filled_in_pieces(path, monkeypatch):
    monkeypatch.setattr(fills, "_MAX_FILL", 300)
    monkeypatch.setattr(fills, "_PIECE", 200)
    check_file(path)
    init, predict = import_model(path)
    assert max(len(arg.floats) for op in init.op for arg in op.arg) == 200
    assert list(map(str, pair.to_trainable(init, predict).params)) == ["w"]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def test_bad_data_files(path):
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:100])
    assert "weights.bin" in complaint(path) and "cut off" in complaint(path)
    data.write_bytes(POINTER)
    assert "Git LFS pointer" in complaint(path)
    data.unlink()
    assert "is missing" in complaint(path)


def test_bad_model_files(path):
    whole = path.read_bytes()
    for length in range(1, len(whole) - 12):  # up to the opset that it doesn't use
        path.write_bytes(whole[:length])
        assert "cut off" in complaint(path)
    garbled = whole.replace(b"MatMul", b"Mat\xfful")
    for content, says in (b"", "is empty"), (POINTER, "Git LFS pointer"), (garbled, "is damaged"):
        path.write_bytes(content)
        assert says in complaint(path)
    net = core.Net("old")
    net.Relu("x", "y")
    save_net(net.Proto(), path.with_suffix(".pb"))
    assert "is a Caffe2 NetDef" in complaint(path.with_suffix(".pb"))
