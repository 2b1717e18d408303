"""Quantized tensors go wherever other tensors do, with their scale and zero point."""

import numpy as np
import pytest
from calls import apply, make

from netbrew import ops
from netbrew.net import _cli, core, pair, workspace
from netbrew.net.predictor import mobile_exporter
from netbrew.proto import caffe2_pb2, dequantize, quantize, quantized_type
from netbrew.transforms import Graph, passes, show

X = quantize([[1, -2, 3], [0.5, 0, -1]], quantized_type(0.5, 100))
W = quantize([[1, 2, 0], [-1, 0.25, 1]], quantized_type(0.25, 128))
B = quantize([0.5, -1], quantized_type(0.125, 0, np.int32))
Y = quantize(dequantize(X) @ dequantize(W).T + dequantize(B), quantized_type(0.125, 60))


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture
def net():
    workspace.blobs.update(x=X, w=W, b=B)
    net = core.Net("layer")
    net.Int8FC(["x", "w", "b"], "y", Y_scale=0.125, Y_zero_point=60)
    return net


def test_fetching_is_as_in_caffe2(net):
    workspace.RunNetOnce(net)
    data, scale, zero_point = workspace.FetchInt8Blob("y")
    assert_same(data, Y.view(np.uint8))
    assert (scale, zero_point) == (0.125, 60)
    assert_same(workspace.FetchInt8BlobRealVal("b"), np.float32([0.5, -1]))
    assert workspace.InferShapesAndTypes([net])[1]["y"] == caffe2_pb2.TensorProto.UINT8
    with pytest.raises(TypeError, match=r'"y" is quantized\. Use FetchInt8Blob'):
        workspace.FetchBlob("y")
    workspace.FeedBlob("plain", data)
    with pytest.raises(TypeError, match="Use FetchBlob"):
        workspace.FetchInt8Blob("plain")


def test_a_created_net_follows_new_scales_and_weights(net):
    workspace.CreateNet(net)
    for x, w in (X, W), (quantize(dequantize(X), quantized_type(0.25, 9)), W), (X, W[::-1]), (X, W):
        workspace.blobs.update(x=x, w=w)
        workspace.RunNet(net)
        assert_same(workspace.blobs["y"], quantize(dequantize(x) @ dequantize(w).T + dequantize(B), Y.dtype))


@pytest.mark.parametrize("type", ["Relu", "Transpose", "Cast"])
def test_other_operators_name_the_way_out(type):
    with pytest.raises(ops.ShapeError, match=r"(?s)quantized uint8 \(scale=0.5, zero_point=100\).*Int8Dequantize"):
        apply(type, X)


def test_save_and_load(net, tmp_path):
    where = {"db": str(tmp_path / "db"), "db_type": "minidb", "absolute_path": 1}
    workspace.RunOperatorOnce(make("Save", "w b", "", **where))
    workspace.ResetWorkspace()
    workspace.RunOperatorOnce(make("Load", "", "w b", **where))
    assert_same(workspace.blobs["w"], W)
    assert_same(workspace.blobs["b"], B)


def test_copies_and_branches(net, capsys):
    outer, other = core.Net("outer"), core.Net("other")
    other.Alias(other.Copy("w", "copy"), "y")
    outer.If(["choice", "x", "w", "b"], "y", then_net=net.Proto(), else_net=other.Proto())
    outer.Print("y", [])
    for choice, expected in (True, Y), (False, W):
        workspace.FeedBlob("choice", np.array(choice))
        workspace.RunNetOnce(outer)
        assert_same(workspace.blobs["y"], expected)
    assert "zero_point=128). Dims: (2,3,): 132,136,128," in capsys.readouterr().err


def test_exported_nets_predict(net, tmp_path):
    pair.save(tmp_path, net, "x", "y")
    pairs = pair.load(tmp_path), mobile_exporter.Export(workspace, net, ["w", "b"])
    workspace.ResetWorkspace()
    for nets in pairs:
        assert_same(workspace.Predictor(*nets).run([X])[0], Y)


def test_constants_fold(net):
    init = core.Net("init")
    init.GivenTensorFill([], "floats", shape=W.shape, values=dequantize(W))
    mobile_exporter.add_tensor(init.Proto(), "b", B)
    quantizing = make("Int8Quantize", "floats", "w", Y_scale=0.25, Y_zero_point=128)
    predict = caffe2_pb2.NetDef(op=[quantizing, *net.Proto().op], external_input=["x"], external_output=["y"])
    passes.fold_constants.apply(predict, {"x": ops.Spec(X.shape, X.dtype)}, init_net=init.Proto(), verify=True)
    assert [op.type for op in predict.op] == ["Int8FC"]
    workspace.ResetWorkspace()
    assert_same(workspace.Predictor(init.Proto(), predict).run([X])[0], Y)


def test_a_transform_can_add_a_quantized_weight(net):
    init = caffe2_pb2.NetDef()
    graph = Graph(net.Proto(), init_net=init)
    added = [graph.before(graph.nodes[0]).constant(array) for array in (W, B)]
    assert [value.dtype for value in added] == [W.dtype, B.dtype]


def test_a_summary_counts_the_products(net):
    shapes = {name: ops.Spec(array.shape, array.dtype) for name, array in zip("xwb", (X, W, B), strict=True)}
    assert str(show.summary(net.Proto(), shapes)).split()[-1] == "24"


def test_the_command_line(net, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pair.save("model", net, "x", "y")
    np.save("x.npy", X)
    for line in "show model --input x=x.npy", "run model --input x=x.npy -o out.npz":
        assert _cli.main(line.split()) == 0
        assert "quantized uint8 (scale=0.125, zero_point=60)" in capsys.readouterr().out
    with np.load("out.npz") as saved:
        assert_same(saved["y"], Y)
