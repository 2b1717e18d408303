"""The structure under a Graph: a linked list of nodes, and the values that join them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from netbrew.proto import caffe2_pb2
from netbrew.transforms._errors import TransformError
from netbrew.transforms._nested import nested_names
from netbrew.transforms._values import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._graph import Graph

_GAP = 1 << 28  # between the positions of neighbours, so that most insertions renumber nothing
_NEVER = 1 << 30


@contextmanager
def growing() -> Iterator[None]:
    """Put off Python's full garbage collections, which would walk a large graph over and over as it is built."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # else an enclosing call, or another thread's, restores it
            gc.set_threshold(young, middle, old)


class Flow:
    def __init__(self, net_def: caffe2_pb2.NetDef) -> None:
        self.net_def = net_def
        self.inputs: dict[str, Value] = {}
        """What each name holds before a run, for the names that are read then."""
        self.final: dict[str, Value] = {}
        """What each name holds after a run."""
        self._graph = cast("Graph", self)
        self._taken = {*net_def.external_input, *net_def.external_output}
        self._suffixes: dict[str, int] = {}
        self._count = 0
        self._end = Node(self._graph, caffe2_pb2.OperatorDef(), ())  # closes the ring of nodes
        self._end.position = _GAP
        for index, op_def in enumerate(net_def.op):
            node = self._link(op_def, map(self.value, op_def.input[:]), op_def.output[:], self._end)
            node.index = index
            if op_def.arg:
                self._look_inside(node, self.final.get)
            for value in node.writes:
                self.final[value.name] = value
        self._taken.update(self.final)

    @property
    def nodes(self) -> list[Node]:
        """A new list of the operators, in the order in which they run."""
        nodes, node = [], self._end._next
        while node is not self._end:
            nodes.append(node)
            node = node._next
        return nodes

    def __iter__(self) -> Iterator[Node]:
        """Edit freely in the loop: it passes over the operators that you remove, and those that you add."""
        return (node for node in self.nodes if not node.is_removed)

    def __reversed__(self) -> Iterator[Node]:
        return (node for node in reversed(self.nodes) if not node.is_removed)

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return True

    def value(self, name: str) -> Value:
        """What the name holds after a run. One that no operator writes becomes an input."""
        if name not in self.final:
            self.inputs[name] = self.final[name] = Value(self._graph, name)
            self._taken.add(name)
        return self.final[name]

    def fresh(self, name: str) -> str:
        """Reserve the name, or the name with a number if it is in use."""
        found = name
        while found in self._taken:
            self._suffixes[name] = self._suffixes.get(name, 1) + 1
            found = f"{name}_{self._suffixes[name]}"
        self._taken.add(found)
        return found

    def append(
        self, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value], outputs: Iterable[str], site: str | None = None
    ) -> Node:
        """Add a ready-made operator at the end, with no check, and with outputs that `final` doesn't know."""
        node = self._link(op_def, inputs, outputs, self._end)
        node.site = site
        return node

    def _add(
        self, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value], outputs: Iterable[str], successor: Node
    ) -> Node:
        node = self._link(op_def, inputs, outputs, successor)
        self._look_inside(node, lambda name: self._held_before(node, name))
        for value in node.writes:
            self.final.setdefault(value.name, value)
            self._taken.add(value.name)
        return node

    def _link(
        self, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value], outputs: Iterable[str], successor: Node
    ) -> Node:
        node, previous = Node(self._graph, op_def, inputs), successor._previous
        node.outputs = tuple([Value(self._graph, name, node) for name in outputs])
        node._previous, node._next = previous, successor
        previous._next = successor._previous = node
        self._count += 1
        self._number(node)
        return node

    def _unlink(self, node: Node) -> None:
        for value in node.reads:
            value._readers.pop(node, None)
        node._previous._next, node._next._previous = node._next, node._previous
        node.is_removed = True
        self._count -= 1

    def _number(self, node: Node) -> None:
        """Give a new node a position. Where there is no room, the next few nodes spread out."""
        end = self._end
        low = 0 if node._previous is end else node._previous.position
        if node._next is end:
            node.position, end.position = low + _GAP, low + 2 * _GAP
            return
        crowd, bound = [node], node._next
        while bound is not end and bound.position - low <= len(crowd) ** 2:
            crowd.append(bound)
            bound = bound._next
        if bound is end:
            end.position = low + (len(crowd) + 1) * _GAP
        step = (bound.position - low) // (len(crowd) + 1)
        for number, member in enumerate(crowd, 1):
            member.position = low + number * step

    def _look_inside(self, node: Node, held: Callable[[str], Value | None]) -> None:
        """Count what the node's nested nets read and write as its own."""
        reads, writes = nested_names(node.op)
        if reads or writes:
            # A net that doesn't run leaves the old values in place, so those are needed too.
            captures = {name: value for name in writes if (value := held(name))}
            node._rewire(node.inputs, captures | {name: held(name) or self.value(name) for name in reads})
            declared = {value.name: value for value in node.outputs}
            node.effects = {name: declared.get(name) or Value(self._graph, name, node) for name in writes}

    def _held_before(self, node: Node, name: str) -> Value | None:
        while (node := node._previous) is not self._end:
            for value in node.writes:
                if value.name == name:
                    return value
        return self.inputs.get(name)

    def _require_available(self, values: Sequence[Value], place: Node, reader: str) -> None:
        for value in values:
            if not isinstance(value, Value):
                hint = 'Find a blob with graph["name"], make one with op.constant(...), and pass arguments by keyword.'
                raise TransformError(f"the inputs of {reader} must be Values, but one is {value!r}", hint)
            if value.graph is not self:
                raise TransformError(f"{reader} can't read {value}, which belongs to another graph")
            if value.producer and value.producer.is_removed:
                raise TransformError(f"{reader} can't read {value}, since {value.producer} was removed")
            if value.producer and value.producer.position >= place.position:
                raise TransformError(f"{reader} can't read {value} before {value.producer} has written it")
