"""Random numbers for kernels: Philox 4x32-10 (Salmon et al., 2011), with one counter in each lane.

The generator has no state. An element's bits follow from the seed, the RNG counter and its index, so neither the
number of threads nor the vector width changes them. A kernel is split by blocks, which `blocks` counts:

    for counter in range(start * COUNTERS, stop * COUNTERS, LANES):
        at = first_element(counter)
        for bits in words(seed, rng_counter[0], counter):
            store(Y, at, unit(bits), len(Y) - at)
            at += COUNTERS
"""

from __future__ import annotations

import math

import numpy as np

from netbrew.ops._cpu.jit import inline
from netbrew.ops.vector import vmath
from netbrew.ops.vector.simd import Vec, convert, iota, splat, sqrt

COUNTERS = 16  # in a block. Their first words serve its first 16 elements, their second words the next 16, and so on.
_BLOCK = 4 * COUNTERS
_LOW = 0xFFFFFFFF


def blocks(size: int) -> int:
    """How many blocks cover this many elements."""
    return -(-size // _BLOCK)


@inline
def first_element(counter: int) -> int:
    """The element that this counter's first word belongs to."""
    return counter // COUNTERS * _BLOCK + counter % COUNTERS


@inline
def words(seed: int, rng_counter: int, counter: int) -> tuple[Vec, Vec, Vec, Vec]:
    """Four uint32 vectors, for the counters from `counter` on."""
    # The state is kept in 64-bit lanes, where one multiply gives both halves of a product. Upper halves hold junk.
    a = convert(iota(), np.uint64) + counter
    b, c, d = a >> 32, splat(rng_counter, a), splat(rng_counter >> 32, a)
    low_key, high_key = splat(seed, a), splat(seed >> 32, a)
    for _ in range(10):
        left, right = (a & _LOW) * 0xD2511F53, (c & _LOW) * 0xCD9E8D57
        a, b, c, d = (right >> 32) ^ b ^ low_key, right, (left >> 32) ^ d ^ high_key, left
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return convert(a, np.uint32), convert(b, np.uint32), convert(c, np.uint32), convert(d, np.uint32)


@inline
def unit(bits: Vec) -> Vec:
    """float32 from 0 up to, and without, 1."""
    return convert(convert(bits >> 8, np.int32), np.float32) * 2.0**-24


@inline
def normals(first: Vec, second: Vec) -> tuple[Vec, Vec]:
    """Two independent standard normal vectors, by Box and Muller's transform. They reach 6.7 at most."""
    radius = sqrt(-2 * vmath.log((convert(first, np.float32) + 0.5) * 2.0**-32))
    angle = (unit(second) - 0.5) * math.tau
    return radius * vmath.cos(angle), radius * vmath.sin(angle)


@inline
def below(limit: int, upper: Vec, lower: Vec) -> Vec:
    """Integers under `limit`, which may be 2^32. With one word instead of two, wide ranges would be visibly uneven."""
    return (convert(upper, np.uint64) * limit + (convert(lower, np.uint64) * limit >> 32)) >> 32
