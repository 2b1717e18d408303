"""Whatever users give as an array."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def plain_array(value: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`np.asarray`, except that it doesn't bring back the values under a mask."""
    if type(value) is not np.ndarray:
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, np.ndarray) and np.ma.is_masked(item):
                raise ValueError("a tensor has no mask; say what the masked values are, as with .filled(0)")
    return np.asarray(value, dtype)
