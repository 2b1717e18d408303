"""A net as a plain list of Caffe2 operators, with seeded weights and one batch, that every engine can build."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]
Predict = Callable[[Feeds], list[Array]]  # a loaded model: inputs by name, outputs in order
Step = Callable[[], Array]  # feeds the graph's `inputs` as they now are, runs once, and returns the loss or the output


class Unsupported(Exception):
    """The engine doesn't do this kind of work."""


class Op(NamedTuple):
    type: str
    inputs: list[str]
    output: str
    args: dict[str, Any]


@dataclass
class Graph:
    """It trains, by SGD with momentum, if it ends in `loss()`."""

    inputs: dict[str, Array] = field(default_factory=dict)
    params: dict[str, Array] = field(default_factory=dict)
    stats: dict[str, Array] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    width: dict[str, int] = field(default_factory=dict)  # each blob's channels or features
    rng: np.random.RandomState = field(default_factory=lambda: np.random.RandomState(0))
    rate: float = 0.002
    momentum: float = 0.9

    @property
    def trains(self) -> bool:
        return self.ops[-1].type == "SoftmaxWithLoss"

    @property
    def sparse(self) -> bool:
        return any(op.type == "SparseLengthsSum" for op in self.ops)

    @property
    def output(self) -> str:
        return self.ops[-1].output

    def evaluate(self, functions: dict[str, Callable[..., Any]], blobs: dict[str, Any]) -> Any:
        """The output, computed with a function for each type of operator."""
        for op in self.ops:
            blobs[op.output] = functions[op.type](*[blobs[name] for name in op.inputs], **op.args)
        return blobs[self.output]

    # Values

    def draw(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> Array:
        return (mean + scale * self.rng.standard_normal(shape)).astype(np.float32)

    def hold(self, store: dict[str, Array], value: Array) -> str:
        name = f"t{len(self.inputs) + len(self.params) + len(self.stats)}"
        store[name] = value
        return name

    def data(self, *shape: int) -> str:
        """Rows (N, C), images (N, C, H, W) or sequences (N, T, C)."""
        name = self.hold(self.inputs, self.draw(*shape))
        self.width[name] = shape[2 if len(shape) == 3 else 1]
        return name

    def weights(self, out: int, *rest: int) -> str:
        return self.hold(self.params, self.draw(out, *rest, scale=(2 / np.prod(rest)) ** 0.5))

    def bias(self, out: int) -> str:
        return self.hold(self.params, self.draw(out, scale=0.1))

    def scale(self, out: int, gain: float = 1.0) -> str:
        return self.hold(self.params, self.draw(out, scale=0.02, mean=gain))

    # Layers

    def add(self, type: str, inputs: list[str], width: int = 0, **args: Any) -> str:
        output = f"{type.lower()}{len(self.ops)}"
        self.ops.append(Op(type, inputs, output, args))
        self.width[output] = width or self.width[inputs[0]]
        return output

    def fc(self, x: str, out: int, pixels: int = 1, axis: int = 1) -> str:
        return self.add("FC", [x, self.weights(out, self.width[x] * pixels), self.bias(out)], out, axis=axis)

    def conv(
        self, x: str, out: int, kernel: int, stride: int = 1, group: int = 1, pad: int | None = None, bias: bool = True
    ) -> str:
        inputs = [x, self.weights(out, self.width[x] // group, kernel, kernel)] + ([self.bias(out)] if bias else [])
        pad = kernel // 2 if pad is None else pad
        return self.add("Conv", inputs, out, kernel=kernel, stride=stride, group=group, pad=pad)

    def batch_norm(self, x: str, gain: float = 1.0) -> str:
        scale, shift = self.scale(self.width[x], gain), self.bias(self.width[x])
        mean, var = (self.hold(self.stats, self.draw(self.width[x], scale=0.05, mean=m)) for m in (0, 1))
        return self.add("SpatialBN", [x, scale, shift, mean, var])

    def conv_bn(self, x: str, out: int, kernel: int, stride: int = 1, group: int = 1, gain: float = 1.0) -> str:
        return self.batch_norm(self.conv(x, out, kernel, stride, group, bias=False), gain)

    def layer_norm(self, x: str) -> str:
        inputs = [x, self.scale(self.width[x]), self.bias(self.width[x])]
        return self.add("LayerNorm", inputs, axis=2, elementwise_affine=1)

    def attention(self, x: str, heads: int) -> str:
        """One entry, so that each peer can use its fused kernel. In a NetDef it is spelt out with BatchMatMul."""
        projections = [self.fc(x, self.width[x], axis=2) for _ in "qkv"]
        return self.fc(self.add("Attention", projections, heads=heads), self.width[x], axis=2)

    def relu(self, x: str) -> str:
        """The peers work in place, so nothing else may read `x`."""
        return self.add("Relu", [x])

    def pool(self, x: str, kernel: int = 2, pad: int = 0) -> str:
        return self.add("MaxPool", [x], kernel=kernel, stride=2, pad=pad)

    def concat(self, parts: list[str]) -> str:
        return self.add("Concat", parts, sum(self.width[part] for part in parts), axis=1)

    def embed(self, rows: int, width: int, batch: int, lookups: int) -> str:
        table = self.hold(self.params, self.draw(rows, width, scale=0.1))
        ids = self.hold(self.inputs, self.rng.randint(rows, size=batch * lookups).astype(np.int64))
        lengths = self.hold(self.inputs, np.full(batch, lookups, np.int32))
        return self.add("SparseLengthsSum", [table, ids, lengths], width)

    def head(self, x: str, classes: int) -> str:
        return self.fc(self.add("AveragePool", [x], global_pooling=1), classes)

    def loss(self, logits: str) -> None:
        batch = len(next(iter(self.inputs.values())))
        labels = self.hold(self.inputs, self.rng.randint(self.width[logits], size=batch).astype(np.int32))
        self.add("SoftmaxWithLoss", [logits, labels])
