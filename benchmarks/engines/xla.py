"""JAX, with the whole step under one `jit`, donated buffers, and channels last, which is XLA's fast layout.

It skips the running averages of batch norm, a small favour.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from graph import Array, Graph, Step, Unsupported


def make_step(g: Graph, threads: int) -> Step:
    """XLA takes no thread count: it uses the cores that the process is pinned to."""
    if g.sparse:
        raise Unsupported("no sparse gradients")

    import jax
    import jax.numpy as jnp

    functions = _functions(g.trains)
    params = {k: jnp.asarray(v.transpose(2, 3, 1, 0) if v.ndim == 4 else v) for k, v in g.params.items()}

    def forward(params: Any, inputs: Any) -> Any:
        inputs = {k: jnp.moveaxis(v, 1, -1) if v.ndim == 4 else v for k, v in inputs.items()}
        return g.evaluate(functions, {**params, **g.stats, **inputs})

    if not g.trains:
        predict = jax.jit(partial(forward, params))
        return lambda: np.asarray(predict(g.inputs))

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(params: Any, velocity: Any, inputs: Any) -> Any:
        loss, grads = jax.value_and_grad(forward)(params, inputs)
        velocity = jax.tree.map(lambda v, d: g.momentum * v + g.rate * d, velocity, grads)
        return loss, jax.tree.map(jnp.subtract, params, velocity), velocity

    state = [params, jax.tree.map(jnp.zeros_like, params)]

    def step() -> Array:
        loss, *state[:] = update(*state, g.inputs)
        return np.asarray(loss)

    return step


def _functions(trains: bool) -> dict[str, Any]:
    import jax
    import jax.numpy as jnp
    from jax import lax

    def fc(x: Any, w: Any, b: Any, axis: int) -> Any:
        return (jnp.moveaxis(x, -1, 1).reshape(len(x), -1) if x.ndim == 4 else x) @ w.T + b

    def conv(x: Any, w: Any, b: Any = 0, *, kernel: int, stride: int, group: int, pad: int) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (stride,) * 2, [(pad, pad)] * 2, None, None, layout, group) + b

    def batch_norm(x: Any, scale: Any, shift: Any, mean: Any, var: Any) -> Any:
        mean, var = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if trains else (mean, var)
        return (x - mean) * (scale * lax.rsqrt(var + 1e-5)) + shift

    def attention(*projections: Any, heads: int) -> Any:
        by_head = [x.reshape(*x.shape[:2], heads, -1) for x in projections]
        return jax.nn.dot_product_attention(*by_head).reshape(projections[0].shape)

    def pool(x: Any, start: float, combine: Any, kernel: int, stride: int, pad: int) -> Any:
        pads = [(0, 0), (pad, pad), (pad, pad), (0, 0)]
        return lax.reduce_window(x, start, combine, (1, kernel, kernel, 1), (1, stride, stride, 1), pads)

    def average_pool(x: Any, kernel: int = 0, stride: int = 1, global_pooling: int = 0) -> Any:
        return x.mean((1, 2)) if global_pooling else pool(x, 0.0, lax.add, kernel, stride, 0) / kernel**2

    return {
        "FC": fc,
        "Conv": conv,
        "SpatialBN": batch_norm,
        "LayerNorm": lambda x, scale, shift, axis, elementwise_affine: jax.nn.standardize(x, axis) * scale + shift,
        "Attention": attention,
        "Relu": jax.nn.relu,
        "Gelu": partial(jax.nn.gelu, approximate=False),
        "Clip": lambda x, min, max: jnp.clip(x, min, max),
        "Sum": jnp.add,
        "Concat": lambda *parts, axis: jnp.concatenate(parts, -1),
        "MaxPool": lambda x, **window: pool(x, -jnp.inf, lax.max, **window),
        "AveragePool": average_pool,
        "ReduceMean": lambda x, axes, keepdims: x.mean(axes, keepdims=bool(keepdims)),
        "SoftmaxWithLoss": lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean(),
    }
