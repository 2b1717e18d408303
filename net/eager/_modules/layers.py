"""The common layers. Their tensors have PyTorch's names, shapes and initial distributions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netbrew.net.eager import ops
from netbrew.net.eager._autograd import Tensor, refuse, switched, term_of
from netbrew.net.eager._modules.module import Module
from netbrew.ops.kit import DType


def _sizes(layer: Module, *sizes: int) -> list[int]:
    if min(map(operator.index, sizes)) < 1:
        raise ValueError(f"{type(layer).__name__}: sizes must be 1 or more, not {sizes}")
    return list(map(int, sizes))


def _shape(x: Any) -> tuple[int, ...]:
    return term_of(x).shape if isinstance(x, Tensor) else np.shape(x)


def drawn(fill: Callable[..., Tensor], **arguments: Any) -> Tensor:
    """A parameter whose initial value comes from a random fill."""
    with switched(grad=False):  # also a layer that is made inside a trace draws its weights only once
        parameter = fill(**arguments)
        parameter.requires_grad = True
    return parameter


def _weight_and_bias(shape: Sequence[int], bias: bool) -> tuple[Tensor, Tensor | None]:
    limit = 1 / math.sqrt(math.prod(shape[1:]))
    weight = drawn(ops.UniformFill, shape=shape, min=-limit, max=limit)
    return weight, drawn(ops.UniformFill, shape=shape[:1], min=-limit, max=limit) if bias else None


def filled(shape: Sequence[int], value: float, requires_grad: bool = True) -> Tensor:
    return Tensor(np.full(shape, value, np.float32), requires_grad)


@functools.lru_cache(64)
def _no_bias(size: int, dtype: DType) -> Tensor:
    """Zeros for a layer without a bias, since FC must have one."""
    return Tensor(np.zeros(size, dtype))


def linear(x: Any, weight: Tensor, bias: Tensor | None) -> Any:
    """FC along the last axis."""
    bias = _no_bias(term_of(weight).shape[0], weight.dtype) if bias is None else bias
    rank = len(_shape(x))
    if rank == 1:
        return ops.FC(ops.ExpandDims(x, dims=[0]), weight, bias).squeeze(0)
    return ops.FC(x, weight, bias, axis=rank - 1 if rank > 2 else None)


class Linear(Module):
    """FC along the last axis."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.weight, self.bias = _weight_and_bias(_sizes(self, outputs, inputs), bias)

    def forward(self, x: Any) -> Any:
        return linear(x, self.weight, self.bias)


class Conv(Module):
    """A convolution of NCHW images. `kernel` is one size for two axes, or a size for each of one to three axes."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        pad: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        group: int = 1,
        bias: bool = True,
    ) -> None:
        window = _sizes(self, *(kernel if isinstance(kernel, Iterable) else [kernel] * 2))
        if any(size % group for size in _sizes(self, inputs, outputs, group)):
            raise ValueError(f"Conv: group={group} must divide the {inputs} inputs and the {outputs} outputs")
        self.weight, self.bias = _weight_and_bias([outputs, inputs // group, *window], bias)
        self.arguments: dict[str, Any] = {"group": group} if group > 1 else {}
        for name, value, default in (
            ("kernel", kernel, 0),
            ("stride", stride, 1),
            ("pad", pad, 0),
            ("dilation", dilation, 1),
        ):
            if isinstance(value, Iterable) or len(window) != 2:
                each = list(value) if isinstance(value, Iterable) else [value] * len(window)
                self.arguments[f"{name}s"] = each * 2 if name == "pad" and len(each) == len(window) else each
            elif value != default:
                self.arguments[name] = value

    def forward(self, x: Any) -> Any:
        return ops.Conv(x, self.weight, self.bias, **self.arguments)


class BatchNorm(Module):
    """SpatialBN along axis 1. `momentum` is the share that the running statistics keep: 1 minus PyTorch's."""

    def __init__(self, channels: int, epsilon: float = 1e-5, momentum: float = 0.9) -> None:
        shape = _sizes(self, channels)
        self.weight, self.bias = filled(shape, 1), filled(shape, 0)
        self.running_mean, self.running_var = filled(shape, 0, False), filled(shape, 1, False)
        self.epsilon, self.momentum = epsilon, momentum

    def forward(self, x: Any) -> Any:
        inputs = x, self.weight, self.bias, self.running_mean, self.running_var
        results = ops.SpatialBN(*inputs, is_test=not self.training, epsilon=self.epsilon, momentum=self.momentum)
        if not self.training:
            return results
        self.running_mean.set_data(results[1])
        self.running_var.set_data(results[2])
        return results[0]


class LayerNorm(Module):
    """Standardises over the last axes, which have this shape."""

    def __init__(self, shape: int | Sequence[int], epsilon: float = 1e-5) -> None:
        sizes = _sizes(self, *(shape if isinstance(shape, Iterable) else [shape]))
        self.weight, self.bias = filled(sizes, 1), filled(sizes, 0)
        self.epsilon = epsilon

    def forward(self, x: Any) -> Any:
        axis, shape = -self.weight.ndim, _shape(x)
        if shape[axis:] != term_of(self.weight).shape:  # the operator only counts the elements
            raise refuse("LayerNorm", f"the input {shape} must end in the layer's shape, {term_of(self.weight).shape}")
        return ops.LayerNorm(x, self.weight, self.bias, axis=axis, epsilon=self.epsilon, elementwise_affine=True)[0]


class Embedding(Module):
    """A table with a row of `size` numbers for each id below `count`. By default its gradient is sparse."""

    sparse = True  # in a pickle of 0.1.0, which stored no such attribute

    def __init__(self, count: int, size: int, sparse: bool = True) -> None:
        self.sparse = sparse
        self.weight = drawn(ops.GaussianFill, shape=_sizes(self, count, size))

    def forward(self, ids: Any) -> Any:
        return ops.Gather(self.weight, ids, wrap_indices=False, dense_gradient=None if self.sparse else True)


class Dropout(Module):
    """In training, zeroes each element with probability `ratio` and scales the rest up. Otherwise it does nothing."""

    def __init__(self, ratio: float = 0.5) -> None:
        if not 0 <= ratio < 1:
            raise ValueError(f"Dropout: ratio must be at least 0 and below 1, not {ratio}")
        self.ratio = ratio

    def forward(self, x: Any) -> Any:
        return ops.Dropout(x, ratio=self.ratio, is_test=not self.training)


class Sequential(Module):
    """Modules or functions, each of which gets the result of the one before. Keywords give them names."""

    def __init__(self, /, *numbered: Callable[..., Any], **named: Callable[..., Any]) -> None:
        self.layers = {str(number): layer for number, layer in enumerate(numbered)} | named
        for name, layer in self.layers.items():
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"Sequential: layer {name} must be a module or a function, not {layer!r}")

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return [*self.layers.items(), *((name, item) for name, item in vars(self).items() if name != "layers")]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers.values())

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return Sequential(**dict(list(self.layers.items())[key]))
        return self.layers[key] if isinstance(key, str) else list(self)[key]


def cross_entropy(logits: Any, label: Any, ignore_index: int | None = None) -> Tensor:
    """The mean cross-entropy of the softmax along the last axis, against the numbers of the right classes.

    Labels that equal `ignore_index` don't count. If none counts, the loss and its gradient are 0.
    """
    shape = _shape(logits)
    if len(shape) > 2 and _shape(label) != shape[:-1]:  # the operator only counts the labels
        problem = f"the labels {_shape(label)} must have the shape of the logits {shape} without the last axis"
        raise refuse("cross_entropy", f"{problem}, which has the classes")
    axis = None if len(shape) == 2 else -1
    loss: Tensor = ops.SoftmaxWithLoss(logits, label, axis=axis, ignore_index=ignore_index)[1]
    return loss
