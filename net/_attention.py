"""Multi-head attention, spelt once for the builder and for eager mode, in the form that the runtime fuses."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from netbrew.proto.caffe2_pb2 import TensorProto

# Low enough for the fused form to skip such keys, but finite, so that a query that sees no key makes no NaN.
_HIDDEN = -1e32


def check_settings(place: str, dim: int, heads: int, dropout: float) -> None:
    if operator.index(heads) < 1 or operator.index(dim) < 1 or dim % heads:
        raise ValueError(f"{place}: heads={heads} must be 1 or more, and divide the {dim} features")
    if not 0 <= dropout < 1:
        raise ValueError(f"{place}: dropout must be at least 0 and below 1, not {dropout}")


@dataclass(frozen=True)
class Attention:
    """Attention on projected queries, keys and values of shape (batch, length, dim).

    `op(type, name, *inputs, **arguments)` adds or runs one operator, and returns its first output.
    """

    op: Callable[..., Any]
    dim: int
    heads: int
    causal: bool
    dropout: float
    data_type: int = TensorProto.FLOAT

    def __call__(self, query: Any, key: Any, value: Any, padding_mask: Any, is_self_attention: bool) -> Any:
        op = self.op
        hidden = self._mask(query, key, padding_mask)
        bias = None if hidden is None else op("Scale", "bias", hidden, scale=_HIDDEN)
        if padding_mask is not None:
            bias = op("ExpandDims", "bias_of_heads", bias, dims=[1])
        queries, keys, values = map(self._split_heads, ("query", "key", "value"), (query, key, value))

        scores = op("BatchMatMul", "products", queries, keys, trans_b=1)
        scores = op("Scale", "scores", scores, scale=(self.dim // self.heads) ** -0.5)
        if bias is not None:
            scores = op("Add", "masked_scores", scores, op("StopGradient", "fixed_bias", bias))
        weights = op("Softmax", "weights", scores, axis=3)
        if self.dropout:
            weights = op("Dropout", "kept_weights", weights, ratio=float(self.dropout), is_test=False)
        mixed = op("Transpose", "mixed_by_position", op("BatchMatMul", "mixed", weights, values), axes=[0, 2, 1, 3])
        joined = op("Reshape", "joined", mixed, shape=[0, 0, self.dim])

        if padding_mask is None and (is_self_attention or not self.causal):
            return joined
        return op("Mul", "attended", joined, self._sees_a_key(hidden, key_axis=1 if padding_mask is None else 2))

    def _split_heads(self, name: str, x: Any) -> Any:
        split = self.op("Reshape", f"{name}_split", x, shape=[0, 0, self.heads, self.dim // self.heads])
        return self.op("Transpose", f"{name}_heads", split, axes=[0, 2, 1, 3])

    def _mask(self, query: Any, key: Any, padding_mask: Any) -> Any:
        """The mask, above 0 at hidden keys: (queries, keys), or with padding (batch, queries or 1, keys)."""
        future = self._causal_mask(query, key) if self.causal else None
        if padding_mask is None:
            return future
        padding = self._padding_mask(key, padding_mask)
        return padding if future is None else self.op("Add", "hidden", padding, future)

    def _causal_mask(self, query: Any, key: Any) -> Any:
        """The causal mask. The queries are the last positions, as they are when earlier keys come from a KV cache."""
        op = self.op
        key_count = op("Shape", "key_count", key, axes=[1])
        first = op("Sub", "first_query", key_count, op("Shape", "query_count", query, axes=[1]))
        column = op("ExpandDims", "query_column", op("Range", "query_positions", first, key_count), dims=[1])
        is_later = op("GT", "is_later", op("Range", "key_positions", key_count), column)
        return op("Cast", "future", is_later, to=self.data_type)

    def _padding_mask(self, key: Any, padding_mask: Any) -> Any:
        """The padding mask as floats. Unlike Cast, Where refuses one that isn't bool or hasn't the keys' shape."""
        op = self.op
        shape = op("Shape", "key_shape", key, axes=[0, 1])
        ones = op("ConstantFill", "ones", shape, input_as_shape=1, value=1.0, dtype=self.data_type)
        zeros = op("ConstantFill", "zeros", shape, input_as_shape=1, value=0.0, dtype=self.data_type)
        return op("ExpandDims", "padding_row", op("Where", "padding", padding_mask, ones, zeros), dims=[1])

    def _sees_a_key(self, hidden: Any, key_axis: int) -> Any:
        """0 for a query whose keys are all hidden, which would otherwise get their mean, and 1 for the others."""
        op = self.op
        least = op("ReduceMin", "least_hidden", hidden, axes=[key_axis], keepdims=1)
        sees = op("Not", "sees_a_key", op("Cast", "sees_none", least, to=TensorProto.BOOL))
        return op("StopGradient", "fixed_gate", op("Cast", "gate", sees, to=self.data_type))
