"""Changing the order of the axes in which a net's images are declared."""

from __future__ import annotations

from typing import Any

from netbrew import ops
from netbrew.ops._schema import Call
from netbrew.transforms import Graph, Node, Value, graph_pass
from netbrew.transforms._analysis import tidy_weights

# Each of these stands for its gradient operator too.
_STARTERS = {
    f"{base_type}{rank}" for base_type in ("Conv", "MaxPool", "AveragePool") for rank in ("", "1D", "2D", "3D")
}
_STARTERS |= {"ConvRelu", "ConvTranspose"}
_NAMES_WITH_ORDER = "ChannelShuffle GroupNorm InstanceNorm LRN LpPool PRelu PadImage ResizeNearest SpatialBN"
_NAMES_OF_ELEMENTWISE = """Abs Clip Copy Elu Exp Gelu HardSigmoid LeakyRelu Log Max Mean Min Mish Negative Relu ReluN
    Scale Selu Sigmoid Softplus Softsign Sqr Sqrt StopGradient Sum Swish Tanh ThresholdedRelu"""
_ORDERED, _ELEMENTWISE = set(_NAMES_WITH_ORDER.split()), set(_NAMES_OF_ELEMENTWISE.split())
_BROADCASTING = {"Add", "Div", "Mul", "Sub"}

_Plan = tuple[list[int], list[int], dict[str, Any]]  # the inputs and outputs to transpose, and the new arguments


@graph_pass
def to_nhwc(graph: Graph) -> int:
    """Make chains of convolutions and pools channels-last, with their weights. Inputs and outputs stay as they are."""
    return _Conversion(graph, "NCHW", "NHWC").run()


@graph_pass
def to_nchw(graph: Graph) -> int:
    """Make chains of convolutions and pools channels-first. It undoes `to_nhwc`."""
    return _Conversion(graph, "NHWC", "NCHW").run()


class _Conversion:
    """A change of layout. Each operator is put between two transposes, which cancel where two such operators meet."""

    def __init__(self, graph: Graph, old: str, new: str) -> None:
        self._graph = graph
        self._old, self._new = old, new
        self._there, self._back = f"{old}2{new}", f"{new}2{old}"
        self._twins: dict[Value, Value] = {}  # the same data in the new order

    def run(self) -> int:
        graph, count = self._graph, 0
        with tidy_weights(graph):
            for node in graph:
                if node.type == self._back:
                    self._twins[node.output] = node.inputs[0]
                elif node.type == self._there and node.inputs[0] in self._twins:
                    graph.replace(node, self._twins[node.inputs[0]])
                elif plan := self._plan(node):
                    self._convert(node, *plan)
                    count += 1
            graph.prune(*graph.find(self._back))
        return count

    def _plan(self, node: Node) -> _Plan | None:
        base_type = node.type if node.type == "StopGradient" else node.type.removesuffix("Gradient")
        inputs, outputs = list(range(len(node.inputs))), list(range(len(node.outputs)))
        twins = [self._twins[value] for value in node.inputs if value in self._twins]
        if not twins and base_type not in _STARTERS:
            return None
        if base_type in _STARTERS or base_type in _ORDERED or node.type == "AffineChannel":
            images, call = f"{ops.find_operator(node.type).images} X Y W dX dY dW", Call(node.op)
            slots = call.operator.inputs.select(images, len(inputs)), call.output_slots.select(images, len(outputs))
            return (*slots, {"order": self._new}) if node.args["order"] == self._old else None
        if base_type in _ELEMENTWISE or (base_type == "Dropout" and node.is_pure):
            return inputs, outputs, {}

        rank = twins[0].ndim if twins[0].spec else 4
        channels = (1, 1 - rank) if self._old == "NCHW" else (-1, rank - 1)
        new_axis = 1 if self._new == "NCHW" else -1
        if base_type in ("Concat", "Split") and not node.args["add_axis"]:
            axis = node.args["order"].index("C") if node.args["axis"] is None else node.args["axis"]
            slots = (inputs, [0]) if base_type == "Concat" else ([0], outputs)
            return (*slots, {"axis": new_axis, "order": None}) if axis in channels else None
        if base_type in _BROADCASTING and not node.args["axis_str"]:
            if all(value.ndim == rank if value.spec else value in self._twins for value in node.inputs):
                return inputs, outputs, {}
            is_vector = node.type == base_type and node.inputs[1].spec and node.inputs[1].ndim == 1
            if is_vector and node.inputs[0] in self._twins and node.args["broadcast"] and node.args["axis"] in channels:
                return [0], outputs, {"axis": new_axis}
        return None

    def _convert(self, node: Node, inputs: list[int], outputs: list[int], arguments: dict[str, Any]) -> None:
        op = self._graph.before(node)
        for value in (node.inputs[position] for position in inputs):
            if value not in self._twins:
                self._twins[value] = op.hoisted.add(self._there, value, outputs=self._name(value))
        sources = [self._twins[value] if at in inputs else value for at, value in enumerate(node.inputs)]
        names = [self._name(value) if at in outputs else "" for at, value in enumerate(node.outputs)]
        results = list(op.like(node, sources, names, **arguments))
        for position in outputs:
            twin, results[position] = results[position], op.add(self._back, results[position])
            self._twins[results[position]] = twin
        self._graph.replace(node, results)

    def _name(self, value: Value) -> str:
        """The name for the value in the new order. No name is left with data in another order than before."""
        stem, mark, _ = value.name.rpartition(f"_{self._old.lower()}")
        return stem if mark else f"{value.name}_{self._new.lower()}"
