import threading

import numpy as np
import pytest

from netbrew import ops
from netbrew.net import brew, core, utils, workspace
from netbrew.net.brew import _registry
from netbrew.net.cnn import CNNModelHelper
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.initializers import PseudoFP16Initializer
from netbrew.transforms.shapes import infer_shapes


@pytest.fixture
def model():
    return ModelHelper("layers")


def arguments(model):
    return utils.ArgsToDict(model.Proto().op[-1].arg)


def parameter_shapes(model):
    return {name: spec.shape for name, spec in infer_shapes(model.InitProto(), {}).items()}


NORM = {"y_s": (4,), "y_b": (4,)}
# A layer on an image of 4 channels and 6x6 pixels, its parameters for NCHW, and the output's shape.
LAYERS = [
    (brew.conv, (4, 6, 3), {}, {"y_w": (6, 4, 3, 3), "y_b": (6,)}, (2, 6, 4, 4)),
    (brew.conv, (4, 6, (3, 1)), {"no_bias": True}, {"y_w": (6, 4, 3, 1)}, (2, 6, 4, 6)),
    (brew.group_conv, (4, 6, 3), {"group": 2, "pad": 1}, {"y_w": (6, 2, 3, 3), "y_b": (6,)}, (2, 6, 6, 6)),
    (brew.conv_nd, (4, 5, [2, 3]), {}, {"y_w": (5, 4, 2, 3), "y_b": (5,)}, (2, 5, 5, 4)),
    (brew.conv_transpose, (4, 6, 2), {"stride": 2}, {"y_w": (4, 6, 2, 2), "y_b": (6,)}, (2, 6, 12, 12)),
    (brew.conv_transpose, (4, 6, 2), {"group": 2, "no_bias": 1}, {"y_w": (4, 3, 2, 2)}, (2, 6, 7, 7)),
    (brew.spatial_bn, (4,), {"is_test": False}, NORM | {"y_rm": (4,), "y_riv": (4,)}, (2, 4, 6, 6)),
    (brew.spatial_gn, (4,), {"group": 2}, NORM, (2, 4, 6, 6)),
    (brew.instance_norm, (4,), {}, NORM, (2, 4, 6, 6)),
    (brew.prelu, (4,), {}, {"y_slope": (4,)}, (2, 4, 6, 6)),
    (brew.lrn, (), {"size": 3, "alpha": 0.1, "beta": 0.5}, {}, (2, 4, 6, 6)),
    (brew.max_pool, (), {"kernel": 2, "stride": 2}, {}, (2, 4, 3, 3)),
    (brew.average_pool, (), {"global_pooling": True}, {}, (2, 4, 1, 1)),
    (brew.dropout, (), {"is_test": False}, {}, (2, 4, 6, 6)),
]


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("layer", "args", "kwargs", "parameters", "output"), LAYERS)
def test_parameters_fit_the_operator_in_either_order(order, layer, args, kwargs, parameters, output):
    def laid_out(shape):
        return (shape[0], *shape[2:], shape[1]) if order == "NHWC" and len(shape) == 4 else shape

    model = ModelHelper(arg_scope={"order": order})
    assert layer(model, "x", "y", *args, **kwargs) == "y"
    shapes = parameter_shapes(model)
    assert shapes == {name: laid_out(shape) for name, shape in parameters.items()}
    assert infer_shapes(model.Proto(), shapes | {"x": laid_out((2, 4, 6, 6))})["y"].shape == laid_out(output)


@pytest.mark.parametrize(("layer", "args", "kwargs", "parameters", "output"), LAYERS)
def test_a_model_without_init_params_only_declares_them(layer, args, kwargs, parameters, output):
    model = ModelHelper(init_params=False)
    layer(model, "x", "y", *args, **kwargs)
    assert not model.InitProto().op
    assert set(model.GetAllParams()) == set(parameters)


def test_fc_and_layer_norm_compute_what_they_say(model):
    top = brew.fc(model, "x", "fc", 3, 4, ("GaussianFill", {}), ("ConstantFill", {"value": 2}))
    top, _, _ = brew.layer_norm(model, top, "norm", 4, initial_scale=3, initial_bias=1)
    x = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    workspace.FeedBlob("x", x)
    workspace.RunNetOnce(model.param_init_net)
    workspace.RunNetOnce(model.net)
    h = x @ workspace.FetchBlob("fc_w").T + 2
    expected = 3 * (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-4) + 1
    np.testing.assert_allclose(workspace.FetchBlob(top), expected, atol=1e-3)


def test_names_are_scoped_and_parameters_are_tagged(model):
    with core.NameScope("block"):
        top = brew.spatial_bn(model, brew.conv(model, "x", "conv", 1, 2, 1), "bn", 2, is_test=False)
        brew.concat(model, [top, top], "both")
    assert model.weights == ["block/conv_w", "block/bn_s"]
    assert model.biases == ["block/conv_b", "block/bn_b"]
    assert model.GetComputedParams() == ["block/bn_rm", "block/bn_riv"]
    assert model.Proto().op[1].output == [f"block/bn{end}" for end in ("", "_rm", "_riv", "_sm", "_siv")]
    assert model.Proto().op[2].output == ["block/both", "block/_both_concat_dims"]


def test_initializer_classes_and_transformed_inputs(model):
    def swap_weight(model, blob_out, inputs):
        inputs[1] = model.net.HalfToFloat(inputs[1], blob_out + "_wide")

    brew.conv(model, "x", "y", 1, 1, 1, WeightInitializer=PseudoFP16Initializer, transform_inputs=swap_weight)
    assert [op.output[0] for op in model.InitProto().op] == ["y_w_fp32", "y_w", "y_b"]
    assert model.Proto().op[-1].input == ["x", "y_wide", "y_b"]


def test_accuracy_keeps_top_k_and_iter_counts_runs(model):
    score, step = brew.accuracy(model, ["p", "label"], "top2", top_k=2), brew.iter(model, "step")
    workspace.FeedBlob("p", np.float32([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]))
    workspace.FeedBlob("label", np.int32([1, 2]))
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 3)
    assert (workspace.FetchBlob(score), workspace.FetchBlob(step)) == (0.5, 3)


def test_db_input_reads_through_a_reader_of_the_init_net(model):
    assert brew.db_input(model, ["x", "label"], 4, "train.db", "minidb") == ("x", "label")
    (open_db,), (read,) = model.InitProto().op, model.Proto().op
    assert (open_db.type, read.type, read.input) == ("CreateDB", "TensorProtosDBInput", open_db.output)
    assert arguments(model) == {"batch_size": 4}


def test_the_nearest_default_wins():
    model = ModelHelper(arg_scope={"order": "NHWC"})
    with brew.arg_scope([brew.conv, brew.max_pool], kernel=3, pad=1, order="NCHW"):
        with brew.arg_scope(brew.conv, pad=2):
            brew.conv(model, "x", "a", 1, 1, 5)
            assert arguments(model).items() >= {"kernel": 5, "pad": 2}.items()
            brew.max_pool(model, "x", "b", kernel=2)
            assert arguments(model).items() >= {"kernel": 2, "pad": 1}.items()
        brew.conv(model=model, blob_in="x", blob_out="c", dim_in=1, dim_out=1)
        assert arguments(model).items() >= {"kernel": 3, "pad": 1}.items()
    brew.conv(model, "x", "d", 2, 1, 1)
    assert parameter_shapes(model)["d_w"] == (1, 1, 1, 2)
    assert "pad" not in arguments(model)


def test_arg_scope_belongs_to_its_thread_and_survives_exceptions(model):
    with pytest.raises(KeyError), brew.arg_scope(brew.max_pool, stride=2):
        thread = threading.Thread(target=brew.max_pool, args=(model, "x", "a"), kwargs={"kernel": 2})
        thread.start()
        thread.join()
        assert "stride" not in arguments(model)
        raise KeyError
    brew.max_pool(model, "x", "b", kernel=2)
    assert "stride" not in arguments(model)


def test_a_registered_layer_follows_the_scopes(model, monkeypatch):
    monkeypatch.setattr(_registry, "_layers", dict(_registry._layers))

    def describe(model, size=1, order=None):
        return size, order

    assert not brew.has_helper(describe)
    brew.Register(describe)
    assert brew.has_helper("describe")
    with brew.arg_scope(brew.describe, size=7):
        assert brew.describe(model) == (7, "NCHW")
    with pytest.raises(AttributeError, match="exists already"):
        brew.Register(describe)


@pytest.mark.parametrize(
    ("build", "error", "says"),
    [
        (lambda m: brew.conv(m, "x", "y", 3, 4, 1, group=2), ops.ShapeError, "group=2 must divide dim_in=3"),
        (lambda m: brew.conv(m, "x", "y", 3, 4, [1, 1, 1]), ValueError, "conv_nd"),
        (lambda m: brew.fc(m, "x", "y", 3, 4, weight_init="XavierFill"), TypeError, '"y_w" is filled by a pair'),
        (lambda m: brew.dropout(m, "x", "y"), TypeError, "is_test"),
        (lambda m: brew.image_input(m, "reader", ["x", "label"]), TypeError, "is_test"),
        (lambda m: brew.max_poll, AttributeError, 'Did you mean "max_pool"'),
        (lambda m: brew.arg_scope("conv").__enter__(), TypeError, "such as brew.conv"),
    ],
)
def test_mistakes_are_named(model, build, error, says):
    with pytest.raises(error, match=says):
        build(model)


def test_the_cnn_helper_builds_what_brew_builds():
    old, new = CNNModelHelper("NHWC"), ModelHelper(arg_scope={"order": "NHWC"})
    old.FC(old.Relu(old.Conv("x", "c", 2, 3, 1, old.MSRAInit, old.ConstantInit(1)), "r"), "f", 3, 2)
    top = brew.conv(new, "x", "c", 2, 3, 1, ("MSRAFill", {}), ("ConstantFill", {"value": 1.0}))
    brew.fc(new, brew.relu(new, top, "r"), "f", 3, 2)
    assert old.Proto().op == new.Proto().op
    assert old.InitProto().op == new.InitProto().op
    old.order = "NCHW"
    old.Conv("x", "later", 2, 3, 1)
    assert parameter_shapes(old)["later_w"] == (3, 2, 1, 1)
    with pytest.raises(ValueError, match="NCHW"):
        CNNModelHelper("my_model")
