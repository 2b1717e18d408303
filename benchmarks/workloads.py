"""The benchmark's nets: seven well-known ones, and others with shapes that kernels are seldom tuned for."""

from __future__ import annotations

from collections.abc import Callable

from graph import Graph


def mlp_train(g: Graph) -> None:
    g.loss(g.fc(g.relu(g.fc(g.relu(g.fc(g.data(64, 784), 512)), 256)), 10))


def lenet_train(g: Graph) -> None:
    x = g.pool(g.conv(g.data(64, 1, 28, 28), 20, 5, pad=0))
    x = g.pool(g.conv(x, 50, 5, pad=0))
    g.rate = 0.0002
    g.loss(g.fc(g.relu(g.fc(x, 500, pixels=16)), 10))


def resnet20_train(g: Graph) -> None:
    x = g.relu(g.conv_bn(g.data(32, 3, 32, 32), 16, 3))
    g.loss(g.head(_basic_blocks(g, x, (16, 16, 16, 32, 32, 32, 64, 64, 64)), 10))


def recommender_train(g: Graph) -> None:
    dense = g.relu(g.fc(g.relu(g.fc(g.data(256, 13), 128)), 32))
    x = g.concat([dense] + [g.embed(100_000, 32, 256, 20) for _ in range(8)])
    g.momentum, g.rate = 0.0, 0.02
    g.loss(g.fc(g.relu(g.fc(g.relu(g.fc(x, 256)), 64)), 2))


def resnet50_infer(g: Graph) -> None:
    x = g.pool(g.relu(g.conv_bn(g.data(1, 3, 224, 224), 64, 7, 2)), 3, pad=1)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.relu(g.conv_bn(g.relu(g.conv_bn(x, width, 1)), width, 3, stride))
            y = g.conv_bn(y, 4 * width, 1, gain=0.25)
            x = g.relu(g.add("Sum", [y, x if block else g.conv_bn(x, 4 * width, 1, stride)]))
    g.head(x, 1000)


def mobilenet2_infer(g: Graph) -> None:
    def relu6(x: str) -> str:
        return g.add("Clip", [x], min=0.0, max=6.0)

    x = relu6(g.conv_bn(g.data(1, 3, 224, 224), 32, 3, 2))
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expand, width, blocks, stride in stages:
        for block in range(blocks):
            inner = g.width[x] * expand
            y = x if expand == 1 else relu6(g.conv_bn(x, inner, 1))
            y = g.conv_bn(relu6(g.conv_bn(y, inner, 3, 1 if block else stride, group=inner)), width, 1, gain=0.5)
            x = g.add("Sum", [y, x]) if block else y
    g.head(relu6(g.conv_bn(x, 1280, 1)), 1000)


def tiny_infer(g: Graph) -> None:
    x = g.data(1, 32)
    for _ in range(50):
        x = g.relu(g.fc(x, 32))


def odd_mlp_train(g: Graph) -> None:
    """No size is a multiple of a vector or of a tile."""
    x = g.data(101, 601)
    for width in (907, 419, 131):
        x = g.relu(g.fc(x, width))
    g.loss(g.fc(x, 37))


def odd_conv_train(g: Graph) -> None:
    """Odd channel counts, image sizes and batch size."""
    x = g.relu(g.conv_bn(g.data(19, 3, 37, 37), 13, 3))
    x = g.pool(g.relu(g.conv_bn(x, 27, 3)))
    x = g.relu(g.conv_bn(g.relu(g.conv_bn(x, 45, 3)), 71, 3, 2))
    g.loss(g.head(g.relu(g.conv(x, 99, 1)), 11))


def grouped_train(g: Graph) -> None:
    """ResNeXt's blocks, with 4, 8 and 16 channels to a group."""
    x = g.relu(g.conv_bn(g.data(16, 3, 32, 32), 32, 3))
    for inner, stride in (32, 1), (64, 2), (128, 2):
        y = g.relu(g.conv_bn(g.relu(g.conv_bn(x, inner, 1)), inner, 3, stride, group=8))
        x = g.relu(g.add("Sum", [g.conv_bn(y, 2 * inner, 1), g.conv_bn(x, 2 * inner, 1, stride)]))
    g.loss(g.head(x, 10))


def depthwise_train(g: Graph) -> None:
    """MnasNet's blocks, around 5x5 depthwise convolutions."""
    x = g.relu(g.conv_bn(g.data(16, 3, 64, 64), 24, 3, 2))
    for width, stride in (24, 1), (40, 2), (40, 1), (80, 2), (80, 1):
        inner = 3 * g.width[x]
        y = g.conv_bn(g.relu(g.conv_bn(g.relu(g.conv_bn(x, inner, 1)), inner, 5, stride, group=inner)), width, 1)
        x = g.add("Sum", [y, x]) if stride == 1 else y
    g.loss(g.head(x, 10))


def densenet_train(g: Graph) -> None:
    g.loss(g.head(_dense_blocks(g, g.conv(g.data(16, 3, 32, 32), 24, 3, bias=False), 12, (3, 4, 4)), 10))


def densenet_infer(g: Graph) -> None:
    """DenseNet-121."""
    x = g.pool(g.relu(g.conv_bn(g.data(1, 3, 224, 224), 64, 7, 2)), 3, pad=1)
    g.head(_dense_blocks(g, x, 32, (6, 12, 24, 16)), 1000)


def oblong_train(g: Graph) -> None:
    """Spectrograms of 40 bands by 151 frames."""
    x = g.pool(g.relu(g.conv(g.data(12, 1, 40, 151), 32, 5)))
    x = g.pool(g.relu(g.conv(x, 48, 3)))
    x = g.relu(g.conv(x, 64, 3, 2))
    g.rate = 0.00002
    g.loss(g.fc(g.relu(g.fc(x, 128, pixels=5 * 19)), 35))


def oblong_infer(g: Graph) -> None:
    """ResNet-18 on a frame of 180 by 320."""
    x = g.pool(g.relu(g.conv_bn(g.data(1, 3, 180, 320), 64, 7, 2)), 3, pad=1)
    g.head(_basic_blocks(g, x, (64, 64, 128, 128, 256, 256, 512, 512)), 1000)


def strided_infer(g: Graph) -> None:
    """RegNet's blocks, with 8 to 32 channels to a group. Each stage starts with a strided 3x3 convolution."""
    x = g.relu(g.conv_bn(g.data(1, 3, 224, 224), 32, 3, 2))
    for width, per_group, blocks in (48, 8, 1), (96, 16, 1), (240, 24, 2), (512, 32, 2):
        for block in range(blocks):
            stride = 1 if block else 2
            y = g.relu(g.conv_bn(g.relu(g.conv_bn(x, width, 1)), width, 3, stride, group=width // per_group))
            y = g.conv_bn(y, width, 1, gain=0.25)
            x = g.relu(g.add("Sum", [y, x if block else g.conv_bn(x, width, 1, stride)]))
    g.head(x, 1000)


def attention_train(g: Graph) -> None:
    x = _encoder(g, g.data(16, 50, 128), layers=2, heads=4)
    g.loss(g.fc(g.add("ReduceMean", [x], axes=[1], keepdims=0), 10))


def attention_infer(g: Graph) -> None:
    """Half of ViT-Tiny's encoder."""
    _encoder(g, g.data(1, 197, 192), layers=6, heads=3)


def _basic_blocks(g: Graph, x: str, widths: tuple[int, ...]) -> str:
    for width in widths:
        stride = width // g.width[x]
        y = g.conv_bn(g.relu(g.conv_bn(x, width, 3, stride)), width, 3)
        x = g.relu(g.add("Sum", [y, x if stride == 1 else g.conv_bn(x, width, 1, stride)]))
    return x


def _dense_blocks(g: Graph, x: str, growth: int, depths: tuple[int, ...]) -> str:
    def layer(x: str, out: int, kernel: int) -> str:
        return g.conv(g.relu(g.batch_norm(x)), out, kernel, bias=False)

    for block, depth in enumerate(depths):
        if block:
            x = g.add("AveragePool", [layer(x, g.width[x] // 2, 1)], kernel=2, stride=2)
        for _ in range(depth):
            x = g.concat([x, layer(layer(x, 4 * growth, 1), growth, 3)])
    return g.relu(g.batch_norm(x))


def _encoder(g: Graph, x: str, layers: int, heads: int) -> str:
    for _ in range(layers):
        x = g.add("Sum", [x, g.attention(g.layer_norm(x), heads)])
        hidden = g.add("Gelu", [g.fc(g.layer_norm(x), 4 * g.width[x], axis=2)])
        x = g.add("Sum", [x, g.fc(hidden, g.width[x], axis=2)])
    return g.layer_norm(x)


WORKLOADS: dict[str, Callable[[Graph], None]] = {
    build.__name__: build
    for build in (
        *(mlp_train, lenet_train, resnet20_train, recommender_train, resnet50_infer, mobilenet2_infer, tiny_infer),
        *(odd_mlp_train, odd_conv_train, grouped_train, depthwise_train, densenet_train, densenet_infer),
        *(oblong_train, oblong_infer, strided_infer, attention_train, attention_infer),
    )
}


def graph_of(workload: str) -> Graph:
    graph = Graph()
    WORKLOADS[workload](graph)
    return graph
