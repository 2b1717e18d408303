"""Cells stacked in layers."""

import itertools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from netbrew.net import core
from netbrew.net.model_helper import ModelHelper
from netbrew.net.rnn_cell._base import (
    Blob,
    ExtraInputs,
    RNNCell,
    States,
    extra_references,
    optional_reference,
    reference,
    references,
    sharing_parameters,
)


class MultiRNNCellInitializer:
    """Makes each layer's initial states with that layer's own initializer."""

    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> list[Blob]:
        states: list[Blob] = []
        for layer, cell in enumerate(self.cells):
            with core.NameScope(f"layer_{layer}"):
                states += cell._create_states(model)
        return states


class MultiRNNCell(RNNCell):
    """Layers of cells, each of which reads the output of the one before. The states are all of theirs, in order.

    A layer in `residual_output_layers`, other than the first, adds its input to its output. `extra_inputs` go to the
    first layer.
    """

    def __init__(
        self, cells: Sequence[RNNCell], residual_output_layers: Collection[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.cells = list(cells)
        self.residual_output_layers = list(residual_output_layers or ())
        if not self.cells:
            raise ValueError("MultiRNNCell needs at least one cell")
        if strays := [layer for layer in self.residual_output_layers if layer not in range(len(self.cells))]:
            raise ValueError(f"residual_output_layers lists {strays}, but there are {len(self.cells)} layers")
        self.initializer = self.initializer or MultiRNNCellInitializer(self.cells)

        names = [cell.get_state_names() for cell in self.cells]
        self.state_names = [self.layer_scoper(layer)(name) for layer, own in enumerate(names) for name in own]
        self._starts = [0, *itertools.accumulate(map(len, names))]
        # The output is the sum of the last layer's and of those that reach it along residual connections.
        first = len(self.cells) - 1
        while first > 0 and first in self.residual_output_layers:
            first -= 1
        self.output_connected_layers = list(range(first, len(self.cells)))
        self.output_indices = [
            self._starts[layer] + self.cells[layer].get_output_state_index() for layer in self.output_connected_layers
        ]

    def layer_scoper(self, layer_id: int) -> Callable[[str], str]:
        """The function that puts a name under this layer's scope."""
        return lambda name: self.scope(f"layer_{layer_id}/{name}")

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        input_blob = reference(input_blob)
        with self._named():
            return self.cells[0].prepare_input(model, input_blob)

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        x, lengths, time = reference(input_t), optional_reference(seq_lengths), reference(timestep)
        previous, extra = references(states), extra_references(extra_inputs)
        following: list[core.BlobReference] = []
        for layer, cell in enumerate(self.cells):
            with self._in_layer(layer):
                prepared = cell.prepare_input(model, x) if layer else x
                own = cell._apply(model, prepared, lengths, self._part(previous, layer), time, None if layer else extra)
                following += references(own)
                if layer + 1 == len(self.cells):
                    break
                output = cell._prepare_output(model, own)
                if layer and layer in self.residual_output_layers:
                    output = model.net.Sum([output, x], self.scope(f"residual_output_{layer}"))
                x = reference(output)
        return following

    def get_state_names(self) -> Sequence[str]:
        return self.state_names

    def get_output_state_index(self) -> int:
        return self.output_indices[-1]

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def _prepare_output(self, model: ModelHelper, states: States) -> Any:
        terms = [
            self.cells[layer]._prepare_output(model, self._part(states, layer))
            for layer in self.output_connected_layers
        ]
        return terms[0] if len(terms) == 1 else model.net.Sum(terms, self.scope("residual_output"))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> Any:
        terms = [
            self.cells[layer]._prepare_output_sequence(model, self._part(state_outputs, layer, each=2))
            for layer in self.output_connected_layers
        ]
        return terms[0] if len(terms) == 1 else model.net.Sum(terms, self.scope("residual_output_sequence"))

    def _in_layer(self, layer: int) -> AbstractContextManager[None]:
        return core.NameScope(self.scope(f"layer_{layer}"))

    def _part(self, blobs: States, layer: int, each: int = 1) -> States:
        """A layer's part of a list that has `each` blobs for every state."""
        return blobs[each * self._starts[layer] : each * self._starts[layer + 1]]


class LayerByLayer(MultiRNNCell):
    """A stack that runs one loop for each layer, so that each layer's input projection is one large product."""

    def _scan(
        self, model: ModelHelper, inputs: core.BlobReference, lengths: core.BlobReference | None, initial: States
    ) -> States:
        inner = sharing_parameters(model, "layers")
        inner.net = model.net
        histories: list[core.BlobReference] = []
        for layer, cell in enumerate(self.cells):
            with self._in_layer(layer):
                prepared = reference(cell.prepare_input(inner, inputs)) if layer else inputs
                own = cell._scan(model, prepared, lengths, self._part(initial, layer))
                inputs = cell._prepare_output_sequence(model, own)
            histories += own
        return histories
