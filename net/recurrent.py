"""Running a net once for each time step of a sequence."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from netbrew.net import core
from netbrew.ops import BlobError, GradientError
from netbrew.proto import caffe2_pb2
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import Arguments, free_inputs, sites
from netbrew.transforms.autodiff import add_gradients

__all__ = ["recurrent_net", "set_rnn_executor_config"]

_Blob: TypeAlias = str | core.BlobReference
_Link: TypeAlias = tuple[str, str, int]  # a blob of the step, the array that it is a row of, and how many rows ahead


def recurrent_net(
    net: core.Net,
    cell_net: core.Net,
    inputs: Sequence[tuple[_Blob, _Blob]],
    initial_cell_inputs: Sequence[tuple[_Blob, _Blob]],
    links: Mapping[Any, _Blob],
    timestep: _Blob | None = None,
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    recompute_blobs_on_backward: Sequence[_Blob] | None = None,
    forward_only: bool = False,
) -> tuple[core.BlobReference, ...]:
    """Add to `net` an operator that runs `cell_net` for each time step. Returns each state's values and its last one.

    `inputs` pairs a blob of the cell with the sequence that it steps through, and `initial_cell_inputs` pairs a state
    of the cell with its first value. `links` maps each state to the blob that holds its next value. The cell finds the
    step's number in `timestep`, and any other blob that it reads in `net`.

    Gradients flow from all outputs, whether or not they are in `outputs_with_grads`, and nothing is recomputed.
    """
    if not inputs:
        raise ValueError("recurrent_net needs at least one sequence in inputs")
    step = sites.copy_of(cell_net.Proto())
    prefix, clock = f"{scope or net}/", "timestep" if timestep is None else str(timestep)
    following = {str(state): str(blob) for state, blob in links.items()}
    written = {name for op in step.op for name in op.output}

    wiring: list[_Link] = []
    states: list[str] = []
    outputs: list[str] = []
    for state in (str(state) for state, _ in initial_cell_inputs):
        if following.get(state) not in written:
            raise BlobError(f'links must map the state "{state}" to a blob that net "{cell_net}" writes')
        states.append(f"{prefix}{state}_states")
        wiring += (state, states[-1], 0), (following[state], states[-1], 1)
        outputs += f"{following[state]}_all", f"{following[state]}_last"
    wiring += [(str(row), _outer(sequence), 0) for row, sequence in inputs]

    key = ""
    if not all(node.is_pure for node in Graph(step).nodes):
        # The randomness comes in as an input, so that the operator itself is still a function of its inputs.
        key = str(net.UniformIntFill([], f"{prefix}random_key", shape=[2], min=0, max=2**31 - 1))
        step.external_input.append(key)

    own = {clock, *(name for name, _, _ in wiring)}
    shared = [name for name in dict.fromkeys([*step.external_input, *free_inputs(step.op)]) if name not in own]
    sequences = list(dict.fromkeys(_outer(sequence) for _, sequence in inputs))
    reads = [*sequences, *(_outer(initial) for _, initial in initial_cell_inputs), *shared]
    arguments = {
        "alias_src": [state for state in states for _ in range(2)],
        "alias_dst": outputs,
        "alias_offset": [1, -1] * len(states),
        "recurrent_states": states,
        "initial_recurrent_state_ids": list(range(len(sequences), len(sequences) + len(states))),
        **_link_arguments("link", wiring),
    }
    if key:
        arguments["random_key"] = key
    if not forward_only:
        arguments |= _split_off_backward(step, wiring, {name: at for at, name in enumerate(reads) if name in shared})
        arguments["outputs_with_grads"] = list(outputs_with_grads)
    *results, _ = net.RecurrentNetwork(
        [core.BlobReference(name) for name in reads],
        [*map(core.BlobReference, outputs), f"{prefix}step_workspaces"],
        step_net=step,
        timestep=clock,
        **{name: value for name, value in arguments.items() if value != []},
    )
    return tuple(results)


def set_rnn_executor_config(
    rnn_op: caffe2_pb2.OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Record hints for Caffe2's executor in a RecurrentNetwork or its gradient. They change nothing here."""
    if rnn_op.type not in ("RecurrentNetwork", "RecurrentNetworkGradient"):
        raise ValueError(f"set_rnn_executor_config takes a RecurrentNetwork or its gradient, not a {rnn_op.type}")
    hints = {"rnn_executor.num_threads": num_threads, "rnn_executor.max_cuda_streams": max_cuda_streams}
    Arguments(rnn_op).update({name: value for name, value in hints.items() if value is not None})


def _split_off_backward(step: caffe2_pb2.NetDef, wiring: list[_Link], shared: Mapping[str, int]) -> dict[str, Any]:
    """The arguments for the gradient. The step stays a forward net, but values that it overwrote may get new names."""
    for op in step.op:
        op.ClearField("is_gradient_op")
    seeds = {name: f"{name}_grad" for name, _, offset in wiring if offset}
    found = add_gradients(step, seeds) | seeds
    for name in (*shared, *(name for name, _, _ in wiring)):
        if not isinstance(found.get(name, ""), str):
            cause = f'"{name}" has a sparse gradient in net "{step.name}", which can\'t be summed over time'
            raise GradientError(cause, "Gather from it before the recurrent net, or pass forward_only=True.")
    backward = caffe2_pb2.NetDef(name=f"{step.name}_backward", op=[op for op in step.op if op.is_gradient_op])
    # Caffe2 leaves a state's gradient uninitialised unless the backward step writes it.
    following = {array: name for name, array, offset in wiring if offset}
    for name, array, _ in wiring:
        if name not in found and array in following:
            found[name] = f"{name}_grad"
            zeros = backward.op.add(type="Scale", input=[seeds[following[array]]], output=[f"{name}_grad"])
            Arguments(zeros).update(scale=0.0)
    backward.external_input.extend(free_inputs(backward.op))
    for at in reversed(range(len(step.op))):
        if step.op[at].is_gradient_op:
            del step.op[at]
    linked = [(str(found[name]), f"{array}_grad", offset) for name, array, offset in wiring if name in found]
    return {
        "backward_step_net": backward,
        "param": [at for name, at in shared.items() if name in found],
        "param_grads": [found[name] for name in shared if name in found],
        **_link_arguments("backward_link", linked),
    }


def _link_arguments(stem: str, links: list[_Link]) -> dict[str, Any]:
    columns = enumerate(("internal", "external", "offset"))
    return {f"{stem}_{column}": [link[index] for link in links] for index, column in columns}


def _outer(blob: _Blob) -> str:
    return str(blob) if isinstance(blob, core.BlobReference) else core.ScopedName(blob)
