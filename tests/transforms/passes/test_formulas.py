"""The passes that recognise formulas. `verify=True` compares the results before and after."""

import math

import numpy as np
import pytest

from netbrew.net import brew, core, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms.passes import recognize_gelu, recognize_layer_norm, recognize_rms_norm

SHAPES = {"x": (2, 3, 4), "gamma": (4,), "beta": (4,)}
SQUARES = [lambda n, x: n.Sqr(x), lambda n, x: n.Pow(x, exponent=2.0), lambda n, x: n.Mul([x, x])]


def number(net, value):
    return net.GivenTensorFill([], shape=[], values=[value])


def layer_norm(form="affine", square=SQUARES[0], axes=(-1,), epsilon=1e-3):
    net = core.Net("norm")
    mean = net.ReduceMean("x", axes=axes)
    centred = net.Sub(["x", mean])
    epsilon = epsilon if isinstance(epsilon, str) else number(net, epsilon)
    std = net.Sqrt(net.Add([net.ReduceMean(square(net, centred), axes=axes), epsilon]))
    if form == "keras":
        factor = net.Mul([net.Reciprocal(std), "gamma"])
        net.Add([net.Mul(["x", factor]), net.Sub(["beta", net.Mul([mean, factor])])], "y")
    elif form == "affine":
        net.Add(["beta", net.Mul([net.Div([centred, std]), "gamma"])], "y")
    else:
        net.Div([centred, std], "y")
    return net


def types(net):
    return [op.type for op in net.Proto().op]


@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("form", ["affine", "keras", "bare"])
def test_layer_norm(form, square):
    net = layer_norm(form, square)
    recognize_layer_norm.apply(net, {"x": SHAPES["x"]} if form == "bare" else SHAPES, verify=True)
    assert types(net) == ["LayerNorm"]


def test_a_scale_that_broadcasts_stays_outside():
    net = layer_norm(axes=(1, 2))
    recognize_layer_norm.apply(net, SHAPES, verify=True)
    assert types(net) == ["LayerNorm", "Mul", "Add"]


@pytest.mark.parametrize("options", [{"axes": (1,)}, {"epsilon": "beta"}, {"epsilon": -1.0}])
def test_what_only_looks_like_layer_norm(options):
    assert recognize_layer_norm.apply(layer_norm(**options), SHAPES).applied == 0


def test_a_scale_that_may_widen_the_input_stays_outside():
    for shapes in {**SHAPES, "x": (2, 1)}, {"gamma": (4,), "beta": (4,)}:
        net = layer_norm()
        recognize_layer_norm.apply(net, shapes)
        assert types(net) == ["LayerNorm", "Mul", "Add"]


def test_a_formula_whose_result_is_rounded_stays():
    net = layer_norm()
    net.Floor(net.Relu("y"))
    assert recognize_layer_norm.apply(net, SHAPES).applied == 0


DIVISIONS = [
    lambda n, x, y: n.Div([x, n.Sqrt(y)]),
    lambda n, x, y: n.Mul([n.Rsqrt(y), x]),
    lambda n, x, y: n.Mul([x, n.Reciprocal(n.Sqrt(y))]),
    lambda n, x, y: n.Mul([x, n.Pow(y, exponent=-0.5)]),
]


def rms_norm(parts=2, square=SQUARES[0], divide=DIVISIONS[0], axes=(-1,), epsilon=0.1, net=None, x="x", **mean):
    net = net or core.Net("norm")
    epsilon = epsilon if isinstance(epsilon, str) else number(net, epsilon)
    y = divide(net, x, net.Add([net.ReduceMean(square(net, x), axes=axes, **mean), epsilon]))
    y = net.Mul(["gamma", y]) if parts else y
    net.Tanh(net.Add([y, "beta"]) if parts > 1 else y, "y")
    return net


@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("parts", [0, 1, 2])
def test_rms_norm(parts, divide, square):
    net, rng = rms_norm(parts, square, divide), np.random.default_rng(0)
    assert recognize_rms_norm.apply(net, SHAPES).applied == 1
    assert types(net) == [*["ConstantFill"] * (2 - parts), "RMSNorm", "Tanh"]
    x, gamma, beta = arrays = [rng.standard_normal(shape, np.float32) for shape in SHAPES.values()]
    for name, array in zip(SHAPES, arrays, strict=True):
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(net)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * (gamma if parts else 1) + beta * (parts > 1)
    np.testing.assert_allclose(workspace.FetchBlob("y"), np.tanh(expected), atol=1e-6)


def test_rms_norm_leaves_outside_what_broadcasts():
    recognize_rms_norm.apply(net := rms_norm(axes=(1, 2)), SHAPES, verify=True)
    assert types(net)[2:] == ["RMSNorm", "Mul", "Add", "Tanh"]
    recognize_rms_norm.apply(net := rms_norm(), {**SHAPES, "beta": (2, 3, 4)}, verify=True)  # such as a residual
    assert types(net)[1:] == ["RMSNorm", "Add", "Tanh"]


@pytest.mark.parametrize("options", [{"axes": (1,)}, {"epsilon": "beta"}, {"epsilon": -1.0}, {"keepdims": 0}])
def test_what_only_looks_like_rms_norm(options):
    assert recognize_rms_norm.apply(rms_norm(**options), SHAPES).applied == 0


def test_rms_norm_needs_the_size_of_a_row():
    assert 'the shape of "x" is unknown' in str(recognize_rms_norm.apply(rms_norm(0)))
    assert "no fixed size" in str(recognize_rms_norm.apply(rms_norm(0), {"x": (2, 0)}))


@pytest.mark.parametrize("parts", [0, 1, 2])
@pytest.mark.parametrize(("square", "divide"), list(zip([*SQUARES, SQUARES[1]], DIVISIONS, strict=True)))
def test_rms_norm_in_a_finished_training_net(square, divide, parts, tmp_path):
    rng = np.random.default_rng(0)
    x, w, vector = (rng.standard_normal(shape, np.float32) for shape in ((5, 3), (4, 3), (4,)))

    def trained(recognizes):
        model = ModelHelper("training")
        for name in ["gamma", "beta"][:parts]:
            model.AddParameter(model.param_init_net.GivenTensorFill([], name, shape=[4], values=vector))
        hidden = brew.fc(model, "x", "fc", 3, 4, weight_init=("GivenTensorFill", {"values": w}))
        rms_norm(parts, square, divide, net=model.net, x=hidden)
        model.AddGradientOperators([model.SumElements("y", "loss")])
        optimizer.build_sgd(model, 0.1, momentum=0.9)
        if recognizes:
            assert recognize_rms_norm.apply(model, {"x": x.shape}).applied == 1
            assert "RMSNormGradient" in types(model.net) and not any("ReduceMean" in each for each in types(model.net))
        workspace.ResetWorkspace()
        workspace.RunNetOnce(model.param_init_net)
        workspace.FeedBlob("x", x)
        for _ in range(3):
            workspace.RunNetOnce(model.net)
        pair.save(tmp_path, model, ["x"], ["y"])
        return {str(name): workspace.FetchBlob(name) for name in pair.to_trainable(*pair.load(tmp_path)).params}

    expected, found = trained(False), trained(True)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5)


def gelu(gate, halving, half=0.5, one=1.0):
    net = core.Net("gelu")
    if gate == "erf":
        curve = net.Erf(net.Scale("x", scale=math.sqrt(0.5)))
    else:
        cube = net.Pow("x", exponent=3.0) if gate == "pow" else net.Mul([net.Mul(["x", "x"]), "x"])
        curve = net.Tanh(net.Scale(net.Add(["x", net.Scale(cube, scale=0.044715)]), scale=0.79788456))
    factors = {"x": "x", "gate": net.Add([number(net, one), curve])}
    product = net.Mul([net.Scale(blob, scale=half) if name == halving else blob for name, blob in factors.items()])
    if halving == "last":
        net.Scale(product, scale=half)
    return net


@pytest.mark.parametrize("halving", ["x", "gate", "last"])
@pytest.mark.parametrize("gate", ["erf", "pow", "mul"])
def test_gelu(gate, halving):
    net = gelu(gate, halving)
    recognize_gelu.apply(net, {"x": (3, 19)}, verify=True, tolerance=1e-5)
    assert types(net) == ["Gelu"]


@pytest.mark.parametrize("gate", ["erf", "pow"])
@pytest.mark.parametrize("options", [{"half": 0.501}, {"one": 2.0}])
def test_other_constants_are_not_gelu(gate, options):
    assert recognize_gelu.apply(gelu(gate, "last", **options)).applied == 0
