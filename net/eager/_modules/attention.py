"""Multi-head attention, as a function and as a module. Sequences have the shape (batch, length, features)."""

from __future__ import annotations

import math
from typing import Any

from netbrew.net._attention import Attention, check_settings
from netbrew.net.eager import ops
from netbrew.net.eager._autograd import Tensor, refuse, term_of
from netbrew.net.eager._modules.layers import Linear, drawn, filled, linear
from netbrew.net.eager._modules.module import Module
from netbrew.proto import data_type_of


def attention(
    query: Any, key: Any, value: Any, heads: int, causal: bool = False, padding_mask: Any = None, dropout: float = 0.0
) -> Tensor:
    """Scaled dot-product attention in each of `heads` slices of the features, with no projections.

    With `causal`, a query sees no later key; the queries are the last positions. `padding_mask` is bool,
    (batch, keys), and True at the keys to hide. A query that sees no key gets zeros.
    """
    return _attend(query, key, value, heads, causal, padding_mask, dropout, is_self_attention=query is key)


def _attend(
    query: Any,
    key: Any,
    value: Any,
    heads: int,
    causal: bool,
    padding_mask: Any,
    dropout: float,
    is_self_attention: bool,
) -> Tensor:
    q, k, v = (term_of(x) for x in (query, key, value))
    if not (q.ndim == k.ndim == 3 and k.shape == v.shape and q.shape[::2] == k.shape[::2]):
        wanted = "(batch, queries, features), and twice (batch, keys, features)"
        raise refuse("attention", f"query {q.shape}, key {k.shape} and value {v.shape} must be {wanted}")
    check_settings("attention", q.shape[2], heads, dropout)
    if padding_mask is not None and ((mask := term_of(padding_mask)).shape, mask.dtype.kind) != (k.shape[:2], "b"):
        problem = f"padding_mask must be bool of shape {k.shape[:2]}, not {mask.dtype} of shape {mask.shape}"
        raise refuse("attention", f"{problem}. It is True at the keys to hide")
    attend = Attention(_run, q.shape[2], heads, causal, dropout, data_type_of(q.dtype))
    result: Tensor = attend(query, key, value, padding_mask, is_self_attention)
    return result


def _run(op_type: str, name: str, *inputs: Any, **arguments: Any) -> Any:
    return getattr(ops, op_type)(*inputs, **arguments)


class MultiheadAttention(Module):
    """`attention` between projections. Its tensors are those of PyTorch's module of this name."""

    def __init__(self, dim: int, heads: int, dropout: float = 0.0, bias: bool = True, causal: bool = False) -> None:
        check_settings(type(self).__name__, dim, heads, dropout)
        limit = math.sqrt(6 / (4 * dim))
        self.in_proj_weight = drawn(ops.UniformFill, shape=[3 * dim, dim], min=-limit, max=limit)
        self.in_proj_bias = filled([3 * dim], 0) if bias else None
        self.out_proj = Linear(dim, dim, bias=False)
        self.out_proj.bias = filled([dim], 0) if bias else None
        self.dim, self.heads, self.dropout, self.causal = dim, heads, dropout, causal

    def forward(self, x: Any, memory: Any = None, padding_mask: Any = None) -> Any:
        """Attend from `x` to itself, or to `memory`."""
        for sequences in (x,) if memory is None else (x, memory):
            if len(shape := term_of(sequences).shape) != 3 or shape[2] != self.dim:
                raise refuse(type(self).__name__, f"the input {shape} must be (batch, length, {self.dim})")
        if memory is None:
            query, key, value = ops.Split(linear(x, self.in_proj_weight, self.in_proj_bias), axis=2, outputs=3)
        else:
            query = self._project(x, slice(self.dim))
            key, value = ops.Split(self._project(memory, slice(self.dim, None)), axis=2, outputs=2)
        dropout = self.dropout if self.training else 0.0
        mixed = _attend(query, key, value, self.heads, self.causal, padding_mask, dropout, memory is None)
        return self.out_proj(mixed)

    def _project(self, x: Any, rows: slice) -> Any:
        return linear(x, self.in_proj_weight[rows], None if self.in_proj_bias is None else self.in_proj_bias[rows])
