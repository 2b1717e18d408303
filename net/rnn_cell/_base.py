"""What every cell shares: its names, its initial states, and running it for one time step or for all."""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from netbrew.net import core
from netbrew.net.brew._parameters import constant, parameter
from netbrew.net.model_helper import ModelHelper
from netbrew.net.recurrent import recurrent_net

Blob: TypeAlias = str | core.BlobReference
States: TypeAlias = Sequence[core.BlobReference]
ExtraInputs: TypeAlias = Sequence[tuple[Blob, int]] | None
"""Further inputs of a time step, each with its number of features."""


class StateInitializer(Protocol):
    def create_states(self, model: ModelHelper) -> Sequence[Blob]: ...


class HiddenStateInitializer:
    """Makes a cell's initial state a trained parameter that starts at zero."""

    states: tuple[str, ...] = ("hidden",)

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size

    def create_states(self, model: ModelHelper) -> list[core.BlobReference]:
        names = (f"initial_{state}_state" for state in self.states)
        return [parameter(model, name, [self.hidden_size], None, constant(0)) for name in names]


class LSTMInitializer(HiddenStateInitializer):
    """Makes an LSTM's initial hidden and cell states trained parameters that start at zero."""

    states = "hidden", "cell"


class RNNCell:
    """One time step of a recurrent net.

    A subclass defines `apply_override` and `get_state_names_override`, whose blob names get the cell's name as a scope.
    Or it defines `_apply` and `get_state_names`, and scopes its names itself with `scope`.
    """

    def __init__(
        self, name: str | None = None, forward_only: bool = False, initializer: StateInitializer | None = None
    ) -> None:
        self.name = name
        self.forward_only = forward_only
        self.initializer = initializer
        self.recompute_blobs: list[Blob] = []  # subclasses add to it, as a hint that changes nothing here

    def scope(self, name: str) -> str:
        """`name` under the cell's name."""
        return f"{self.name}/{name}" if self.name else name

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Blob,
        seq_lengths: Blob | None = None,
        initial_states: Sequence[Blob] | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[core.BlobReference, States]:
        """Run the cell over `inputs`, which is (time, batch, features).

        Returns the output of all time steps, and for each state its values in all time steps and the last of them.
        Without `initial_states`, the cell's initializer makes them. Gradients flow from all that is returned.
        """
        states = self._checked(self._create_states(model) if initial_states is None else initial_states)
        prepared = reference(self.prepare_input(model, inputs))
        histories = self._scan(model, prepared, optional_reference(seq_lengths), states)
        return self._prepare_output_sequence(model, histories), histories

    def apply(
        self, model: ModelHelper, input_t: Blob, seq_lengths: Blob | None, states: Sequence[Blob], timestep: Blob
    ) -> tuple[core.BlobReference, States]:
        """Add one time step, for an input of shape (1, batch, features). Returns its output and the next states."""
        following = self._apply(model, self.prepare_input(model, input_t), seq_lengths, self._checked(states), timestep)
        return self._prepare_output(model, following), following

    # For subclasses to define

    def prepare_input(self, model: ModelHelper, input_blob: Blob) -> Blob:
        """Add the work that needs no state, and so can be done for all time steps at once."""
        return input_blob

    def apply_override(
        self,
        model: ModelHelper,
        input_t: core.BlobReference,
        seq_lengths: core.BlobReference | None,
        states: States,
        timestep: core.BlobReference,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        """Add a time step's operators, given its prepared input, and return the next states."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_override or _apply")

    def _apply(
        self,
        model: ModelHelper,
        input_t: Blob,
        seq_lengths: Blob | None,
        states: Sequence[Blob],
        timestep: Blob,
        extra_inputs: ExtraInputs = None,
    ) -> States:
        """Call `apply_override` in the cell's scope, with references to the blobs outside it."""
        arguments: list[Any] = [model, reference(input_t), optional_reference(seq_lengths)]
        arguments += references(states), reference(timestep)
        if len(inspect.signature(self.apply_override).parameters) != len(arguments):  # it may leave out the last
            arguments.append(extra_references(extra_inputs))
        with self._named():
            return self.apply_override(*arguments)

    def get_state_names_override(self) -> Sequence[str]:
        """The states' names within the cell."""
        raise NotImplementedError(f"{type(self).__name__} must define get_state_names_override or get_state_names")

    def get_state_names(self) -> Sequence[str]:
        """The states' names, in the order in which they are passed and returned."""
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_output_state_index(self) -> int:
        """Which state is the output."""
        return 0

    def get_output_dim(self) -> int:
        """The output's number of features."""
        raise NotImplementedError(f"{type(self).__name__} must define get_output_dim")

    def _prepare_output(self, model: ModelHelper, states: States) -> core.BlobReference:
        """A time step's output, from its states."""
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: States) -> core.BlobReference:
        """All time steps' outputs, from each state's values and its last one."""
        return state_outputs[2 * self.get_output_state_index()]

    # Internal

    def _named(self) -> AbstractContextManager[None]:
        return core.NameScope(self.name or "")

    def _create_states(self, model: ModelHelper) -> Sequence[Blob]:
        if self.initializer is None:
            raise ValueError(f"{type(self).__name__} has no initializer, so it needs initial_states")
        with self._named():
            return references(self.initializer.create_states(model))

    def _checked(self, states: Sequence[Blob]) -> States:
        """References to the states, if there is one for each of the cell's."""
        names = [str(name) for name in self.get_state_names()]
        if isinstance(states, Blob) or len(states) != len(names):
            wanted = f"a list of {len(names)} blobs, for the states {', '.join(names)}"
            raise ValueError(f"{type(self).__name__} needs {wanted}, but got {states!r}")
        return references(states)

    def _scan(
        self, model: ModelHelper, inputs: core.BlobReference, lengths: core.BlobReference | None, initial: States
    ) -> States:
        """Each state's values over the prepared `inputs`, and its last one."""
        step = sharing_parameters(model, self.name or "step")
        names = (f"{name}_prev" for name in self.get_state_names())
        input_t, timestep, *previous = step.net.AddScopedExternalInputs("input_t", "timestep", *names)
        following = self._checked(self._apply(step, input_t, lengths, previous, timestep))
        step.net.AddExternalOutput(*following)
        return recurrent_net(
            model.net,
            step.net,
            inputs=[(input_t, inputs)],
            initial_cell_inputs=list(zip(previous, initial, strict=True)),
            links=dict(zip(previous, following, strict=True)),
            timestep=timestep,
            scope=self.name,
            outputs_with_grads=[2 * self.get_output_state_index()],
            forward_only=self.forward_only,
        )


def sharing_parameters(model: ModelHelper, name: str) -> ModelHelper:
    """A model whose parameters join `model.params`. As in Caffe2, they don't join its `weights` and `biases`."""
    return ModelHelper(name, model.init_params, param_model=model, arg_scope=model.arg_scope)


def reference(blob: Blob) -> core.BlobReference:
    """The blob under its full name, which later scopes don't change."""
    return blob if isinstance(blob, core.BlobReference) else core.ScopedBlobReference(blob)


def optional_reference(blob: Blob | None) -> core.BlobReference | None:
    return None if blob is None else reference(blob)


def references(blobs: Iterable[Blob]) -> list[core.BlobReference]:
    return [reference(blob) for blob in blobs]


def extra_references(extra_inputs: ExtraInputs) -> ExtraInputs:
    return extra_inputs and [(reference(blob), size) for blob, size in extra_inputs]
