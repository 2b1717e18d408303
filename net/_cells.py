"""What LSTM and GRU share: stacking layers of a cell, each as one recurrent net."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from netbrew.net import brew, core
from netbrew.net.brew._parameters import constant, parameter
from netbrew.net.model_helper import ModelHelper
from netbrew.net.recurrent import recurrent_net

Blob: TypeAlias = str | core.BlobReference
Blobs: TypeAlias = Sequence[core.BlobReference]


@dataclass(frozen=True)
class Step:
    """One layer's step net, while a cell fills it in."""

    model: ModelHelper
    prefix: str
    units: int
    x: core.BlobReference  # the input's share of each gate
    states: Blobs
    clock: list[Blob]  # the lengths, if there are any, and the time step

    def fc(self, x: Blob, name: str, gates: int = 1) -> Any:
        return brew.fc(self.model, x, self.prefix + name, self.units, gates * self.units, axis=2)


@dataclass(frozen=True)
class Cell:
    name: str
    states: tuple[str, ...]
    gates: int
    advance: Callable[[Step], Blobs]  # adds the step's operators, and returns the next states


def stack(
    cell: Cell,
    model: ModelHelper,
    x: Blob,
    lengths: Blob | None,
    initial_states: Sequence[Blob] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None,
    outputs_with_grads: Sequence[int],
    forward_only: bool,
) -> list[Blobs]:
    """Each layer's outputs. A layer ends before the next starts, so its input's share is one large product."""
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    if not sizes:
        raise ValueError(f"{cell.name} needs at least one layer in dim_out")
    outer, count = f"{scope}/" if scope else "", len(cell.states)
    prefixes = [f"{outer}layer_{layer}/" for layer in range(len(sizes))] if len(sizes) > 1 else [outer]
    if initial_states is None:
        initial_states = [
            parameter(model, f"{prefix}initial_{state}_state", [units], None, constant(0))
            for prefix, units in zip(prefixes, sizes, strict=True)
            for state in cell.states
        ]
    if isinstance(initial_states, Blob) or len(initial_states) != count * len(sizes):
        wanted = f"{count * len(sizes)} blobs ({' and '.join(cell.states)} state for each layer)"
        raise ValueError(f"{cell.name} takes None or a list of {wanted} as initial_states, not {initial_states!r}")

    layers: list[Blobs] = []
    for layer, (prefix, units) in enumerate(zip(prefixes, sizes, strict=True)):
        # As in Caffe2, `model.weights` and `model.biases` get the first product's parameters alone.
        inner = ModelHelper(scope or cell.name, model.init_params, param_model=model, arg_scope=model.arg_scope)
        step_net, inner.net = inner.net, model.net
        owner, name = (inner, f"{prefix}i2h") if layer else (model, f"{outer}i2h")
        shares = brew.fc(owner, x, name, dim_in, cell.gates * units, axis=2)

        inner.net = step_net
        names = "input_t", "timestep", *(f"{prefix}{state}_t_prev" for state in cell.states)
        share, timestep, *states = step_net.AddScopedExternalInputs(*names)
        clock: list[Blob] = [timestep] if lengths is None else [lengths, timestep]
        following = cell.advance(Step(inner, prefix, units, share, states, clock))
        step_net.AddExternalOutput(*following)
        outputs = recurrent_net(
            model.net,
            step_net,
            inputs=[(share, shares)],
            initial_cell_inputs=list(zip(states, initial_states[layer * count :], strict=False)),
            links=dict(zip(states, following, strict=True)),
            timestep=timestep,
            scope=prefix.removesuffix("/"),
            outputs_with_grads=outputs_with_grads if layer + 1 == len(sizes) else (0,),
            forward_only=forward_only,
        )
        layers.append(outputs)
        x, dim_in = outputs[0], units
    return layers


def refuse(function: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{function} doesn't support {name}={value!r}")
