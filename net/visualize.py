"""Showing images, filters and feature maps with matplotlib. Each function also returns the picture as an array."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]

Array = NDArray[Any]


def ChannelFirst(arr: Array) -> Array:
    """From (..., H, W, C) to (..., C, H, W)."""
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Array) -> Array:
    """From (..., C, H, W) to (..., H, W, C)."""
    return np.moveaxis(arr, -3, -1)


class PatchVisualizer:
    """Shows channels-last patches, `gap` pixels apart. A flat patch is taken as a square, grey or in colour."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def ShowSingle(self, patch: ArrayLike, cmap: Any = None) -> Array:
        picture = _as_image(np.asarray(patch))
        pyplot = _pyplot()
        pyplot.imshow(picture, cmap=cmap or "gray", interpolation="nearest")
        pyplot.axis("off")
        return picture

    def ShowMultiple(
        self, patches: ArrayLike, ncols: int | None = None, cmap: Any = None, bg_func: Callable[[Array], Any] = np.mean
    ) -> Array:
        """A grid, by default square, whose gaps have the value `bg_func(patches)`."""
        if not len(patches := np.asarray(patches)):
            raise ValueError("There are no patches to show")
        images = np.stack([_as_image(patch) for patch in patches])
        columns = ncols or math.ceil(math.sqrt(len(images)))
        rows = math.ceil(len(images) / columns)
        _, height, width, *colours = images.shape
        down, across = height + self.gap, width + self.gap
        grid = np.full((rows * down - self.gap, columns * across - self.gap, *colours), bg_func(images), float)
        for number, image in enumerate(images):
            row, column = divmod(number, columns)
            grid[row * down :, column * across :][:height, :width] = image
        self.ShowSingle(grid, cmap)
        return grid

    def ShowImages(self, patches: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        """Like ShowMultiple, with the values scaled to run from 0 to 1."""
        shifted = np.asarray(patches, float) - np.min(patches)
        return self.ShowMultiple(shifted / (shifted.max() or 1), *args, **kwargs)

    def ShowChannels(self, patch: ArrayLike, cmap: Any = None, bg_func: Callable[[Array], Any] = np.mean) -> Array:
        """Each channel of one patch as a grey image."""
        if np.ndim(patch) != 3:
            raise ValueError(f"ShowChannels takes one patch with three axes, not the shape {np.shape(patch)}")
        return self.ShowMultiple(ChannelFirst(np.asarray(patch)), cmap=cmap, bg_func=bg_func)


class _ChannelsFirst(PatchVisualizer):
    def _delegate(self, method: str, patches: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        picture: Array = getattr(PatchVisualizer(self.gap), method)(ChannelLast(np.asarray(patches)), *args, **kwargs)
        return picture

    def ShowSingle(self, patch: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        return self._delegate("ShowSingle", patch, *args, **kwargs)

    def ShowMultiple(self, patches: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        return self._delegate("ShowMultiple", patches, *args, **kwargs)

    def ShowChannels(self, patch: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        return self._delegate("ShowChannels", patch, *args, **kwargs)


NHWC = PatchVisualizer()
NCHW = _ChannelsFirst()


def _as_image(patch: Array) -> Array:
    """The patch as (H, W) for grey, or (H, W, 3 or 4) for colour."""
    if patch.ndim == 1:
        for colours in (1, 3):
            side = math.isqrt(patch.size // colours)
            if side * side * colours == patch.size:
                return _as_image(patch.reshape(side, side, colours))
    if patch.ndim == 3 and patch.shape[2] == 1:
        return patch[..., 0]
    if patch.ndim == 2 or (patch.ndim == 3 and patch.shape[2] in (3, 4)):
        return patch
    raise ValueError(f"A patch of shape {patch.shape} is no image: it needs 1, 3 or 4 channels. Try ShowChannels.")


def _pyplot() -> Any:
    try:
        return importlib.import_module("matplotlib.pyplot")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("visualize needs matplotlib: pip install matplotlib", name="matplotlib") from error
