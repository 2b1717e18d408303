"""Caffe2's checkers, which move one element at a time and so run the net twice for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.net._runtime import Workspace
from netbrew.net.core._blob import Blob, Blobs, as_list, name_of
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
from netbrew.ops import GradientError
from netbrew.ops._schema import spec_of
from netbrew.ops.kit import Array
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms.autodiff import add_gradients
from netbrew.transforms.shapes import infer_shapes


class GradientChecker:
    """Checks one operator. Each run has its own workspace on the CPU, so the last three arguments change nothing."""

    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: object = None,
        workspace_name: str = "gradient_check",
        input_device_options: object = None,
    ) -> None:
        self._stepsize, self._threshold = stepsize, threshold

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        input_device_options: object = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, Array, Array]:
        """Whether the gradient of one input matches its estimate, and the two. A mismatch is also printed.

        Inputs and outputs go by position. The loss is half the sum of the outputs' squares. `grad_ops`, if given, stand
        in for the operator's own: they read and write each blob's gradient as `<blob>_grad`.
        """
        net, name = repeatable(op), op.input[input_to_check]
        feeds = feeds_for(net, dict(zip(op.input, inputs, strict=False)))
        outputs = [op.output[index] for index in outputs_with_grads]
        results = run(net, feeds)
        if ensure_outputs_are_inferred:
            _require_inferred(net, feeds, results)
        seeded = feeds | {f"{output}_grad": results.fetch_blob(output) for output in outputs}
        if grad_ops is None:
            [gradient] = _gradients(net, seeded, {output: f"{output}_grad" for output in outputs}, [name])
        else:
            by_hand = run(NetDef(op=[*net.op, *grad_ops]), seeded)
            gradient = dense_gradient(by_hand, f"{name}_grad", name, feeds[name])
        estimate = _estimate(net, feeds, name, outputs, lambda y: y * y / 2, self._stepsize)
        if problem := _difference(f'The gradient of "{name}" and its estimate', gradient, estimate, self._threshold):
            print(problem)
        return not problem, gradient, estimate


class NetGradientChecker:
    """Checks whole nets. Blobs that aren't given come from the current workspace, which isn't changed."""

    @staticmethod
    def Check(
        net: object,
        outputs_with_grad: Blobs,
        input_values: Mapping[Any, Any],
        input_to_check: Blob,
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> None:
        """Raise GradientMismatch unless the gradient of the outputs' sum matches its estimate.

        With `print_net`, the message lists the net.
        """
        forward, name, outputs = repeatable(net), name_of(input_to_check), _names(outputs_with_grad)
        feeds = feeds_for(forward, input_values)
        [gradient] = _gradients(forward, feeds, dict.fromkeys(outputs), [name])
        estimate = _estimate(forward, feeds, name, outputs, lambda y: y, step_size)
        if problem := _difference(f'The gradient of "{name}" and its estimate', gradient, estimate, threshold):
            listing = (f"\n  {', '.join(op.output)} = {op.type}({', '.join(op.input)})" for op in forward.op)
            raise GradientMismatch(problem + "".join(listing) * print_net)

    @staticmethod
    def CompareNets(
        nets: Sequence[object],
        outputs: Sequence[Blobs],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Blobs,
        input_values: Mapping[Any, Any] | None = None,
        threshold: float = 1e-7,
        print_net_images: bool = False,
    ) -> None:
        """Raise GradientMismatch unless all nets give the first one's outputs and gradients.

        `outputs` has a list for each net. Those at the positions `outputs_with_grad_ids` are differentiated.
        """
        if print_net_images:
            raise NotImplementedError("print_net_images=True is not supported")
        names, found = _names(inputs_with_grads), []
        for net, ends in zip(map(repeatable, nets), map(_names, outputs), strict=True):
            feeds, seeds = feeds_for(net, input_values or {}), [ends[index] for index in outputs_with_grad_ids]
            values = [*map(run(net, feeds).fetch_blob, ends), *_gradients(net, feeds, dict.fromkeys(seeds), names)]
            labels = [*(f'The outputs "{end}"' for end in ends), *(f'The gradients of "{name}"' for name in names)]
            found.append(list(zip(labels, values, strict=True)))
        for number, other in enumerate(found[1:], 1):
            for (label, first), (_, value) in zip(found[0], other, strict=True):
                if problem := _difference(f"{label} in nets 0 and {number}", first, value, threshold):
                    raise GradientMismatch(problem)


def _names(blobs: Blobs) -> list[str]:
    return [name_of(blob) for blob in as_list(blobs)]


def _gradients(forward: NetDef, feeds: Feeds, seeds: Mapping[str, str | None], names: list[str]) -> list[Array]:
    net = copy_of(forward)
    gradients = add_gradients(net, seeds)
    for name in names:
        if name not in gradients:
            raise GradientError(f'"{name}" gets no gradient from {list(seeds)}')
    results = run(net, feeds)
    values = [feeds[name] if name in feeds else results.fetch_blob(name) for name in names]
    return [dense_gradient(results, gradients[name], name, value) for name, value in zip(names, values, strict=True)]


def _estimate(
    net: NetDef, feeds: Feeds, name: str, outputs: list[str], loss_terms: Callable[[Array], Array], step: float
) -> Array:
    if not is_float(value := feeds.get(name)):
        raise GradientError(f'"{name}" can\'t be checked: it is not a float input')

    def loss(index: int, change: float) -> float:
        moved = np.array(value)
        moved.flat[index] += change
        results = run(net, feeds | {name: moved})
        return float(sum(loss_terms(results.fetch_blob(output).astype(np.float64)).sum() for output in outputs))

    estimate: Array = np.zeros_like(value)
    for index in range(estimate.size):
        estimate.flat[index] = (loss(index, step) - loss(index, -step)) / (2 * step)
    return estimate


def _difference(subject: str, first: Array, second: Array, threshold: float) -> str:
    """What is wrong, or nothing. The threshold is both absolute and relative."""
    if first.shape != second.shape:
        return f"{subject} have the shapes {first.shape} and {second.shape}."
    wrong = np.argwhere(~np.isclose(first, second, rtol=threshold, atol=threshold))
    if not len(wrong):
        return ""
    at = tuple(wrong[0].tolist())
    return f"{subject} differ in {len(wrong)} of {first.size} elements, first at {at}: {first[at]} and {second[at]}."


def _require_inferred(net: NetDef, feeds: Feeds, results: Workspace) -> None:
    specs = infer_shapes(net, {name: spec_of(value) for name, value in feeds.items()})
    for name in net.op[0].output:
        if specs.get(name) != (real := spec_of(results.fetch_blob(name))):
            raise AssertionError(f'The output "{name}" is {real!r}, but was inferred as {specs.get(name)!r}')
