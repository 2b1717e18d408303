"""A named value of a workspace, and the memory under it."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any, NoReturn, Protocol

import numpy as np

from netbrew.ops import BlobError
from netbrew.ops._cpu import Memory
from netbrew.ops._ir import TensorType, dense_strides
from netbrew.ops._schema import as_tensor, declared_view, stored_shape
from netbrew.ops.kit import OPAQUE, STRING, TENSORS, Array, Shape, is_among, require_fit
from netbrew.proto import MappedArray, Pages


class Thunk(Protocol):
    """Stands for a value that hasn't been computed yet."""

    lock: threading.RLock

    def materialize(self, like: Array) -> Array: ...


class Watcher:
    """Collects the blobs that have changed in a way that a plan may rely on: their type, address or a watched value.

    So a run with nothing to check again costs one test, and a change costs only those who use that blob. A blob is
    added before a change, which may be interrupted, and again after it, for a plan that another thread made meanwhile.
    """

    __slots__ = ("__weakref__", "changed", "reference")

    def __init__(self) -> None:
        self.changed: set[Blob] = set()
        self.reference = weakref.ref(self)

    def take(self) -> list[Blob]:
        """The changed blobs, which are then forgotten."""
        return [self.changed.pop() for _ in range(len(self.changed))]


_NO_MEMORY = Memory(0)
_UNSET = "has no value yet"
EMPTIED = "was emptied"
_INTERRUPTED = "has no value, because a write to it was interrupted"


class Blob:
    """Holds a tensor, some other object, or nothing. Its memory only grows, so changing shapes allocate nothing."""

    __slots__ = (
        "_absence",
        "_array",
        "_is_lent",
        "_object",
        "_pages",
        "_thunk",
        "_watchers",
        "demanded",
        "is_initial",
        "memory",
        "name",
        "type",
        "version",
        "watched",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.type: TensorType | None = None
        self.memory = _NO_MEMORY
        self.version = 0
        self.is_initial: bool | None = None  # it stems from an init net, and not from data; None if that isn't known
        self.watched = False  # something was derived from this version
        self.demanded = False  # a plan has relied on its memory, or a deferred value was read, so it defers no more
        self._thunk: Thunk | None = None
        self._array: Array | None = None  # the memory, in the declared shape
        self._object: Any = None
        self._is_lent = False
        self._pages: Pages | None = None  # of the file that it is mapped from, while they hold that file's bytes
        self._absence = _UNSET
        self._watchers: set[weakref.ref[Watcher]] = set()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f'the blob "{self.name}" belongs to its workspace. Fetch its value, or copy the workspace.')

    def feed(self, value: Any, device_option: object = None) -> bool:
        """Copy in an array, a number, a list of them, or a string."""
        array, self.is_initial = self._array, False
        if (
            array is not None
            and value.__class__ is np.ndarray
            and value.shape == array.shape
            and value.dtype == array.dtype
            and not self._is_lent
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
        value = self.peek() if self._array is None or self._thunk else self._array
        return value.copy() if isinstance(value, np.ndarray) else value

    def peek(self) -> Any:
        """The contents, read-only and valid until the next write."""
        self.require()
        if self._thunk:
            self.demand()
        value = self._object if self._array is None else self._array
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    @property
    def is_unset(self) -> bool:
        """Whether it has no value because none was written, or an operator emptied it. A lost value doesn't count."""
        return self.type is None and self._absence.startswith((_UNSET, EMPTIED))

    def require(self) -> TensorType:
        """The blob's type. Raises a BlobError that says why, if it has no value."""
        if self.type is None:
            cause, _, hint = self._absence.partition("\n")
            raise BlobError(f'the blob "{self.name}" {cause}', hint)
        return self.type

    def set(self, value: Any) -> None:
        """Store a copy of a tensor, or any other object as it is. A tensor in a mapped file stays there."""
        self._outdate()
        if self._is_lent:
            self._hold(None, None, memory=_NO_MEMORY)
            self._is_lent = False
        if self._thunk:
            self.clear(_INTERRUPTED)
        if pages := value.claim() if isinstance(value, MappedArray) else None:
            self._hold(TensorType.of(value.shape, value.dtype), np.asarray(value), memory=Memory.of(value))
        elif not isinstance(value, np.ndarray):
            self._hold(TensorType.of((), OPAQUE), None, value)
        elif value.dtype == STRING:
            self._hold(TensorType.of(value.shape, STRING), None, value.copy())
        elif (type := TensorType.of(value.shape, value.dtype)) is self.type and self._array is not None:
            self._array[...] = value
        else:
            memory = self._room_for(value.nbytes)
            array = memory.array(type.shape, type.dtype)
            if memory is self.memory:
                self.clear(_INTERRUPTED)
            array[...] = value
            self._hold(type, array, memory=memory)
        self.touch()
        self._pages = pages

    def clear(self, absence: str = _UNSET) -> None:
        """Take the value away.

        `absence` ends the sentence 'the blob "x" ...' for whoever reads it. A second line is a hint.
        """
        self._absence = absence
        if self.type is not None:
            self._outdate()
            self._hold(None, None)
            self.touch()

    def reserve(self, nbytes: int, grows: bool) -> None:
        """Make room for a plan to write, and keep the contents. Plans that still hold the old memory keep it alive."""
        self._pages = None
        if grows and nbytes > len(self.memory.bytes):  # the pages that aren't reached yet take no memory
            nbytes *= 2
        if (memory := self._room_for(nbytes)) is not self.memory:
            array = self._array
            if array is not None and self.type is not None:
                memory.bytes[: array.nbytes] = self.memory.bytes[: array.nbytes]
                array = array_in(memory, self.type)
            self._hold(self.type, array, self._object, memory)

    def lend(self, memory: Memory, type: TensorType | None = None, array: Array | None = None) -> None:
        """Take memory that others see too, and perhaps the tensor in it. Only a plan may write there."""
        self._outdate()
        self._is_lent, self._thunk = True, None
        self._hold(type, array, memory=memory)

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of its tensor, in bytes."""
        return () if self._array is None else self._array.strides

    def release_pages(self) -> None:
        """Free the memory of a tensor that is mapped from a file, as one that has been packed is seldom read again."""
        if pages := self._pages:
            pages.release()

    def declare(self, type: TensorType) -> None:
        """Set the type of the tensor that a plan has written to the memory."""
        if type is not self.type or self._array is None:
            self._hold(type, array_in(self.memory, type))

    def touch(self, thunk: Thunk | None = None) -> None:
        """Bump the version after a write. With `thunk`, the memory lacks the value until somebody demands it."""
        self.version += 1
        self._thunk = thunk
        if self.watched:
            self._outdate()

    def demand(self) -> None:
        """Materialize any deferred value, and defer no more, as for a plan that has the memory's address."""
        if not self.demanded:
            self.notify()
            self.demanded = True
            self.notify()
        while (thunk := self._thunk) and (array := self._array) is not None:
            with thunk.lock:
                version = self.version  # a run on another thread may get in between, and then it is done again
                if self._thunk is thunk:
                    value = thunk.materialize(array)
                    if self.version == version:
                        array[...] = value
                    if self.version == version:
                        self._thunk = None

    def watch(self, watcher: Watcher) -> Blob:
        """Tell the watcher of changes from now on, for as long as it lives."""
        if watcher.reference not in self._watchers:
            self._watchers.add(weakref.ref(watcher, self._watchers.discard))
        return self

    def notify(self) -> None:
        for reference in tuple(self._watchers):
            if watcher := reference():
                watcher.changed.add(self)

    def is_tensor(self) -> bool:
        return self.type is not None and self.type.dtype != OPAQUE

    def _outdate(self) -> None:
        """Have all that was derived from it redone. It goes before a write too, in case the write is interrupted."""
        self.version += 1
        self._pages = None
        if self.watched:
            self.notify()
            self.watched = False
            self.notify()

    def _hold(
        self, type: TensorType | None, array: Array | None, held: Any = None, memory: Memory | None = None
    ) -> None:
        memory = memory or self.memory
        changes = type is not self.type or memory is not self.memory
        if changes:
            self.notify()
        self.type, self._array, self._object, self.memory = type, array, held, memory
        if changes:
            self.notify()

    def _room_for(self, nbytes: int) -> Memory:
        have = len(self.memory.bytes)
        return self.memory if nbytes <= have else Memory(max(nbytes, min(have * 5 // 4, nbytes + 2**20)))

    def _tensor(self, value: Any) -> Array:
        try:
            array = as_tensor(value)
        except (TypeError, ValueError) as error:
            raise BlobError(f'can\'t feed this {value.__class__.__name__} to "{self.name}": {error}') from None
        if not is_among(array.dtype, TENSORS):
            wider = {"u": "int64", "c": "float32"}.get(array.dtype.kind, "float64")
            cause = f"can't feed \"{self.name}\": tensors can't hold {array.dtype}"
            raise BlobError(cause, f"Convert it first, as with .astype(np.{wider}).")
        require_fit(array.nbytes, f'"{self.name}" {array.shape}')
        return array


def array_in(memory: Memory, type: TensorType) -> Array:
    """The tensor that lies in this memory, in its declared shape."""
    if axis := type.outer_axis:
        strides = _strides(type.shape[:axis], type.shape[axis + 1 :], type.dtype.itemsize)
        return np.ndarray(type.shape, type.dtype, memory.bytes, 0, strides)
    if type.channels_last:
        return declared_view(memory.array(stored_shape(type.shape), type.dtype))
    return memory.array(type.shape, type.dtype)


@functools.lru_cache(64)
def _strides(before: Shape, after: Shape, itemsize: int) -> Shape:
    """The strides in bytes of a tensor whose outer axis has these sizes on either side."""
    outer, *others = dense_strides((1, *before, *after), itemsize)
    return *others[: len(before)], outer, *others[len(before) :]
