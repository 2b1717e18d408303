"""From an image of any size to a square: its bounding box, scaling, cropping and mirroring."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netbrew.ops._library.image._records import Box
from netbrew.ops.kit import Array, OperatorError

_NO_RANGE = -1, -1
_LONGEST_SIDE = 1 << 20  # of a scaled image, so that positions in it stay exact in int64
# Inception's crops: the least share of the area, the range of width over height, and the draws before giving up.
_LEAST_AREA, _ASPECTS, _TRIES = 0.08, (3 / 4, 4 / 3), 10


@dataclass(frozen=True)
class Bounding:
    """The part of each image to use, unless its record has a box of its own."""

    bounding_ymin: int = -1
    bounding_xmin: int = -1
    bounding_height: int = -1
    bounding_width: int = -1

    def __post_init__(self) -> None:
        if self.box and not self.bounding_height * self.bounding_width:
            raise OperatorError("bounding_height and bounding_width must be positive")

    @property
    def box(self) -> Box | None:
        box = Box(self.bounding_ymin, self.bounding_xmin, self.bounding_height, self.bounding_width)
        return box if min(box) >= 0 else None

    def ignored(self) -> dict[str, str]:
        given = [name for name, value in vars(self).items() if value >= 0]
        return {} if self.box else dict.fromkeys(given, "without all the rest of a bounding box")


@dataclass(frozen=True)
class Cropping:
    """How an image becomes a square of `crop` pixels a side."""

    crop: int
    scale: int = -1
    minsize: int = -1
    random_scale: tuple[int, ...] = _NO_RANGE
    warp: bool = False
    scale_jitter_type: Literal[0, 1] = 0
    mirror: bool = False

    def __post_init__(self) -> None:
        if self.crop < 1:
            raise OperatorError(f"crop must be positive, not {self.crop}")
        if len(self.random_scale) != 2 or self.random_scale[0] > self.random_scale[1]:
            raise OperatorError(f"random_scale must be the least size and the greatest, not {list(self.random_scale)}")
        if (self.scale > 0) == (self.minsize > 0 or self.random_scale != _NO_RANGE):
            raise OperatorError("needs either scale, or else minsize or random_scale")
        least, greatest = self._sides
        if not self.crop <= least <= greatest <= _LONGEST_SIDE:
            sides = f"from crop={self.crop} to {_LONGEST_SIDE:,}"
            raise OperatorError(f"scale, minsize and random_scale must be {sides}, not {sorted({least, greatest})}")

    @property
    def _sides(self) -> tuple[int, ...]:
        """The range of the shorter side after scaling."""
        return (max(self.scale, self.minsize),) * 2 if self.random_scale == _NO_RANGE else self.random_scale

    def apply(self, pixels: Array, is_test: bool, rng: np.random.Generator) -> Array:
        """The square, as whole numbers in a new array of float32."""
        height, width, _ = pixels.shape
        if self.scale_jitter_type and not is_test and (box := _inception_box(height, width, rng)):
            pixels, scaled = within(pixels, box), (self.crop, self.crop)
        else:
            least, greatest = self._sides
            scaled = self._scaled(height, width, int(rng.integers(least, greatest, endpoint=True)))
        spare = [size - self.crop for size in scaled]
        top, left = (each // 2 if is_test else int(rng.integers(each, endpoint=True)) for each in spare)
        square = _resized_part(pixels, scaled, Box(top, left, self.crop, self.crop))
        return square[:, ::-1].copy() if self.mirror and not is_test and rng.integers(2) else square

    def _scaled(self, height: int, width: int, side: int) -> tuple[int, int]:
        shorter = min(height, width)
        if self.scale <= 0 and shorter >= side:
            return height, width
        return (side, side) if self.warp else (height * side // shorter, width * side // shorter)


def within(pixels: Array, box: Box | None) -> Array:
    """The pixels in the box. As in Caffe2, one that doesn't fit the image counts for nothing."""
    if box is None or box.top + box.height > pixels.shape[0] or box.left + box.width > pixels.shape[1]:
        return pixels
    return pixels[box.top : box.top + box.height, box.left : box.left + box.width]


def _inception_box(height: int, width: int, rng: np.random.Generator) -> Box | None:
    for _ in range(_TRIES):
        area, aspect = math.ceil(rng.uniform(_LEAST_AREA, 1) * height * width), rng.uniform(*_ASPECTS)
        rows, columns = int(math.sqrt(area / aspect)), int(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers([height - rows, width - columns], endpoint=True).tolist()
            return Box(top, left, rows, columns)
    return None


def _resized_part(pixels: Array, size: tuple[int, int], part: Box) -> Array:
    """A part of the image as it would be at this size, where each pixel is the mean of the area that it covers.

    Only that part is computed, so a sliver of an image that scales to a huge length costs no more than any other.
    """
    if size == pixels.shape[:2]:
        return within(pixels, part).astype(np.float32, order="C")
    rows, row_shares = _overlaps(pixels.shape[0], size[0], part.top, part.height)
    columns, column_shares = _overlaps(pixels.shape[1], size[1], part.left, part.width)
    first, last = columns.min(), columns.max()
    # With the channels apart, NumPy's inner loops run along whole rows.
    planes = pixels[:, first : last + 1].transpose(2, 0, 1)
    lower = _blend_rows(np.ascontiguousarray(planes), rows, row_shares)
    smaller = _blend_rows(np.ascontiguousarray(lower.swapaxes(1, 2)), columns - first, column_shares)
    return np.ascontiguousarray(np.rint(smaller).T)


def _overlaps(size: int, resized: int, first: int, count: int) -> tuple[Array, Array]:
    """The old pixels under `count` new ones from `first` on, and their shares. Each new pixel has a column."""
    starts = np.arange(first, first + count) * size  # in units of which an old pixel has `resized`
    old = starts // resized + np.arange(-(-size // resized) + 1)[:, None]
    overlaps = np.minimum((old + 1) * resized, starts + size) - np.maximum(old * resized, starts)
    return old.clip(max=size - 1), (overlaps.clip(min=0) / size).astype(np.float32)


def _blend_rows(planes: Array, rows: Array, shares: Array) -> Array:
    blended = np.zeros((len(planes), rows.shape[1], planes.shape[2]), np.float32)
    for taken, share in zip(rows, shares, strict=True):
        blended += planes.take(taken, axis=1) * share[:, None]
    return blended
