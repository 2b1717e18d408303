"""Writing a graph back to its NetDef, with blob names under which no write destroys a value that is still needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import sites
from netbrew.transforms._graph.values import Node, Value

if TYPE_CHECKING:
    from netbrew.transforms._graph.dataflow import Dataflow


class Naming:
    """Settles the values' blob names: where two want one name at once, it renames one, or else copies one aside."""

    def __init__(self, graph: Dataflow) -> None:
        self._graph = graph
        self._nodes = graph.nodes
        self._holders = dict(graph.inputs)
        self._last_reader = {value: node for node in self._nodes for value in node.reads}
        # Nested nets know their blobs by name.
        self._known_by_name = {
            value
            for node in self._nodes
            if node.captures or node.effects
            for name, value in (*node.captures.items(), *node.effects.items())
            if value.name == name
        }

    def settle(self) -> None:
        graph = self._graph
        for node in self._nodes:
            for name in node.captures:
                if node.captures[name].name != name:
                    restored = self._restore(node.captures[name], name, node)
                    node.rewire(node.inputs, {**node.captures, name: restored})
            for value in node.writes:
                self._write(value, node)
        for name, value in list(graph.final.items()):
            if value.name != name:
                graph.final[name] = self._restore(value, name, graph._end)

    def _write(self, value: Value, node: Node) -> None:
        graph, name = self._graph, value.name
        held = self._holders.get(name)
        if held is not None:
            is_final = graph.final.get(name) is held
            if is_final and value not in self._known_by_name:
                value.name = graph.fresh(name)
            elif is_final or self._last_reader.get(held, node).position > node.position:
                self._save(held, node)
        self._holders[value.name] = value

    def _save(self, held: Value, writer: Node) -> None:
        graph, name = self._graph, held.name
        if held.producer and held not in self._known_by_name:
            held.name = graph.fresh(f"{name}_saved")
            return
        copy = self._copy(held, graph.fresh(f"{name}_saved"), writer)
        for reader in held.readers:
            if reader.position > writer.position:
                reader._substitute(held, copy)
        if graph.final.get(name) is held:
            graph.final[name] = copy

    def _restore(self, value: Value, name: str, reader: Node) -> Value:
        copy = self._copy(value, name, reader)
        self._known_by_name.add(copy)
        self._last_reader[copy] = reader
        self._write(copy, reader.previous)
        return copy

    def _copy(self, value: Value, name: str, successor: Node) -> Value:
        op_def = caffe2_pb2.OperatorDef(type="Copy")
        if successor.op.HasField("device_option"):
            op_def.device_option.CopyFrom(successor.op.device_option)
        node = self._graph.link(op_def, [value], [name], successor)
        node.site = successor.site
        return node.output


def store(nodes: list[Node], net_def: caffe2_pb2.NetDef) -> None:
    """Make the nodes the net's operators. Those that were there stay the same message objects, and aren't copied."""
    is_in_order = True
    moved: list[tuple[caffe2_pb2.OperatorDef, str]] = []
    for index, node in enumerate(nodes):
        op_def = node.op
        inputs, outputs = [value.name for value in node.inputs], [value.name for value in node.outputs]
        if node.index is None or op_def.input[:] != inputs or op_def.output[:] != outputs:
            # The site is found by the old names. A new fill gets none, which would hold a loaded init net in memory.
            if (inputs or node.index is not None) and (site := node.site):
                moved.append((op_def, site))
            op_def.input[:], op_def.output[:] = inputs, outputs
        if node.index is None:
            node.index = len(net_def.op)
            net_def.op.append(op_def)
            node.op = net_def.op[-1]
        is_in_order &= node.index == index
        node.index = index
    for op_def, site in moved:
        sites.assign(net_def, op_def, site)
    if not is_in_order:
        places = {id(node.op): index for index, node in enumerate(nodes)}
        net_def.op.sort(key=lambda op_def: places.get(id(op_def), len(nodes)))
    del net_def.op[len(nodes) :]


def declare(
    net_def: caffe2_pb2.NetDef, read_before: set[str], read_now: list[str], lost: set[str], drop_unread: bool = True
) -> None:
    """Bring external_input and external_output up to date with the blobs that are read and no longer written."""
    declared = list(net_def.external_input)
    gone = read_before.difference(read_now, net_def.external_output) if drop_unread else set()
    known = read_before.union(declared)
    # Caffe2 takes a net that declares no inputs, but not one that declares only some.
    new = [name for name in read_now if name not in known] if declared or not read_before else []
    if new or not gone.isdisjoint(declared):
        net_def.external_input[:] = [name for name in declared if name not in gone] + new
    if dropped := lost.intersection(net_def.external_output).difference(net_def.external_input):
        net_def.external_output[:] = [name for name in net_def.external_output if name not in dropped]
