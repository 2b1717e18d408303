"""The beginnings and ends of strings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops.kit import STRING, Array, OperatorError, Refused, Sample, Spec, no_gradient, operator

_WORDS = np.array([[b"stout", b""], [b"st", b"sour ale"]], object)
_on_strings = partial(operator, types=(STRING,), gradient=no_gradient)


def _each(X: Array, function: Callable[[bytes], object], dtype: DTypeLike) -> Array:
    return np.array([function(item) for item in X.ravel()], dtype).reshape(X.shape)


def _cut(X: Array, length: int, from_end: bool) -> Array:
    if length < 0:
        raise OperatorError(f"length must not be negative, but is {length}")
    return _each(X, lambda item: item[max(len(item) - length, 0) :] if from_end else item[:length], STRING)


_CUTS = [Sample(_WORDS), Sample(_WORDS, length=0), Refused(_WORDS, length=-1, says="negative")]


@_on_strings(
    host=partial(_cut, from_end=False),
    reference=lambda X, length: np.frompyfunc(lambda item: bytes(list(item)[:length]), 1, 1)(X),
    samples=_CUTS,
)
def StringPrefix(X: Spec, *, length: int = 3) -> Spec:
    """The first `length` bytes of each string."""
    return X.like()


@_on_strings(
    host=partial(_cut, from_end=True),
    reference=lambda X, length: np.frompyfunc(lambda item: item[::-1][:length][::-1], 1, 1)(X),
    samples=_CUTS,
)
def StringSuffix(X: Spec, *, length: int = 3) -> Spec:
    """The last `length` bytes of each string."""
    return X.like()


@_on_strings(
    host=lambda X, prefix: _each(X, lambda item: item.startswith(prefix), bool),
    reference=lambda X, prefix: np.vectorize(lambda item: item.find(prefix) == 0, [bool])(X),
    samples=[Sample(_WORDS, prefix="st"), Sample(_WORDS)],
)
def StringStartsWith(X: Spec, *, prefix: bytes = b"") -> Spec:
    """Whether each string starts with `prefix`."""
    return X.like(dtype=bool)


@_on_strings(
    host=lambda X, suffix: _each(X, lambda item: item.endswith(suffix), bool),
    reference=lambda X, suffix: np.vectorize(lambda item: item[::-1].find(suffix[::-1]) == 0, [bool])(X),
    samples=[Sample(_WORDS, suffix="t")],
)
def StringEndsWith(X: Spec, *, suffix: bytes = b"") -> Spec:
    """Whether each string ends with `suffix`."""
    return X.like(dtype=bool)


@_on_strings(
    host=lambda X, text: _each(X, text.__eq__, bool),
    reference=lambda X, text: np.array(text, object) == X,
    samples=[Sample(_WORDS, text="st"), Sample(_WORDS)],
)
def StringEquals(X: Spec, *, text: bytes = b"") -> Spec:
    """Whether each string is `text`."""
    return X.like(dtype=bool)
