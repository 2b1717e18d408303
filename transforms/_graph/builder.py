"""Adding operators at one place in a graph."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netbrew import ops
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import sites
from netbrew.transforms._graph.arguments import Arguments
from netbrew.transforms._graph.branching import move_into_if
from netbrew.transforms._graph.errors import NoInitialValue, TransformError
from netbrew.transforms._graph.fills import compact_fills, fill_operators
from netbrew.transforms._graph.names import split_replica
from netbrew.transforms._graph.net_defs import signature_of
from netbrew.transforms._graph.new_weights import NewWeight
from netbrew.transforms._graph.values import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._graph.dataflow import Dataflow

Outputs: TypeAlias = int | str | Sequence[str] | None
_Where: TypeAlias = Literal["net", "init", "either"]


class Builder:
    """Adds operators at one place in a graph.

    `op.FC(x, w, b, axis=1)` adds that operator, after those added before it, and returns its first output.

    Inputs and arguments that are None are left out. `outputs=` takes a name, or else a number or a list of names, and
    then all outputs come back in a tuple. New operators take their device, and whether they belong to the backward
    pass, from the operator that the builder was placed by.
    """

    def __init__(self, graph: Dataflow, successor: Node, neighbour: Node | None, near: Sequence[Value] = ()) -> None:
        self.graph = graph
        self.added: list[Node] = []
        self._weights: list[str] = []
        self._successor = successor
        self._neighbour = neighbour
        self._where: _Where = "net"
        names = (value.name for value in (*near, *(neighbour.outputs if neighbour else ())))
        self.replica = split_replica(next(names, ""))[0]
        """The scope of the replica of Parallelize that it builds in, such as "cpu_1/", or else ""."""

    @property
    def init(self) -> Builder:
        """A builder that computes once, in the init net, as for a new weight: `op.init.Mul(w, scale)`.

        What it makes of a weight that changes is only a first value, for `parameter` or `state`.
        """
        return self._building_in("init")

    @property
    def hoisted(self) -> Builder:
        """A builder that is `init` where all inputs are constant and there is an init net, and else adds to the net."""
        return self._building_in("either")

    def _building_in(self, where: _Where) -> Builder:
        twin = copy.copy(self)
        twin._where = where
        return twin

    def __getattr__(self, type: str) -> Callable[..., Any]:
        if not type[0].isupper():
            raise AttributeError(f'A builder has no "{type}"; operator types start with a capital')
        return functools.partial(self.add, type)

    def add(self, type: str, /, *inputs: Value | None, outputs: Outputs = None, **arguments: Any) -> Any:
        """Add an operator of this type: `op.add("Relu", x)` is `op.Relu(x)`."""
        op_def, neighbour = self._placed(caffe2_pb2.OperatorDef(type=type)), self._neighbour
        if arguments:
            Arguments(op_def).update(arguments)
        given = [value for value in inputs if value is not None]
        least = (ops.default_output_count(type, len(given)) if ops.is_operator(type) else None) or 1
        if ops.is_operator(type) and ops.find_operator(type).outputs == "":
            least = 0
        if outputs is None or isinstance(outputs, str):
            first_named = [outputs or "", *[""] * least][:least]
            results = self._insert(op_def, given, first_named, neighbour, arguments)
            return results[0] if results else None
        name_hints = [""] * outputs if isinstance(outputs, int) else outputs
        return self._insert(op_def, given, name_hints, neighbour, arguments)

    def like(
        self, node: Node, inputs: Iterable[Value] | None = None, outputs: Sequence[str] | None = None, **arguments: Any
    ) -> tuple[Value, ...]:
        """Add a copy of an operator, with other inputs, output names or arguments if given. Returns all its outputs."""
        op_def = caffe2_pb2.OperatorDef()
        op_def.CopyFrom(node.op)
        Arguments(op_def).update(arguments)
        name_hints = [""] * len(node.outputs) if outputs is None else outputs
        return self._insert(op_def, node.inputs if inputs is None else list(inputs), name_hints, node, arguments)

    def constant(
        self, array: ArrayLike, name: str | None = None, *, portable: bool = True, trainable: bool = True
    ) -> Value:
        """A new weight with these contents. Python's floats become float32.

        Unless `portable`, a narrow type such as float16 takes only its own bytes, in a fill that Caffe2 lacks. Unless
        `trainable`, `pair.to_trainable` won't train it even if a layer takes it as its weight or bias.
        """
        operators = fill_operators("constant", _as_array(array), exact=False, portable=portable)
        value = self.hoisted._fill(operators, name or "")
        if not trainable and value.producer is None:
            self.graph.analysis.declared[value.name] = "constant"
        return value

    def parameter(self, name: str, initial: ArrayLike | Value) -> Value:
        """A new weight that is trained. It starts as an array, as another weight, or as a result of `init`."""
        return self._weight(name, initial, NewWeight("parameter", is_shared=True))

    def state(self, name: str, initial: ArrayLike | Value, *, shared: bool = False) -> Value:
        """A new blob that lasts from run to run, and is in checkpoints. `graph.assign` gives it its next value.

        Under Parallelize each replica has its own. If it is `shared`, all follow the first, as running means do.
        """
        return self._weight(name, initial, NewWeight("state", shared))

    def only_if(self, condition: Value, nodes: Iterable[Node]) -> Node:
        """Move operators to here, into an If. On a run that skips them, the blobs that they write stay as they were."""
        ordered = sorted(set(map(self.graph._own, nodes)), key=lambda node: node.position)
        while self._successor.is_removed or self._successor in ordered:
            self._successor = self._successor.next
        branch = move_into_if(self.graph, ordered, condition, self._successor)
        branch.site = self.graph._site_for(None)
        return branch

    def include(self, net_def: caffe2_pb2.NetDef, given: Mapping[str, Value]) -> dict[str, Value]:
        """Add a net's operators under its own names, and return its blobs. Those that aren't `given` are this net's."""
        graph, held = self.graph, dict(given)
        for source in net_def.op:
            op_def = caffe2_pb2.OperatorDef()
            op_def.CopyFrom(source)
            inputs = [held.get(name) or graph.value(name) for name in op_def.input]
            node = graph._add(self._placed(op_def), inputs, op_def.output, self._successor)
            node.site = graph._site_for(sites.find(net_def, source))
            held.update((value.name, value) for value in node.writes)
            graph.final.update((value.name, value) for value in node.writes)
            self.added.append(node)
        return held

    def undo(self) -> None:
        """Remove all that this builder added."""
        while self._weights:
            self.graph._disown(self._weights.pop())
        while self.added:
            node = self.added.pop()
            node.graph.release(*(value for value in node.writes if value.is_kept))
            node.graph.remove(node)

    def _weight(self, name: str, initial: ArrayLike | Value, weight: NewWeight) -> Value:
        graph, new = self.graph, self.graph.new_weights
        replica = self.replica or (split_replica(initial.name)[0] if isinstance(initial, Value) else "")
        name = name if split_replica(name)[0] else replica + name
        if graph.finds_weight(name):
            name = graph._unused(name)
            if spec := initial.spec if isinstance(initial, Value) else ops.Spec.of(_as_array(initial)):
                graph.analysis.recorded[name] = spec
        else:
            name = graph.fresh(name)
            twin = new.twin_of(name) if weight.is_shared else None  # so that a random start is the same for all
            self.init._start(name, graph.inputs[twin] if twin else initial)
        self._weights.append(name)
        return graph.adopt(name, weight)

    def _start(self, name: str, initial: ArrayLike | Value) -> None:
        """Have the init net give the blob, whose name is reserved, its first value."""
        if isinstance(initial, Value):
            value = self.Copy(initial)
        else:
            array = _as_array(initial)
            value = self._fill(
                list(compact_fills("first", array) if array.size else fill_operators("first", array)), ""
            )
        init = cast("Dataflow", self.graph.init_graph)
        init.keep(init[value.name], name)
        self.graph._forget_input(value.name)

    def _fill(self, operators: list[caffe2_pb2.OperatorDef], name_hint: str) -> Value:
        """Add the operators of one array: a fill, and perhaps a conversion of that."""
        made: dict[str, Value] = {}
        for op_def in operators:
            inputs, outputs = [made[name] for name in op_def.input], list(op_def.output)
            hints = [name_hint * (op_def is operators[-1]), *[""] * (len(outputs) - 1)]
            made.update(
                zip(outputs, self._insert(self._placed(op_def), inputs, hints, self._neighbour, ()), strict=True)
            )
        return made[outputs[0]]

    def _placed(self, op_def: caffe2_pb2.OperatorDef) -> caffe2_pb2.OperatorDef:
        """The operator, now on the neighbour's device and in its pass."""
        if self._neighbour and self._neighbour.op.HasField("device_option"):
            op_def.device_option.CopyFrom(self._neighbour.op.device_option)
        if self._neighbour and self._neighbour.op.is_gradient_op:
            op_def.is_gradient_op = True
        return op_def

    def _insert(
        self,
        op_def: caffe2_pb2.OperatorDef,
        inputs: Sequence[Value],
        name_hints: Sequence[str],
        origin: Node | None,
        arguments: Container[str],
    ) -> tuple[Value, ...]:
        graph = self.graph
        while self._successor.is_removed:
            self._successor = self._successor.next
        graph._require_available(inputs, self._successor, op_def.type)
        if graph is not getattr(origin, "graph", graph):
            raise TransformError(f"{origin} belongs to another graph")
        near = [*(origin.outputs if origin else ()), *inputs]  # a new weight is named after the old one
        stem = next((value.name for value in (inputs if self._where != "net" and inputs else near)), "new")
        suffix = "constant" if "Given" in op_def.type else op_def.type.lower()
        names = [graph.fresh(name_hint or f"{stem}_{suffix}") for name_hint in name_hints]
        op_def.input[:], op_def.output[:] = [value.name for value in inputs], names
        if (signature := signature_of(op_def)) not in graph._valid_signatures and ops.is_operator(op_def.type):
            ops.check(op_def, arguments)
            graph._valid_signatures.add(signature)

        if init := self._init_net_for(op_def.type, inputs):
            op_def.ClearField("is_gradient_op")
            node = init._add(op_def, [init.value(value.name) for value in inputs], names, init._end)
            if changing := next((value for value in inputs if not value.is_constant), None):
                graph._note_snapshots(names, changing)
        else:
            node = graph._add(op_def, inputs, names, self._successor)
            graph._nameless.update(value for value, hint in zip(node.outputs, name_hints, strict=True) if not hint)
        node.site = graph._site_for(origin.site if origin else None)
        self.added.append(node)
        return tuple(map(graph.value, names))

    def _init_net_for(self, type: str, inputs: Sequence[Value]) -> Dataflow | None:
        """The init net's graph, if an operator with these inputs goes there."""
        graph = self.graph
        if self._where != "init":
            return graph.init_graph if self._where == "either" and all(each.is_constant for each in inputs) else None
        if graph.init_graph is None:
            cause = "a nested net has no init net" if graph._is_nested else "there is no init net"
            raise NoInitialValue(f"{cause} to put the {type} in", "Pass init_net=, or use op.hoisted for op.init.")
        for value in inputs:
            graph.analysis.require_weight(value, f"op.init.{type}")
        return graph.init_graph


def _as_array(array: ArrayLike) -> NDArray[Any]:
    data = np.asarray(array)
    is_of_python = data.dtype == np.float64 and not isinstance(array, np.ndarray | np.generic)
    return data.astype(np.float32) if is_of_python else data
