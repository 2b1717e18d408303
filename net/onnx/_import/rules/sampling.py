"""GridSample, as a weighted sum of gathers: one for each corner of the cell that a position lies in."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Literal, TypeAlias

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import product
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.rules.resize import cubic_weight
from netbrew.net.onnx._import.rules.shape import reshape
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import INT64, Value, constant, zeros
from netbrew.net.onnx._sizes import Dim

Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]
_MAX_TAPS = 64


def _taps(
    op: Builder, grid: Value, size: Dim, mode: Mode, padding: Padding, align_corners: Flag
) -> list[tuple[Value, Value]]:
    """Along one axis, each neighbour's index and its weight. With zeros for padding, the index `size` is outside."""
    onnx, last = op.onnx, op.sizes.tensor(size - 1, grid.dtype)
    span, edge = (last, 0) if align_corners else (onnx.Add(last, 1), -0.5)

    def inside(position: Value) -> Any:
        if padding == "reflection":
            period, distance = onnx.Max(onnx.Mul(span, 2), 1), onnx.Abs(onnx.Sub(position, edge))
            distance = onnx.Sub(distance, onnx.Mul(onnx.Floor(onnx.Div(distance, period)), period))
            position = onnx.Add(onnx.Min(distance, onnx.Sub(period, distance)), edge)
        return onnx.Min(onnx.Max(position, 0), last)

    def index(tap: Value) -> Value:
        if padding != "zeros":
            return op.cast(op.ReplaceNaN(inside(tap), value=0.0), INT64)
        return op.cast(onnx.Where(onnx.Equal(tap, inside(tap)), tap, onnx.Add(last, 1)), INT64)

    position = onnx.Add(onnx.Mul(onnx.Mul(onnx.Add(grid, 1), span), 0.5), edge)
    if padding != "zeros" and "cubic" not in mode:
        position = inside(position)
    if mode == "nearest":
        return [(index(onnx.Round(position)), constant(1, grid.dtype))]
    low = op.StopGradient(onnx.Floor(position))
    rest = onnx.Sub(position, low)
    distances = {0: rest, 1: onnx.Sub(1, rest)}
    if "linear" in mode:
        weights = {0: distances[1], 1: rest}
    else:
        distances |= {-1: onnx.Add(rest, 1), 2: onnx.Sub(2, rest)}
        weights = {at: cubic_weight(op, distance, at in (0, 1), -0.75) for at, distance in distances.items()}
    return [(index(onnx.Add(low, at)), weight) for at, weight in weights.items()]


@rule()
def GridSample(op: Builder, x: Value, grid: Value, *, mode: Mode, padding_mode: Padding, align_corners: Flag) -> Any:
    onnx, (batch, channels, *sizes) = op.onnx, x.shape
    if x.dtype.kind != "f":
        raise Refusal("only floats are supported")
    if (4 if "cubic" in mode else 2) ** len(sizes) > _MAX_TAPS:
        raise Refusal(f"the attribute mode={mode!r} isn't supported for {len(sizes)} spatial axes")
    count = product(grid.shape[1:-1])
    points = reshape(op, op.cast(grid, x.dtype), [batch, count, len(sizes)])
    columns = (onnx.Gather(points, op.sizes.tensor(at), axis=2) for at in reversed(range(len(sizes))))
    axes = [_taps(op, *pair, mode, padding_mode, align_corners) for pair in zip(columns, sizes, strict=True)]
    if padding_mode == "zeros":
        x, sizes = onnx.Pad(x, [*[0] * (x.ndim + 2), *[1] * len(sizes)], zeros((), x)), [size + 1 for size in sizes]
    pixels = onnx.Transpose(reshape(op, x, [batch, channels, product(sizes)]), perm=[0, 2, 1])
    terms = []
    for corner in itertools.product(*axes):
        (place, *others), weights = zip(*corner, strict=True)
        for index, size in zip(others, sizes[1:], strict=True):
            place = onnx.Add(onnx.Mul(place, op.sizes.tensor(size)), index)
        term = op.Gather(pixels, place, axis=1, match_outer=1)
        term.dims = batch, count, channels
        weight = functools.reduce(onnx.Mul, weights)
        terms.append(term if mode == "nearest" else onnx.Mul(term, onnx.Unsqueeze(weight, [2])))
    result = onnx.Transpose(functools.reduce(onnx.Add, terms), perm=[0, 2, 1])
    return reshape(op, result, [batch, channels, *grid.shape[1:-1]])
