"""Running netbrew's shape rules on symbolic sizes, to check an operator and to learn what ONNX doesn't infer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.net.onnx._export.values import Value
from netbrew.net.onnx._sizes import LOWEST, MAX_ITEMS, Dim, are_same
from netbrew.ops import Spec
from netbrew.ops._schema import Call, ShapeEnv, SymInt, hint_of, is_static, symbols_in
from netbrew.ops.kit import ValuesNeeded

_DEFAULT_HINT = 64  # the hint of a size that no example gives


class Inference:
    """The symbols of one export: the inputs' free axes, and the sizes that no expression of those is known to give."""

    def __init__(self) -> None:
        self.env = ShapeEnv()
        self._guessed: set[int] = set()  # the symbols whose hints aren't the example's, by number

    def symbol(self, name: str, example: int | None, least: int = 0) -> SymInt:
        """A new unknown, with its value for the example inputs if that is known."""
        symbol: SymInt = self.env.symbol(name, _DEFAULT_HINT if example is None else example, least)
        if example is None:
            self._guessed.add(symbol.number)
        return symbol

    def infer(self, call: Call, inputs: Sequence[Value]) -> list[Spec]:
        """The outputs' specs for all sizes, or none if the shape rule can't tell.

        The rule judges the operator by the hints. Where some of those are guesses, only its arguments count.
        A result that rests on a guard holds for the example alone, so each of its sizes becomes a new symbol.
        """
        call.check_types([Spec((), value.dtype) for value in inputs])
        trial = _Trial(self.env)
        specs = list(map(trial.spec, inputs))
        has_ranks = all(value.shape is not None for value in inputs)
        symbols = (symbol.number for size in trial.originals.values() for symbol in symbols_in(size))
        is_real = has_ranks and self._guessed.isdisjoint(symbols)
        try:
            found = _outputs(call, specs)
        except ValuesNeeded:
            return []
        except (ops.ShapeError, ops.DataError):
            if is_real:
                raise
            return []

        def adopt(size: Any, least: int = 0) -> Any:
            if trial.env.guards:
                return self.symbol("size", hint_of(size) if is_real else None, least)
            return trial.original(size)

        def adopted(spec: Spec) -> Spec:
            if spec.value is None or spec.dtype.kind != "i" or spec.value.size > MAX_ITEMS:
                return Spec(map(adopt, spec.shape), spec.dtype)
            items = np.array([adopt(item, LOWEST) for item in spec.value.flat], object).reshape(spec.value.shape)
            return Spec(map(adopt, spec.shape), spec.dtype, items)

        return list(map(adopted, found)) if has_ranks else []

    def complete(self, value: Value, spec: Spec | None = None) -> None:
        """Fill in the sizes that ONNX left open: with the shape rule's, or else with new symbols."""
        if value.shape is None or value.array is not None:
            return
        sizes = spec.shape if spec is not None and spec.ndim == value.ndim else (None,) * value.ndim
        dims = (size if dim is None else dim for dim, size in zip(value.shape, sizes, strict=True))
        value.shape = tuple(self.symbol("size", None) if dim is None else dim for dim in dims)
        if spec is not None and spec.value is not None and are_same(value.shape, spec.value.shape):
            value.items = spec.value


def _outputs(call: Call, inputs: Sequence[Spec]) -> list[Spec]:
    try:
        return call.infer(inputs)
    except (TypeError, AttributeError):  # a rule that takes only ints, as a user's may; `int` leaves the guards
        return call.infer(
            [Spec(map(int, each.shape), each.dtype, None if each.value is None else each.values()) for each in inputs]
        )


class _Trial:
    """One run of a shape rule. It has its own symbols, since a ShapeEnv notes each guard only the first time."""

    def __init__(self, outer: ShapeEnv) -> None:
        self.env, self._outer = ShapeEnv(), outer
        self.originals: dict[int, SymInt] = {}  # by the number of the symbol that stands for each
        self._symbols: dict[int, SymInt] = {}  # the other way round

    def spec(self, value: Value) -> Spec:
        if value.array is not None:
            return Spec.of(value.array)
        if value.items is None:
            return Spec(map(self._size, value.shape or ()), value.dtype)
        items = np.array(list(map(self._size, value.items.flat)), object).reshape(value.items.shape)
        return Spec(items.shape, value.dtype, items.astype(value.dtype) if is_static(*items.flat) else items)

    def _size(self, size: Dim | None) -> Any:
        if not isinstance(size, SymInt):
            return size
        if size.number not in self._symbols:
            symbol = self.env.symbol("size", size.hint, LOWEST if size.low is None else size.low)
            self._symbols[size.number], self.originals[symbol.number] = symbol, size
        return self._symbols[size.number]

    def original(self, size: Any) -> Any:
        """A result, in terms of the export's symbols."""
        if not isinstance(size, SymInt):
            return int(size)
        if size.operation is None:
            sizes = self.env.sizes
            return sum(factor * math.prod(self.original(sizes[at]) for at in atoms) for atoms, factor in size.terms)
        if not size.operands:
            return self.originals[size.number]
        return self._outer.atom(size.operation, list(map(self.original, size.operands)), size.low)
