"""Random changes of an image's colours, and their normalisation."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from netbrew.ops._library.image._decoding import luminance
from netbrew.ops.kit import Array, OperatorError

# The principal components of ImageNet's colours, as columns, and their weights. The rows are blue, green and red.
_COMPONENTS = np.array([[-148.818, -177.174, 107.1765], [-148.104, -1.1475, -207.57], [-144.7125, 183.396, 102.2295]])
_EIGENVALUES = np.array([0.2175, 0.0188, 0.0045])


@dataclass(frozen=True)
class Colors:
    """What happens to the values of a cropped image."""

    color: bool = True
    color_jitter: bool = False
    img_saturation: float = 0.4
    img_brightness: float = 0.4
    img_contrast: float = 0.4
    color_lighting: bool = False
    color_lighting_std: float = 0.1
    mean: float = 0.0
    std: float = 1.0
    mean_per_channel: tuple[float, ...] = ()
    std_per_channel: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in "img_saturation", "img_brightness", "img_contrast", "color_lighting_std":
            if not 0 <= getattr(self, name) < math.inf:
                raise OperatorError(f"{name} must be finite and not negative, but is {getattr(self, name)}")
        for name in "mean_per_channel", "std_per_channel":
            if len(getattr(self, name)) not in (0, 1, 3):
                raise OperatorError(f"{name} must have 1 or 3 numbers, not {len(getattr(self, name))}")
        if not all(map(math.isfinite, self._means + self._stds)) or not all(self._stds):
            raise OperatorError(f"mean and std must be finite and std not 0, but are {self._means} and {self._stds}")

    @property
    def channels(self) -> int:
        return 3 if self.color else 1

    @property
    def _means(self) -> tuple[float, ...]:
        return self.mean_per_channel[: self.channels] or (self.mean,)

    @property
    def _stds(self) -> tuple[float, ...]:
        return self.std_per_channel[: self.channels] or (self.std,)

    def apply(self, image: Array, is_test: bool, rng: np.random.Generator) -> Array:
        if self.color and not is_test and self.color_jitter:
            image = self._jittered(image, rng)
        means = np.array(self._means)
        if self.color and not is_test and self.color_lighting:
            means = means - (_COMPONENTS * _EIGENVALUES * rng.normal(0, self.color_lighting_std, 3)).sum(axis=1)
        # Whole rows at a time: a loop over three channels would be many times slower.
        rows = image.reshape(len(image), -1)
        shifts, stds = (np.resize(each, rows.shape[1]).astype(np.float32) for each in (means, self._stds))
        return np.asarray((rows - shifts) / stds).reshape(image.shape)

    def _jittered(self, image: Array, rng: np.random.Generator) -> Array:
        """In a random order, move the image towards or away from its grey, black, and its mean grey."""
        for change in rng.permutation(["saturation", "brightness", "contrast"]):
            if change == "saturation":
                reach, other = self.img_saturation, luminance(image)
            elif change == "contrast":
                reach, other = self.img_contrast, luminance(image).mean()
            else:
                reach, other = self.img_brightness, np.zeros((), np.float32)
            kept = 1 + rng.uniform(-reach, reach)
            image = kept * image + (1 - kept) * other
        return image
