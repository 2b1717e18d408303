"""New tensors. In a trace, their sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.net.eager._autograd import functions
from netbrew.net.eager._autograd.tensor import Tensor, wrap


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
    """A new tensor of zeros."""
    return _filled(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
    """A new tensor of ones."""
    return _filled(shape, 1, dtype)


def _filled(shape: int | Sequence[int], value: int, dtype: DTypeLike) -> Tensor:
    return wrap(functions.filled(functions.listed(shape), value, dtype))


def arange(first: int, /, *more: int) -> Tensor:
    """The integers of `range` with the same arguments, as int64."""
    return wrap(functions.count(first, *more))


def from_dlpack(source: Any, requires_grad: bool = False) -> Tensor:
    """A copy of another library's tensor on the CPU. Shared memory could change under a pending gradient."""
    return Tensor(source if isinstance(source, Tensor) else np.from_dlpack(source), requires_grad)
