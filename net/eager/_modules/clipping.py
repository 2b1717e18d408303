"""Scaling gradients down to a norm that they have together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from netbrew.net.eager._autograd import (
    Gradient,
    Tensor,
    Term,
    cast,
    current,
    flattened,
    gradient_of,
    run,
    run_all,
    set_gradient,
    switched,
    term_of,
)
from netbrew.net.eager._modules.module import parameters_of
from netbrew.ops import GradientError
from netbrew.ops.kit import Slices


def clip_grad_norm(parameters: Any, max_norm: float) -> float:
    """Scale the gradients of a module or a list of tensors, so that their joint L2 norm is at most `max_norm`.

    Returns the norm from before. A sparse gradient stays sparse.
    """
    if not max_norm > 0:
        raise ValueError(f"clip_grad_norm: max_norm must be more than 0, not {max_norm}")
    if current.mode.trace:
        raise GradientError("clip_grad_norm can't run inside a trace", "Give the optimizer clip_norm instead.")
    tensors = parameters_of(parameters, "clip_grad_norm")
    gradients = {tensor: gradient for tensor in tensors if (gradient := gradient_of(tensor)) is not None}
    scaled, norm = clipped(gradients, max_norm)
    for tensor, gradient in scaled.items():
        set_gradient(tensor, gradient)
    return norm


def clipped(gradients: Mapping[Tensor, Gradient], max_norm: float) -> tuple[Mapping[Tensor, Gradient], float]:
    """The parameters' gradients after clipping, and their norm before it."""
    if not gradients:
        return gradients, 0.0
    with switched(grad=False):
        squares = []
        for tensor, gradient in gradients.items():
            values = merged_rows(tensor, gradient).values if isinstance(gradient, Slices) else gradient
            squares.append(run("SumSqrElements", values))
        widest = max((each.dtype for each in squares), key=lambda dtype: dtype.itemsize)
        norm = run("Sqrt", run("Sum", *(cast(each, widest) for each in squares)))
        if (found := float(norm.value.peek().item())) <= max_norm:
            return gradients, found
        return {tensor: _scaled(gradient, norm, max_norm) for tensor, gradient in gradients.items()}, found


def merged_rows(parameter: Tensor, gradient: Slices) -> Slices:
    """A sparse gradient with each row once."""
    indices, values = flattened(gradient)
    unique, places = run_all("Unique", run("WrapIndices", term_of(parameter), indices), outputs=2)
    return Slices(unique, run("UnsortedSegmentSum", values, places, num_segments=unique.shape[0]))


def _scaled(gradient: Gradient, norm: Term, max_norm: float) -> Gradient:
    if isinstance(gradient, Slices):
        return Slices(gradient.indices, _scaled(gradient.values, norm, max_norm))
    return run("ClipTensorByScaling", gradient, norm, threshold=float(max_norm))
