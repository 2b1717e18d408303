"""Long short-term memory."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import _cells
from netbrew.net.model_helper import ModelHelper

__all__ = ["LSTM"]


def LSTM(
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
    **cell_kwargs: Any,
) -> tuple[Any, ...]:
    """An LSTM over `input_blob`, which is (time, batch, dim_in), with a layer for each size in `dim_out`.

    Returns the hidden states of all time steps, the last of them, and the same two for the cell states.
    `initial_states` lists each layer's hidden and cell state; with None they are trained parameters. A sequence past
    its length keeps its states, or gets zeros with `drop_states`. `memory_optimization` is a hint, and is ignored.
    """
    _cells.refuse("LSTM", static_rnn_unroll_size=static_rnn_unroll_size, **cell_kwargs)
    if return_params and isinstance(dim_out, Sequence) and len(dim_out) > 1:
        raise NotImplementedError("LSTM doesn't support return_params=True with several layers")

    def advance(step: _cells.Step) -> Any:
        gates = step.fc(step.states[0], "gates_t", gates=4)
        step.model.Sum([gates, step.x], gates)
        return step.model.LSTMUnit(
            [*step.states, gates, *step.clock],
            [f"{step.prefix}hidden_state", f"{step.prefix}cell_state"],
            forget_bias=float(forget_bias),
            drop_states=drop_states,
            sequence_lengths=seq_lengths is not None,
        )

    cell = _cells.Cell("LSTM", ("hidden", "cell"), 4, advance)
    layers = _cells.stack(
        cell, model, input_blob, seq_lengths, initial_states, dim_in, dim_out, scope, outputs_with_grads, forward_only
    )
    outputs = tuple(blob for layer in (layers[-1:] if return_last_layer_only else layers) for blob in layer)
    if not return_params:
        return outputs
    stem = str(outputs[0]).removesuffix("hidden_state_all")
    products = {"input": f"{stem}i2h", "recurrent": f"{stem}gates_t"}
    return *outputs, {role: {"weights": f"{name}_w", "biases": f"{name}_b"} for role, name in products.items()}
