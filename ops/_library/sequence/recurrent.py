"""RecurrentNetwork, which runs a step net once for each time step."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.sequence._wiring import Recurrence, Wiring
from netbrew.ops.kit import Array, Refused, Sample, Spec, Steps, Tensor, operator
from netbrew.proto import caffe2_pb2

HINTS = "enable_rnn_executor recompute_blobs_on_backward rnn_executor.num_threads rnn_executor.max_cuda_streams"

# h = tanh(w * h_prev + x), with step nets in the text form that old files have.
_SAMPLE: dict[str, Any] = {
    "outputs": 3,
    "step_net": """
        op { type: "Mul" input: ["h_prev", "in2"] output: "mixed" }
        op { type: "Sum" input: ["mixed", "x"] output: "mixed" }
        op { type: "Tanh" input: "mixed" output: "h" }""",
    "backward_step_net": """
        op { type: "TanhGradient" input: ["h", "dh"] output: "dx" }
        op { type: "MulGradient" input: ["dx", "h_prev", "in2"] output: ["dh_prev", "dw"] }""",
    "recurrent_states": ["hs"],
    "initial_recurrent_state_ids": [1],
    "link_internal": ["h_prev", "h", "x"],
    "link_external": ["hs", "hs", "in0"],
    "link_offset": [0, 1, 0],
    "backward_link_internal": ["dh_prev", "dh", "dx"],
    "backward_link_external": ["hs_grad", "hs_grad", "in0_grad"],
    "backward_link_offset": [0, 1, 0],
    "alias_src": ["hs", "hs"],
    "alias_offset": [1, -1],
    "param": [2],
    "param_grads": ["dw"],
}
_ASTRAY: dict[str, Any] = _SAMPLE | {"link_offset": [0, 2, 0]}


def _sample_in_numpy(X: Array, more: list[Array]) -> list[Array]:
    initial, w = more
    states = [np.broadcast_to(initial, (1, *X.shape[1:]))[0]]
    for x in X:
        states.append(np.tanh(w * states[-1] + x))
    return [np.array(states)[1:], np.array(states)[-1:], np.empty(0, np.uint8)]


@operator(
    outputs="*Ys",
    types={},
    ignores=HINTS,
    reference=_sample_in_numpy,
    samples=[
        Sample((4, 2, 19), (1, 2, 19), (19,), **_SAMPLE),
        Sample((3, 2, 2), (2,), (2,), **_SAMPLE),
        Sample((0, 2, 2), (2, 2), (2,), **_SAMPLE),
        Refused((3, 2, 2), (1, 3, 2), (2,), says="has a batch of 3", **_SAMPLE),
        Refused((3, 2, 2), (2,), (2,), says='link "h", with offset 2', **_ASTRAY),
        Refused((3, 2, 2), (2,), (3,), says="Mul (op 0 of its step_net)", **_SAMPLE),
    ],
)
def RecurrentNetwork(X: Spec, *more: Spec, wiring: Wiring, op: caffe2_pb2.OperatorDef) -> list[Spec]:
    """Run `step_net` for each time step of X, which is (time, batch, ...). `recurrent.recurrent_net` builds one.

    Each of the `recurrent_states` starts as the input that `initial_recurrent_state_ids` gives, and gains a row in each
    time step. In step t, the blob `link_internal` is row t + `link_offset` of the state or input `link_external`.
    The outputs are the states `alias_src` from row `alias_offset` on, and then the bytes that the gradient needs.
    An output that has a state's name is that whole state. Random operators in the step draw by the input `random_key`.
    """
    return Recurrence(wiring, [X, *more], op.input, op.output).outputs


@RecurrentNetwork.lowering
def _(
    steps: Steps, X: Tensor, more: list[Tensor], Ys: list[Tensor], wiring: Wiring, op: caffe2_pb2.OperatorDef
) -> None:
    net = Recurrence(wiring, [X, *more], op.input, op.output)
    states = net.start(steps, [X, *more], Ys[-1] if Ys[-1].wanted else None)
    for state in states.values():
        moves.fill(steps, state[state.shape[0] - net.length :], 0)

    # A result is written straight into its state, unless the step also reads those rows or writes them twice.
    read = [link for link, value in net.windows.items() if value in net.step.read]
    late = {}
    for link, value in net.results.items():
        if sum(link.overlaps(other) for other in (*read, *net.results)) > 1:
            late[link] = value
        else:
            value.home = link.home(states)
    with net.step.loop(steps, net.length) as tensor:
        for link, value in late.items():
            moves.copy(steps, tensor(value), tensor(net.windows[link]))

    for (name, first), Y in zip(net.aliases, Ys, strict=False):
        if Y.wanted:
            moves.copy(steps, states[name][first:], Y)
