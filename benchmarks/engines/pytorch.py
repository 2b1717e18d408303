"""PyTorch, with in-place activations, fused attention, sparse embedding gradients and the fused optimizer."""

from __future__ import annotations

from functools import partial
from typing import Any

from graph import Array, Graph, Step, Unsupported


def make_step(g: Graph, threads: int, channels_last: bool = False, compiled: bool = False) -> Step:
    if compiled and g.sparse:
        raise Unsupported("no sparse gradients")
    if channels_last and not compiled and all(value.ndim != 4 for value in g.inputs.values()):
        raise Unsupported("without images, the layouts are the same")

    import torch
    import torch.nn.functional as F

    def tensor(value: Array) -> Any:
        t = torch.from_numpy(value)
        return t.contiguous(memory_format=torch.channels_last) if channels_last and t.ndim == 4 else t

    def average_pool(x: Any, kernel: int = 0, stride: int = 1, global_pooling: int = 0) -> Any:
        return F.adaptive_avg_pool2d(x, 1) if global_pooling else F.avg_pool2d(x, kernel, stride)

    def attention(*projections: Any, heads: int) -> Any:
        by_head = [x.unflatten(2, (heads, -1)).transpose(1, 2) for x in projections]
        return F.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)

    functions: dict[str, Any] = {
        "FC": lambda x, w, b, axis: F.linear(x.flatten(axis), w, b),
        "Conv": lambda x, w, b=None, *, kernel, stride, group, pad: F.conv2d(x, w, b, stride, pad, 1, group),
        "SpatialBN": lambda x, scale, shift, mean, var: F.batch_norm(x, mean, var, scale, shift, g.trains),
        "LayerNorm": lambda x, scale, shift, axis, elementwise_affine: F.layer_norm(x, x.shape[axis:], scale, shift),
        "Attention": attention,
        "Relu": F.relu_,
        "Gelu": F.gelu,
        "Clip": lambda x, min, max: F.hardtanh_(x, min, max),
        "Sum": torch.add,
        "Concat": lambda *parts, axis: torch.cat(parts, axis),
        "MaxPool": lambda x, kernel, stride, pad: F.max_pool2d(x, kernel, stride, pad),
        "AveragePool": average_pool,
        "ReduceMean": lambda x, axes, keepdims: x.mean(axes, bool(keepdims)),
        "SparseLengthsSum": lambda t, ids, n: F.embedding_bag(ids, t, n.cumsum(0) - n, mode="sum", sparse=True),
        "SoftmaxWithLoss": lambda x, labels: F.cross_entropy(x, labels.long()),
    }
    torch.set_num_threads(threads)
    torch.set_grad_enabled(trains := g.trains)
    held = {name: tensor(value).requires_grad_(trains) for name, value in g.params.items()}
    sgd = torch.optim.SGD(held.values(), lr=g.rate, momentum=g.momentum, fused=g.momentum > 0)
    held.update({name: tensor(value) for name, value in g.stats.items()})
    forward = partial(g.evaluate, functions)
    if compiled:
        torch._inductor.config.freezing = not trains
        forward = torch.compile(forward)

    def step() -> Array:
        out = forward({**held, **{name: tensor(value) for name, value in g.inputs.items()}})
        if trains:
            sgd.zero_grad()
            out.backward()
            sgd.step()
        result: Array = out.detach().numpy()
        return result

    return step
