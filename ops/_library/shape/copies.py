"""Operators whose output is their input. They differ in what happens to the gradient."""

from __future__ import annotations

import numpy as np

from netbrew.ops._ir import moves
from netbrew.ops._library.shape.known import carrying
from netbrew.ops.kit import (
    ANY,
    OPAQUE,
    TENSORS,
    Backward,
    Options,
    Ref,
    Sample,
    Slices,
    Spec,
    Steps,
    Tensor,
    integers,
    no_gradient,
    operator,
)


def copy(steps: Steps, X: Tensor, Y: Tensor) -> None:
    moves.copy(steps, X, Y)


def _same(X: Spec) -> Spec:
    return carrying(X.like(), np.array, X)


def _pass_on(g: Backward, dY: Ref | Slices) -> Ref | Slices:
    return dY


_COPY: Options = {
    "types": TENSORS,
    "lower": copy,
    "inplace": {"Y": "X"},
    "any_layout": True,
    "gradient": _pass_on,
    "takes_slices": True,
    "reference": lambda X: X,
    "samples": [Sample((2, 3, 2, 5)), Sample(integers((3,), 0, 9)), Sample(np.array([b"ale", b""], object))],
}

_NO_DEVICES = "Copy. All tensors are in the CPU's memory."
for _name, _doc in {
    "Copy": "The same tensor under another name.",
    "Alias": "Copy. A later write to one of the two blobs doesn't show in the other.",
    "EnsureCPUOutput": _NO_DEVICES,
    "CopyFromCPUInput": _NO_DEVICES,
    "CopyCPUToGPU": _NO_DEVICES,
    "CopyGPUToCPU": _NO_DEVICES,
}.items():
    operator(_name, _doc, **_COPY)(_same)

operator("AliasWithName", "Copy. `name` is a note for exporters.", **_COPY | {"ignores": "name is_backward"})(_same)
operator("StopGradient", "Copy, but no gradient flows back through it.", **_COPY | {"gradient": no_gradient})(_same)
operator("EnsureDense", "Copy, but a sparse gradient becomes dense here.", **_COPY | {"takes_slices": False})(_same)


@operator(
    **_COPY
    | {"gradient": lambda g, dY: g.Negative(dY), "takes_slices": False, "samples": [Sample(integers((3,), 0, 9))]}
)
def NegateGradient(X: Spec) -> Spec:
    """Copy, but the gradient that flows back through it changes its sign, as adversarial training needs."""
    return _same(X)


@operator(
    outputs="",
    types=TENSORS,
    lower=lambda steps: None,
    gradient=no_gradient,
    reference=lambda: None,
    samples=[Sample((2, 3), outputs=0)],
)
def ZeroGradient(X: Spec) -> None:
    """Gives X a gradient of zeros, so that the backward pass goes through it even if no loss depends on it."""


@operator(**_COPY | {"types": {"X": ANY, "like": ANY}, "samples": [Sample((3, 19), (2,))]})
def CopyOnDeviceLike(X: Spec, like: Spec) -> Spec:
    """Copy. All tensors are in the CPU's memory, so `like` isn't read."""
    return _same(X)


@operator(
    outputs="Y *Ys",
    types={},
    host=lambda num_outputs: [None] * num_outputs,
    pure=False,
    samples=[Sample((2, 3)), Sample((2,), integers((3,), 0, 9), outputs=2)],
)
def Free(X: Spec, *more: Spec) -> list[Spec]:
    """Empties the blobs, which it names as its outputs too. They still exist, but reading one is an error."""
    return [Spec((), OPAQUE)] * (1 + len(more))
