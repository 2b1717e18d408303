"""Gated recurrent units."""

from typing import Any

from netbrew.net import brew, core
from netbrew.net.model_helper import ModelHelper
from netbrew.net.rnn_cell._base import ExtraInputs, States
from netbrew.net.rnn_cell._functions import layers_of
from netbrew.net.rnn_cell._gated import GatedCell

__all__ = ["GRU", "GRUCell"]


class GRUCell(GatedCell):
    """A gated recurrent unit, which has one state.

    The reset gate scales the state before its product, or that product with `linear_before_reset`, as in PyTorch.
    It has no forget gate, so `forget_bias` changes nothing, and it reads no `extra_inputs`.
    """

    _gates = 3

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, forget_bias, memory_optimization, drop_states, **kwargs)
        self.linear_before_reset = linear_before_reset

    def apply_override(
        self,
        model: ModelHelper,
        input_t: core.BlobReference,
        seq_lengths: core.BlobReference | None,
        states: States,
        timestep: core.BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        net, (state,) = model.net, states

        def product(x: core.BlobReference, gate: str) -> Any:
            return brew.fc(model, x, f"{gate}_gate_t", self.hidden_size, self.hidden_size, axis=2)

        shares = net.Split(input_t, [f"input_t_{gate}" for gate in ("reset", "update", "output")], axis=2)
        reset, update = product(state, "reset"), product(state, "update")
        net.Sum([reset, shares[0]], reset)
        net.Sum([update, shares[1]], update)
        kept = net.Sigmoid(reset, "reset_gate_t_sigmoid")
        if self.linear_before_reset:
            output = net.Mul([kept, product(state, "output")], "output_gate_t_mul")
        else:
            output = product(net.Mul([kept, state], "modified_hidden_t_prev"), "output")
        output = net.Sum([output, shares[2]], "output_gate_t_summed")
        gates = brew.concat(model, [reset, update, output], "gates_t", axis=2)
        clock, options = self._timing(seq_lengths, timestep)
        return [net.GRUUnit([state, gates, *clock], "hidden_t", **options)]


GRU = layers_of(GRUCell)
