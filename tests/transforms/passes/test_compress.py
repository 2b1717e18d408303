"""compress_weights: the layers that it treats, their results, and what can be done with the net afterwards."""

import numpy as np
import onnxruntime
import pytest

from netbrew.net import brew, core, onnx, optimizer, pair, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.ops import BlobError
from netbrew.ops.kit import BFLOAT16
from netbrew.transforms import TransformError, declare_roles, passes

OPTIONS = [{}, {"dtype": "float16"}, {"dtype": "int8"}, {"dtype": "int8", "group_size": 16}]
SHAPES = {"table": (70, 40), "w": (45, 40), "b": (45,), "v": (45, 40), "m": (40, 40), "filter": (3, 1, 2, 2)}


def language_model(**changes):
    rng, init, net = np.random.default_rng(0), core.Net("init"), core.Net("model")
    weights = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in SHAPES.items()} | changes
    for name, array in weights.items():
        init.GivenTensorFill([], name, shape=array.shape, values=array)
    x = net.Relu(net.FC([net.Gather(["table", "ids"]), "w", "b"], axis=2))
    x = net.BatchMatMul([net.BatchMatMul([x, "v"], broadcast=1), "m"], "hidden", trans_b=1, broadcast=1)
    net.BatchMatMul([x, net.Transpose("table")], "logits", broadcast=1)
    net.Conv([net.ExpandDims(x, dims=[1]), "filter"], "image", kernel=2, pad=1)
    net.AddExternalOutput("logits", "image")
    declare_roles(net, inputs=["ids"], parameters=list(weights))
    return (init.Proto(), net.Proto()), weights


def rounded(array, dtype="bfloat16", group_size=None):
    if dtype != "int8":
        return array.astype(BFLOAT16 if dtype == "bfloat16" else dtype).astype(np.float32)
    width = array[0].size
    length = max(n for n in range(1, (group_size or width) + 1) if width % n == 0)
    groups = array.reshape(-1, length if 4 * length > (group_size or 0) else width)
    scales = np.abs(groups).max(1, keepdims=True) / 127
    return (np.round(groups / scales) * scales).reshape(array.shape)


def both(options):
    """The compressed pair, and a float32 one with the same values."""
    (init, net), weights = language_model()
    assert passes.compress_weights(**options).apply(net, init_net=init).applied == 6
    same = {name: rounded(weights[name], **options) for name in ("table", "w", "m", "filter")}
    return (init, net), language_model(**same, v=rounded(weights["v"].T, **options).T)[0]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("weights", ["fills", "safetensors"])
def test_the_arithmetic_is_that_of_the_rounded_weights(options, weights, tmp_path, eager_threads):
    compressed, plain = both(options)
    pair.save(tmp_path, compressed, weights=weights)
    predictors = workspace.Predictor(*pair.load(tmp_path)), workspace.Predictor(*plain)
    for shape in (1, 1), (3, 11), (1, 2), (1, 1):
        ids = np.random.default_rng(0).integers(70, size=shape)
        for found, wanted in zip(*(each.run({"ids": ids}) for each in predictors), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_weight_is_held_once_and_narrow(options):
    (init, _), _ = both(options)
    workspace.RunNetOnce(init)
    large = [array for array in map(workspace.FetchBlob, workspace.Blobs()) if array.size >= 1600 and array.ndim == 2]
    assert sorted(array.shape for array in large) == [(40, 40), (40, 45), (45, 40), (70, 40)]
    assert {array.dtype.name for array in large} == {options.get("dtype", "bfloat16")}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_it_can_be_exported(options):
    ids = {"ids": np.arange(12).reshape(3, 4)}
    compressed, plain = both(options)
    session = onnxruntime.InferenceSession(onnx.export_model(*compressed, ids).SerializeToString())
    np.testing.assert_allclose(session.run(None, ids)[0], workspace.Predictor(*plain).run(ids)[0], atol=1e-4)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_gradients_pass_through(options):
    biases = []
    for nets, frozen in zip(both(options), ([], ["table", "w", "v", "m", "filter"]), strict=True):
        workspace.ResetWorkspace()
        model = pair.to_trainable(*nets, freeze=frozen)
        model.AddGradientOperators([model.net.SumSqrElements("logits", "loss")])
        optimizer.build_sgd(model, 1e-4)
        assert list(map(str, model.params)) == ["b"]
        workspace.RunNetOnce(model.param_init_net)
        workspace.FeedBlob("ids", np.arange(12).reshape(3, 4))
        workspace.CreateNet(model.net)
        workspace.RunNet(model.net, 3)
        biases.append(workspace.FetchBlob("b"))
    np.testing.assert_allclose(*biases, atol=1e-5)
    assert np.abs(biases[0] - language_model()[1]["b"]).max() > 1e-2


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"dtype": "float16"}, 1e6, '"w" has values that are too large'),
        ({"dtype": "int8"}, np.nan, '"w" has values that aren'),
        ({"dtype": "int4"}, 1, "dtype must be"),
        ({"group_size": 8}, 1, "int8 only"),
    ],
)
def test_refusals_change_nothing(options, value, message):
    (init, net), _ = language_model(w=np.full(SHAPES["w"], value, np.float32))
    before = init.SerializeToString(), net.SerializeToString()
    with pytest.raises(TransformError, match=message):
        passes.compress_weights(**options).apply(net, init_net=init)
    assert (init.SerializeToString(), net.SerializeToString()) == before


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_test_model_finds_a_tied_weight_in_its_own_orientation(options):
    w, z = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)

    def decoder(model, x):
        hidden = brew.fc(model, x, "a", 16, 16, weight_init=("GivenTensorFill", {"values": w}))
        return brew.fc(model, hidden, "y", 16, 16)

    model, narrow = ModelHelper("train"), passes.freeze(names=["a"]) + passes.compress_weights(**options)
    loss = model.net.SumSqrElements(decoder(model, model.net.MatMul(["x", "a_w"], "code")))
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=narrow)
    decoder(test := ModelHelper("test", param_model=model), "z")
    narrow.apply(test)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("z", z)
    workspace.RunNetOnce(test.net)
    np.testing.assert_allclose(workspace.FetchBlob("a"), z @ rounded(w, **options).T, atol=1e-4)


def test_folding_leaves_a_convolution_compressed():
    (init, net), _ = both({})
    passes.fold_constants.apply(net, init_net=init)
    (conv,) = (op for op in net.op if op.type == "Conv")
    assert [op.type for op in net.op if conv.input[1] in op.output] == ["Decompress"]


def test_named_weights_stay_in_float():
    (init, net), _ = language_model()
    assert passes.compress_weights(leave=["table", "image"]).apply(net, init_net=init).applied == 3
    assert {name for op in init.op for name in op.output} & SHAPES.keys() == {"table", "b", "filter"}
    with pytest.raises(BlobError, match='"tabel" matches no layer'):
        passes.compress_weights(leave=["tabel"]).apply(net, init_net=init)
