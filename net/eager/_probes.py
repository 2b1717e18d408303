"""Finding the sizes that depend on the batch, by inferring each shape for batches of other lengths too.

No one other length would do: `x[:4]` changes only for short batches, `n // 100` only for long ones, and `n % 2` only
for odd ones.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from netbrew.net.eager._operation import Operation
from netbrew.net.eager._terms import Term
from netbrew.ops import NetError
from netbrew.ops.kit import INDICES, Spec, ValuesNeeded

_STRETCH, _FAR = 7, 100_003  # whole factors, so that what divides the example divides the batch too
_MAX_KNOWN = 512  # bytes


@dataclass(frozen=True, eq=False)
class Probe:
    """Batches that are `factor` times as long as the examples. That of the input `apart` is twice as long again."""

    factor: Fraction | int
    apart: Term | None = None

    def spec(self, term: Term, axes: int) -> Spec:
        """With that many of the first axes stretched."""
        factor = self.factor * (2 if term is self.apart else 1)
        stretched = (max(int((size or 1) * factor), 1) for size in term.shape[:axes])
        return Spec([*stretched, *term.shape[axes:]], term.dtype)


class Probed(NamedTuple):
    """A tensor's specs. For a probe that isn't listed it is as in the example."""

    example: Spec
    others: dict[Probe, Spec]
    is_guessed: bool = False  # a size follows from the data, so its being equal to another means nothing

    @staticmethod
    def constant(term: Term) -> Probed:
        may_be_shape = term.dtype in INDICES and term.value.type.nbytes <= _MAX_KNOWN
        return Probed(Spec(term.shape, term.dtype, term.value.peek() if may_be_shape else None), {})

    def at(self, probe: Probe) -> Spec:
        return self.others.get(probe, self.example)


class Probes:
    """One goes out of use when an operator refuses it, since the function can't take such a batch either."""

    def __init__(self, inputs: Sequence[Term]) -> None:
        lengths = {term.shape[0] or 1 for term in inputs if term.ndim}
        near = {Fraction(other, length) for length in lengths for other in (*_divisors(length), length + 1)}
        self._main = Probe(_STRETCH)
        self._in_use = [self._main, *map(Probe, sorted((near | {0, _FAR}) - {1}))]
        self._in_use += (Probe(_STRETCH, term) for term in inputs if len(inputs) > 1)
        self.inputs = [self._stretched(term, 1) for term in inputs]

    def __iter__(self) -> Iterator[Probe]:
        return iter(self._in_use)

    def outputs(self, operation: Operation, read: Sequence[Probed], outputs: Sequence[Term]) -> list[Probed]:
        if (grown := self._growing(operation, read)) is None:
            return [self._guessed(term, read) for term in outputs]
        found: dict[Probe, list[Spec]] = {}
        for probe in self:
            try:
                found[probe] = _inferred(operation, [each.at(probe) for each in grown])
            except ValuesNeeded:
                return [self._guessed(term, read) for term in outputs]
            except NetError:
                continue
        if not (is_guessed := any(each.is_guessed for each in read)):  # else the fault may be the guess's
            self._in_use = list(found)
        return [
            Probed(Spec(term.shape, term.dtype), {probe: specs[index] for probe, specs in found.items()}, is_guessed)
            for index, term in enumerate(outputs)
        ]

    def _growing(self, operation: Operation, read: Sequence[Probed]) -> list[Probed] | None:
        """The operands, if a rule tells their result. An input that can't grow with the first, as a weight, stays."""
        later = [id(each) for each in read if any(each is given for given in self.inputs[1:])]
        for fixed in itertools.chain([[]], ([each] for each in later), [later]):
            operands = [Probed(each.example, {}) if id(each) in fixed else each for each in read]
            with contextlib.suppress(NetError, ValuesNeeded):
                _inferred(operation, [each.at(self._main) for each in operands])
                return operands
        return None

    def _stretched(self, term: Term, axes: int, is_guessed: bool = False) -> Probed:
        return Probed(Spec(term.shape, term.dtype), {probe: probe.spec(term, axes) for probe in self}, is_guessed)

    def _guessed(self, term: Term, read: Sequence[Probed]) -> Probed:
        """Where no rule tells, every size may vary but for last ones that an input has too, and never changes."""

        def is_inherited(axis: int) -> bool:
            tail = term.shape[axis:]
            return any(
                all(spec.shape[-len(tail) :] == tail for spec in (each.example, *map(each.at, self))) for each in read
            )

        return self._stretched(term, next(filter(is_inherited, range(1, term.ndim)), term.ndim), is_guessed=True)


def _inferred(operation: Operation, specs: list[Spec]) -> list[Spec]:
    if operation.call.uses_scope:
        raise ValuesNeeded
    return [Spec(spec.shape, spec.dtype, spec.value) for spec in operation.call.infer(specs)]


def _divisors(number: int) -> Iterator[int]:
    for small in range(1, math.isqrt(number) + 1):
        if number % small == 0:
            yield from (small, number // small)
