"""One time step of a decoder's attention to an encoder's outputs.

The outputs come as `encoder_outputs_transposed`, which is (batch, encoder_output_dim, source time). Their keys,
`weighted_encoder_outputs`, are (source time, batch, encoder_output_dim), and states are (1, batch, features). Each
function returns the context, the weights as (batch, source time, 1), and a list of its largest temporary blobs.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from netbrew.net import brew, core
from netbrew.net.brew._parameters import XAVIER, parameter
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags

__all__ = [
    "AttentionType",
    "apply_dot_attention",
    "apply_recurrent_attention",
    "apply_regular_attention",
    "apply_soft_coverage_attention",
]

_Blob: TypeAlias = str | core.BlobReference
_Result: TypeAlias = tuple[core.BlobReference, core.BlobReference, list[core.BlobReference]]


class AttentionType:
    """How an AttentionCell scores the encoder's outputs. Each has its function here."""

    Regular = 0
    Recurrent = 1
    Dot = 2
    SoftCoverage = 3


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: _Blob,
    weighted_encoder_outputs: _Blob,
    decoder_hidden_state_t: _Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: _Blob | None = None,
) -> _Result:
    """Additive attention: a key's score is a weighted sum of tanh(key + a layer of the decoder's state)."""
    step = _Step(model, encoder_output_dim, encoder_outputs_transposed, encoder_lengths, scope)
    return step.additive(weighted_encoder_outputs, step.query(decoder_hidden_state_t, decoder_hidden_state_dim))


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: _Blob,
    weighted_encoder_outputs: _Blob,
    decoder_hidden_state_t: _Blob,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: _Blob,
    scope: str | None,
    encoder_lengths: _Blob | None = None,
) -> _Result:
    """Additive attention with one more term, a layer of the previous context."""
    step = _Step(model, encoder_output_dim, encoder_outputs_transposed, encoder_lengths, scope)
    context = step.query(attention_weighted_encoder_context_t_prev, encoder_output_dim, "prev_attention_context")
    query = step.query(decoder_hidden_state_t, decoder_hidden_state_dim)
    return step.additive(weighted_encoder_outputs, model.net.Add([context, query], step.name("query")))


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: _Blob,
    decoder_hidden_state_t: _Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: _Blob | None = None,
) -> _Result:
    """Dot-product attention. The decoder's state is first projected, if its size differs from the encoder's."""
    step = _Step(model, encoder_output_dim, encoder_outputs_transposed, encoder_lengths, scope)
    query = decoder_hidden_state_t
    if decoder_hidden_state_dim != encoder_output_dim:
        query = step.query(query, decoder_hidden_state_dim)
    columns = model.net.Transpose(query, step.name("query"), axes=[1, 2, 0])
    scores = model.net.BatchMatMul([encoder_outputs_transposed, columns], step.name("attention_logits"), trans_a=1)
    return *step.attend(scores), []


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: _Blob,
    weighted_encoder_outputs: _Blob,
    decoder_hidden_state_t: _Blob,
    decoder_hidden_state_dim: int,
    scope: str | None,
    encoder_lengths: _Blob | None,
    coverage_t_prev: _Blob,
    coverage_weights: _Blob,
) -> tuple[core.BlobReference, core.BlobReference, list[core.BlobReference], core.BlobReference]:
    """Additive attention with one more term, `coverage_weights` scaled by the attention that each key has had so far.

    That coverage is (1, batch, source time), and its next value is returned last.
    """
    step, net = _Step(model, encoder_output_dim, encoder_outputs_transposed, encoder_lengths, scope), model.net
    query = step.query(decoder_hidden_state_t, decoder_hidden_state_dim)
    matches = net.Add([weighted_encoder_outputs, query], step.name("keys_and_query"))
    covered = net.Transpose(coverage_t_prev, step.name("coverage_t_prev_transposed"), axes=[2, 1, 0])
    scaled = net.Mul([coverage_weights, covered], step.name("scaled_coverage_weights"))
    context, weights, temporaries = step.additive(matches, scaled)
    gained = net.Transpose(weights, step.name("coverage_gained"), axes=[2, 0, 1])
    return context, weights, temporaries, net.Add([coverage_t_prev, gained], step.name("coverage_t"))


@dataclass(frozen=True)
class _Step:
    """Builds the parts of a time step that the kinds of attention share."""

    model: ModelHelper
    size: int
    values: _Blob
    lengths: _Blob | None
    scope: str | None

    def name(self, name: str) -> str:
        return f"{self.scope}/{name}"  # Caffe2's checkpoints have "None/" where there was no scope

    def query(self, state: _Blob, features: int, name: str = "decoder_hidden_state") -> Any:
        return brew.fc(self.model, state, self.name(f"weighted_{name}"), features, self.size, axis=2)

    def additive(self, keys: _Blob, term: _Blob) -> _Result:
        net = self.model.net
        total = net.Add([keys, term], self.name("keys_and_term"))
        squashed = net.Tanh(total, self.name("decoder_hidden_encoder_outputs_sum"))
        scores = net.FC([squashed, *self._scoring_layer()], self.name("attention_logits"), axis=2)
        by_batch = net.Transpose(scores, self.name("attention_logits_transposed"), axes=[1, 0, 2])
        return *self.attend(by_batch), [squashed]

    def attend(self, scores: _Blob) -> tuple[core.BlobReference, core.BlobReference]:
        """The context and the weights, for scores of shape (batch, source time, 1)."""
        net = self.model.net
        if self.lengths is not None:
            scores = net.SequenceMask([scores, self.lengths], self.name("masked_attention_logits"), mode="sequence")
        weights = net.Softmax(scores, self.name("attention_weights_3d"), axis=1)
        columns = net.BatchMatMul([self.values, weights], self.name("context_columns"))
        return net.Transpose(columns, self.name("attention_weighted_encoder_context"), axes=[2, 0, 1]), weights

    def _scoring_layer(self) -> tuple[core.BlobReference, core.BlobReference]:
        """The weight and the bias of the scores' FC. Softmax cancels the bias, so that is a zero and no parameter."""
        model = self.model
        weight = parameter(model, self.name("attention_logits_w"), [1, self.size], ParameterTags.WEIGHT, XAVIER)
        bias = core.BlobReference(str(weight).removesuffix("w") + "b", model.param_init_net)
        if model.init_params and not model.param_init_net.BlobIsDefined(bias):
            model.param_init_net.ConstantFill([], bias, shape=[1])
        return weight, bias
