"""The two kinds of thing in a Graph: operators, and the values that flow between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netbrew import ops
from netbrew.ops._library import weight_files
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import sites
from netbrew.transforms._graph.arguments import Arguments
from netbrew.transforms._graph.errors import TransformError, UnknownShape
from netbrew.transforms._graph.net_defs import is_gradient

if TYPE_CHECKING:
    from netbrew.transforms._graph.dataflow import Dataflow

Role: TypeAlias = Literal["input", "parameter", "state", "constant"]

_NONE: Mapping[str, Any] = MappingProxyType({})


class GradientSlice(NamedTuple):
    """A sparse gradient: the blob `values` has one row for each id in the blob `indices`. Repeated ids add up."""

    indices: Any
    values: Any


def parts_of(gradient: Any) -> tuple[Any, ...]:
    """The one blob of a dense gradient, or the two of a sparse one."""
    return gradient if isinstance(gradient, tuple) else (gradient,)


class ValueAnalysis(Protocol):
    """What a Value asks of its graph's analysis. `spec` gives the reason if there is none."""

    declared: dict[str, str]
    variables: set[str]
    recorded: dict[str, ops.Spec]

    def spec(self, value: Value) -> ops.Spec | str: ...

    def role(self, name: str) -> Role: ...

    def is_constant(self, value: Value) -> bool: ...

    def array(self, value: Value) -> NDArray[Any] | None: ...

    def current_array(self, value: Value) -> NDArray[Any]: ...

    def require_weight(self, value: Value, reader: str) -> None: ...


class Value:
    """One version of a blob: `Relu(h, h)` reads one value and writes another. A value never changes.

    `name` is the name that it would like. `Graph.write` settles conflicts.
    """

    __slots__ = ("_readers", "graph", "inferred", "name", "producer")

    def __init__(self, graph: Dataflow, name: str, producer: Node | None = None) -> None:
        self.graph = graph
        self.name = name
        self.producer = producer  # None for an input of the net
        self._readers: dict[Node, None] = {}
        self.inferred: ops.Spec | str | None = None  # once asked for: the spec, or why there is none

    @property
    def readers(self) -> list[Node]:
        """The operators that read it, in the order in which they run."""
        return sorted(self._readers, key=lambda node: node.position)

    @property
    def is_kept(self) -> bool:
        """Whether the net must leave this value under its name. `graph.kept[name]` says why."""
        return self.name in self.graph.kept and self.graph.final.get(self.name) is self

    @property
    def is_used(self) -> bool:
        return bool(self._readers) or self.is_kept

    @property
    def is_constant(self) -> bool:
        """Whether the init net makes it, and it is known to be no input, and is neither trained nor updated."""
        return self.graph.analysis.is_constant(self)

    @property
    def role(self) -> Role | None:
        """Whether it is an "input", a "parameter", "state" or a "constant". None if an operator writes it."""
        return None if self.producer else self.graph.analysis.role(self.name)

    def array(self) -> NDArray[Any] | None:
        """The contents, if constants and pure operators alone decide them. It runs those operators."""
        return self.graph.analysis.array(self)

    def current_array(self) -> NDArray[Any]:
        """A weight's present value, trained or not: the workspace's if the init net has run there, or else its own."""
        return self.graph.analysis.current_array(self)

    @property
    def spec(self) -> ops.Spec | None:
        """The shape and element type, or None if they can't be inferred."""
        found = self.graph.analysis.spec(self)
        return found if isinstance(found, ops.Spec) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The inferred shape. Like `ndim` and `dtype`, it may raise UnknownShape, which makes a rule skip a match."""
        return self._known().shape

    @property
    def ndim(self) -> int:
        return self._known().ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._known().dtype

    def _known(self) -> ops.Spec:
        found = self.graph.analysis.spec(self)
        if isinstance(found, str):
            raise UnknownShape(f'the shape of "{self.name}" is unknown: {found}')
        return found

    def __repr__(self) -> str:
        return f'"{self.name}" {self.inferred.shape}' if isinstance(self.inferred, ops.Spec) else f'"{self.name}"'


class Node:
    """An operator. Assign to `type`, `inputs` or an item of `args` to change it.

    `op` is its OperatorDef, for the other fields. The blob names in there are stale until the graph is written.
    """

    # What its nested nets read and write, by the names that they use.
    captures: Mapping[str, Value] = _NONE
    effects: Mapping[str, Value] = _NONE
    _swaps: list[tuple[Value, Value]] | None = None  # not yet made in `_inputs`, which may be thousands long

    def __init__(self, graph: Dataflow, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value]) -> None:
        self.graph = graph
        self.op = op_def
        self.outputs: tuple[Value, ...] = ()
        self.index: int | None = None  # in the NetDef; None for a new operator
        self.position = 0  # a node that runs earlier has a smaller one. Edits change the numbers.
        self.is_removed = False
        self._inputs = tuple(inputs)
        self.previous = self.next = self
        for value in self._inputs:
            value._readers[self] = None

    @property
    def type(self) -> str:
        return self.op.type

    @type.setter
    def type(self, type: str) -> None:
        site, self.op.type = self.site, type
        self.site = self.graph._site_for(site)
        sites.assign(self.graph.net_def, self.op, self.site)
        self._forget_shapes()

    @property
    def args(self) -> Arguments:
        return Arguments(self.op, self._forget_shapes)

    @property
    def inputs(self) -> tuple[Value, ...]:
        if self._swaps:
            ends: dict[Value, Value] = {}
            for old, new in reversed(self._swaps):
                ends[old] = ends.get(new, new)
            self._inputs, self._swaps = tuple([ends.get(value, value) for value in self._inputs]), None
        return self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value]) -> None:
        values = tuple(values)
        self.graph._require_available(values, self, self.type)
        self.rewire(values, self.captures)
        self._forget_shapes()

    def set_input(self, index: int, value: Value) -> None:
        inputs = list(self.inputs)
        inputs[index] = value
        self.inputs = inputs

    @property
    def output(self) -> Value:
        """The first output."""
        if not self.outputs:
            raise TransformError(f"{self} has no output")
        return self.outputs[0]

    @property
    def reads(self) -> tuple[Value, ...]:
        """The inputs, and what else its nested nets read."""
        if not self.captures:
            return self.inputs
        listed = set(self.inputs)
        return (*self.inputs, *(value for value in self.captures.values() if value not in listed))

    @property
    def writes(self) -> tuple[Value, ...]:
        """The outputs, and what its nested nets write."""
        return tuple(dict.fromkeys((*self.outputs, *self.effects.values()))) if self.effects else self.outputs

    @property
    def is_pure(self) -> bool:
        """Whether it may be dropped, repeated or moved: it is of a known type, isn't random, and has no side effect."""
        if self.captures or self.effects or not ops.is_operator(self.type):
            return False
        if ops.find_operator(self.type).pure or weight_files.is_weight_load(self.op):
            return True
        return bool(self.type == "Dropout" and self.args["is_test"])

    @property
    def is_gradient(self) -> bool:
        return is_gradient(self.op)

    @functools.cached_property
    def site(self) -> str | None:
        """Where the user's code added it, and the transform that did, if any."""
        return sites.find(self.graph.net_def, self.op)

    @functools.cached_property
    def bodies(self) -> list[Dataflow]:
        """Views of its nested nets. They are written when the outer graph is."""
        return self.graph._open_bodies(self)

    def current_op(self) -> caffe2_pb2.OperatorDef:
        """Its OperatorDef; or, if the blob names in that are stale, a copy that has today's."""
        inputs, outputs = [value.name for value in self.inputs], [value.name for value in self.outputs]
        if self.op.input == inputs and self.op.output == outputs:
            return self.op
        op_def = caffe2_pb2.OperatorDef()
        op_def.CopyFrom(self.op)
        op_def.input[:], op_def.output[:] = inputs, outputs
        return op_def

    def _substitute(self, old: Value, new: Value) -> None:
        if self in old._readers:
            del old._readers[self]
            new._readers[self] = None
            self._swaps = self._swaps or []
            self._swaps.append((old, new))
            if self.captures:
                self.captures = {name: new if value is old else value for name, value in self.captures.items()}

    def rewire(self, inputs: tuple[Value, ...], captures: Mapping[str, Value]) -> None:
        """Set all that it reads, with no check."""
        for value in self.reads:
            value._readers.pop(self, None)
        self._inputs, self.captures = inputs, captures
        for value in self.reads:
            value._readers[self] = None

    def _forget_shapes(self) -> None:
        pending = [self]
        while pending:
            for value in pending.pop().writes:
                if value.inferred is not None:
                    value.inferred = None
                    pending += value._readers

    def __str__(self) -> str:
        return f"a new {self.type}" if self.index is None else f"op {self.index} ({self.type})"

    def __repr__(self) -> str:
        outputs, inputs = (", ".join(value.name for value in values) for values in (self.outputs, self.inputs))
        return f"<{outputs} = {self.type}({inputs})>"


class Found(list[Node]):
    """The operators that a search found. A loop passes over those that are removed meanwhile, and `next` steps on."""

    _taken = 0

    def __iter__(self) -> Iterator[Node]:
        return (node for node in list.__iter__(self) if not node.is_removed)

    def __next__(self) -> Node:
        for index in range(self._taken, len(self)):
            if not self[index].is_removed:
                self._taken = index + 1
                return self[index]
        raise StopIteration


def upstream(values: Iterable[Value], is_given: Callable[[Value], bool]) -> list[Node]:
    """The operators that compute the values from the given ones, in the order in which they run."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.producer and value.producer not in found and not is_given(value):
            found.add(value.producer)
            pending += value.producer.reads
    return sorted(found, key=lambda node: node.position)
