"""Elementary functions of float vectors, for kernels.

In float32 they are branch-free polynomials, good to a few units in the last place, with libm's results for NaN,
infinities and denormals. In float64, and for the functions that nets seldom use, libm is called lane by lane.
The coefficients are minimax fits of the relative error, over the ranges given beside them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from netbrew.ops._cpu.emit import I32, LANES, ROUNDER, call, multiply_add, spread
from netbrew.ops._cpu.jit import generic, inline, intrinsic
from netbrew.ops.vector.simd import Vec, bitcast, convert, floor, largest, maximum, minimum, rint, where

__all__ = [
    "acos",
    "asin",
    "atan",
    "cbrt",
    "copysign",
    "cos",
    "cosh",
    "decay",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "log",
    "log1p",
    "normal",
    "power",
    "sigmoid",
    "sin",
    "sinh",
    "softplus",
    "tan",
    "tanh",
]

Function = Callable[..., Vec]

# (exp(r) - 1 - r) / r², for |r| < 0.35
_EXP = (0.49999997, 0.16666542, 0.041667428, 0.0083668735, 0.0013872194)
# (log(1 + f) - f) / f², for 1 + f from √½ to √2
_LOG = (-0.49999988, 0.33333325, -0.250016, 0.20002, -0.16608763, 0.14181219, -0.13244689, 0.12908499, -0.07622862)
# erf(x) / x - 1, in x² < 1
_ERF = (0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734, -0.00080307614, 7.920368e-05)
# erfc(x) exp(x²) / t, in t = 2 / (2 + x) for x from 0 to 10.1
_ERFC = (0.28208622, 0.2823787, 0.24307916, 0.20278399, -0.02685486, 0.27839965, -0.4874905, 0.28471535, -0.05909775)
# (sin(r) / r - 1) / r², in r² for |r| < π/2
_SIN = (-0.16666667, 0.008333352, -0.00019843475, 2.7650956e-06, -2.5973112e-08)
# The series of 2 atanh(s) / s, in s²
_ATANH = tuple(2 / odd for odd in range(1, 15, 2))

# Each constant is in two parts, the first so short that its products with the integers that come up are exact.
_LN2 = (0.693359375, math.log(2) - 0.693359375)
_PI = (3.1415926534682512, 1.2154201013012384e-10)
_PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density


def _libm(name: str) -> Function:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        symbol = name + "f" * (signature.return_type.dtype == types.float32)
        result = cgutils.alloca_once_value(builder, args[0])
        with cgutils.for_range(builder, I32(LANES)) as loop:
            scalars = [builder.extract_element(vector, loop.index) for vector in args]
            value = call(builder, symbol, scalars[0].type, *scalars)
            builder.store(builder.insert_element(builder.load(result), value, loop.index), result)
        return builder.load(result)

    if name == "pow":
        return intrinsic(lambda typing, x, y: (x(x, x), emit))
    return intrinsic(lambda typing, x: (x(x), emit))


def _float32_only(function: Function) -> Function:
    """Leave float64 to libm's function of the same name."""
    exact = _libm(function.__name__)
    return generic(lambda x: function if x.dtype == types.float32 else lambda x: exact(x))


asin, acos, atan, tan, sinh, cosh, cbrt = map(_libm, ("asin", "acos", "atan", "tan", "sinh", "cosh", "cbrt"))
_libm_pow = _libm("pow")


@intrinsic
def copysign(typing: Any, magnitude: Any, sign: Any) -> Any:
    name = f"llvm.copysign.v{LANES}f{sign.dtype.bitwidth}"
    return sign(sign, sign), lambda context, builder, signature, args: call(builder, name, args[0].type, *args)


@intrinsic
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """The constant term comes first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalars = cgutils.unpack_tuple(builder, args[1])
        *terms, value = (spread(builder, context.cast(builder, c, coefficients.dtype, x.dtype)) for c in scalars)
        for term in reversed(terms):
            value = multiply_add(builder, value, args[0], term)
        return value

    return x(x, coefficients), emit


# Exponentials.


@inline
def _two_to(k: Vec) -> Vec:
    return bitcast((k + 127) << 23, np.float32)


@inline
def _exp_parts(x: Vec, extra: Vec) -> tuple[Vec, Vec]:
    """An int k and a small q with exp(x + extra) = 2^k (1 + q). `extra` carries digits that don't fit in x."""
    shifted = (x + extra) * (1 / math.log(2)) + ROUNDER
    n = shifted - ROUNDER
    r = x - n * _LN2[0] + extra - n * _LN2[1]
    return bitcast(shifted, np.int32) << 10 >> 10, r + r * r * _polynomial(r, _EXP)


@inline
def _exp_of_sum(x: Vec, extra: Vec) -> Vec:
    k, q = _exp_parts(minimum(maximum(x, -105), 90), extra)
    half = k >> 1  # in two factors, 2^k reaches the denormals and infinity
    return (q + 1) * _two_to(half) * _two_to(k - half)


@_float32_only
def exp(x: Vec) -> Vec:
    return _exp_of_sum(x, -0.0)  # adding -0.0 changes nothing, so LLVM drops it


def _decay(x: Vec) -> Vec:
    k, q = _exp_parts(maximum(x, -88), -0.0)  # there 2^k, in one factor, comes out as 0
    scale = _two_to(k)
    return q * scale + scale


@generic
def decay(x: Any) -> Vec:
    """exp(x) for an x that isn't positive. It is cheaper, and gives 0 for the denormals, which are slow to use."""
    return _decay if x.dtype == types.float32 else lambda x: exp(x)


@_float32_only
def expm1(x: Vec) -> Vec:
    k, q = _exp_parts(minimum(maximum(x, -20), 89), -0.0)
    half = _two_to(k - 1)
    return where(abs(x) < 1e-8, x, 2 * (half * q + (half - 0.5)))


@_float32_only
def tanh(x: Vec) -> Vec:
    k, q = _exp_parts(2 * minimum(abs(x), 10), -0.0)
    scale = _two_to(k)
    grown = scale * q + (scale - 1)
    return copysign(grown / (grown + 2), x)


@inline
def sigmoid(x: Vec) -> Vec:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


@inline
def softplus(x: Vec) -> Vec:
    """log(1 + exp(x)), with no overflow."""
    return maximum(x, 0) + log1p(exp(-abs(x)))


# Logarithms and powers.


@inline
def _log_parts(x: Vec) -> tuple[Vec, Vec]:
    """A whole e, and m from √½ to √2, with x = 2^e m. Where x isn't positive and finite, e is its logarithm."""
    denormal = x < 2.0**-126
    bits = bitcast(where(denormal, x * 2.0**23, x), np.int32) - 0x3F3504F3  # the bits of √½
    e = convert(bits >> 23, x)
    e = where(x > 0, where(denormal, e - 23, e), math.nan)
    e = where(x == 0, -math.inf, where(x == math.inf, x, e))
    return e, bitcast((bits & 0x7FFFFF) + 0x3F3504F3, x)


@_float32_only
def log(x: Vec) -> Vec:
    e, m = _log_parts(x)
    f = m - 1
    return e * math.log(2) + (f + f * f * _polynomial(f, _LOG))


@_float32_only
def log1p(x: Vec) -> Vec:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return where(x == 0, x, log(rounded) + where(lost == lost, lost, 0))


def _power(x: Vec, y: Vec) -> Vec:
    # The product with y magnifies the logarithm's error, so both are taken in float64.
    e, m = _log_parts(abs(x))
    s = convert(m - 1, np.float64) / (convert(m, np.float64) + 1)
    logarithm = convert(e, s) * math.log(2) + s * _polynomial(s * s, _ATANH)
    product = minimum(maximum(convert(y, s) * logarithm, -105), 90)
    high = convert(product, x)
    size = _exp_of_sum(high, convert(product - convert(high, s), x))
    size = where((y == 0) | (x == 1) | ((x == -1) & (y == y)), 1, size)
    whole = floor(y) == y
    signed = where(whole & (floor(0.5 * y) * 2 != y), copysign(size, x), size)
    return where(~whole & (x < 0) & (x > -math.inf), math.nan, signed)


@generic
def power(x: Any, y: Any) -> Vec:
    """x to the y, for two vectors."""
    return _power if x.dtype == types.float32 else lambda x, y: _libm_pow(x, y)


# The error function.


@inline
def _tail(x: Vec) -> Vec:
    """erfc, for x that isn't negative."""
    x = minimum(x, 10.1)
    t = 2 / (2 + x)
    high = bitcast(bitcast(x, np.int32) & -4096, x)  # 12 bits, so that its square is exact
    return t * _polynomial(t, _ERFC) * _exp_of_sum(-high * high, (high - x) * (high + x))


@_float32_only
def erfc(x: Vec) -> Vec:
    tail = _tail(abs(x))
    return where(x < 0, 2 - tail, tail)


@_float32_only
def erf(x: Vec) -> Vec:
    return where(abs(x) < 1, x + x * _polynomial(x * x, _ERF), copysign(1 - _tail(abs(x)), x))


def _normal(x: Vec) -> tuple[Vec, Vec]:
    size = minimum(abs(x), 13.27)  # there 2^k, in one factor, comes out as 0
    k, q = _exp_parts(-0.5 * size * size, -0.0)
    bell, t = (q + 1) * _two_to(k), math.sqrt(8) / (math.sqrt(8) + size)
    tail = 0.5 * t * _polynomial(t, _ERFC) * bell
    return where(x < 0, tail, 1 - tail), _PEAK * bell


@generic
def normal(x: Any) -> Vec:
    """The standard normal distribution function and density, out of one exponential. Far tails lose a few digits."""
    if x.dtype == types.float32:
        return _normal
    return lambda x: (0.5 * erfc(-math.sqrt(0.5) * x), _PEAK * exp(-0.5 * x * x))


# Waves.


def _wave(name: str, phase: float) -> Function:
    """sin(x + phase π)."""
    exact = _libm(name)

    def wave(x: Vec) -> Vec:
        wide = convert(x, np.float64)
        turns = rint(wide * (1 / math.pi) + phase)
        r = wide - (turns - phase) * _PI[0] - (turns - phase) * _PI[1]
        y = convert(r + r * (r * r) * _polynomial(r * r, _SIN), x)
        y = where((convert(turns, np.int32) & 1) == 1, -y, y)
        far = abs(x) > 1e6
        if largest(convert(far, x)):
            y = where(far, exact(x), y)
        return y

    wave.__name__ = name
    return _float32_only(wave)


sin, cos = _wave("sin", 0), _wave("cos", 0.5)
