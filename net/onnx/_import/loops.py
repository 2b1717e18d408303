"""Building a While that carries values from one iteration to the next, and stacks others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.subgraphs import Changing
from netbrew.net.onnx._import.values import INT64, Step, Value, constant, zeros
from netbrew.net.onnx._sizes import Dim
from netbrew.ops._schema import greatest, is_same

_BOOL = np.dtype(np.bool_)


class Iteration(NamedTuple):
    """What a loop's body gives."""

    goes_on: Value
    carried: list[Value]
    stacked: list[Value]


Body: TypeAlias = Callable[[Value, list[Value]], Iteration]  # of the iteration's number and the carried values


def loop(
    op: Builder, limit: Value | None, condition: Value, initial: Sequence[Value], body: Body, changing: Changing
) -> list[Value]:
    """The carried values after the last iteration, and then the stacks. `limit` and `condition` are scalars.

    The body is imported for carried values that keep their shapes. Where one turns out not to, that is added to
    `changing`, and the body is imported again with that size measured in each iteration.
    """
    stem = op.stem
    while True:
        index, steps = Value(f"{stem}_iteration", INT64, (), is_variable=True), list[Step]()
        variables = [_variable(stem, at, value, changing) for at, value in enumerate(initial)]
        with op.nested(steps):
            for variable in variables:
                op.sizes.measure_unknown(variable)
            iteration = body(index, variables)
            op.stem = stem
            if found := _changes(variables, iteration.carried) - changing:
                changing |= found
                continue
            counter = _Counter(op, index, limit, condition, iteration.goes_on)
            stacks = [_Stack(op, item, index, counter.is_known) for item in iteration.stacked]
            counter.advance(list(zip(variables, iteration.carried, strict=True)))
        break

    counter.start()
    for variable, value in zip(variables, initial, strict=True):
        op.assign(variable, value)
    for stack in stacks:
        stack.start(counter.count())
    written = [counter.going, index, *variables, *(stack.variable for stack in stacks)]
    op.control("While", counter.going, written, loop_net=steps)
    results = [op.Copy(variable) for variable in variables]
    for at, (result, value) in enumerate(zip(results, initial, strict=True)):
        result.dims = _variable(stem, at, value, changing).dims
    return [*results, *(stack.result() for stack in stacks)]


def _variable(stem: str, at: int, initial: Value, changing: Changing) -> Value:
    """The blob of a carried value, with those of its sizes that stay."""
    dims = tuple(None if (at, axis) in changing else dim for axis, dim in enumerate(initial.dims or ()))
    has_rank = initial.dims is not None and (at, None) not in changing
    return Value(f"{stem}_carried", initial.dtype, dims if has_rank else None, is_variable=True)


def _changes(before: Sequence[Value], after: Sequence[Value]) -> Changing:
    """The sizes and ranks that an iteration isn't known to leave as they were."""
    if [each.dtype for each in before] != [each.dtype for each in after]:
        raise Refusal("isn't valid ONNX: its body doesn't give each carried value back in its own type")
    found: Changing = set()
    for at, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.dims is None or new.dims is None or old.ndim != new.ndim:
            found.add((at, None))
        else:
            found.update((at, axis) for axis, size in enumerate(old.shape) if not is_same(size, new.shape[axis]))
    return found


class _Counter:
    """The number of the iteration, and the condition for the next."""

    def __init__(self, op: Builder, index: Value, limit: Value | None, first: Value, goes_on: Value) -> None:
        self._op, self._index, self._limit, self._first, self._goes_on = op, index, limit, first, goes_on
        self.going = Value(f"{op.stem}_goes_on", _BOOL, (), is_variable=True)
        self.is_known = limit is not None and bool(goes_on.scalar)  # the number of iterations, before the first

    def count(self) -> Dim:
        """The number of iterations if that is known beforehand, and otherwise 0."""
        op = self._op
        if not (self.is_known and self._limit):
            return 0
        (limit,), (starts,) = (op.sizes.elements(each) for each in (self._limit, self._first))
        count: Dim = greatest(limit * starts, 0)
        return count

    def start(self) -> None:
        self._op.assign(self._index, constant(0, INT64))
        self._op.assign(self.going, self._allowed(self._first, self._index))

    def advance(self, carried: Sequence[tuple[Value, Value]]) -> None:
        """End the body: give the variables their next values all at once, since two of them may swap."""
        op = self._op
        following = op.Add(self._index, 1)
        pairs = [(self._index, following), (self.going, self._allowed(self._goes_on, following)), *carried]
        pairs = [(target, op.Copy(new) if new.is_variable else new) for target, new in pairs if new is not target]
        for target, new in pairs:
            op.assign(target, new)

    def _allowed(self, condition: Value, index: Value) -> Value:
        if self._limit is None:
            return condition
        is_within: Value = self._op.LT(index, self._limit, dtype=_BOOL)
        return is_within if condition.scalar else self._op.And(is_within, condition)


class _Stack:
    """An item of each iteration, along a new first axis. It is allocated once if its shape is known, or else grows."""

    def __init__(self, op: Builder, item: Value, index: Value, is_counted: bool) -> None:
        """Add the body's operators that store the item."""
        self._op = op
        self._count: Dim | None = None
        self._sizes = [None if op.sizes.is_local(size) else greatest(size, 0) for size in item.shape]
        self._is_allocated = is_counted and all(size is not None for size in self._sizes)
        self.variable = Value(f"{op.stem}_stack", item.dtype, is_variable=True)
        row = op.ExpandDims(item, dims=[0])
        if self._is_allocated:
            op.assign(self.variable, self.variable, op.FlattenToVec(index), row, type="ScatterAssign")
        else:  # the Reshape gives the empty stack the first item's shape
            earlier = op.Reshape(self.variable, [*op.sizes.elements(index), *item.shape])
            op.assign(self.variable, op.Concat(earlier, row, axis=0))

    def start(self, count: Dim) -> None:
        self._count = count if self._is_allocated else None
        shape = count if self._is_allocated else 0, *(0 if size is None else size for size in self._sizes)
        self._op.assign(self.variable, self._op.filled(shape, zeros((), self.variable)))

    def result(self) -> Value:
        result: Value = self._op.Copy(self.variable)
        result.dims = self._count, *self._sizes
        return result
