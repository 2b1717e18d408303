"""Decoder cells that attend to an encoder's outputs."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import attention, brew, core
from netbrew.net.attention import AttentionType
from netbrew.net.model_helper import ModelHelper
from netbrew.net.rnn_cell._base import Blob, ExtraInputs, RNNCell, States, optional_reference, reference
from netbrew.net.rnn_cell._gated import LSTMCell

_TYPES = AttentionType.Regular, AttentionType.Recurrent, AttentionType.Dot, AttentionType.SoftCoverage


class AttentionCell(RNNCell):
    """A decoder cell that attends to `encoder_outputs`, which is (source time, batch, encoder_output_dim).

    Its states are the decoder's, then the context, and with SoftCoverage the coverage. The decoder gets the previous
    context as an extra input, and the output is the decoder's joined with the context. `weighted_encoder_outputs`
    are the keys; with None, a layer makes them.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_type not in _TYPES:
            raise ValueError(f"attention_type must be one of those in attention.AttentionType, not {attention_type!r}")
        self.encoder_output_dim = encoder_output_dim
        self.encoder_outputs = encoder_outputs
        self.encoder_lengths = encoder_lengths
        self.decoder_cell = decoder_cell
        self.decoder_state_dim = decoder_state_dim
        self.attention_type = attention_type
        self.weighted_encoder_outputs = weighted_encoder_outputs
        self.attention_memory_optimization = attention_memory_optimization
        self._decoder_states = len(decoder_cell.get_state_names())
        self._encoded_in: core.Net | None = None
        self._encoded: dict[str, Any] = {}  # the encoder's side of the attention function's arguments
        self._weights: core.BlobReference | None = None

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        self._encode(model)
        return self.decoder_cell.prepare_input(model, input_blob)

    def build_initial_coverage(self, model: ModelHelper) -> Any:
        """The last initial state under SoftCoverage: a zero for each of the encoder's time steps."""
        length = model.net.Slice(model.net.Shape(self.encoder_outputs), starts=[0], ends=[1])
        return model.net.ConstantFill(length, self.scope("initial_coverage"), value=0.0, input_as_shape=1)

    def get_attention_weights(self) -> core.BlobReference:
        """The weights of the time step that was added last, as (batch, source time, 1)."""
        if self._weights is None:
            raise RuntimeError("An AttentionCell has no attention weights until it has been applied")
        return self._weights

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        if not self._encoded:
            raise RuntimeError("An AttentionCell's prepare_input must be called before its _apply")
        previous, (context, *coverage) = states[: self._decoder_states], states[self._decoder_states :]
        extra = [(context, self.encoder_output_dim), *(extra_inputs or ())]
        following = list(self.decoder_cell._apply(model, input_t, seq_lengths, previous, timestep, extra))
        arguments = {
            "model": model,
            "encoder_output_dim": self.encoder_output_dim,
            "decoder_hidden_state_t": self.decoder_cell._prepare_output(model, following),
            "decoder_hidden_state_dim": self.decoder_state_dim,
            "scope": self.name,
            **self._encoded,
        }
        results: Sequence[Any]
        if self.attention_type == AttentionType.Recurrent:
            results = attention.apply_recurrent_attention(
                **arguments, attention_weighted_encoder_context_t_prev=context
            )
        elif self.attention_type == AttentionType.SoftCoverage:
            results = attention.apply_soft_coverage_attention(**arguments, coverage_t_prev=coverage[0])
        elif self.attention_type == AttentionType.Dot:
            results = attention.apply_dot_attention(**arguments)
        else:
            results = attention.apply_regular_attention(**arguments)
        next_context, self._weights, _, *next_coverage = results
        at = self.get_output_state_index()
        following[at] = model.net.Copy(following[at], self.scope("hidden_t_external"))
        return [*following, next_context, *next_coverage]

    def get_state_names(self) -> Sequence[str]:
        names = [*self.decoder_cell.get_state_names(), self.scope("attention_weighted_encoder_context_t")]
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        return [*names, self.scope("coverage_t")] if self.attention_type == AttentionType.SoftCoverage else names

    def get_output_state_index(self) -> int:
        return self.decoder_cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.decoder_state_dim + self.encoder_output_dim

    def _prepare_output(self, model: ModelHelper, states: States) -> core.BlobReference:
        count = self._decoder_states
        return self._joined(model, self.decoder_cell._prepare_output(model, states[:count]), states[count])

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> core.BlobReference:
        count = 2 * self._decoder_states
        decoded = self.decoder_cell._prepare_output_sequence(model, state_outputs[:count])
        return self._joined(model, decoded, state_outputs[count])

    def _joined(self, model: ModelHelper, decoded: Blob, context: Blob) -> core.BlobReference:
        parts = reference(decoded), reference(context)
        with self._named():
            return reference(brew.concat(model, parts, "states_and_context_combination", axis=2))

    def _encode(self, model: ModelHelper) -> None:
        """Add the work on the encoder's outputs, which all time steps share, unless this net has it already."""
        if self._encoded_in is model.net:
            return
        outputs, size = reference(self.encoder_outputs), self.encoder_output_dim
        encoded = {"encoder_lengths": optional_reference(self.encoder_lengths)}
        if self.attention_type == AttentionType.SoftCoverage:
            encoded["coverage_weights"] = brew.fc(model, outputs, self.scope("coverage_weights"), size, size, axis=2)
        name = "encoder_outputs_transposed"
        encoded[name] = model.net.Transpose(outputs, self.scope(name), axes=[1, 2, 0])
        if self.attention_type != AttentionType.Dot:
            name, given = "weighted_encoder_outputs", optional_reference(self.weighted_encoder_outputs)
            encoded[name] = given or brew.fc(model, outputs, self.scope(name), size, size, axis=2)
        self._encoded, self._encoded_in = encoded, model.net


class LSTMWithAttentionCell(AttentionCell):
    """An AttentionCell whose decoder is an LSTMCell, named "decoder" under `name`."""

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Blob,
        encoder_lengths: Blob | None,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str | None,
        attention_type: int,
        weighted_encoder_outputs: Blob | None,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
    ) -> None:
        sizes = decoder_input_dim, decoder_state_dim
        super().__init__(
            encoder_output_dim,
            encoder_outputs,
            encoder_lengths,
            LSTMCell(*sizes, forget_bias, lstm_memory_optimization, name=f"{name}/decoder"),
            decoder_state_dim,
            attention_type,
            weighted_encoder_outputs,
            attention_memory_optimization,
            name=name,
            forward_only=forward_only,
        )


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Blob,
    decoder_input_lengths: Blob | None,
    initial_decoder_hidden_state: Blob,
    initial_decoder_cell_state: Blob,
    initial_attention_weighted_encoder_context: Blob,
    encoder_output_dim: int,
    encoder_outputs: Blob,
    encoder_lengths: Blob | None,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str | None,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Sequence[int] = (0, 4),
    weighted_encoder_outputs: Blob | None = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
) -> States:
    """Run an LSTMWithAttentionCell over `decoder_inputs`.

    For the hidden state, the cell state, the context and any coverage, returns all time steps' values and the last.
    """
    cell = LSTMWithAttentionCell(
        encoder_output_dim,
        encoder_outputs,
        encoder_lengths,
        decoder_input_dim,
        decoder_state_dim,
        scope,
        attention_type,
        weighted_encoder_outputs,
        forget_bias,
        lstm_memory_optimization,
        attention_memory_optimization,
        forward_only,
    )
    states = [initial_decoder_hidden_state, initial_decoder_cell_state, initial_attention_weighted_encoder_context]
    if attention_type == AttentionType.SoftCoverage:
        states.append(cell.build_initial_coverage(model))
    _, histories = cell.apply_over_sequence(model, decoder_inputs, decoder_input_lengths, states, outputs_with_grads)
    return histories
