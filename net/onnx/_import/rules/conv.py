"""Convolutions and pools."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import modulo, quotient
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import Value, constant
from netbrew.net.onnx._sizes import Dim
from netbrew.ops._schema import SymInt, greatest, least
from netbrew.transforms import Arguments

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints: TypeAlias = Sequence[int]
_SAME = 2  # Caffe2's legacy_pad


class _Window:
    """The kernel, strides, dilations and pads of a node, with their defaults filled in."""

    def __init__(self, op: Builder, x: Value, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints) -> None:
        rank = x.ndim - 2
        self.x, self.kernel, self.strides = x, list(kernel), list(strides or [1] * rank)
        self.dilations = list(dilations or [1] * rank)
        self.pads: list[Any] = list(pads or [0] * 2 * rank)  # Dims, where `auto_pad` meets free sizes
        self._op = op
        self.legacy_pad: int | None = None
        if not 1 <= rank <= 3:
            raise Refusal(f"only 1 to 3 spatial axes are supported, and it has {rank}")
        if {len(self.kernel), len(self.strides), len(self.dilations), len(self.pads) / 2} != {rank}:
            raise Refusal(f"its attributes don't all suit {rank} spatial axes")
        if min(self.strides) < 1:
            raise Refusal("its strides must be positive")
        self.spans = [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True)]

    def share(self, totals: Sequence[Dim], more_after: bool) -> None:
        """Pad each axis by its total, half at each end."""
        before = [quotient(total if more_after else total + 1, 2) for total in totals]
        self.pads = [*before, *(greatest(total - half, 0) for total, half in zip(totals, before, strict=True))]

    def pad(self, auto_pad: AutoPad, is_pool: bool = False) -> _Window:
        """Apply `auto_pad`.

        Where the strides skip elements, ONNX Runtime crops X: for a pool as Caffe2 does, and else by one less.
        """
        if not auto_pad.startswith("SAME"):
            return self
        totals = list[Dim]()
        for size, span, stride in zip(self.x.shape[2:], self.spans, self.strides, strict=True):
            total = span - 1 - modulo(size + stride - 1, stride)
            if (span, stride) == (1, 2):  # a shortcut's, which is the same at any size
                total = 0
            totals.append(total if is_pool else greatest(total, least(total + 1, 0)))
        self.share(totals, auto_pad == "SAME_UPPER")
        crops = any(stride > span + 1 for span, stride in zip(self.spans, self.strides, strict=True))
        if self.needs_a_pad and auto_pad == "SAME_UPPER" and not (self.is_dilated if is_pool else crops):
            self.pads, self.legacy_pad = [0] * len(self.pads), _SAME
        return self

    @property
    def is_dilated(self) -> bool:
        return set(self.dilations) != {1}

    @property
    def needs_a_pad(self) -> bool:
        """Whether no argument can hold the pads, since they crop, or change with the size of X."""
        return any(isinstance(pad, SymInt) or pad < 0 for pad in self.pads)

    def pad_first(self) -> _Window:
        """Put the zeros around X, in an operator of their own."""
        self.x, self.pads = self._padded(self.x, 0), [0] * len(self.pads)
        return self

    def _padded(self, x: Value, padding: float) -> Value:
        rank = len(self.kernel)
        result: Value = self._op.onnx.Pad(x, [0, 0, *self.pads[:rank], 0, 0, *self.pads[rank:]], padding)
        return result

    def absorb_padding(self) -> None:
        """Take over the zeros that a Pad has put around X, as models from TensorFlow have it."""
        if (step := self.x.made_by("PadImage")) and not self.legacy_pad:
            given = Arguments(step.op_def)
            if given["mode"] == "constant" and not given["value"]:
                self.x, self.pads = step.inputs[0], [a + b for a, b in zip(self.pads, given["pads"], strict=True)]

    def round_up(self, counted: Ints) -> None:
        """Pad for a last, partial window, if that starts before the padding. `counted` is padding that X has got."""
        rank = len(self.kernel)
        for axis, (span, stride) in enumerate(zip(self.spans, self.strides, strict=True)):
            after = self.pads[rank + axis]
            self.pads[rank + axis] = max(after, min(after + stride - 1, span - 1 - counted[axis]))

    def arguments(self) -> dict[str, Any]:
        """The window's arguments, as Caffe2's nets spell them: one number where that serves, and none for a default."""
        found: dict[str, Any] = {"legacy_pad": self.legacy_pad}
        settings = {"kernel": self.kernel, "stride": self.strides, "dilation": self.dilations, "pad": self.pads}
        for (name, values), default in zip(settings.items(), (None, 1, 1, 0), strict=True):
            if set(values) != {default}:
                found |= {name: values[0]} if len(set(values)) == 1 and len(self.kernel) == 2 else {f"{name}s": values}
        return found

    def pool(self, type: str, **more: Any) -> Value:
        if self.needs_a_pad or self.is_dilated:
            return self._pool_by_taps(type, **more)
        result: Value = self._op.add(type, self.x, **self.arguments(), **more)
        if result.dims is None:  # ONNX's inference, in older opsets, counts a window that starts in the padding
            result.dims = *self.x.shape[:2], *(self._count(axis) for axis in range(len(self.kernel)))
        return result

    def _pool_by_taps(self, type: str, count_include_pad: int | None = None) -> Value:
        """A pool built from slices, since Caffe2's pools take no dilation, and only fixed pads."""
        onnx = self._op.onnx
        if type == "MaxPool":
            return self._over_taps(onnx.Max, self.x, -np.inf)
        sums = self._over_taps(onnx.Add, self.x, 0)
        ones = onnx.Expand(constant(1, self.x.dtype), [1, 1, *self.x.shape[2:]])
        means: Value = onnx.Div(sums, self._over_taps(onnx.Add, ones, count_include_pad or 0))
        return means

    def _over_taps(self, combine: Callable[[Value, Value], Value], x: Value, padding: float) -> Value:
        """Along one axis after another, combine a slice of the padded X for each tap of the kernel."""
        op, x = self._op, self._padded(x, padding)
        for axis, (span, gap, stride) in enumerate(zip(self.spans, self.dilations, self.strides, strict=True), 2):
            stop = greatest(x.shape[axis] - span + 1, 0)
            ranges = [([at], [stop + at]) for at in range(0, span, gap)]
            taps: list[Value] = [op.onnx.Slice(x, *bounds, [axis], [stride]) for bounds in ranges]
            for tap in taps:  # their free sizes are equal
                tap.dims = taps[0].dims
            x = functools.reduce(combine, taps)
        return x

    def _count(self, axis: int) -> int | None:
        size, padding = self.x.shape[axis + 2], sum(self.pads[axis :: len(self.kernel)])
        is_known = isinstance(size, int) and not self.legacy_pad
        return (self.x.size(axis + 2) + padding - self.spans[axis]) // self.strides[axis] + 1 if is_known else None


def _filter_size(w: Value, kernel_shape: Ints) -> Ints:
    return kernel_shape or [w.size(axis) for axis in range(2, w.ndim)]


@rule()
def Conv(
    op: Builder,
    x: Value,
    w: Value,
    b: Value | None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Any:
    window = _Window(op, x, _filter_size(w, kernel_shape), strides, dilations, pads).pad(auto_pad)
    if window.needs_a_pad:
        window.pad_first()
    window.absorb_padding()
    parameters = op.parameter(w, "weight"), b and op.parameter(b, "bias")
    return op.Conv(window.x, *parameters, **window.arguments(), group=group if group != 1 else None)


@rule()
def ConvTranspose(
    op: Builder,
    x: Value,
    w: Value,
    b: Value | None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Any:
    window = _Window(op, x, _filter_size(w, kernel_shape), strides, dilations, pads)
    rank = len(window.kernel)
    extra = list(output_padding or [0] * rank)
    if output_shape or auto_pad.startswith("SAME"):
        totals = []
        for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
            growth = output_shape[axis - rank] - stride * (x.size(axis + 2) - 1) if output_shape else stride
            total = extra[axis] + span - growth
            extra[axis] -= min(total, 0)
            totals.append(max(total, 0))
        window.share(totals, auto_pad == "SAME_UPPER")
    parameters = op.parameter(w, "weight"), b and op.parameter(b, "bias")
    more = {"adjs": extra if any(extra) else None, "group": group if group != 1 else None}
    return op.ConvTranspose(x, *parameters, **window.arguments(), **more)


@rule(ignores="storage_order", most_outputs=1)  # it is about the indices, which are refused
def MaxPool(
    op: Builder,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: Flag = 0,
) -> Any:
    window = _Window(op, x, kernel_shape, strides, dilations, pads).pad(auto_pad, is_pool=True)
    if ceil_mode and not auto_pad.startswith("SAME"):
        window.round_up([0] * len(kernel_shape))
    return window.pool("MaxPool")


@rule()
def AveragePool(
    op: Builder,
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    count_include_pad: Flag,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: Flag = 0,
) -> Any:
    window = _Window(op, x, kernel_shape, strides, dilations, pads).pad(auto_pad, is_pool=True)
    if not ceil_mode or auto_pad.startswith("SAME"):
        return window.pool("AveragePool", count_include_pad=count_include_pad or None)
    if count_include_pad and window.is_dilated:  # ONNX's tests and ONNX Runtime disagree
        raise Refusal("dilations with both ceil_mode and count_include_pad aren't supported")
    # What `ceil_mode` adds never counts, so padding that does is put on first.
    counted = [pad * count_include_pad for pad in window.pads[len(kernel_shape) :]]
    if count_include_pad:
        window.pad_first()
    window.round_up(counted)
    return window.pool("AveragePool")


@rule()
def LpPool(
    op: Builder, x: Value, *, auto_pad: AutoPad, kernel_shape: Ints, p: int, strides: Ints = (), pads: Ints = ()
) -> Any:
    window = _Window(op, x, kernel_shape, strides, (), pads).pad(auto_pad, is_pool=True)
    return (window.pad_first() if window.needs_a_pad else window).pool("LpPool", p=float(p))


@rule()
def GlobalLpPool(op: Builder, x: Value, *, p: int) -> Any:
    return op.LpPool(x, global_pooling=1, p=float(p))


@rule()
def GlobalAveragePool(op: Builder, x: Value) -> Any:
    return op.AveragePool(x, global_pooling=1) if 3 <= x.ndim <= 5 else _reduced(op, "ReduceMean", x)


@rule()
def GlobalMaxPool(op: Builder, x: Value) -> Any:
    return op.MaxPool(x, global_pooling=1) if 3 <= x.ndim <= 5 else _reduced(op, "ReduceMax", x)


def _reduced(op: Builder, type: str, x: Value) -> Any:
    return getattr(op.onnx, type)(x, list(range(2, x.ndim))) if x.ndim > 2 else x
