"""The cells whose gates are a product of the input and a product of the hidden state: the plain one and the LSTMs."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import brew, core
from netbrew.net.brew._parameters import constant, parameter
from netbrew.net.model_helper import ModelHelper
from netbrew.net.rnn_cell._base import (
    Blob,
    ExtraInputs,
    HiddenStateInitializer,
    LSTMInitializer,
    RNNCell,
    StateInitializer,
    States,
)

_ACTIVATIONS = {"tanh": "Tanh", "relu": "Relu"}


class GatedCell(RNNCell):
    """A cell with `_gates` values for each unit. Its input projection, "i2h", is one product over all time steps."""

    _gates = 1
    _default_initializer = HiddenStateInitializer

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: StateInitializer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(initializer=initializer or self._default_initializer(hidden_size), **kwargs)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.gates_size = self._gates * hidden_size
        self.forget_bias = float(forget_bias)
        self.memory_optimization = memory_optimization
        self.drop_states = drop_states

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Any:
        return brew.fc(model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2)

    def get_state_names_override(self) -> Sequence[str]:
        return [f"{state}_t" for state in self._default_initializer.states]

    def get_output_dim(self) -> int:
        return self.hidden_size

    def _timing(self, lengths: Blob | None, timestep: Blob) -> tuple[list[Blob], dict[str, Any]]:
        """The last inputs of an LSTMUnit or a GRUUnit, and its arguments for the sequences that have ended."""
        clock = [timestep] if lengths is None else [lengths, timestep]
        return clock, {"drop_states": self.drop_states, "sequence_lengths": lengths is not None}


class BasicRNNCell(GatedCell):
    """Elman's cell: the `activation`, "tanh" or "relu", of the sum of the two products. It reads no `extra_inputs`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: StateInitializer | None = None,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, forget_bias, memory_optimization, drop_states, initializer, **kwargs)
        if activation not in _ACTIVATIONS:
            raise ValueError(f'BasicRNNCell takes "tanh" or "relu" as its activation, not {activation!r}')
        self.activation = activation

    def apply_override(
        self,
        model: ModelHelper,
        input_t: core.BlobReference,
        seq_lengths: core.BlobReference | None,
        states: States,
        timestep: core.BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        net, (previous,) = model.net, states
        gates = brew.fc(model, previous, "gates_t", self.hidden_size, self.hidden_size, axis=2)
        net.Sum([gates, input_t], gates)
        activate = getattr(net, _ACTIVATIONS[self.activation])
        if seq_lengths is None:
            return [activate(gates, "hidden_t")]

        # Conditional picks rows, so the batch must be the first axis.
        new = net.Squeeze(activate(gates, "activated"), "if_running", dims=[0])
        old = net.Squeeze(previous, "if_ended", dims=[0])
        if self.drop_states:
            old = net.Scale(old, "dropped", scale=0.0)
        lengths = net.Cast(seq_lengths, "lengths_int32", to=core.DataType.INT32)
        running = net.GT([lengths, timestep], "running", broadcast=1)
        chosen = net.Conditional([running, new, old], "chosen")
        return [net.ExpandDims(chosen, "hidden_valid" if self.drop_states else "hidden_t", dims=[0])]


class LSTMCell(GatedCell):
    """Long short-term memory, with a hidden and a cell state. `extra_inputs` join the hidden state in its product.

    `forget_bias` is added to the forget gate. A sequence past its length keeps its states, or gets zeros with
    `drop_states`. `memory_optimization` is a hint, and is ignored.
    """

    _gates = 4
    _default_initializer = LSTMInitializer
    _multiplies = False
    _normalizes = False
    _results = "hidden_state", "cell_state"

    def apply_override(
        self,
        model: ModelHelper,
        input_t: core.BlobReference,
        seq_lengths: core.BlobReference | None,
        states: States,
        timestep: core.BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> Any:
        source, size = states[0], self.hidden_size
        if extra_inputs:
            blobs, sizes = zip(*extra_inputs, strict=True)
            source, size = brew.concat(model, [source, *blobs], "gates_concatenated_input_t", axis=2), size + sum(sizes)
        product = brew.fc(model, source, self._product, size, self.gates_size, axis=2)
        terms = self._multiplied(model, product, input_t) if self._multiplies else [product, input_t]
        gates = model.net.Sum(terms, "gates_t")
        if self._normalizes:
            gates, _, _ = brew.layer_norm(model, gates, "gates_t_norm", self.gates_size, axis=-1)
        clock, options = self._timing(seq_lengths, timestep)
        return model.net.LSTMUnit([*states, gates, *clock], self._results, forget_bias=self.forget_bias, **options)

    def get_input_params(self) -> dict[str, str]:
        """The names of the weights and biases that the input meets."""
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def get_recurrent_params(self) -> dict[str, str]:
        """The names of the weights and biases that the hidden state meets."""
        return {"weights": self.scope(f"{self._product}_w"), "biases": self.scope(f"{self._product}_b")}

    @property
    def _product(self) -> str:
        return "prev_t" if self._multiplies else "gates_t"

    def _multiplied(self, model: ModelHelper, h: Blob, x: Blob) -> States:
        """The two terms of (alpha * x + beta1) * h + (beta2 * x + b)."""
        starts = {"alpha": 1, "beta1": 1, "beta2": 1, "b": 0}
        alpha, beta1, beta2, b = (
            parameter(model, name, [self.gates_size], None, constant(start)) for name, start in starts.items()
        )
        factor = model.net.ElementwiseLinear([x, alpha, beta1], "state_factor", axis=2)
        state_term = model.net.Mul([factor, h], "state_term")
        return [state_term, model.net.ElementwiseLinear([x, beta2, b], "input_term", axis=2)]


class LayerNormLSTMCell(LSTMCell):
    """An LSTM whose four gates are normalised together before their activations."""

    _normalizes = True
    _results = "hidden_t", "cell_t"


class MILSTMCell(LSTMCell):
    """An LSTM with multiplicative integration.

    With x and h the products of the input and of the state, its gates are `alpha * x * h + beta1 * h + beta2 * x + b`.
    """

    _multiplies = True
    _results = "hidden_t_intermediate", "cell_t"


class LayerNormMILSTMCell(MILSTMCell):
    """A MILSTMCell whose gates are normalised as a LayerNormLSTMCell's are."""

    _normalizes = True
