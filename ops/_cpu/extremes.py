"""The one rule for maxima and minima: a NaN beats every number, and the elements that tie share the gradient equally.

A gradient finds the extreme again in its own input. The forward result may come from other roundings of that input.
"""

from __future__ import annotations

from netbrew.ops._cpu.jit import inline
from netbrew.ops.vector.simd import Vec, maximum, minimum, where


@inline
def larger(a: Vec, b: Vec) -> Vec:
    """The larger lanes, or NaN where either is."""
    return where(b != b, b, maximum(a, b))


@inline
def smaller(a: Vec, b: Vec) -> Vec:
    """The smaller lanes, or NaN where either is."""
    return where(b != b, b, minimum(a, b))


@inline
def attains(x: Vec, extreme: Vec) -> Vec:
    """Where `x` ties with the extreme of some elements that it is one of."""
    return (x == extreme) | (x != x)
