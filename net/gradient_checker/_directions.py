"""Checking along one random direction for each input, so that a check takes a few runs whatever the tensors' sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.net.core._blob import Blobs, as_list, name_of
from netbrew.net.gradient_checker._runs import (
    Feeds,
    GradientMismatch,
    copy_of,
    dense_gradient,
    feeds_for,
    is_float,
    repeatable,
    run,
)
from netbrew.ops import BlobError, GradientError, ShapeError
from netbrew.ops._schema import Call, did_you_mean
from netbrew.ops.kit import Array
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import free_inputs, results_of
from netbrew.transforms.autodiff import GradientSlice, add_gradients

# The step and the tolerance.
_IN_FLOAT64, _IN_FLOAT32 = (1e-6, 1e-6), (1e-3, 5e-3)


def check_gradients(
    op_or_net: object, inputs: Mapping[Any, Any] | Sequence[Any], outputs: Blobs | None = None, order: int = 1
) -> None:
    """Raise GradientMismatch, which names the blob, unless the gradients match central differences.

    `inputs` are arrays by name, or in the order in which they are first read. What else the net reads comes from the
    current workspace, which isn't changed. Every float input that gets a gradient from `outputs` is checked, in float64
    if the operators all have it. `order=2` also checks the gradients of those gradients.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    net = repeatable(op_or_net)
    feeds = feeds_for(net, _by_name(inputs, free_inputs(net.op)))
    if outputs is not None:
        ends = [name_of(blob) for blob in as_list(outputs)]
    elif isinstance(op_or_net, OperatorDef):
        ends = differentiable_outputs(op_or_net)
    else:
        ends = results_of(net)
    case = GradientCase(net, widened(net, feeds), ends)
    if not case.differentiated:
        raise GradientError(f"there is nothing to check: no float input gets a gradient from {ends}")
    case.check()
    if order == 2:
        case.deeper().check()


def _by_name(inputs: Mapping[Any, Any] | Sequence[Any], read: list[str]) -> Mapping[str, Any]:
    if not isinstance(inputs, Mapping):
        if isinstance(inputs, np.ndarray) or len(inputs) > len(read):
            raise BlobError(f"inputs must be a dict, or a list with at most one array for each of {read}")
        return dict(zip(read, inputs, strict=False))
    named = {name_of(blob): value for blob, value in inputs.items()}
    for name in named.keys() - read:
        raise BlobError(f'no operator reads the input "{name}"', did_you_mean(name, read))
    return named


def differentiable_outputs(op: OperatorDef) -> list[str]:
    call = Call(op)
    constants = call.output_slots.select(call.operator.constants, len(op.output))
    return [name for index, name in enumerate(op.output) if index not in constants]


def widened(net: NetDef, feeds: Feeds) -> Feeds:
    """The feeds with floats as float64, if the net then computes in that. A Python function gets what the user gave."""
    if any(op.type == "Python" for op in net.op):
        return feeds
    wide = {name: value.astype(np.float64) if is_float(value) else value for name, value in feeds.items()}
    try:
        return feeds if _uses_float32(run(net, wide), wide) else wide
    except ShapeError:
        return feeds


def _uses_float32(results: Workspace, feeds: Feeds) -> bool:
    written = (blob.type.dtype for blob in results.blobs.values() if blob.type)
    return np.dtype(np.float32) in (*written, *(value.dtype for value in feeds.values() if is_float(value)))


class GradientCase:
    """A net with gradient operators. They differentiate the sum of `outputs[name] * feeds[seed]`.

    `outer` is the case whose gradients those outputs are.
    """

    def __init__(
        self, forward: NetDef, feeds: Feeds, outputs: Iterable[str], outer: GradientCase | None = None
    ) -> None:
        self._forward, self._outer = forward, outer
        self._rng = np.random.default_rng(len(forward.op))
        self._inputs = [name for name, value in feeds.items() if is_float(value)]
        results = run(forward, feeds)
        self._narrow: bool = outer._narrow if outer else _uses_float32(results, feeds)
        values = {name: value for name in outputs if is_float(value := results.fetch_blob(name))}
        self.seeds = {name: f"{name}_seed{len(forward.op)}" for name in values}
        self.feeds = feeds | {self.seeds[name]: self._random(value) for name, value in values.items()}
        self.net = copy_of(forward)
        self.gradients = add_gradients(self.net, self.seeds)
        self.differentiated = [name for name in self._inputs if name in self.gradients]

    def deeper(self) -> GradientCase:
        """The same for the gradients themselves."""
        found = [self.gradients[name] for name in self.differentiated]
        outputs = [gradient.values if isinstance(gradient, GradientSlice) else gradient for gradient in found]
        return GradientCase(self.net, self.feeds, outputs, self)

    def check(self) -> None:
        step, tolerance = _IN_FLOAT32 if self._narrow else _IN_FLOAT64
        results, outer = run(self.net, self.feeds), self._outer
        # An input may be left out, as a label is. But what is differentiated once must be differentiated in full.
        required = {*outer.gradients, *outer.seeds.values()} if outer else set()
        for name in self._inputs:
            value, gradient = self.feeds[name], self.gradients.get(name)
            if (gradient is None and name not in required) or not np.isfinite(value).all():
                continue
            subject = f'The {"second-order " if outer else ""}gradient of "{name}"'
            dense = dense_gradient(results, gradient, name, value)
            if dense.dtype != value.dtype:
                raise GradientMismatch(f"{subject} is {dense.dtype}, but the blob is {value.dtype}")
            direction = self._random(value)
            up, down = (self._loss({name: np.asarray(value + sign * step * direction)}) for sign in (1, -1))
            terms, measured = dense.astype(np.float64) * direction, (up - down) / (2 * step)
            # The terms mostly cancel, so in a large tensor their total size would excuse any error.
            slack = tolerance * max(1, min(np.abs(terms).sum(), 16 * math.sqrt(np.square(terms).sum())))
            if not math.isclose(terms.sum(), measured, rel_tol=0, abs_tol=slack):
                raise GradientMismatch(
                    f"{subject} is wrong: along a random direction it gives {terms.sum():.8g}, but finite differences"
                    f" give {measured:.8g} (in {value.dtype}, with a step of {step:g} and a tolerance of {slack:.2g})."
                )

    def _random(self, like: Array) -> Array:
        return np.asarray(self._rng.uniform(-1, 1, like.shape), like.dtype)

    def _loss(self, changed: Feeds) -> float:
        results = run(self._forward, self.feeds | changed)
        return float(
            sum((results.fetch_blob(y) * self.feeds[seed].astype(float)).sum() for y, seed in self.seeds.items())
        )
