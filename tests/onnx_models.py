"""Writing small ONNX models, and checking their imports against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

from netbrew.net import pair, workspace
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


def reference(model, feed):
    """ONNX Runtime's results, with the model as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def fed_model(body, feed, opset=21, free=False, **initializers):
    """A model with inputs like the arrays, and the output y. With `free`, their sizes are left open."""
    model = model_of("() => (float y)", body, opset, **initializers)
    model.graph.output[0].ClearField("type")
    for name, array in feed.items():
        shape = [None] * array.ndim if free else array.shape
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
    return model


def check(model, feed, shapes=None):
    """Returns the predict net."""
    return check_all(model, [feed], shapes)


def check_all(model, feeds, shapes=None):
    """One Predictor takes the feeds in turn. Returns the predict net."""
    init, predict = import_model(model, shapes)
    predictor = workspace.Predictor(init, predict)
    for feed in feeds:
        for found, wanted in zip(predictor.run(feed), reference(model, feed), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
            assert found.dtype.kind == "f" or np.array_equal(found, wanted)
    return predict


def assert_gradients(model, feed, output):
    """Each float initializer's gradient of the output's squares is ONNX Runtime's slope, in a random direction."""
    trainable = pair.to_trainable(*import_model(model))
    trainable.AddGradientOperators([trainable.net.SumSqrElements(output, "loss")])
    for name, array in feed.items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(trainable.param_init_net)
    workspace.RunNetOnce(trainable.net)
    position = [each.name for each in model.graph.output].index(output)
    for tensor in (each for each in model.graph.initializer if each.data_type == each.FLOAT):
        weight, losses = numpy_helper.to_array(tensor), []
        direction = noise(*weight.shape, seed=7)
        for step in 1e-3, -1e-3, 0:
            tensor.raw_data = (weight + step * direction).tobytes()
            losses.append(np.square(reference(model, feed)[position], dtype=float).sum())
        slope = (workspace.FetchBlob(trainable.param_to_grad[tensor.name]) * direction).sum()
        assert slope == pytest.approx((losses[0] - losses[1]) / 2e-3, rel=1e-2, abs=1e-2), tensor.name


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
