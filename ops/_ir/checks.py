"""Steps that check the indices and lengths which come from data, so that the kernels after them needn't."""

from __future__ import annotations

from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Tensor
from netbrew.ops._schema import Fault, Flat, kernel


def check_indices(steps: Steps, indices: Tensor, limit: int, of: str, low: int = 0) -> None:
    """Fail the run unless all are in `low..limit-1`. `of` says what they count, as in f"classes of {X}"."""
    steps.run(_in_range, indices, low, limit, note=of)


def check_lengths(steps: Steps, lengths: Tensor, total: int, of: str) -> None:
    """Fail the run unless none is negative and they add up to `total`. `of` is as in f"rows of {data}"."""
    steps.run(_none_negative, lengths)
    steps.run(_adds_up, lengths, total, note=of)


@kernel(split="indices", fault="{indices} holds {0} at position {1}, which is out of range for the {limit} {note}")
def _in_range(indices: Flat, low: int, limit: int, start: int, stop: int) -> Fault:
    good = True
    for i in range(start, stop):  # with no exit, this loop vectorises
        good &= (indices[i] >= low) & (indices[i] < limit)
    for i in range(start, start if good else stop):
        if not low <= indices[i] < limit:
            return int(indices[i]), i
    return None


@kernel(fault="{lengths} holds the negative length {0} at position {1}")
def _none_negative(lengths: Flat) -> Fault:
    for i in range(len(lengths)):
        if lengths[i] < 0:
            return int(lengths[i]), i
    return None


@kernel(fault="{lengths} adds up to {0}, but there are {total} {note}")
def _adds_up(lengths: Flat, total: int) -> Fault:
    found = 0
    for length in lengths:
        found = min(found + min(length, 2**61), 2**61)  # no overflow
    if found != total:
        return found, 0
    return None
