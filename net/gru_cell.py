"""Gated recurrent units."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import _cells, core
from netbrew.net.model_helper import ModelHelper

__all__ = ["GRU"]


def GRU(
    model: ModelHelper,
    input_blob: _cells.Blob,
    seq_lengths: _cells.Blob | None,
    initial_states: Sequence[_cells.Blob] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
    *,
    linear_before_reset: bool = False,
    **cell_kwargs: Any,
) -> tuple[core.BlobReference, ...]:
    """Like `rnn_cell.LSTM`, with one state for each layer. Returns its values in all time steps, and the last of them.

    The reset gate scales the state before its product, or that product with `linear_before_reset`, as in PyTorch.
    A GRU has no forget gate, so `forget_bias` changes nothing.
    """
    _cells.refuse("GRU", return_params=return_params, static_rnn_unroll_size=static_rnn_unroll_size, **cell_kwargs)

    def advance(step: _cells.Step) -> list[core.BlobReference]:
        net, prefix, (state,) = step.model.net, step.prefix, step.states
        shares = net.Split(step.x, [f"{prefix}input_t_{gate}" for gate in ("reset", "update", "output")], axis=2)
        reset, update = step.fc(state, "reset_gate_t"), step.fc(state, "update_gate_t")
        net.Sum([reset, shares[0]], reset)
        net.Sum([update, shares[1]], update)
        kept = net.Sigmoid(reset, f"{prefix}reset_gate_t_sigmoid")
        if linear_before_reset:
            output = net.Mul([kept, step.fc(state, "output_gate_t")], f"{prefix}output_gate_t_mul")
        else:
            output = step.fc(net.Mul([kept, state], f"{prefix}modified_hidden_t_prev"), "output_gate_t")
        output = net.Sum([output, shares[2]], f"{prefix}output_gate_t_summed")
        gates, _ = net.Concat([reset, update, output], [f"{prefix}gates_t", f"{prefix}_gates_t_concat_dims"], axis=2)
        options = {"drop_states": drop_states, "sequence_lengths": seq_lengths is not None}
        return [net.GRUUnit([state, gates, *step.clock], f"{prefix}hidden_t", **options)]

    cell = _cells.Cell("GRU", ("hidden",), 3, advance)
    layers = _cells.stack(
        cell, model, input_blob, seq_lengths, initial_states, dim_in, dim_out, scope, outputs_with_grads, forward_only
    )
    return tuple(blob for layer in (layers[-1:] if return_last_layer_only else layers) for blob in layer)
