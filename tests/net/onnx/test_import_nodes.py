"""The importer against the onnx package's own node cases. Each passes or is refused, and none comes out wrong."""

import ast
import functools
import inspect
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from netbrew.net import workspace
from netbrew.net.onnx import ConversionError, import_model
from netbrew.net.onnx._import.table import RULES

COUNTED_WITH, PASSING, TOTAL = "1.24", 1173, 1575
# These import, but aren't counted. Some expect NumPy's random numbers. One expects float16's rounding after each
# operator, and 2 of its 192 results are two float16 steps from those that float32 gives.
UNCOUNTED = {"test_bernoulli", "test_bernoulli_double", "test_bernoulli_seed", "test_attention_4d_causal_fp16"}
WITHOUT_CASES = "Bernoulli MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"


@functools.cache
def cases():
    """Without those that spell an operator out in others, as the importer does that by itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [case for case in load_model_tests(kind="node") if "_expanded" not in case.name]
    if not all(case.model for case in found):
        pytest.skip("this onnx keeps its cases as files")
    return found


def arrays(items):
    return [numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def outcome(case, stored, free=False):
    """Whether it imports, in which case it must be right. With `stored`, only the first input is fed."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, expected = map(arrays, case.data_sets[0])
    feed = {}
    for declared, array in zip(model.graph.input, inputs, strict=True):
        if stored and feed and isinstance(array, np.ndarray | np.generic):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), declared.name))
            continue
        feed[declared.name] = array
        for dim in declared.type.tensor_type.shape.dim if free else ():
            if dim.dim_value:
                dim.dim_param = "n"
    try:
        nets = import_model(model)
    except ConversionError as error:
        assert all(problem.operator and problem.place and "\n" not in problem.reason for problem in error.problems)
        return False
    for found, wanted in zip(workspace.Predictor(*nets).run(feed), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), case.name
        np.testing.assert_allclose(found, wanted, rtol=case.rtol, atol=max(case.atol, 1e-6), err_msg=case.name)
    return True


def test_node_cases():
    passed = Counter()
    for case in cases():
        type = case.model.graph.node[0].op_type
        # Exporters write axes, pads and weights as constants, which is all that some rules take.
        if case.name in UNCOUNTED or not outcome(case, stored=True):
            continue
        passed[type] += 1
        if type in RULES and passed[type] % 4 == 1:  # to save time, the other ways get every fourth case
            outcome(case, stored=True, free=True)
            outcome(case, stored=False)
    if onnx.__version__.startswith(f"{COUNTED_WITH}."):
        assert RULES.keys() - passed.keys() == set(WITHOUT_CASES.split())
        assert (passed.total(), len(cases())) == (PASSING, TOTAL)
    assert passed.total() > len(cases()) / 3


def test_the_manual_gives_the_count_and_the_operators():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    words = page.partition("## Import")[2].replace(",", "").split()
    assert f"{PASSING} of the {TOTAL}" in " ".join(words)
    assert RULES.keys() <= set(words)


@pytest.mark.parametrize("type", [type for type, rule in RULES.items() if rule.keywords])
def test_a_rule_reads_each_attribute_that_it_takes(type):
    tree = ast.parse(textwrap.dedent(inspect.getsource(RULES[type].function)))
    assert RULES[type].keywords <= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
