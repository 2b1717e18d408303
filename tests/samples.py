"""The samples that stand beside each operator's definition, as the generic tests use them."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net.gradient_checker._directions import GradientCase, differentiable_outputs, widened
from netbrew.net.gradient_checker._runs import is_float
from netbrew.ops._schema.call import Call
from netbrew.ops.kit import Refused
from netbrew.ops.reference import families
from netbrew.proto import caffe2_pb2, quantization_of

OPERATORS = [ops.find_operator(name) for name in ops.operator_names()]
SAMPLED = [operator for operator in OPERATORS if operator.samples]
# None of these may fall back on saying that it is first-order only.
TWICE = ("dense", "conv", "elementwise", "activation", "reduce", "shape", "loss", "norm")
SECOND_ORDER = {operator.name for name, family in families().items() if name in TWICE for operator in family}
SECOND_ORDER -= {
    "Accuracy",
    "DeformConv",
    "Free",
    "LRN",
    "NormalizeL1",
    "SpatialBN",
}  # test_norm.py has SpatialBN, but for num_batches
SECOND_ORDER |= {"PackSegments", "ScatterAssign", "UnpackSegments"}
each_operator = pytest.mark.parametrize("operator", SAMPLED, ids=lambda operator: operator.name)


def calls(operator, refused=False):
    """Each sample as an OperatorDef and its inputs."""
    for number, sample in enumerate(operator.samples):
        if isinstance(sample, Refused) == refused:
            op = sample.op_def(operator.name, ops.default_output_count(operator.name, len(sample.inputs)) or 1)
            op.device_option.random_seed = number
            print(f"sample {number}: {sample.arguments}")  # shown if the test fails
            yield op, sample.draw(np.random.default_rng(number)), sample


def assert_same(got, want, tolerance=1e-4):
    if not isinstance(want, np.ndarray | np.generic):
        assert type(got) is type(want)
        return
    assert got.shape == want.shape
    if quantization := quantization_of(got.dtype):  # a near tie may round either way
        assert got.dtype == want.dtype
        differences = got.view(quantization.storage).astype(np.int64) - want.view(quantization.storage)
        assert np.abs(differences).max(initial=0) <= (tolerance > 0)
    elif got.dtype.kind == "f":
        tolerance = 2e-3 if got.dtype == np.float16 else tolerance
        scale = np.abs(want[np.isfinite(want)]).max(initial=0.1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale / 10)
    else:
        np.testing.assert_array_equal(got, want)


def gradient_case(op, inputs, in_float64=False):
    """None if the operator has no gradient."""
    call = Call(op)
    if call.operator.gradient is None or call.uses_workspace or not any(map(is_float, inputs)):
        return None
    net, feeds = caffe2_pb2.NetDef(op=[op]), dict(zip(op.input, inputs, strict=True))
    case = GradientCase(net, widened(net, feeds) if in_float64 else feeds, differentiable_outputs(op))
    return case if case.differentiated else None


def deeper(case):
    """None if the operator says that it is first-order only."""
    try:
        return case.deeper()
    except ops.GradientError as error:
        assert "first-order" in str(error)
        return None
