"""The one interpreter of a Graph. It runs on arrays with `evaluate`, and on their specs with `infer`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from netbrew import ops
from netbrew.ops._library import weight_files
from netbrew.ops._schema import Call
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._graph import Node, Value, nested_names, uses_workspace

T = TypeVar("T")

# Other impure operators that run in Python print, or work on files, queues, other processes or the workspace.
_HARMLESS = frozenset({"CreateMutex", "Free", "Python", "PythonGradient"})


def interpret(
    nodes: Sequence[Node], given: Mapping[Value, T], compute: Callable[[Node, list[T]], Sequence[T]]
) -> Iterator[tuple[Value, T]]:
    """Yield each value with its contents, once its last reader has run and so has checked it. It is then let go.

    An operator is passed over if an input has no contents, as when `compute` returned nothing for its producer.
    """
    live = dict(given)
    last_reader = {value: node for node in nodes for value in node.reads}
    for node in nodes:
        if all(value in live for value in node.inputs):
            live.update(zip(node.outputs, compute(node, [live[value] for value in node.inputs]), strict=False))
        for value in (*node.reads, *node.outputs):
            if last_reader.get(value, node) is node and value in live:
                yield value, live.pop(value)


def evaluate(node: Node, inputs: list[Any]) -> Sequence[Any]:
    """The operator's outputs for these arrays."""
    if tensor := weight_files.loaded_weight(node.op):
        return [np.asarray(tensor.read())]
    return ops.evaluate(node.current_op(), inputs)


def infer(node: Node, inputs: list[ops.Spec]) -> list[ops.Spec]:
    """The specs of the operator's outputs. It raises ValuesNeeded if they depend on the data."""
    return [ops.Spec(spec.shape, spec.dtype, spec.value) for spec in Call(node.current_op()).infer(inputs)]


def runs_alone(op_def: OperatorDef) -> bool:
    """Whether `evaluate` can run it, with no effect outside."""
    if not ops.is_operator(op_def.type) or any(nested_names(op_def)):
        return False
    if weight_files.is_weight_load(op_def):
        return True
    operator = ops.find_operator(op_def.type)
    return operator.host is None or op_def.type in _HARMLESS or (operator.pure and not uses_workspace(op_def.type))
