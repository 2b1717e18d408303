"""Arithmetic on sizes. It is done at once on numbers, and otherwise by operators, which are dropped if unread."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.values import INT64, Dim, Dims, Value, constant, is_size
from netbrew.ops.kit import Array, DType

if TYPE_CHECKING:
    from netbrew.net.onnx._import.builder import Builder

_MAX_FACTORS = 16


def _quotient(a: int, b: int) -> int:
    if not b:
        raise Refusal("a size is divided by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# For each operator: what it does to numbers, its neutral second input, and which inputs make the result a size.
ARITHMETIC: dict[str, tuple[Callable[[int, int], int], int | None, Callable[[Iterable[bool]], bool]]] = {
    "Add": (operator.add, 0, all),
    "Sub": (operator.sub, 0, lambda _: False),
    "Mul": (operator.mul, 1, all),
    "Div": (_quotient, 1, all),
    "Min": (min, None, all),
    "Max": (max, None, any),
}


class Sizes:
    def __init__(self, op: Builder) -> None:
        self._op = op
        self._results: dict[tuple[Any, ...], Value] = {}
        self._sources: dict[Dim, frozenset[Dim]] = {}  # the sizes that broadcast to each
        self._stretches: dict[frozenset[Dim], Dim] = {}
        self.add, self.sub, self.mul, self.div, self.min, self.max = (
            functools.partial(self.combine, type) for type in ARITHMETIC
        )

    def measure(self, tensor: Value, axis: int) -> Value:
        """A size of which nothing is known but where to look it up."""
        size: Value = self._op.Shape(tensor, axes=[axis], dtype=INT64)
        size.name, size.dims, size.is_size = f"{tensor.name}_size{axis}", (1,), True
        return size

    def combine(self, type: str, a: Dim, b: Dim) -> Dim:
        on_numbers, neutral, keeps_sign = ARITHMETIC[type]
        if isinstance(a, int) and isinstance(b, int):
            if not -(2**63) <= (number := on_numbers(a, b)) < 2**63:
                raise Refusal(f"a size of {number} doesn't fit an int64")
            return number
        if isinstance(a, int) and type not in ("Sub", "Div"):
            a, b = b, a
        if b == neutral or (type in ("Min", "Max") and a is b):
            return a
        if (type == "Sub" and a is b) or (type == "Mul" and b == 0):
            return 0
        if type in ("Min", "Max") and is_size(a) and isinstance(b, int) and b <= 0:
            return b if type == "Min" else a
        if type == "Div" and (exact := self.exact_quotient([a], [b])) is not None:
            return exact
        if (type, a, b) not in self._results:
            result = self._results[type, a, b] = self._op.add(type, self.blob(a), self.blob(b))
            result.is_size = keeps_sign(map(is_size, (a, b)))
            if type == "Mul" and len(factors := _factors([a, b])) <= _MAX_FACTORS:
                result.factors = factors
        return self._results[type, a, b]

    def modulo(self, a: Dim, b: Dim) -> Dim:
        """Python's `%`, for a positive `b`."""
        if not is_size(a):  # Div rounds towards zero
            a = self.add(self._remainder(a, b), b)
        rest = self._remainder(a, b)
        if isinstance(rest, Value):
            rest.is_size = True
        return rest

    def _remainder(self, a: Dim, b: Dim) -> Dim:
        return self.sub(a, self.mul(self.div(a, b), b))

    def product(self, dims: Iterable[Dim]) -> Dim:
        total: Dim = 1
        for dim in dims:
            total = self.mul(total, dim)
        return total

    def exact_quotient(self, above: Iterable[Dim], below: Iterable[Dim]) -> Dim | None:
        """One product over another, if the factors show that nothing is left over."""
        top, bottom = _factors(above), _factors(below)
        unknowns = [dim for dim in top if isinstance(dim, Value)]
        for dim in bottom:
            if isinstance(dim, Value):
                if dim not in unknowns:
                    return None
                unknowns.remove(dim)
        a, b = (functools.reduce(operator.mul, (d for d in each if isinstance(d, int)), 1) for each in (top, bottom))
        return self.product([*unknowns, a // b]) if b and not a % b else None

    def broadcast(self, *shapes: Dims) -> Dims:
        """The shape that NumPy's rule gives."""
        result: list[Dim] = []
        for axis in range(-max(map(len, shapes)), 0):
            dims = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
            known = [dim for dim in dims if isinstance(dim, int)]
            result.append(known[0] if known else functools.reduce(self._stretched, dims or [1]))
        return tuple(result)

    def _stretched(self, a: Dim, b: Dim) -> Dim:
        """The one of two sizes that isn't 1: the larger, unless it is 0. The same sources give the same object."""
        sources = self._sources.get(a, frozenset([a])) | self._sources.get(b, frozenset([b]))
        if sources not in self._stretches:
            result = self._stretches[sources] = a if a is b else self.min(self.max(a, b), self.mul(a, b))
            self._sources[result] = sources
        return self._stretches[sources]

    def blob(self, dim: Dim) -> Value:
        return constant([dim], INT64) if isinstance(dim, int) else dim

    def tensor(self, dims: Any, dtype: DType = INT64) -> Value:
        """A Dim as a scalar, or a list of them as a vector."""
        items: Array = np.array(dims, object)
        if all(isinstance(dim, int) for dim in items.flat):
            return constant(items.astype(INT64).astype(dtype))
        op, key = self._op, ("Concat", *items.flat)
        if items.size > 1 and key not in self._results:
            self._results[key] = op.Concat(*map(self.blob, items.flat), axis=0)
        result: Value = self._results[key] if items.size > 1 else items.item()
        if not items.ndim:
            result = op.Squeeze(result, dims=[0])
        result = op.cast(result, dtype)
        if dtype.kind == "i":
            result.items = items
        return result

    def elements(self, vector: Value) -> list[Dim]:
        """The elements of a scalar or a vector of integers, whether they are known or not."""
        if vector.items is not None:
            return list(vector.items.flat)
        if vector.array is not None:
            return vector.tolist()
        op, count = self._op, vector.size(0) if vector.ndim else 1
        flat = op.cast(vector if vector.ndim else op.FlattenToVec(vector), INT64)
        # The Reshape tells an export, in which the vector's length is free, that each is one element.
        return [op.Reshape(op.Slice(flat, starts=[index], ends=[index + 1]), shape=[1]) for index in range(count)]


def _factors(dims: Iterable[Dim]) -> Dims:
    return tuple(each for dim in dims for each in (isinstance(dim, Value) and dim.factors) or [dim])
