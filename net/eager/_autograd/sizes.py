"""A tensor's sizes, and sizes as tensors. They are ints, but in a trace those along free axes are SymInts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.net.eager._autograd.operation import run
from netbrew.net.eager._autograd.state import current
from netbrew.net.eager._autograd.terms import Term, literal, number
from netbrew.ops._schema import SymFloat, SymInt, is_static, low_of

SYMBOLIC = SymInt, SymFloat


def shape_of(term: Term) -> tuple[Any, ...]:
    trace = current.mode.trace
    return trace.read_sizes(term, range(term.ndim)) if trace else term.shape


def size_along(term: Term, axis: int) -> Any:
    """One size. Unlike `shape_of`, it doesn't hold a traced net to the others."""
    trace = current.mode.trace
    return trace.read_sizes(term, [axis])[0] if trace else term.shape[axis]


def specialize(term: Term, axes: Sequence[int]) -> None:
    """Tell any trace that what follows is right only for the current sizes of these axes."""
    for axis in axes:
        operator.index(size_along(term, axis))


def is_natural(size: Any) -> bool:
    """Whether it is never negative."""
    return (low := low_of(size)) is not None and low >= 0


def scalar_of(size: Any) -> Term:
    """The size as a tensor with no axes: int64, or float64 for a SymFloat."""
    if isinstance(size, SYMBOLIC) and (trace := current.mode.trace):
        return run("Squeeze", trace.compute_sizes([size]), dims=[0])
    return number(float(size), np.float64) if isinstance(size, SymFloat) else number(operator.index(size))


def vector_of(sizes: Sequence[Any]) -> Term:
    """The sizes as an int64 tensor."""
    whole = [size if type(size) is SymInt else operator.index(size) for size in sizes]
    trace = current.mode.trace
    return trace.compute_sizes(whole) if trace and not is_static(*whole) else literal(list(map(int, whole)))
