"""Statistics of a layer's inputs, which tell how much harm the rounding of a weight does."""

from __future__ import annotations

import numpy as np

from netbrew.ops.kit import Array

_MOST_CHANNELS = 1024  # that get a covariance matrix
_MOST_PIXELS = 4096  # of a batch that go into it
_MOST_LIKENESS = 0.95


class Moments:
    """Means and covariances of a layer's inputs: NHWC images, or rows of features, which count as one pixel each."""

    def __init__(self, is_image: bool) -> None:
        self._is_image = is_image
        self._batches = 0
        self._total, self._count = np.zeros(()), 0
        self._products, self._sums, self._pixels = np.zeros(()), np.zeros(()), 0
        self._beside = self._spread = 0.0

    def add(self, x: Array) -> None:
        if not x.size:
            return
        self._batches += 1
        if not self._count or self._total.shape == x.shape[1:]:  # images of the first size stand for all
            self._total, self._count = self._total + x.sum(0, np.float64), self._count + len(x)
        pixels = x.reshape(-1, x.shape[-1]) if self._is_image else x.reshape(len(x), -1)
        if pixels.shape[1] <= _MOST_CHANNELS:
            chosen = np.random.default_rng(self._batches).permutation(len(pixels))[:_MOST_PIXELS]
            some = pixels[chosen].astype(np.float64)
            self._products, self._sums = self._products + some.T @ some, self._sums + some.sum(0)
            self._pixels += len(some)
        if self._is_image:
            image = x[0] - x[0].mean((0, 1), np.float64)
            self._beside += float(np.vdot(image[1:], image[:-1]) + np.vdot(image[:, 1:], image[:, :-1])) / 2
            self._spread += float(np.vdot(image, image))

    @property
    def is_empty(self) -> bool:
        return not self._count

    def mean(self) -> Array:
        """The average input, as a batch of one."""
        return np.asarray(self._total[None] / self._count, np.float32)

    def channel_covariance(self) -> Array | None:
        """The channels' covariance, up to a factor. The fewer pixels it rests on, the nearer it is to the identity."""
        if not self._pixels:
            return None
        covariance = self._products - np.outer(self._sums, self._sums) / self._pixels
        size, total = len(covariance), np.trace(covariance)
        if total <= 1e-9 * np.trace(self._products):
            return None
        return np.asarray(covariance * (size / total) + (0.01 + size / self._pixels) * np.eye(size))

    def tap_covariance(self, height: int, width: int, dilation: int | tuple[int, int]) -> Array:
        """The covariance of a window's pixels, if likeness falls off with each step as it does with the first."""
        likeness = np.clip(self._beside / (self._spread or 1), 0, _MOST_LIKENESS)
        places = np.argwhere(np.ones((height, width))) * dilation
        return np.asarray(likeness ** np.abs(places[:, None] - places).sum(-1))
