"""Whole nets to ONNX, and `netbrew convert` in both directions."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from random_nets import random_net

from netbrew import ops
from netbrew.net import _cli, core, pair, workspace
from netbrew.net.onnx import ConversionError, _saving, export_model, save_model, verify
from netbrew.net.onnx._export.rules import RULES, Rule
from netbrew.proto import load_net, quantize, quantized_type, save_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import Graph, VerificationError, declare_roles
from netbrew.transforms._graph import fill_operators

op = core.CreateOperator


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def net(*operators, outputs=()):
    return NetDef(name="net", op=operators, external_output=outputs)


def filled(**weights):
    return NetDef(name="init", op=[fill for name, array in weights.items() for fill in fill_operators(name, array)])


def shapes(values):
    return {v.name: [dim.dim_param or dim.dim_value or None for dim in v.type.tensor_type.shape.dim] for v in values}


def types(model):
    return Counter(node.op_type for node in model.graph.node)


def agree(model, init, predict, **inputs):
    onnx.checker.check_model(model, full_check=True)
    assert verify(model, init, predict, inputs, tolerance=1e-5)


def problems(*arguments, **keywords):
    with pytest.raises(ConversionError) as caught:
        export_model(*arguments, **keywords)
    return [str(problem) for problem in caught.value.problems]


def classifier(order="NCHW"):
    w = normal(4, 3, 3, 3)
    init = filled(w=w, b=normal(4), gain=normal(4, seed=1), fc_w=normal(5, 4), fc_b=normal(5))
    predict = net(
        op("Conv", ["data", "w", "b"], "h", kernel=3, order=order),
        op("Relu", "h", "h"),
        op("MaxPool", "h", "pool", kernel=3, stride=2, legacy_pad=3, order=order),
        op("Conv", ["data", "w", "b"], "h", kernel=3, stride=2, order=order),
        op("AveragePool", "pool", "pool", global_pooling=1, order=order),
        op("AveragePool", "h", "h", global_pooling=1, order=order),
        op("Sum", ["pool", "h"], "h"),
        op("Mul", ["h", "gain"], "h", broadcast=1, axis_str="C", order=order),
        op("Dropout", "h", ["h", "mask"], is_test=1),
        op("FC", ["h", "fc_w", "fc_b"], "scores"),
        op("Softmax", "scores", "scores"),
    )
    declare_roles(predict, parameters=["gain"])
    return init, predict


def test_only_the_batch_is_free_by_default():
    init, predict = classifier()
    before = init.SerializeToString(), predict.SerializeToString()
    model = export_model(init, predict, {"data": (1, 3, 8, 9)})
    assert shapes(model.graph.input) == {"data": ["batch", 3, 8, 9]}
    assert shapes(model.graph.output) == {"scores": ["batch", 5]}
    assert {node.domain for node in model.graph.node} == {""}
    agree(model, init, predict, data=normal(3, 3, 8, 9))
    assert (init.SerializeToString(), predict.SerializeToString()) == before


def test_with_no_shape_an_image_may_have_any_size():
    init, predict = classifier()
    model = export_model(init, predict)
    assert shapes(model.graph.input) == {"data": ["batch", "data_1", "data_2", "data_3"]}
    for height, width in (5, 6), (8, 7):
        agree(model, init, predict, data=normal(2, 3, height, width))


def test_free_axes_and_other_outputs():
    init, predict = classifier()
    model = export_model(init, predict, {"data": normal(1, 3, 8, 8)}, free_axes={"data": [2, -1]}, outputs=["pool"])
    assert shapes(model.graph.input) == {"data": [1, 3, "data_2", "data_3"]}
    assert "Gemm" not in types(model)
    agree(model, init, predict, data=normal(1, 3, 6, 11))


def test_an_nhwc_net_is_transposed_only_at_its_ends():
    init, predict = classifier("NHWC")
    del predict.op[7:]
    model = export_model(init, predict, {"data": (1, 8, 9, 3)})
    assert types(model)["Transpose"] == 3  # the input once for each reader, and the output
    agree(model, init, predict, data=normal(2, 8, 9, 3))


@pytest.mark.parametrize("kernel, stride, pad", [(2, 2, 0), (3, 2, 1), (2, 3, 1), (3, 1, 2), (1, 2, 0), (4, 3, 0)])
def test_caffe_padding_holds_at_every_size(kernel, stride, pad):
    window = {"kernels": [kernel], "strides": [stride], "pads": [pad, pad], "legacy_pad": 3}
    predict = net(
        op("MaxPool", "x", "largest", **window),
        op("AveragePool", "x", "mean", **window),
        op("AveragePool", "x", "padded_mean", count_include_pad=1, **window),
    )
    model = export_model(NetDef(), predict, {"x": (1, 2, 8)}, free_axes={"x": [2]})
    for size in range(kernel, kernel + stride + 1):
        agree(model, NetDef(), predict, x=normal(1, 2, size))


@pytest.mark.parametrize("shape, declared", [([2, 3, 8, 9], ["batch", 3, 8, 9]), ([1], None), ([0], None)])
def test_the_init_net_may_hold_the_inputs_place(shape, declared):
    init, predict = classifier()
    init.op.append(op("ConstantFill", [], "data", shape=shape))
    model = export_model(init, predict)
    assert shapes(model.graph.input) == {"data": declared or ["batch", "data_1", "data_2", "data_3"]}
    agree(model, init, predict, data=normal(1, 3, 8, 9))


def test_zeros_that_may_be_a_placeholder_are_asked_about():
    init, predict = net(op("ConstantFill", [], "z", shape=[1, 2])), net(op("Add", ["x", "z"], "y"))
    with pytest.raises(ConversionError, match='nothing says whether "z" is an input or a weight'):
        export_model(init, predict, {"x": (1, 2)})
    declare_roles(predict, constants=["z"])
    assert list(shapes(export_model(init, predict, {"x": (1, 2)}).graph.input)) == ["x"]


def test_the_init_net_is_evaluated_and_random_weights_repeat():
    init = net(
        op("XavierFill", [], "raw", shape=[3, 4]), op("Transpose", "raw", "w"), op("RangeFill", [], "b", shape=[4])
    )
    predict = net(op("Sqr", "w", "squares"), op("FC", ["x", "squares", "b"], "y"))
    model = export_model(init, predict)
    assert types(model) == {"Gemm": 1} and model == export_model(init, predict)
    agree(model, init, predict, x=normal(2, 3))


@pytest.mark.parametrize("seed", range(20))
def test_random_nets_with_reused_names(seed):
    predict, feeds = random_net(seed, np.float32)
    inputs = {name: feeds[name] for name in Graph(predict.Proto()).inputs}
    model = export_model(NetDef(), predict, inputs, outputs=["loss"])
    onnx.checker.check_model(model, full_check=True)
    assert verify(model, NetDef(), predict, inputs)


def test_what_no_output_needs_is_left_out():
    predict = net(op("Softmax", "x", "p"), op("Accuracy", ["p", "label"], "accuracy"), op("Print", "p", []))
    model = export_model(NetDef(), predict, {"x": (2, 3)}, outputs=["p"])
    assert types(model) == {"Softmax": 1}
    agree(model, NetDef(), predict)


def test_outputs_that_are_inputs_constants_or_the_same_value():
    operators = op("Relu", "x", "x"), op("Copy", "x", "y"), op("ConstantFill", [], "c", shape=[2], value=3)
    predict = net(*operators, outputs=["x", "y", "c"])
    model = export_model(NetDef(), predict, {"x": (2, 3)})
    assert list(shapes(model.graph.output)) == ["x_output", "y", "c"]
    agree(model, NetDef(), predict, x=normal(4, 3))


def test_a_shape_that_the_net_computes_follows_the_batch():
    predict = net(
        op("Shape", "x", "batch", axes=[0]),
        op("GivenTensorInt64Fill", [], "rest", shape=[2], values=[2, -1]),
        op("Concat", ["batch", "rest"], ["shape", "sizes"], axis=0),
        op("Reshape", ["x", "shape"], ["y", "old"]),
        op("Softmax", "y", "y"),
    )
    agree(export_model(NetDef(), predict, {"x": (1, 6)}), NetDef(), predict, x=normal(3, 6))


def test_a_lookup_takes_any_number_of_ids():
    init, predict = filled(table=normal(9, 4)), net(op("SparseLengthsSum", ["table", "ids", "lengths"], "y"))
    model = export_model(init, predict)
    assert shapes(model.graph.input) == {"ids": ["batch"], "lengths": ["lengths_batch"]}
    for ids, lengths in ([8, 0, 0], [0, 2, 0, 1, 0]), ([], [0]):
        agree(model, init, predict, ids=np.int32(ids), lengths=np.int32(lengths))


def test_if_gives_what_its_branches_write():
    inner = op("If", "twice", [], then_net=net(op("Scale", "y", "y", scale=2.0)))
    predict = net(
        op("ConstantFill", [], "y", shape=[1]),
        op("IsEmpty", "x", "empty"),
        op("If", "empty", [], then_net=net(), else_net=net(op("FC", ["x", "w", "b"], "y"), inner)),
        outputs=["y"],
    )
    init = filled(w=normal(2, 3), b=normal(2))
    model = export_model(init, predict, {"x": (1, 3), "twice": np.array(True)})
    for rows, twice in (0, True), (2, True), (2, False):
        agree(model, init, predict, x=normal(rows, 3), twice=np.array(twice))


def test_if_on_a_constant_is_the_chosen_branch():
    predict = net(op("If", "flag", "y", then_net=net(op("Relu", "x", "y")), else_net=net(op("Tanh", "x", "y"))))
    assert types(export_model(filled(flag=np.array(True)), predict, {"x": (2,)})) == {"Relu": 1}


def test_quantized_layers_run_in_integer_kernels(tmp_path):
    weights, biases = quantized_type(0.02, 128), quantized_type(0.02 * 0.03, 0, np.int32)
    init = filled(
        w=quantize(normal(8, 3, 3, 4), weights),
        b=quantize(normal(8), biases),
        scales=np.linspace(0.5, 1, 8, dtype=np.float32),
        fc_w=quantize(normal(8, 8), weights),
        fc_b=quantize(normal(8), quantized_type(0.02 * 0.2, 0, np.int32)),
    )
    levels = {"Y_scale": 0.2, "Y_zero_point": 30}
    predict = net(
        op("Int8Quantize", "x", "q", Y_scale=0.03, Y_zero_point=128),
        op("Int8ConvRelu", ["q", "w", "b", "scales"], "h", kernel=3, order="NHWC", **levels),
        op("Int8Sum", ["h", "h"], "h", **levels),
        op("Int8MaxPool", "h", "h", kernel=2, order="NHWC", **levels),
        op("Int8FCPerChannel", ["h", "fc_w", "fc_b", "scales"], "q", Y_scale=0.8, Y_zero_point=128),
        op("Int8Dequantize", "q", "y"),
    )
    model = export_model(init, predict, {"x": (1, 4, 4, 4)})
    assert verify(model, init, predict, {"x": normal(5, 4, 4, 4)}, tolerance=0.02)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    fused = types(onnx.load(tmp_path / "fused.onnx"))
    assert [fused[name] for name in ("QLinearConv", "QLinearAdd", "QGemm", "Conv", "Gemm")] == [1, 1, 1, 0, 0]


def test_every_problem_is_listed_with_its_place():
    predict = net(
        op("Dropout", "x", ["a", "mask"]),
        NetDef().op.add(type="Mystery", input=["a"], output=["b"]),
        op("If", "flag", "c", then_net=net(op("GaussianFill", "b", "c")), else_net=net(op("Copy", "b", "c"))),
        op("FC", ["c", "absent_w", "bias"], "d"),
        op("Cast", "d", "text", to=core.DataType.STRING),
    )
    found = problems(filled(bias=normal(2)), predict, {"x": (2, 3), "flag": np.array(True)})
    assert [text.partition(":")[0] for text in found] == [
        'Dropout (op 0, output "a")',
        'Mystery (op 1, output "b")',
        'GaussianFill (op 0 in the then_net of op 2, output "c")',
        'FC (op 3, output "d")',
        'Cast (op 4, output "text")',
    ]
    assert "is_test=0" in found[0] and 'nothing fills "absent_w"' in found[3]


@pytest.mark.parametrize(
    "operators, inputs, says",
    [
        ([op("FC", ["x", "w", "b"], "y")], {"x": (1, 4)}, "has 4 features"),
        ([op("MaxPool", "x", "h", kernel=2), op("Pow", "h", "y")], None, "the argument exponent"),
        ([op("MaxPool", "x", "h", kernel=2), op("Transpose", "h", "y", axes=[1, 0])], None, "each of the 4"),
        ([op("Tanh", "x", "y")], None, 'the rank of the input "x" is unknown'),
        ([op("Add", ["b", "x"], "b"), op("Relu", "b", "y")], {"x": (2,)}, "keeps it between runs"),
        ([op("Relu", "b", "y")], None, "name all the inputs"),
        ([op("Relu", "x", "other")], {"x": (2,)}, 'nothing fills "y"'),
        ([op("If", "x", [], then_net=net(op("Relu", "b", "y")))], {"x": np.array(True)}, 'nothing fills "y"'),
    ],
)
def test_what_is_refused(operators, inputs, says):
    (found,) = problems(filled(w=normal(2, 3), b=normal(2)), net(*operators, outputs=["y"]), inputs)
    assert says in found


def test_bad_inputs():
    with pytest.raises(ops.BlobError, match='Did you mean "data"'):
        export_model(*classifier(), {"dato": (1, 3, 8, 8)})
    with pytest.raises(ValueError, match="free_axes"):
        export_model(*classifier(), {"data": (None, 3, 8, 8)})


def test_an_argument_that_no_rule_reads_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(RULES, "Elu", Rule(lambda g, X: g.Elu(X), frozenset()))
    monkeypatch.setitem(
        RULES, "MaxPool", Rule(lambda g, X, window: g.MaxPool(X, kernel_shape=window.kernels), frozenset())
    )
    inputs = {"x": (1, 1, 4)}
    assert export_model(NetDef(), net(op("Elu", "x", "x", alpha=1.0), op("MaxPool", "x", "y", kernels=[2])), inputs)
    predict = net(op("Elu", "x", "x", alpha=2.0), op("MaxPool", "x", "y", kernels=[2], stride=2))
    assert [text.partition(": ")[2] for text in problems(NetDef(), predict, inputs)] == [
        "alpha=2.0 can't be expressed in ONNX",
        "stride=2 can't be expressed in ONNX",
    ]


@pytest.mark.parametrize(
    "other, says", [(op("Tanh", "x", "y"), "differs by"), (op("FlattenToVec", "x", "y"), r"\(6,\) here")]
)
def test_verify_finds_a_difference(other, says):
    model = export_model(NetDef(), net(op("Relu", "x", "y")), {"x": (2, 3)})
    with pytest.raises(VerificationError, match=says):
        verify(model, NetDef(), net(other), {"x": (2, 3)})


def test_an_input_that_is_an_output_takes_no_other_blobs_name():
    operators = op("Tanh", "x", "x_output"), op("Relu", "x_output", "x")
    for outputs, names in (["x", "x_output"], ["x_output_output", "x_output"]), (["x"], ["x_output_output"]):
        predict = net(*operators, outputs=outputs)
        model = export_model(NetDef(), predict, {"x": (2, 3)})
        assert list(verify(model, NetDef(), predict)) == names


def test_verify_refuses_made_up_inputs_that_leave_nothing_to_compare():
    def verified(*operators, **inputs):
        return verify(export_model(NetDef(), net(*operators), {"x": (5,)}), NetDef(), net(*operators), inputs)

    assert verified(op("Slice", "x", "y", starts=[1], ends=[-1])) == {"y": 0}  # a larger batch has some
    late, lost = (
        [op("Slice", "x", "y", starts=[9], ends=[-1])],
        [op("Sub", ["x", "x"], "z"), op("Div", ["z", "z"], "y")],
    )
    for operators in late, lost:
        with pytest.raises(VerificationError, match="nothing in y to compare"):
            verified(*operators)
    assert verified(*late, x=normal(12)) == {"y": 0}


@pytest.mark.parametrize(
    "operator, inputs",
    [
        (op("Clip", "x", "y", min=-np.inf, max=np.inf), [np.float32([np.inf, -np.inf, 1])]),
        (op("Clip", "x", "y", max=1.0), [np.float32([np.inf, -np.inf])]),
        (op("Range", ["x", "a", "b"], "y"), [np.array(each, np.float32) for each in (0, 0.3, 0.1)]),
        (op("Reshape", ["x", "a"], "y"), [normal(2, 0), np.array([0, 3])]),
        (op("Reshape", ["x", "a"], "y"), [normal(2, 3), np.array([0, -1, 1])]),
        (op("Reshape", "x", "y", shape=[0, -1]), [normal(0, 3)]),
        (op("ReduceSum", "x", "y", axes=[1]), [np.array([[2**60, 1, 2]])]),
        (op("ReduceMean", "x", "y", axes=[1]), [np.int32([[2**30, 2**30, 2**30 + 4]])]),
        (op("Pow", ["x", "a"], "y"), [np.array([3, 7, -1, 2]), np.array([39, 0, -3, -1])]),
        (op("ReduceMax", "x", "y", axes=[1]), [normal(2, 0)]),
        (op("Cbrt", "x", "y"), [np.float32([0, -27, 1000, 343e6, np.inf])]),
        (op("LpPool", "x", "y", kernels=[3]), [np.float32([[[41, 82, 82]]])]),
    ],
)
def test_edge_values_are_exported_exactly(operator, inputs):
    feed, predict = dict(zip(operator.input, inputs, strict=True)), net(operator, outputs=["y"])
    model = export_model(
        NetDef(), predict, feed, free_axes={"x": range(inputs[0].ndim), **dict.fromkeys(operator.input[1:], ())}
    )
    assert verify(model, NetDef(), predict, feed, tolerance=0) == {"y": 0}


def test_what_lies_behind_a_refusal_is_judged_in_full():
    branch = net(op("Dropout", "x", "y"))
    predict = net(
        op("Dropout", "x", "a"),
        op("FC", ["a", "w", "b"], "h"),
        op("IsEmpty", "h", "flag"),
        op("If", "flag", "y", then_net=branch, else_net=net(op("Copy", "x", "y"))),
    )
    found = problems(filled(w=normal(2, 5), b=normal(2)), predict, {"x": (1, 3)})
    assert [text.split()[0] for text in found] == ["Dropout", "FC", "Dropout"]


def test_weights_over_the_limit_go_to_a_second_file(tmp_path, monkeypatch):
    init, predict = filled(w=normal(30, 20), b=normal(30)), net(op("FC", ["x", "w", "b"], "y"))
    model = export_model(init, predict)
    save_model(model, tmp_path / "small.onnx")
    monkeypatch.setattr(_saving, "_MOST_BYTES", 2000)
    save_model(model, tmp_path / "large.onnx")
    assert sorted(os.listdir(tmp_path)) == ["large.onnx", "large.onnx.data", "small.onnx"]
    assert (tmp_path / "large.onnx").stat().st_size < 1000 and model == onnx.load(tmp_path / "small.onnx")
    onnx.checker.check_model(tmp_path / "large.onnx", full_check=True)
    assert verify(tmp_path / "large.onnx", init, predict, {"x": (2, 20)})["y"] < 1e-5


class TestCommandLine:
    @pytest.fixture
    def netbrew(self, tmp_path, monkeypatch, capsys):
        """Runs a command in a folder that has `model/`."""
        monkeypatch.chdir(tmp_path)
        os.mkdir("model")
        for name, net_def in zip(("init", "predict"), classifier(), strict=True):
            save_net(net_def, f"model/{name}_net.pb")

        def run(line, status=0):
            found, output = _cli.main(line.split()), capsys.readouterr()
            assert found == status, output.err
            return output.out + output.err

        return run

    def test_there_and_back(self, netbrew):
        output = netbrew("convert model --input data=1x3x8x8 --verify -o model.onnx")
        assert "scores: ONNX Runtime agrees" in output and "input data: (batch, 3, 8, 8)" in output
        assert "ONNX Runtime agrees" in netbrew("convert model.onnx --verify -o back/")
        x = normal(2, 3, 8, 8)
        back = workspace.Predictor(load_net("back/init_net.pb"), load_net("back/predict_net.pb"))
        np.testing.assert_allclose(back.run({"data": x}), workspace.Predictor(*classifier()).run({"data": x}), 1e-4)

    def test_an_input_keeps_its_type(self, netbrew):
        save_model(export_model(NetDef(), net(op("Cast", "x", "y")), {"x": np.zeros((1, 2), np.uint8)}), "a.onnx")
        netbrew("convert a.onnx --input x=4x2 --verify -o back/")
        netbrew("convert back --input x=3x2 --verify -o b.onnx")
        assert onnx.load("b.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8

    def test_a_recorded_input_is_no_parameter_and_keeps_its_rank(self, netbrew):
        dense = filled(w=normal(5, 4), b=normal(5)), net(op("FC", ["x", "w", "b"], "y", axis=2))
        save_model(export_model(*dense, {"x": (1, 3, 4)}), "a.onnx")
        netbrew("convert a.onnx --input x=2x3x4 -o back/")
        model = pair.to_trainable(load_net("back/init_net.pb"), load_net("back/predict_net.pb"))
        assert list(map(str, model.params)) == ["w", "b"]
        dense[0].op.append(op("ConstantFill", [], "x", shape=[2, 3, 4]))
        assert shapes(export_model(*dense).graph.input) == {"x": ["batch", 3, 4]}

    def test_other_commands_read_onnx(self, netbrew):
        output = netbrew("convert model --input data=1x3x8x8 --free-axes data=2,3 --fetch pool -o model.onnx")
        assert "input data: (1, 3, data_2, data_3)" in output
        assert "MaxPool" in netbrew("show model.onnx")
        assert "pool: 1" in netbrew("run model.onnx --input data=1x3x9x9")

    @pytest.mark.parametrize(
        "line, says",
        [
            ("convert model/predict_net.pb --input data=1x3x8x8 -o old.onnx", 'nothing fills "fc_w"'),
            ("convert model --input data=1x3x8x8 --verify --tolerance -1 -o old.onnx", "disagree"),
            ("convert model --verify -o old.onnx", "verifying needs a shape"),
            ("convert model --free-axes data=h -o old.onnx", "as in data=0,2,3"),
            ("convert model --verify -o out/", "must be a .onnx file"),
            ("convert model --fetch pool -o out/", "for writing ONNX"),
            ("convert model/predict_net.pb --init saver.pb -o old.onnx", "--allow-writes"),
            ("convert old.onnx -o out/", "not an ONNX model"),
            ("convert old.onnx --init saver.pb -o out/", "takes no --init"),
        ],
    )
    def test_a_failure_changes_no_file(self, netbrew, line, says):
        Path("old.onnx").write_bytes(b"\x0f\x00")
        save_net(net(op("Save", "w", [], db="saved", db_type="minidb")), "saver.pb")
        assert says in netbrew(line, status=2)
        assert sorted(os.listdir()) == ["model", "old.onnx", "saver.pb"]
        assert Path("old.onnx").read_bytes() == b"\x0f\x00"

    def test_without_the_extra_it_says_how_to_get_it(self, netbrew, monkeypatch):
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
        assert 'pip install ".[onnx]"' in netbrew("convert model --input data=1x3x8x8 --verify -o model.onnx", 2)
        program = "import sys; sys.modules['onnx'] = None; from netbrew.net._cli import main; sys.exit(main())"
        command = [sys.executable, "-c", program, "convert", "model", "-o", "model.onnx"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (
            2,
            'netbrew: error: ONNX needs the onnx package: pip install ".[onnx]"\n',
        )
