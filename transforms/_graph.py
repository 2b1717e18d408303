"""A NetDef as data flow: each write of a blob name is a value of its own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from netbrew.proto import caffe2_pb2
from netbrew.transforms import sites


@dataclass(eq=False, slots=True)
class Value:
    """One version of a blob. `name` is the name that it would like; `Graph.write` settles conflicts."""

    name: str
    producer: Node | None = field(default=None, repr=False)  # None for an input of the net


@dataclass(eq=False, slots=True)
class Node:
    """An operator. The blob names in `op` are stale until the graph is written: `inputs` and `outputs` count."""

    op: caffe2_pb2.OperatorDef
    inputs: list[Value]
    outputs: list[Value]
    site: str | None = None


class Graph:
    """Edit `nodes` without a thought for overwritten names, and then `write` the result back."""

    def __init__(self, net_def: caffe2_pb2.NetDef) -> None:
        self.net_def = net_def
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.final: dict[str, Value] = {}  # what each name holds after a run
        self._taken = {*net_def.external_input, *net_def.external_output}
        self._suffixes: dict[str, int] = {}
        for index, op_def in enumerate(net_def.op):
            inputs = [self.value(name) for name in op_def.input]
            node = self.append(op_def, inputs, op_def.output, sites.site_of(net_def, index))
            self.final.update((value.name, value) for value in node.outputs)
        self._taken.update(self.final)
        self._written = list(self.nodes)

    def value(self, name: str) -> Value:
        """What the name holds after a run. One that no operator writes is an input."""
        if name not in self.final:
            self.inputs[name] = self.final[name] = Value(name)
            self._taken.add(name)
        return self.final[name]

    def append(
        self, op_def: caffe2_pb2.OperatorDef, inputs: Iterable[Value], outputs: Iterable[str], site: str | None = None
    ) -> Node:
        node = Node(op_def, list(inputs), [], site)
        node.outputs = [Value(name, node) for name in outputs]
        self.nodes.append(node)
        return node

    def fresh(self, name: str) -> str:
        """Reserve the name, or the name with a number if it is in use."""
        found = name
        while found in self._taken:
            self._suffixes[name] = self._suffixes.get(name, 1) + 1
            found = f"{name}_{self._suffixes[name]}"
        self._taken.add(found)
        return found

    def write(self) -> None:
        """Store the nodes in the NetDef. Operators that stay at its front remain the same message objects."""
        self._protect_live_values()
        for node in self.nodes:
            node.op.input[:] = [value.name for value in node.inputs]
            node.op.output[:] = [value.name for value in node.outputs]
            if node.site:
                sites.assign(self.net_def.name, node.op, node.site)
        pairs = enumerate(zip(self.nodes, self._written, strict=False))
        same = next((index for index, (new, old) in pairs if new is not old), min(len(self.nodes), len(self._written)))
        del self.net_def.op[same:]
        for node in self.nodes[same:]:
            self.net_def.op.append(node.op)
            node.op = self.net_def.op[-1]
        self._written = list(self.nodes)

    def _protect_live_values(self) -> None:
        """No write may destroy a value that is still needed: rename one of the two, or copy an input aside."""
        last_read = {value: index for index, node in enumerate(self.nodes) for value in node.inputs}
        last_read.update(dict.fromkeys(self.final.values(), len(self.nodes)))
        holders = dict(self.inputs)
        copies: dict[Value, Value] = {}
        nodes, self.nodes = self.nodes, []
        for index, node in enumerate(nodes):
            node.inputs = [copies.get(value, value) for value in node.inputs]
            for value in node.outputs:
                held = holders.get(value.name)
                if held is not None and last_read.get(held, -1) > index:
                    if self.final.get(value.name) is held:
                        value.name = self.fresh(value.name)
                    elif held.producer:
                        held.name = self.fresh(f"{held.name}_saved")
                    else:
                        copies[held] = self._copy_aside(held, node)
                holders[value.name] = value
            self.nodes.append(node)

    def _copy_aside(self, value: Value, writer: Node) -> Value:
        op_def = caffe2_pb2.OperatorDef(type="Copy")
        if writer.op.HasField("device_option"):
            op_def.device_option.CopyFrom(writer.op.device_option)
        return self.append(op_def, [value], [self.fresh(f"{value.name}_saved")], writer.site).outputs[0]
