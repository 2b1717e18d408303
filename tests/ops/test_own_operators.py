"""Operators that users define, and the reference of those that netbrew has."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops import reference
from netbrew.ops._schema import registry
from netbrew.ops.kit import FLOATS, Spec, gradient_operator, operator

ROOT = Path(__file__).parents[2]
SOURCE = """
from netbrew.ops.kit import Flat, Spec, kernel, operator

@kernel
def shift(X: Flat, Y: Flat):
    for i in range(len(X)):
        Y[i] = X[i] + {}

@operator(kernel=shift)
def Shift(X: Spec):
    return X.like()
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))


def test_the_reference_is_current():
    assert (ROOT / "docs" / "operators.md").read_text(encoding="utf-8") == reference.page(), "run `make reference`"


def test_the_example_learns_with_no_step_in_python(monkeypatch):
    runpy.run_path(ROOT / "examples" / "own_operator.py", run_name="__main__")
    assert workspace.FetchBlob("loss") < 0.005
    monkeypatch.delattr("netbrew.net._runtime.runner.run_call")
    workspace.RunNet("wave")


def test_source_with_no_file_defines_an_operator_and_replaces_it():
    for amount in 1, 2:
        exec(SOURCE.format(amount), {})
        [y] = ops.evaluate(core.CreateOperator("Shift", "x", "y"), [np.zeros(3, np.float32)])
        assert y.tolist() == [amount] * 3


def test_a_name_of_netbrews_is_refused():
    def Relu(X: Spec):
        return X.like()

    with pytest.raises(ops.OperatorError, match="already an operator"):
        operator()(Relu)


def Same(X: Spec):
    return X.like()


@pytest.mark.parametrize(
    "options", [{"types": {"x": FLOATS}}, {"inplace": {"y": "X"}}, {"inplace": {"Y": "x"}}, {"constants": "X"}], ids=str
)
def test_a_misspelt_name_in_an_option_is_refused_at_the_definition(options):
    with pytest.raises(ops.OperatorError, match=f"Same: {next(iter(options))} names ., which is not"):
        operator(**options)(Same)


def test_an_argument_that_is_written_like_an_input_is_refused():
    with pytest.raises(ops.OperatorError, match="alpha is an input"):
        operator("Leaky")(lambda X, alpha=0.1: X.like())


def test_netbrews_own_definitions_have_no_such_mistakes():
    built_in = map(ops.find_operator, sorted(registry._built_in))
    assert [(each.name, mistake) for each in built_in for mistake in each.mistakes()] == []


def test_a_definition_that_cannot_work_is_refused():
    with pytest.raises(TypeError, match="in parentheses"):
        operator(Same)
    with pytest.raises(TypeError, match=r'no option "kernal"\. Did you mean "kernel"'):
        operator(kernal=None)
    with pytest.raises(ops.OperatorError, match="gradient of Same must read X"):
        gradient_operator(operator()(Same), reads="Y dY", writes="dX")


@pytest.mark.parametrize("rule", [lambda X: X.shape, lambda X: None])
def test_a_rule_must_return_specs(rule):
    operator("Shapeless")(rule)
    with pytest.raises(ops.OperatorError, match="Return a Spec for each output"):
        ops.evaluate(core.CreateOperator("Shapeless", "x", "y"), [np.zeros(3, np.float32)])
