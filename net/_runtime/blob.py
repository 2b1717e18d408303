"""A named value of a workspace, and the memory under it."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from netbrew.ops import BlobError, Spec
from netbrew.ops._machine import Memory, as_tensor, declared_view, stored_shape
from netbrew.ops._size import Count, Size, resolved
from netbrew.ops.kit import OPAQUE, STRING, TENSORS, Array, DType, Shape, is_among, require_fit


class Form(NamedTuple):
    """All that a plan assumes of a value."""

    shape: Shape
    dtype: DType
    channels_last: bool = False
    steady: bool = False
    contents: bytes | None = None  # of a small tensor that follows from shapes and constants alone

    def spec(self) -> Spec:
        value = None if self.contents is None else np.frombuffer(self.contents, self.dtype).reshape(self.shape)
        return Spec(self.shape, self.dtype, value)

    @property
    def is_elastic(self) -> bool:
        """Whether its shape has a Size. That belongs to one plan, and so has no place in a cache."""
        return Size in map(type, self.shape)

    def with_counts(self, counts: Mapping[Count, int]) -> Form:
        return self._replace(shape=tuple(resolved(size, counts) for size in self.shape))


class Pending(Protocol):
    """Stands for a value that hasn't been computed yet."""

    lock: threading.RLock

    def work_out(self, like: Array) -> Array: ...


class _Generation:
    """Replaced whenever a blob changes in a way that a plan may rely on: its form, its address, or a watched value.

    There is one for the process, so that a run with nothing to recheck costs a single comparison.
    """

    def __init__(self) -> None:
        self.now = object()

    def advance(self) -> None:
        self.now = object()


generation = _Generation()
_NO_MEMORY = Memory(0)
_UNSET = "has no value yet"


class Blob:
    """Holds a tensor, some other object, or nothing. Its memory only grows, so changing shapes allocate nothing."""

    __slots__ = (
        "_absence",
        "_array",
        "_object",
        "_pending",
        "demanded",
        "form",
        "memory",
        "name",
        "version",
        "watched",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.form: Form | None = None
        self.memory = _NO_MEMORY
        self.version = 0
        self.watched = False  # something was derived from this version
        self.demanded = False  # a plan has relied on its memory, or a deferred value was read, so it defers no more
        self._pending: Pending | None = None
        self._array: Array | None = None  # the memory, in the declared shape
        self._object: Any = None
        self._absence = _UNSET

    def feed(self, value: Any, device_option: object = None) -> bool:
        """Copy in an array, a number, a list of them, or a string."""
        array = self._array
        if (
            array is not None
            and type(value) is np.ndarray
            and value.shape == array.shape
            and value.dtype == array.dtype
        ):
            array[...] = value
            self.touch()
        elif isinstance(value, str | bytes):
            self.set(value.encode() if isinstance(value, str) else value)
        else:
            self.set(self._tensor(value))
        return True

    def fetch(self) -> Any:
        """A copy that no later run changes."""
        value = self.peek() if self._array is None or self._pending else self._array
        return value.copy() if isinstance(value, np.ndarray) else value

    def peek(self) -> Any:
        """The contents, read-only and valid until the next write."""
        self.require()
        if self._pending:
            self.demand()
        value = self._object if self._array is None else self._array
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    def require(self) -> Form:
        if self.form is None:
            cause, _, hint = self._absence.partition("\n")
            raise BlobError(f'the blob "{self.name}" {cause}', hint)
        return self.form

    def set(self, value: Any) -> None:
        """Store a copy of a tensor, or any other object as it is."""
        if isinstance(value, np.ndarray) and value.dtype != STRING:
            self.reserve(value.nbytes, keep=False)
            self.declare(Form(value.shape, value.dtype))[...] = value
        else:
            is_tensor = isinstance(value, np.ndarray)
            self._hold(Form(value.shape, STRING) if is_tensor else Form((), OPAQUE), None)
            self._object = value.copy() if is_tensor else value
        self.touch()

    def clear(self, absence: str = _UNSET) -> None:
        """`absence` ends the sentence 'the blob "x" ...' for whoever reads it. A second line is a hint."""
        self._absence = absence
        if self.form is not None:
            self._hold(None, None)
            self.touch()

    def reserve(self, nbytes: int, keep: bool = True) -> None:
        """Make room. Plans that still hold the old memory keep it alive."""
        old = self.memory
        if nbytes > len(old.bytes):
            self.memory = Memory(max(nbytes, min(len(old.bytes) * 5 // 4, nbytes + 2**20)))
            if self._array is not None and self.form is not None:
                if keep:
                    self.memory.bytes[: self._array.nbytes] = old.bytes[: self._array.nbytes]
                self._array = self._view(self.form)
            generation.advance()

    def declare(self, form: Form) -> Array:
        """Say what the memory holds."""
        if form != self.form or self._array is None:
            self._hold(form, array := self._view(form))
            return array
        return self._array

    def touch(self, pending: Pending | None = None) -> None:
        """Follows every write. With `pending`, the memory lacks the value, until somebody demands it."""
        self.version += 1
        self._pending = pending
        if self.watched:
            self.watched = False
            generation.advance()

    def demand(self) -> None:
        """From now on the memory must hold the value, as for a plan that has its address."""
        if not self.demanded:
            self.demanded = True
            generation.advance()
        while (pending := self._pending) and (array := self._array) is not None:
            with pending.lock:
                version = self.version  # a run on another thread may get in between, and then it is done again
                if self._pending is pending:
                    value = pending.work_out(array)
                    if self.version == version:
                        array[...] = value
                    if self.version == version:
                        self._pending = None

    def is_tensor(self) -> bool:
        return self.form is not None and self.form.dtype != OPAQUE

    def _hold(self, form: Form | None, array: Array | None) -> None:
        changed = form != self.form
        self.form, self._array, self._object = form, array, None
        if changed:
            generation.advance()

    def _view(self, form: Form) -> Array:
        if form.channels_last:
            return declared_view(self.memory.array(stored_shape(form.shape), form.dtype))
        return self.memory.array(form.shape, form.dtype)

    def _tensor(self, value: Any) -> Array:
        try:
            array = as_tensor(value)
        except (TypeError, ValueError) as error:
            raise BlobError(f'can\'t feed this {type(value).__name__} to "{self.name}": {error}') from None
        if not is_among(array.dtype, TENSORS):
            wider = {"u": "int64", "c": "float32"}.get(array.dtype.kind, "float64")
            cause = f"can't feed \"{self.name}\": tensors can't hold {array.dtype}"
            raise BlobError(cause, f"Convert it first, as with .astype(np.{wider}).")
        require_fit(array.nbytes, f'"{self.name}" {array.shape}')
        return array
