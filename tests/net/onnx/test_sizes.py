"""Symbolic sizes in both directions: a converted model holds for all sizes, and no decision rests on a hint."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import check, model_of, noise, problems, types

from netbrew.net import core
from netbrew.net.onnx import ConversionError, export_model, import_model, verify
from netbrew.net.onnx._export import rules as export_rules
from netbrew.net.onnx._import import table as import_rules
from netbrew.proto.caffe2_pb2 import NetDef

op = core.CreateOperator
NUMBERS = {"one": [1], "two": [2], "three": [3], "minus": [-5]}
STEP = st.tuples(st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]), *[st.integers(0, 99)] * 2)


def arithmetic(body):
    """A model that works y out from n and m, the sizes of x."""
    return model_of("(float[n, m] x) => (int64[?] y)", f"shape = Shape(x) n, m = Split(shape) {body}", **NUMBERS)


@settings(max_examples=40)
@given(st.lists(STEP, min_size=1, max_size=6))
def test_imported_arithmetic_on_sizes_is_onnxs(steps):
    names, body = [*NUMBERS, "n", "m"], ""
    for index, (type, a, b) in enumerate(steps):
        first, second = names[-1 - a % 4], names[b % len(names)]
        if type in ("Div", "Mod") and second not in NUMBERS:
            body += f"divisor{index} = Max({second}, one) "
            second = f"divisor{index}"
        body += f"v{index} = {type}({first}, {second}) "
        names.append(f"v{index}")
    model = arithmetic(f"{body} y = Concat<axis = 0>({', '.join(names[4:])})")
    for shape in (0, 3), (1, 1), (7, 2):
        check(model, {"x": noise(*shape)})


def test_imported_arithmetic_that_cancels_takes_no_operator():
    model = arithmetic("a = Add(n, m) b = Mul(a, three) c = Div(b, three) y = Sub(c, m)")
    assert types(check(model, {"x": noise(2, 3)})) == {"Shape": 1}


def test_repeated_products_of_sizes_stay_small():
    squares = " ".join(f"v{index + 1} = Mul(v{index}, v{index})" for index in range(60))
    model = arithmetic(f"v0 = Sub(n, m) {squares} y = Identity(v60)")
    assert len(import_model(model)[1].op) < 100
    check(model, {"x": noise(2, 3)})


def test_imported_axes_of_one_name_may_differ():
    model = model_of("(float[n] a, float[n] b) => (int64[1] y)", "p = Shape(a) q = Shape(b) y = Sub(p, q)")
    check(model, {"a": noise(5), "b": noise(2)})


def test_an_import_rule_that_goes_by_a_hint_is_refused(monkeypatch):
    rule = import_rules.Rule(lambda op, x: x if x.shape[0] > 4 else op.Relu(x), "", "", None)
    monkeypatch.setitem(import_rules.RULES, "Relu", rule)
    (problem,) = problems(model_of("(float[n] x) => (float[n] y)", "a = Relu(x) y = Neg(a)"))
    assert "holds only where 4 - x_size0 >= 0" in problem


def test_an_export_rule_that_goes_by_a_hint_is_refused(monkeypatch):
    rule = export_rules.Rule(lambda g, X: X if X.dims[0] == 2 else g.Relu(X), frozenset())
    monkeypatch.setitem(export_rules.RULES, "Relu", rule)
    with pytest.raises(ConversionError, match="holds only where batch - 2 == 0"):
        export_model(NetDef(), NetDef(op=[op("Relu", "x", "y")]), {"x": (2, 3)})


def declared(model):
    return [dim.dim_param or dim.dim_value or None for dim in model.graph.output[0].type.tensor_type.shape.dim]


def test_an_export_follows_sizes_through_shape_arithmetic():
    operators = [op("Shape", "x", "shape"), op("ConstantFill", "shape", "y", input_as_shape=1, value=1.0)]
    net = NetDef(op=operators, external_output=["y"])
    model = export_model(NetDef(), net, {"x": (2, 3)})
    assert declared(model) == ["batch", 3]
    assert verify(model, NetDef(), net, {"x": noise(5, 3)})


@pytest.mark.parametrize("example", [(1, 1), (1, 4), (4, 1), (4, 4)])
def test_an_export_holds_whichever_input_its_example_broadcasts(example):
    net = NetDef(op=[op("Add", ["a", "b"], "sum"), op("Shape", "sum", "shape"), op("Relu", "sum", "y")])
    model = export_model(NetDef(), net, {"a": (example[0], 3), "b": (example[1], 3)}, outputs=["y", "shape"])
    assert declared(model) == [None, 3]
    for a, b in (1, 5), (5, 1), (2, 2):
        assert verify(model, NetDef(), net, {"a": noise(a, 3), "b": np.ones((b, 3), np.float32)})
