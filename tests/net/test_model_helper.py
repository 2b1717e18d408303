import pytest

from netbrew import ops
from netbrew.net import core
from netbrew.net.model_helper import ExtractPredictorNet, ModelHelper
from netbrew.net.modeling.initializers import ExternalInitializer, Initializer, update_initializer
from netbrew.net.modeling.parameter_info import ParameterTags
from netbrew.net.modeling.parameter_sharing import ParameterSharing

ZEROS = Initializer("ConstantFill")


def fc(model, blob, name):
    weight = model.create_param(name + "_w", [2, 2], ZEROS, ParameterTags.WEIGHT)
    return model.FC([blob, weight, model.create_param(name + "_b", [2], ZEROS, ParameterTags.BIAS)], name)


def test_parameters_are_sorted_by_tag_and_scope():
    model = ModelHelper()
    with core.NameScope("a"):
        fc(model, "x", "fc")
        model.create_param("mean", [2], ZEROS, [ParameterTags.COMPUTED_PARAM])
        assert model.GetAllParams() == ["a/fc_w", "a/fc_b", "a/mean"]
    with core.NameScope("ab"):
        model.create_param("fed", [2], ExternalInitializer())
    assert (model.weights, model.biases) == (["a/fc_w"], ["a/fc_b"])
    assert model.GetParams("a") == ["a/fc_w", "a/fc_b"] and model.GetParams("ab/") == ["ab/fed"]
    assert [op.output[0] for op in model.InitProto().op] == ["a/fc_w", "a/fc_b", "a/mean"]


def test_an_external_parameter_can_shape_other_blobs():
    model = ModelHelper()
    model.create_param("fed", [2], ExternalInitializer()).ConstantFill([], "fed_momentum")
    assert model.param_init_net.external_inputs == ["fed"]


def test_a_name_means_one_parameter_of_one_shape():
    model = ModelHelper()
    assert model.create_param("w", [2], ZEROS) is model.create_param("w", (2,), ZEROS)
    model.AddParameter("w")
    assert model.params == ["w"] and len(model.InitProto().op) == 1
    with pytest.raises(ops.ShapeError, match=r'"w".*\(2,\).*\(3,\)'):
        model.create_param("w", [3], ZEROS)


def test_a_param_model_shares_its_parameters():
    first = ModelHelper()
    fc(first, "x", "fc")
    second = ModelHelper(param_model=first)
    fc(second, "other", "fc")
    assert second.params == ["fc_w", "fc_b"] and len(second.InitProto().op) == 2


@pytest.mark.parametrize(
    ("inner", "expected"),
    [("a", "g/a/w"), ("b", "g/a/w"), ("c", "g/w"), ("d", "g/a/w"), ("b/x", "g/a/x/w"), ("bb", "g/bb/w")],
)
def test_parameter_sharing(inner, expected):
    model = ModelHelper()
    with core.NameScope("g"):
        with ParameterSharing({"b": "a", "c": "", "d": "b"}), core.NameScope(inner):
            assert model.create_param("w", [1], ZEROS) == expected
        with core.NameScope(inner):
            assert model.create_param("w", [1], ZEROS) == f"g/{inner}/w"


def test_circular_sharing_is_refused():
    with ParameterSharing({"a": "b", "b": "a"}), core.NameScope("a"), pytest.raises(ValueError, match="circle"):
        ModelHelper().create_param("w", [1], ZEROS)


def test_a_layers_initializer_falls_back_to_its_default():
    default = ("XavierFill", {})
    assert update_initializer(None, None, default).operator_name == "XavierFill"
    assert update_initializer(None, ("ConstantFill", {"value": 1}), default).operator_kwargs == {"value": 1}
    assert isinstance(update_initializer(ExternalInitializer, None, default), ExternalInitializer)


def test_gradients_are_added_once_and_matched_to_parameters():
    model = ModelHelper()
    model.create_param("unused", [1], ZEROS)
    model.params.append(model.param_init_net.ConstantFill([], "by_hand", shape=[2]))
    loss = model.Sum([fc(model, "x", "fc"), "by_hand"], "loss")
    with pytest.raises(RuntimeError, match="AddGradientOperators first"):
        model.GetOptimizationParamInfo()
    gradients = model.AddGradientOperators([loss])
    assert model.param_to_grad == {name: gradients[name] for name in ("by_hand", "fc_w", "fc_b")}
    assert {info.blob: info.grad for info in model.GetOptimizationParamInfo()} == model.param_to_grad
    assert model.get_param_info("fc_w").grad == "fc_w_grad" and model.get_param_info("x") is None
    with pytest.raises(RuntimeError, match="already"):
        model.AddGradientOperators([loss])


def trained_model():
    model = ModelHelper()
    model.Copy("raw", "x")
    model.Scale("x", "x", scale=0.5)
    loss = model.Sum([model.Tanh(fc(model, "x", "fc"), "y"), "label"], "loss")
    model.AddGradientOperators([loss])
    model.Sum(["fc_w", model.param_to_grad["fc_w"]], "fc_w")
    return model


def test_extract_keeps_only_what_the_outputs_need():
    source = trained_model().Proto()
    before = source.SerializeToString()
    device = core.DeviceOption(1, 2)
    net, needed = ExtractPredictorNet(source, ["x"], ["y"], device, renames={"x": "in", "y": "out", "fc_w": "W"})
    assert [op.type for op in net.Proto().op] == ["Scale", "FC", "Tanh"]
    assert (net.external_inputs, net.external_outputs, needed) == (["in", "W", "fc_b"], ["out"], ["W", "fc_b"])
    assert all(op.device_option == device for op in net.Proto().op)
    assert source.SerializeToString() == before


@pytest.mark.parametrize(
    ("inputs", "outputs", "disabled", "says"),
    [(["x"], ["yy"], [], '"yy"'), (["xx"], ["y"], [], "xx"), (["x"], ["loss"], ["label"], 'disabled input "label"')],
)
def test_extract_names_the_blob_at_fault(inputs, outputs, disabled, says):
    with pytest.raises(ops.BlobError, match=says):
        ExtractPredictorNet(trained_model().Proto(), inputs, outputs, disabled_inputs=disabled)


def test_extract_refuses_training_mode():
    net = core.Net("net")
    net.Dropout("x", ["y", "mask"], is_test=0)
    with pytest.raises(ValueError, match=r"Dropout.*is_test=0"):
        ExtractPredictorNet(net.Proto(), ["x"], ["y"])


def test_the_complete_net_initialises_and_then_runs():
    model = ModelHelper("whole")
    fc(model, "x", "y")
    assert model.get_name() == "whole"
    assert [op.type for op in model.GetCompleteNet().op] == ["ConstantFill", "ConstantFill", "FC"]
    assert len(model.InitProto().op) == 2 and len(model.Proto().op) == 1
