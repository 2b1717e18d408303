"""Deciding, before any sample is seen, which operators to convert and which tensors share a scale."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from netbrew.ops import NetError, Spec
from netbrew.ops.kit import ValuesNeeded
from netbrew.transforms._analysis import Graph, infer, interpret
from netbrew.transforms._graph import Node, UnknownShape, Value
from netbrew.transforms._quantize.operators import INT8_OPERATORS, LAYOUT_CHANGES, Category, Int8Operator, limits_of


@dataclass
class Step:
    """An operator to convert, with the Relu or Clip after it that its output's range will stand for."""

    node: Node
    category: Category
    operands: tuple[Value, ...]  # the tensors that it takes quantized, other than weights
    folded: list[Node] = field(default_factory=list)  # in a net that is still trained, what will be part of the layer
    activation: Node | None = None

    @property
    def result(self) -> Value:
        return (self.activation or [self.node, *self.folded][-1]).output


@dataclass(eq=False)
class Group:
    """Tensors that must have one scale and zero point. The others hold what its `sources` held, moved about."""

    sources: list[Value]
    limits: tuple[float, float] | None = None  # of a Clip that only the range enforces
    members: list[Value] = field(default_factory=list)


class Plan:
    """The operators to convert, and the groups of tensors that share a scale."""

    def __init__(self, graph: Graph, left: Mapping[Node, str], rounded: Collection[Value] = ()) -> None:
        """`left` has the operators that are to stay in float, each with the reason.

        The net was trained to have the `rounded` tensors quantized, so they are inside a region wherever they can be.
        """
        self.steps: dict[Node, Step] = {}
        self.reasons: dict[Node, str] = {}
        """Why each of the other operators stays in float."""
        self.groups: dict[Value, Group] = {}
        self._left, self._rounded = left, rounded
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
            return self._left[node]
        if node in self._broadcasting:
            return "it broadcasts in a batch of two, and Int8Add doesn't"
        if node.type in ("Sigmoid", "Softmax"):
            return "256 levels are too few for probabilities"
        if (operator := self._operator(node)) is None:
            return "no Int8 operator before it can take it in" if limits_of(node) else "it has no Int8 form"
        try:
            return operator.unpreparedness(node) or operator.obstacle(node)
        except UnknownShape as error:
            return error.cause

    # A plan for a net that isn't prepared yet overrides these four, and `_obstacle`.

    def _operator(self, node: Node) -> Int8Operator | None:
        return INT8_OPERATORS.get(node.type)

    def _source(self, value: Value) -> Value:
        return value

    def _readers(self, value: Value) -> list[Node]:
        return value.readers

    def _folded(self, layer: Node) -> list[Node]:
        return []

    def _step(self, node: Node, operator: Int8Operator) -> Step:
        step = Step(node, operator.category, tuple(map(self._source, operator.operands(node))))
        if step.category is Category.LAYER:
            step.folded = self._folded(node)
        if step.category in (Category.LAYER, Category.ARITHMETIC):
            step.activation = self._activation(step.result)
        return step

    def _grow(self, graph: Graph) -> None:
        """Choose the steps. Regions start at layers, and spread over operators whose inputs are quantized anyway."""
        possible: list[Step] = []
        for node in (node for node in graph if node.type not in LAYOUT_CHANGES):
            if obstacle := self._obstacle(node):
                self.reasons[node] = obstacle
            elif operator := self._operator(node):
                possible.append(self._step(node, operator))
        wanted = {step.operands[0] for step in possible if step.category is Category.LAYER}
        made, fused = set(self._rounded), set[Node]()
        for step in (step for step in possible if step.node not in fused):
            is_inside = not made.isdisjoint(step.operands) and all(x in made or x in wanted for x in step.operands)
            if step.category in (Category.ARITHMETIC, Category.MOVER) and not is_inside:
                self.reasons[step.node] = "its input is float"
                continue
            self.steps[step.node] = step
            fused.update(step.folded, filter(None, [step.activation]))
            if step.category is not Category.LOOKUP:
                made.add(step.result)
        for node in fused:
            self.reasons.pop(node, None)

    def _activation(self, value: Value) -> Node | None:
        readers = self._readers(value)
        is_alone = len(readers) == 1 and not value.is_kept
        return readers[0] if is_alone and limits_of(readers[0]) and readers[0] not in self._left else None

    def trim(self) -> None:
        """End each region at its last layer, since to go on would only round once more."""
        for step in reversed(list(self.steps.values())):
            readers = filter(None, map(self.steps.get, self._readers(step.result)))
            is_wanted = step.result in self._rounded or any(step.result in reader.operands for reader in readers)
            if step.category in (Category.ARITHMETIC, Category.MOVER) and not is_wanted:
                self.drop(step, "only float operators follow it")

    def _group(self, step: Step) -> None:
        groups = [self.groups.setdefault(value, Group([value], members=[value])) for value in step.operands]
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
