"""Sizes that depend on the batch, as a traced function sees them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from netbrew.net.eager._operation import run
from netbrew.net.eager._probes import Probe
from netbrew.net.eager._recording import note_batch_read, refuse
from netbrew.net.eager._state import current
from netbrew.net.eager._terms import Holder, Term, literal, number
from netbrew.ops.kit import Spec
from netbrew.proto import data_type_of


def floor_quotient(x: Term, y: Term) -> Term:
    """`x // y` for integers. Div rounds towards zero."""
    quotient = run("Div", x, y)
    rest = run("Sub", x, run("Mul", quotient, y))
    is_above = run("LT", run("Mul", run("Sign", rest), run("Sign", y)), number(0, x.dtype))
    return run("Sub", quotient, run("Cast", is_above, to=data_type_of(x.dtype)))


def _probes() -> Iterable[Probe]:
    return trace.probes if (trace := current.mode.trace) else ()


def _combined(function: Callable[..., int], *sizes: Size) -> dict[Probe, int]:
    return {probe: function(*(size.at(probe) for size in sizes)) for probe in _probes()}


def _in_the_net(op_type: str, function: Callable[[int, int], int], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if not current.mode.trace or not isinstance(other, Size | int | np.integer):
            return _in_python(function, reflected)(self, other)
        a, b = (Size.of(other), self) if reflected else (self, Size.of(other))
        values = _combined(lambda x, y: function(x, y or 1) if op_type == "Div" else function(x, y), a, b)
        is_natural = op_type != "Sub" and a.is_natural and b.is_natural
        compute = floor_quotient if op_type == "Div" and not is_natural else functools.partial(run, op_type)
        result = function(a.now, b.now)
        return Size(lambda: compute(a.term, b.term), result, values, is_natural, a.is_guessed or b.is_guessed)

    return method


def _in_python(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, Holder):
            return NotImplemented
        plain = int(other) if isinstance(other, Size) else other
        return function(plain, int(self)) if reflected else function(int(self), plain)

    return method


class Size:
    """An int that the net computes. `now` is its value for the example, and `others` has those for other batches.

    It isn't a subclass of int, since Python would then read it in `range(size)` with no chance of a warning.
    """

    __array_priority__ = 1  # NumPy's numbers leave the arithmetic to it

    def __init__(
        self,
        compute: Callable[[], Term],
        now: int,
        others: dict[Probe, int],
        is_natural: bool = True,
        is_guessed: bool = False,
        source: tuple[Term, int] | None = None,
    ) -> None:
        self._compute = compute
        self.now = now
        self.others = others
        self.is_natural = is_natural  # it can't be negative, whatever the batch
        self.is_guessed = is_guessed  # it follows from data, which the other batches don't have
        self._source = source or object()  # the tensor and the axis

    @functools.cached_property
    def term(self) -> Term:
        """One int64 in a vector. Most sizes never need it."""
        return self._compute()

    @staticmethod
    def of(size: SupportsIndex) -> Size:
        if isinstance(size, Size):
            return size
        whole = operator.index(size)
        return Size(lambda: literal([whole]), whole, {}, whole >= 0)

    def at(self, probe: Probe) -> int:
        return self.others.get(probe, self.now)

    def is_same(self, other: object) -> bool:
        """Whether it is a Size that equals this one whatever the batch."""
        if not isinstance(other, Size):
            return False
        if self.is_guessed or other.is_guessed:
            return self._source == other._source
        return self.now == other.now and all(self.at(probe) == other.at(probe) for probe in _probes())

    def __index__(self) -> int:
        if current.mode.trace and not self.is_same(Size.of(self.now)):
            if self.is_guessed:
                problem = "a size that follows from the data is read into Python"
                raise refuse(f"{problem}, so the net would always take it as {self.now}", "Compute with it instead.")
            note_batch_read(self.now)
        return self.now

    def __float__(self) -> float:
        return float(int(self))

    def __bool__(self) -> bool:
        return bool(int(self))

    def __eq__(self, other: object) -> bool:
        return self.is_same(other) or _in_python(operator.eq)(self, other)

    def __hash__(self) -> int:
        return hash(self.now)

    def __repr__(self) -> str:
        return repr(self.now)

    def __format__(self, spec: str) -> str:
        return format(self.now, spec)

    def __neg__(self) -> Any:
        return 0 - self

    __add__ = __radd__ = _in_the_net("Add", operator.add)
    __mul__ = __rmul__ = _in_the_net("Mul", operator.mul)
    __sub__, __rsub__ = _in_the_net("Sub", operator.sub), _in_the_net("Sub", operator.sub, True)
    __floordiv__, __rfloordiv__ = _in_the_net("Div", operator.floordiv), _in_the_net("Div", operator.floordiv, True)
    __truediv__, __rtruediv__ = _in_python(operator.truediv), _in_python(operator.truediv, True)
    __mod__, __rmod__ = _in_python(operator.mod), _in_python(operator.mod, True)
    __pow__, __rpow__ = _in_python(operator.pow), _in_python(operator.pow, True)
    __lt__, __le__, __gt__, __ge__ = map(_in_python, (operator.lt, operator.le, operator.gt, operator.ge))


def shape_of(term: Term) -> tuple[Any, ...]:
    """Ints, and in a trace a Size for each axis that depends on the batch."""
    if not (trace := current.mode.trace):
        return term.shape
    probed = trace.symbol(term).probed

    def size_along(axis: int, size: int) -> int | Size:
        others = {probe: (*probed.at(probe).shape[axis:], -1)[0] for probe in trace.probes}  # the rank may differ too
        if all(other == size for other in others.values()):
            return size
        return Size(lambda: run("Shape", term, axes=[axis]), size, others, True, probed.is_guessed, (term, axis))

    sizes = itertools.starmap(size_along, enumerate(term.shape))
    return _WatchedShape(sizes) if probed.others else tuple(sizes)


def _noting(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    if trace := current.mode.trace:
        trace.reads_sizes |= int in map(type, sizes)
    return sizes


def _revealing(method: Any) -> Callable[..., Any]:
    return lambda self, *others: method(_noting(tuple.__getitem__(self, slice(None))), *others)


class _WatchedShape(tuple[Any, ...]):
    """A traced tensor's shape. The net is held to the sizes that are plain ints only once one is looked at."""

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return _WatchedShape(found) if isinstance(index, slice) else _noting((found,))[0]

    __iter__, __contains__, __hash__ = map(_revealing, (iter, operator.contains, hash))
    __eq__, __ne__, __add__, __mul__ = map(_revealing, (operator.eq, operator.ne, operator.add, operator.mul))
    __lt__, __le__, __gt__, __ge__ = map(_revealing, (operator.lt, operator.le, operator.gt, operator.ge))
    __radd__, index, count = map(_revealing, (lambda own, other: other + own, tuple.index, tuple.count))


def hold_fixed(term: Term, axes: Sequence[int]) -> None:
    """Tell any trace that what follows is right only for the present sizes of these axes."""
    if axes and current.mode.trace:
        sizes = shape_of(term)
        for axis in axes:
            operator.index(sizes[axis])


def now(size: Any) -> int:
    """The size for the example, with no warning."""
    return size.now if isinstance(size, Size) else operator.index(size)


def if_less(a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, with no warning. It also stands in for Min and Max: Caffe2's take only floats."""
    if not any_traced([a, b]):
        return then if a < b else otherwise
    a, b, then, otherwise = sizes = [Size.of(size) for size in (a, b, then, otherwise)]
    return Size(
        lambda: run("Where", run("LT", a.term, b.term), then.term, otherwise.term),
        if_less(*map(now, sizes)),
        _combined(if_less, *sizes),
        is_natural=False,
        is_guessed=any(size.is_guessed for size in sizes),
    )


def scalar_of(size: Any) -> Term:
    """The size as an int64 tensor with no axes."""
    return run("Squeeze", size.term, dims=[0]) if isinstance(size, Size) else number(operator.index(size))


def any_traced(sizes: Sequence[Any]) -> bool:
    return Size in map(type, sizes)


def vector_of(sizes: Sequence[Any]) -> Term:
    """The sizes as an int64 tensor."""
    if not any_traced(sizes):
        return literal(list(map(operator.index, sizes)))
    parts = [Size.of(size) for size in sizes]
    joined = parts[0].term if len(parts) == 1 else run("Concat", *(part.term for part in parts), axis=0)
    if trace := current.mode.trace:
        specs = {probe: Spec.of(np.array([part.at(probe) for part in parts], np.int64)) for probe in trace.probes}
        trace.symbol(joined).probed.others.update(specs)
    return joined
