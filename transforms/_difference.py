"""Whether two results agree, and how they don't."""

from __future__ import annotations

from typing import Any

import numpy as np

from netbrew.ops.kit import type_name
from netbrew.proto import dequantize, quantization_of

_NOISE = 1e-6  # a result that should be zero, such as the gradient of a bias under batch norm, is only rounding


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
    if old.dtype.kind == "f":
        scale = float(np.abs(old[np.isfinite(old)]).max(initial=0))
        wrong = ~np.isclose(new, old, rtol=0, atol=tolerance * scale + _NOISE, equal_nan=True)
    else:
        wrong = new != old
    if not wrong.any():
        return None
    if old.size == 1:
        return f"was {old.flat[0]!s}, and is now {new.flat[0]!s}"
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"differs in {wrong.sum()} of {wrong.size} elements, such as {list(at)}: {old[at]!s} became {new[at]!s}"


def is_finite(blob: Any) -> bool:
    """Whether it has no NaN or infinity."""
    return not _is_float(blob) or bool(np.isfinite(blob).all())


def tells(blob: Any) -> bool:
    """Whether agreeing with it means anything. NaNs agree with each other whatever went wrong, as empty tensors do."""
    return isinstance(blob, np.ndarray) and blob.size > 0 and not (_is_float(blob) and np.isnan(blob).all())


def _is_float(blob: Any) -> bool:
    return isinstance(blob, np.ndarray) and blob.dtype.kind == "f"
