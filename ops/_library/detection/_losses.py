"""What Detectron's losses share: each is a sum of terms, times `scale`, over a divisor of at least 1."""

from __future__ import annotations

from typing import TypeAlias

from netbrew.ops._library.reduce.statistics import SUM
from netbrew.ops.kit import Flat, Steps, Tensor, kernel

Divisor: TypeAlias = Tensor | tuple[int]  # one number, from the data or from a shape


@kernel
def _weigh(value: Flat, divisor: Flat, weighed: Flat, scale: float) -> None:
    weighed[0] = value[0] / max(divisor[0], 1) * scale


def add_up(steps: Steps, terms: Tensor, divisor: Divisor, scale: float, loss: Tensor) -> None:
    """Write the loss, from a vector of its terms."""
    total = steps.scratch((1,), loss.dtype)
    SUM.lower(steps, terms, total, (1,))
    steps.run(_weigh, total, divisor, loss, scale)


def term_gradient(steps: Steps, dloss: Tensor, divisor: Divisor, scale: float) -> Tensor:
    """One number: the gradient of each term."""
    dterm = steps.scratch((1,), dloss.dtype)
    steps.run(_weigh, dloss, divisor, dterm, scale)
    return dterm
