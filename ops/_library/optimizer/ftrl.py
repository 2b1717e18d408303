"""Follow the regularised leader, whose two states lie interleaved in one tensor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from netbrew.ops._library.optimizer._update import (
    STATES,
    Settings,
    State,
    Stepped,
    Update,
    require_slices,
    row_by_row,
    stepped,
)
from netbrew.ops.kit import (
    FLOATS,
    INDICES,
    Array,
    Flat,
    OperatorError,
    Refused,
    Sample,
    Spec,
    Steps,
    Tensor,
    inline,
    integers,
    intrinsic,
    operator,
    positive,
    uniform,
)
from netbrew.ops.vector.simd import LANES, Vec, load, splat, sqrt, store, where

_TYPES = {"param grad": FLOATS, "n_z": STATES, "indices": INDICES, "alpha_now": FLOATS}
_INPLACE = {"new_param": "param", "new_n_z": "n_z"}


@dataclass(frozen=True)
class Rates:
    alpha: float | None = None
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001

    @property
    def fixed_alpha(self) -> float:
        return 0.005 if self.alpha is None else self.alpha


def _shuffle(lanes: list[int]) -> Callable[..., Vec]:
    """A function that picks these lanes from two vectors laid end to end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.shuffle_vector(*args, ir.VectorType(ir.IntType(32), LANES)(lanes))

    return intrinsic(lambda typing, a, b: (a(a, b), emit))


_evens, _odds = (_shuffle(list(range(first, 2 * LANES, 2))) for first in (0, 1))
_zip_low, _zip_high = (_shuffle([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, LANES // 2))


@inline
def _load_pairs(pairs: Flat, unused: Flat, at: int, count: int) -> tuple[Vec, Vec]:
    count = min(count, LANES)
    low, high = load(pairs, 2 * at, 2 * count), load(pairs, 2 * at + LANES, 2 * count - LANES)
    return _evens(low, high), _odds(low, high)


@inline
def _store_pairs(pairs: Flat, unused: Flat, at: int, a: Vec, b: Vec, count: int) -> None:
    count = min(count, LANES)
    store(pairs, 2 * at, _zip_low(a, b), 2 * count)
    store(pairs, 2 * at + LANES, _zip_high(a, b), 2 * count - LANES)


@inline
def _rule(param: Vec, n: Vec, z: Vec, grad: Vec, alpha: float, settings: Settings) -> Stepped:
    beta, lambda1, lambda2 = settings[:3]
    new_n = n + grad * grad
    z = z + grad - (sqrt(new_n) - sqrt(n)) / alpha * param
    pull = where(z < 0, splat(-lambda1, z), lambda1) - z
    param = where(abs(z) <= lambda1, 0, pull / ((beta + sqrt(new_n)) / alpha + lambda2))
    return param, new_n, z, param, param


_ftrl = Update(_rule, _load_pairs, _store_pairs)


def _lower(
    steps: Steps, param: Tensor, n_z: Tensor, grad: Tensor, alpha_now: Tensor | None,
    new_param: Tensor, new_n_z: Tensor, rates: Rates, indices: Tensor | None = None,
) -> None:  # fmt: skip
    old, new = State(param, n_z), State(new_param, new_n_z)
    alpha = alpha_now or np.array([rates.fixed_alpha], param.dtype)
    settings = rates.beta, rates.lambda1, rates.lambda2
    if indices:
        _ftrl.sparse(steps, old, new, indices, grad, alpha, settings)
    else:
        _ftrl.dense(steps, old, new, grad, alpha, settings)


def _reference(
    param: Array, n_z: Array, grad: Array, alpha_now: Array | None, rates: Rates, indices: Array | None = None
) -> list[Array]:
    if indices is not None:
        return row_by_row(partial(_reference, alpha_now=alpha_now, rates=rates), indices, grad, param=param, n_z=n_z)
    alpha = rates.fixed_alpha if alpha_now is None else alpha_now.item()
    old_n, old_z = np.moveaxis(n_z.reshape(*param.shape, 2), -1, 0)
    grad = grad.reshape(param.shape)
    n = old_n + grad**2
    z = old_z + grad - (np.sqrt(n) - np.sqrt(old_n)) / alpha * param
    shrunk = np.sign(z) * np.maximum(np.abs(z) - rates.lambda1, 0)
    return [-shrunk / ((rates.beta + np.sqrt(n)) / alpha + rates.lambda2), np.stack([n, z], -1).reshape(n_z.shape)]


def _results(param: Spec, n_z: Spec, alpha_now: Spec | None, rates: Rates) -> list[Spec]:
    if alpha_now and rates.alpha is not None:
        raise OperatorError(f"has both the argument alpha and {alpha_now}", "Leave one out.")
    n_z.require_size(2 * param.size, f"to hold a pair for each element of {param}")
    return [param.like(), n_z.like(dtype=param.dtype)]


@operator(
    outputs="new_param new_n_z",
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[
        Sample((3, 19), positive((3, 19, 2)), (3, 19), alpha=0.5, beta=0.5, lambda1=0.8, lambda2=0.3),
        Sample((5,), positive((5, 2)), (5,), uniform((), 0.1, 1)),
        Refused((5,), (5,), (5,), says="10 elements"),
        Refused((5,), (5, 2), (5,), (1,), alpha=0.5, says="both"),
    ],
)
def Ftrl(param: Spec, n_z: Spec, grad: Spec, alpha_now: Spec | None = None, *, rates: Rates) -> list[Spec]:
    """FTRL-Proximal, with the L1 and L2 penalties `lambda1` and `lambda2`. The rate is `alpha` or `alpha_now`.

    `n_z` has a pair for each element of `param`: the sum of its squared gradients, and its adjusted sum of gradients.
    """
    return _results(stepped(alpha_now, param, grad=grad), n_z, alpha_now, rates)


@operator(
    outputs="new_param new_n_z",
    types=_TYPES,
    lower=_lower,
    inplace=_INPLACE,
    reference=_reference,
    samples=[Sample((4, 19), positive((4, 19, 2)), integers((9,), 0, 4), (9, 19), alpha=0.5, lambda1=0.8)],
)
def SparseFtrl(
    param: Spec, n_z: Spec, indices: Spec, grad: Spec, alpha_now: Spec | None = None, *, rates: Rates
) -> list[Spec]:
    """Ftrl on the rows `indices`. A row that repeats takes one step each time."""
    require_slices(param, indices, grad)
    return _results(stepped(alpha_now, param), n_z, alpha_now, rates)
