"""What is known of a graph's values before it runs: shapes, and which are constants. All is worked out on demand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from netbrew import ops
from netbrew.ops._schema import Call
from netbrew.ops.kit import ValuesNeeded
from netbrew.proto import caffe2_pb2
from netbrew.transforms._roles import Role, Roles
from netbrew.transforms._values import Node, Value
from netbrew.transforms.shapes import natural_type

if TYPE_CHECKING:
    from netbrew.transforms._graph import Graph

Shapes: TypeAlias = Mapping[Any, ops.Spec | Iterable[int]]


class Facts:
    def __init__(self, graph: Graph, shapes: Shapes, outer: Mapping[str, Value]) -> None:
        self._graph = graph
        self._outer = outer  # for a nested net, the values that it reads
        self.shapes = {str(name): given for name, given in shapes.items()}
        self.variables = set(self.shapes)  # blobs that something other than the init net may set
        self.declared: dict[str, str] = {}  # by a model's records

    @functools.cached_property
    def roles(self) -> Roles:
        """Those of the net as it was given, under today's names."""
        return Roles(self._graph.net_def, self._graph.init_net, self.shapes or None, self.declared)

    def role(self, name: str) -> Role:
        if name in self._graph.parameters:
            return "parameter"
        if name in self._outer:
            return self._outer[name].role or "input"
        return self.roles.get(name) or ("constant" if self._filled(name) else "input")

    def feed(self, shapes: Shapes) -> None:
        """Learn of more inputs, before any edit."""
        self.shapes.update(shapes)
        self.variables.update(shapes)
        vars(self).pop("roles", None)

    def spec(self, value: Value) -> ops.Spec | str:
        """The value's spec, or the reason why it has none."""
        for node in upstream([value], lambda each: each._spec is not None):
            found = self._infer(node)
            for index, output in enumerate(node.writes):
                known = isinstance(found, list) and index < len(node.outputs)
                reason = found if isinstance(found, str) else f"a net nested in {node} writes it"
                output._spec = found[index] if known else self._given(output) or reason
        if value._spec is None:
            value._spec = self._of_input(value)
        return value._spec

    def is_constant(self, value: Value) -> bool:
        graph, name = self._graph, value.name
        is_trained = name in graph.parameters or f"{name}_grad" in graph.final
        is_fixed = value.producer is None and graph.final.get(name) is value and name not in self.variables
        return is_fixed and not is_trained and self._initial(name) is not None

    def array(self, value: Value) -> NDArray[Any] | None:
        arrays: dict[Value, Any] = {}

        def contents(each: Value) -> Any:
            initial = self._initial(each.name) if self.is_constant(each) else None
            return initial.array() if initial else arrays.get(each)

        for node in upstream([value], arrays.__contains__):
            inputs = [contents(each) for each in node.inputs]
            if not node.is_pure or any(each is None for each in inputs):
                return None
            arrays.update(zip(node.outputs, ops.evaluate(current_op(node), inputs), strict=True))
        found: NDArray[Any] | None = contents(value)
        return found

    def _infer(self, node: Node) -> list[ops.Spec] | str:
        inputs = [value._spec or self.spec(value) for value in node.inputs]
        specs = [spec for spec in inputs if isinstance(spec, ops.Spec)]
        if len(specs) < len(inputs):
            return next(reason for reason in inputs if isinstance(reason, str))
        try:
            return [ops.Spec(spec.shape, spec.dtype, spec.value) for spec in Call(current_op(node)).infer(specs)]
        except ValuesNeeded:
            return f"the result of {node} depends on the data"
        except ops.NetError as error:
            return f"at {node}, {error.cause}"

    def _of_input(self, value: Value) -> ops.Spec | str:
        name = value.name
        if given := self._given(value):
            return given
        source = self._outer.get(name) or self._initial(name)
        found = source.graph._facts.spec(source) if source else f'pass shapes={{"{name}": (...)}}'
        # The contents of a blob that changes can't decide any shape.
        return found.like() if isinstance(found, ops.Spec) and not self.is_constant(value) else found

    def _given(self, value: Value) -> ops.Spec | None:
        """A bare shape gets the type that suits the first reader."""
        given = self.shapes.get(value.name)
        if given is None or isinstance(given, ops.Spec):
            return given
        for reader in value.readers[:1]:
            if ops.is_operator(reader.type) and value in reader.inputs:
                return ops.Spec(given, natural_type(Call(current_op(reader)), reader.inputs.index(value)))
        return ops.Spec(given)

    def _initial(self, name: str) -> Value | None:
        """What the init net leaves under the name, unless that is only an input's placeholder or example."""
        value = self._filled(name)
        return value if value and self.roles.get(name) != "input" else None

    def _filled(self, name: str) -> Value | None:
        init = self._graph.init_graph
        value = init.final.get(name) if init else None
        return value if value and value.producer else None


def upstream(values: Iterable[Value], is_given: Callable[[Value], bool]) -> Iterator[Node]:
    """The operators that compute the values from the given ones, in the order in which they run."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.producer and value.producer not in found and not is_given(value):
            found.add(value.producer)
            pending += value.producer.reads
    return iter(sorted(found, key=lambda node: node.position))


def current_op(node: Node) -> caffe2_pb2.OperatorDef:
    """The node's OperatorDef; or, if the blob names in that are stale, a copy that has today's."""
    inputs, outputs = [value.name for value in node.inputs], [value.name for value in node.outputs]
    if node.op.input == inputs and node.op.output == outputs:
        return node.op
    op_def = caffe2_pb2.OperatorDef()
    op_def.CopyFrom(node.op)
    op_def.input[:], op_def.output[:] = inputs, outputs
    return op_def
