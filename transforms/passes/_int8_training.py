"""What `quantize` will make of a net that is yet to be trained, foreseen without folding or laying out anything."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from netbrew.ops import NetError, Spec
from netbrew.transforms import Builder, Graph, Node, UnknownShape, Value
from netbrew.transforms._analysis import PRODUCTS, features_axis, infer, is_rounded, layer_of, units_are_columns
from netbrew.transforms._quantize import INT8_OPERATORS, Category, Int8Operator, Plan, Step
from netbrew.transforms.passes._affine import SHIFTS
from netbrew.transforms.passes._int8_preparation import BYPASSED
from netbrew.transforms.passes._layers import is_fixed, refusal


class TrainingPlan(Plan):
    """The Plan of the saved and prepared net, on the operators as they are now.

    It sees through what `prepare` bypasses, and a layer's step includes what will be folded into it. Operators whose
    shapes are unknown count as fit. `chosen` has the names of the weights whose layers to convert, or is None for all.
    """

    def __init__(self, graph: Graph, chosen: Collection[str] | None) -> None:
        self._chosen = chosen
        self._roots: dict[Value, set[Value]] = {v: {v} for v in graph.inputs.values() if v.role != "input"}
        for node in graph:  # so that these are all that follows from weights alone
            if node.is_pure and all(value in self._roots for value in node.inputs):
                roots = {root for value in node.inputs for root in self._roots[value]}
                self._roots.update(dict.fromkeys(node.outputs, roots))
        super().__init__(graph, {})
        self.layers = [step for step in self.steps.values() if step.category is Category.LAYER]
        self._refuse_untreated(graph)

    def range_names(self) -> dict[Value, str]:
        """A name for each range, after the nearest weight, whose name is the same in a replica or a test model."""
        names, stem = dict[Value, str](), ""
        for step in self.steps.values():
            if step.category is Category.LAYER:
                stem = min((root.name for root in self._roots[step.node.inputs[1]]), default=stem).removesuffix("_w")
                names.setdefault(step.operands[0], f"{stem}_input_range")
            names[step.result] = (
                f"{stem}_{'output' if step.category is Category.LAYER else step.node.type.lower()}_range"
            )
        sources = [value for group in dict.fromkeys(self.groups.values()) for value in group.sources]
        return {value: names.get(value, f"{value.name}_range") for value in sources}

    def first_readers(self, source: Value) -> list[Node]:
        """The operators through which the steps read a tensor that none of them makes."""
        found = []
        for node in source.readers:
            readers = self._readers(node.output) if _is_bypassed(node) else [node]
            if any(source in self.steps[each].operands for each in readers if each in self.steps):
                found.append(node)
        return found

    def folding_factor(self, op: Builder, step: Step) -> Value | None:
        """Add the operators for what folding multiplies each channel's weights by. None if it treats all alike."""
        factors = []
        for node in (node for node in step.folded if node.type not in ("Add", "Sub", "Scale")):
            weights = [value for value in node.inputs if value in self._roots]
            factor = _vector(op, weights[0])
            if node.type == "SpatialBN":
                variance = op.Add(_vector(op, weights[3]), op.ConstantFill(shape=[], value=node.args["epsilon"]))
                factor = op.Mul(factor, op.Rsqrt(variance))
            factors.append(op.Reciprocal(factor) if node.type == "Div" else factor)
        return functools.reduce(op.Mul, factors) if factors else None

    def _refuse_untreated(self, graph: Graph) -> None:
        treated = {node for step in self.layers for node in (step.node, *step.folded)}
        covered = {root for node in treated for value in node.inputs for root in self._roots.get(value, ())}
        for node in (node for node in graph if node not in treated and self._roots.keys().isdisjoint(node.outputs)):
            for root in (root for value in node.inputs for root in self._roots.get(value, ())):
                if root.name in (self._chosen or ()) and root not in covered:
                    raise refusal("fake_quantize", node, self.reasons.get(node, "it is no layer with weights"))

    def _operator(self, node: Node) -> Int8Operator | None:
        return INT8_OPERATORS.get("FC" if node.type in PRODUCTS else node.type)

    def _obstacle(self, node: Node) -> str | None:
        if (operator := self._operator(node)) is None:
            return super()._obstacle(node)
        if operator.category is Category.LOOKUP:
            return "the rows of a table are only rounded after training"
        if operator.category is Category.LAYER and (obstacle := self._layer_obstacle(node)):
            return obstacle
        try:
            return operator.obstacle(node)
        except UnknownShape:
            return None

    def _layer_obstacle(self, node: Node) -> str | None:
        x, w, *_ = node.inputs
        if x in self._roots or not all(value in self._roots for value in node.inputs[1:]):
            return "it isn't a product of data and weights"
        if self._chosen is not None and not any(root.name in self._chosen for root in self._roots[w]):
            return "its weight isn't named"
        if self._chosen is None and all(map(is_fixed, self._roots[w])) and self._roots[w]:
            return "its weight is a constant of the model"
        if w.spec is None or w.dtype != np.float32 or not w.spec.size:
            return f"{w} isn't known to be float32 and to have elements"
        if node.type in PRODUCTS:
            return None if layer_of(node) else f"{w} isn't a matrix with a row or a column for each unit"
        return None if w.ndim == 4 else "the Int8 operator is for images with two spatial axes"

    def _source(self, value: Value) -> Value:
        while (node := value.producer) and _is_bypassed(node) and value is node.output:
            value = node.inputs[0]
        return value

    def _readers(self, value: Value) -> list[Node]:
        groups = (self._readers(node.output) if _is_bypassed(node) else [node] for node in value.readers)
        return [node for group in groups for node in group]

    def _folded(self, layer: Node) -> list[Node]:
        folded, y = list[Node](), layer.output
        while not y.is_kept and len(readers := self._readers(y)) == 1 and self._is_foldable(layer, readers[0], y):
            folded += readers
            y = readers[0].output
        return folded

    def _is_foldable(self, layer: Node, node: Node, y: Value) -> bool:
        """Whether `fold_batch_norm` will take it: it is linear in y, and treats all of a channel alike."""
        others = [value for value in node.inputs if self._source(value) is not y]
        if node.type not in SHIFTS or len(others) != len(node.inputs) - 1 or is_rounded(node.output):
            return False
        specs = {value: value.spec for value in others if value in self._roots and value.spec}
        if specs.keys() != set(others) or (node.inputs[0] in others and node.type not in ("Add", "Sub", "Mul")):
            return False
        pixel = _pixel(layer, max((spec.ndim for spec in specs.values()), default=0))
        try:
            return infer(node, [specs.get(value) or pixel for value in node.inputs])[0].shape == pixel.shape
        except NetError:
            return False


def _vector(op: Builder, weight: Value) -> Value:
    flat: Value = op.FlattenToVec(_computed_again(op, weight))
    return flat


def _computed_again(op: Builder, value: Value) -> Value:
    """What follows from weights alone, at the builder's place, which may be before the net has it."""
    if (node := value.producer) is None:
        return value
    return op.like(node, [_computed_again(op, each) for each in node.inputs])[node.outputs.index(value)]


def _is_bypassed(node: Node) -> bool:
    return node.type in BYPASSED and not node.output.is_kept


def units_axis(layer: Node) -> int:
    """The axis of a layer's weight along which its output channels lie."""
    if layer.type == "ConvTranspose":
        return 1 if layer.args["order"] == "NCHW" else 3
    return 1 if layer.type in PRODUCTS and units_are_columns(layer, layer.inputs[1]) else 0


def _pixel(layer: Node, least_rank: int) -> Spec:
    """An output of the layer that has one element in each channel."""
    x, w, *_ = layer.inputs
    units = w.shape[units_axis(layer)]
    if layer.type not in PRODUCTS:
        return Spec((1, units, 1, 1) if layer.args["order"] == "NCHW" else (1, 1, 1, units), np.float32)
    axis = features_axis(layer)
    leading = axis if axis >= 0 else (x.ndim if x.spec else max(least_rank, 1 - axis)) + axis
    return Spec((*[1] * leading, units), np.float32)
