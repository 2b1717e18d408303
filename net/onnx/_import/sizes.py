"""Converting between symbolic sizes and the int64 blobs that hold them. Unread ones' operators are dropped."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import MODULO, assume_size, is_size, product, quotient
from netbrew.net.onnx._import.values import INT64, Dims, Value, constant
from netbrew.net.onnx._sizes import LOWEST, Dim
from netbrew.ops._schema import MAX, MIN, ShapeEnv, SymInt, greatest, is_same, is_static, key_of, least
from netbrew.ops.kit import Array, DType

if TYPE_CHECKING:
    from netbrew.net.onnx._import.builder import Builder

_HINT = 1  # there is no example, and nothing may be decided by it
_EXTREMES = {MIN: "Min", MAX: "Max"}


class Sizes:
    """The symbols of one import, and the blob of shape (1,) for each size that an operator has asked for."""

    def __init__(self, op: Builder) -> None:
        self.env = ShapeEnv()
        self._op = op
        self._blobs: dict[Any, Value] = {}
        self._vectors: dict[tuple[Any, ...], Value] = {}
        self._sources: dict[Any, frozenset[Any]] = {}  # the sizes that broadcast to each
        self._broadcasts: dict[frozenset[Any], Dim] = {}
        self._first_local = 0  # the number of the first size that was made in the current net

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Forget afterwards the blobs that are made meanwhile, since their net may not run."""
        outer = self._blobs, self._vectors, self._first_local
        self._blobs, self._vectors, self._first_local = dict(self._blobs), dict(self._vectors), len(self.env.sizes)
        try:
            yield
        finally:
            self._blobs, self._vectors, self._first_local = outer

    def is_local(self, dim: Dim | None) -> bool:
        """Whether a size depends on a symbol of the current net, and so means nothing in the nets around it."""
        pending, seen = [dim], set[int]()
        while pending:
            if isinstance(size := pending.pop(), SymInt) and size.number >= self._first_local:
                if size.operation and not size.operands:
                    return True
                if size.number not in seen:
                    seen.add(size.number)
                    pending += size.operands or [self.env.sizes[atom] for atoms, _ in size.terms for atom in atoms]
        return False

    def measure_unknown(self, tensor: Value) -> None:
        """Give each of the tensor's unknown sizes a symbol, and note that the others aren't negative."""
        if (dims := tensor.dims) is None:
            return
        for dim in dims:
            if isinstance(dim, SymInt) and not is_size(dim) and self.is_local(dim):  # a branch may guard an outer one
                assume_size(dim)
        tensor.dims = None
        tensor.dims = tuple(self.measure(tensor, axis) if dim is None else dim for axis, dim in enumerate(dims))

    def measure(self, tensor: Value, axis: int) -> SymInt:
        """A new symbol for the length of the tensor's axis, which a Shape operator reads at run time."""
        blob: Value = self._op.Shape(tensor, axes=[axis], dtype=INT64)
        blob.name, blob.dims = f"{tensor.name}_size{axis}", (1,)
        return self._symbol(blob, 0)

    def elements(self, vector: Value) -> list[Dim]:
        """The elements of a scalar or a vector of integers, whether they are known or not."""
        if vector.items is not None:
            return list(vector.items.flat)
        if vector.array is not None:
            return vector.tolist()
        op, count = self._op, vector.size(0) if vector.ndim else 1
        flat = op.cast(vector if vector.ndim else op.FlattenToVec(vector), INT64)
        # The Reshape tells an export, in which the vector's length is free, that each is one element.
        blobs = (op.Reshape(op.Slice(flat, starts=[index], ends=[index + 1]), shape=[1]) for index in range(count))
        return [self._symbol(blob, LOWEST) for blob in blobs]

    def _symbol(self, blob: Value, low: int) -> SymInt:
        symbol: SymInt = self.env.symbol(blob.name, _HINT, low)
        self._blobs[symbol.key] = blob
        return symbol

    def broadcast(self, *shapes: Dims) -> Dims:
        """The shape that NumPy's rule gives. Which of two free sizes is 1 is left to the run."""
        result: list[Dim] = []
        for axis in range(-max(map(len, shapes)), 0):
            dims = [shape[axis] for shape in shapes if len(shape) >= -axis and not is_same(shape[axis], 1)]
            known = list(filter(is_static, dims))
            result.append(known[0] if known else functools.reduce(self._not_one, dims or [1]))
        return tuple(result)

    def _not_one(self, a: Dim, b: Dim) -> Dim:
        """The one of two sizes that isn't 1: the larger, unless it is 0. The same sources give the same size."""
        first, second = (self._sources.get(key, frozenset([key])) for key in map(key_of, (a, b)))
        if (sources := first | second) not in self._broadcasts:
            result = self._broadcasts[sources] = a if is_same(a, b) else least(greatest(a, b), product((a, b)))
            self._sources[key_of(result)] = sources
        return self._broadcasts[sources]

    def tensor(self, dims: Any, dtype: DType = INT64) -> Value:
        """A Dim as a scalar, or a list of them as a vector."""
        items: Array = np.array(dims, object)
        if is_static(*items.flat):
            return constant(_int64(items).astype(dtype))
        op, key = self._op, tuple(map(key_of, items.flat))
        if items.size > 1 and key not in self._vectors:
            self._vectors[key] = op.Concat(*map(self.blob, items.flat), axis=0)
        result: Value = self._vectors[key] if items.size > 1 else self.blob(items.item())
        if not items.ndim:
            result = op.Squeeze(result, dims=[0])
        result = op.cast(result, dtype)
        if dtype.kind == "i":
            result.items = items
        return result

    def blob(self, dim: Dim) -> Value:
        """A vector of one element, with the operators that work it out."""
        if not isinstance(dim, SymInt):
            return constant(_int64(np.array([dim], object)))
        if dim.key not in self._blobs:
            self._blobs[dim.key] = self._polynomial(dim) if dim.operation is None else self._atom(dim)
        return self._blobs[dim.key]

    def _polynomial(self, size: SymInt) -> Value:
        """The blob of a polynomial: one operator on two smaller sizes, whose blobs similar sizes then share."""
        atoms, factor = max(size.terms, key=lambda term: (term[1] < 0, not term[0], term[0]))
        factors: list[Any] = [self.env.sizes[number] for number in atoms]
        if len(size.terms) > 1:
            term = factor * math.prod(factors)
            is_subtracted = LOWEST < factor < 0
            return self._emit("Sub", size - term, -term) if is_subtracted else self._emit("Add", size - term, term)
        if factor != 1:
            return self._emit("Mul", math.prod(factors), factor)
        half = (len(factors) + 1) // 2
        return self._emit("Mul", math.prod(factors[:half]), math.prod(factors[half:]))

    def _atom(self, size: SymInt) -> Value:
        (a, b), operation = size.operands, size.operation
        assert operation is not None
        if operation is not MODULO:
            return self._emit(_EXTREMES.get(operation, operation.name), a, b)
        if not is_size(a):  # Div rounds towards zero
            a = a - quotient(a, b) * b + b
        return self._emit("Sub", a, quotient(a, b) * b)

    def _emit(self, type: str, a: Dim, b: Dim) -> Value:
        result: Value = self._op.add(type, self.blob(a), self.blob(b))
        return result


def _int64(numbers: Array) -> Array:
    for number in numbers.flat:
        if not LOWEST <= number < -LOWEST:
            raise Refusal(f"a size of {number} doesn't fit an int64")
    return numbers.astype(INT64)
