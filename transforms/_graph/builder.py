"""Adding operators at one place in a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netbrew import ops
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph.arguments import Arguments
from netbrew.transforms._graph.errors import TransformError
from netbrew.transforms._graph.fills import fill_operators
from netbrew.transforms._graph.net_defs import signature_of
from netbrew.transforms._graph.values import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._graph.dataflow import Dataflow

Outputs: TypeAlias = int | str | Sequence[str] | None


class Builder:
    """Adds operators at one place in a graph.

    `op.FC(x, w, b, axis=1)` adds that operator, after those added before it, and returns its first output.

    Inputs and arguments that are None are left out. `outputs=` takes a name, or else a number or a list of names, and
    then all outputs come back in a tuple. New operators take their device, and whether they belong to the backward
    pass, from the operator that the builder was placed by.
    """

    def __init__(self, graph: Dataflow, successor: Node, neighbour: Node | None, hoists: bool = False) -> None:
        self.graph = graph
        self.added: list[Node] = []
        self._successor = successor
        self._neighbour = neighbour
        self._hoists = hoists

    @property
    def init(self) -> Builder:
        """A builder that computes once, in the init net, as for a new weight: `op.init.Mul(w, scale)`.

        If there is no init net, or an input isn't constant (say, the net trains it), the operator goes in the net
        itself, so the result is right either way.
        """
        hoisting = Builder(self.graph, self._successor, self._neighbour, hoists=True)
        hoisting.added = self.added
        return hoisting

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

    def constant(self, array: ArrayLike, name: str | None = None, *, portable: bool = True) -> Value:
        """A new weight with these contents. Python's floats become float32.

        Unless `portable`, a narrow type such as float16 takes only its own bytes, in a fill that Caffe2 lacks.
        """
        data = np.asarray(array)
        if data.dtype == np.float64 and not isinstance(array, np.ndarray | np.generic):
            data = data.astype(np.float32)
        operators, values = fill_operators("constant", data, exact=False, portable=portable), list[Value]()
        for op_def in operators:  # a fill, and for a narrow type a conversion of that
            name_hint = name if name and op_def is operators[-1] else ""
            values[:] = self.init._insert(self._placed(op_def), values, [name_hint], self._neighbour, ())
        return values[0]

    def undo(self) -> None:
        """Remove all that this builder added."""
        while self.added:
            node = self.added.pop()
            node.graph.remove(node)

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
        stem = next((value.name for value in (inputs if self._hoists and inputs else near)), "new")
        suffix = "constant" if "Given" in op_def.type else op_def.type.lower()
        names = [graph.fresh(name_hint or f"{stem}_{suffix}") for name_hint in name_hints]
        op_def.input[:], op_def.output[:] = [value.name for value in inputs], names
        if (signature := signature_of(op_def)) not in graph._valid_signatures and ops.is_operator(op_def.type):
            ops.check(op_def, arguments)
            graph._valid_signatures.add(signature)

        init = graph.init_graph if self._hoists and all(value.is_constant for value in inputs) else None
        if init:
            node = init._add(op_def, [init.value(value.name) for value in inputs], names, init._end)
        else:
            node = graph._add(op_def, inputs, names, self._successor)
            graph._nameless.update(value for value, hint in zip(node.outputs, name_hints, strict=True) if not hint)
        node.site = graph._site_for(origin.site if origin else None)
        self.added.append(node)
        return tuple(map(graph.value, names))
