"""`backend`, `frontend` and `helper`, as Caffe2's programs use them."""

import numpy as np
import onnx
import pytest
from onnx_models import model_of, noise, reference

from netbrew.net import brew, core, model_helper, workspace
from netbrew.net.onnx import ConversionError, backend, frontend, helper
from netbrew.net.onnx.workspace import Workspace
from netbrew.net.predictor import mobile_exporter
from netbrew.ops import BlobError, OperatorError

A, B, W = noise(2, 3), noise(2, 3, seed=1), noise(3, 3)
FLOAT = onnx.TensorProto.FLOAT


def two_by_two():
    body = "s = Add(a, b) sum = MatMul(s, w) rest = Sub(a, b)"
    return model_of("(float[2,3] a, float[2,3] b) => (float[2,3] sum, float[2,3] rest)", body, w=W)


def upscaler():
    """A convolution and a pixel shuffle, with the weights among the inputs as old exporters list them."""
    signature = "(float[1,1,6,6] image, float[4,1,3,3] w, float[4] b) => (float[1,1,12,12] big)"
    body = "c = Conv<pads=[1,1,1,1]>(image, w, b) r = Relu(c) big = DepthToSpace<blocksize=2>(r)"
    return model_of(signature, body, 9, w=noise(4, 1, 3, 3), b=noise(4))


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_inputs_go_by_position_or_by_name_and_so_do_outputs():
    rep = backend.prepare(two_by_two(), device="CUDA:0")
    assert rep.uninitialized == ["a", "b"]
    for outputs in (rep.run([A, B]), rep.run({"b": B, "a": A}), backend.run_model(two_by_two(), (A, B))):
        close(outputs[0], (A + B) @ W)
        assert outputs["rest"] is outputs.rest is outputs[1]
        close(outputs.rest, A - B)
    assert workspace.Blobs() == [] and rep.workspace.HasBlob("sum")


def test_the_declared_sizes_bind_nobody():
    model = upscaler()
    rep, image = backend.prepare(model), noise(2, 1, 5, 7)
    assert model == upscaler()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    close(rep.run(image).big, reference(model, {"image": image})[0])


def test_a_model_that_needs_its_sizes_keeps_them():
    model = model_of("(float[2,1,3] x) => (float[2,3] y)", "y = Squeeze(x)")
    close(backend.run_model(model, A[:, None]).y, A)


def test_an_opset_from_before_broadcasting():
    model = model_of("(float[2,3] x, float[2] b) => (float[2,3] y)", "y = Add<broadcast=1, axis=0>(x, b)", 6, b=A[:, 0])
    close(backend.run_model(model, B).y, B + A[:, :1])


def test_a_given_weight_stays():
    rep, image = backend.prepare(upscaler()), noise(1, 1, 6, 6)
    rep.run({"image": image, "w": np.zeros((4, 1, 3, 3), np.float32), "b": np.ones(4, np.float32)})
    close(rep.run(image).big, np.ones((1, 1, 12, 12)))


def test_bad_calls_are_refused():
    rep = backend.prepare(two_by_two())
    with pytest.raises(BlobError, match=r"\['a', 'b'\], but the call gave 1"):
        rep.run(A)
    with pytest.raises(BlobError, match='needs a value for "b"'):
        rep.run({"a": A})
    with pytest.raises(BlobError, match='no input "c"'):
        rep.run({"a": A, "b": B, "c": A})
    with pytest.raises(OperatorError, match='prepare: has no argument "fast"'):
        backend.prepare(two_by_two(), fast=True)
    with pytest.raises(ValueError, match="'TPU'"):
        backend.prepare(two_by_two(), "TPU")
    with pytest.raises(TypeError, match=r"expected an ONNX model.*not a str"):
        backend.prepare("model.onnx")
    unknown = model_of("(float[2] x) => (float[2] y)", "y = local.Mystery(x)")
    with pytest.raises(ConversionError, match="Mystery"):
        backend.prepare(unknown)
    assert not backend.is_compatible(unknown) and backend.is_compatible(two_by_two())
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")


def test_one_node():
    close(backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["y"]), [A, B]).y, A - B)
    close(backend.run_node(onnx.helper.make_node("Add", ["a", "a"], ["y"]), {"a": A})["y"], 2 * A)
    summing = onnx.helper.make_node("ReduceSum", ["a", "axes"], ["y"], keepdims=0)
    close(backend.run_node(summing, [A, np.int64([1])], opset_version=13)[0], A.sum(1))


def test_a_prepared_model_is_exported_for_mobile():
    rep, image = backend.prepare(upscaler()), noise(1, 1, 6, 6)
    (wanted,) = rep.run({"image": image})
    init_net, predict_net = mobile_exporter.Export(rep.workspace, rep.predict_net, rep.predict_net.external_input)
    workspace.RunNetOnce(init_net)
    workspace.RunNetOnce(predict_net)
    close(workspace.FetchBlob("big"), wanted)
    close(workspace.Predictor(init_net, predict_net).run([-image])[0], rep.run(-image).big)


def test_the_nets_of_a_model_are_saved_and_run(tmp_path):
    init_net, predict_net = backend.Caffe2Backend.onnx_graph_to_caffe2_net(two_by_two())
    assert [name for op in init_net.op for name in op.output] == ["w"]
    helper.save_caffe2_net(predict_net, tmp_path / "net.pb", output_txt=True)
    assert helper.load_caffe2_net(tmp_path / "net.pb") == helper.load_caffe2_net(tmp_path / "net.pbtxt") == predict_net
    own, outputs = helper.c2_native_run_net(init_net, predict_net, [A, B])
    close(outputs.sum, (A + B) @ W)
    close(own.FetchBlob("w"), W)
    close(workspace.Predictor(init_net, predict_net).run([A, B])[1], A - B)
    close(backend.Caffe2Rep(init_net, predict_net, Workspace(), ["b", "a"]).run([A, B]).rest, B - A)
    close(helper.c2_native_run_op(core.CreateOperator("Sub", ["a", "b"], "y"), [A, B])[1].y, A - B)


def test_benchmarks_run_as_often_as_they_are_told(capsys):
    init, net = core.Net("init"), core.Net("timed")
    net.Relu(init.ConstantFill([], "x", shape=[4]), "y")
    assert helper.benchmark_caffe2_model(init.Proto(), net.Proto()) > 0
    assert "Relu y" in capsys.readouterr().out
    calls = []
    helper.benchmark_pytorch_model(calls.append, [1], warmup_iters=2, main_iters=3)
    assert calls == [1] * 5


def test_a_workspace_of_ones_own():
    own = Workspace()
    own.FeedBlob("x", A)
    with pytest.raises(BlobError):
        own.FetchBlob("y")
    workspace.FeedBlob("y", B)
    assert (own.Blobs(), workspace.Blobs()) == (["x"], ["y"])
    own.ResetWorkspace()
    assert (own.Blobs(), workspace.Blobs()) == ([], ["y"])


def test_nets_become_a_model_of_the_given_shapes():
    model = model_helper.ModelHelper("dense")
    brew.relu(model, brew.fc(model, "x", "y", 3, 3), "y")
    workspace.RunNetOnce(model.param_init_net)
    init_net, predict_net = mobile_exporter.Export(workspace, model.net, model.params)
    converted = frontend.caffe2_net_to_onnx_model(predict_net, init_net, {"x": (FLOAT, (2, 3)), "y": (FLOAT, (2, 3))})
    onnx.checker.check_model(converted)
    assert [[dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in converted.graph.input] == [[2, 3]]
    weights = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in frontend.caffe2_init_net_to_initializer(init_net)
    }
    close(weights["y_w"], workspace.FetchBlob("y_w"))
    close(reference(converted, {"x": A})[0], np.maximum(A @ weights["y_w"].T, 0))

    info = {"y_b": (FLOAT, (3,)), "y_w": (FLOAT, (3, 3)), "x": (FLOAT, (2, 3))}
    graph = frontend.caffe2_net_to_onnx_graph(predict_net, value_info=info)
    assert [each.name for each in graph.input] == ["x", "y_w", "y_b"]


def test_another_opset_is_refused(monkeypatch):
    monkeypatch.setattr(frontend.Caffe2Frontend, "target_opset_version", 9)
    with pytest.raises(NotImplementedError, match="target_opset_version"):
        frontend.caffe2_net_to_onnx_model(core.Net("net").Proto())


def test_ssa_rewrite_gives_each_value_a_name_of_its_own():
    net = core.Net("reusing")
    net.Relu("x", "x")
    net.Add(["x", "x_1"], "y")
    net.AddExternalOutput(net.Negative("y", "y"))
    frontend.ssa_rewrite(net_def := net.Proto(), None, {})
    assert [(*op.input, *op.output) for op in net_def.op] == [("x", "x_1_2"), ("x_1_2", "x_1", "y_1"), ("y_1", "y_2")]
    assert net_def.external_output == ["y_2"]
