"""NumPy's indexing, spelt in Slice and Gather."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from netbrew.net.eager._autograd import functions
from netbrew.net.eager._autograd.operation import run, run_all
from netbrew.net.eager._autograd.sizes import is_natural, scalar_of, shape_of, size_along, vector_of
from netbrew.net.eager._autograd.terms import Holder, Term, literal
from netbrew.ops._schema import SymInt, at_least, clamp, greatest, hint_of, is_same, is_static, select


def index(term: Term, key: Any) -> Term:
    if term.ndim and type(key) in (int, slice):  # the commonest, with no preamble
        return _slice(term, 0, key) if isinstance(key, slice) else _gather(term, _position(key, term, 0), 0)
    items = [_checked(item) for item in (key if isinstance(key, tuple) else (key,))]
    picks = [at for at, item in enumerate(items) if isinstance(item, Term | int | SymInt)]
    are_together = not picks or picks[-1] - picks[0] == len(picks) - 1
    arrays: dict[int, Term] = {}  # by axis
    has_arrays = any(isinstance(item, Term) for item in items)
    axis = 0
    for item in _expanded(items, term):
        if item is None:
            term = functions.move("ExpandDims", term, dims=[axis])
        elif isinstance(item, slice):
            term = _slice(term, axis, item)
        elif isinstance(item, Term) and item.dtype == np.bool_:
            term, arrays[axis] = _masked(term, axis, item)
        else:
            positions = item if isinstance(item, Term) else _position(item, term, axis)
            if not has_arrays:
                term = _gather(term, positions, axis)
                continue
            arrays[axis] = positions
        axis += 1
    return _pick(term, arrays, are_together) if arrays else term


def _checked(item: Any) -> Any:
    """An index as None, an ellipsis, a slice, an int, a SymInt or a term."""
    if item is None or item is Ellipsis or isinstance(item, slice | SymInt):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, Holder):
        term: Term | None = item._term
    else:
        array = np.asarray(item, np.int64 if isinstance(item, list | tuple) and not np.size(item) else None)
        term = literal(array, bool if array.dtype == bool else np.int64) if array.dtype.kind in "biu" else None
    if term is None or term.dtype.kind not in "biu" or (term.dtype == np.bool_ and not term.ndim):
        raise IndexError(f"an index is an int, a slice, None, ..., or an array of ints or bools, not {item!r}")
    return term if term.dtype.kind == "b" or term.dtype.itemsize >= 4 else functions.cast(term, np.int64)


def _expanded(items: list[Any], term: Term) -> list[Any]:
    """The items with slices in place of the ellipsis."""
    widths = (item.ndim if isinstance(item, Term) and item.dtype == np.bool_ else 1 for item in items)
    used = sum(width for width, item in zip(widths, items, strict=True) if item is not None and item is not Ellipsis)
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    if used > term.ndim or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of shape {term.shape}")
    return [*items[: gaps[0]], *[slice(None)] * (term.ndim - used), *items[gaps[0] + 1 :]] if gaps else items


def _position(item: int | SymInt, term: Term, axis: int) -> Term:
    if not -term.shape[axis] <= hint_of(item) < term.shape[axis]:
        raise IndexError(f"index {item} is out of range for an axis of size {term.shape[axis]}")
    return scalar_of(item)


def _gather(term: Term, positions: Term, axis: int) -> Term:
    return functions.move("Gather", term, positions, axis=axis, wrap_indices=1, dense_gradient=1)


def _slice(term: Term, axis: int, part: slice) -> Term:
    if part.start is None and part.stop is None and part.step is None:
        return term
    size, step = size_along(term, axis), 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("a slice's step can't be zero")
    if not is_static(size, part.start, part.stop):
        start, stop = (
            bound if bound is None or type(bound) is SymInt else operator.index(bound)
            for bound in (part.start, part.stop)
        )
        return _traced_slice(term, axis, size, start, stop, step)
    chosen = range(size)[part]
    if step != 1:
        return _gather(term, literal(chosen), axis)
    return _cut(term, axis, chosen.start, max(chosen.start, chosen.stop))


def _traced_slice(term: Term, axis: int, size: Any, start: Any, stop: Any, step: int) -> Term:
    """A slice whose bounds the net works out, and forgives as Python does if they are out of range."""
    if step == 1 and (direct := _as_for_the_operator(0 if start is None else start, stop)):
        return _cut(term, axis, *direct)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (low, high) if step > 0 else (high, low)
    first = first if start is None else _within(start, size, low, high)
    last = last if stop is None else _within(stop, size, low, high)
    if step == 1:
        return _cut(term, axis, first, greatest(first, last))
    return _gather(term, functions.count(first, last, step), axis)


def _as_for_the_operator(start: Any, stop: Any) -> tuple[Any, Any] | None:
    """The bounds for Slice, if some mean the same at any size. It counts from past the end: -1 keeps the last."""
    if stop is None and is_natural(start):
        return start, -1
    if isinstance(stop, SymInt):
        return (0, stop) if is_natural(stop) and is_same(start, 0) else None
    if isinstance(start, SymInt):
        return None
    if stop is not None and 0 <= start <= stop:
        return start, stop
    return {(-1, None): (-2, -1), (0, -1): (0, -2)}.get((start, stop))


def _within(bound: Any, size: Any, low: int, high: Any) -> Any:
    """The bound, counted from the end if it is negative, and then kept from `low` to `high`."""
    return clamp(select(at_least(bound, 0), bound, bound + size), low, high)


def _cut(term: Term, axis: int, start: Any, stop: Any) -> Term:
    starts, ends = [0] * term.ndim, [-1] * term.ndim
    starts[axis], ends[axis] = start, stop
    if not is_static(start, stop):
        return run("Slice", term, vector_of(starts), vector_of(ends))
    return run("Slice", term, starts=starts, ends=ends)


def _masked(term: Term, axis: int, mask: Term) -> tuple[Term, Term]:
    """The tensor with the mask's axes as one, and the positions along it that the mask picks."""
    if mask.shape != term.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} doesn't match {term.shape} from axis {axis} on")
    if mask.ndim > 1:
        term, mask = functions.flatten(term, axis, axis + mask.ndim), run("FlattenToVec", mask)
    return term, run_all("BooleanMask", mask, mask, outputs=2)[1]


def _pick(term: Term, arrays: dict[int, Term], are_together: bool) -> Term:
    """Index by arrays. As in NumPy, their broadcast axes take the first one's place, or go first if they were apart."""
    first = min(arrays) if are_together else 0
    if not are_together:
        term = functions.transpose(term, [*arrays, *(axis for axis in range(term.ndim) if axis not in arrays)])
    if len(arrays) == 1:
        return _gather(term, next(iter(arrays.values())), first)
    sizes = shape_of(term)[first : first + len(arrays)]
    # Picking from a count checks the positions, and wraps the negative ones.
    total, *rest = (_gather(functions.count(size), at, 0) for size, at in zip(sizes, arrays.values(), strict=True))
    for size, positions in zip(sizes[1:], rest, strict=True):
        total = run("Add", run("Mul", total, scalar_of(size)), positions)
    return _gather(functions.flatten(term, first, first + len(arrays)), total, first)
