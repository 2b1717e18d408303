"""A named value of a workspace, and the memory under it."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from netbrew.ops import BlobError, Spec
from netbrew.ops._machine import Memory, as_tensor, declared_view, stored_shape
from netbrew.ops._schema.symbolic import Count, Size, resolved
from netbrew.ops.kit import OPAQUE, STRING, TENSORS, Array, DType, Shape, is_among, require_fit


class Form(NamedTuple):
    """All that a plan assumes of a value."""

    shape: Shape
    dtype: DType
    channels_last: bool = False
    steady: bool = False
    contents: bytes | None = None  # of a small tensor that follows from shapes and constants alone
    sometimes_steady: bool = False  # the net doesn't write it, though something else may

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

    There is one for the process, so that a run with nothing to recheck costs a single comparison. It is replaced
    before a change, which may be interrupted, and again after it, for a plan that another thread made meanwhile.
    """

    def __init__(self) -> None:
        self.now = object()

    def advance(self) -> None:
        self.now = object()


generation = _Generation()
_NO_MEMORY = Memory(0)
_UNSET = "has no value yet"
_INTERRUPTED = "has no value, because a write to it was interrupted"


class Blob:
    """Holds a tensor, some other object, or nothing. Its memory only grows, so changing shapes allocate nothing."""

    __slots__ = (
        "_absence",
        "_array",
        "_object",
        "_pending",
        "demanded",
        "form",
        "is_initial",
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
        self.is_initial: bool | None = None  # it stems from an init net, and not from data; None if that isn't known
        self.watched = False  # something was derived from this version
        self.demanded = False  # a plan has relied on its memory, or a deferred value was read, so it defers no more
        self._pending: Pending | None = None
        self._array: Array | None = None  # the memory, in the declared shape
        self._object: Any = None
        self._absence = _UNSET

    def __reduce__(self) -> NoReturn:
        raise TypeError(f'the blob "{self.name}" belongs to its workspace. Fetch its value, or copy the workspace.')

    def feed(self, value: Any, device_option: object = None) -> bool:
        """Copy in an array, a number, a list of them, or a string."""
        array, self.is_initial = self._array, False
        if (
            array is not None
            and type(value) is np.ndarray
            and value.shape == array.shape
            and value.dtype == array.dtype
        ):
            self._outdate()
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
        self._outdate()
        if self._pending:
            self.clear(_INTERRUPTED)
        if not isinstance(value, np.ndarray):
            self._hold(Form((), OPAQUE), None, value)
        elif value.dtype == STRING:
            self._hold(Form(value.shape, STRING), None, value.copy())
        elif (form := Form(value.shape, value.dtype)) == self.form and self._array is not None:
            self._array[...] = value
        else:
            memory = self._room_for(value.nbytes)
            array = memory.array(form.shape, form.dtype)
            if memory is self.memory:
                self.clear(_INTERRUPTED)
            array[...] = value
            self._hold(form, array, memory=memory)
        self.touch()

    def clear(self, absence: str = _UNSET) -> None:
        """`absence` ends the sentence 'the blob "x" ...' for whoever reads it. A second line is a hint."""
        self._absence = absence
        if self.form is not None:
            self._outdate()
            self._hold(None, None)
            self.touch()

    def reserve(self, nbytes: int) -> None:
        """Make room, and keep the contents. Plans that still hold the old memory keep it alive."""
        if (memory := self._room_for(nbytes)) is not self.memory:
            array = self._array
            if array is not None and self.form is not None:
                memory.bytes[: array.nbytes] = self.memory.bytes[: array.nbytes]
                array = _view(memory, self.form)
            self._hold(self.form, array, self._object, memory)

    def declare(self, form: Form) -> None:
        """Say what the memory holds."""
        if form != self.form or self._array is None:
            self._hold(form, _view(self.memory, form))

    def touch(self, pending: Pending | None = None) -> None:
        """Follows every write. With `pending`, the memory lacks the value, until somebody demands it."""
        self.version += 1
        self._pending = pending
        if self.watched:
            self._outdate()

    def demand(self) -> None:
        """From now on the memory must hold the value, as for a plan that has its address."""
        if not self.demanded:
            generation.advance()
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

    def _outdate(self) -> None:
        """Have all that was derived from it redone. It goes before a write too, in case the write is interrupted."""
        self.version += 1
        if self.watched:
            generation.advance()
            self.watched = False
            generation.advance()

    def _hold(self, form: Form | None, array: Array | None, held: Any = None, memory: Memory | None = None) -> None:
        memory = memory or self.memory
        changes = form != self.form or memory is not self.memory
        if changes:
            generation.advance()
        self.form, self._array, self._object, self.memory = form, array, held, memory
        if changes:
            generation.advance()

    def _room_for(self, nbytes: int) -> Memory:
        have = len(self.memory.bytes)
        return self.memory if nbytes <= have else Memory(max(nbytes, min(have * 5 // 4, nbytes + 2**20)))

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


def _view(memory: Memory, form: Form) -> Array:
    if form.channels_last:
        return declared_view(memory.array(stored_shape(form.shape), form.dtype))
    return memory.array(form.shape, form.dtype)
