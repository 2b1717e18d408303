"""Caffe2's lesser functions, and arguments in the places where its programs pass them."""

import functools

import numpy as np
import pytest

from netbrew.net import brew, core, memonger, model_helper, optimizer, utils, workspace
from netbrew.net.net_builder import NetBuilder
from netbrew.net.predictor import predictor_exporter
from netbrew.ops import BlobError, OperatorError
from netbrew.proto import FormatError, caffe2_pb2

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def chain():
    net = core.Net("chain")
    net.AddExternalOutput(net.Relu("x", "a").Sqr([], "b").Negative([], "c").Abs([], "d").Relu([], "y"))
    workspace.FeedBlob("x", X)
    return net


def test_a_workspace_runs_a_plan_on_its_own_blobs():
    net, plan, own = core.Net("double"), core.Plan("plan"), workspace.C.Workspace()
    net.Add(["x", "x"], "x")
    plan.AddStep(step := core.execution_step("step", net, num_iter=2))
    own.create_blob("x").feed(X)
    for each in (plan, plan.Proto(), step):
        own.run(each)
    np.testing.assert_array_equal(own.fetch_blob("x"), 64 * X)
    assert workspace.Blobs() == []


def test_a_blob_is_serialized_as_caffe2_does_it():
    workspace.FeedBlob("s", b"hi")
    assert workspace.SerializeBlob("s") == b'\n\x01s\x12\x0bstd::string"\x02hi'
    for value in (X, np.arange(1_000_001, dtype=np.uint8), np.zeros((0, 2), np.int64)):
        workspace.FeedBlob("x", value)
        workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
        np.testing.assert_array_equal(workspace.FetchBlob("y"), value, strict=True)
    with pytest.raises(FormatError, match='blob "z"'):
        workspace.DeserializeBlob("z", b"\xff")
    assert not workspace.HasBlob("z")
    workspace.CreateBlob("empty")
    with pytest.raises(BlobError, match="no value"):
        workspace.SerializeBlob("empty")


def test_small_names():
    with core.NameScope("gpu_0"):
        assert workspace.GetNameScope() == "gpu_0/"
    workspace.CreateNet(net := chain())
    assert len(workspace.C.benchmark_net(net.Name(), 0, 1, True)) == 6
    utils.raiseIfNotEqual([1], [1], "same")
    with pytest.raises(ValueError, match=r"sizes differ\. 1 != 2"):
        utils.raiseIfNotEqual(1, 2, "sizes differ")


def test_memongers_accounts():
    net = chain().Proto()
    workspace.RunNetOnce(net)
    sizes = memonger.collect_blob_sizes(net)
    assert sizes == dict.fromkeys("xabcdy", 24)
    result = memonger.optimize_interference(net, ["x"], None, sizes, memonger.AssignmentAlgorithm.DYNAMIC_PROGRAMMING)
    assert memonger.compute_statistics(result.assignments) == (4 * 24, 2 * 24)
    assert result.net != net and memonger.verify_graph_equality(net, result.net)
    result.net.op[2].input[0] = "x"
    assert not memonger.verify_graph_equality(net, result.net)

    shapes, types = workspace.InferShapesAndTypes([net])
    net.op.insert(2, core.CreateOperator("Free", "a", "a"))
    net.op[-1].device_option.device_type = caffe2_pb2.CUDA
    by_type = dict.fromkeys(["Relu", "Sqr", "Negative", "Abs"], 24)
    assert memonger.estimate_memory_usage([net], shapes, types, caffe2_pb2.DeviceOption()) == (96, 72, by_type)
    assert len(net.op) == 6


def test_save_to_db_takes_a_device_and_saves_arguments(tmp_path):
    net, path = core.Net("scaled"), str(tmp_path / "model.mdl")
    net.Mul(["x", "w"], "y")
    workspace.FeedBlob("w", X)
    meta = predictor_exporter.PredictorExportMeta(net, ["w"], ["x"], ["y"], trainer_prefix="first")
    assert meta.train_plan_name() == "first_TRAIN_PLAN_TYPE"
    predictor_exporter.save_to_db("minidb", path, meta, use_ideep=False, chunk_size=2)
    assert b"w#%2" in (tmp_path / "model.mdl").read_bytes()
    with pytest.raises(OperatorError, match="chunk_sise"):
        predictor_exporter.save_to_db("minidb", path, meta, chunk_sise=2)
    with pytest.raises(OperatorError, match='load_from_db: has no argument "lazy"'):
        predictor_exporter.load_from_db(path, "minidb", lazy=True)


def test_net_builders_arguments():
    assert NetBuilder.current(required=False) is None
    with NetBuilder("outer") as outer, NetBuilder(None, None, False, None, "full") as inner:
        assert inner.name == "full" and NetBuilder.current() is inner and NetBuilder.current(outer) is outer
    with pytest.raises(NotImplementedError, match="_stop_blob_required"):
        NetBuilder("block", None, True)


@pytest.mark.parametrize(
    ("layer", "arguments", "expected"),
    [
        (brew.conv, (4, 4, 3, None, None, None, None, 2), {"group": 2}),
        (brew.group_conv, (4, 4, 3, None, None, 2), {"group": 2}),
        (brew.conv_nd, (4, 4, [3], None, None, None, None, 2, None, "NHWC"), {"group": 2, "order": b"NHWC"}),
        (brew.conv_transpose, (4, 4, 3, None, None, False, "NHWC"), {"order": b"NHWC"}),
        (brew.spatial_bn, (4, 1.0, 0.0, None, None, None, None, "NHWC"), {"order": b"NHWC"}),
        (brew.spatial_gn, (4, 1.0, 0.0, None, None, None, None, "NHWC"), {"order": b"NHWC"}),
        (brew.instance_norm, (4, "NHWC"), {"order": b"NHWC"}),
        (functools.partial(brew.lrn, size=3), ("NHWC", False), {"order": b"NHWC"}),
        (functools.partial(brew.max_pool, kernel=2), (False, "NHWC"), {"order": b"NHWC"}),
    ],
)
def test_layers_take_their_arguments_by_position(layer, arguments, expected):
    model = model_helper.ModelHelper("positional")
    layer(model, "x", "y", *arguments)
    assert utils.ArgsToDict(model.net.Proto().op[-1].arg).items() >= expected.items()


def test_optimizers_take_their_arguments_by_position():
    adam = optimizer.AdamOptimizer(0.1, 0.9, 0.99, 1e-8, "fixed", False, 0.01, True, "mean", False, "SIMD")
    assert (adam.sparse_dedup_aggregator, adam.engine) == ("mean", "SIMD")
    with pytest.raises(NotImplementedError, match="use_lr_adaption"):
        optimizer.AdamOptimizer(0.1, 0.9, 0.99, 1e-8, "fixed", True)
