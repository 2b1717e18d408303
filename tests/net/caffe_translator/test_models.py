import re
import subprocess
import sys

import numpy as np
import pytest
from caffe_layers import conv, cross_entropies, noise, parsed, pool, run, softmax, trained
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from netbrew.net import caffe_translator, onnx, optimizer, pair, utils, workspace
from netbrew.net.caffe_translator import TranslateModel, TranslatorRegistry
from netbrew.net.caffe_translator.__main__ import main
from netbrew.ops import NetError
from netbrew.proto import FormatError, caffe2_legacy_pb2, caffe_pb2, load_caffe_net, load_net

X, FILTERS, DENSE, BIAS = noise(2, 3, 8, 8), noise(4, 3, 3, 3), noise(4, 36) / 8, noise(4)
SCORES = pool(np.maximum(conv(X, FILTERS, BIAS), 0), "MAX", 3, 2).reshape(2, -1) @ DENSE.T + BIAS
WEIGHTS = {"conv": [FILTERS, BIAS], "fc": [DENSE, BIAS]}
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 1 }
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } engine: CUDNN } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool" top: "pool" }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" inner_product_param { num_output: 4 } }
"""
DEPLOY = f"""
layer {{ name: "data" type: "Input" top: "data" input_param {{ shape {{ dim: [10, 3, 8, 8] }} }} }} {BODY}
layer {{ name: "prob" type: "Softmax" bottom: "fc" top: "prob" }}
"""
OLD_DEPLOY = """
name: "old" input: "data" input_dim: [10, 3, 8, 8]
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1
         convolution_param { num_output: 4 kernel_size: 3 } }
layers { name: "relu" type: RELU bottom: "conv" top: "conv" }
layers { name: "pool" type: POOLING bottom: "conv" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "pool" top: "fc" inner_product_param { num_output: 4 } }
layers { name: "prob" type: SOFTMAX bottom: "fc" top: "prob" }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" include { phase: TRAIN } }
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deploy.prototxt").write_text(DEPLOY)
    (tmp_path / "net.caffemodel").write_bytes(trained(**WEIGHTS).SerializeToString())
    return tmp_path


def old_model(nested):
    """The weights in `layers`, each with four axes. The oldest files nest them once more."""
    model = caffe_pb2.NetParameter()
    for name, arrays in WEIGHTS.items():
        layer = model.layers.add().layer if nested else model.layers.add()
        layer.name = name
        for array in arrays:
            num, channels, height, width = (1, 1, 1, *array.shape)[-4:]
            layer.blobs.add(num=num, channels=channels, height=height, width=width, data=array.ravel().tolist())
    return model


def test_the_command_writes_a_pair_that_predicts_exports_and_trains(files):
    command = [sys.executable, "-m", "netbrew.net.caffe_translator", "deploy.prototxt", "net.caffemodel"]
    subprocess.run(command, check=True)
    init_net, predict_net = pair.load(files)
    assert load_net("predict_net.pbtxt") == load_net("predict_net.pb")
    (prob,) = workspace.Predictor(init_net, predict_net).run([X])
    np.testing.assert_allclose(prob, softmax(SCORES), atol=1e-5)
    onnx.verify(onnx.export_model(init_net, predict_net, {"data": X}), init_net, predict_net, {"data": X})

    model = pair.to_trainable(init_net, predict_net, outputs=["fc"])
    assert sorted(map(str, model.params)) == ["conv_b", "conv_w", "fc_b", "fc_w"]
    model.AddGradientOperators([model.net.SoftmaxWithLoss(["fc", "label"], ["softmax", "loss"])[1]])
    optimizer.build_sgd(model, 0.01)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("data", X)
    workspace.FeedBlob("label", np.int32([0, 1]))
    workspace.RunNetOnce(model.net)
    assert not np.array_equal(workspace.FetchBlob("conv_w"), FILTERS)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("deploy.prototxt", b"layer {\n permute_param { order: 0 }\n}", 'deploy.prototxt, line 2: .* "permute_param"'),
        ("deploy.prototxt", trained(**WEIGHTS).SerializeToString(), "deploy.prototxt is in binary format"),
        ("deploy.prototxt", b'name: "nothing"', "deploy.prototxt has no layers"),
        ("net.caffemodel", trained(**WEIGHTS).SerializeToString()[:-9], "net.caffemodel is cut off"),
        ("net.caffemodel", b"version https://git-lfs.github.com/spec/v1\n", "net.caffemodel is a Git LFS pointer"),
        ("net.caffemodel", trained(conv=WEIGHTS["conv"]).SerializeToString(), 'InnerProduct layer "fc": needs'),
    ],
    ids=range(6),
)
def test_the_command_says_what_is_wrong_with_a_file(files, capsys, name, content, says):
    (files / name).write_bytes(content)
    assert main(["deploy.prototxt", "net.caffemodel"]) == 2
    assert re.search(says, capsys.readouterr().err)
    assert not list(files.glob("*.pb"))


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_comment_in_any_encoding_ends_with_its_line(files, line_end):
    lines = b'\xef\xbb\xbflayer { name: "first" }', b"# caf\xe9", b'layer { name: "second" }'
    (files / "deploy.prototxt").write_bytes(line_end.join(lines))
    assert [layer.name for layer in load_caffe_net("deploy.prototxt").layer] == ["first", "second"]


@pytest.mark.parametrize(("text", "nested"), [(OLD_DEPLOY, False), (OLD_DEPLOY, True), (DEPLOY, False)], ids=range(3))
def test_the_older_formats_are_read(text, nested):
    net, params = TranslateModel(parsed(text), old_model(nested), is_test=True)
    assert [tensor.name for tensor in params.protos] == ["conv_w", "conv_b", "fc_w", "fc_b"]
    np.testing.assert_allclose(run(net, params, {"data": X}, ["prob"])[0], softmax(SCORES), atol=1e-5)


def test_the_state_chooses_the_layers_of_a_net_with_no_shapes():
    caffe_net = parsed(f"""
        layer {{ name: "in" type: "Data" top: "data" top: "label" data_param {{ source: "db" backend: LMDB }} }} {BODY}
        layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
                exclude {{ stage: "use" }} }}
        layer {{ name: "hits" type: "Accuracy" bottom: "fc" bottom: "label" top: "hits"
                include {{ phase: TEST min_level: 1 }} }}
    """)

    def results(**state):
        net, _ = TranslateModel(caffe_net, trained(**WEIGHTS), True, caffe_pb2.NetState(**state))
        return {"loss", "hits"}.intersection(name for op in net.op for name in op.output)

    assert results() == results(phase=caffe_pb2.TRAIN, level=1) == {"loss"}
    assert results(level=1, stage=["use"]) == {"hits"}
    labels = np.int32([3, 0])
    (loss,) = run(*TranslateModel(caffe_net, trained(**WEIGHTS), True), {"data": X, "label": labels}, ["loss"])
    np.testing.assert_allclose(loss, cross_entropies(SCORES, labels).mean(), rtol=1e-4)
    with pytest.raises(NetError, match='Pooling layer "pool": remove_legacy_pad needs the shape'):
        TranslateModel(caffe_net, trained(**WEIGHTS), remove_legacy_pad=True)


def test_layers_that_share_a_top_keep_their_own_weights():
    layers = (f'layer {{ name: "{name}" type: "Scale" bottom: "x" top: "x" }}' for name in "ab")
    net, params = TranslateModel(parsed(" ".join(layers)), trained(a=[BIAS], b=[BIAS + 1]))
    x = noise(2, 4)
    np.testing.assert_allclose(run(net, params, {"x": x}, ["x"])[0], x * BIAS * (BIAS + 1), rtol=1e-6)


def test_a_fully_convolutional_net_takes_other_sizes_than_it_declares():
    caffe_net = parsed("""
        input: "data" input_dim: [1, 3, 50, 50]
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
                convolution_param { num_output: 4 kernel_size: 3 pad: 3 } }
        layer { name: "crop" type: "Crop" bottom: "conv" bottom: "data" top: "crop" crop_param { offset: 2 } }
        layer { name: "prob" type: "Softmax" bottom: "crop" top: "prob" }
    """)
    net, params = TranslateModel(caffe_net, trained(**WEIGHTS), True)
    np.testing.assert_allclose(
        run(net, params, {"data": X}, ["prob"])[0], softmax(conv(X, FILTERS, BIAS, pad=1)), atol=1e-5
    )


def test_a_users_own_layer_in_a_forks_schema(monkeypatch):
    schema = descriptor_pb2.FileDescriptorProto.FromString(caffe_pb2.DESCRIPTOR.serialized_pb)
    layer_type = next(message for message in schema.message_type if message.name == "LayerParameter")
    layer_type.field.add(name="gain", number=999, type=descriptor_pb2.FieldDescriptorProto.TYPE_FLOAT)
    file = descriptor_pool.DescriptorPool().AddSerializedFile(schema.SerializeToString())
    forks_net = message_factory.GetMessageClass(file.message_types_by_name["NetParameter"])
    text = DEPLOY + 'layer { name: "gain" type: "Gain" bottom: "prob" top: "out" gain: 3 }'
    monkeypatch.setattr(TranslatorRegistry, "registry_", dict(TranslatorRegistry.registry_))

    @TranslatorRegistry.Register("Gain")
    def translate_gain(layer, pretrained_blobs, is_test, **kwargs):
        assert kwargs["input_dims"] == [10, 3, 8, 8] and kwargs["specs"]["prob"].shape == (10, 4)
        op = caffe_translator.BaseTranslate(layer, "Scale")
        caffe_translator.AddArgument(op, "scale", layer.gain)
        return op, []

    net, params = TranslateModel(text_format.Merge(text, forks_net()), trained(**WEIGHTS), True)
    np.testing.assert_allclose(run(net, params, {"data": X}, ["out"])[0], 3 * softmax(SCORES), atol=1e-4)


def test_blobs_become_arrays():
    doubles = caffe_pb2.BlobProto(double_data=[1, 2], shape={"dim": [2, 1]})
    np.testing.assert_array_equal(utils.CaffeBlobToNumpyArray(doubles), np.float32([[1], [2]]), strict=True)
    assert utils.CaffeBlobToNumpyArray(old_model(False).layers[1].blobs[0]).shape == (1, 1, 4, 36)
    with pytest.raises(FormatError, match=r"shape \(3,\) holds 1 values"):
        utils.CaffeBlobToNumpyArray(caffe_pb2.BlobProto(data=[1], shape={"dim": [3]}))


def test_a_datum_has_one_wire_form_in_both_schemas():
    data = caffe_pb2.Datum(channels=3, data=b"ab", label=7).SerializeToString()
    assert data == b"\x08\x03\x22\x02ab\x28\x07"
    assert caffe2_legacy_pb2.CaffeDatum.FromString(data) == caffe2_legacy_pb2.CaffeDatum(
        channels=3, data=b"ab", label=7
    )
