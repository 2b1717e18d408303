"""Quantized tensors: arrays of integers whose dtype says which real numbers they stand for.

The dtype has one field, named after the scale and the zero point. So they go wherever the array or its type goes, into
`.npy` files too, and NumPy refuses arithmetic on the raw integers. `array.view(storage)` gives those.
"""

import functools
import operator
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = ["Quantization", "dequantize", "quantization_of", "quantize", "quantized_type"]

_STORAGES = np.dtype(np.uint8), np.dtype(np.int32)
_FIELD = re.compile(r"scale=(\d[\d.]*(?:e[+-]\d+)?), zero_point=(-?\d+)")


class Quantization(NamedTuple):
    """The integer `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int
    storage: np.dtype[Any]


def quantized_type(scale: float, zero_point: int, storage: DTypeLike = np.uint8) -> np.dtype[Any]:
    """The dtype of a quantized tensor, stored as uint8 or, for a bias, as int32. The scale is rounded to float32."""
    storage, zero_point = np.dtype(storage), operator.index(zero_point)
    if storage not in _STORAGES:
        raise ValueError(f"a quantized tensor is stored as uint8 or int32, not as {storage}")
    with np.errstate(over="ignore"):
        rounded = np.float32(scale)
    if not 0 < rounded < np.inf:
        raise ValueError(f"the scale must be a positive, finite float32, not {scale}")
    limits = np.iinfo(storage.name)
    if not limits.min <= zero_point <= limits.max:
        raise ValueError(f"the zero point must be from {limits.min} to {limits.max}, not {zero_point}")
    shortest = float(np.format_float_scientific(rounded))  # 0.1, and not 0.10000000149011612
    return np.dtype([(f"scale={shortest}, zero_point={zero_point}", storage)])


def quantization_of(dtype: DTypeLike) -> Quantization | None:
    """What `quantized_type` was given, or None for any other dtype."""
    found = np.dtype(dtype)
    return _read(found) if found.names else None


def quantize(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """The nearest values that a quantized type holds, with ties going to even. NaN becomes the least of them."""
    scale, zero_point, storage = _require(dtype)
    limits = np.iinfo(storage)
    levels = np.rint(np.asarray(values, np.float64) / scale) + zero_point
    return np.asarray(np.fmin(np.fmax(levels, limits.min), limits.max), storage).view(dtype)


def dequantize(array: NDArray[Any]) -> NDArray[np.float32]:
    """The real numbers that a quantized tensor stands for."""
    scale, zero_point, storage = _require(array.dtype)
    return np.asarray((array.view(storage).astype(np.float64) - zero_point) * scale, np.float32)


def _require(dtype: DTypeLike) -> Quantization:
    if (found := quantization_of(dtype)) is None:
        raise TypeError(f"{np.dtype(dtype)} is not a quantized type")
    return found


@functools.lru_cache(4096)
def _read(dtype: np.dtype[Any]) -> Quantization | None:
    name = (dtype.names or ("",))[0]
    if (match := _FIELD.fullmatch(name)) is None:
        return None
    try:
        is_ours = quantized_type(float(match[1]), int(match[2]), dtype[name]) == dtype
    except ValueError:
        return None
    return Quantization(float(np.float32(match[1])), int(match[2]), dtype[name]) if is_ours else None
