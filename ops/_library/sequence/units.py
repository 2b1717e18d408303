"""The elementwise parts of LSTM and GRU cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    GradientOp,
    OperatorError,
    Refused,
    Rows,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    inline,
    kernel,
    operator,
    type_name,
)
from netbrew.ops.vector.simd import LANES, Vec, load, store, zeros
from netbrew.ops.vector.vmath import sigmoid, tanh

_NO_LENGTHS = np.empty(0, np.int32)
_LENGTHS, _TIME = np.array([3, 2, 0], np.int32), np.array([2], np.int32)
_GATE_COST = 8  # for each gate's exponential


def _check(states: Sequence[Spec], gates: Spec, count: int, clock: Sequence[Spec], sequence_lengths: bool) -> None:
    """Raise unless a recurrent unit's inputs fit. `clock` is the lengths, if there are any, and the time step."""
    if len(clock) != 1 + sequence_lengths:
        wanted = "the lengths and the time step" if sequence_lengths else "the time step alone"
        raise OperatorError(f"with sequence_lengths={sequence_lengths:d}, it takes {wanted} after the gates")
    first = states[0]
    if first.ndim != 3 or first.shape[0] != 1:
        raise ShapeError(f"{first} must have shape (1, batch, units)")
    _, batch, units = first.shape
    for state in states:
        state.require_shape(first.shape, f"to match {first}")
        if state.dtype != first.dtype:
            raise ShapeError(f"{state} is {type_name(state.dtype)}, but {first} is {type_name(first.dtype)}")
    gates.require_shape((1, batch, count * units), f"to hold {count} gates for {first}")
    for spec in clock:
        if spec.dtype not in INDICES:
            raise ShapeError(f"{spec} is {type_name(spec.dtype)}, but must be int32 or int64")
    clock[-1].require_size(1, "as the time step")
    if sequence_lengths:
        clock[0].require_size(batch, f"as the lengths for {first}")


def _rows(*tensors: Tensor) -> list[Tensor]:
    return [tensor.reshape(-1, tensor.shape[2]) for tensor in tensors]


def _timing(clock: Sequence[Tensor]) -> tuple[Tensor | Array, Tensor]:
    return clock[0] if len(clock) == 2 else _NO_LENGTHS, clock[-1]


@inline
def _has_ended(lengths: Flat, time: Flat, row: int) -> bool:
    return len(lengths) > 0 and time[0] >= lengths[row]


@inline
def _carry(source: Rows, target: Rows, row: int, drop: bool) -> None:
    """Hand a row on as it is, or as zeros."""
    width = target.shape[1]
    for i in range(0, width, LANES):
        value = zeros(target) if drop else load(source, row * width + i, width - i)
        store(target, row * width + i, value, width - i)


def _ended_in_numpy(new: Array, old: Array, clock: Sequence[Array], drop_states: bool) -> Array:
    running = clock[-1].item() < clock[0].reshape(-1, 1) if len(clock) == 2 else True
    return np.where(running, new, 0 if drop_states else old)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@inline
def _lstm_gates(gates: Rows, at: int, units: int, count: int, forget_bias: float) -> tuple[Vec, Vec, Vec, Vec]:
    return (
        sigmoid(load(gates, at, count)),
        sigmoid(load(gates, at + units, count) + forget_bias),
        sigmoid(load(gates, at + 2 * units, count)),
        tanh(load(gates, at + 3 * units, count)),
    )


@kernel(split="H")
def _lstm(
    H_prev: Rows,
    C_prev: Rows,
    gates: Rows,
    H: Rows,
    C: Rows,
    lengths: Flat,
    time: Flat,
    forget_bias: float,
    drop: bool,
    start: int,
    stop: int,
) -> None:
    units = H.shape[1]
    for row in range(start, stop):
        if _has_ended(lengths, time, row):
            _carry(H_prev, H, row, drop)
            _carry(C_prev, C, row, drop)
            continue
        for unit in range(0, units, LANES):
            at, count = row * units + unit, units - unit
            i, f, o, g = _lstm_gates(gates, 4 * row * units + unit, units, count, forget_bias)
            c = f * load(C_prev, at, count) + i * g
            store(C, at, c, count)
            store(H, at, o * tanh(c), count)


@kernel(split="C")
def _lstm_gradient(
    C_prev: Rows,
    gates: Rows,
    C: Rows,
    dH: Rows,
    dC: Rows,
    dH_prev: Rows,
    dC_prev: Rows,
    dgates: Rows,
    lengths: Flat,
    time: Flat,
    forget_bias: float,
    drop: bool,
    start: int,
    stop: int,
) -> None:
    units = C.shape[1]
    for row in range(start, stop):
        ended = _has_ended(lengths, time, row)
        _carry(dH, dH_prev, row, drop or not ended)
        if ended:
            _carry(dC, dC_prev, row, drop)
            _carry(gates, dgates, row, ended)
            continue
        for unit in range(0, units, LANES):
            at, gate, count = row * units + unit, 4 * row * units + unit, units - unit
            i, f, o, g = _lstm_gates(gates, gate, units, count, forget_bias)
            squashed, dh = tanh(load(C, at, count)), load(dH, at, count)
            dc = load(dC, at, count) + dh * o * (1 - squashed * squashed)
            store(dC_prev, at, dc * f, count)
            store(dgates, gate, dc * g * i * (1 - i), count)
            store(dgates, gate + units, dc * load(C_prev, at, count) * f * (1 - f), count)
            store(dgates, gate + 2 * units, dh * squashed * o * (1 - o), count)
            store(dgates, gate + 3 * units, dc * i * (1 - g * g), count)


@operator(
    outputs="H C",
    types={"H_prev C_prev gates": FLOATS},
    gradient=GradientOp(reads="H_prev C_prev gates clock H C dH dC", writes="dH_prev dC_prev dgates"),
    samples=[
        Sample((1, 3, 19), (1, 3, 19), (1, 3, 76), _LENGTHS, _TIME, forget_bias=0.5),
        Sample((1, 3, 2), (1, 3, 2), (1, 3, 8), _LENGTHS, _TIME, drop_states=True),
        Sample((1, 2, 3), (1, 2, 3), (1, 2, 12), _TIME, sequence_lengths=False),
        Sample((1, 0, 3), (1, 0, 3), (1, 0, 12), _NO_LENGTHS, _TIME),
        Refused((1, 3, 2), (1, 3, 2), (1, 3, 6), _LENGTHS, _TIME, says="to hold 4 gates"),
        Refused((1, 2, 2), (1, 2, 2), (1, 2, 8), _LENGTHS, _TIME, says="must have 2 elements"),
        Refused((1, 2, 2), (1, 2, 2), (1, 2, 8), _TIME, says="the lengths and the time step"),
    ],
)
def LSTMUnit(
    H_prev: Spec,
    C_prev: Spec,
    gates: Spec,
    *clock: Spec,
    forget_bias: float = 0.0,
    drop_states: bool = False,
    sequence_lengths: bool = True,
) -> list[Spec]:
    """An LSTM's next hidden and cell states, from its input, forget, output and candidate gates before activation.

    `clock` is the sequences' lengths, if `sequence_lengths`, and then the time step. A sequence that has ended keeps
    its states, or gets zeros with `drop_states`.
    """
    _check([H_prev, C_prev], gates, 4, clock, sequence_lengths)
    return [H_prev.like()] * 2


@LSTMUnit.lowering
def _(
    steps: Steps,
    H_prev: Tensor,
    C_prev: Tensor,
    gates: Tensor,
    clock: list[Tensor],
    H: Tensor,
    C: Tensor,
    forget_bias: float,
    drop_states: bool,
) -> None:
    rows = _rows(H_prev, C_prev, gates, H, C)
    steps.run(_lstm, *rows, *_timing(clock), forget_bias, drop_states, cost=_GATE_COST * gates.size)


@LSTMUnit.in_numpy
def _(
    H_prev: Array, C_prev: Array, gates: Array, clock: list[Array], forget_bias: float, drop_states: bool
) -> list[Array]:
    i, f, o, g = np.split(gates, 4, axis=2)
    C = _logistic(f + forget_bias) * C_prev + _logistic(i) * np.tanh(g)
    H = _logistic(o) * np.tanh(C)
    return [_ended_in_numpy(new, old, clock, drop_states) for new, old in ((H, H_prev), (C, C_prev))]


@operator(outputs="dH_prev dC_prev dgates", types={"H_prev C_prev gates": FLOATS})
def LSTMUnitGradient(
    H_prev: Spec,
    C_prev: Spec,
    gates: Spec,
    *rest: Spec,
    forget_bias: float = 0.0,
    drop_states: bool = False,
    sequence_lengths: bool = True,
) -> list[Spec]:
    """The gradient of LSTMUnit, from its inputs, its outputs and their gradients."""
    _check([H_prev, C_prev, *rest[-4:]], gates, 4, rest[:-4], sequence_lengths)
    return [H_prev.like(), C_prev.like(), gates.like()]


@LSTMUnitGradient.lowering
def _(
    steps: Steps,
    C_prev: Tensor,
    gates: Tensor,
    rest: list[Tensor],
    dH_prev: Tensor,
    dC_prev: Tensor,
    dgates: Tensor,
    forget_bias: float,
    drop_states: bool,
) -> None:
    *clock, _, C, dH, dC = rest
    rows = _rows(C_prev, gates, C, dH, dC, dH_prev, dC_prev, dgates)
    steps.run(_lstm_gradient, *rows, *_timing(clock), forget_bias, drop_states, cost=_GATE_COST * gates.size)


@kernel(split="H")
def _gru(H_prev: Rows, gates: Rows, H: Rows, lengths: Flat, time: Flat, drop: bool, start: int, stop: int) -> None:
    units = H.shape[1]
    for row in range(start, stop):
        if _has_ended(lengths, time, row):
            _carry(H_prev, H, row, drop)
            continue
        for unit in range(0, units, LANES):
            at, gate, count = row * units + unit, 3 * row * units + unit, units - unit
            u, g = sigmoid(load(gates, gate + units, count)), tanh(load(gates, gate + 2 * units, count))
            store(H, at, u * load(H_prev, at, count) + (1 - u) * g, count)


@kernel(split="dH")
def _gru_gradient(
    H_prev: Rows,
    gates: Rows,
    dH: Rows,
    dH_prev: Rows,
    dgates: Rows,
    lengths: Flat,
    time: Flat,
    drop: bool,
    start: int,
    stop: int,
) -> None:
    units = dH.shape[1]
    for row in range(start, stop):
        ended = _has_ended(lengths, time, row)
        if ended:
            _carry(dH, dH_prev, row, drop)
            _carry(gates, dgates, row, ended)
            continue
        for unit in range(0, units, LANES):
            at, gate, count = row * units + unit, 3 * row * units + unit, units - unit
            u, g = sigmoid(load(gates, gate + units, count)), tanh(load(gates, gate + 2 * units, count))
            dh = load(dH, at, count)
            store(dH_prev, at, dh * u, count)
            store(dgates, gate, zeros(dgates), count)
            store(dgates, gate + units, dh * (load(H_prev, at, count) - g) * u * (1 - u), count)
            store(dgates, gate + 2 * units, dh * (1 - u) * (1 - g * g), count)


@operator(
    outputs="H",
    types={"H_prev gates": FLOATS},
    gradient=GradientOp(reads="H_prev gates clock H dH", writes="dH_prev dgates"),
    ignores="forget_bias",
    samples=[
        Sample((1, 3, 19), (1, 3, 57), _LENGTHS, _TIME),
        Sample((1, 3, 2), (1, 3, 6), _LENGTHS, _TIME, drop_states=True),
        Sample((1, 2, 3), (1, 2, 9), _TIME, sequence_lengths=False),
        Refused((3, 2), (3, 6), _LENGTHS, _TIME, says="(1, batch, units)"),
    ],
)
def GRUUnit(H_prev: Spec, gates: Spec, *clock: Spec, drop_states: bool = False, sequence_lengths: bool = True) -> Spec:
    """A GRU's next state, from its reset, update and candidate gates before activation. The rest is as in LSTMUnit.

    The reset gate isn't read: it has already gone into the candidate.
    """
    _check([H_prev], gates, 3, clock, sequence_lengths)
    return H_prev.like()


@GRUUnit.lowering
def _(steps: Steps, H_prev: Tensor, gates: Tensor, clock: list[Tensor], H: Tensor, drop_states: bool) -> None:
    steps.run(_gru, *_rows(H_prev, gates, H), *_timing(clock), drop_states, cost=_GATE_COST * gates.size)


@GRUUnit.in_numpy
def _(H_prev: Array, gates: Array, clock: list[Array], drop_states: bool) -> Array:
    _, u, g = np.split(gates, 3, axis=2)
    return _ended_in_numpy(_logistic(u) * H_prev + _logistic(-u) * np.tanh(g), H_prev, clock, drop_states)


@operator(outputs="dH_prev dgates", types={"H_prev gates": FLOATS}, ignores="forget_bias")
def GRUUnitGradient(
    H_prev: Spec, gates: Spec, *rest: Spec, drop_states: bool = False, sequence_lengths: bool = True
) -> list[Spec]:
    """The gradient of GRUUnit, from its inputs, its output and that one's gradient."""
    _check([H_prev, *rest[-2:]], gates, 3, rest[:-2], sequence_lengths)
    return [H_prev.like(), gates.like()]


@GRUUnitGradient.lowering
def _(
    steps: Steps, H_prev: Tensor, gates: Tensor, rest: list[Tensor], dH_prev: Tensor, dgates: Tensor, drop_states: bool
) -> None:
    *clock, _, dH = rest
    rows = _rows(H_prev, gates, dH, dH_prev, dgates)
    steps.run(_gru_gradient, *rows, *_timing(clock), drop_states, cost=_GATE_COST * gates.size)
