"""What a trace notes while the function runs."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from netbrew.net.eager._autograd import (
    Holder,
    Leaf,
    Operation,
    Term,
    Tracer,
    literal,
    operation_for,
    run,
    switched,
    term_of,
    trace_error,
)
from netbrew.net.eager._tracing.shapes import Shapes
from netbrew.ops._schema import SymFloat, SymInt, is_static
from netbrew.ops.kit import INDICES, Spec
from netbrew.transforms._graph import sites

_MAX_KNOWN = 512  # bytes of a constant that a shape rule may see


@dataclass(eq=False)
class TracedValue:
    """A blob of the traced net, for as long as it holds one value."""

    term: Term
    name_hint: str = ""
    spec: Spec | None = None  # if it depends on an input, or on what else may differ between runs
    follows_input: bool = False
    is_live: bool = False  # it depends on an input or on a tensor of the model
    is_differentiable: bool = False  # in the net, a gradient could flow back through it
    is_stopped: bool = False  # but it was made under no_grad
    is_named: bool = False  # the hint is the name of a layer or from a net, and isn't to be improved on
    tensor: Holder | None = None  # whose value it was before the trace
    barrier: TracedValue | None = None  # its StopGradient

    def known(self) -> Spec:
        """What a shape rule may rely on."""
        term = self.term
        may_be_shape = not self.is_live and term.dtype in INDICES and term.value.type.nbytes <= _MAX_KNOWN
        return self.spec or Spec(term.shape, term.dtype, term.value.peek() if may_be_shape else None)


@dataclass
class Step:
    operation: Operation
    inputs: list[TracedValue]
    outputs: list[TracedValue]
    site: str


class Recording(Tracer):
    """The steps of a trace so far. Tensors and modules are listed by id, and held so that their ids stay theirs."""

    def __init__(self) -> None:
        self.modules = {}
        self.shapes = Shapes(functools.partial(switched, grad=False, trace=self))
        self.steps: list[Step] = []
        self.inputs: list[TracedValue] = []
        self.constants: list[TracedValue] = []  # all else that no step makes
        self.changed: dict[int, tuple[Holder, Term]] = {}  # by set_data, with their earlier terms
        self._values: dict[Term, TracedValue] = {}
        self._local: dict[int, Holder] = {}
        self._path: list[str] = []  # of the modules that are running
        self._thread = threading.get_ident()

    def add_input(self, term: Term, name: str, free_axes: Sequence[int] | None) -> None:
        spec = self.shapes.of_input(term, name, free_axes)
        self._values[term] = TracedValue(term, name, spec, True, True, term.value.type.is_float, is_named=True)
        self.inputs.append(self._values[term])

    def value(self, term: Term) -> TracedValue:
        """The traced value of a term. One that the trace didn't make becomes a constant."""
        if term not in self._values:
            learns, tensor = term.origin is not None, term.origin.tensor() if isinstance(term.origin, Leaf) else None
            self._values[term] = TracedValue(term, is_live=learns, is_differentiable=learns, tensor=tensor)
            self.constants.append(self._values[term])
        return self._values[term]

    def read(self, term: Term) -> TracedValue:
        """The value for a reader that passes gradients back."""
        value = self.value(term)
        if not value.is_stopped:
            return value
        if value.barrier is None:
            value.barrier = TracedValue(term, f"{value.name_hint}_stopped", value.spec, value.follows_input, True)
            stop = operation_for("StopGradient", [term], {})
            self.steps.append(Step(stop, [value], [value.barrier], sites.current()))
        return value.barrier

    def results(self, terms: Sequence[Term]) -> list[TracedValue]:
        """The net's outputs, for what the function has returned."""
        plain = list(map(self.read, terms))
        gated = list(map(self.read, self.shapes.arithmetic.gated(terms)))
        for before, after in zip(plain, gated, strict=True):
            if after is not before:
                after.name_hint = f"{before.name_hint or 'constant'}_checked"
        return gated

    # Operators and tensors

    def add(self, operation: Operation, inputs: Sequence[Term], outputs: Sequence[Term], grad: bool) -> None:
        passes = grad and operation.differentiable
        read = [self.read(term) if passes else self.value(term) for term in inputs]
        is_live = not operation.call.operator.pure or any(value.is_live for value in read)
        is_differentiable = any(value.is_differentiable for value in read)
        hints = [self._name_hint(operation, index) for index in range(len(outputs))]
        specs = self.shapes.infer(operation, [value.known() for value in read], outputs, hints) if is_live else None
        made = []
        for index, term in enumerate(outputs):
            value = self._values[term] = TracedValue(term, hints[index], specs[index] if specs else None)
            value.follows_input, value.is_live = any(each.follows_input for each in read), is_live
            value.is_differentiable = (
                is_differentiable and index in operation.differentiable and term.value.type.is_float
            )
            value.is_stopped, value.is_named = value.is_differentiable and not grad, operation.is_named
            made.append(value)
        self.steps.append(Step(operation, read, made, sites.current()))

    def _name_hint(self, operation: Operation, index: int) -> str:
        if operation.is_named:
            return operation.op_def.output[index]
        stem = ".".join([*filter(None, self._path[-1:]), operation.type.lower()])
        label = operation.call.output_slots.label(index).replace("[", "_").rstrip("]")
        return f"{stem}_{label}" if index else stem

    def refuse_elsewhere(self, inputs: Sequence[Term]) -> None:
        for value in filter(None, map(self._values.get, inputs)):
            if value.is_live and value not in self.constants and self._thread != threading.get_ident():
                problem = "a traced value is used in another thread, which the trace can't follow"
                raise trace_error(problem, "Use one thread.")

    def add_local(self, tensor: Holder) -> None:
        self._local[id(tensor)] = tensor

    def before_change(self, tensor: Holder) -> None:
        if id(tensor) in self._local or id(tensor) in self.changed:
            return
        value = self.value(term_of(tensor))
        is_its_own = value.term is term_of(tensor) if value.tensor is None else value.tensor is tensor
        if is_its_own and value in self.constants:
            self.changed[id(tensor)] = tensor, term_of(tensor)
            value.tensor = tensor

    def alias(self, new: Term, old: Term) -> None:
        if old in self._values:
            self._values[new] = self._values[old]

    def is_live(self, term: Term) -> bool:
        return self.value(term).is_live

    def is_differentiable(self, term: Term) -> bool:
        return self.value(term).is_differentiable

    # Sizes

    def read_sizes(self, term: Term, axes: Sequence[int]) -> tuple[Any, ...]:
        value = self.value(term)
        if value.spec is None or (not value.follows_input and is_static(*value.spec.shape)):
            return tuple(term.shape[axis] for axis in axes)
        return tuple(self.shapes.reveal(term, value.spec, axis) for axis in axes)

    def compute_sizes(self, sizes: Sequence[Any]) -> Term:
        env, arithmetic = self.shapes.env, self.shapes.arithmetic
        # A size from another trace is a constant in this one.
        if isinstance(real := sizes[0], SymFloat):
            return arithmetic.real(real.bits) if real.bits.env is env else literal([float(real)], float)
        own = [size if type(size) is SymInt and size.env is env else int(size) for size in sizes]
        parts = list(map(arithmetic.integer, own))
        vector = parts[0] if len(parts) == 1 else run("Concat", *parts, axis=0)
        self.value(vector).spec = Spec.of_sizes(own)
        return vector

    # Modules

    def know(self, tensor: Holder, name: str, is_live: bool) -> None:
        if not (value := self.value(term_of(tensor))).name_hint:
            value.name_hint, value.tensor = name, tensor
            value.is_live |= is_live
            self._local.pop(id(tensor), None)

    @contextlib.contextmanager
    def inside(self, module: object) -> Iterator[int]:
        self._path.append(self.modules[id(module)][1])
        try:
            yield len(self.steps)
        finally:
            self._path.pop()

    def name_result(self, term: Term, start: int) -> None:
        value = self.value(term)
        if self._path[-1] and not value.is_named and any(value in step.outputs for step in self.steps[start:]):
            value.name_hint, value.is_named = self._path[-1], True

    def is_read(self, term: Term, start: int) -> bool:
        return any(self._values.get(term) in step.inputs for step in self.steps[start:])
