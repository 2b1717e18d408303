"""What earlier versions wrote keeps opening."""

import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from netbrew.net import core, eager, pair, workspace
from netbrew.net.predictor import predictor_exporter
from netbrew.ops import ShapeError
from netbrew.proto import FormatError, parse_net, save_net
from netbrew.proto.minidb import read_minidb
from netbrew.transforms import Roles

DATA = Path(__file__).parent.parent / "data"


def ramp(*shape):
    return (np.arange(np.prod(shape)) * 7 % 11 - 5).reshape(shape).astype(np.float32) / 8


WEIGHTS = {"conv_w": ramp(2, 1, 3, 3), "conv_b": ramp(2), "scores_w": ramp(3, 8), "scores_b": ramp(3)}
IMAGES = ramp(4, 1, 4, 4)


def scores(normalize=lambda hidden: hidden):
    windows = sliding_window_view(IMAGES, (3, 3), (2, 3))
    hidden = np.einsum("nchwij,mcij->nmhw", windows, WEIGHTS["conv_w"]) + WEIGHTS["conv_b"][:, None, None]
    return np.maximum(normalize(hidden), 0).reshape(4, 8) @ WEIGHTS["scores_w"].T + WEIGHTS["scores_b"]


def load_all(name):
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], db=str(DATA / name), db_type="minidb", load_all=1))


def assert_blobs(expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(workspace.FetchBlob(name), value, strict=True)


@pytest.mark.parametrize(("folder", "tolerance"), [("pair", 1e-5), ("int8_pair", 0.012)])
def test_a_pair_predicts_and_is_saved_again_unchanged(tmp_path, folder, tolerance):
    nets = pair.load(DATA / folder)
    np.testing.assert_allclose(workspace.Predictor(*nets).run([IMAGES])[0], scores(), atol=tolerance)
    assert any(op.type.startswith("Int8") for op in nets[1].op) == (folder == "int8_pair")
    for net, name in zip(nets, ("init_net.pb", "predict_net.pb"), strict=True):
        save_net(net, tmp_path / name)
        assert (tmp_path / name).read_bytes() == (DATA / folder / name).read_bytes()


def test_a_sealed_pair_holds_the_same_nets_and_is_refused_when_cut():
    assert pair.load(DATA / "sealed_pair") == pair.load(DATA / "pair")
    for path in (DATA / "sealed_pair").iterdir():
        for length in range(len(data := path.read_bytes())):
            with pytest.raises(FormatError):
                parse_net(data[:length], path.name)


def test_a_pair_with_a_safetensors_file():
    init, net = pair.load(DATA / "safetensors_pair")
    np.testing.assert_allclose(workspace.Predictor(init, net).run([IMAGES])[0], scores(), atol=1e-5)
    workspace.RunNetOnce(init)
    counted, levels = np.arange(6).reshape(2, 3), workspace.FetchInt8Blob("levels")
    assert_blobs(WEIGHTS | {"narrow": counted.astype(ml_dtypes.bfloat16)})
    np.testing.assert_array_equal(levels.data, counted.astype(np.uint8), strict=True)
    assert levels[1:] == (0.25, 128)


def test_a_pair_keeps_its_roles_and_the_shapes_of_its_inputs():
    init, net = pair.load(DATA / "declared_pair")
    assert dict(Roles(net, init)) == {
        "x": "input",
        "w": "parameter",
        "b": "parameter",
        "mask": "constant",
        "total": "state",
    }
    predictor = workspace.Predictor(init, net)
    for total in [[4.5, 9.5]], [[9, 19]]:
        np.testing.assert_array_equal(predictor.run([np.ones((1, 3), np.float32)])[0], total)
    with pytest.raises(ShapeError, match='"x"'):
        predictor.run([np.ones((1, 1), np.float32)])


@pytest.mark.parametrize("name", ["sealed_checkpoint.minidb", "sealed_predictor.minidb"])
def test_a_sealed_database_has_the_weights_and_is_refused_when_cut(tmp_path, name):
    load_all(name)
    assert_blobs(WEIGHTS)
    for length in range(1, len(data := (DATA / name).read_bytes())):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(FormatError, match="cut off"):
            list(read_minidb(tmp_path / name))


def test_a_pair_has_all_its_weights():
    model = pair.to_trainable(*pair.load(DATA / "pair"))
    workspace.RunNetOnce(model.param_init_net)
    assert set(map(str, model.params)) == set(WEIGHTS)
    assert_blobs(WEIGHTS)


@pytest.mark.parametrize("name", ["predictor.minidb", "sealed_predictor.minidb"])
def test_an_exported_predictor(name):
    net = predictor_exporter.prepare_prediction_net(DATA / name, "minidb")
    workspace.FeedBlob("data", IMAGES)
    workspace.RunNet(net)
    assert_blobs(WEIGHTS)
    np.testing.assert_allclose(workspace.FetchBlob("scores"), scores(), atol=1e-5)


def test_a_checkpoint():
    types = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "bool"]
    tensors = {name: np.arange(6).reshape(2, 3).astype(name) for name in types} | {
        "tower/step": np.array([2**40 + 5]),
        "scalar": np.array(0.1),
        "empty": np.zeros((0, 2), np.float32),
        "words": np.array([b"ale", b"", b"\xff"], object),
    }
    load_all("checkpoint.minidb")
    assert set(workspace.Blobs()) == {*tensors, "note", "mutex"}
    assert_blobs(tensors)
    assert workspace.FetchBlob("note") == b"a string"
    assert not workspace.FetchBlob("mutex").locked()


def test_a_checkpoint_with_quantized_blobs():
    load_all("int8_checkpoint.minidb")
    assert set(workspace.Blobs()) == {"weights", "bias", "plain"}
    assert_blobs({"plain": np.float32([1.5])})
    weights, bias = map(workspace.FetchInt8Blob, ("weights", "bias"))
    np.testing.assert_array_equal(weights.data, np.uint8([[0, 1, 2], [128, 254, 255]]), strict=True)
    np.testing.assert_array_equal(bias.data, np.int32([-70000, 0, 3]), strict=True)
    assert (weights[1:], bias[1:]) == ((0.25, 128), (float(np.float32(0.001)), 0))


def test_an_eager_pickle_opens_as_the_changelog_says():
    changelog = (DATA.parent.parent / "CHANGELOG.md").read_text(encoding="utf-8")
    exec(re.search(r"### Pickles of 0.1.0.*?```python\n(.*?)```", changelog, re.DOTALL)[1], snippet := {})
    with (DATA / "eager.pickle").open("rb") as file:
        old = snippet["Unpickler"](file).load()
    again = pickle.dumps(old)
    assert b"netbrew.net.eager._" not in again

    norm = {"weight": [2, 4], "bias": [1, -1], "running_mean": [0.5, -0.25], "running_var": [3.75, 15.75]}
    state = {name.replace("_w", ".weight").replace("_b", ".bias"): value for name, value in WEIGHTS.items()}
    state |= {f"norm.{name}": np.float32(value) for name, value in norm.items()}
    expected = scores(lambda hidden: hidden + np.float32([0.5, -0.75])[:, None, None])  # epsilon is 0.25
    for images, model in old, pickle.loads(again):
        np.testing.assert_array_equal(images.numpy(), IMAGES, strict=True)
        np.testing.assert_equal(model.state_dict(), state)
        assert type(model) is eager.Sequential and not model.training
        assert images.requires_grad and model["conv"].weight.requires_grad and not model["conv"].bias.requires_grad
        np.testing.assert_allclose(model(images).numpy(), expected, atol=1e-5)
