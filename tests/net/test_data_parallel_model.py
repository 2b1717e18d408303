import numpy as np
import pytest

from netbrew.net import core, data_parallel_model, scope, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import Initializer
from netbrew.proto import caffe2_pb2

RANDOM = Initializer("GaussianFill")


@pytest.fixture
def model():
    return ModelHelper("parallel")


def nothing(model):
    pass


def forward(model, loss_scale):
    """The loss is the sum of tanh(x . w + b + c), in which b and c get one gradient blob."""
    bias = model.Sum([model.create_param(name, [2], RANDOM) for name in "bc"], "bias")
    return [model.Tanh(model.FC(["x", model.create_param("w", [2, 3], RANDOM), bias], "h"), "loss")]


def descend(model):
    """velocity += gradient; param -= 0.1 * velocity"""
    for param in model.GetParams():
        velocity = model.param_init_net.ConstantFill(param, param + "_velocity")
        model.Sum([velocity, model.param_to_grad[param]], velocity)
        model.Sum([param, model.Scale(velocity, param + "_step", scale=-0.1)], param)


def feed_shards(name, batch, count):
    for device, shard in enumerate(np.split(batch, count)):
        workspace.FeedBlob(f"cpu_{device}/{name}", shard)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_devices_learns_what_numpy_does(model, count):
    rng = np.random.default_rng(0)
    x, w, b, c = (rng.standard_normal(shape, np.float32) for shape in [(8, 3), (2, 3), 2, 2])
    data_parallel_model.Parallelize_CPU(model, nothing, forward, descend, devices=range(count))
    feed_shards("x", x, count)
    data_parallel_model.RunInitNet(model)
    for name, value in {"w": w, "b": b, "c": c}.items():
        workspace.FeedBlob(f"cpu_0/{name}", value)
    data_parallel_model.FinalizeAfterCheckpoint(model)
    data_parallel_model.RunNet(model, 3)

    w_velocity = b_velocity = 0
    for _ in range(3):
        dh = 1 - np.tanh(x @ w.T + b + c) ** 2
        w_velocity, b_velocity = w_velocity + dh.T @ x, b_velocity + dh.sum(0)
        w, b, c = w - 0.1 * w_velocity, b - 0.1 * b_velocity, c - 0.1 * b_velocity
    for device in range(count):
        for name, expected in {"w": w, "b": b, "c": c}.items():
            np.testing.assert_allclose(workspace.FetchBlob(f"cpu_{device}/{name}"), expected, atol=1e-4)


def test_sparse_gradients_are_joined(model):
    def lookup(model, loss_scale):
        return [model.Gather([model.create_param("table", [5, 1], RANDOM), "ids"], "loss")]

    data_parallel_model.Parallelize_CPU(model, nothing, lookup, nothing, devices=[0, 1])
    feed_shards("ids", np.int32([4, 0, 4, 2]), 2)
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 2)
    for info in model.GetOptimizationParamInfo():
        ids, rows = workspace.FetchBlobs(list(info.grad))
        assert np.bincount(ids, rows.ravel()).tolist() == [1, 0, 1, 0, 2]
    assert workspace.FetchBlob("cpu_0/ids").tolist() == [4, 0]


def test_a_forward_only_model_starts_equal_on_all_devices(model):
    data_parallel_model.Parallelize_CPU(model, nothing, forward, devices=[0, 1])
    feed_shards("x", np.ones((2, 3), np.float32), 2)
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 1)
    assert not model.gradient_ops_added
    np.testing.assert_array_equal(*workspace.FetchBlobs(["cpu_0/loss", "cpu_1/loss"]))


def test_builders_are_called_in_caffe2s_order_and_scopes(model):
    calls = []

    def note(what, then=lambda *_: None):
        def builder(model, *arguments):
            device = scope.CurrentDeviceScope()
            calls.append((what, scope.CurrentNameScope(), device and device.device_id, *arguments))
            return then(model, *arguments)

        return builder

    data_parallel_model.Parallelize(
        model,
        note("input"),
        note("forward", forward),
        None,
        *map(note, ["optimizer", "sync", "first", "second"]),
        [3, 1],
    )
    assert calls == [
        ("input", "gpu_3/", 3),
        ("forward", "gpu_3/", 3, 0.5),
        ("input", "gpu_1/", 1),
        ("forward", "gpu_1/", 1, 0.5),
        ("first", "", None),
        ("second", "", None, 2, "gpu", caffe2_pb2.CUDA),
        ("optimizer", "", None),
        ("sync", "gpu_3/", 3),
        ("sync", "gpu_1/", 1),
    ]


def test_checkpoints_hold_one_replica_and_the_shared_state(model):
    def counted_descent(model):
        descend(model)
        if not model.param_init_net.BlobIsDefined("step"):
            step = model.param_init_net.ConstantFill(
                [], core.BlobReference("step"), shape=[1], dtype=core.DataType.INT64
            )
            model.LearningRate(model.Iter(step, step), "rate", base_lr=1.0, policy="fixed")

    data_parallel_model.Parallelize_CPU(model, nothing, forward, counted_descent, devices=[0, 1])
    expected = {f"cpu_0/{name}{suffix}" for name in "wbc" for suffix in ("", "_velocity")}
    assert data_parallel_model.GetCheckpointParams(model) == {*expected, "step"}
    assert data_parallel_model.GetLearningRateBlobNames(model) == ["cpu_0/rate"]


def test_only_the_listed_blobs_are_copied_after_a_checkpoint(model):
    data_parallel_model.Parallelize_CPU(model, nothing, forward, descend, devices=[0, 1])
    workspace.RunNetOnce(model.param_init_net)
    for name in "bc":
        workspace.FeedBlob(f"cpu_0/{name}", np.float32([7, 7]))
    data_parallel_model.FinalizeAfterCheckpoint(model, ["cpu_0/b", "step"])
    assert [workspace.FetchBlob(f"cpu_1/{name}")[0] == 7 for name in "bc"] == [True, False]


def test_the_predictor_is_the_first_replica(model):
    data_parallel_model.Parallelize_CPU(model, nothing, forward, descend, devices=[0, 1])
    net, needed = data_parallel_model.ExtractPredictorNet(model, ["x"], ["h"], None)
    assert (net.external_inputs[0], net.external_outputs) == ("x", ["h"])
    assert needed == ["cpu_0/b", "cpu_0/c", "cpu_0/w"]


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"rendezvous": {"num_shards": 2}}, NotImplementedError, "rendezvous"),
        ({"shared_model": True}, NotImplementedError, "shared_model"),
        ({"device": [0]}, TypeError, "device"),
        ({"devices": [0, 0]}, ValueError, "different ids"),
        ({"optimizer_builder_fun": nothing}, ValueError, "not both"),
        ({"net_transformer_fun": "clip"}, TypeError, "net_transformer_fun must be callable"),
    ],
)
def test_bad_options_are_refused_by_name(model, options, error, says):
    with pytest.raises(error, match=says):
        data_parallel_model.Parallelize_CPU(model, nothing, forward, descend, **options)
    assert not model.Proto().op and not model.params


def test_training_needs_a_loss(model):
    with pytest.raises(ValueError, match="return a list of losses"):
        data_parallel_model.Parallelize_CPU(model, nothing, lambda *_: None, descend, devices=[0])
