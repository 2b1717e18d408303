"""Winograd's F(4x4, 3x3): changes of basis after which a 6x6 patch takes 36 multiplications in place of 144.

Along one axis, y = shrink(widen_filter(w) * widen_input(x)). The filter's gradient runs the same maps backwards.
Each two-dimensional transform does one vector of channels, down the columns into `spare` and then along the rows.
"""

from __future__ import annotations

from netbrew.ops._cpu.epilogue import apply_epilogue
from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.winograd.patches import FLOOR, Patch, back, exists, from_channel, place, whole
from netbrew.ops._schema import Flat
from netbrew.ops.vector.simd import LANES, Vec, fma, load, splat, store, zeros

# The polynomials are evaluated at 0, ±P, ±Q and infinity. These lose fewer bits than the usual ±1 and ±2.
P, Q = 0.625, 1.5
PP, QQ = P * P, Q * Q
AT_0, AT_P, AT_Q = 1 / (PP * QQ), 1 / (2 * PP * (PP - QQ)), 1 / (2 * QQ * (QQ - PP))
SKEW = 16  # elements between the 36 matrices, or they would all fall in one set of the cache
SPARE = 36 * LANES

Six = tuple[Vec, Vec, Vec, Vec, Vec, Vec]


@inline
def _widen_input(x: Six) -> Six:
    p_even, p_odd, q_even, q_odd = x[4] - QQ * x[2], x[3] - QQ * x[1], x[4] - PP * x[2], x[3] - PP * x[1]
    first = fma(x[0], PP * QQ, fma(x[2], -PP - QQ, x[4]))
    last = fma(x[1], PP * QQ, fma(x[3], -PP - QQ, x[5]))
    return first, fma(p_odd, P, p_even), fma(p_odd, -P, p_even), fma(q_odd, Q, q_even), fma(q_odd, -Q, q_even), last


@inline
def _widen_filter(a: Vec, b: Vec, c: Vec) -> Six:
    p, q = a + PP * c, a + QQ * c
    return AT_0 * a, AT_P * (p + P * b), AT_P * (p - P * b), AT_Q * (q + Q * b), AT_Q * (q - Q * b), c


@inline
def _widen_output(a: Vec, b: Vec, c: Vec, d: Vec) -> Six:
    p_even, p_odd, q_even, q_odd = a + PP * c, b + PP * d, a + QQ * c, b + QQ * d
    return a, fma(p_odd, P, p_even), fma(p_odd, -P, p_even), fma(q_odd, Q, q_even), fma(q_odd, -Q, q_even), d


@inline
def _shrink_output(m: Six) -> tuple[Vec, Vec, Vec, Vec]:
    p_even, p_odd, q_even, q_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    last = fma(p_odd, P * PP, fma(q_odd, Q * QQ, m[5]))
    return m[0] + p_even + q_even, P * p_odd + Q * q_odd, PP * p_even + QQ * q_even, last


@inline
def _shrink_filter(m: Six) -> tuple[Vec, Vec, Vec]:
    p, q = AT_P * (m[1] + m[2]), AT_Q * (m[3] + m[4])
    return AT_0 * m[0] + p + q, AT_P * P * (m[1] - m[2]) + AT_Q * Q * (m[3] - m[4]), PP * p + QQ * q + m[5]


@inline
def _get(source: Flat, at: int, step: int) -> Six:
    a, b, c = load(source, at, LANES), load(source, at + step, LANES), load(source, at + 2 * step, LANES)
    at += 3 * step
    return a, b, c, load(source, at, LANES), load(source, at + step, LANES), load(source, at + 2 * step, LANES)


@inline
def _put(target: Flat, at: int, step: int, values: tuple[Vec, ...]) -> None:
    for i in range(len(values)):
        store(target, at + i * step, values[i], LANES)


@inline
def _pixel(image: Flat, patch: Patch, row: int, column: int) -> Vec:
    return load(image, place(patch, row, column), LANES) if exists(patch, row, column) else zeros(image)


@inline
def input_to_basis(image: Flat, patch: Patch, spare: Flat, target: Flat, at: int, step: int, energy: Vec) -> Vec:
    """Transform a 6x6 patch of the input into Winograd's basis.

    Returns `energy` plus the squares of four results, which between them draw on every pixel but the corners.

    A corner reaches only the one output that it belongs to.
    """
    is_whole = patch.top <= 0 and patch.bottom >= 6
    for j in range(6):
        if is_whole and patch.left <= j < patch.right:
            column = _get(image, patch.at + j * patch.column_step, patch.row_step)
        else:
            a, b, c = _pixel(image, patch, 0, j), _pixel(image, patch, 1, j), _pixel(image, patch, 2, j)
            column = a, b, c, _pixel(image, patch, 3, j), _pixel(image, patch, 4, j), _pixel(image, patch, 5, j)
        _put(spare, j * LANES, 6 * LANES, _widen_input(column))
    for i in range(6):
        row = _widen_input(_get(spare, 6 * i * LANES, LANES))
        _put(target, at + 6 * i * step, step, row)
        if i == 0 or i == 5:
            energy = fma(row[1], row[1], energy)
        elif i == 1:
            energy = fma(row[0], row[0], fma(row[5], row[5], energy))
    return energy


@inline
def output_to_basis(image: Flat, patch: Patch, spare: Flat, target: Flat, at: int, step: int, energy: Vec) -> Vec:
    """Transform a 4x4 patch of the output's gradient into the basis.

    Returns `energy` plus the squares of two results, each of which draws on every pixel.
    """
    if patch.bottom >= 4 and patch.right >= 4:
        for j in range(4):
            a, b = load(image, place(patch, 0, j), LANES), load(image, place(patch, 1, j), LANES)
            c, d = load(image, place(patch, 2, j), LANES), load(image, place(patch, 3, j), LANES)
            _put(spare, j * LANES, 6 * LANES, _widen_output(a, b, c, d))
    else:
        for j in range(4):
            a, b = _pixel(image, patch, 0, j), _pixel(image, patch, 1, j)
            c, d = _pixel(image, patch, 2, j), _pixel(image, patch, 3, j)
            _put(spare, j * LANES, 6 * LANES, _widen_output(a, b, c, d))
    for i in range(6):
        row = _get(spare, 6 * i * LANES, LANES)
        wide = _widen_output(row[0], row[1], row[2], row[3])
        _put(target, at + 6 * i * step, step, wide)
        if i == 3:
            energy = fma(wide[3], wide[3], fma(wide[4], wide[4], energy))
    return energy


@inline
def output_from_basis(
    source: Flat, at: int, step: int, spare: Flat, image: Flat, patch: Patch, channel: int, epilogue: tuple[Vec, ...]
) -> None:
    for j in range(6):
        _put(spare, j * LANES, 6 * LANES, _shrink_output(_get(source, at + j * step, 6 * step)))
    for i in range(min(4, patch.bottom)):
        row = _shrink_output(_get(spare, 6 * i * LANES, LANES))
        for j in range(4):
            if j < patch.right:
                here = place(patch, i, j)
                store(image, here, apply_epilogue(row[j], epilogue, channel, here, LANES), LANES)


@inline
def filter_to_basis(spare: Flat, target: Flat, at: int, step: int) -> None:
    """Transform the 3x3 filter in the top left corner of `spare` into the basis."""
    for j in range(3):
        column = _get(spare, j * LANES, 6 * LANES)
        _put(spare, j * LANES, 6 * LANES, _widen_filter(column[0], column[1], column[2]))
    for i in range(6):
        row = _get(spare, 6 * i * LANES, LANES)
        _put(target, at + 6 * i * step, step, _widen_filter(row[0], row[1], row[2]))


@inline
def filter_from_basis(spare: Flat) -> None:
    """Transform all of `spare` back into a 3x3 filter, in its top left corner."""
    for j in range(6):
        _put(spare, j * LANES, 6 * LANES, _shrink_filter(_get(spare, j * LANES, 6 * LANES)))
    for i in range(3):
        _put(spare, 6 * i * LANES, LANES, _shrink_filter(_get(spare, 6 * i * LANES, LANES)))


@inline
def input_patch(X: Flat, patch: Patch, channels: int, spare: Flat, V: Flat, slot: int) -> Vec:
    """Transform so many channels of a patch of X into V, and return the patch's energy."""
    energy = splat(FLOOR, X)
    for next_c in range(0, channels, LANES):
        c = back(next_c, channels)
        energy = input_to_basis(X, from_channel(patch, c), spare, V, slot * whole(channels) + c, len(V) // 36, energy)
    return energy


@inline
def output_patch(dY: Flat, patch: Patch, units: int, spare: Flat, Z: Flat, slot: int) -> Vec:
    """Transform so many units of a patch of dY into Z, and return the patch's energy."""
    energy = splat(FLOOR, dY)
    for c in range(0, units, LANES):
        moved = from_channel(patch, back(c, units))
        energy = output_to_basis(dY, moved, spare, Z, slot * whole(units) + c, len(Z) // 36, energy)
    return energy
