"""What a trace notes while the function runs."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from netbrew.net.eager._operation import Operation, operation_for
from netbrew.net.eager._probes import Probed, Probes
from netbrew.net.eager._state import current
from netbrew.net.eager._terms import Holder, Leaf, Term
from netbrew.ops import NetError
from netbrew.ops._schema import user_frame
from netbrew.transforms._graph import sites


class TraceWarning(UserWarning):
    """A trace is right for the example's batch size alone, so its net will refuse any other."""


class TraceError(NetError):
    """A function does something that no net could repeat for other inputs."""


@dataclass(eq=False)
class Symbol:
    """A blob of the traced net, for as long as it holds one value."""

    term: Term
    probed: Probed  # its specs for other batches
    wish: str = ""  # the name that it should have
    is_live: bool = False  # it depends on an input or on a tensor of the model, and so may differ between runs
    is_smooth: bool = False  # in the net, a gradient could flow back through it
    is_stopped: bool = False  # but it was made under no_grad
    is_named: bool = False  # the wish is the name of a layer or from a net, and isn't to be improved on
    tensor: Holder | None = None  # whose value it was before the trace
    barrier: Symbol | None = None  # its StopGradient


@dataclass
class Step:
    operation: Operation
    inputs: list[Symbol]
    outputs: list[Symbol]
    site: str


@dataclass(eq=False)
class Recording:
    """Tensors and modules are listed by id, and held so that their ids stay theirs."""

    probes: Probes
    modules: dict[int, tuple[object, str]] = field(default_factory=dict)  # with their names
    local: dict[int, Holder] = field(default_factory=dict)  # made inside the trace, and so not state
    steps: list[Step] = field(default_factory=list)
    inputs: list[Symbol] = field(default_factory=list)
    constants: list[Symbol] = field(default_factory=list)  # all else that no step makes
    changed: dict[int, tuple[Holder, Term]] = field(default_factory=dict)  # by set_data, with their earlier terms
    symbols: dict[Term, Symbol] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)  # of the modules that are running
    thread: int = field(default_factory=threading.get_ident)
    reads_sizes: bool = False  # the function has seen a size past the batch, so the net may hold it as a constant
    reads_batch: bool = False  # and likewise one that depends on the batch

    def add_input(self, term: Term, name: str) -> None:
        probed = self.probes.inputs[len(self.inputs)]
        self.inputs.append(Symbol(term, probed, name, True, term.value.type.is_float, is_named=True))
        self.symbols[term] = self.inputs[-1]

    def symbol(self, term: Term) -> Symbol:
        """A term that the trace didn't make becomes a constant."""
        if term not in self.symbols:
            learns, tensor = term.origin is not None, term.origin.tensor() if isinstance(term.origin, Leaf) else None
            self.symbols[term] = Symbol(term, Probed.constant(term), is_live=learns, is_smooth=learns, tensor=tensor)
            self.constants.append(self.symbols[term])
        return self.symbols[term]

    def know(self, tensor: Holder, name: str, is_live: bool) -> None:
        """Name a tensor from outside the trace, unless it has a name."""
        if not (symbol := self.symbol(tensor._term)).wish:
            symbol.wish, symbol.tensor = name, tensor
            symbol.is_live |= is_live
            self.local.pop(id(tensor), None)

    def before_change(self, tensor: Holder) -> None:
        """A tensor from outside the trace becomes state, which the net carries from run to run."""
        if id(tensor) in self.local or id(tensor) in self.changed:
            return
        symbol = self.symbol(tensor._term)
        if symbol in self.constants and (
            symbol.term is tensor._term if symbol.tensor is None else symbol.tensor is tensor
        ):
            self.changed[id(tensor)] = tensor, tensor._term
            symbol.tensor = tensor

    def read(self, term: Term) -> Symbol:
        """The symbol for a reader that passes gradients back."""
        symbol = self.symbol(term)
        if not symbol.is_stopped:
            return symbol
        if symbol.barrier is None:
            symbol.barrier = Symbol(term, symbol.probed, f"{symbol.wish}_stopped", is_live=True)
            self.steps.append(
                Step(operation_for("StopGradient", [term], {}), [symbol], [symbol.barrier], sites.current())
            )
        return symbol.barrier

    def add(self, operation: Operation, inputs: Sequence[Term], outputs: Sequence[Term], grad: bool) -> None:
        passes = grad and operation.smooth
        read = [self.read(term) if passes else self.symbol(term) for term in inputs]
        is_live = not operation.call.operator.pure or any(symbol.is_live for symbol in read)
        is_smooth = any(symbol.is_smooth for symbol in read)
        stem = ".".join([*filter(None, self.path[-1:]), operation.type.lower()])
        if any(symbol.is_live for symbol in read):
            specs = self.probes.outputs(operation, [symbol.probed for symbol in read], outputs)
        else:
            specs = list(map(Probed.constant, outputs))
        made = []
        for index, (term, probed) in enumerate(zip(outputs, specs, strict=True)):
            label = operation.call.output_slots.label(index).replace("[", "_").rstrip("]")
            wish = operation.op_def.output[index] if operation.is_named else f"{stem}_{label}" if index else stem
            smooth = is_smooth and index in operation.smooth and term.value.type.is_float
            made.append(Symbol(term, probed, wish, is_live, smooth, smooth and not grad, operation.is_named))
            self.symbols[term] = made[-1]
        self.steps.append(Step(operation, read, made, sites.current()))

    def refuse_elsewhere(self, inputs: Sequence[Term]) -> None:
        """Raise if a thread that isn't traced works on what follows from the inputs. Its results would be constants."""
        for symbol in filter(None, map(self.symbols.get, inputs)):
            if symbol.is_live and symbol not in self.constants and self.thread != threading.get_ident():
                raise refuse(
                    "a traced value is used in another thread, which the trace can't follow", "Use one thread."
                )

    def name_result(self, term: Term, start: int) -> None:
        """Name what the running module returns after it, if one of the steps from `start` on made that."""
        symbol = self.symbol(term)
        if self.path[-1] and not symbol.is_named and any(symbol in step.outputs for step in self.steps[start:]):
            symbol.wish, symbol.is_named = self.path[-1], True

    def is_read(self, term: Term, start: int) -> bool:
        return any(self.symbols.get(term) in step.inputs for step in self.steps[start:])

    @contextlib.contextmanager
    def inside(self, module: object) -> Iterator[None]:
        self.path.append(self.modules[id(module)][1])
        try:
            yield
        finally:
            self.path.pop()


def refuse(problem: str, hint: str) -> TraceError:
    return TraceError(f"{sites.current()}: {problem}", hint)


def note_batch_read(size: int) -> None:
    """A size that depends on the batch has become a Python int."""
    if (trace := current.mode.trace) and not trace.reads_batch:
        trace.reads_batch = True
        problem = f"a size that depends on the batch is read into Python as {size}, so the net takes no other batch"
        warnings.warn(f"{sites.current()}: {problem}", TraceWarning, stacklevel=user_frame()[1])


def refuse_read(term: Term, how: str) -> None:
    """Raise if a value that a trace follows is read into Python."""
    if (trace := current.mode.trace) and trace.symbol(term).is_live:
        problem = f"{how} reads a traced value into Python, so the net would always do what it did for the example"
        raise refuse(problem, "Compute with tensors, as in eager.ops.Where, or read the value before tracing.")
