"""Writing small ONNX models, and checking their imports against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from netbrew.net import workspace
from netbrew.net._runtime import runner
from netbrew.net.onnx import ConversionError, import_model

onnxruntime.set_default_logger_severity(3)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model_of(signature, body, opset=17, functions="", **initializers):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} demo {signature} {{ {body} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def check(model, feed, shapes=None):
    """Returns the predict net."""
    init, predict = import_model(model, shapes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for found, wanted in zip(workspace.Predictor(init, predict).run(feed), expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    return predict


def check_image(body, opset=17, shape=(2, 3, 7, 6), result="float[?, ?, ?, ?]", **initializers):
    """With its sizes free, and with them given."""
    model, feed = model_of(f"(float[n, 3, h, w] x) => ({result} y)", body, opset, **initializers), {"x": noise(*shape)}
    return check(model, feed), check(model, feed, feed)


def types(net):
    return Counter(op.type for op in net.op)


def problems(model, inputs=None):
    with pytest.raises(ConversionError) as caught:
        import_model(model, inputs)
    return [str(problem) for problem in caught.value.problems]


def allow_only_native_steps(monkeypatch):
    monkeypatch.setattr(runner._HostStep, "run", lambda step: pytest.fail("an operator ran in Python"))
