"""The ranges that a net has learnt under `fake_quantize`, which take the place of calibration."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from netbrew.ops import Spec
from netbrew.ops._library import span, type_of_range
from netbrew.ops.kit import DType
from netbrew.proto import caffe2_pb2
from netbrew.transforms._analysis import Graph, tidy_weights
from netbrew.transforms._graph import Node, Value
from netbrew.transforms._quantize.operators import INT8_OPERATORS, LAYOUT_CHANGES, Category, limits_of, operands
from netbrew.transforms._quantize.planning import Group
from netbrew.transforms._quantize.ranges import Range
from netbrew.transforms._quantize.running import BatchRunner

_EXAMPLE = "netbrew.example."  # and an input's name: an argument of the net, with a shape and an element type
_DTYPES = {np.dtype(code).name.encode(): np.dtype(code) for code in "?bBhHiIqQefd"}


class TrainedRanges:
    """Takes the FakeQuantize operators out of a net, and keeps what they knew.

    Make it before the net is prepared, and call `collect` afterwards. In between, a Clip stands for each activation's
    FakeQuantize: other passes know how to move one, and fold nothing across it.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._clips: dict[str, Range] = {}  # by the operators' names
        self._ranges: dict[Value, Range] = {}
        self.per_channel = {node.op.name for node in graph if node.inputs[1:] and _is_per_channel(node.inputs[1])}
        """The names of the layers that were trained with a weight scale for each channel."""
        self.rounded: set[Value] = set()
        """The tensors of the prepared net that a FakeQuantize read."""
        runner = BatchRunner(graph)
        with tidy_weights(graph):
            for node in (node for node in graph.find("FakeQuantize") if node.inputs[1:]):
                x, (low, high) = node.inputs[0], span(*map(runner.weight, node.inputs[1:]))
                if type_of_range(low, high) is not None:
                    op = graph.before(node)
                    x = op.Clip(x, min=low, max=high)
                    op.added[0].op.name = name = f"trained range {len(self._clips)}"
                    self._clips[name] = low, high
                graph.replace(node, x)

    def collect(self) -> None:
        """Remove the Clips, and give each one's range to all the tensors that hold the same numbers."""
        graph, ranges = self._graph, self._ranges
        for node in graph.find("Clip"):
            if node.op.name in self._clips:
                ranges.setdefault(node.inputs[0], self._clips[node.op.name])
                graph.replace(node, node.inputs)
        self.rounded.update(ranges)
        for node in graph:
            if sources := _moved(node):
                first, *others = {ranges.get(value) for value in sources}
                if first and not others:
                    ranges.setdefault(node.output, first)
        for node in reversed(graph):  # to round before these is to round after them
            if node.type in ("Flatten", "Reshape", *LAYOUT_CHANGES) or limits_of(node):
                x = node.inputs[0]
                if node.output in ranges and x.readers == [node] and not x.is_kept:
                    ranges.setdefault(x, ranges[node.output])

    def obstacles(self, has_samples: bool) -> dict[Node, str]:
        """The operators other than layers that stay in float for the sake of the ranges, each with the reason."""
        found = {}
        for node in self._graph.find(*INT8_OPERATORS):
            category = INT8_OPERATORS[node.type].category
            if (
                category is Category.MOVER
                and len({*map(self._ranges.get, (*operands(node), node.output))} - {None}) > 1
            ):
                found[node] = "it was trained with other ranges before it and after it"
            elif has_samples or category is Category.LAYER:
                continue
            elif category is Category.LOOKUP or node.output not in self._ranges:
                found[node] = "it was trained in float, and there are no samples"
        return found

    def type_of(self, group: Group) -> DType | None:
        """The group's quantized type, if all its sources were trained with one range."""
        first, *others = {self._ranges.get(value) for value in group.sources}
        return type_of_range(*first) if first and not others else None


def _moved(node: Node) -> tuple[Value, ...]:
    """The inputs whose numbers the operator hands on as they are."""
    if node.type in INT8_OPERATORS and INT8_OPERATORS[node.type].category is Category.MOVER:
        return operands(node)
    return node.inputs if node.type in LAYOUT_CHANGES else ()


def _is_per_channel(weight: Value) -> bool:
    while (node := weight.producer) and node.type == "Transpose":
        weight = node.inputs[0]
    return node is not None and node.type == "FakeQuantize" and bool(node.args["per_channel"])


def record_examples(net: caffe2_pb2.NetDef, inputs: Mapping[str, Spec]) -> None:
    """Note these shapes of its inputs in a fake-quantized net. With no samples, nothing else tells `quantize` any."""
    if any(op_def.type == "FakeQuantize" for op_def in net.op):
        for name, spec in inputs.items():
            net.arg.add(name=f"{_EXAMPLE}{name}", ints=spec.shape, s=spec.dtype.name.encode())


def take_examples(net: caffe2_pb2.NetDef) -> dict[str, Spec]:
    """What `record_examples` noted, which then leaves the net."""
    specs = {}
    for index in reversed(range(len(net.arg))):
        if str((argument := net.arg[index]).name).startswith(_EXAMPLE):
            if argument.s in _DTYPES and min(argument.ints, default=1) > 0:
                specs[argument.name.removeprefix(_EXAMPLE)] = Spec(tuple(argument.ints), _DTYPES[argument.s])
            del net.arg[index]
    return specs
