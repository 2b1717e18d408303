import os

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, eager, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.predictor import mobile_exporter
from netbrew.transforms import declare_roles

RNG = np.random.default_rng(0)
X = RNG.normal(size=(16, 2, 4, 4)).astype(np.float32)
LABELS = (X.mean(axis=(1, 2, 3)) > 0).astype(np.int32)


def add_body(model, is_test):
    image = brew.spatial_bn(model, brew.conv(model, "data", "conv", 2, 3, 3), "bn", 3, is_test=is_test)
    hidden = brew.fc(model, brew.relu(model, image, image), "hidden", 12, 8)
    return brew.fc(model, brew.dropout(model, hidden, hidden, ratio=0.1, is_test=is_test), "logits", 8, 2)


def train(model, logits, labels, steps):
    _, loss = model.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    workspace.FeedBlob("data", X)
    workspace.FeedBlob("label", labels)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, steps)


@pytest.fixture
def trained():
    model = ModelHelper("small")
    train(model, add_body(model, is_test=False), LABELS, 20)
    return model


@pytest.fixture
def nets(trained, tmp_path):
    pair.save(tmp_path, trained, ["data"], ["logits"])
    workspace.ResetWorkspace()
    return pair.load(tmp_path)


def run_test_model():
    model = ModelHelper("testing", init_params=False)
    add_body(model, is_test=True)
    workspace.RunNetOnce(model.net)
    return model, workspace.FetchBlob("logits")


def test_a_training_model_is_saved_as_its_test_model(trained, tmp_path):
    before = trained.Proto().SerializeToString()
    pair.save(tmp_path / "new" / "folder", trained, "data", "logits")
    assert trained.Proto().SerializeToString() == before
    _, expected = run_test_model()
    workspace.ResetWorkspace()
    init, predict = pair.load(tmp_path / "new" / "folder")
    assert [op.type for op in predict.op] == ["Conv", "SpatialBN", "Relu", "FC", "Dropout", "FC"]
    assert init.name and predict.name
    assert (predict.external_input[0], list(predict.external_output)) == ("data", ["logits"])
    assert sorted(op.output[0] for op in init.op) == sorted(predict.external_input)
    np.testing.assert_allclose(workspace.Predictor(init, predict).run([X])[0], expected, atol=1e-5)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_traced_pair_is_saved_as_it_is(as_tuple, tmp_path):
    layer = eager.Linear(4, 3)
    traced = eager.trace(layer, X[:1, 0, 0])
    pair.save(tmp_path / "new", *[traced] if as_tuple else traced)
    assert pair.load(tmp_path / "new") == traced
    (y,) = workspace.Predictor(*pair.load(tmp_path / "new")).run([X[:, 0, 0]])
    np.testing.assert_allclose(y, X[:, 0, 0] @ layer.weight.numpy().T + layer.bias.numpy(), atol=1e-5)


def test_a_pair_is_cut_with_the_values_of_its_init_net(tmp_path):
    model = eager.Sequential(first=eager.Linear(4, 3), drop=eager.Dropout(), last=eager.Linear(3, 2))
    workspace.FeedBlob("first.bias", np.full(3, 9, np.float32))
    pair.save(tmp_path, eager.trace(model.train(), X[:1, 0, 0]), "x", "drop")
    init, net = pair.load(tmp_path)
    assert {op.output[0] for op in init.op} == {"x", "first.weight", "first.bias"}
    (y,) = workspace.Predictor(init, net).run([X[:, 0, 0]])
    np.testing.assert_allclose(y, model["first"](X[:, 0, 0]).numpy(), atol=1e-5)


def test_what_is_no_pair_is_refused(nets, trained, tmp_path):
    for arguments, options, error, says in [
        (nets[::-1], {}, ops.BlobError, "swapped"),
        ([nets[:1]], {}, TypeError, "an init net and a predict net"),
        (nets, {"workspace": workspace.Workspace()}, TypeError, "no values from a workspace"),
        (nets, {"outputs": "logits"}, TypeError, "put it in a tuple"),
        ([trained], {}, ops.BlobError, "at least one output"),
    ]:
        with pytest.raises(error, match=says):
            pair.save(tmp_path / "refused", *arguments, **options)
    assert not (tmp_path / "refused").exists()


def test_export_keeps_the_statistics_that_params_leaves_out(trained):
    model, expected = run_test_model()
    init, predict = mobile_exporter.Export(workspace, model.net, trained.params)
    workspace.ResetWorkspace()
    assert (predict.external_input[0], list(predict.external_output)) == ("data", ["logits"])
    np.testing.assert_allclose(workspace.Predictor(init, predict).run([X])[0], expected, atol=1e-5)


def test_an_exported_net_may_end_in_place_with_a_mask():
    net = core.Net("in_place")
    net.Dropout(net.Relu(net.Sub(["x", "mean"], "y"), "y"), ["y", "mask"], is_test=1)
    workspace.FeedBlob("mean", np.float32([1, 2]))
    init, predict = mobile_exporter.Export(workspace, net, ["mean"])
    workspace.ResetWorkspace()
    assert list(predict.op[-1].output) == list(predict.external_output) == ["y"]
    assert workspace.Predictor(init, predict).run([np.float32([0, 5])])[0].tolist() == [0, 3]


def save_constant(folder, value):
    workspace.Workspace.current.create_blob("kept").set(value)
    net = core.Net("constant")
    net.Copy("x", "y")
    net.Copy("kept", "copy")
    declare_roles(net, constants=["kept"])
    pair.save(folder, net, ["x"], ["y", "copy"])


@pytest.mark.parametrize(
    "value",
    [
        *(np.array([[np.iinfo(kind).min, np.iinfo(kind).max]], kind) for kind in ["i1", "u1", "i2", "u2", "i4", "i8"]),
        *(np.array([np.pi, -1 / 3, np.inf, np.nan, 0], kind) for kind in ["f2", "f4", "f8"]),
        np.array([True, False]),
        np.array([b"ale", b"", b"\xff"], object),
        np.array(1e-9),
        np.zeros((0, 3), np.int64),
    ],
    ids=lambda value: f"{value.dtype}{value.shape}",
)
def test_every_element_type_is_saved_exactly(value, tmp_path):
    save_constant(tmp_path, value)
    workspace.ResetWorkspace()
    np.testing.assert_array_equal(workspace.Predictor(*pair.load(tmp_path)).run([X])[1], value, strict=True)


@pytest.mark.parametrize("value", [b"no tensor", np.array([1e300]), np.array([1e-300])])
def test_what_an_init_net_cannot_hold_is_refused_by_name(value, tmp_path):
    with pytest.raises(ops.BlobError, match='Cannot save "kept"'):
        save_constant(tmp_path, value)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("inputs", "outputs", "says"),
    [
        (["data"], ["logit"], 'Did you mean "logits"'),
        (["date"], ["logits"], 'Did you mean "data"'),
        (["data"], ["_hidden_mask"], "Dropout makes only in training"),
        (["data"], [], "at least one output"),
    ],
)
def test_wrong_ends_are_refused(trained, tmp_path, inputs, outputs, says):
    with pytest.raises(ops.BlobError, match=says):
        pair.save(tmp_path, trained, inputs, outputs)


def test_a_failed_save_leaves_the_old_pair(trained, tmp_path, monkeypatch):
    pair.save(tmp_path, trained, ["data"], ["logits"])
    old = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for failing in (0, 1):
        calls = iter(range(9))

        def fsync(descriptor, failing=failing, calls=calls):
            if next(calls) == failing:
                raise OSError("No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            pair.save(tmp_path, trained, ["data"], ["bn"])
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old


def names(blobs):
    return sorted(map(str, blobs))


def test_a_pair_becomes_a_training_model(nets):
    before = [net.SerializeToString() for net in nets]
    model = pair.to_trainable(*nets)
    assert [net.SerializeToString() for net in nets] == before
    assert names(model.weights) == ["bn_s", "conv_w", "hidden_w", "logits_w"]
    assert names(model.biases) == ["bn_b", "conv_b", "hidden_b", "logits_b"]
    assert names(model.params) == names(model.weights + model.biases)
    assert names(model.GetComputedParams()) == ["bn_riv", "bn_rm"]
    assert model.get_param_info("conv_w").shape == (3, 2, 3, 3)
    assert not model.param_init_net.BlobIsDefined("data")

    workspace.RunNetOnce(model.param_init_net)
    old_mean = workspace.FetchBlob("bn_rm")
    train(model, "logits", LABELS, 1)
    assert not np.array_equal(workspace.FetchBlob("bn_rm"), old_mean)
    assert not workspace.FetchBlob("_hidden_mask").all()


def test_fine_tuning_a_new_head_leaves_frozen_layers_alone(nets, tmp_path):
    model = pair.to_trainable(*nets, freeze=["conv", "b?"], outputs=["hidden"])
    assert names(model.params) == ["hidden_b", "hidden_w"]
    workspace.RunNetOnce(model.param_init_net)
    start = {str(blob): workspace.FetchBlob(blob) for blob in model.GetAllParams()}
    labels = 2 * (1 - LABELS)
    train(model, brew.fc(model, "hidden", "logits", 8, 3), labels, 60)

    changed = [name for name, value in start.items() if not np.array_equal(workspace.FetchBlob(name), value)]
    assert names(changed) == ["hidden_b", "hidden_w"]
    assert "ConvGradient" not in [op.type for op in model.Proto().op]
    pair.save(tmp_path, model, ["data"], ["logits"])
    workspace.ResetWorkspace()
    assert (workspace.Predictor(*pair.load(tmp_path)).run([X])[0].argmax(axis=1) == labels).mean() > 0.9


def test_a_frozen_layer_passes_gradients_on(nets):
    model = pair.to_trainable(*nets, freeze=["bn", "hidden_b"])
    train(model, "logits", LABELS, 1)
    assert names(model.param_to_grad) == ["conv_b", "conv_w", "hidden_w", "logits_b", "logits_w"]
    assert workspace.FetchBlob(model.param_to_grad["conv_w"]).any()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"freeze": "convv"}, '"convv" matches no layer(.|\n)*"conv"'),
        ({"freeze": "logits*", "outputs": "hidden"}, "matches no layer"),
        ({"outputs": "hiden"}, 'Did you mean "hidden"'),
        ({"inputs": "image"}, "not an input"),
    ],
)
def test_names_that_match_nothing_are_errors(nets, options, says):
    with pytest.raises(ops.BlobError, match=says):
        pair.to_trainable(*nets, **options)


def test_placeholders_of_other_exporters_are_not_parameters():
    init, predict = core.Net("init"), core.Net("predict")
    init.ConstantFill([], "x", shape=[1])
    init.GivenTensorFill([], "offset", shape=[1, 1], values=[0.0])
    init.GivenTensorFill([], "w", shape=[1, 2], values=[1.0, 2.0])
    init.ConstantFill([], "b", shape=[1])
    init.GivenTensorInt64Fill([], "shape", shape=[1], values=[-1])
    predict.Reshape([predict.Add([predict.FC(["x", "w", "b"]), "offset"]), "shape"], ["y", "old"])
    assert names(pair.to_trainable(init, predict).GetAllParams()) == ["b", "w"]
    declare_roles(predict, parameters="offset")
    assert names(pair.to_trainable(init, predict, inputs="x").GetAllParams()) == ["b", "offset", "w"]
