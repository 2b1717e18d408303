"""Whole programs with files: nets from elsewhere, exported predictors, and resumed training."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, optimizer, utils, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.predictor import predictor_exporter as exporter
from netbrew.net.predictor import predictor_py_utils as entries
from netbrew.net.predictor_constants import predictor_constants as keys
from netbrew.proto import FormatError, caffe2_pb2, load_net, save_net
from netbrew.proto.minidb import write_minidb

X = np.float32([[-1, 2]])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_gpu_net_runs_and_is_saved_back_unchanged(tmp_path):
    net = core.Net("on_gpu")
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1)):
        net.Relu("x", "y", engine="CUDNN")
    net.RunAllOnGPU()
    save_net(net.Proto(), "first.pb")
    loaded = load_net("first.pb")
    workspace.FeedBlob("x", X)
    workspace.RunNetOnce(loaded)
    save_net(loaded, "second.pb")
    assert workspace.FetchBlob("y").tolist() == [[0, 2]]
    assert (tmp_path / "first.pb").read_bytes() == (tmp_path / "second.pb").read_bytes()


def test_a_careless_text_net_runs(tmp_path):
    """It has no name, declares the wrong input, and uses a field's former name."""
    (tmp_path / "net.pbtxt").write_text(
        'external_input: "unread" op { type: "Relu" input: "x" output: "y" device_option { cuda_gpu_id: 3 } }'
    )
    net = load_net("net.pbtxt")
    assert net.op[0].device_option.device_id == 3
    assert core.DeviceOption(caffe2_pb2.CUDA, cuda_gpu_id=3).device_id == 3
    workspace.FeedBlob("x", X)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    assert workspace.FetchBlob("y").tolist() == [[0, 2]]


@pytest.mark.parametrize("db_type", ["minidb", "lmdb"])
def test_an_exported_predictor_has_all_that_its_net_reads(db_type):
    model = ModelHelper("deploy")
    brew.spatial_bn(model, "x", "y", 2, is_test=True, epsilon=1e-9)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("y_rm", np.float32([1, 1]))
    workspace.FeedBlob("y_riv", np.float32([4, 1]))
    before = workspace.Blobs()
    export = exporter.PredictorExportMeta(model.net, model.params, ["x"], ["y"], shapes={"x": [1, 2, 1, 1]})
    with core.NameScope("elsewhere"):
        exporter.save_to_db(db_type, "predictor", export)
        assert workspace.Blobs() == before
        workspace.ResetWorkspace()
        net = exporter.prepare_prediction_net("predictor", db_type)
    assert workspace.FetchBlob("x").shape == (1, 2, 1, 1)
    workspace.FeedBlob("x", X.reshape(1, 2, 1, 1))
    workspace.RunNet(net)
    np.testing.assert_allclose(workspace.FetchBlob("y").ravel(), [-1, 1], rtol=1e-6)


def test_a_named_predictor_with_init_nets_of_its_own():
    net, after_load, after_fill = core.Net("adding"), core.Net("after_load"), core.Net("after_fill")
    net.Sum(["x", after_load.Negative("w", "minus_w"), after_fill.Const(X, "offset")], "y")
    workspace.FeedBlob("w", 3 * X)
    export = exporter.PredictorExportMeta(net, ["w"], "x", "y", None, "part", after_fill, after_load, "dag", 2)
    exporter.save_to_db("minidb", "predictor", export)
    workspace.ResetWorkspace()

    meta = exporter.load_from_db("predictor", "minidb", core.DeviceOption(caffe2_pb2.CUDA, 1))
    assert entries.GetBlobs(meta, keys.PARAMETERS_BLOB_TYPE + "_part") == ["w"]
    assert entries.GetBlobsByTypePrefix(meta, "") == ["w", "x", "y"]
    predict = entries.GetNet(meta, export.predict_net_name())
    assert (predict.type, predict.num_workers, predict.op[0].device_option.device_id) == ("dag", 2, 1)
    workspace.RunNetOnce(entries.GetNet(meta, export.global_init_name()))
    workspace.RunNetOnce(entries.GetNet(meta, export.predict_init_name()))
    workspace.FeedBlob("x", X)
    workspace.RunNetOnce(predict)
    np.testing.assert_array_equal(workspace.FetchBlob("y"), -X)
    with pytest.raises(FormatError, match="PREDICT_NET_TYPE_part"):
        exporter.prepare_prediction_net("predictor", "minidb")


def test_a_missing_parameter_and_a_wrong_file_are_named():
    net = core.Net("adding")
    net.Add(["x", "w"], "y")
    with pytest.raises(ops.BlobError, match='no blob "w"'):
        exporter.save_to_db("minidb", "predictor", exporter.PredictorExportMeta(net, ["w"], "x", "y"))
    write_minidb("examples", [("0", b"record")])
    with pytest.raises(FormatError, match="examples is not an exported predictor"):
        exporter.load_from_db("examples", "minidb")
    assert workspace.Blobs() == []


def start_training(build_optimizer):
    workspace.ResetWorkspace()
    model = ModelHelper("resumed")
    data, label = brew.db_input(model, ["data", "label"], batch_size=4, db="examples", db_type="minidb")
    image = brew.spatial_bn(model, brew.conv(model, data, "conv", 1, 3, 2), "bn", 3, is_test=False)
    dropped = brew.dropout(model, brew.relu(model, image, image), "dropped", is_test=False, random_seed=5)
    _, loss = model.SoftmaxWithLoss([brew.fc(model, dropped, "logits", 12, 2), label], ["prob", "loss"])
    model.AddGradientOperators([loss])
    build_optimizer(model, 0.05, policy="step", stepsize=3, gamma=0.5)
    workspace.RunNetOnce(model.param_init_net)
    state = workspace.Blobs()
    workspace.CreateNet(model.net)
    return model, state


@pytest.mark.parametrize(
    "build_optimizer",
    [optimizer.build_adam, lambda *args, **kwargs: optimizer.build_sgd(*args, momentum=0.9, **kwargs)],
    ids=["adam", "momentum"],
)
def test_a_resumed_checkpoint_continues_bit_for_bit(build_optimizer):
    rng = np.random.default_rng(0)
    examples = [(rng.normal(size=(1, 3, 3)).astype(np.float32), np.array(n % 2, np.int32)) for n in range(11)]
    protos = (caffe2_pb2.TensorProtos(protos=map(utils.NumpyArrayToCaffe2Tensor, each)) for each in examples)
    write_minidb("examples", [(str(n), each.SerializeToString()) for n, each in enumerate(protos)])

    def finish(model):
        workspace.RunNet(model.net, 6)
        values = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
        return {name: value.tobytes() for name, value in values.items() if isinstance(value, np.ndarray)}

    model, state = start_training(build_optimizer)
    workspace.RunNet(model.net, 5)
    workspace.RunOperatorOnce(core.CreateOperator("Save", state, [], db="checkpoint", db_type="minidb"))
    straight = finish(model)

    model, _ = start_training(build_optimizer)
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], db="checkpoint", db_type="minidb", load_all=1))
    resumed = finish(model)
    named = {"loss", "label", "_dropped_mask", *(name for name in state if name in straight)}
    assert named > {"bn_rm", "conv_w"}
    assert {name: resumed[name] for name in named} == {name: straight[name] for name in named}
