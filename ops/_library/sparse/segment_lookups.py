"""Pooling by segment id of rows that are first looked up in a table, or weighted, or both."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from netbrew.ops._library._inline import Inline
from netbrew.ops._library.sparse.segments import pool_in_numpy, sorted_segments, unsorted_segments
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Backward,
    Ref,
    Refused,
    Sample,
    Slices,
    Spec,
    Steps,
    Tensor,
    integers,
    operator,
    same_shape,
)

_TYPES = {"data weights dY": FLOATS, "indices": INDICES, "segment_ids": INDICES}
_IDS = np.array([0, 0, 1, 2, 2], np.int32)
_INDICES = integers((5,), 0, 4, np.int64)


def _rows(data: Spec, segment_ids: Spec, indices: Spec | None = None, weights: Spec | None = None) -> Spec:
    """The rows that are pooled."""
    data.require_rank(1)
    segment_ids.require_rank(1, 1)
    same_shape(segment_ids, *filter(None, (indices, weights)))
    return Spec((indices.size, *data.shape[1:]), data.dtype, label=data.label) if indices else data


def _sparse_sorted(data: Spec, indices: Spec, segment_ids: Spec) -> Spec:
    return sorted_segments(_rows(data, segment_ids, indices), segment_ids)


def _sparse_unsorted(data: Spec, indices: Spec, segment_ids: Spec, *, num_segments: int = -1) -> Spec:
    return unsorted_segments(_rows(data, segment_ids, indices), segment_ids, num_segments=num_segments)


def _weighted_sorted(data: Spec, weights: Spec, segment_ids: Spec, *, grad_on_weights: bool = False) -> Spec:
    return sorted_segments(_rows(data, segment_ids, None, weights), segment_ids)


def _weighted_unsorted(
    data: Spec, weights: Spec, segment_ids: Spec, *, num_segments: int = -1, grad_on_weights: bool = False
) -> Spec:
    return unsorted_segments(_rows(data, segment_ids, None, weights), segment_ids, num_segments=num_segments)


def _sparse_weighted_sorted(
    data: Spec, weights: Spec, indices: Spec, segment_ids: Spec, *, grad_on_weights: bool = False
) -> Spec:
    return sorted_segments(_rows(data, segment_ids, indices, weights), segment_ids)


def _sparse_weighted_unsorted(
    data: Spec,
    weights: Spec,
    indices: Spec,
    segment_ids: Spec,
    *,
    num_segments: int = -1,
    grad_on_weights: bool = False,
) -> Spec:
    return unsorted_segments(_rows(data, segment_ids, indices, weights), segment_ids, num_segments=num_segments)


def _define(name: str, doc: str, rule: Callable[..., Spec], *samples: Sample) -> None:
    mean, dense_name = name.endswith("Mean"), name.removeprefix("Sparse")

    def lower(
        steps: Steps,
        data: Tensor,
        segment_ids: Tensor,
        Y: Tensor,
        indices: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> None:
        op = Inline(steps)
        rows = op.Gather(data, indices, wrap_indices=0) if indices else data
        rows = op.RowMul(rows, weights) if weights else rows
        pooling = "UnsortedSegmentMean" if mean else "UnsortedSegmentSum"  # the shape rule has seen to the order
        op.into(Y).emit(pooling, rows, segment_ids, num_segments=Y.shape[0])

    def gradient(
        g: Backward,
        data: Ref,
        segment_ids: Ref,
        dY: Ref,
        indices: Ref = None,
        weights: Ref = None,
        grad_on_weights: bool = False,
    ) -> list[Any]:
        drows = g.emit(f"{dense_name}Gradient", weights, dY, segment_ids)
        ddata = drows if indices is None else Slices(indices, drows)
        if not grad_on_weights:
            return [ddata]
        rows = data if indices is None else g.Gather(data, indices)
        return [ddata, g.ReduceTailSum(g.Mul(g.Gather(dY, segment_ids), rows))]

    def reference(
        data: Array,
        segment_ids: Array,
        indices: Array | None = None,
        weights: Array | None = None,
        num_segments: int = -1,
    ) -> Array:
        rows = data if indices is None else data[indices]
        return pool_in_numpy(rows if weights is None else (rows.T * weights).T, segment_ids, num_segments, mean)

    roles: Any = {"data": "weight"} if name != dense_name else {}
    operator(
        name, doc, roles=roles, types=_TYPES, lower=lower, gradient=gradient, reference=reference, samples=samples
    )(rule)


def _weighted_gradient(weights: Spec, dY: Spec, segment_ids: Spec) -> Spec:
    return _rows(dY, segment_ids, segment_ids, weights).like()


def _lower_weighted_gradient(steps: Steps, weights: Tensor, dY: Tensor, segment_ids: Tensor, dX: Tensor) -> None:
    op = Inline(steps)
    op.into(dX).RowMul(op.Gather(dY, segment_ids, wrap_indices=0), weights)


for _order, _sparse, _weighted, _sparse_weighted, _ids, _count in (
    ("Sorted", _sparse_sorted, _weighted_sorted, _sparse_weighted_sorted, _IDS, {}),
    ("Unsorted", _sparse_unsorted, _weighted_unsorted, _sparse_weighted_unsorted, _IDS[::-1], {"num_segments": 4}),
):
    for _pooling in "Sum", "Mean":
        _define(
            f"Sparse{_order}Segment{_pooling}",
            f"{_order}Segment{_pooling} of the rows `indices`, with a sparse gradient.",
            _sparse,
            Sample((4, 19), _INDICES, _ids, outputs=1, **_count),
            Sample((4,), _IDS[:0], _IDS[:0]),
            Refused((2, 3), _IDS, _ids, says="out of range"),
            Refused((4, 3), _IDS[1:], _ids, says="same shape"),
        )
    _define(
        f"{_order}SegmentWeightedSum",
        f"{_order}SegmentSum of the rows times their weights. The weights get a gradient only with `grad_on_weights`.",
        _weighted,
        Sample((5, 19), (5,), _ids, outputs=1, grad_on_weights=1, **_count),
        Sample((5,), (5,), _ids),
        Refused((5, 2), (4,), _ids, says="same shape"),
    )
    _define(
        f"Sparse{_order}SegmentWeightedSum",
        f"{_order}SegmentWeightedSum of the rows `indices`, with a sparse gradient.",
        _sparse_weighted,
        Sample((4, 2, 3), (5,), _INDICES, _ids, grad_on_weights=1),
        Sample((4,), (5,), _INDICES, _ids, outputs=1, **_count),
    )
    operator(
        f"{_order}SegmentWeightedSumGradient",
        f"The gradient of {_order}SegmentWeightedSum, for the rows alone.",
        outputs="dX",
        types=_TYPES,
        lower=_lower_weighted_gradient,
        ignores="num_segments grad_on_weights",
    )(_weighted_gradient)
