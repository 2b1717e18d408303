"""Caffe's layers in NumPy, and small Caffe nets to compare with them."""

import itertools
import math

import numpy as np
from google.protobuf import text_format

from netbrew.net import caffe_translator, workspace
from netbrew.proto import caffe_pb2


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parsed(text):
    return text_format.Merge(text, caffe_pb2.NetParameter())


def one_layer(type, settings, inputs, tops=1):
    """A net whose layer "it" reads x0, x1... and writes y0, y1..."""
    declared = "".join(f'input: "x{at}" input_shape {{ dim: {list(x.shape)} }}\n' for at, x in enumerate(inputs))
    blobs = [f'bottom: "x{at}"' for at in range(len(inputs))] + [f'top: "y{at}"' for at in range(tops)]
    return parsed(f'{declared} layer {{ name: "it" type: "{type}" {" ".join(blobs)} {settings} }}')


def trained(**weights):
    model = caffe_pb2.NetParameter()
    for name, arrays in weights.items():
        layer = model.layer.add(name=name)
        for array in arrays:
            layer.blobs.add(data=array.ravel().tolist(), shape={"dim": array.shape})
    return model


def run(net, params, feed, outputs):
    workspace.RunNetOnce(caffe_translator.ConvertTensorProtosToInitNet(params, next(iter(feed))))
    for name, value in feed.items():
        workspace.FeedBlob(name, value)
    workspace.RunNetOnce(net)
    return workspace.FetchBlobs(outputs)


def conv(x, w, b=0, stride=1, pad=0, dilation=1, group=1):
    rank = x.ndim - 2
    stride, pad, dilation = (np.broadcast_to(each, rank) for each in (stride, pad, dilation))
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *((each, each) for each in pad)])
    sizes = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    y = np.zeros((len(x), len(w), *sizes))
    for out, channel, *tap in np.ndindex(w.shape):
        source = out // (len(w) // group) * w.shape[1] + channel
        window = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilation, sizes, stride, strict=True)
        ]
        y[:, out] += w[out, channel, *tap] * x[:, source, *window]
    return y + np.reshape(b, (-1,) + (1,) * rank)


def deconv(x, w, b=0, stride=1, pad=0, group=1):
    height, width = ((size - 1) * stride + 1 for size in x.shape[2:])
    y = np.zeros((len(x), w.shape[1] * group, height + w.shape[2] - 1, width + w.shape[3] - 1))
    for source, out, i, j in np.ndindex(w.shape):
        target = source // (len(w) // group) * w.shape[1] + out
        y[:, target, i : i + height : stride, j : j + width : stride] += w[source, out, i, j] * x[:, source]
    return y[:, :, pad : y.shape[2] - pad, pad : y.shape[3] - pad] + np.reshape(b, (-1, 1, 1))


def pool(x, method, kernel, stride=1, pad=0, rounding=math.ceil):
    starts = []
    kernel, stride, pad = (np.broadcast_to(each, x.ndim - 2) for each in (kernel, stride, pad))
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad, strict=True):
        count = rounding((size + 2 * p - k) / s) + 1
        count -= bool(pad.any() and (count - 1) * s >= size + p)
        starts.append(range(-p, count * s - p, s))
    y = np.zeros((*x.shape[:2], *map(len, starts)))
    for place, start in zip(np.ndindex(y.shape[2:]), itertools.product(*starts), strict=True):
        end = np.minimum(np.add(start, kernel), x.shape[2:] + pad)
        window = x[:, :, *map(slice, np.maximum(start, 0), end)].reshape(*x.shape[:2], -1)
        y[:, :, *place] = window.max(2) if method == "MAX" else window.sum(2) / np.prod(end - start)
    return y


def softmax(x, axis=1):
    powers = np.exp(x.astype(np.float64))
    return powers / powers.sum(axis, keepdims=True)


def cross_entropies(x, labels, ignored=None):
    """Those of the labels that count, with the classes on axis 1."""
    rows, labels = np.moveaxis(softmax(x), 1, -1).reshape(-1, x.shape[1]), labels.ravel().astype(int)
    return np.array([-np.log(row[label]) for row, label in zip(rows, labels, strict=True) if label != ignored])


def lrn(x, size, alpha, beta, k):
    half = size // 2
    sums = np.stack([(x[:, max(c - half, 0) : c + half + 1] ** 2).sum(1) for c in range(x.shape[1])], 1)
    return x / (k + alpha / size * sums) ** beta


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
