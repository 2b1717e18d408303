"""A function of vectors, mapped over tensors whose elements are stored in the same order."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from netbrew.ops import vector
from netbrew.ops.kit import Flat, Steps, Tensor, inline, kernel
from netbrew.ops.vector.simd import LANES, load, store, stream

Function = Callable[..., Any]


def for_kernels(function: Function) -> Function:
    """Let kernels call the function. The vector primitives need no help."""
    return function if function.__module__.startswith(vector.__name__) else inline(function)


def arity(function: Function) -> int:
    return len(inspect.signature(function).parameters.keys() - {"typing"})  # an intrinsic's own first parameter


class Lanewise:
    """`function` takes a vector from each of up to four tensors, and then `scalars` floats, two at most.

    `cost` is what it spends on an element, counted in loads. The result may overwrite any of the tensors.
    """

    def __init__(self, name: str, function: Function, scalars: int = 0, cost: int = 1) -> None:
        tensors = arity(function) - scalars
        self.cost = cost + tensors
        function = for_kernels(function)

        def loop(A: Flat, B: Flat, C: Flat, D: Flat, Y: Flat, p: float, q: float, start: int, stop: int) -> None:
            for i in range(start, stop, LANES):
                count = stop - i
                stream(Y, i)
                stream(A, i)
                if tensors > 1:
                    stream(B, i)
                vectors = load(A, i, count), load(B, i, count), load(C, i, count), load(D, i, count)
                store(Y, i, function(*(vectors[:tensors] + (p, q)[:scalars])), count)  # LLVM drops the spare loads

        loop.__name__ = name
        self._kernel = kernel(split="Y")(loop)

    def run(self, steps: Steps, sources: Sequence[Tensor], target: Tensor, *scalars: float) -> None:
        tensors, numbers = [*sources, target, target, target][:4], [*scalars, 0, 0][:2]
        steps.run(self._kernel, *tensors, target, *numbers, cost=self.cost * target.size)
