"""recognize_layer_norm and recognize_gelu. `verify=True` compares the results before and after."""

import math

import pytest

from netbrew.net import core
from netbrew.transforms.passes import recognize_gelu, recognize_layer_norm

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
