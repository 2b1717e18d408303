import math

import numpy as np
import pytest

from netbrew.net import brew, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.models import resnet, shufflenet
from netbrew.transforms.shapes import infer_shapes


def shapes_of(model, side):
    image = (1, side, side, 3) if model.arg_scope["order"] == "NHWC" else (1, 3, side, side)
    specs = infer_shapes(model.Proto(), {**infer_shapes(model.InitProto(), {}), "data": image})
    return {name: spec.shape for name, spec in specs.items()}


@pytest.mark.parametrize(
    ("create", "published_size"),
    [
        (lambda model: resnet.create_resnet50(model, "data", 3, 1000, no_bias=True), 25_557_032),
        (lambda model: resnet.create_resnext(model, "data", 3, 1000, 50, 32, 4), 25_028_904),
    ],
)
def test_resnets_have_the_published_number_of_parameters(create, published_size):
    model = ModelHelper()
    assert create(model) == "softmax"
    shapes = shapes_of(model, 224)
    assert sum(math.prod(shapes[param]) for param in model.params) == published_size
    assert (shapes["comp_15_sum_3"], shapes["softmax"]) == ((1, 2048, 7, 7), (1, 1000))


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_every_network_fits_together(order):
    cifar, mobile = ModelHelper(arg_scope={"order": order}), ModelHelper(arg_scope={"order": order})
    resnet.create_resnet_32x32(cifar, "data", 3, 1, 10, is_test=True)
    assert shapes_of(cifar, 32)["softmax"] == (1, 10)
    assert shufflenet.create_shufflenet(mobile, "data", 3, 7, no_loss=True) == "last_out_L7"
    shapes = shapes_of(mobile, 224)
    assert shapes["last_out_L7"] == (1, 7)
    assert sorted(shapes["stage4_stride1_repeat3_ch_shuffle"]) == [1, 7, 7, 464]


def test_residual_blocks_learn():
    model = ModelHelper()
    builder = resnet.ResNetBuilder(model, "data", no_bias=True, is_test=False)
    builder.add_simple_block(2, 4)
    builder.add_bottleneck(4, 2, 4, stride=2)
    logits = brew.fc(model, builder.prev_blob, "logits", 4 * 2 * 2, 2)
    model.AddGradientOperators([model.SoftmaxWithLoss([logits, "label"], ["prob", "loss"])[1]])
    optimizer.build_sgd(model, 0.1, momentum=0.5)
    workspace.FeedBlob("data", np.random.default_rng(0).standard_normal((8, 2, 4, 4), np.float32))
    workspace.FeedBlob("label", np.arange(8) % 2)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 40)
    assert workspace.FetchBlob("loss") < 0.05


def test_unknown_sizes_are_refused():
    with pytest.raises(ValueError, match="num_layers must be one of"):
        resnet.create_resnext(ModelHelper(), "data", 3, 10, 20, 1, 64)
    with pytest.raises(ValueError, match="width must be one of"):
        shufflenet.ShuffleNetV2Builder(ModelHelper(), "data", 3, 10, width="3x")
