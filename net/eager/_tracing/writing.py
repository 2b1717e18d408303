"""From a finished recording to NetDefs. The steps go into a graph, which settles the blobs' names."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

from netbrew.net.eager._autograd import Literal, is_parameter, operation_for
from netbrew.net.eager._tracing.recording import Recording, Step, TracedValue
from netbrew.net.predictor import _fills
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms import Roles
from netbrew.transforms._analysis import STORED
from netbrew.transforms._graph import Dataflow, Node, Value, fill_operators, sites


class Written:
    """The net of a recording. `updates` has the last value of each constant that set_data changed.

    The `outputs` get the `names`, if there are any.
    """

    def __init__(
        self,
        trace: Recording,
        outputs: Sequence[TracedValue],
        names: Sequence[str],
        updates: Mapping[TracedValue, TracedValue],
    ) -> None:
        self.steps = list(trace.steps)
        self._unclaimed = {value for step in self.steps for value in step.outputs}
        state = {self._claim(new): old for old, new in updates.items() if new is not old}
        self._unclaimed.update(() if names else state)
        outputs = [self._claim(value) for value in outputs]
        needed = self._prune([*outputs, *state]).union(state.values())

        self._graph = graph = Dataflow(caffe2_pb2.NetDef(external_output=names))
        self._values: dict[TracedValue, Value] = {}
        self._literals: dict[TracedValue, str] = {}
        self.weights: dict[str, TracedValue] = {}
        self.inputs = [self._add_source(value, value.name_hint) for value in trace.inputs]
        self.shapes = {
            name: trace.shapes.declared(v.known()) for name, v in zip(self.inputs, trace.inputs, strict=True)
        }
        self._add_constants([value for value in trace.constants if value in needed])

        self._requested, self._state_names = set(names), {self._values[old].name for old in state.values()}
        lasting = {new: self._values[old].name for new, old in state.items()} | dict(zip(outputs, names, strict=False))
        results = set(outputs)
        nodes = [self._add_step(step, lasting, results) for step in self.steps]
        graph.write(declare=False)
        for step, node in zip(self.steps, nodes, strict=True):
            if step.operation.call.uses_scope and node.op != step.operation.op_def:
                raise BlobError(f"{node.type} must keep its blobs' names in a trace", "Trace its NetModule alone.")
        self.operators = [(node.op, node.site) for node in graph]
        self.outputs = [lasting.get(value) or self._values[value].name for value in outputs]

    def nets(self, name: str) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
        init = _fills.init_net(f"{name}_init", self.weights, self.inputs, lambda w: self.weights[w].term.value.peek())
        predict = caffe2_pb2.NetDef(
            name=name, external_input=[*self.inputs, *self.weights], external_output=self.outputs
        )
        predict.op.extend(op_def for op_def, _ in self.operators)
        declarations.record_roles(predict, self._roles(predict))
        declarations.record_shapes(predict, self.shapes)
        self.credit(predict)
        return init, predict

    def credit(self, net_def: caffe2_pb2.NetDef) -> None:
        """Let that net's errors name the lines that its operators came from."""
        for op_def, site in self.operators:
            if site:
                sites.assign(net_def, op_def, site)

    def _roles(self, net_def: caffe2_pb2.NetDef) -> dict[str, str]:
        """The roles to record. The module knows its parameters, and the operators know their state, such as a mean."""
        found = Roles(net_def, declared=dict.fromkeys(self.weights, STORED))
        roles = dict.fromkeys(self.inputs, "input")
        for name, value in self.weights.items():
            learns = value.term.origin is not None or is_parameter(value.tensor)
            roles[name] = "parameter" if learns else "state" if found[name] == "state" else "constant"
        return roles

    def _claim(self, value: TracedValue) -> TracedValue:
        """The value, or a copy if no step makes it or it already has a use that decides its name."""
        if value in self._unclaimed:
            self._unclaimed.remove(value)
            return value
        twin = TracedValue(value.term, f"{value.name_hint or 'constant'}_copy")
        self.steps.append(Step(operation_for("Copy", [value.term], {}), [value], [twin], sites.current()))
        return twin

    def _prune(self, ends: Sequence[TracedValue]) -> set[TracedValue]:
        """Drop the steps that lead nowhere, before they use up names. Returns the values that are read."""
        needed, kept = set(ends), []
        for step in reversed(self.steps):
            operator = step.operation.call.operator
            has_effect = not step.outputs or (operator.host and not operator.pure)
            if has_effect or step.operation.is_named or not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]
        return needed

    def _add_source(self, value: TracedValue, name_hint: str) -> str:
        self._values[value] = self._graph.value(self._graph.fresh(name_hint))
        return self._values[value].name

    def _add_constants(self, constants: Sequence[TracedValue]) -> None:
        """A NetModule's operators keep their names, and write those of its weights. Nothing else may take them."""
        graph = self._graph
        names = {value: graph.fresh(value.name_hint) for value in constants if value.name_hint}
        graph.names.reserve(value.name_hint for step in self.steps if step.operation.is_named for value in step.outputs)
        for value in constants:
            name = names.get(value) or graph.fresh("parameter" if value.is_differentiable else "constant")
            if isinstance(value.term, Literal):
                self._literals[value] = name
            else:
                self.weights[name], self._values[value] = value, graph.value(name)

    def _add_literal(self, value: TracedValue, site: str) -> None:
        made: dict[str, Value] = {}
        for fill in fill_operators(name := self._literals.pop(value), value.term.value.peek()):
            node = self._graph.link(fill, [made[each] for each in fill.input], fill.output)
            node.site, made[node.output.name] = site, node.output
        self._values[value] = made[name]

    def _add_step(self, step: Step, lasting: Mapping[TracedValue, str], outputs: set[TracedValue]) -> Node:
        """Add a step's operator to the graph. `lasting` has the names that values must have after a run."""
        graph = self._graph
        for value in step.inputs:
            if value in self._literals:
                self._add_literal(value, step.site)
        read = [self._values[value] for value in step.inputs]
        names = [lasting.get(value) or self._name(value, step, read) for value in step.outputs]
        node = graph.link(copy.deepcopy(step.operation.op_def), read, names)
        node.site = step.site
        for value, written in zip(step.outputs, node.outputs, strict=True):
            self._values[value] = written
            if value in lasting or value in outputs or written.name in self.inputs:
                graph.final[written.name] = written
        return node

    def _name(self, value: TracedValue, step: Step, read: Sequence[Value]) -> str:
        """An operator from a net keeps its own, unless that is an output's, or an input's that it doesn't read."""
        name, holder = value.name_hint, self._graph.final.get(value.name_hint)
        is_free = name not in self._requested and (holder is None or (name in self.inputs and holder in read))
        return name if step.operation.is_named and (is_free or name in self._state_names) else self._graph.fresh(name)
