"""The batches that a net is calibrated on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.ops import BlobError, DataError
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import Array, is_float

Batch = dict[str, Array]


def first_and_all(samples: Any) -> tuple[Any, Iterator[Any]]:
    """The first batch, and all of them. An array, a tuple or a dict is one batch, and other iterables hold several."""
    is_one = isinstance(samples, tuple | Mapping) or hasattr(samples, "__array__")
    if not is_one and (isinstance(samples, str | bytes) or not hasattr(samples, "__iter__")):
        raise TypeError(f"the samples must be a batch or an iterable of batches, not a {type(samples).__name__}")
    batches = iter([samples] if is_one else samples)
    for first in batches:
        return first, itertools.chain([first], batches)
    raise DataError("there are no samples to calibrate on")


def batch_parts(batch: Any) -> list[Any]:
    """One item for each input."""
    return list(batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, tuple) else [batch])


def checked(batch: Any, names: Sequence[str], number: int = 0) -> Batch:
    """The batch's arrays by name. A batch that isn't a dict has them in the order of `names`."""
    parts = batch_parts(batch)
    given = list(map(str, batch)) if isinstance(batch, Mapping) else list(names)
    if len(parts) != len(names) or set(given) != set(names):
        found = given if isinstance(batch, Mapping) else len(parts)
        raise BlobError(f"batch {number} of the samples needs an array for each of {list(names)}, but has {found}")
    arrays = dict(zip(given, map(as_tensor, parts), strict=True))
    for name, array in arrays.items():
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):
                arrays[name] = array = array.astype(np.float32)
        if not array.size:
            raise DataError(f'"{name}" is empty in batch {number} of the samples: its shape is {array.shape}')
        if is_float(array.dtype) and not np.isfinite(array).all():
            raise DataError(f'"{name}" has NaN or infinity in batch {number} of the samples')
    return arrays
