"""What Python, NumPy and DLPack can read of a tensor. None of them gets a way to write to it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.net.eager._autograd.sizes import shape_of, size_along
from netbrew.net.eager._autograd.state import current
from netbrew.net.eager._autograd.terms import Holder
from netbrew.net.eager._autograd.tracer import trace_error
from netbrew.ops._schema import type_name
from netbrew.ops.kit import Array, DType
from netbrew.proto import dequantize

_CPU = 1, 0  # as DLPack names it


class Contents(Holder):
    """The half of Tensor that makes no new tensor."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self._term)

    @property
    def ndim(self) -> int:
        return self._term.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self._term.dtype

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a scalar tensor has no len()")
        return operator.index(size_along(self._term, 0))

    def _refuse_in_a_trace(self, how: str) -> None:
        if (trace := current.mode.trace) and trace.is_live(self._term):
            problem = f"{how} reads a traced value into Python, so the net would always do what it did for the example"
            raise trace_error(problem, "Compute with tensors, as in eager.ops.Where, or read the value before tracing.")

    def _peek(self, how: str) -> Any:
        self._refuse_in_a_trace(how)
        return self._term.value.peek()

    def numpy(self) -> Array:
        """A copy of the contents."""
        contents = self._peek("numpy()")
        return contents.copy() if isinstance(contents, np.ndarray) else contents

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._real("item()").item()

    def tolist(self) -> Any:
        return self._real("tolist()").tolist()

    def _real(self, how: str) -> Any:
        self._refuse_in_a_trace(how)
        return self._shown()

    def __bool__(self) -> bool:
        if math.prod(self._term.shape) != 1:
            raise ValueError(f"a tensor of shape {self._term.shape} is neither true nor false")
        return bool(self._real("a test for truth").item())

    def __float__(self) -> float:
        return float(self._real("float()").item())

    def __int__(self) -> int:
        return int(self._real("int()").item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only an integer tensor with no axes can serve as an int")
        return int(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """A read-only view, unless a copy is asked for or needed."""
        converts = dtype is not None and np.dtype(dtype) != self.dtype
        if converts and copy is False:
            raise ValueError(f"a tensor of {type_name(self.dtype)} can't be seen as {np.dtype(dtype)} with no copy")
        contents: Array = self._real("NumPy") if converts else self._peek("NumPy")
        return np.array(contents, dtype, order="C") if copy or converts else contents

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions get arrays and give arrays. They would otherwise call methods such as `sum` here."""
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Always a copy: PyTorch and others would write to shared memory, even if it is marked read-only."""
        if copy is False:
            raise BufferError("a tensor's memory can't be shared through DLPack; np.asarray gives a read-only view")
        return self._peek("DLPack").copy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU

    def __format__(self, spec: str) -> str:
        return format(self._shown().item(), spec) if spec else repr(self)

    def _shown(self) -> Any:
        """The real values. Printing them changes nothing, so a trace allows it."""
        value = self._term.value
        return dequantize(value.peek()) if value.type.is_quantized else value.peek()


def _as_arrays(item: Any) -> Any:
    if isinstance(item, Sequence) and not isinstance(item, str | bytes):
        return (tuple if isinstance(item, tuple) else list)(map(_as_arrays, item))
    return np.asarray(item) if isinstance(item, Contents) else item
