"""The arguments that convolutions and pools share, and where they put the window on an input."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netbrew.ops._schema import at_least
from netbrew.ops.kit import OperatorError, Shape, ShapeError, Spec

EXPLICIT, VALID, SAME, CAFFE = range(4)  # the values of legacy_pad
_LIMIT = 2**24  # times any tensor's size, this still fits an int64

# The three spellings of each setting, in the order in which they take precedence.
_SPELLINGS = {
    "kernel": ("kernels", "kernel", ("kernel_h", "kernel_w")),
    "stride": ("strides", "stride", ("stride_h", "stride_w")),
    "dilation": ("dilations", "dilation", ("dilation_h", "dilation_w")),
    "pad": ("pads", "pad", ("pad_t", "pad_l", "pad_b", "pad_r")),
}


@dataclass(frozen=True)
class Geometry:
    """Along each axis, tap `k` of output `o` reads the input at `o * stride + k * dilation - before`.

    A pad is negative only under legacy_pad=SAME with a stride above the kernel: Caffe2 then crops the input.
    """

    batch: int
    channels: int
    input: Shape
    output: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape


class Settings(NamedTuple):
    """The arguments for each spatial axis, before legacy_pad and global_pooling have had their say."""

    kernel: Shape | None
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape


@dataclass(frozen=True)
class Window:
    """A group of arguments. Each setting comes as a list, as one number for all axes, or by the axes of an image."""

    order: Literal["NCHW", "NHWC"] = "NCHW"
    kernels: tuple[int, ...] = ()
    kernel: int | None = None
    kernel_h: int | None = None
    kernel_w: int | None = None
    strides: tuple[int, ...] = ()
    stride: int | None = None
    stride_h: int | None = None
    stride_w: int | None = None
    dilations: tuple[int, ...] = ()
    dilation: int | None = None
    dilation_h: int | None = None
    dilation_w: int | None = None
    pads: tuple[int, ...] = ()
    pad: int | None = None
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None
    legacy_pad: Literal[0, 1, 2, 3] = 0
    global_pooling: bool = False

    def ignored(self) -> dict[str, str]:
        """The arguments that have no effect, each with the reason."""
        return {name: why for each in _SPELLINGS.values() for name, why in unused_spellings(each, self).items()}

    def image(self, batch: int, channels: int, spatial: Shape) -> Shape:
        """The shape of these sizes in the declared order."""
        return (batch, channels, *spatial) if self.order == "NCHW" else (batch, *spatial, channels)

    def split(self, shape: Shape) -> tuple[int, int, Shape]:
        """The batch, the channels and the spatial sizes of a shape in the declared order."""
        return (shape[0], shape[1], shape[2:]) if self.order == "NCHW" else (shape[0], shape[-1], shape[1:-1])

    def settings(self, rank: int) -> Settings:
        """The arguments for `rank` spatial axes."""
        ones = (1,) * rank
        pads = self._setting("pad", rank, least=0, per_axis=2) or (0, 0) * rank
        if self.legacy_pad in (VALID, SAME) and any(pads):
            raise OperatorError(f"legacy_pad={self.legacy_pad} chooses the padding, so no pad can be given with it")
        kernel = None if self.global_pooling else self._setting("kernel", rank)
        stride, dilation = self._setting("stride", rank) or ones, self._setting("dilation", rank) or ones
        if self.global_pooling and (any(pads) or stride != ones or dilation != ones):
            raise OperatorError("global_pooling takes no pad, stride or dilation")
        return Settings(kernel, stride, dilation, pads[:rank], pads[rank:])

    def over(self, X: Spec, kernel: Shape | None = None) -> Geometry:
        """Where the window goes on X. `kernel` is a filter's size, which any kernel argument must agree with."""
        X.require_rank(3, 5)
        batch, channels, spatial = self.split(X.shape)
        declared, stride, dilation, before, after = self.settings(len(spatial))
        declared = spatial if self.global_pooling else declared
        if (size := declared or kernel) is None:
            raise OperatorError("needs the argument kernel, kernels, or kernel_h and kernel_w")
        if kernel is not None and size != kernel:
            raise ShapeError(f"the arguments give a kernel of {size}, but the filter's is {kernel}")
        if len(size) != len(spatial) or 0 in size:
            raise ShapeError(f"a kernel of {size} can't slide over {X}")
        spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True))
        output, before, after = zip(*map(self.place, spatial, spans, stride, before, after), strict=True)
        if any(size < 1 for size in output) or any(pad > 2 * _LIMIT for pad in after):
            raise ShapeError(f"a window of {spans} doesn't fit {X} in order {self.order}, padded by {before + after}")
        return Geometry(batch, channels, spatial, output, size, stride, dilation, before, after)

    def place(self, size: int, span: int, stride: int, before: int, after: int) -> tuple[int, int, int]:
        """One axis's output size and its two pads."""
        if self.legacy_pad == SAME and not self.global_pooling:
            output = -(-size // stride)
            needed = (output - 1) * stride + span - size
            before = (needed + at_least(-1, needed)) // 2  # rounded towards 0
            return output, before, needed - before
        if self.legacy_pad == CAFFE:
            # Caffe pads both ends alike, and adds a window for what is left over, if that starts on the input.
            whole, left_over = divmod(size + 2 * before - span, stride)
            extra = at_least(left_over, 1) * at_least(size + before - 1, (whole + 1) * stride)
            after = before + extra * stride
        return (size + before + after - span) // stride + 1, before, after

    def _setting(self, name: str, rank: int, least: int = 1, per_axis: int = 1) -> Shape | None:
        as_list, as_number, by_axis = _SPELLINGS[name]
        count = rank * per_axis
        spellings = {
            as_list: getattr(self, as_list),
            as_number: (getattr(self, as_number),) * count,
            ", ".join(by_axis): tuple(getattr(self, each) for each in by_axis),
        }
        for spelling, values in spellings.items():
            if values and None not in values:
                if len(values) != count:
                    raise ShapeError(f"{spelling}={values} must have {count} values for {rank} spatial axes")
                if not all(least <= value <= _LIMIT for value in values):
                    raise OperatorError(f"{spelling} must be from {least} to {_LIMIT}, not {values}")
                return tuple(values)
        return None


def unused_spellings(names: tuple[str, str, Sequence[str]], arguments: object) -> dict[str, str]:
    """A setting comes as a list, as a number or axis by axis, and the first counts. These don't, each for a reason."""
    as_list, as_number, by_axis = names
    given = {
        name: value for name in (as_list, as_number, *by_axis) if (value := getattr(arguments, name)) not in (None, ())
    }
    missing = [name for name in by_axis if name not in given]
    found = {name: f"without {' and '.join(missing)}" for name in by_axis if missing and name in given}
    spelt = {name: np.ravel(given[name]) for name in (as_list, as_number) if name in given}
    spelt |= {} if missing else {by_axis[0]: np.array([given[name] for name in by_axis])}
    for (first, values), (name, others) in itertools.pairwise(spelt.items()):
        if (values.size > 1 and others.size not in (1, values.size)) or (values != others).any():
            found[name] = f"besides {first}, with another value"
    return found
