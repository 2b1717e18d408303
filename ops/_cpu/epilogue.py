"""An Epilogue outside the microkernel: for other kernels, and as a pass of its own."""

from __future__ import annotations

from typing import Any

from netbrew.ops._cpu.jit import inline
from netbrew.ops._ir import Epilogue, Steps, Tensor
from netbrew.ops._schema import Flat, Rows, kernel
from netbrew.ops.vector.simd import LANES, Vec, load, maximum, minimum, store


def run_epilogue(steps: Steps, epilogue: Epilogue, C: Tensor) -> None:
    """Apply the epilogue to a matrix of sums that are complete."""
    steps.run(_apply_to_rows, C, *epilogue.arguments)


@inline
def apply_epilogue(total: Vec, epilogue: tuple[Any, ...], column: int, at: int, count: int) -> Vec:
    """A vector of sums after an `Epilogue`. `at` is its place in C."""
    scale, bias, addend, low, high = epilogue
    if len(scale):
        total *= load(scale, column, count)
    if len(bias):
        total += load(bias, column, count)
    if len(addend):
        total += load(addend, at, count)
    return minimum(maximum(total, low), high)


@kernel(split="C")
def _apply_to_rows(
    C: Rows, scale: Flat, bias: Flat, addend: Flat, low: float, high: float, start: int, stop: int
) -> None:
    width, epilogue = C.shape[1], (scale, bias, addend, low, high)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, count = row * width + column, width - column
            store(C, at, apply_epilogue(load(C, at, count), epilogue, column, at, count), count)
