"""Looking for ids among other ids, and hashing them."""

from __future__ import annotations

import numpy as np

from netbrew.ops._library.fill.extent import element_type, elements
from netbrew.ops.kit import (
    ANY,
    BOOLS,
    INDICES,
    STRING,
    Array,
    Flat,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    ValuesNeeded,
    integers,
    kernel,
    no_gradient,
    operator,
    type_name,
)

_WORDS = np.array([b"ale", b"", b"stout", b"ale"], object)
_MULTIPLIER, _SALT = 65537, 0xDEADBEEF


@operator(
    types=INDICES,
    gradient=no_gradient,
    samples=[
        Sample(integers((9,), 0, 6), integers((2, 19), -2, 8)),
        Sample(np.arange(0), np.arange(2), missing_value=7),
    ],
)
def Find(index: Spec, query: Spec, *, missing_value: int = -1) -> Spec:
    """For each element of `query`, its last position in `index`, or `missing_value` if it isn't there."""
    return query.like()


@Find.on_host
def _(index: Array, query: Array, missing_value: int) -> Array:
    positions = {key: position for position, key in enumerate(index.ravel().tolist())}
    found = [positions.get(key, missing_value) for key in query.ravel().tolist()]
    return elements(found, query.dtype, "missing_value").reshape(query.shape)


@Find.in_numpy
def _(index: Array, query: Array, missing_value: int) -> Array:
    matches = query[..., None] == index.ravel()
    last = np.where(matches, np.arange(index.size), -1).max(axis=-1, initial=-1)
    return np.where(last < 0, missing_value, last)


@operator(
    types=(*INDICES, *BOOLS, STRING),
    gradient=no_gradient,
    reference=lambda X, value: np.reshape([item in value for item in X.flat], X.shape),
    samples=[
        Sample(integers((2, 19), 0, 9), value=[1, 7, 2**40]),
        Sample(_WORDS, value=["ale", "cider"], dtype=4),
        Refused(_WORDS, value=[1], says="text"),
        Refused(np.arange(3), value=[1], dtype=4, says="dtype asks for"),
    ],
)
def IsMemberOf(X: Spec, *, value: tuple[int, ...] | tuple[bytes, ...] = (), dtype: int = 0) -> Spec:
    """Whether each element of X is in the list `value`. `dtype`, if it is given, must be the type of X."""
    if dtype and element_type(dtype) != X.dtype:
        raise ShapeError(f"{X} is {type_name(X.dtype)}, but dtype asks for {type_name(element_type(dtype))}")
    return X.like(dtype=bool)


@IsMemberOf.on_host
def _(X: Array, value: tuple[int, ...] | tuple[bytes, ...], dtype: int) -> Array:
    IsMemberOf.rule(Spec(X.shape, X.dtype, label="X"), dtype=dtype)
    return np.asarray(np.isin(X, elements(value, STRING if X.dtype == STRING else np.dtype(np.int64), "value")))


@operator(
    types=ANY,
    gradient=no_gradient,
    reference=lambda X: np.array([at for at, item in enumerate(X) if item in X[:at].tolist()], np.int64),
    samples=[Sample(integers((19,), 0, 9)), Sample(_WORDS), Sample((0,)), Refused((2, 2), says="rank 1")],
)
def FindDuplicateElements(X: Spec) -> Spec:
    """The positions of the elements of a vector that equal an earlier one."""
    X.require_rank(1, 1)
    raise ValuesNeeded("the number of duplicates depends on the data")


@FindDuplicateElements.on_host
def _(X: Array) -> Array:
    Spec(X.shape, X.dtype, label="X").require_rank(1, 1)
    _, firsts = np.unique(X, return_index=True, equal_nan=False)
    return np.delete(np.arange(len(X), dtype=np.int64), firsts)


@kernel(split="Y")
def _hash(X: Flat, Y: Flat, first: int, modulo: int, start: int, stop: int) -> None:
    spare_bits = 64 - 8 * X.itemsize
    for i in range(start, stop):
        hashed = np.int64(first)
        for shift in range(0, 8 * X.itemsize, 8):
            hashed = hashed * _MULTIPLIER + np.int8(X[i] >> shift)
        Y[i] = (hashed << spare_bits >> spare_bits) % modulo


def _wrapped(number: int, bits: int) -> int:
    """The number as a signed integer of this width holds it."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


@operator(
    types=INDICES,
    inplace={"Y": "X"},
    gradient=no_gradient,
    samples=[
        Sample(integers((2, 19), -(2**31), 2**31), modulo=1000, seed=3),
        Sample(integers((5,), -(2**62), 2**62, np.int64), modulo=2**40, seed=2**40),
        Refused(np.array([1], np.int32), modulo=2**31, says="modulo must be"),
    ],
)
def IndexHash(X: Spec, *, modulo: int, seed: int = 0) -> Spec:
    """Each id hashed to a number from 0 to `modulo - 1`. An int32 and an int64 of one value hash differently."""
    most = np.iinfo(X.dtype).max
    if not 0 < modulo <= most:
        raise OperatorError(f"modulo must be from 1 to {most}, not {modulo}")
    return X.like()


@IndexHash.lowering
def _(steps: Steps, X: Tensor, Y: Tensor, modulo: int, seed: int) -> None:
    steps.run(_hash, X, Y, _wrapped(seed * _SALT, 64), modulo, cost=32 * X.size)


@IndexHash.in_numpy
def _(X: Array, modulo: int, seed: int) -> Array:
    digits = X.astype(X.dtype.newbyteorder("<")).reshape(-1, 1).view(np.int8).astype(object)
    sums = np.full(X.size, seed * _SALT, object)
    for column in digits.T:
        sums = sums * _MULTIPLIER + column
    return np.array([_wrapped(each, 8 * X.itemsize) % modulo for each in sums], X.dtype).reshape(X.shape)
