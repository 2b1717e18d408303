"""Whether two results agree, and how they don't."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from netbrew.ops.kit import BFLOAT16, is_float, type_name
from netbrew.proto import dequantize, quantization_of

_NOISE = 1e-6  # a result that should be zero, such as the gradient of a bias under batch norm, is only rounding
_APART = 1e3
# A share of the longest step. Less would take for a fault what Adam makes of a gradient that is all rounding.
_OFF_COURSE = 0.25


def difference(old: Any, new: Any, tolerance: float) -> str | None:
    """How `new` differs by more than this share of the largest element, as the end of a sentence; or None."""
    if not isinstance(old, np.ndarray):
        return None
    if not isinstance(new, np.ndarray):
        return "can no longer be computed"
    if old.shape != new.shape or old.dtype != new.dtype:
        return f"was {type_name(old.dtype)} {old.shape}, and is now {type_name(new.dtype)} {new.shape}"
    if quantization_of(old.dtype):
        old, new = dequantize(old), dequantize(new)
    elif old.dtype == BFLOAT16:  # NumPy's functions for floats don't take it
        old, new = old.astype(np.float32), new.astype(np.float32)
    if is_float(old.dtype):
        scale = np.maximum(np.abs(np.nan_to_num(old), dtype=np.float64), _scale(old))
        wrong = ~np.isclose(new, old, rtol=0, atol=tolerance * scale + _NOISE, equal_nan=True)
    else:
        wrong = new != old
    if not wrong.any():
        return None
    if old.size == 1:
        return f"was {old.flat[0]!s}, and is now {new.flat[0]!s}"
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"differs in {wrong.sum()} of {wrong.size} elements, such as {list(at)}: {old[at]!s} became {new[at]!s}"


def _scale(array: Any) -> float:
    """The largest magnitude, but for those that stand far apart from the rest, as a mask's -1e9 does."""
    sizes = np.abs(array[np.isfinite(array)], dtype=np.float64)
    largest = float(sizes.max(initial=0))
    if largest < _APART:
        return largest
    sizes = np.unique(sizes[sizes > 1 / _APART])
    gaps = np.flatnonzero(sizes[1:] > _APART * sizes[:-1])
    return float(sizes[gaps[0]]) if gaps.size else largest


def wrong_update(starts: Mapping[str, Any], olds: Mapping[str, Any], news: Mapping[str, Any]) -> str | None:
    """A weight that moves otherwise than it did. A small step would hide within the tolerance of the weight itself."""
    names = [name for name, start in starts.items() if _is_float(start) and name in olds and is_finite(olds[name])]
    names = [name for name in names if name in news and olds[name].shape == news[name].shape == starts[name].shape]
    longest = max((np.linalg.norm(olds[name] - starts[name]) for name in names), default=0)
    for name in names:
        rounding = 4 * float(np.spacing(starts[name].dtype.type(1))) * np.linalg.norm(starts[name])
        if longest and np.linalg.norm(news[name] - olds[name]) > _OFF_COURSE * longest + rounding:
            return name
    return None


def is_finite(blob: Any) -> bool:
    """Whether it has no NaN or infinity."""
    return not _is_float(blob) or bool(np.isfinite(blob).all())


def is_informative(blob: Any) -> bool:
    """Whether agreeing with it means anything. NaNs agree with each other whatever went wrong, as empty tensors do."""
    return isinstance(blob, np.ndarray) and blob.size > 0 and not (_is_float(blob) and np.isnan(blob).all())


def _is_float(blob: Any) -> bool:
    return isinstance(blob, np.ndarray) and is_float(blob.dtype)
