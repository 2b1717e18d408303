"""From the built graph to a ModelProto: nodes that no output needs are left out, and values get their names."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from netbrew.net.onnx._export.builder import IR_VERSION, OPSET
from netbrew.net.onnx._export.values import Graph, Node, Value
from netbrew.ops._schema import SymInt, text_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._graph import NameAllocator, mentioned_blobs


def output_names(net: NetDef, inputs: Iterable[str]) -> dict[str, str]:
    """What each input's blob is called as an output. ONNX can't give one name to both, as a net may."""
    names = dict.fromkeys(inputs, "")
    taken = {*names, *net.external_output, *mentioned_blobs(net)}
    for blob in sorted(names):
        name = blob
        while name in taken:
            name += "_output"
        taken.add(name)
        names[blob] = name
    return names


def to_model(graph: Graph, net: NetDef, outputs: Sequence[str]) -> onnx.ModelProto:
    model = onnx.ModelProto(
        ir_version=IR_VERSION,
        opset_import=[helper.make_opsetid("", OPSET)],
        producer_name="netbrew",
        producer_version=importlib.metadata.version("netbrew"),
    )
    _prune(graph, set())
    writer = _Writer(model.graph, graph.inputs)
    writer.reserve(graph.inputs, [value.blob for value in graph.inputs])
    renamed = output_names(net, (value.blob for value in graph.inputs))
    writer.reserve(graph.outputs, [renamed.get(blob, blob) for blob in outputs])
    writer.write(graph, model.graph, net.name or "predict")
    for declared, value in zip(model.graph.output, graph.outputs, strict=True):
        if value.shape is None:  # ONNX insists on a rank here
            declared.type.CopyFrom(value.type_proto([None] * value.likely_rank))
    return model


def _prune(graph: Graph, used: set[Value | None]) -> None:
    """Drop the nodes that no output needs, and give each output a node of its own in this graph, as ONNX requires."""
    made = {value for node in graph.nodes for value in node.outputs}
    for index, value in enumerate(graph.outputs):
        if value not in made:
            graph.outputs[index] = replace(value, array=None)
            graph.nodes.append(Node("Identity", [value], [graph.outputs[index]], {}))
        made.discard(value)
    used.update(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            kept.append(node)
            used.update(node.inputs)
            for attribute in node.attributes.values():
                if isinstance(attribute, Graph):
                    _prune(attribute, used)
    graph.nodes = kept[::-1]


class _Writer:
    def __init__(self, main: onnx.GraphProto, inputs: Iterable[Value]) -> None:
        self._main = main  # it holds all the constants
        self._names: dict[Value, str] = {}
        self._small: dict[tuple[object, ...], str] = {}  # rules make the same few constants again and again
        self._fresh = NameAllocator(first=1).fresh
        self._axes = {dim.number: text_of(dim) for value in inputs for dim in value.dims if isinstance(dim, SymInt)}

    def reserve(self, values: Iterable[Value], names: Iterable[str]) -> None:
        self._names.update(zip(values, map(self._fresh, names), strict=True))

    def write(self, graph: Graph, target: onnx.GraphProto, name: str) -> onnx.GraphProto:
        target.name = name
        target.input.extend(map(self._declared, graph.inputs))
        for node in graph.nodes:
            inputs = [self._name(value, "constant") if value else "" for value in node.inputs]
            attributes: dict[str, Any] = {
                key: self.write(each, onnx.GraphProto(), key) if isinstance(each, Graph) else each
                for key, each in node.attributes.items()
            }
            outputs = [self._name(value, node.type.lower()) for value in node.outputs]
            target.node.append(helper.make_node(node.type, inputs, outputs, outputs[0], **attributes))
        target.output.extend(map(self._declared, graph.outputs))
        return target

    def _declared(self, value: Value) -> onnx.ValueInfoProto:
        """The declaration of an input or output. Of the symbolic sizes, only the inputs' free axes have names."""
        shape = [self._axes.get(dim.number) if isinstance(dim, SymInt) else dim for dim in value.shape or ()]
        type = value.type_proto(None if value.shape is None else shape)
        return helper.make_value_info(self._name(value, "state"), type)

    def _name(self, value: Value, fallback: str) -> str:
        if value in self._names:
            return self._names[value]
        array = value.array
        key = (array.dtype, array.shape, array.tobytes()) if array is not None and array.size <= 8 else None
        if key in self._small and not value.blob:
            return self._small[key]
        name = self._names[value] = self._fresh(value.blob or fallback)
        if array is not None:
            self._main.initializer.add().CopyFrom(numpy_helper.from_array(array.view(value.storage), name))
        if key and not value.blob:
            self._small[key] = name
        return name
