"""The symbolic shapes of a trace: inferring them, and making the net check what Python has decided by them.

Each free axis of an input is a symbol, and the operators' shape rules give the other sizes. Where a rule can't, or its
answer holds only under a guard, the size is a new symbol, which the net measures on the tensor that has it.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from netbrew.net.eager._autograd import Operation, Term, TraceWarning, trace_error
from netbrew.net.eager._tracing.arithmetic import ShapeArithmetic, is_computable
from netbrew.ops import NetError
from netbrew.ops._schema import Guard, ShapeEnv, SymInt, hint_of, is_static, symbols_in, text_of, user_frame
from netbrew.ops.kit import Spec, ValuesNeeded
from netbrew.transforms._graph import sites

_LARGE = 2**30  # a guard against such a size only keeps an integer from overflowing


class TraceEnv(ShapeEnv):
    """Hands each guard to a listener as it arises, repeated ones too: who asked matters as much as what."""

    def __init__(self, listener: Callable[[Guard], None]) -> None:
        super().__init__()
        self.listener = listener

    def guard(self, size: SymInt, relation: Literal[">=", "==", "!="]) -> None:
        self.listener(Guard(size, relation))

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[Guard]]:
        """Keep the guards from the listener, and list them."""
        guards: list[Guard] = []
        before, self.listener = self.listener, guards.append
        try:
            yield guards
        finally:
            self.listener = before


class _Axis(NamedTuple):
    """What a symbol stands for. A `presumed` one is measured, but is most likely the same in every run."""

    term: Term
    label: str
    kind: Literal["default", "requested", "measured", "presumed"]


class Shapes:
    """A trace's symbols and guards. `recording` gives a context in which operators are added to the trace."""

    def __init__(self, recording: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self.env = TraceEnv(self._on_decision)
        self.arithmetic = ShapeArithmetic()
        self.holds_fixed_axes = False
        """Whether the function has seen a size that may follow from an axis that isn't free."""
        self._recording = recording
        self._axes: dict[int, _Axis] = {}  # by the symbol's number
        self._specialized: set[int] = set()  # input axes, likewise
        self._checked: set[tuple[int, str]] = set()

    def finish(self) -> None:
        """From now on, a SymInt that the function has kept is just its hint."""
        self.env.listener = lambda guard: None

    def of_input(self, term: Term, name: str, free_axes: Sequence[int] | None) -> Spec:
        """An input's spec, with a symbol for each of these axes, or by default for the first."""
        sizes = list(term.shape)
        for axis in range(term.ndim)[:1] if free_axes is None else free_axes:
            sizes[axis] = self._symbol(term, name, axis, "default" if free_axes is None else "requested")
        return Spec(sizes, term.dtype)

    def declared(self, spec: Spec) -> tuple[int | None, ...]:
        """The sizes that the net must be held to, for an input with this spec."""
        return tuple(
            hint_of(size) if (self.holds_fixed_axes if is_static(size) else self._is_fixed(size)) else None
            for size in spec.shape
        )

    # Inference

    def infer(
        self, operation: Operation, inputs: Sequence[Spec], outputs: Sequence[Term], names: Sequence[str]
    ) -> list[Spec]:
        """Specs for the outputs that hold for all the sizes that the operator takes."""
        specs, before = None, len(self.env.specialized)
        # A user's rule may not be able to work with SymInts.
        with self.env.collecting() as guards, contextlib.suppress(NetError, ValuesNeeded, TypeError):
            specs = None if operation.call.uses_scope else operation.call.infer(inputs)
        if specs is None or len(self.env.specialized) > before:
            return [self._measured(term, name, inputs) for term, name in zip(outputs, names, strict=True)]
        guards = [guard for guard in guards if not _is_routine(guard)]
        return [self._sound(*each, inputs, guards) for each in zip(specs, outputs, names, strict=False)]

    def _sound(self, spec: Spec, term: Term, name: str, inputs: Sequence[Spec], guards: Sequence[Guard]) -> Spec:
        """The spec, less what may rest on a guard: two sizes that were equal might broadcast in a later run."""
        if tuple(map(hint_of, spec.shape)) != term.shape:
            return self._measured(term, name, inputs)
        doubtful = {symbol.number for guard in guards for symbol in symbols_in(guard.size)}
        may_be_a_bound = any(guard.relation == ">=" for guard in guards)  # as the 4 of Python's min(n, 4) is

        def is_sound(axis: int, size: Any) -> bool:
            if not is_static(size):
                return is_computable(size) and doubtful.isdisjoint(symbol.number for symbol in symbols_in(size))
            return not (may_be_a_bound or (guards and not size)) or _is_passed_on(size, axis, inputs)

        sizes = [
            size if is_sound(axis, size) else self._symbol(term, name, axis, "measured")
            for axis, size in enumerate(spec.shape)
        ]
        return Spec(sizes, term.dtype, None if guards else spec.value)

    def _measured(self, term: Term, name: str, inputs: Sequence[Spec]) -> Spec:
        """A symbol for every axis. The last ones are presumed fixed if an input ends in the same fixed sizes."""

        def is_inherited(axis: int) -> bool:
            tails = (spec.shape[axis - term.ndim :] for spec in inputs)
            return any(
                all(map(self._is_settled, tail)) and tuple(map(hint_of, tail)) == term.shape[axis:] for tail in tails
            )

        first = next(filter(is_inherited, range(1, term.ndim)), term.ndim)
        sizes = [
            self._symbol(term, name, axis, "measured" if axis < first else "presumed") for axis in range(term.ndim)
        ]
        return Spec(sizes, term.dtype)

    def _symbol(self, term: Term, name: str, axis: int, kind: Any) -> Any:
        symbol = self.env.symbol(f"{name}.shape[{axis}]", term.shape[axis])
        self._axes[symbol.number] = _Axis(term, f'axis {axis} of "{name}"', kind)
        self.arithmetic.sources[symbol.number] = term, axis
        return symbol

    # What the function sees and decides

    def reveal(self, term: Term, spec: Spec, axis: int) -> Any:
        """The size as the function gets it."""
        size: Any = spec.shape[axis]
        # Even a bare symbol may rest on the others, as the size of a flattened (n, 1) does.
        is_own = not is_static(size) and size.number in self._axes and self._axes[size.number].term is term
        self.holds_fixed_axes |= not is_own
        if self._is_fixed(size):
            return hint_of(size)
        # The tensor that it was last read from is the likeliest to be kept if the net is cut.
        self.arithmetic.sources[size.number] = term, axis
        if not self._is_settled(size):
            return size
        self._check(Guard(size - size.hint, "=="))
        return size.hint

    def _is_fixed(self, size: Any) -> bool:
        return all(symbol.number in self._specialized for symbol in symbols_in(size))

    def _is_settled(self, size: Any) -> bool:
        """Whether it is fixed, or presumed to be."""
        return all(self._is_fixed(each) or self._axes[each.number].kind == "presumed" for each in symbols_in(size))

    def _on_decision(self, guard: Guard) -> None:
        if self._is_fixed(guard.size) or (guard.size.number, guard.relation) in self._checked:
            return
        symbols = symbols_in(guard.size)
        first, (_, label, kind) = symbols[0], self._axes[symbols[0].number]
        monomials = [atoms for atoms, _ in guard.size.terms if atoms]
        if guard.relation == "==" and monomials == [(first.number,)] and kind in ("default", "requested"):
            if kind == "requested":
                problem = f"{label} is free, but Python reads its size as {first.hint}, which the net would always use"
                raise trace_error(problem, "Compute with the size, or take the axis out of free_axes.")
            self._specialized.add(first.number)
            _warn(f"Python reads the size along {label} as {first.hint}, so the net takes no other")
            return
        self._check(guard)
        if guard.relation != "==" or len(symbols) == 1 or len(monomials) < len(guard.size.terms):  # not `m == n`
            labels = " and ".join(self._axes[symbol.number].label for symbol in symbols)
            _warn(f"Python decides by {labels}, so the net runs only if {_condition(guard)}")

    def _check(self, guard: Guard) -> None:
        if (key := (guard.size.number, guard.relation)) not in self._checked:
            self._checked.add(key)
            with self._recording():
                self.arithmetic.check(guard, f"the net was traced for {_condition(guard)}, at {sites.current()}")


def _warn(problem: str) -> None:
    warnings.warn(f"{sites.current()}: {problem}", TraceWarning, stacklevel=user_frame()[1])


def _condition(guard: Guard) -> str:
    """The guard as one would write it: `n <= 4`, and not `- n + 4 >= 0`."""
    offset = sum(factor for atoms, factor in guard.size.terms if not atoms)
    if all(factor < 0 for atoms, factor in guard.size.terms if atoms):
        return f"{text_of(offset - guard.size)} {guard.relation.replace('>', '<')} {offset}"
    return f"{text_of(guard.size - offset)} {guard.relation} {-offset}"


def _is_routine(guard: Guard) -> bool:
    """Whether it only says that a size is neither empty nor enormous."""
    offset = sum(factor for atoms, factor in guard.size.terms if not atoms)
    grows = all(factor > 0 for atoms, factor in guard.size.terms if atoms)
    is_above_zero = grows and offset >= (-1 if guard.relation == ">=" else 0)
    return guard.relation != "==" and (is_above_zero or abs(offset) >= _LARGE)


def _is_passed_on(size: int, axis: int, inputs: Sequence[Spec]) -> bool:
    """Whether an input has this fixed size along the same axis, or a weight has it anywhere."""
    groups = (spec.shape if is_static(*spec.shape) else spec.shape[axis : axis + 1] for spec in inputs)
    return any(is_static(each) and each == size for group in groups for each in group)
