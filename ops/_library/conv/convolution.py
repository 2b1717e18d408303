"""Conv and ConvTranspose. Each is the other's gradient, so they share their products."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netbrew.ops._cpu import sum_to
from netbrew.ops._ir import Epilogue
from netbrew.ops._library._bilinear import second_order
from netbrew.ops._library.conv.sliding import Convolution
from netbrew.ops._library.conv.window import Geometry, Window, unused_spellings
from netbrew.ops.kit import (
    Array,
    Backward,
    Operator,
    OperatorError,
    Ref,
    Refused,
    Sample,
    Shape,
    ShapeError,
    Spec,
    Steps,
    Tensor,
    operator,
)


@dataclass(frozen=True)
class ConvArgs:
    """Conv's arguments."""

    window: Window
    group: int = 1
    no_bias: bool = False
    no_gradient_to_input: bool = False

    @property
    def order(self) -> str:
        return self.window.order

    def ignored(self) -> dict[str, str]:
        """The arguments that have no effect, each with the reason."""
        return self.window.ignored()

    def plan(self, X: Spec, W: Spec) -> tuple[Convolution, Shape]:
        """The convolution, and the operator's output shape."""
        units, per_group, taps = self._filter(X, W)
        geometry = self.window.over(X, taps)
        if geometry.channels != per_group * self.group:
            groups = f" in each of {self.group} groups" * (self.group > 1)
            hint = f"Check dim_in where {W.label.partition(' ')[2]} is created, and that X is in order {self.order}."
            raise ShapeError(f"{X} has {geometry.channels} channels, but {W} expects {per_group}{groups}", hint)
        output = self.window.image(geometry.batch, units, geometry.output)
        return Convolution(geometry, units, self.group, self.order), output

    def forward(self, steps: Steps, X: Tensor, W: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
        self.plan(X, W)[0].forward(steps, X, W, Y, epilogue)

    def to_input(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor) -> None:
        self.plan(dX, W)[0].to_input(steps, dY, W, dX, Epilogue())

    def to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor) -> None:
        self.plan(X, dW)[0].to_filter(steps, X, dY, dW)

    def _filter(self, X: Spec, W: Spec) -> tuple[int, int, Shape]:
        X.require_rank(3, 5)
        if W.ndim != X.ndim:
            raise ShapeError(f"{X} and {W} must have the same rank", "The first axis of X is its batch.")
        if self.group < 1:
            raise OperatorError(f"group must be at least 1, not {self.group}")
        if W.shape[0] % self.group or self.group > max(1, W.shape[0]):
            raise ShapeError(f"the {W.shape[0]} filters of {W} don't make {self.group} equal groups")
        return self.window.split(W.shape)


@dataclass(frozen=True)
class ConvTransposeArgs(ConvArgs):
    """ConvTranspose's arguments. Its convolution runs from the output to the input."""

    adjs: tuple[int, ...] = ()
    adj: int | None = None
    adj_h: int | None = None
    adj_w: int | None = None

    def ignored(self) -> dict[str, str]:
        return super().ignored() | unused_spellings(("adjs", "adj", ("adj_h", "adj_w")), self)

    def plan(self, X: Spec, W: Spec) -> tuple[Convolution, Shape]:
        units, per_group, taps = self._filter(X, W)
        batch, channels, spatial = self.window.split(X.shape)
        if channels != units:
            raise ShapeError(f"{X} has {channels} channels, but {W} expects {units}")
        if self.window.legacy_pad == 3:
            raise OperatorError("legacy_pad=3 is for pooling only")
        declared, stride, dilation, before, after = self.window.settings(len(spatial))
        if declared not in (None, taps) or 0 in taps:
            raise ShapeError(f"the arguments give a kernel of {declared}, but {W} has one of {taps}")
        axes = zip(spatial, stride, taps, dilation, before, after, self.adjustments(stride), strict=True)
        wide = tuple((n - 1) * s + (k - 1) * d + 1 + extra - low - high for n, s, k, d, low, high, extra in axes)
        if any(size < 1 for size in wide) or 0 in spatial:
            raise ShapeError(f"{X} would give an output of size {wide}")
        geometry = Geometry(batch, per_group * self.group, wide, spatial, taps, stride, dilation, before, after)
        return Convolution(geometry, units, self.group, self.order), self.window.image(batch, geometry.channels, wide)

    def forward(self, steps: Steps, X: Tensor, W: Tensor, Y: Tensor, epilogue: Epilogue) -> None:
        self.plan(X, W)[0].to_input(steps, X, W, Y, epilogue)

    def to_input(self, steps: Steps, dY: Tensor, W: Tensor, dX: Tensor) -> None:
        self.plan(dX, W)[0].forward(steps, dY, W, dX, Epilogue())

    def to_filter(self, steps: Steps, X: Tensor, dY: Tensor, dW: Tensor) -> None:
        self.plan(X, dW)[0].to_filter(steps, dY, X, dW)

    def adjustments(self, stride: Shape) -> Shape:
        by_axis = () if self.adj_h is None or self.adj_w is None else (self.adj_h, self.adj_w)
        extra = self.adjs or ((self.adj or 0,) * len(stride) if self.adj or not by_axis else by_axis)
        if len(extra) != len(stride) or not all(0 <= each <= most for each, most in zip(extra, stride, strict=True)):
            raise OperatorError(f"adj must be from 0 to the stride {stride} on each axis, not {extra}")
        return extra


def _output(X: Spec, W: Spec, b: Spec | None, how: ConvArgs) -> Spec:
    shape = how.plan(X, W)[1]
    if b is not None:
        b.require_size(how.window.split(shape)[1], "to match the output's channels")
    return X.like(shape)


def _gradients(X: Spec, W: Spec, dY: Spec, how: ConvArgs) -> list[Spec]:
    dY.require_shape(how.plan(X, W)[1], "to match the forward output")
    return [W.like(), *[W.like((how.window.split(dY.shape)[1],))] * (not how.no_bias), X.like()]


def _lower(
    steps: Steps, X: Tensor, W: Tensor, b: Tensor | None, Y: Tensor, how: ConvArgs, epilogue: Epilogue | None = None
) -> None:
    how.forward(steps, X, W, Y, epilogue or Epilogue(bias=b))


def _lower_gradient(
    steps: Steps, X: Tensor, W: Tensor, dY: Tensor, dW: Tensor, dX: Tensor, how: ConvArgs, db: Tensor | None = None
) -> None:
    if dW.wanted:
        how.to_filter(steps, X, dY, dW)
    if db is not None and db.wanted:
        sum_to(steps, dY.reshape(-1, db.size), db, (1, db.size))
    if dX.wanted:
        how.to_input(steps, dY, W, dX)


def _backward(g: Backward, type: str, X: Ref, W: Ref, b: Ref, dY: Ref, how: ConvArgs) -> tuple[Ref, Ref, Ref]:
    has_bias, to_input = b is not None, not how.no_gradient_to_input
    count = 1 + has_bias + to_input
    no_bias = None if has_bias and not how.no_bias else not has_bias
    results = g.emit(type, X, W, dY, outputs=count, inherit=True, no_bias=no_bias)
    results = results if count > 1 else [results]
    return results[-1] if to_input else None, results[0], results[1] if has_bias else None


def _with_gradient(forward: Operator, rule: Callable[..., list[Spec]]) -> None:
    """Give a convolution its gradient operator, and that one its own gradient."""
    gradient = operator(
        f"{forward.name}Gradient",
        f"The gradient of {forward.name}.",
        outputs=lambda how: "dW dX?" if how.no_bias else "dW db dX?",
        images="X dY dX",
        lower=_lower_gradient,
    )(rule)

    @forward.differentiate
    def _(g: Backward, X: Ref, W: Ref, b: Ref, dY: Ref, how: ConvArgs) -> tuple[Ref, Ref, Ref]:
        return _backward(g, gradient.name, X, W, b, dY, how)

    @gradient.differentiate
    def _(g: Backward, X: Ref, W: Ref, dY: Ref, ddX: Ref = None, ddW: Ref = None, ddb: Ref = None) -> tuple[Ref, ...]:
        return second_order(
            g,
            lambda x, w, b: g.emit(forward.name, x, w, b, inherit=True, no_gradient_to_input=None),
            lambda x, w: g.emit(gradient.name, x, w, dY, outputs=2, inherit=True, no_bias=1)[::-1],
            (X, W),
            (ddX, ddW, ddb),
        )


def convolve_in_numpy(X: Array, W: Array, b: Array | None, how: ConvArgs) -> Array:
    """One tap at a time, between a padded image and a strided view of it."""
    convolution, _ = how.plan(Spec.of(X), Spec.of(W))
    g, groups, first = convolution.geometry, how.group, how.order == "NCHW"
    x, w = (np.moveaxis(each, 1, -1) if first else each for each in (X, W))
    before, after = np.maximum([g.before, g.after], 0)
    inside = (slice(None), *map(slice, before, before + g.input))
    wide = np.zeros((g.batch, *before + g.input + after, groups, g.channels // groups))
    narrow = np.zeros((g.batch, *g.output, groups, convolution.units // groups))
    spreads = isinstance(how, ConvTransposeArgs)
    (narrow if spreads else wide[inside])[...] = x.reshape((narrow if spreads else wide[inside]).shape)
    for tap in itertools.product(*map(range, g.kernel)):
        starts = np.multiply(tap, g.dilation) + before - g.before  # a negative pad skips the first inputs
        taken: list[Any] = [slice(at, at + n * s, s) for at, n, s in zip(starts, g.output, g.stride, strict=True)]
        view = wide[:, *taken]
        weights = np.moveaxis(w, 0, -2)[tap].reshape(groups, -1, w.shape[-1])
        if spreads:
            view += np.einsum("...gu,guc->...gc", narrow, weights)
        else:
            narrow += np.einsum("...gc,guc->...gu", view, weights)
    y = wide[inside] if spreads else narrow
    y = y.reshape(*y.shape[:-2], groups * y.shape[-1]) + (0 if b is None else b.ravel())
    return np.moveaxis(y, -1, 1) if first else y


@operator(
    roles={"W": "weight", "b": "bias"},
    images="X Y",
    lower=_lower,
    reference=convolve_in_numpy,
    samples=[
        Sample((2, 3, 6, 5), (19, 3, 3, 3), (19,), kernel=3, pad=1),
        Sample((1, 7, 6, 4), (6, 3, 2, 2), order="NHWC", group=2, strides=[2, 3], dilations=[2, 1], pads=[1, 0, 2, 1]),
        Sample((2, 18, 5, 4), (18, 1, 3, 3), (18,), group=18, kernel=3, stride=2, pad=1),
        Sample((2, 2, 9), (4, 1, 2), group=2, strides=[2], legacy_pad=2),
        Sample((1, 2, 8, 6), (3, 2, 1, 2), strides=[4, 3], legacy_pad=2),  # the pads are negative
        Sample((1, 2, 3, 4, 3), (3, 2, 2, 2, 1), (3,), no_gradient_to_input=1),
        Sample((0, 2, 3, 3), (3, 2, 1, 1), (3,), kernel=1),
        Refused((1, 3, 5, 5), (2, 4, 3, 3), kernel=3, says="has 3 channels"),
        Refused((1, 3, 2, 2), (2, 3, 3, 3), kernel=3, says="doesn't fit"),
    ],
)
def Conv(X: Spec, W: Spec, b: Spec | None = None, *, how: ConvArgs) -> Spec:
    """Slides the filters W over 1 to 3 spatial axes of X, and adds b. Channels meet only within their `group`."""
    return _output(X, W, b, how)


def _conv_gradient(X: Spec, W: Spec, dY: Spec, *, how: ConvArgs) -> list[Spec]:
    return _gradients(X, W, dY, how)


_with_gradient(Conv, _conv_gradient)
for _rank in 1, 2, 3:
    _sample = Sample((2, 2, *[4] * _rank), (3, 2, *[2] * _rank), (3,), kernels=[2] * _rank)
    _with_gradient(Conv.alias(f"Conv{_rank}D", samples=[_sample]), _conv_gradient)

ConvRelu = Conv.alias(
    "ConvRelu",
    reference=lambda X, W, b, how: np.maximum(convolve_in_numpy(X, W, b, how), 0),
    samples=[Sample((2, 3, 4, 5), (9, 3, 3, 3), (9,), kernel=3, pad=1)],
)
ConvRelu.doc = "Conv, and then Relu."


@ConvRelu.lowering
def _(steps: Steps, X: Tensor, W: Tensor, b: Tensor | None, Y: Tensor, how: ConvArgs) -> None:
    how.forward(steps, X, W, Y, Epilogue(bias=b, low=0))


@ConvRelu.differentiate
def _(g: Backward, X: Ref, W: Ref, b: Ref, Y: Ref, dY: Ref, how: ConvArgs) -> tuple[Ref, Ref, Ref]:
    return _backward(g, "ConvGradient", X, W, b, g.ReluGradient(Y, dY), how)


@operator(
    roles={"W": "weight", "b": "bias"},
    images="X Y",
    lower=_lower,
    reference=convolve_in_numpy,
    samples=[
        Sample((2, 3, 3, 4), (3, 17, 3, 3), (17,), kernel=3, stride=2, pad=1, adj=1),
        Sample((1, 3, 2, 4), (4, 1, 2, 3), (6,), order="NHWC", group=2, stride=3, pads=[0, 1, 1, 0], adjs=[2, 0]),
        Sample((2, 9, 4), (9, 1, 2), group=9, strides=[2], dilations=[2]),
        Sample((0, 2, 2, 2), (2, 3, 2, 2), kernel=2),
        Refused((1, 3, 4, 4), (2, 3, 2, 2), kernel=2, says="has 3 channels"),
    ],
)
def ConvTranspose(X: Spec, W: Spec, b: Spec | None = None, *, how: ConvTransposeArgs) -> Spec:
    """Spreads each pixel of X over a window of the output: the gradient of a Conv. `adj` widens its far end."""
    return _output(X, W, b, how)


def _transpose_gradient(X: Spec, W: Spec, dY: Spec, *, how: ConvTransposeArgs) -> list[Spec]:
    return _gradients(X, W, dY, how)


_with_gradient(ConvTranspose, _transpose_gradient)
