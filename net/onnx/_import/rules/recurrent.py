"""LSTM, GRU and RNN: for each direction, one product for all the inputs and then a RecurrentNetwork.

The weights stay as ONNX stores them. Operators cut them up, which the runtime hoists and gradients pass through.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.nodes import NEWEST_OPSET, defaults_of
from netbrew.net.onnx._import.recurrence import Cell, recur
from netbrew.net.onnx._import.rules.fill import count_to
from netbrew.net.onnx._import.table import RULES, Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant, zeros

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Value], Value]

_WITH_RULES = ["Elu", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"]
_FORMULAS: dict[str, Callable[..., Any]] = {
    "Affine": lambda op, x, alpha, beta: op.Add(op.Scale(x, scale=alpha), beta),
    "ScaledTanh": lambda op, x, alpha, beta: op.Scale(op.Tanh(op.Scale(x, scale=beta)), scale=alpha),
}
_NAMES = {name.lower(): name for name in (*_WITH_RULES, *_FORMULAS)}


def _activations(
    op: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """The named functions. Each that has an alpha or a beta takes the next one."""
    unused = {"alpha": list(alphas), "beta": list(betas)}
    for given in names:
        if (name := _NAMES.get(given.lower())) is None:
            raise Refusal(f"the activation {given!r} isn't supported")
        wanted = dict.fromkeys(unused) if name in _FORMULAS else defaults_of(name, NEWEST_OPSET)
        numbers = {key: unused[key].pop(0) if unused[key] else default for key, default in wanted.items()}
        if None in numbers.values():
            raise Refusal(f"the activation {name} needs an activation_alpha and an activation_beta")
        yield functools.partial(_FORMULAS.get(name) or RULES[name].function, op, **numbers)


class _Weights(NamedTuple):
    """One direction's weights, each with its gates along the first axis."""

    w: Value
    r: Value
    w_bias: Value
    r_bias: Value


class _Layer:
    """What the three operators share: the layout, the directions, the lengths, and the first and last states."""

    def __init__(self, op: Builder, x: Value, lengths: Value | None, direction: Direction, layout: Flag) -> None:
        self._op, self._layout = op, layout
        self._lengths = lengths and op.cast(lengths, INT64)
        self._x = self._swapped(x)
        self._backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        self.directions = len(self._backwards)

    def weights(self, w: Value, r: Value, b: Value | None, gates: int, hidden_size: int | None) -> list[_Weights]:
        op, self.units = self._op, r.size(-1) if hidden_size is None else hidden_size
        rows = gates * self.units
        ws, rs = self.split(w, "W", rows, w.size(-1)), self.split(r, "R", rows, self.units)
        if b is None:
            return [_Weights(*pair, *[zeros((rows,), w)] * 2) for pair in zip(ws, rs, strict=True)]
        biases = (op.Split(each, outputs=2, axis=0) for each in self.split(b, "B", 2 * rows))
        return [_Weights(*pair, *halves) for *pair, halves in zip(ws, rs, biases, strict=True)]

    def split(self, weight: Value, role: str, *shape: int) -> list[Value]:
        """A weight's part for each direction, which has this shape."""
        op, wanted = self._op, (self.directions, *shape)
        if weight.ndim != len(wanted) or weight.static_shape not in (None, wanted):
            raise Refusal(f'"{weight.name}" must have the shape {wanted}')
        parts = self._by_direction(op.parameter(weight, role))
        return [op.Reshape(part, shape=shape) for part in parts]

    def functions(self, given: list[Activation], count: int) -> list[list[Activation]]:
        """Each direction's activations."""
        if len(given) < count * self.directions:
            raise Refusal(f"it needs {count} activations for each direction")
        return [given[at * count : (at + 1) * count] for at in range(self.directions)]

    def run(self, parts: Sequence[tuple[Value, Value, Cell]], *initial: Value | None) -> list[Value]:
        """All hidden states, and the last of each state. A direction is the input's weight and bias, and its cell."""
        op, x = self._op, self._x
        blank = [zeros((self.units,), x)] * self.directions
        firsts = [self._by_direction(self._swapped(each)) if each else blank for each in initial]
        found = []
        for at, ((w, bias, cell), is_backward) in enumerate(zip(parts, self._backwards, strict=True)):
            shares = op.FC(self._reversed(x) if is_backward else x, w, bias, axis=2)
            states = recur(op, cell, shares, [each[at] for each in firsts])
            for history, last in states:
                history.dims, last.dims = (*x.shape[:2], self.units), (1, x.shape[1], self.units)
            hidden = self._reversed(states[0][0]) if is_backward else states[0][0]
            found.append([op.onnx.Unsqueeze(self._masked(hidden), [1]), *(self._last(*each) for each in states)])
        hiddens, *lasts = zip(*found, strict=True)
        y = op.onnx.Concat(*hiddens, axis=1)
        y = op.onnx.Transpose(y, perm=[2, 0, 1, 3]) if self._layout else y
        return [y, *(self._swapped(op.onnx.Concat(*each, axis=0)) for each in lasts)]

    def _by_direction(self, x: Value) -> list[Value]:
        return [x] if self.directions == 1 else list(self._op.Split(x, outputs=2, axis=0))

    def _swapped(self, x: Value) -> Any:
        return self._op.onnx.Transpose(x, perm=[1, 0, 2]) if self._layout else x

    def _reversed(self, x: Value) -> Value:
        op, (time, batch, _) = self._op, x.shape
        result: Value = op.ReversePackedSegs(x, self._lengths or op.filled((batch,), op.sizes.tensor(time)))
        result.dims = x.dims
        return result

    def _masked(self, history: Value) -> Any:
        """Zeros after each sequence's end. The cell runs on over the padding, which no earlier step can see."""
        if self._lengths is None:
            return history
        onnx, times = self._op.onnx, count_to(self._op, history.shape[0])
        is_running = onnx.Less(onnx.Unsqueeze(times, [1, 2]), onnx.Unsqueeze(self._lengths, [1]))
        # Where would broadcast it with Expand, which takes no bools in Caffe2.
        is_running = self._op.And(is_running, self._op.filled(history.shape, constant(True, is_running.dtype)))
        is_running.dims = history.dims
        return onnx.Where(is_running, history, zeros((), history))

    def _last(self, history: Value, last: Value) -> Any:
        """Each sequence's last state. As in ONNX Runtime, a length of 0 gives zeros."""
        if self._lengths is None:
            return last
        op = self._op
        rows = op.Transpose(op.onnx.Pad(history, [1, 0, 0, 0, 0, 0]), axes=[1, 0, 2])
        result = op.ExpandDims(op.Gather(rows, self._lengths, axis=1, match_outer=1), dims=[0])
        result.dims = last.dims
        return result


def _clipped(op: Builder, x: Value, clip: float | None) -> Any:
    return x if clip is None else op.Clip(x, min=-clip, max=clip)


@rule()
def RNN(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    *,
    direction: Direction,
    activations: Sequence[str],
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    hidden_size: int | None = None,
    layout: Flag = 0,
    clip: float | None = None,
) -> Any:
    def part(weights: _Weights, functions: list[Activation]) -> tuple[Value, Value, Cell]:
        def cell(share: Value, time: Value, h: Value) -> list[Value]:
            return [functions[0](_clipped(op, op.Add(share, op.FC(h, weights.r, weights.r_bias, axis=2)), clip))]

        return weights.w, weights.w_bias, cell

    layer = _Layer(op, x, sequence_lens, direction, layout)
    named = layer.functions([*_activations(op, activations, activation_alpha, activation_beta)], 1)
    return layer.run([*map(part, layer.weights(w, r, b, 1, hidden_size), named)], initial_h)


@rule()
def GRU(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    *,
    direction: Direction,
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    hidden_size: int | None = None,
    layout: Flag = 0,
    clip: float | None = None,
    linear_before_reset: int,
) -> Any:
    def apart(gates: Value, axis: int) -> Any:
        """The update and reset gates, and the candidate."""
        return op.Split(gates, outputs=2, axis=axis, split=[2 * layer.units, layer.units])

    def part(weights: _Weights, functions: list[Activation]) -> tuple[Value, Value, Cell]:
        (f, g), (of_gates, of_candidate) = functions, zip(apart(weights.r, 0), apart(weights.r_bias, 0), strict=True)

        def cell(share: Value, time: Value, h: Value) -> list[Value]:
            gates, candidate = apart(share, 2)
            gates = f(_clipped(op, op.Add(gates, op.FC(h, *of_gates, axis=2)), clip))
            update, reset = op.Split(gates, outputs=2, axis=2)
            if linear_before_reset:
                recalled = op.Mul(reset, op.FC(h, *of_candidate, axis=2))
            else:
                recalled = op.FC(op.Mul(reset, h), *of_candidate, axis=2)
            candidate = g(_clipped(op, op.Add(candidate, recalled), clip))
            return [op.Add(candidate, op.Mul(update, op.Sub(h, candidate)))]

        return weights.w, weights.w_bias, cell

    layer = _Layer(op, x, sequence_lens, direction, layout)
    named = layer.functions([*_activations(op, activations, activation_alpha, activation_beta)], 2)
    return layer.run([*map(part, layer.weights(w, r, b, 3, hidden_size), named)], initial_h)


_LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh") * 2


@rule()
def LSTM(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    *,
    direction: Direction,
    activations: Sequence[str] = _LSTM_ACTIVATIONS,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    hidden_size: int | None = None,
    layout: Flag = 0,
    clip: float | None = None,
    input_forget: Flag,
) -> Any:
    def reordered(weight: Value) -> Any:
        """The gates in LSTMUnit's order."""
        i, o, f, c = op.Split(weight, outputs=4, axis=0)
        return op.Concat(i, f, o, c, axis=0)

    def part(stored: _Weights, functions: list[Activation], peepholes: Value | None) -> tuple[Value, Value, Cell]:
        weights, (f, g, squash) = _Weights(*map(reordered, stored)), functions
        peep_i, peep_o, peep_f = op.Split(peepholes, outputs=3, axis=0) if peepholes else [None] * 3

        def gate(total: Value, peephole: Value | None, c: Value) -> Value:
            return f(_clipped(op, op.Add(total, op.Mul(c, peephole)) if peephole else total, clip))

        def cell(share: Value, time: Value, h: Value, c: Value) -> list[Value]:
            gates = op.Add(share, op.FC(h, weights.r, weights.r_bias, axis=2))
            if is_plain:
                return list(op.LSTMUnit(h, c, gates, time, outputs=2, sequence_lengths=0))
            adding, keeping, showing, candidate = op.Split(gates, outputs=4, axis=2)
            adding = gate(adding, peep_i, c)
            keeping = op.Add(op.Negative(adding), 1) if input_forget else gate(keeping, peep_f, c)
            c = op.Add(op.Mul(keeping, c), op.Mul(adding, g(_clipped(op, candidate, clip))))
            return [op.Mul(gate(showing, peep_o, c), squash(c)), c]

        return weights.w, weights.w_bias, cell

    is_plain = tuple(activations) == _LSTM_ACTIVATIONS[: len(activations)] and clip is None and not (p or input_forget)
    layer = _Layer(op, x, sequence_lens, direction, layout)
    named = layer.functions([*_activations(op, activations, activation_alpha, activation_beta)], 3)
    weights = layer.weights(w, r, b, 4, hidden_size)
    peepholes: Sequence[Value | None] = layer.split(p, "P", 3 * layer.units) if p else [None] * layer.directions
    return layer.run([*map(part, weights, named, peepholes)], initial_h, initial_c)


@rule()
def ReverseSequence(op: Builder, x: Value, sequence_lens: Value, *, batch_axis: Flag, time_axis: Flag) -> Any:
    if batch_axis == time_axis:
        raise Refusal("isn't valid ONNX: its batch_axis is its time_axis")
    order = [time_axis, batch_axis, *range(2, x.ndim)]
    by_time = op.onnx.Transpose(x, perm=order)
    result = op.ReversePackedSegs(by_time, sequence_lens)
    result.dims = by_time.dims
    return op.onnx.Transpose(result, perm=order)
