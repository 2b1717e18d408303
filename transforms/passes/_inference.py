"""Cutting the inference net out of a training net. `pair.save` and `ExtractPredictorNet` use this too."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from netbrew.ops import BlobError
from netbrew.ops._schema import did_you_mean, named_nets
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Graph, TransformError, Value, graph_pass
from netbrew.transforms._graph import UNREAD, Arguments, Dataflow, names_of, parts_of, sites

_MODES = {"SpatialBN": 5, "Dropout": 1, "FakeQuantize": None}  # how many inputs each has at test time, if not all


@graph_pass(preserves=False)
def to_inference(graph: Graph, inputs: Iterable[Any] = (), outputs: Iterable[Any] = ()) -> None:
    """Keep only what computes the outputs from the inputs, with SpatialBN, Dropout and FakeQuantize in test mode.

    The outputs default to the external outputs and the blobs in `keep`. Whatever makes an input is left out.
    """
    training = {*graph.losses, *(part for gradient in graph.param_to_grad.values() for part in parts_of(gradient))}
    ends = names_of(outputs) or [name for name in graph.outputs if name not in training]
    if not ends:
        raise TransformError(
            f'net "{graph.net_def.name}" names no outputs',
            "Name them with the option outputs=[...], or with keep=[...].",
        )
    cut_down(graph, names_of(inputs), ends)
    _to_test_mode(graph)
    _declare_ends(graph, names_of(inputs), ends)
    if (init := graph.init_graph) and not graph.parameters:  # a model's init net may serve other models too
        cut_down(init, [], [name for name in graph.net_def.external_input if name in init and init[name].producer])


def cut_down(graph: Graph, inputs: Collection[str], outputs: Iterable[str]) -> None:
    """Remove all that the outputs don't need. Whatever makes an input goes too, but not what edits it in place."""
    forward = {value.name: value for node in graph if not node.op.is_gradient_op for value in node.writes}
    for parameter in list(graph.param_to_grad):
        graph.set_gradient(parameter, None)
    graph.release(*graph.kept)
    for name in outputs:
        if name not in forward:
            cause = f'no operator of net "{graph.net_def.name}" computes the output "{name}"'
            raise BlobError(cause, did_you_mean(name, forward))
        graph.keep(forward[name])
    for node in graph:
        read = {value.name for value in node.inputs}
        if any(value.name in inputs and value.name not in read for value in node.outputs):
            for value in node.outputs:
                graph.replace(value, graph.inputs.setdefault(value.name, Value(graph, value.name)))
    for node in reversed(graph):
        if not any(value.is_used for value in node.writes):
            graph.remove(node)


def has_modes(op_def: caffe2_pb2.OperatorDef) -> bool:
    """Whether `is_test` changes what it does. A weight's FakeQuantize has no range to freeze."""
    return op_def.type in _MODES and (op_def.type != "FakeQuantize" or len(op_def.input) > 1)


def _to_test_mode(graph: Graph) -> None:
    """Switch the operators that have modes over, and drop StopGradient, in nested nets too."""
    for level in graph.walk():
        _switch_over(level)


def _switch_over(graph: Dataflow) -> None:
    for node in (node for node in graph.find(*_MODES) if has_modes(node.op)):
        read = {value.name: value for value in node.inputs}
        for value in node.outputs[1:]:
            if value.is_kept and (value.name in read or graph.kept[value.name] == UNREAD):
                graph.release(value)
            if value.name in read:  # a running statistic
                graph.replace(value, read[value.name])
            elif value.is_used:
                raise BlobError(f'the outputs need "{value.name}", which {node.type} makes only in training')
        inputs = node.inputs[: _MODES[node.type]]
        graph.replace(node, graph.before(node).like(node, inputs, [""], is_test=True, num_batches=None))
    for node in graph.find("RecurrentNetwork"):
        steps = {name: sites.copy_of(net) for name, net in named_nets(node.op).items()}
        if dropouts := [op for net in steps.values() for op in net.op if op.type in ("Dropout", "DropoutGrad")]:
            for op in dropouts:
                Arguments(op).update(is_test=True)
            graph.replace(node, graph.before(node).like(node, node.inputs, [""] * len(node.outputs), **steps))
    for node in graph.find("StopGradient"):
        graph.replace(node, node.inputs)
    graph.prune(*graph)


def _declare_ends(graph: Graph, inputs: list[str], outputs: list[str]) -> None:
    """List the inputs first, as a Predictor expects, and then the weights in the order in which they are read."""
    read = dict.fromkeys(value.name for node in graph for value in node.reads if value.producer is None)
    for name in inputs:
        if name not in read:
            raise BlobError(f'the outputs don\'t depend on the input "{name}"', did_you_mean(name, read))
    declared = [name for name in graph.net_def.external_input if name in read]
    graph.net_def.external_input[:] = dict.fromkeys([*(inputs or declared), *read])
    graph.net_def.external_output[:] = outputs
