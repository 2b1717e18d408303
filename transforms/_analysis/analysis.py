"""What is known of a graph's values before it runs: shapes, and which are constants. All is worked out on demand."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from netbrew import ops
from netbrew.ops._schema import Call
from netbrew.ops.kit import ValuesNeeded
from netbrew.transforms._analysis.interpreter import evaluate, infer, interpret
from netbrew.transforms._analysis.live import LiveWeights
from netbrew.transforms._analysis.roles import Roles
from netbrew.transforms._analysis.shapes import natural_type
from netbrew.transforms._graph import Node, NoInitialValue, Role, Value, rename_in, upstream

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph

Shapes: TypeAlias = Mapping[Any, ops.Spec | Iterable[int]]


class Analysis:
    """Answers a graph's questions about its values: their shapes, their roles, and the contents of constants."""

    def __init__(self, graph: Graph, shapes: Shapes) -> None:
        self._graph = graph
        self.shapes = {str(name): given for name, given in shapes.items()}
        self.variables = set(self.shapes)  # blobs that something other than the init net may set
        self.declared: dict[str, str] = {}  # by a model's records, or by a pass for the weights that it adds
        self.recorded: dict[str, ops.Spec] = {}  # a model's shapes for the parameters that its init net doesn't make
        self._live = LiveWeights(graph)

    @functools.cached_property
    def roles(self) -> Roles:
        """The roles in the net as it was given, under today's names."""
        return Roles(self._graph.net_def, self._graph.init_net, self.shapes or None, self.declared)

    def role(self, name: str) -> Role:
        if name in self._graph.parameters:
            return "parameter"
        if name in self._graph.new_weights:
            return self._graph.new_weights[name].role
        if name in self._graph.outer:
            return self._graph.outer[name].role or "input"
        return self.roles.get(name) or ("constant" if self._filled(name) else "input")

    def feed(self, shapes: Shapes) -> None:
        """Learn of more inputs, before any edit."""
        self.shapes.update(shapes)
        self.variables.update(shapes)
        self.forget_roles()

    def forget_roles(self) -> None:
        """Have the roles worked out anew, from the NetDef as it then is."""
        vars(self).pop("roles", None)

    def rename(self, old: str, new: str) -> None:
        """Follow an edit of the graph. Call it before the NetDefs change."""
        self.roles.rename(old, new)
        rename_in(old, new, self.shapes, self.variables)

    def spec(self, value: Value) -> ops.Spec | str:
        """The value's spec, or the reason why it has none."""
        for node in upstream([value], lambda each: each.inferred is not None):
            found = self._infer(node)
            for index, output in enumerate(node.writes):
                known = isinstance(found, list) and index < len(node.outputs)
                reason = found if isinstance(found, str) else f"a net nested in {node} writes it"
                output.inferred = found[index] if known else self._given(output) or reason
        if value.inferred is None:
            value.inferred = self._of_input(value)
        return value.inferred

    def is_constant(self, value: Value) -> bool:
        graph, name = self._graph, value.name
        is_trained = name in graph.parameters or f"{name}_grad" in graph.final
        is_fixed = value.producer is None and graph.final.get(name) is value and name not in self.variables
        return is_fixed and not is_trained and self.initial(name) is not None

    def array(self, value: Value) -> NDArray[Any] | None:
        nodes = upstream([value], lambda _: False)
        sources = {each for each in (value, *(v for node in nodes for v in node.inputs)) if each.producer is None}
        if not (all(node.is_pure for node in nodes) and all(map(self.is_constant, sources))):
            return None
        constants: dict[Value, Any] = {each: (made := self.initial(each.name)) and made.array() for each in sources}
        if any(array is None for array in constants.values()):
            return None
        found = (array for each, array in interpret(nodes, constants, evaluate) if each is value)
        return next(found, constants.get(value))

    def current_array(self, value: Value) -> NDArray[Any]:
        if (array := self.array(value)) is not None:
            return array
        self.require_weight(value, "current_array")
        return self._live.array(value)

    def require_weight(self, value: Value, reader: str) -> None:
        """Refuse a value that doesn't exist before a run."""
        if value.producer:
            raise NoInitialValue(f"{reader} takes only weights, and {value.producer} computes {value} on each run")
        if value.role == "input":
            doubt = self.roles.question(value.name, "shapes") if self.roles.is_doubtful(value.name) else None
            raise NoInitialValue(f"{reader} takes only weights, and {doubt or f'{value} is an input'}")

    def _infer(self, node: Node) -> list[ops.Spec] | str:
        inputs = [value.inferred or self.spec(value) for value in node.inputs]
        specs = [spec for spec in inputs if isinstance(spec, ops.Spec)]
        if len(specs) < len(inputs):
            return next(reason for reason in inputs if isinstance(reason, str))
        try:
            return infer(node, specs)
        except ValuesNeeded:
            return f"the result of {node} depends on the data"
        except ops.NetError as error:
            return f"at {node}, {error.cause}"

    def _of_input(self, value: Value) -> ops.Spec | str:
        name = value.name
        if given := self._given(value):
            return given
        source = self._graph.outer.get(name) or self.initial(name)
        unknown = self.recorded.get(name) or f'pass shapes={{"{name}": (...)}}'
        found = source.graph.analysis.spec(source) if source else unknown
        # The contents of a blob that changes can't decide any shape.
        return found.like() if isinstance(found, ops.Spec) and not self.is_constant(value) else found

    def _given(self, value: Value) -> ops.Spec | None:
        """The spec that the caller gave, if any. A bare shape gets the type that suits the first reader."""
        given = self.shapes.get(value.name)
        if given is None or isinstance(given, ops.Spec):
            return given
        for reader in value.readers[:1]:
            if ops.is_operator(reader.type) and value in reader.inputs:
                return ops.Spec(given, natural_type(Call(reader.current_op()), reader.inputs.index(value)))
        return ops.Spec(given)

    def initial(self, name: str) -> Value | None:
        """What the init net leaves under the name, unless that is only an input's placeholder or example."""
        value = self._filled(name)
        return value if value and self.roles.get(name) != "input" else None

    def _filled(self, name: str) -> Value | None:
        init = self._graph.init_graph
        value = init.final.get(name) if init else None
        return value if value and value.producer else None
