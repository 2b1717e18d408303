"""Building a RecurrentNetwork, with its gradient's step net, from a function that adds one time step's operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from netbrew.net import core
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.values import Step, Value
from netbrew.net.recurrent import recurrent_net
from netbrew.proto import argument_value, caffe2_pb2
from netbrew.transforms._graph import free_inputs

Cell: TypeAlias = Callable[..., list[Value]]  # the next states, from a row of the sequence, the time and the states


def recur(op: Builder, cell: Cell, sequence: Value, initial: Sequence[Value]) -> list[tuple[Value, Value]]:
    """For each state, its values after all time steps and its last one. The cell must ask for no sizes."""
    row, time = Value("row", sequence.dtype), Value("time", np.dtype(np.int32))
    states, steps = [Value("state", each.dtype) for each in initial], list[Step]()
    with op.nested(steps):
        following = cell(row, time, *states)

    # The outer blobs have no names yet. Until `use_outer_names`, the operator knows its inputs by their order.
    names: defaultdict[Value, str] = defaultdict(lambda: f"step/blob{len(names)}")
    for step in steps:
        step.op_def.input[:], step.op_def.output[:] = ([names[x] for x in xs] for xs in (step.inputs, step.outputs))
    holder, operators = core.Net("onnx_recurrence"), [step.op_def for step in steps]
    recurrent_net(
        holder,
        core.Net(caffe2_pb2.NetDef(name="onnx_step", op=operators, external_input=free_inputs(operators))),
        inputs=[(names[row], core.BlobReference(names[sequence]))],
        initial_cell_inputs=[(names[x], core.BlobReference(f"step/first{at}")) for at, x in enumerate(states)],
        links={names[old]: names[new] for old, new in zip(states, following, strict=True)},
        timestep=names[time],
        scope="step",
    )
    (op_def,) = holder.Proto().op
    for argument in op_def.arg:
        if argument.HasField("n"):  # a net's name depends on those made before it
            argument.n.name = argument.name
    values = {name: value for value, name in names.items()} | {f"step/first{at}": x for at, x in enumerate(initial)}
    arguments = {argument.name: argument_value(argument) for argument in op_def.arg}
    *results, _ = op.RecurrentNetwork(*map(values.get, op_def.input), outputs=len(op_def.output), **arguments)
    return list(zip(results[::2], results[1::2], strict=True))


def use_outer_names(op_def: caffe2_pb2.OperatorDef) -> None:
    """Make the arguments of an operator from `recur` agree with the names that its inputs and outputs now have.

    Caffe2 goes by those names, and keeps the states in the outer workspace, where no two operators may share one.
    """
    arguments = {argument.name: argument for argument in op_def.arg}
    step, sequence = arguments["step_net"].n, arguments["link_external"].strings[-1].decode()
    linked = {arguments["timestep"].s.decode(), *map(bytes.decode, arguments["link_internal"].strings)}
    shared = [name for name in step.external_input if name not in linked]
    outer = {sequence: op_def.input[0], f"{sequence}_grad": f"{op_def.input[0]}_grad"}
    for name, given in zip(shared, op_def.input[-len(shared) :], strict=True):
        if given not in outer.values():  # equal constants are one blob outside, but two inputs
            outer[name] = given
    outer.update(zip(map(bytes.decode, arguments["alias_dst"].strings), op_def.output[:-1], strict=True))

    def renamed(name: str) -> str:
        return outer.get(name, f"{op_def.output[0]}/{name}")

    for argument in op_def.arg:
        argument.strings[:] = [renamed(name.decode()).encode() for name in argument.strings]
        if argument.HasField("s"):
            argument.s = renamed(argument.s.decode()).encode()
        if argument.HasField("n"):
            lists = [names for inner in argument.n.op for names in (inner.input, inner.output)]
            for names in (argument.n.external_input, *lists):
                names[:] = map(renamed, list(names))
