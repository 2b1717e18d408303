import sys

import numpy as np
import parallel_job
import pytest

from netbrew import ops
from netbrew.net import brew, core, data_parallel_model, optimizer, scope, workspace
from netbrew.net.data_parallel_model import _building
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import Initializer
from netbrew.proto import argument_value, caffe2_pb2
from netbrew.transforms import passes, rewrite

RANDOM = Initializer("GaussianFill")
SECOND_OF_TWO = {"engine": "MPI", "shard_id": 1, "num_shards": 2}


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
        ({"rendezvous": {"num_shards": 2}}, ValueError, "needs engine and shard_id"),
        ({"rendezvous": SECOND_OF_TWO | {"engine": "GLOO"}}, NotImplementedError, "not 'GLOO'"),
        ({"rendezvous": SECOND_OF_TWO | {"shard_id": 2}}, ValueError, "below num_shards=2"),
        ({"rendezvous": SECOND_OF_TWO | {"bucket_byte": 1}}, ValueError, 'Did you mean "bucket_bytes"'),
        ({"rendezvous": SECOND_OF_TWO | {"timeout_sec": 0}}, ops.OperatorError, "timeout_sec must be positive"),
        ({"dynamic_memory_management": True}, NotImplementedError, "dynamic_memory_management"),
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


@pytest.mark.parametrize(
    ("count", "options"),
    [(1, {}), (2, {}), (4, {}), (3, {"shared_model": True}), (2, {"optimize_gradient_memory": True})],
)
def test_devices_with_batch_norm_and_a_table_learn_what_one_net_does(count, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parallel_job.write_examples()
    expected = parallel_job.expected_weights(norm=True)
    workspace.ResetWorkspace()
    model = parallel_job.parallel_model(range(count), norm=True, combine_spatial_bn=True, **options)
    ops.set_seed(0)
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, parallel_job.STEPS)
    for device in range(1 if "shared_model" in options else count):
        parallel_job.assert_same_weights(parallel_job.weights_of(model, f"cpu_{device}/"), expected)


def normalised(model, loss_scale):
    return [brew.spatial_bn(model, "x", "bn", 1, is_test=False, momentum=0.0)]


@pytest.mark.parametrize(("broadcast", "means"), [(True, [1, 1]), (False, [1, 5])])
def test_running_statistics_follow_the_first_device(model, broadcast, means):
    data_parallel_model.Parallelize_CPU(
        model, nothing, normalised, nothing, devices=[0, 1], broadcast_computed_params=broadcast
    )
    feed_shards("x", np.float32([[0], [2], [4], [6]]), 2)
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 1)
    assert [workspace.FetchBlob(f"cpu_{device}/bn_rm").item() for device in (0, 1)] == means


def test_combined_batch_norm_refuses_unequal_batches(model):
    data_parallel_model.Parallelize_CPU(model, nothing, normalised, devices=[0, 1], combine_spatial_bn=True)
    for device in (0, 1):
        workspace.FeedBlob(f"cpu_{device}/x", np.ones((2 + device, 1), np.float32))
    data_parallel_model.RunInitNet(model)
    with pytest.raises(ops.DataError, match="combine_spatial_bn needs batches of the same size"):
        data_parallel_model.RunNet(model, 1)


def test_combined_batch_norm_has_only_forms_that_caffe2_runs():
    operators = parallel_job.parallel_model(range(3), norm=True, combine_spatial_bn=True).Proto().op
    forms = {(op.type, len(op.input), len(op.output)) for op in operators if op.type.startswith(("Spatial", "Channel"))}
    gradients = {("SpatialBNGradient", 5, 3), ("SpatialBNGradient", 7, 3)}
    assert forms == {("ChannelStats", 1, 2), ("SpatialBN", 7, 5), *gradients}


def residual_images(model, loss_scale):
    """Batch norms of the input, in place, on two branches, and of what no loss reads."""
    x = brew.conv(model, brew.spatial_bn(model, "x", "first", 2, is_test=False), "conv", 2, 3, 1)
    x = brew.tanh(model, brew.spatial_bn(model, x, x, 3, is_test=False), "act")
    left, right, _ = (brew.spatial_bn(model, x, name, 3, is_test=False) for name in ("left", "right", "unread"))
    total = model.Sum([model.Sin(left, "sin"), right, x], "total")
    return [model.Scale(model.SumElements(model.Cos(total, "cos"), "mean", average=1), "loss", scale=loss_scale)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pre_grad_net_transformer_fun": passes.freeze(names=["first", "left"])},
        {"pre_grad_net_transformer_fun": passes.to_nhwc},
        {"net_transformer_fun": passes.recompute()},
    ],
)
def test_combined_batch_norm_of_images_learns_what_one_device_does(options):
    images, learnt = np.random.default_rng(0).normal(1, 2, (6, 2, 3, 3)).astype(np.float32), []
    for count in (1, 3):
        workspace.ResetWorkspace()
        model = ModelHelper("images")
        data_parallel_model.Parallelize_CPU(
            model,
            nothing,
            residual_images,
            optimizer_builder_fun=lambda model: optimizer.build_sgd(model, 0.5),
            devices=range(count),
            combine_spatial_bn=True,
            **options,
        )
        feed_shards("x", images, count)
        ops.set_seed(0)
        data_parallel_model.RunInitNet(model)
        data_parallel_model.RunNet(model, 3)
        learnt.append(parallel_job.weights_of(model, f"cpu_{count - 1}/"))
    parallel_job.assert_same_weights(*learnt)


def test_combined_batch_norm_refuses_replicas_that_feed_each_other(model):
    def chained(model, loss_scale):
        x = core.BlobReference("cpu_0/bn") if model.params else "x"
        return [brew.spatial_bn(model, x, "bn", 1, is_test=False)]

    with pytest.raises(ops.OperatorError, match="independent replicas"):
        data_parallel_model.Parallelize_CPU(model, nothing, chained, devices=[0, 1], combine_spatial_bn=True)


@pytest.mark.parametrize("update", [descend, None])
def test_a_shared_model_has_one_copy_of_its_parameters(model, update):
    data_parallel_model.Parallelize_CPU(model, nothing, forward, update, devices=[0, 1], shared_model=True)
    feed_shards("x", np.ones((2, 3), np.float32), 2)
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 2)
    assert model.params == ["cpu_0/b", "cpu_0/c", "cpu_0/w"] and not workspace.HasBlob("cpu_1/w")
    np.testing.assert_array_equal(*workspace.FetchBlobs(["cpu_0/loss", "cpu_1/loss"]))


def test_gpu_replicas_run_on_the_cpu_and_say_so_once(caplog):
    _building._say_that_it_runs_on_the_cpu.cache_clear()
    for name in ("train", "test"):
        model = ModelHelper(name)
        data_parallel_model.Parallelize_GPU(model, nothing, forward, descend, devices=[1])
    workspace.FeedBlob("gpu_1/x", np.ones((1, 3), np.float32))
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 1)
    assert workspace.FetchBlob("gpu_1/w_velocity").any()
    assert ["run on the CPU" in message for message in caplog.messages] == [True]


def test_a_transform_reaches_the_reduction_and_the_updates():
    model = parallel_job.parallel_model([0, 1], SECOND_OF_TWO)
    before = [op.type for op in model.Proto().op]
    report = rewrite(lambda op, x, y: op.Sum(x, y))(lambda op, x, y: op.Add(x, y)).apply(model)
    assert report.applied == before.count("Sum") - 1  # that of the five squared norms
    assert [op.type for op in model.Proto().op].count("AddGradient") == 2
    assert ["cpu_0/fc_w_grad", "cpu_1/fc_w_grad"] in [op.input for op in model.Proto().op if op.type == "Add"]


# The nets of a rank, which are built without MPI


def test_buckets_leave_during_the_backward_pass_and_are_awaited_after_it():
    model = parallel_job.parallel_model([0], SECOND_OF_TWO | {"bucket_bytes": 60})
    kinds = ("FCGradient", "Allreduce", "AllreduceWait", "Allgather", "LearningRate")
    assert [op.type for op in model.Proto().op if op.type in kinds] == [
        *["FCGradient", "Allreduce"] * 2,
        *["AllreduceWait", "AllreduceWait", "Allgather", "LearningRate"],
    ]
    assert [sorted(op.input) for op in model.Proto().op if op.type == "Allreduce"] == [
        [f"cpu_0/{layer}_b_grad", f"cpu_0/{layer}_w_grad"] for layer in ("scores", "fc")
    ]


def test_readers_are_sharded_unless_they_say_how(model):
    for name, options in {"common": {}, "whole": {"num_shards": 1}}.items():
        model.CreateDB(name, "examples", "minidb", **options)

    def add_reader(model):
        model.CreateDB("own", "examples", "minidb")

    data_parallel_model.Parallelize_CPU(model, add_reader, forward, descend, devices=[0, 1], rendezvous=SECOND_OF_TWO)
    shards = {
        op.output[0]: [argument_value(arg) for arg in op.arg if "shard" in arg.name]
        for op in model.InitProto().op
        if op.type == "CreateDB"
    }
    assert shards == {"common": [1, 2], "whole": [1], "cpu_0/own": [2, 4], "cpu_1/own": [3, 4]}
    assert "cpu_0/own" not in data_parallel_model.GetCheckpointParams(model)


def test_several_ranks_say_how_to_install_mpi4py(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    data_parallel_model.Parallelize_CPU(model, nothing, forward, descend, devices=[0], rendezvous=SECOND_OF_TWO)
    with pytest.raises(ops.NetError, match=r'pip install "\.\[mpi\]"'):
        data_parallel_model.RunInitNet(model)
