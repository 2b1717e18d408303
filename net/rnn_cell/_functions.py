"""The functions that build layers of one kind of cell and run them over a sequence."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from netbrew.net import core
from netbrew.net.model_helper import ModelHelper
from netbrew.net.rnn_cell._base import Blob, RNNCell
from netbrew.net.rnn_cell._gated import (
    BasicRNNCell,
    GatedCell,
    LayerNormLSTMCell,
    LayerNormMILSTMCell,
    LSTMCell,
    MILSTMCell,
)
from netbrew.net.rnn_cell._multi import LayerByLayer
from netbrew.net.rnn_cell._wrappers import UnrolledCell


def layers_of(cell_class: type[GatedCell]) -> Callable[..., tuple[Any, ...]]:
    """The function for a class of cell, such as LSTM for LSTMCell."""
    name = cell_class.__name__.removesuffix("Cell")

    def layers(
        model: ModelHelper,
        input_blob: Blob,
        seq_lengths: Blob | None,
        initial_states: Sequence[Blob] | None,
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
        """Run the cell over `input_blob`, which is (time, batch, dim_in), with a layer for each size in `dim_out`.

        For each state of the last layer, or of all layers, returns its values in all time steps and the last of them.
        `initial_states` lists each layer's states; with None they are trained parameters. `static_rnn_unroll_size` is
        the number of time steps to unroll, as UnrolledCell does. Further keywords go to the cells.
        """
        sizes = list(dim_out) if isinstance(dim_out, Iterable) else [dim_out]
        if not sizes:
            raise ValueError(f"{name} needs at least one layer in dim_out")
        options = {"name": scope if len(sizes) == 1 else None, "forward_only": forward_only, **cell_kwargs}
        cells = [
            cell_class(features, units, forget_bias, memory_optimization, drop_states, **options)
            for features, units in zip([dim_in, *sizes], sizes, strict=False)
        ]
        cell: RNNCell = cells[0] if len(cells) == 1 else LayerByLayer(cells, name=scope)
        more = [_parameter_names(cell, name)] if return_params else []
        if static_rnn_unroll_size is not None:
            cell = UnrolledCell(cell, static_rnn_unroll_size)
        _, histories = cell.apply_over_sequence(model, input_blob, seq_lengths, initial_states, outputs_with_grads)
        if return_last_layer_only:
            histories = histories[-2 * len(cells[-1].get_state_names()) :]
        return *histories, *more

    layers.__name__ = layers.__qualname__ = name
    return layers


def _parameter_names(cell: RNNCell, function: str) -> dict[str, dict[str, str]]:
    if not isinstance(cell, LSTMCell):
        raise NotImplementedError(f"{function} doesn't support return_params=True, which is for an LSTM of one layer")
    products = {"input": cell.get_input_params(), "recurrent": cell.get_recurrent_params()}
    return {side: {role: core.ScopedName(name) for role, name in own.items()} for side, own in products.items()}


BasicRNN = layers_of(BasicRNNCell)
LSTM = layers_of(LSTMCell)
MILSTM = layers_of(MILSTMCell)
LayerNormLSTM = layers_of(LayerNormLSTMCell)
LayerNormMILSTM = layers_of(LayerNormMILSTMCell)
