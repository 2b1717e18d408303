"""Deciding, before any sample is seen, which operators to convert and which tensors share a scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from netbrew.ops import NetError, Spec
from netbrew.ops.kit import ValuesNeeded
from netbrew.transforms._analysis import Graph, infer, interpret
from netbrew.transforms._graph import Node, UnknownShape, Value
from netbrew.transforms._quantize.operators import INT8_OPERATORS, Category, limits_of, operands

_LAYOUT_CHANGES = "NCHW2NHWC", "NHWC2NCHW"


@dataclass
class Step:
    """An operator to convert, with the Relu or Clip after it that its output's range will stand for."""

    node: Node
    activation: Node | None = None

    @property
    def category(self) -> Category:
        return INT8_OPERATORS[self.node.type].category

    @property
    def result(self) -> Value:
        return (self.activation or self.node).output


@dataclass(eq=False)
class Group:
    """Tensors that must have one scale and zero point. The others hold what its `sources` held, moved about."""

    sources: list[Value]
    limits: tuple[float, float] | None = None  # of a Clip that only the range enforces
    members: list[Value] = field(default_factory=list)


class Plan:
    """The operators to convert, and the groups of tensors that share a scale."""

    def __init__(self, graph: Graph, left: set[Node]) -> None:
        self.steps: dict[Node, Step] = {}
        self.reasons: dict[Node, str] = {}
        """Why each of the other operators stays in float."""
        self.groups: dict[Value, Group] = {}
        self._left = left
        self._broadcasting = _broadcasting_later(graph)
        self._grow(graph)
        self.trim()
        for step in list(self.steps.values()):
            if step.category is not Category.LOOKUP:
                self._group(step)

    def drop(self, step: Step, reason: str) -> None:
        del self.steps[step.node]
        self.reasons[step.node] = reason
        if step.activation:
            self.reasons[step.activation] = "its input is float"

    def _obstacle(self, node: Node) -> str | None:
        if node in self._left:
            return "it is named in leave"
        if node in self._broadcasting:
            return "it broadcasts in a batch of two, and Int8Add doesn't"
        if node.type in ("Sigmoid", "Softmax"):
            return "256 levels are too few for probabilities"
        if node.type not in INT8_OPERATORS:
            return "no Int8 operator before it can take it in" if limits_of(node) else "it has no Int8 form"
        try:
            return INT8_OPERATORS[node.type].obstacle(node)
        except UnknownShape as error:
            return error.cause

    def _grow(self, graph: Graph) -> None:
        """Choose the steps. Regions start at layers, and spread over operators whose inputs are quantized anyway."""
        obstacles = {node: self._obstacle(node) for node in graph if node.type not in _LAYOUT_CHANGES}
        layers = (
            node
            for node, obstacle in obstacles.items()
            if not obstacle and INT8_OPERATORS[node.type].category is Category.LAYER
        )
        wanted, made, fused = {node.inputs[0] for node in layers}, set[Value](), set[Node]()
        for node, obstacle in obstacles.items():
            if node in fused:
                continue
            if not obstacle and INT8_OPERATORS[node.type].category in (Category.ARITHMETIC, Category.MOVER):
                inputs = operands(node)
                is_inside = not made.isdisjoint(inputs) and all(value in made or value in wanted for value in inputs)
                obstacle = None if is_inside else "its input is float"
            if obstacle:
                self.reasons[node] = obstacle
                continue
            self.steps[node] = step = Step(node)
            if step.category in (Category.LAYER, Category.ARITHMETIC) and (activation := self._activation(node.output)):
                step.activation = activation
                fused.add(activation)
            if step.category is not Category.LOOKUP:
                made.add(step.result)

    def _activation(self, value: Value) -> Node | None:
        readers = value.readers
        is_alone = len(readers) == 1 and not value.is_kept
        return readers[0] if is_alone and limits_of(readers[0]) and readers[0] not in self._left else None

    def trim(self) -> None:
        """End each region at its last layer, since to go on would only round once more."""
        for step in reversed(list(self.steps.values())):
            is_wanted = any(reader in self.steps and step.result in operands(reader) for reader in step.result.readers)
            if step.category in (Category.ARITHMETIC, Category.MOVER) and not is_wanted:
                self.drop(step, "only float operators follow it")

    def _group(self, step: Step) -> None:
        groups = [self.groups.setdefault(value, Group([value], members=[value])) for value in operands(step.node)]
        if step.category is not Category.MOVER:
            limits = limits_of(step.activation) if step.activation else None
            is_relu = limits == (0, math.inf)  # that one is done by an operator
            self.groups[step.result] = Group([step.result], None if is_relu else limits, [step.result])
        elif len({group.limits for group in groups}) > 1:
            self.drop(step, "its inputs are clipped differently, so they can't share a scale")
        else:
            first, *others = dict.fromkeys(groups)
            joining = [step.result, *(value for group in others for value in group.members)]
            first.sources += (value for group in others for value in group.sources)
            first.members += joining
            self.groups.update(dict.fromkeys(joining, first))


def _broadcasting_later(graph: Graph) -> set[Node]:
    """The Adds that broadcast in a batch of two. Samples that come one at a time may hide that."""
    specs = {value: value.spec for value in graph.inputs.values() if value.spec}
    singles = {v: s for v, s in specs.items() if v.name in graph.analysis.variables and s.shape[:1] == (1,)}
    if not singles:
        return set()
    specs |= {value: spec.like((2, *spec.shape[1:])) for value, spec in singles.items()}
    specs = dict(interpret(graph.nodes, specs, _infer_if_possible))
    return {node for node in graph.find("Add") if len({specs[v].shape for v in node.inputs if v in specs}) > 1}


def _infer_if_possible(node: Node, inputs: list[Spec]) -> list[Spec]:
    try:
        return infer(node, inputs)
    except (NetError, ValuesNeeded):
        return []
