"""From an update rule on vectors, the kernels that apply it to whole tensors and to chosen rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netbrew.ops._library.elementwise.cast import cast
from netbrew.ops._library.sparse._rows import AHEAD, deal, prefetch_row, require_rows, row_width, start_of
from netbrew.ops.kit import NUMBERS, Array, Flat, Rows, ShapeError, Spec, Steps, Tensor, inline, kernel, same_shape
from netbrew.ops.vector.simd import LANES, Vec, load, store, zeros

# Of what an optimizer remembers. Programs start it as `np.full(shape, 0)`, and the first step converts that.
STATES = NUMBERS
SETTINGS = 5
Settings: TypeAlias = tuple[float, float, float, float, float]
# A rule maps (param, first, second, grad, lr, settings) to the new param and states, and two results beside them.
Stepped: TypeAlias = tuple[Vec, Vec, Vec, Vec, Vec]

UPDATE_RULES: dict[str, Callable[..., Stepped]] = {}
"""Each optimizer's rule, by its function's name without the underscore. The ONNX exporter traces them."""


class State(NamedTuple):
    """A parameter and what its optimizer remembers. A rule sees zeros for a tensor that is missing."""

    param: Tensor | None
    first: Tensor
    second: Tensor | None = None


@inline
def _load_any(array: Flat, at: int, count: int) -> Vec:
    return load(array, at, count) if len(array) else zeros(array)


@inline
def _store_any(array: Flat, at: int, value: Vec, count: int) -> None:
    if len(array):
        store(array, at, value, count)


@inline
def _load_apart(first: Flat, second: Flat, at: int, count: int) -> tuple[Vec, Vec]:
    return load(first, at, count), _load_any(second, at, count)


@inline
def _store_apart(first: Flat, second: Flat, at: int, a: Vec, b: Vec, count: int) -> None:
    store(first, at, a, count)
    _store_any(second, at, b, count)


class Update:
    """One optimizer. `load_state` and `store_state` are for one that keeps its two states in another way."""

    def __init__(
        self,
        rule: Callable[..., Stepped],
        load_state: Callable[..., tuple[Vec, Vec]] = _load_apart,
        store_state: Callable[..., None] = _store_apart,
    ) -> None:
        UPDATE_RULES[rule.__name__.lstrip("_")] = rule

        @inline
        def update_vector(arrays: tuple[Flat, ...], at: int, count: int, rate: float, settings: Settings) -> None:
            grad, param, first, second, new_param, new_first, new_second, result, other_result = arrays
            a, b = load_state(first, second, at, count)
            p, a, b, x, y = rule(_load_any(param, at, count), a, b, load(grad, at, count), rate, settings)
            _store_any(new_param, at, p, count)
            store_state(new_first, new_second, at, a, b, count)
            _store_any(result, at, x, count)
            _store_any(other_result, at, y, count)

        @kernel(split="grad")  # not `rowwise`: the tail may round differently, so tiles would change bits
        def update(
            grad: Flat, param: Flat, first: Flat, second: Flat, new_param: Flat, new_first: Flat, new_second: Flat,
            result: Flat, other_result: Flat, settings: Flat, lr: Flat, start: int, stop: int,
        ) -> None:  # fmt: skip
            rate, held = lr[0], (settings[0], settings[1], settings[2], settings[3], settings[4])
            arrays = grad, param, first, second, new_param, new_first, new_second, result, other_result
            whole = stop - (stop - start) % LANES
            for i in range(start, whole, LANES):
                update_vector(arrays, i, LANES, rate, held)
            if whole < stop:
                update_vector(arrays, whole, stop - whole, rate, held)

        @kernel(split="ends")
        def update_rows(
            grad: Flat, param: Flat, first: Flat, second: Flat, result: Flat, settings: Flat, lr: Flat,
            ends: Flat, pairs: Rows, width: int, start: int, stop: int,
        ) -> None:  # fmt: skip
            rate, held = lr[0], (settings[0], settings[1], settings[2], settings[3], settings[4])
            first_width, second_width = width * len(first) // len(param), width * len(second) // len(param)
            own = pairs[start_of(ends, start) : ends[stop - 1]]
            for item in range(len(own)):
                if item + AHEAD < len(own):
                    row = own[item + AHEAD, 1]
                    prefetch_row(param, row * width, width)
                    prefetch_row(first, row * first_width, first_width)
                    prefetch_row(second, row * second_width, second_width)
                position, row = own[item, 0], own[item, 1]
                for column in range(0, width, LANES):
                    i, j, left = row * width + column, position * width + column, width - column
                    a, b = load_state(first, second, i, left)
                    p, a, b, x, _ = rule(load(param, i, left), a, b, load(grad, j, left), rate, held)
                    store(param, i, p, left)
                    store_state(first, second, i, a, b, left)
                    _store_any(result, j, x, left)

        self._dense, self._sparse = update, update_rows

    def dense(
        self,
        steps: Steps,
        old: State,
        new: State,
        grad: Tensor,
        lr: Tensor | Array,
        settings: Sequence[float] | Tensor,
        result: Tensor | None = None,
        other_result: Tensor | None = None,
    ) -> None:
        results = _if_wanted(result), _if_wanted(other_result)
        old = State(old.param, _like(steps, old.first, grad), old.second and _like(steps, old.second, grad))
        steps.run(self._dense, grad, *old, *new, *results, _padded(settings, grad), lr)

    def sparse(
        self,
        steps: Steps,
        old: State,
        new: State,
        indices: Tensor,
        grad: Tensor,
        lr: Tensor | Array,
        settings: Sequence[float] | Tensor,
        result: Tensor | None = None,
    ) -> None:
        table = old.param or old.first
        ends, pairs, cost = deal(steps, indices, table)
        for source, target in zip(old, new, strict=True):
            if source and target:
                cast(steps, source, target)
        if grad.size:
            arguments = grad, *new, _if_wanted(result), _padded(settings, grad), lr
            steps.run(self._sparse, *arguments, ends, pairs, row_width(table), cost=cost)


def stepped(lr: Spec | None, *tensors: Spec, grad: Spec | None = None) -> Spec:
    """The spec that these tensors share, once `lr` is known to be one number.

    A dense `grad` has that shape too, or is a vector of that size, as the gradient of a bias is. The type is
    that of `grad`, or else of the first tensor.
    """
    if lr:
        lr.require_size(1)
    if grad and grad.shape != (tensors[0].size,):
        same_shape(tensors[0], grad)
    return same_shape(*tensors).like(dtype=(grad or tensors[0]).dtype)


def require_slices(param: Spec, indices: Spec, grad: Spec) -> None:
    require_rows(param, indices, grad)
    if grad.size and grad.fold(indices.ndim)[0] != indices.size:
        raise ShapeError(f"the shape of {grad} must start with that of {indices}")


def row_by_row(dense: Callable[..., Any], indices: Array, grad: Array, **tables: Array) -> list[Array]:
    """A sparse update's reference, from the dense one's: the new tables, and then its first result beside them."""
    tables = {name: table.astype(grad.dtype) for name, table in tables.items()}
    rows = grad.reshape(indices.size, *tables["param"].shape[1:]).copy()
    for position, row in enumerate(indices.flat):
        outputs = dense(grad=rows[position], **{name: table[row] for name, table in tables.items()})
        for table, value in zip(tables.values(), outputs, strict=False):
            table[row] = value
        rows[position] = (*outputs, 0)[len(tables)]
    return [*tables.values(), rows.reshape(grad.shape)]


def _like(steps: Steps, state: Tensor, grad: Tensor) -> Tensor:
    """The state in the gradient's type."""
    if state.dtype == grad.dtype:
        return state
    cast(steps, state, converted := steps.scratch(state.shape, grad.dtype))
    return converted


def _if_wanted(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor and tensor.wanted else None


def _padded(settings: Sequence[float] | Tensor, like: Tensor) -> Tensor | Array:
    return settings if isinstance(settings, Tensor) else np.array([*settings, *[0] * SETTINGS][:SETTINGS], like.dtype)
