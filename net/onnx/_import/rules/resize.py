"""Resize, one axis at a time. The positions and weights are ONNX operators, which fold where the sizes are known."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import exact_quotient
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.fill import count_to
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import FLOAT, INT64, Value, constant, zeros
from netbrew.net.onnx._sizes import Dim
from netbrew.net.onnx._types import element_code

Coordinates: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_TIE = 1e-6  # as in ONNX Runtime, a position this near to a half is one, since float32 can miss it


class _Axis:
    """An axis that goes from `size` to `target`. `scale` is what the node gives, or else their ratio."""

    def __init__(self, op: Builder, index: int, size: Dim, goal: Dim | Value) -> None:
        """The goal is the target, or the scale as a float scalar."""
        self.op, self.index, self.size = op, index, size
        self.old = op.sizes.tensor(size, FLOAT)
        self.target = self._scaled(goal) if isinstance(goal, Value) else goal
        self.new = op.sizes.tensor(self.target, FLOAT)
        self.scale = goal if isinstance(goal, Value) else self._ratio()

    def _scaled(self, scale: Value) -> Dim:
        if scale.scalar is not None and not 0 < scale.scalar < np.inf:
            raise Refusal(f"its scales must be positive, not {scale.scalar}")
        if scale.scalar is not None and scale.scalar % 1 == 0:
            return self.size * int(scale.scalar)
        return self.op.sizes.elements(self.op.onnx.Cast(self.op.onnx.Mul(self.old, scale), to=element_code(INT64)))[0]

    def _ratio(self) -> Value:
        exact = exact_quotient(self.target, self.size)
        return constant(exact, FLOAT) if isinstance(exact, int) else self.op.onnx.Div(self.new, self.old)

    def positions(self, coordinates: Coordinates) -> Any:
        """Where each output element lies among the input's."""
        onnx = self.op.onnx
        steps = onnx.Cast(count_to(self.op, self.target), to=element_code(FLOAT))
        if coordinates == "align_corners":
            return onnx.Div(onnx.Mul(steps, onnx.Sub(self.old, 1)), onnx.Max(onnx.Sub(self.new, 1), 1))
        if coordinates == "asymmetric":
            return onnx.Div(steps, self.scale)
        centres = onnx.Div(onnx.Add(steps, 0.5), self.scale)
        if coordinates == "tf_half_pixel_for_nn":
            return centres
        positions = onnx.Sub(centres, 0.5)
        if coordinates == "pytorch_half_pixel":  # a single element lies at 0
            return onnx.Mul(positions, onnx.Min(onnx.Sub(self.new, 1), 1))
        if coordinates == "half_pixel_symmetric":
            return onnx.Add(positions, onnx.Mul(onnx.Sub(self.old, onnx.Div(self.new, self.scale)), 0.5))
        return positions

    def clipped(self, positions: Value) -> Any:
        return self.op.onnx.Min(self.op.onnx.Max(positions, 0), self.op.onnx.Sub(self.old, 1))

    def take(self, x: Value, positions: Value) -> Any:
        indices = self.op.onnx.Cast(self.clipped(positions), to=element_code(INT64))
        return self.op.onnx.Gather(x, indices, axis=self.index)


def _nearest(axis: _Axis, x: Value, positions: Value, rounding: Rounding) -> Any:
    onnx = axis.op.onnx
    if not rounding.startswith("round"):
        return axis.take(x, (onnx.Floor if rounding == "floor" else onnx.Ceil)(positions))
    low = onnx.Floor(positions)
    excess = onnx.Sub(onnx.Sub(positions, low), 0.5)
    goes_up = onnx.GreaterOrEqual(excess, -_TIE) if rounding == "round_prefer_ceil" else onnx.Greater(excess, _TIE)
    return axis.take(x, onnx.Add(low, onnx.Cast(goes_up, to=element_code(FLOAT))))


def cubic_weight(op: Builder, distance: Value, is_near: bool, a: float) -> Any:
    """Keys's kernel, by Horner's rule."""
    first, *others = (a + 2, -a - 3, 0, 1) if is_near else (a, -5 * a, 8 * a, -4 * a)
    return functools.reduce(lambda total, term: op.onnx.Add(op.onnx.Mul(distance, total), term), others, first)


def _blended(axis: _Axis, x: Value, positions: Value, cubic: float | None, exclude_outside: Flag) -> Any:
    onnx = axis.op.onnx
    low = onnx.Floor(positions)
    taps = [onnx.Add(low, offset) for offset in ((0, 1) if cubic is None else (0, 1, -1, 2))]
    distances = [onnx.Abs(onnx.Sub(positions, tap)) for tap in taps]
    weights = [
        onnx.Sub(1, distance) if cubic is None else cubic_weight(axis.op, distance, index < 2, cubic)
        for index, distance in enumerate(distances)
    ]
    if exclude_outside:
        nothing = zeros((), positions)
        weights = [onnx.Where(onnx.Equal(t, axis.clipped(t)), w, nothing) for t, w in zip(taps, weights, strict=True)]
        total = functools.reduce(onnx.Add, weights)
        weights = [onnx.Div(weight, total) for weight in weights]
    column = [axis.target, *[1] * (x.ndim - 1 - axis.index)]
    factors = (onnx.Cast(reshape(axis.op, weight, column), to=element_code(x.dtype)) for weight in weights)
    terms = (onnx.Mul(axis.take(x, tap), factor) for tap, factor in zip(taps, factors, strict=True))
    return functools.reduce(onnx.Add, terms)


def _repeats(x: Value, axes: list[_Axis], coordinates: Coordinates, rounding: Rounding) -> dict[int, float] | None:
    """The scales of an image's rows and columns, if each pixel is simply repeated."""
    is_plain = (coordinates in ("asymmetric", "tf_half_pixel_for_nn") and rounding == "floor") or (
        coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    )
    scales = {axis.index: axis.scale.scalar or 0.5 for axis in axes}
    is_whole = all(scale % 1 == 0 for scale in scales.values())
    return scales if is_plain and is_whole and x.ndim == 4 and x.dtype.kind == "f" and min(scales) >= 2 else None


def _scalars(op: Builder, scales: Value | None) -> Sequence[Value]:
    """Where PyTorch works scales out from shapes, it joins them to the constant ones of the batch and the channels."""
    if scales is None or scales.array is not None:
        return [constant(scale, FLOAT) for scale in (scales.tolist() if scales else [])]
    if scales.step and scales.step.op_def.type == "Concat":
        return [scalar for piece in scales.step.inputs for scalar in _scalars(op, piece)]
    return [op.onnx.Gather(scales, op.sizes.tensor(index)) for index in range(scales.size(0))]


@rule(ignores="extrapolation_value")  # like the input roi, it is for tf_crop_and_resize, which is refused
def Resize(
    op: Builder,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    opset: int,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Coordinates = "asymmetric",
    nearest_mode: Rounding = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    axes: list[int] | None = None,
) -> Any:
    if opset < 11:  # the scales came second
        scales = roi
    chosen = list(map(x.axis, axes or range(x.ndim)))
    goals = op.sizes.elements(sizes) if sizes and sizes.static_shape != (0,) else _scalars(op, scales)
    if len(goals) != len(chosen):
        raise Refusal(f"it has {len(goals)} scales or sizes for {len(chosen)} axes")
    if mode != "nearest" and x.dtype.kind != "f":
        raise Refusal(f"the attribute mode={mode!r} is supported only for floats")
    every = (_Axis(op, index, x.shape[index], goal) for index, goal in zip(chosen, goals, strict=True))
    changing = [axis for axis in every if axis.scale.scalar != 1]
    if not changing:
        return x
    if mode == "nearest" and (repeats := _repeats(x, changing, coordinate_transformation_mode, nearest_mode)):
        result = op.ResizeNearest(x, height_scale=repeats.get(2, 1.0), width_scale=repeats.get(3, 1.0))
        targets = {axis.index: axis.target for axis in changing}
        result.dims = tuple(targets.get(index, size) for index, size in enumerate(x.shape))
        return result
    for axis in reversed(changing):
        positions = axis.positions(coordinate_transformation_mode)
        if mode != "nearest":
            x = _blended(axis, x, positions, cubic_coeff_a if mode == "cubic" else None, exclude_outside)
            continue
        if opset < 11:  # ONNX Runtime rounds up where it shrinks
            positions = op.onnx.Where(op.onnx.Less(axis.scale, 1), op.onnx.Ceil(positions), positions)
        x = _nearest(axis, x, positions, nearest_mode)
    return x


@rule()
def Upsample(op: Builder, x: Value, scales: Value, *, mode: Literal["nearest", "linear"]) -> Any:
    return Resize(op, x, scales, None, None, opset=10, mode=mode)
