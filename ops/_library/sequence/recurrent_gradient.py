"""Backpropagation through time: the backward step net runs from the last time step to the first."""

from __future__ import annotations

from collections.abc import Sequence

from netbrew.ops._cpu import sum_to
from netbrew.ops._ir import moves
from netbrew.ops._library.dense.fc import Layer
from netbrew.ops._library.sequence._step import Moving, StepNet, Value
from netbrew.ops._library.sequence._wiring import Recurrence, Wiring, links_of, require_like, results
from netbrew.ops._library.sequence.recurrent import HINTS, RecurrentNetwork
from netbrew.ops.kit import (
    FLOATS,
    Backward,
    Flat,
    GradientError,
    OperatorError,
    Ref,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    kernel,
    operator,
)
from netbrew.ops.vector.simd import LANES, load, store
from netbrew.proto import caffe2_pb2

_TRANSPOSED = {"FCGradient": False, "FCTransposedGradient": True}


def _targets(wiring: Wiring, names: Sequence[str]) -> tuple[list[int], dict[str, int]]:
    """The input that each output of the gradient operator is for, and the output for each linked sequence's gradient.

    Caffe2's outputs stop after the initial states, so any sequences but the first come last.
    """
    positions = wiring.positions(names)
    targets, sequences = [0, *wiring.param, *wiring.initial_recurrent_state_ids], {}
    for name in wiring.sequences:
        if f"{name}_grad" in wiring.backward_link_external and name in positions:
            sequences[f"{name}_grad"] = len(targets) if positions[name] else 0
            targets += [positions[name]] if positions[name] else []
    return targets, sequences


@RecurrentNetwork.differentiate
def _(
    g: Backward, X: Ref, more: list[Ref], Ys: list[Ref], wiring: Wiring, dYs: list[Ref] | None = None
) -> list[Ref | None]:
    if not wiring.net("backward_step_net").op:
        raise GradientError("has no backward_step_net", "Build it without forward_only.")
    given = {index: dY for index, dY in enumerate((dYs or [])[:-1]) if dY is not None}
    targets, sequences = _targets(wiring, g.forward.input)
    inputs = *given.values(), X, *more, *Ys
    found = g.RecurrentNetworkGradient(*inputs, outputs=len(targets), inherit=True, outputs_with_grads=list(given))
    gradients: dict[int, Ref] = {}
    for index, (at, gradient) in enumerate(zip(targets, found if len(targets) > 1 else [found], strict=True)):
        if index or 0 in sequences.values():
            gradients[at] = g.Sum(gradients[at], gradient) if at in gradients else gradient
    return [gradients.get(at) for at in range(1 + len(more))]


class _Reversal:
    """The backward step for inputs of given shapes. What it writes is added to the gradients that it stands for."""

    def __init__(self, wiring: Wiring, given: Sequence[Spec], op: caffe2_pb2.OperatorDef) -> None:
        whole = wiring.whole_states(op.input[-1 - len(wiring.alias_src) - len(wiring.recurrent_states) : -1])
        first, end = len(wiring.outputs_with_grads), len(given) - len(wiring.alias_src) - len(whole) - 1
        if end <= first:
            raise OperatorError("takes the outputs' gradients, and then all of RecurrentNetwork's inputs and outputs")
        self.seeds, self.inputs, self.outputs = slice(first), slice(first, end), slice(end, None)
        self.forward = forward = Recurrence(wiring, given[self.inputs], op.input[first:end], op.input[end:])
        for index in wiring.outputs_with_grads:
            if not 0 <= index < len(forward.aliases):
                raise OperatorError(f"outputs_with_grads lists {index}, but there are {len(forward.aliases)} aliases")
        expected = forward.outputs + [forward.outputs[index] for index in wiring.outputs_with_grads]
        for spec, output in zip((*given[self.outputs], *given[self.seeds]), expected, strict=True):
            require_like(spec, output, "RecurrentNetwork's output")
        self.histories = {name: self._history(name) for name in forward.states}

        targets, self.sequences = _targets(wiring, op.input[first:end])
        self.gradients = [forward.input(at).like() for at in targets]
        arrays = {name: self.gradients[index] for name, index in self.sequences.items()}
        arrays |= {f"{name}_grad": state for name, state in forward.states.items()}
        links = links_of(wiring.table("backward_link_internal", "backward_link_external", "backward_link_offset"))
        self.windows = {link: link.value(arrays, forward.length) for link in links}

        blobs = forward.step.blobs | {link.name: value for link, value in self.windows.items()}
        self.step = StepNet(wiring.net("backward_step_net"), "backward_step_net", blobs)
        # A gradient that the step reads and then overwrites has been used up.
        written = results(self.step, self.windows)
        self.results = {link: value for link, value in written.items() if self.windows[link] not in self.step.read}
        self.parameters = self._parameters(wiring)
        for value in (*self.results.values(), *self.parameters):
            if value.spec.dtype not in FLOATS:
                raise ShapeError(f"the gradient {value.spec} must hold floats")

    def _history(self, name: str) -> int:
        """The output that holds the state's rows for all time steps."""
        alias = name, self.forward.states[name].shape[0] - self.forward.length
        if alias not in self.forward.aliases:
            raise OperatorError(f'needs an alias that gives the state "{name}" for all time steps')
        return self.forward.aliases.index(alias)

    def _parameters(self, wiring: Wiring) -> list[Value]:
        """Each parameter's gradient in one time step."""
        names = {at: f"{name}_grad" for name, at in self.forward.positions.items()}
        names |= wiring.table("param", "param_grads") if wiring.param_grads else []
        values = []
        for at in wiring.param:
            if (value := self.step.blobs.get(names.get(at, ""))) is None or value not in self.step.made:
                raise OperatorError(f"its backward_step_net gives no gradient for {self.forward.input(at)}")
            require_like(value.spec, self.forward.input(at), "its parameter")
            values.append(value)
        return values


@operator(outputs="*gradients", types={}, ignores=HINTS)
def RecurrentNetworkGradient(*given: Spec, wiring: Wiring, op: caffe2_pb2.OperatorDef) -> list[Spec]:
    """The gradients of a RecurrentNetwork's first input, its `param`s, its initial states and its other sequences.

    It takes the gradients of the `outputs_with_grads`, and then all of that operator's inputs and outputs.
    """
    return _Reversal(wiring, given, op).gradients


@RecurrentNetworkGradient.lowering
def _(steps: Steps, given: list[Tensor], gradients: list[Tensor], wiring: Wiring, op: caffe2_pb2.OperatorDef) -> None:
    net = _Reversal(wiring, given, op)
    forward, outputs = net.forward, given[net.outputs]
    states = forward.start(steps, given[net.inputs], outputs[-1].reshape(-1))
    for name, state in states.items():
        moves.copy(steps, outputs[net.histories[name]], state[state.shape[0] - forward.length :])
    for link, value in forward.results.items():
        value.home = link.home(states)

    totals = {f"{name}_grad": _zeroed(steps, steps.scratch(state.shape, state.dtype)) for name, state in states.items()}
    for index, seed in zip(wiring.outputs_with_grads, given[net.seeds], strict=True):
        name, first = forward.aliases[index]
        steps.run(_add_to, totals[f"{name}_grad"][first:], seed)
    _run_backwards(steps, net, totals, gradients)

    for (name, state), gradient in zip(states.items(), gradients[1 + len(wiring.param) :], strict=False):
        rows = totals[f"{name}_grad"][: state.shape[0] - forward.length]
        if gradient.size == rows.size:
            moves.copy(steps, rows, gradient)
        else:  # the whole batch started from one row
            sum_to(steps, rows, gradient, (1, 1, rows.shape[2]))


def _run_backwards(steps: Steps, net: _Reversal, totals: dict[str, Tensor], gradients: list[Tensor]) -> None:
    """Complete the states' gradients, which are in `totals`, and write those of the sequences and the parameters."""
    length = net.forward.length
    totals = {name: gradients[index] for name, index in net.sequences.items()} | totals
    for link, value in net.windows.items():
        value.home = link.home(totals)
    added = dict(net.results)
    for name, index in net.sequences.items():
        links = [link for link in net.windows if link.external == name]
        if len(links) == 1 and links[0] in added and gradients[index].shape[0] == length:
            added.pop(links[0]).home = links[0].home(totals)  # each row is written once, so there is nothing to add up
        else:
            _zeroed(steps, gradients[index])
    if 0 not in net.sequences.values():
        _zeroed(steps, gradients[0])

    additions = [(net.windows[link], value) for link, value in added.items()]
    changing = {totals[link.external].buffer for link in added}
    layers = []
    for value, gradient in zip(net.parameters, gradients[1:], strict=False):
        if not gradient.wanted:
            continue
        node = next(node for node in net.step.nodes if value in node.outputs)
        is_layer, factors = node.call.operator.name in _TRANSPOSED and value in node.outputs[:2], node.inputs[::2]
        if is_layer and all(factor.can_last(changing) for factor in factors):
            layers.append((node, value, gradient, [factor.over_time(steps, length) for factor in factors]))
        else:
            value.wanted = True
            additions.append((Value(value.spec, Moving(_zeroed(steps, gradient), 0)), value))

    with net.step.loop(steps, length, backwards=True) as tensor:
        for total, value in additions:
            steps.run(_add_to, tensor(total), tensor(value))

    # One product over all time steps is much faster than a thin one in each.
    for node, value, gradient, (X, dY) in layers:
        x, w, _ = (each.spec for each in node.inputs)
        layer = Layer.of(x, w, **node.call.arguments, transposed=_TRANSPOSED[node.call.operator.name])
        layer = layer._replace(rows=length * layer.rows)
        if value is node.outputs[0]:
            layer.to_weights(steps, X, dY, gradient)
        else:
            sum_to(steps, dY.reshape(layer.rows, layer.units), gradient, (1, layer.units))


def _zeroed(steps: Steps, tensor: Tensor) -> Tensor:
    moves.fill(steps, tensor, 0)
    return tensor


@kernel(split="total")
def _add_to(total: Flat, term: Flat, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(total, i, load(total, i, stop - i) + load(term, i, stop - i), stop - i)
