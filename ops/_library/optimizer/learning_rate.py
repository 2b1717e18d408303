"""Learning-rate schedules. Each policy is a few pieces, and each piece follows one of five curves."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, cast

import numpy as np

from netbrew.ops._library.optimizer.counter import ITERATION
from netbrew.ops.kit import (
    Array,
    Double,
    Fault,
    Flat,
    OperatorError,
    Refused,
    Rows,
    Sample,
    Spec,
    Steps,
    Tensor,
    did_you_mean,
    inline,
    kernel,
    no_gradient,
    operator,
)


@dataclass(frozen=True)
class Schedule:
    """A policy, and the arguments of all policies."""

    policy: str
    gamma: float = 0.0
    power: float = 0.0
    stepsize: int = 0
    max_iter: int = -1
    num_iter: int = 0
    num_iter_1: int = 0
    num_iter_2: int = 0
    multiplier: float = 0.5
    multiplier_1: float | None = None  # 1 for gate and 0 for slope
    multiplier_2: float | None = None
    start_multiplier: float = 0.0
    end_multiplier: float = 0.0
    m1: float = 0.5
    m2: float = 0.5
    m3: float = 0.5
    n1: int = 0
    n2: int = 0
    active_first: bool = True
    active_period: int = -1
    inactive_period: int = -1
    min_lr: float = 0.1
    max_lr: float | None = None  # 0.005 for cyclical and 0.5 for cosine
    decay: float = 1.0
    period: int = 50
    t_mult: float = 1.0
    lr_shrink: float = 0.99
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000
    cyclical_max_lr: float = 0.05
    cyclical_step_size: int = 1_000_000
    cyclical_decay: float = 1.0
    cosine_min_lr: float = 0.1
    cosine_max_lr: float = 0.5
    cosine_period: int = 50
    cosine_t_mult: float = 1.0
    cosine_lr_shrink: float = 0.99

    def above(self, name: str, bound: int = 0) -> float:
        """An argument that the policy has no meaning without."""
        value: float = getattr(self, name)
        if not value > bound:
            raise OperatorError(f'the policy "{self.policy}" needs {name} above {bound}, but it is {value}')
        return value

    def ignored(self) -> dict[str, str]:
        """The arguments that are set, but that the policy doesn't read: most often, `policy` was forgotten."""
        if self.policy not in _POLICIES:
            return {}
        seen = _Watched(self)
        try:
            _POLICIES[self.policy](cast(Schedule, seen), 1.0)
        except OperatorError:  # the shape rule says what is missing
            return {}
        unread = (each for each in fields(Schedule)[1:] if each.name not in seen.names)
        reason = f'with the policy "{self.policy}", which has no use for it'
        return {each.name: reason for each in unread if getattr(self, each.name) != each.default}


class _Watched:
    """Stands for a Schedule, and notes which of its arguments are read."""

    def __init__(self, schedule: Schedule) -> None:
        self.names: set[str] = set()
        self._schedule = schedule

    def __getattr__(self, name: str) -> Any:
        self.names.add(name)
        return getattr(self._schedule, name)

    above = Schedule.above


@dataclass(frozen=True)
class SubSchedule(Schedule):
    lr_scale: float = 1.0


POWER, STAIRS, SQUARE_WAVE, TRIANGLE_WAVE, COSINE = range(5)


class Piece(NamedTuple):
    """From iteration `first` on, the multiplier is `scale * max(curve(iteration - origin, *shape), floor)`."""

    curve: int
    shape: tuple[float, ...]
    first: float = 0
    origin: float = 0
    scale: float = 1
    floor: float = -math.inf

    def after(self, first: float) -> Piece:
        return self._replace(first=first, origin=first)

    def row(self) -> list[float]:
        return [self.first, self.origin, self.scale, self.floor, self.curve, *(*self.shape, 0, 0, 0)[:5]]


@inline
def curve_at(kind: float, t: float, a: float, b: float, c: float, d: float, e: float) -> float:
    if kind == POWER:
        return math.pow(a + b * t, c)
    if kind == STAIRS:  # times `a` every `b` steps
        return math.pow(a, t // b)
    if kind == SQUARE_WAVE:  # `c` for `a` steps, then the opposite for `b`
        return c if t % (a + b) < a else 1 - c
    if kind == TRIANGLE_WAVE:  # up to `a` in `b` steps and down again, each peak `c` times as high as the last
        return 1 + (a - 1) * (1 - abs(t % (2 * b) / b - 1)) * math.pow(c, t // (2 * b))
    # From `b` down to `a` in `c` steps. Each restart is `d` times as long and `e` times as high.
    restarts = t // c if d == 1 else np.floor(math.log(1 + t / c * (d - 1)) / math.log(d) + 1e-12)
    length = c * math.pow(d, restarts)
    began = c * restarts if d == 1 else (length - c) / (d - 1)
    return math.pow(e, restarts) * (a + (b - a) * (1 + math.cos(math.pi * (t - began) / length)) / 2)


@kernel(fault="the policy has no value at iteration {0}")
def _rate(iteration: Flat, pieces: Rows, base_lr: Double, lr: Flat) -> Fault:
    now, chosen = iteration[0], 0
    for index in range(len(pieces)):
        if pieces[index, 0] <= now:
            chosen = index
    _, origin, scale, floor, kind, a, b, c, d, e = pieces[chosen]
    multiplier = curve_at(kind, now - origin, a, b, c, d, e)
    if math.isnan(multiplier):
        return now, 0
    lr[0] = base_lr * scale * max(multiplier, floor)
    return None


def _level(value: float, first: float = 0) -> Piece:
    return Piece(POWER, (value, 0, 1), first)


def _line(begin: float, end: float, length: float) -> Piece:
    return Piece(POWER, (begin, (end - begin) / max(length, 1), 1))


def _inverse(s: Schedule) -> Piece:
    return Piece(POWER, (1, s.gamma, -s.power))


def _given(value: float | None, default: float) -> float:
    return default if value is None else value


def _alternating(s: Schedule) -> Piece:
    active, inactive = s.above("active_period", -1), s.above("inactive_period", -1)
    if active + inactive == 0:
        raise OperatorError("active_period and inactive_period can't both be 0")
    return Piece(SQUARE_WAVE, (active, inactive, 1) if s.active_first else (inactive, active, 0))


def _slope(s: Schedule) -> list[Piece]:
    begin, end = _given(s.multiplier_1, 0), _given(s.multiplier_2, 0)
    line = _line(begin, end, s.above("num_iter_2", s.num_iter_1) - s.num_iter_1)
    return [_level(begin), line.after(s.num_iter_1)._replace(floor=end)]


def _triangles(max_lr: float, base_lr: float, stepsize: float, decay: float) -> Piece:
    if base_lr == 0:
        raise OperatorError("a cyclical policy needs a base_lr other than 0")
    return Piece(TRIANGLE_WAVE, (abs(max_lr / base_lr), stepsize, decay))


def _warmed_up(s: Schedule, then: Piece) -> list[Piece]:
    level, flat, rising = s.start_warmup_multiplier, s.constant_warmup_num_iter, s.linear_warmup_num_iter
    return [_level(level), _line(level, 1, rising).after(flat), then.after(flat + rising)]


def _composite_cosine(s: Schedule) -> list[Piece]:
    shape = s.cosine_min_lr, s.cosine_max_lr, s.above("cosine_period"), s.above("cosine_t_mult"), s.cosine_lr_shrink
    return _warmed_up(s, Piece(COSINE, shape))


def _warmup_cosine(s: Schedule) -> list[Piece]:
    """A linear warm-up and then a cosine decay, from iteration 1, which an optimizer's first step reads."""
    rising, total = s.above("num_iter", -1), s.above("max_iter", s.num_iter)
    if not 0 <= s.end_multiplier <= 1:
        raise OperatorError(f'the policy "{s.policy}" needs an end_multiplier from 0 to 1, not {s.end_multiplier:g}')
    return [
        _level(s.start_multiplier),
        _line(s.start_multiplier, 1, rising).after(1),
        Piece(COSINE, (s.end_multiplier, 1, total - rising, 1, 1)).after(rising + 1),
        _level(s.end_multiplier, total + 1),
    ]


_POLICIES: dict[str, Callable[[Schedule, float], list[Piece]]] = {
    "fixed": lambda s, _: [_level(1)],
    "step": lambda s, _: [Piece(STAIRS, (s.gamma, s.above("stepsize")))],
    "exp": lambda s, _: [Piece(STAIRS, (s.gamma, 1))],
    "inv": lambda s, _: [_inverse(s)],
    "poly": lambda s, _: [Piece(POWER, (1, -1 / s.above("max_iter"), s.power)), _level(s.power == 0, s.max_iter)],
    "gate": lambda s, _: [_level(_given(s.multiplier_1, 1)), _level(_given(s.multiplier_2, 1), s.num_iter)],
    "alter": lambda s, _: [_alternating(s)],
    "constantWarmup": lambda s, _: [_level(s.multiplier), _level(1, s.num_iter)],
    "linearWarmup": lambda s, _: [_line(s.start_multiplier, 1, s.num_iter), _level(1, s.num_iter)],
    "pieceWarmup": lambda s, _: [_level(s.m1), _level(s.m2, s.n1), _level(s.m3, max(s.n1, s.n2))],
    "hill": lambda s, _: [
        _line(s.start_multiplier, 1, s.num_iter),
        _inverse(s).after(s.num_iter)._replace(floor=s.end_multiplier),
    ],
    "slope": lambda s, _: _slope(s),
    "cyclical": lambda s, base_lr: [_triangles(_given(s.max_lr, 0.005), base_lr, s.above("stepsize"), s.decay)],
    "cosine": lambda s, _: [
        Piece(COSINE, (s.min_lr, _given(s.max_lr, 0.5), s.above("period"), s.above("t_mult"), s.lr_shrink))
    ],
    "constantThenLinearWarmup": lambda s, _: _warmed_up(s, _level(1)),
    "compositeCyclical": lambda s, base_lr: _warmed_up(
        s, _triangles(s.cyclical_max_lr, base_lr, s.above("cyclical_step_size"), s.cyclical_decay)
    ),
    "compositeCosine": lambda s, _: _composite_cosine(s),
    "warmupCosine": lambda s, _: _warmup_cosine(s),
}


def _simple(schedule: Schedule, base_lr: float) -> list[Piece]:
    if schedule.policy == "composite":
        raise OperatorError('a sub-policy can\'t be "composite" itself')
    if schedule.policy not in _POLICIES:
        known = [*_POLICIES, "composite"]
        hint = did_you_mean(schedule.policy, known) or f"The policies are {', '.join(known)}."
        raise OperatorError(f'there is no policy "{schedule.policy}"', hint)
    return _POLICIES[schedule.policy](schedule, base_lr)


def table_of_pieces(
    schedule: Schedule, base_lr: float, lengths: tuple[int, ...], parts: tuple[SubSchedule, ...]
) -> Array:
    """The table for the kernel, which follows the last piece that has begun."""
    if schedule.policy != "composite":
        return np.array([piece.row() for piece in _simple(schedule, base_lr)], np.float64)
    if min(lengths, default=0) <= 0:
        raise OperatorError(f'the policy "composite" needs positive sub_policy_num_iters, but has {list(lengths)}')
    rows = []
    for index in range(len(lengths)):
        if index >= len(parts):
            raise OperatorError(f"the argument sub_policy_{index}_policy is required")
        # Caffe2 counts these from iteration 1, and each sub-policy sees the iteration of the whole.
        first = sum(lengths[:index]) + (index > 0)
        for piece in _simple(parts[index], base_lr):
            rows.append(piece._replace(first=max(first, piece.first), scale=parts[index].lr_scale).row())
    return np.array(rows, np.float64)


def _reference(iteration: Array, base_lr: float, schedule: Schedule) -> Array:
    """The rate under the samples' policies. The family's own tests hold the others against their formulas."""
    t, s = iteration.item(), schedule
    multipliers = {"fixed": 1, "step": s.gamma ** (t // max(s.stepsize, 1)), "inv": (1 + s.gamma * t) ** -s.power}
    return np.array(base_lr * multipliers[s.policy], np.float32)


@operator(
    outputs="lr",
    types=ITERATION,
    gradient=no_gradient,
    reference=_reference,
    samples=[
        Sample(np.array([5]), base_lr=-0.1, policy="fixed"),
        Sample(np.array([25]), base_lr=0.1, policy="step", stepsize=10, gamma=0.5),
        Sample(np.array([25]), base_lr=1, policy="inv", gamma=0.1, power=0.75),
        Refused(np.array([5]), base_lr=0.1, policy="step", gamma=0.5, says="stepsize"),
        Refused(np.array([5]), base_lr=0.1, policy="warmupCosine", num_iter=9, max_iter=9, says="max_iter above 9"),
        Refused(np.array([5]), base_lr=0.1, policy="linearwarmup", says='Did you mean "linearWarmup"'),
    ],
)
def LearningRate(
    iteration: Spec,
    *,
    base_lr: float,
    schedule: Schedule,
    sub_policy_num_iters: tuple[int, ...] = (),
    sub_policy: tuple[SubSchedule, ...] = (),
) -> Spec:
    """`base_lr` times the multiplier that `policy` gives at this iteration, as a float32 scalar.

    The policies are fixed, step, exp, inv, poly, gate, alter, constantWarmup, linearWarmup, pieceWarmup, hill, slope,
    cyclical, cosine, constantThenLinearWarmup, compositeCyclical, compositeCosine, warmupCosine and composite. The last
    follows `sub_policy_0_policy` for `sub_policy_num_iters[0]` iterations and so on, each with arguments under its own
    prefix. warmupCosine rises from `start_multiplier` at iteration 1 to 1 in `num_iter` steps, falls along half a
    cosine to `end_multiplier` until `max_iter` steps are done, and stays there.
    """
    iteration.require_size(1)
    table_of_pieces(schedule, base_lr, sub_policy_num_iters, sub_policy)
    return Spec((), np.float32)


@LearningRate.lowering
def _(
    steps: Steps,
    iteration: Tensor,
    lr: Tensor,
    base_lr: float,
    schedule: Schedule,
    sub_policy_num_iters: tuple[int, ...],
    sub_policy: tuple[SubSchedule, ...],
) -> None:
    steps.run(_rate, iteration, table_of_pieces(schedule, base_lr, sub_policy_num_iters, sub_policy), base_lr, lr)
