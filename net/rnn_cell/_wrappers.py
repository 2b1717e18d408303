"""Cells that change how another cell is used: dropout on its output, and unrolling its loop."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import brew, core
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_sharing import ParameterSharing
from netbrew.net.rnn_cell._base import Blob, ExtraInputs, RNNCell, States, reference


class _Wrapper(RNNCell):
    """A cell that leaves everything to the one inside it."""

    def __init__(self, cell: RNNCell, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell = cell

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        return self.cell.prepare_input(model, input_blob)

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        return self.cell._apply(model, input_t, seq_lengths, states, timestep, extra_inputs)

    def get_state_names(self) -> Sequence[str]:
        return self.cell.get_state_names()

    def get_output_state_index(self) -> int:
        return self.cell.get_output_state_index()

    def get_output_dim(self) -> int:
        return self.cell.get_output_dim()

    def _prepare_output(self, model: ModelHelper, states: States) -> core.BlobReference:
        return self.cell._prepare_output(model, states)

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> core.BlobReference:
        return self.cell._prepare_output_sequence(model, state_outputs)

    def _create_states(self, model: ModelHelper) -> Sequence[Blob]:
        return super()._create_states(model) if self.initializer else self.cell._create_states(model)


class DropoutCell(_Wrapper):
    """Another cell with dropout on its output, and not on its states. It must be told `is_test`."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(internal_cell, **kwargs)
        self.internal_cell = internal_cell
        self.dropout_ratio = dropout_ratio
        self.use_cudnn = use_cudnn
        self.is_test = is_test
        self.mask = 0  # how many it has made, which keeps their names apart

    def _prepare_output(self, model: ModelHelper, states: States) -> core.BlobReference:
        return self._apply_dropout(model, super()._prepare_output(model, states))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> core.BlobReference:
        return self._apply_dropout(model, super()._prepare_output_sequence(model, state_outputs))

    def _apply_dropout(self, model: ModelHelper, output: core.BlobReference) -> core.BlobReference:
        if not self.dropout_ratio or self.forward_only:
            return output
        name = f"{output}_with_dropout_mask{self.mask}"
        self.mask += 1
        ratio = float(self.dropout_ratio)
        with self._named():
            return reference(brew.dropout(model, output, name, self.use_cudnn, ratio=ratio, is_test=self.is_test))


class UnrolledCell(_Wrapper):
    """Another cell, run over exactly T time steps by ordinary operators of the outer net, with no loop.

    Step t's blobs are in the scope "timestep_t", where they can be fetched, and where hooks and transforms see them.
    """

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__(cell)
        if T < 1:
            raise ValueError(f"A cell is unrolled over at least one time step, not over {T}")
        self.T = T

    def _scan(
        self, model: ModelHelper, inputs: core.BlobReference, lengths: core.BlobReference | None, initial: States
    ) -> States:
        net = model.net
        rows = [inputs + f"_timestep_{time}" for time in range(self.T)]
        net.Split(inputs, rows, axis=0, split=[1] * self.T)
        states = _for_whole_batch(net, initial, rows[0])
        steps = []
        for time, row in enumerate(rows):
            with ParameterSharing({f"timestep_{time}": ""}), core.NameScope(f"timestep_{time}"):
                timestep = net.ConstantFill([], "timestep", shape=[1], value=time, dtype=core.DataType.INT32)
                states = self._checked(self._apply(model, row, lengths, states, timestep))
            steps.append(states)

        histories: list[core.BlobReference] = []
        first_scope = core.ScopedName("timestep_0/")
        for values in zip(*steps, strict=True):
            name = str(values[0]).removeprefix(first_scope)
            joined, _ = net.Concat(values, [f"{name}_concat", f"{name}_concat_info"], axis=0)
            histories += joined, values[-1]
        return histories


def _for_whole_batch(net: core.Net, states: States, row: core.BlobReference) -> States:
    """The states as (1, batch, units), which a loop would make of (units,) and (batch, units) too."""
    leading = net.Slice(net.Shape(row), starts=[0], ends=[2])
    shape, _ = net.Concat([leading, net.GivenTensorInt64Fill([], shape=[1], values=[1])], 2, axis=0)
    return [net.Expand([state, shape]) for state in states]
