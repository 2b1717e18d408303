import math

import numpy as np
import pytest
from caffe_layers import conv, cross_entropies, deconv, lrn, noise, one_layer, pool, run, softmax, standardised, trained

from netbrew.net import caffe_translator
from netbrew.ops import NetError

X, OTHER, ROWS, VIDEO = noise(2, 4, 6, 7), noise(2, 4, 6, 7, seed=1), noise(5, 4), noise(1, 2, 5, 6, 7)
A, B = noise(4), noise(4, seed=1)
W, GROUPED, DEEP, DENSE = noise(4, 4, 3, 3), noise(4, 2, 3, 2), noise(4, 2, 2, 3, 3), noise(4, 168)
LABELS, PIXELS = np.float32([0, 3, 1, 1, 2]), np.float32(np.arange(2 * 42).reshape(2, 1, 6, 7) % 5 % 4)
SOME_IGNORED = np.where(PIXELS == 3, np.float32(255), PIXELS)
LOSSES = cross_entropies(X, SOME_IGNORED, 255)


def channels(vector):
    return vector.reshape(-1, 1, 1)


def case(type, settings, expected, inputs=(X,), weights=()):
    """`expected` is an array, or a list with one for each top."""
    expected = expected if isinstance(expected, list) else [expected]
    return pytest.param(type, settings, inputs, weights, expected, id=f"{type} {settings.partition('{')[2][:-1]}")


def convolution(settings, expected, inputs=(X,), weights=(W, A), type="Convolution"):
    return case(type, f"convolution_param {{ num_output: 4 {settings} }}", expected, inputs, weights)


def loss(settings, expected):
    return case("SoftmaxWithLoss", f"loss_param {{ ignore_label: 255 {settings} }}", expected, (X, SOME_IGNORED))


CASES = [
    convolution("kernel_size: 3 stride: 2 pad: 1", conv(X, W, A, 2, 1)),
    convolution("kernel_size: 3 dilation: 2 bias_term: false", conv(X, W, dilation=2), weights=[W]),
    convolution("kernel_size: 3", [conv(X, W, A), conv(OTHER, W, A)], (X, OTHER)),
    convolution(
        "kernel_h: 3 kernel_w: 2 stride: [1, 2] pad_w: 1 group: 2",
        conv(X, GROUPED, A, (1, 2), (0, 1), group=2),
        weights=[GROUPED, A],
    ),
    convolution("kernel_size: [2, 3, 3] pad: 1", conv(VIDEO, DEEP, A, pad=1), [VIDEO], [DEEP, A]),
    convolution("kernel_size: 3 stride: 2 pad: 1", deconv(X, W, A, 2, 1), type="Deconvolution"),
    convolution(
        "kernel_size: [3, 2] group: 2 bias_term: false", deconv(X, GROUPED, group=2), [X], [GROUPED], "Deconvolution"
    ),
    case(
        "Convolution3D",
        "convolution3d_param { num_output: 4 kernel_size: 3 kernel_depth: 2 temporal_pad: 1 stride: 2 }",
        conv(VIDEO, DEEP, A, (1, 2, 2), (1, 0, 0)),
        [VIDEO],
        [DEEP, A],
    ),
    case(
        "Pooling3D",
        "pooling3d_param { kernel_size: 2 kernel_depth: 2 stride: 2 temporal_stride: 2 }",
        pool(VIDEO, "MAX", 2, 2),
        [VIDEO],
    ),
    case("Pooling", "pooling_param { pool: AVE global_pooling: true }", X.mean((2, 3), keepdims=True)),
    case(
        "Pooling",
        "pooling_param { kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 1 pad_w: 0 }",
        pool(X, "MAX", (3, 2), (2, 1), (1, 0)),
    ),
    case(
        "Pooling",
        "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }",
        pool(X, "AVE", 3, 2, 1, math.floor),
    ),
    case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }",
        pool(X[1:, :, :4, 2:6], "MAX", 2, 2),
        [X, np.float32([[1, 4, 0, 10, 6]])],
    ),
    case("InnerProduct", "inner_product_param { num_output: 4 }", X.reshape(2, -1) @ DENSE.T + A, weights=[DENSE, A]),
    case(
        "InnerProduct",
        "inner_product_param { num_output: 4 transpose: true bias_term: false }",
        X.reshape(2, -1) @ DENSE.T,
        weights=[DENSE.T],
    ),
    case(
        "InnerProduct",
        "inner_product_param { num_output: 4 axis: -1 }",
        X @ DENSE[:, :7].T + A,
        weights=[DENSE[:, :7], A],
    ),
    case(
        "BatchNorm",
        "batch_norm_param { eps: 0.1 }",
        (X - channels(A / 8)) / np.sqrt(channels(B**2 / 8) + 0.1),
        weights=[A, B**2, np.float32([8])],
    ),
    case("BatchNorm", "batch_norm_param { eps: 0.25 }", ROWS * 2, [ROWS], [A, B**2, np.float32([0])]),
    case(
        "BatchNorm",
        "batch_norm_param { use_global_stats: false }",
        standardised(X, (0, 2, 3)),
        weights=[A, B**2, np.float32([1])],
    ),
    case("InstanceNorm", "", standardised(X, (2, 3)) * channels(A) + channels(B), weights=[A, B]),
    case("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }", lrn(X, 3, 0.5, 0.75, 2)),
    case(
        "LRN",
        "lrn_param { local_size: 3 alpha: 0.5 k: 2 norm_region: WITHIN_CHANNEL }",
        X / (1 + 0.5 * pool(X**2, "AVE", 3, 1, 1)) ** 0.75,
    ),
    case("Scale", "scale_param { bias_term: true }", X * channels(A) + channels(B), weights=[A, B]),
    case("Scale", "scale_param { axis: 0 }", X * X[:, :, :1, :1], [X, X[:, :, 0, 0]]),
    case("Scale", "scale_param { axis: -2 num_axes: 2 }", X * OTHER[0, 0], weights=[OTHER[0, 0]]),
    case("Scale", "scale_param { num_axes: 0 }", X * A[0], weights=[np.asarray(A[0])]),
    case("Bias", "", X + channels(A), weights=[A]),
    case("Eltwise", "", X + OTHER + X, [X, OTHER, X]),
    case("Eltwise", "eltwise_param { coeff: [1, -0.5] }", X - OTHER / 2, [X, OTHER]),
    case("Eltwise", "eltwise_param { operation: PROD }", X * OTHER * X, [X, OTHER, X]),
    case("Eltwise", "eltwise_param { operation: MAX }", np.maximum(X, OTHER), [X, OTHER]),
    case("ReLU", "", np.maximum(X, 0)),
    case("ReLU", "relu_param { negative_slope: 0.1 }", np.maximum(X, 0.1 * X)),
    case("PReLU", "", np.where(X > 0, X, channels(A) * X), weights=[A]),
    case("PReLU", "prelu_param { channel_shared: true }", np.where(X > 0, X, A[0] * X), weights=[np.asarray(A[0])]),
    case("ELU", "elu_param { alpha: 2 }", np.where(X > 0, X, 2 * np.expm1(X))),
    case("Sigmoid", "", 1 / (1 + np.exp(-X))),
    case("Swish", "swish_param { beta: 2 }", X / (1 + np.exp(-2 * X))),
    case("TanH", "", np.tanh(X)),
    case("AbsVal", "", abs(X)),
    case("BNLL", "", np.log1p(np.exp(X))),
    case("Clip", "clip_param { min: 0 max: 1 }", X.clip(0, 1)),
    case("Threshold", "threshold_param { threshold: 0.5 }", X > 0.5),
    case("Power", "power_param { power: 2 scale: 3 shift: 1 }", (3 * X + 1) ** 2),
    case("Power", "", X),
    case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", 2 ** (X / 2 + 1)),
    case("Log", "log_param { base: 10 shift: 9 }", np.log10(X + 9)),
    case("Dropout", "", X),
    case("Softmax", "", softmax(X)),
    case("Softmax", "softmax_param { axis: -1 }", softmax(X, -1)),
    case("Reduction", "reduction_param { operation: MEAN axis: 2 coeff: 3 }", 3 * X.mean((2, 3))),
    case("Reduction", "reduction_param { operation: SUMSQ axis: -3 }", (X**2).sum((1, 2, 3))),
    case("Reduction", "reduction_param { operation: ASUM }", abs(X).sum()),
    case("ArgMax", "argmax_param { axis: 1 }", X.argmax(1, keepdims=True)),
    case("Concat", "concat_param { axis: -1 }", np.concatenate([X, OTHER], -1), [X, OTHER]),
    case("Concat", "concat_param { concat_dim: 0 }", np.concatenate([X, OTHER]), [X, OTHER]),
    case("Slice", "slice_param { axis: 2 slice_point: [1, 4] }", np.split(X, [1, 4], 2)),
    case("Slice", "", np.split(X, 2, 1)),
    case("Split", "", [X, X]),
    case("Tile", "tile_param { axis: 2 tiles: 2 }", np.tile(X, (2, 1))),
    case("Crop", "crop_param { offset: 1 }", X[:, :, 1:4, 1:5], [X, noise(1, 1, 3, 4)]),
    case("Crop", "crop_param { axis: 1 offset: [2, 0, 3] }", X[:, 2:3, :3, 3:], [X, noise(1, 1, 3, 4)]),
    case("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }", X.reshape(2, -1, 3)),
    case("Reshape", "reshape_param { shape { dim: [2, -1] } axis: 1 num_axes: 1 }", X.reshape(2, 2, 2, 6, 7)),
    case("Reshape", "reshape_param { shape { dim: 1 } axis: -1 }", X[..., None]),
    case("Flatten", "", X.reshape(2, -1)),
    case("Flatten", "flatten_param { axis: 0 }", X.ravel()),
    case("Flatten", "flatten_param { axis: 2 }", X.reshape(2, 4, -1)),
    case("Flatten", "flatten_param { end_axis: -2 }", X.reshape(2, -1, 7)),
    case("SoftmaxWithLoss", "", cross_entropies(ROWS, LABELS).mean(), [ROWS, LABELS]),
    loss("", LOSSES.mean()),
    loss("normalization: FULL", LOSSES.sum() / PIXELS.size),
    loss("normalize: false", LOSSES.sum() / len(X)),
    loss("normalization: NONE", LOSSES.sum()),
    case("EuclideanLoss", "", ((X - OTHER) ** 2).sum() / 4, [X, OTHER]),
    case(
        "Accuracy",
        "accuracy_param { top_k: 2 }",
        (np.argsort(-ROWS)[:, :2] == LABELS[:, None]).any(1).mean(),
        [ROWS, LABELS],
    ),
    case(
        "Accuracy",
        "accuracy_param { ignore_label: 255 }",
        (X.argmax(1, keepdims=True) == PIXELS)[PIXELS != 3].mean(),
        [X, SOME_IGNORED],
    ),
]
POOLS = [(3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1), (3, 1, 1), (5, 3, 2)]


def translated(type, settings, inputs, weights=(), tops=1, **options):
    caffe_net = one_layer(type, settings, inputs, tops)
    return caffe_translator.TranslateModel(caffe_net, trained(it=weights), is_test=True, **options)


@pytest.mark.parametrize(("type", "settings", "inputs", "weights", "expected"), CASES)
def test_a_layer_computes_what_caffes_does(type, settings, inputs, weights, expected):
    net, params = translated(type, settings, inputs, weights, len(expected))
    found = run(net, params, {f"x{at}": x for at, x in enumerate(inputs)}, [f"y{at}" for at in range(len(expected))])
    for result, wanted in zip(found, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, np.float32)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(("kernel", "stride", "pad"), POOLS)
def test_pools_round_as_caffes_do_at_every_size(method, kernel, stride, pad):
    settings = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    any_size = translated("Pooling", settings, [X])
    for size in range(5, 8):
        x = noise(1, 2, size, size + 1)
        one_size = translated("Pooling", settings, [X], remove_legacy_pad=True, input_dims=x.shape)
        assert "legacy_pad" not in str(one_size[0])
        for nets in (any_size, one_size):
            (y,) = run(*nets, {"x0": x}, ["y0"])
            np.testing.assert_allclose(y, pool(x, method, kernel, stride, pad), atol=1e-6)
            assert y.shape == pool(x, method, kernel, stride, pad).shape


@pytest.mark.parametrize(
    ("type", "settings", "weights", "says"),
    [
        ("Relu", "", [], 'no translator for the type "Relu"(.|\n)*ReLU'),
        ("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", [], "1 or more trained blobs"),
        ("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", [W], "2 or more trained blobs"),
        ("Convolution", "convolution_param { num_output: 5 kernel_size: 3 }", [W, A], "don't suit num_output: 5"),
        ("Convolution", "convolution_param { num_output: 4 }", [W, A], "needs a kernel_size"),
        ("Convolution", "convolution_param { num_output: 4 kernel_size: [3, 2] }", [GROUPED, A], "channels"),
        ("Convolution", "convolution_param { axis: 2 }", [W, A], "axis: 2 is not supported"),
        ("InnerProduct", "inner_product_param { num_output: 4 }", [DENSE, noise(3)], "must have 4 values"),
        ("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", [], "STOCHASTIC"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 0 }", [], "stride above 0"),
        ("Pooling", "pooling_param { kernel_size: 2 pad: 2 }", [], "less than its kernel"),
        ("Softmax", "softmax_param { axis: 4 }", [], "no axis 4"),
        ("Eltwise", "", [], "with 1 bottoms"),
        ("ArgMax", "argmax_param { axis: 1 out_max_val: true }", [], "out_max_val"),
    ],
)
def test_a_refusal_names_the_layer_and_the_cause(type, settings, weights, says):
    with pytest.raises(NetError, match=f'^{type} layer "it": .*{says}'):
        translated(type, settings, [X], weights)
