"""The hooks obey the same rules on ModelHelper.AddGradientOperators and on Parallelize."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, data_parallel_model, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import Initializer
from netbrew.proto import caffe2_pb2

FIRST, SECOND = "pre_grad_net_transformer_fun", "net_transformer_fun"
X = np.float32([[1, -2]])


def forward(model, loss_scale=1.0):
    """loss = 2 * relu(x . w + b), with x . w + b = -0.5."""
    w = model.create_param("w", [1, 2], Initializer("ConstantFill", value=0.5))
    b = model.create_param("b", [1], Initializer("ConstantFill"))
    return [model.Scale(model.Relu(model.FC(["x", w, b], "h"), "act"), "loss", scale=2.0)]


def plain(model, **hooks):
    with core.NameScope("cpu_0"):
        losses = model.losses = getattr(model, "losses", None) or forward(model)
    model.AddGradientOperators(losses, **hooks)


def parallel(model, **hooks):
    data_parallel_model.Parallelize_CPU(model, lambda m: None, forward, lambda m: None, devices=[0], **hooks)


@pytest.fixture(params=[plain, parallel])
def build(request):
    return request.param


@pytest.fixture
def model():
    return ModelHelper("hooked")


def find(model, op_type):
    return next(op for op in model.Proto().op if op.type == op_type)


def drop(model, op_type):
    model.Proto().op.remove(find(model, op_type))


def weight_gradient(model):
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("cpu_0/x", X)
    workspace.RunNetOnce(model.net)
    (info,) = model.GetOptimizationParamInfo(["cpu_0/w"])
    return workspace.FetchBlob(info.grad)


def relu_to_tanh(model, *_):
    find(model, "Relu").type = "Tanh"


TANH_GRADIENT = 2 * (1 - np.tanh(-0.5) ** 2) * X


def test_the_first_hook_is_differentiated_and_the_second_sees_gradients(build, model):
    calls = []

    def triple(model, *arguments):
        calls.append(arguments)
        model.param_to_grad["cpu_0/w"] = model.Scale(model.param_to_grad["cpu_0/w"], "tripled", scale=3.0)

    build(model, **{FIRST: relu_to_tanh, SECOND: triple})
    assert calls == [(1, "cpu", caffe2_pb2.CPU)]
    np.testing.assert_allclose(weight_gradient(model), 3 * TANH_GRADIENT, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda net: net, core.Net.Proto])
def test_a_returned_net_replaces_the_models(build, model, wrap):
    def rebuilt(model):
        clone = model.net.Clone("other")
        relu_to_tanh(clone)
        return wrap(clone)

    name, handle = model.net.Name(), model.Proto()
    build(model, **{FIRST: rebuilt})
    assert model.Proto() is handle and handle.name == name
    np.testing.assert_allclose(weight_gradient(model), TANH_GRADIENT, rtol=1e-5)


def rename_loss(model):
    find(model, "Scale").output[0] = "cost"


def misspell(model, *_):
    find(model, "Relu").type = "Reluu"


def swap_first_two(model):
    operators = model.Proto().op
    operators.insert(0, operators.pop(1))


@pytest.mark.parametrize(
    ("keyword", "hook", "says"),
    [
        (FIRST, rename_loss, r'rename_loss.*"cpu_0/loss".*is a loss'),
        (FIRST, lambda m: drop(m, "Relu"), r'"cpu_0/act".*Scale.*still reads'),
        (FIRST, swap_first_two, r'"cpu_0/h".*Relu.*still reads'),
        (FIRST, misspell, r"misspell.*invalid.*Reluu"),
        (FIRST, lambda m: find(m, "Relu").input.append("more"), r"invalid.*Relu"),
        (SECOND, misspell, r"invalid.*Reluu"),
        (SECOND, lambda m, *_: drop(m, "ReluGradient"), r'"cpu_0/h_grad".*FCGradient.*still reads'),
        (SECOND, lambda m, *_: drop(m, "FCGradient"), r'"cpu_0/w_grad".*parameter "cpu_0/w"'),
    ],
)
def test_a_hook_at_fault_is_named_and_undone(build, model, keyword, hook, says):
    with pytest.raises(ops.NetError, match=f"(?s)^{keyword} .*{says}"):
        build(model, **{keyword: hook})
    assert not model.gradient_ops_added and not model.param_to_grad
    build(model, **{FIRST: relu_to_tanh})
    np.testing.assert_allclose(weight_gradient(model), TANH_GRADIENT, rtol=1e-5)


def test_a_hook_that_raises_leaves_the_model_as_it_was(model):
    def broken(model, *_):
        model.create_param("extra", [1], Initializer("ConstantFill"))
        del model.Proto().op[:]
        raise KeyError("mine")

    losses = forward(model)
    before = str(model.Proto()), str(model.InitProto()), list(model.params)
    with pytest.raises(KeyError, match=r"(?s)mine.*net_transformer_fun \(broken\)"):
        model.AddGradientOperators(losses, net_transformer_fun=broken)
    assert (str(model.Proto()), str(model.InitProto()), model.params) == before


def test_changing_a_forward_operator_after_gradients_warns(build, model):
    with pytest.warns(
        UserWarning, match=r'net_transformer_fun \(relu_to_tanh\) changed the Relu that writes "cpu_0/act"'
    ):
        build(model, **{SECOND: relu_to_tanh})
    assert find(model, "Tanh") and find(model, "ReluGradient")


def test_changing_its_gradient_too_does_not_warn(build, model):
    def both(model, *_):
        relu_to_tanh(model)
        find(model, "ReluGradient").type = "TanhGradient"
        find(model, "FC").engine = "CUDNN"

    build(model, **{SECOND: both})
    np.testing.assert_allclose(weight_gradient(model), TANH_GRADIENT, rtol=1e-5)


def test_stale_gradient_entries_are_dropped(build, model):
    def freeze(model, *_):
        drop(model, "FCGradient")
        model.param_to_grad.clear()

    build(model, **{SECOND: freeze})
    assert set(model.grad_map) == {"cpu_0/loss", "cpu_0/act", "cpu_0/h"}
    assert model.GetOptimizationParamInfo() == []


def test_a_new_read_is_an_input_and_a_new_parameter_is_trained(build, model):
    def splice(model):
        shift = model.create_param("shift", [1, 1], Initializer("ConstantFill"))
        model.Proto().op.insert(1, core.CreateOperator("Sum", ["cpu_0/h", "noise", shift], "cpu_0/h"))

    build(model, **{FIRST: splice})
    assert model.net.is_external_input("noise") and "shift" in model.param_to_grad


def test_a_producer_may_move_to_the_init_net(model):
    def fold(model):
        model.param_init_net.extend_ops([model.Proto().op.pop(0)])

    model.ConstantFill([], "x", shape=[1, 2])
    model.AddGradientOperators(forward(model), pre_grad_net_transformer_fun=fold)
    assert model.net.is_external_input("x")
