"""The weights' values while a transform runs, which may have been trained since the init net made them."""

from __future__ import annotations

import copy
import sys
import zlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from netbrew.ops.kit import Array
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._analysis.interpreter import evaluate, interpret, runs_alone
from netbrew.transforms._graph import Node, NoInitialValue, Value, split_replica

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph


class Workspace(Protocol):
    """The part of the runtime's workspace that transforms use."""

    def has_run(self, net: object) -> bool: ...
    def has_blob(self, name: object) -> bool: ...
    def fetch_blob(self, name: object) -> Any: ...
    def run(self, net: object) -> None: ...


def _current_workspace() -> Workspace | None:
    # The runtime lies above this folder, and if nobody has imported it, there is no workspace.
    runtime = sys.modules.get("netbrew.net._runtime.workspace")
    return runtime.Workspace.current if runtime else None


def start(init_net: NetDef, names: Collection[str]) -> None:
    """Run the operators that make these blobs, if the init net has run. To run it all again would undo the training."""
    if (workspace := _current_workspace()) and workspace.has_run(init_net):
        operators = [op_def for op_def in init_net.op if any(name in names for name in op_def.output)]
        workspace.run(NetDef(name=init_net.name, op=operators, device_option=init_net.device_option))


class LiveWeights:
    """Finds the present values of a graph's weights."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._drawn: dict[str, Array] = {}  # by the name within a replica, since all replicas start alike

    def array(self, value: Value) -> Array:
        graph, name, workspace = self._graph, value.name, _current_workspace()
        made = graph.analysis.initial(name)
        is_old = name not in graph.new_weights and name not in graph.new_weights.restarted
        if is_old and workspace and workspace.has_blob(name) and (made is None or workspace.has_run(graph.init_net)):
            return np.asarray(workspace.fetch_blob(name))
        if made is None:
            raise NoInitialValue(f"{value} has no value yet", "Feed or load it before this transform.")
        if (array := made.array()) is None:
            stem = split_replica(name)[1]
            array = self._drawn[stem] if stem in self._drawn else self._drawn.setdefault(stem, self._draw(made))
            graph.initialize(value, array)  # or the init net would draw other values
        return array

    def _draw(self, made: Value) -> Array:
        nodes = made.graph.upstream(made)
        if not all(runs_alone(node.op) and all(value.producer for value in node.inputs) for node in nodes):
            raise NoInitialValue(f"{made} comes from outside the init net", "Run the init net before this transform.")
        return next(np.asarray(array) for value, array in interpret(nodes, {}, _seeded) if value is made)


def _seeded(node: Node, inputs: list[Any]) -> Any:
    """Evaluate an operator. If its net has a seed, it gets one of its own from that."""
    option = node.graph.net_def.device_option
    if option.HasField("random_seed") and not node.op.device_option.HasField("random_seed"):
        node = copy.copy(node)
        node.op = copy.deepcopy(node.op)
        node.op.device_option.random_seed = zlib.crc32(node.output.name.encode(), option.random_seed)
    return evaluate(node, inputs)
