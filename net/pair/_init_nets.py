"""Moving the weights out of an init net, for a safetensors file, and back into it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.net.predictor import _fills
from netbrew.ops import BlobError
from netbrew.ops._library import weight_files
from netbrew.ops.kit import Array
from netbrew.proto import SAFETENSORS_METADATA, LazyTensor, argument_floats, fits_safetensors
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.proto.limits import check_size
from netbrew.transforms import Graph, Node, Roles, Value
from netbrew.transforms._analysis import fills_zeros, runs_alone
from netbrew.transforms._graph import NameAllocator, piecewise_fills

PENDING = "weights.safetensors?"  # stands for the file until its contents have given it a name


class Split(NamedTuple):
    """An init net that loads its weights from the file PENDING, and those weights."""

    init: NetDef
    tensors: dict[str, LazyTensor]

    def add(self, blob: str, tensor: LazyTensor, keys: NameAllocator) -> None:
        """Have the net load a blob. `keys` gives out the names in the file."""
        self.tensors[key := keys.fresh(blob)] = tensor
        self.init.op.append(weight_files.weight_load(blob, PENDING, key))

    def name_file(self, name: str) -> None:
        """Put the file's name in the place of PENDING."""
        for op_def in filter(weight_files.reads_safetensors, self.init.op):
            for argument in (each for each in op_def.arg if each.name == "db" and each.s == PENDING.encode()):
                argument.s = name.encode()


def split_workspace(name: str, saved: Iterable[str], inputs: Iterable[str], workspace: Workspace) -> Split:
    """What restores the `saved` blobs, and stands in for the `inputs`. Strings stay in the net."""
    split, keys = Split(NetDef(name=name), {}), NameAllocator([SAFETENSORS_METADATA])
    for blob in saved:
        held = workspace.blobs.get(blob)
        if held and held.type and fits_safetensors(held.type.dtype):
            split.add(blob, LazyTensor(held.type.shape, held.type.dtype, held.peek), keys)
        else:
            split.init.op.extend(_fills.init_net(name, [blob], [], workspace.fetch_blob).op)
    split.init.op.extend(_fills.init_net(name, [], inputs, workspace.fetch_blob).op)
    return split


def split_net(init: NetDef, predict: NetDef) -> Split:
    """The init net with a Load for each value that follows from stored data alone. No weight is copied or computed yet.

    Random and constant fills stay as they are, as do strings and the stand-ins for inputs.
    """
    graph, roles = Graph(init), Roles(predict, init)
    stored = _stored_values(graph)
    stored -= {graph[name] for name, role in roles.items() if role == "input" and _is_stand_in(graph, name)}
    lasting = {*roles, *init.external_output}
    needed = {
        value
        for name, value in graph.final.items()
        if name in lasting or (value.producer and value is value.producer.writes[0] and _is_unread_data(value))
    }
    loads, kept = dict[Node, list[Value]](), set[Node]()
    for node in reversed(graph):
        wanted = [value for value in node.writes if value in needed]
        if wanted and stored.issuperset(wanted) and all(each.spec and fits_safetensors(each.dtype) for each in wanted):
            loads[node] = wanted
        elif wanted or not (node.is_pure or node.type == "Free"):
            kept.add(node)
            needed.update(node.reads)

    split, keys = Split(_without_operators(init), {}), NameAllocator([SAFETENSORS_METADATA])
    for node in graph:
        if node in kept or (node.type == "Free" and needed.issuperset(node.inputs)):
            split.init.op.add().CopyFrom(node.op)
        for value in loads.get(node, ()):
            split.add(value.name, LazyTensor(value.shape, value.dtype, _reader(node, value)), keys)
    return split


def with_fills(init: NetDef) -> NetDef:
    """The init net with its weights as fills: a copy if it loads them from its pair's file, and else itself."""
    if not has_weights_file(init):
        return init
    net = _without_operators(init)
    for op_def in init.op:
        tensor = weight_files.loaded_weight(op_def)
        try:
            for fill in piecewise_fills(op_def.output[0], np.asarray(tensor.read())) if tensor else [op_def]:
                net.op.add().CopyFrom(fill)
        except BlobError as error:
            raise error.at(f'Cannot save "{op_def.output[0]}"') from None
    return net


def require_room(init: NetDef, name: str) -> None:
    """Refuse, before they are read, loaded weights that an init net can't hold."""
    tensors = filter(None, map(weight_files.loaded_weight, init.op))
    check_size(sum(_fills.least_bytes(tensor.shape, tensor.dtype) for tensor in tensors), name, _fills.WAY_ROUND)


def has_weights_file(init: NetDef) -> bool:
    """Whether the init net comes from a pair with a safetensors file, and still loads from that."""
    return any(map(weight_files.is_weight_load, init.op))


def _stored_values(graph: Graph) -> set[Value]:
    """The values that pure operators make of given or loaded data, and of nothing that may vary."""
    fixed, stored = set[Value](), set[Value]()
    for node in graph:
        if node.is_pure and runs_alone(node.op) and fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
            if _holds_data(node.op) or (not node.type.endswith("Fill") and not stored.isdisjoint(node.inputs)):
                stored.update(node.outputs)
    return stored


def _holds_data(op_def: OperatorDef) -> bool:
    return "Given" in op_def.type or weight_files.loaded_weight(op_def) is not None


def _is_stand_in(graph: Graph, name: str) -> bool:
    producer = graph[name].producer if name in graph else None
    return producer is not None and producer.type != "Load" and fills_zeros(producer.op)


def _is_unread_data(value: Value) -> bool:
    return not value.readers and value.producer is not None and value.producer.type != "Free"


def _reader(node: Node, value: Value) -> Callable[[], Array]:
    """A function that computes the value. A plain fill isn't run, which would hold its numbers twice."""
    floats = [argument for argument in node.op.arg if argument.name == "values" and argument.floats]
    if node.type == "GivenTensorFill" and floats and value.dtype == np.float32:
        return lambda: argument_floats(floats[0]).reshape(value.shape)
    return lambda: np.asarray(value.array())


def _without_operators(net: NetDef) -> NetDef:
    """A copy of the net's other fields."""
    return NetDef(**{field.name: value for field, value in net.ListFields() if field.name != "op"})
