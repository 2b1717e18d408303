"""A segment's operators for inputs of given types, as a list of pieces of code with the values between them."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from netbrew.net._runtime.deferral import Deferral
from netbrew.net._runtime.hoisting import Hoisted
from netbrew.net._runtime.operation import Compiled, Compiler, Operation
from netbrew.net._runtime.placement import Span
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import StepFailed
from netbrew.ops._ir import Buffer, Fill, TensorType
from netbrew.ops._schema import NetError, ValuesNeeded, is_same, is_static

_MOST_GROWTH, _SMALL = 4, 1 << 16  # a hoisted value may be so many times as large as its sources, plus so many bytes


class Shared(enum.Enum):
    """The memory that all of a plan's pieces share with whoever runs it."""

    RNG_COUNTER = enum.auto()
    RUN_COUNTS = enum.auto()


class Nested(Protocol):
    """The nested nets of a piece that is an If or a While."""

    homes: Mapping[Buffer, Hoisted | Shared]  # of the memory that they need beyond the piece's values

    def error(self, failure: StepFailed) -> NetError: ...
    def left_behind(self, failure: StepFailed | None) -> Mapping[str, TensorType | None]: ...


@dataclass(eq=False, slots=True)
class Value:
    """One version of a blob, in one layout. It lies in its span from `offset` on. An alias shares another's span."""

    name: str | None
    type: TensorType
    span: Span
    piece: Piece | None = None  # that makes it, until it is laid out; None for what a blob holds before the run
    offset: int = 0
    is_hoistable: bool = False  # it is a weight, or follows from weights alone
    has_memory: bool = True  # of its own
    copies: dict[bool, Value] = field(default_factory=dict)  # dense ones, by whether they are channels-last
    stored: Value | None = None  # the copy that goes in its blob, if it is hoisted
    written_if: frozenset[int] = frozenset()  # if any, it exists only once one of these nested nets has run

    def fills(self, output: Value) -> bool:
        """Whether it takes up its span just as the output would."""
        sizes = (self.span.nbytes, self.type.nbytes), (self.type.nbytes, output.type.nbytes), (self.offset, 0)
        is_alike = self.type.dtype.itemsize == output.type.dtype.itemsize and self.type.view is None
        return is_alike and all(is_same(*pair) for pair in sizes)


@dataclass(eq=False, slots=True)
class Piece:
    """An operator's code, or that of a copy which the operator needs."""

    operation: Operation
    compiled: Compiled
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    is_copy: bool = False
    is_hoisted: bool = False
    is_deferring: bool = False  # its last output only gets its memory
    scratch: dict[Buffer, Span] = field(default_factory=dict)
    parts: Sequence[Piece] = ()  # that were fused into it
    nested: Nested | None = None

    @property
    def read(self) -> list[Value]:
        """The inputs that it reads, in a run or before."""
        return [self.inputs[at] for at in dict.fromkeys((*self.compiled.reads, *self.compiled.hoisted_reads))]

    def may_overwrite(self, output: int) -> list[int]:
        """The inputs whose memory its kernels allow this output to take."""
        if self.compiled.overwritable is not None:
            return self.compiled.overwritable[output]
        return [] if self.is_copy else self.operation.call.may_overwrite(output)


class Pieces:
    """Compiles a segment's operators one by one, and adds the copies that their inputs need.

    `type_of` describes a blob from before the run. What follows from the `weights` alone, if given, is hoisted. A
    nested net is given the `counted` of the net around it.
    """

    def __init__(
        self,
        compiler: Compiler,
        type_of: Callable[[str], TensorType],
        weights: Container[str] | None,
        counted: list[Program] | None = None,
    ) -> None:
        self.compiler = compiler
        self.counted = [] if counted is None else counted  # the plan's nested nets, at any depth
        self._is_nested = counted is not None
        self.list: list[Piece] = []
        self.inputs: dict[str, Value] = {}
        self.latest: dict[str, Value] = {}
        self.deferrals: list[Deferral] = []
        self._type_of, self._weights = type_of, weights

    def type_of(self, name: str) -> TensorType:
        """The type of a blob's value after the pieces so far. Raises ValuesNeeded if only a run can tell."""
        if (value := self.latest.get(name)) and value.written_if:
            raise ValuesNeeded
        return value.type if value else self._type_of(name)

    def is_as_before(self, name: str) -> bool:
        """Whether none of the pieces so far writes the blob."""
        return self.latest.get(name) is self.inputs.get(name)

    def input_types(self, operation: Operation) -> list[TensorType]:
        return list(map(self.type_of, operation.call.inputs))

    def add(self, operation: Operation) -> Piece:
        """Compile an operator and append it. If this raises, nothing has changed."""
        compiled = self.compiler.operation(operation, self.input_types(operation))
        inputs = list(map(self._value, operation.call.inputs))
        while (needed := compiled.lowered.input_types) != [value.type for value in inputs]:
            converted = [self._converted(operation, value, type) for value, type in zip(inputs, needed, strict=True)]
            if converted == inputs:
                break
            inputs, compiled = converted, self.compiler.operation(operation, [value.type for value in converted])
        piece = self._append(Piece(operation, compiled, inputs))
        for name, value, is_transient in zip(operation.call.outputs, piece.outputs, operation.transient, strict=False):
            value.name, self.latest[name] = name, value
            if piece.is_hoisted and value.has_memory and not is_transient:
                value.stored = self.copy(operation, value, name)
        return piece

    def add_nested(
        self,
        operation: Operation,
        compiled: Compiled,
        nested: Nested,
        inputs: Sequence[str],
        outputs: Mapping[str, frozenset[int]],
    ) -> None:
        """Append a control-flow operator's code. `outputs` has the `written_if` of each."""
        pairs = zip(inputs, compiled.lowered.input_types, strict=True)
        values = [self._converted(operation, self._value(name), type) for name, type in pairs]
        piece = self._append(Piece(operation, compiled, values, nested=nested))
        for (name, written_if), value in zip(outputs.items(), piece.outputs, strict=True):
            value.name, value.written_if, self.latest[name] = name, written_if, value

    def add_deferring(self, deferral: Deferral) -> None:
        """Add an operator but for its last output, which only gets its memory; and then the copies of its inputs."""
        piece, value = self.add(deferral.rest), self.latest[deferral.name]
        value.span.nbytes, value.has_memory = value.type.nbytes, True
        piece.is_deferring = True
        for name, source in zip(deferral.copies, piece.inputs[1:], strict=True):
            self.latest[name] = self.copy(deferral.rest, source, name)
        self.deferrals.append(deferral)

    def copy(self, operation: Operation, value: Value, name: str) -> Value:
        """A copy that each run makes, for the blob of this name."""
        compiled = self.compiler.move(value.type)
        (result,) = self._append(Piece(operation, compiled, [value], is_copy=True), may_hoist=False).outputs
        result.name = name
        return result

    def _value(self, name: str) -> Value:
        if name not in self.latest:
            type = self._type_of(name)
            is_weight = type.constant and name in (self._weights or ())
            span = Span(type.nbytes, home=name)
            self.inputs[name] = self.latest[name] = Value(name, type, span, is_hoistable=is_weight)
        return self.latest[name]

    def _converted(self, operation: Operation, value: Value, needed: TensorType) -> Value:
        """The value, or a copy of it that is dense or in the other layout."""
        layouts = [value.type.channels_last] if value.type.view and not needed.view else []
        if needed.channels_last != value.type.channels_last:
            layouts.append(needed.channels_last)
        for channels_last in layouts:
            if channels_last not in value.copies:
                piece = Piece(operation, self.compiler.copy(value.type, channels_last), [value], is_copy=True)
                (value.copies[channels_last],) = self._append(piece).outputs
            value = value.copies[channels_last]
        return value

    def _append(self, piece: Piece, may_hoist: bool = True) -> Piece:
        compiled, lowered = piece.compiled, piece.compiled.lowered
        is_pure = piece.is_copy or piece.operation.call.operator.pure
        if self._is_nested and compiled.may_fail:  # the net may never run, and then its fault mustn't be raised
            may_hoist = False
        piece.is_hoisted = may_hoist and is_pure and self._weights is not None and _pays_to_hoist(piece)
        may_be_constant = is_pure and all(value.type.may_be_constant for value in piece.inputs)
        for at, (type, has_memory) in enumerate(zip(lowered.output_types, compiled.has_memory, strict=True)):
            if alias := lowered.aliases.get(at):
                base = piece.inputs[alias.input]
                constant = base.type.constant and type.is_static and is_static(alias.offset)
                span, offset, is_hoistable = base.span, base.offset + alias.offset, constant and base.is_hoistable
            else:
                constant = is_hoistable = piece.is_hoisted
                span, offset = Span(type.nbytes if has_memory else 0), 0
            if constant or may_be_constant:
                type = type.but(constant=constant, may_be_constant=may_be_constant)
            piece.outputs.append(Value(None, type, span, piece, offset, is_hoistable, has_memory))
        self.list.append(piece)
        return piece


def _pays_to_hoist(piece: Piece) -> bool:
    """Whether the piece follows from weights alone and its result is small enough to keep, as a large fill isn't."""
    compiled = piece.compiled
    read = [piece.inputs[at] for at in (*compiled.reads, *compiled.hoisted_reads)]
    if not compiled.is_static or not any(compiled.has_memory) or not all(value.is_hoistable for value in read):
        return False
    tables = (node.value.nbytes for node in compiled.lowered.nodes if isinstance(node, Fill))
    made = itertools.compress(compiled.lowered.output_types, compiled.has_memory)
    source_bytes = sum(value.type.nbytes for value in read) + sum(tables)
    return sum(type.nbytes for type in made) <= _MOST_GROWTH * source_bytes + _SMALL
