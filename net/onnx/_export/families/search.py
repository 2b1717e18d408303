"""Looking for values among others, and encoding them by their place there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.families.sparse import scattered
from netbrew.net.onnx._export.rules import rule
from netbrew.net.onnx._export.values import Value
from netbrew.ops._library import elements
from netbrew.ops.kit import STRING


@rule("Find")
def find(g: Builder, index: Value, query: Value, missing_value: int) -> Value:
    keys = g.flat(index)
    distinct, places = unique(g, g.Concat(keys, g.flat(query), axis=0))
    count, nowhere = keys.size(0), g.fill(distinct.sizes, -1, np.int64)
    last = scattered(g, nowhere, g.slice(places, 0, 0, count), g.count_to(count), "max")
    found = g.like(g.Gather(last, g.slice(places, 0, count)), query)
    missing = elements([missing_value], query.dtype, "missing_value").reshape(())
    return g.Where(found < 0, missing, g.cast(found, query.dtype))


@rule("IsMemberOf", ignores="dtype")  # it only repeats the type of X
def is_member_of(g: Builder, X: Value, value: Sequence[int] | Sequence[bytes]) -> Value:
    X = X if X.dtype == STRING else g.cast(X, np.int64)
    matches = g.Equal(g.unsqueeze(X, [-1]), elements(value, X.dtype, "value"))
    return g.sum(g.cast(matches, np.int32), [-1], keepdims=False) > 0


@rule("Bucketize")
def bucketize(g: Builder, X: Value, boundaries: Sequence[float]) -> Value:
    is_above = g.unsqueeze(X, [-1]) > np.array(boundaries, np.float32).astype(X.dtype)
    return g.ReduceSum(g.cast(is_above, np.int32), [X.ndim], keepdims=0)


@rule("OneHot")
def one_hot(g: Builder, indices: Value, size: Value) -> Value:
    return g.cast(g.Equal(g.widen(g.cast(indices, np.int64), 2), g.count_to(g.integer(size))), np.float32)


@rule("Unique")
def unique(g: Builder, indices: Value) -> list[Value]:
    distinct, _, places = g.emit("Unique", [g.cast(indices, np.int64)], 3)
    return [g.cast(distinct, indices.dtype), g.cast(g.reshape(places, indices.sizes), np.int32)]
