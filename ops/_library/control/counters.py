"""Counters that several threads may share."""

from __future__ import annotations

import functools

import numpy as np

from netbrew.ops._schema import new_lock
from netbrew.ops.kit import (
    OPAQUE,
    Array,
    DataError,
    OperatorError,
    Refused,
    Sample,
    Spec,
    no_gradient,
    operator,
)
from netbrew.proto.caffe2_pb2 import OperatorDef


class Counter:
    def __init__(self, count: int) -> None:
        self.count = count
        self._lock = new_lock()

    def add(self, step: int) -> Array:
        """Add to the count, and return the count from before."""
        with self._lock:
            before, self.count = self.count, (self.count + step + 2**63) % 2**64 - 2**63
        return np.array(before, np.int64)

    def replace(self, count: int) -> Array:
        with self._lock:
            before, self.count = self.count, count
        return np.array(before, np.int64)


def _counter(value: object, op: OperatorDef) -> Counter:
    if not isinstance(value, Counter):
        raise DataError(f'"{op.input[0]}" is not a counter', "Make one with CreateCounter.")
    return value


def _start(init_count: int) -> int:
    if init_count < 0:
        raise OperatorError(f"init_count must not be negative, but is {init_count}")
    return init_count


@operator(
    outputs="counter",
    host=lambda init_count: Counter(_start(init_count)),
    pure=False,
    gradient=no_gradient,
    samples=[Sample(init_count=3), Refused(init_count=-1, says="negative")],
)
def CreateCounter(*, init_count: int = 0) -> Spec:
    """A counter that starts at `init_count`."""
    return Spec((), OPAQUE)


_on_a_counter = functools.partial(
    operator, types={}, pure=False, gradient=no_gradient, samples=[Refused((1,), says="CreateCounter")]
)


@_on_a_counter(host=lambda counter, op: _counter(counter, op).add(1))
def CountUp(counter: Spec) -> Spec:
    """Adds one, and gives the count from before."""
    return Spec((), np.int64)


@_on_a_counter(host=lambda counter, op: _counter(counter, op).add(-1) <= 0)
def CountDown(counter: Spec) -> Spec:
    """Takes one away, and gives whether the count had already reached zero."""
    return Spec((), np.bool_)


@_on_a_counter(host=lambda counter, op: _counter(counter, op).add(0))
def RetrieveCount(counter: Spec) -> Spec:
    """The count, as one int64."""
    return Spec((), np.int64)


@_on_a_counter(
    outputs="before?", host=lambda counter, op, init_count: _counter(counter, op).replace(_start(init_count))
)
def ResetCounter(counter: Spec, *, init_count: int = 0) -> Spec:
    """Sets the count to `init_count`, and gives the count from before."""
    return Spec((), np.int64)
