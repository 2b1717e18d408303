"""An index numbers keys, such as words, in the order in which they first come up. Several threads may share one."""

from __future__ import annotations

import functools

import numpy as np

from netbrew.ops._schema import new_lock
from netbrew.ops.kit import (
    INDICES,
    OPAQUE,
    STRING,
    Array,
    DataError,
    DType,
    OperatorError,
    Refused,
    Sample,
    ShapeError,
    Spec,
    ValuesNeeded,
    no_gradient,
    operator,
    type_name,
)
from netbrew.proto.caffe2_pb2 import OperatorDef

KEYS = (*INDICES, STRING)


class Index:
    """Keys of one type, numbered from 1. The number 0 is for those that a frozen index doesn't know."""

    def __init__(self, dtype: DType, max_elements: int) -> None:
        if max_elements < 1:
            raise OperatorError(f"max_elements counts the entry 0, so it must be at least 1, not {max_elements}")
        self.dtype = dtype
        self.max_elements = max_elements
        self.is_frozen = False
        self._numbers: dict[int | bytes, int] = {}
        self._lock = new_lock()

    @property
    def size(self) -> int:
        """The number of entries, with the entry 0."""
        with self._lock:
            return len(self._numbers) + 1

    def keys(self) -> Array:
        """In the order of their numbers."""
        with self._lock:
            return np.array(list(self._numbers), self.dtype)

    def number(self, keys: Array, name: str) -> Array:
        """The keys' numbers. New keys are added unless the index is frozen: all of them, or none and an error."""
        items = self._items(keys, name)
        with self._lock:
            new = [] if self.is_frozen else [key for key in dict.fromkeys(items) if key not in self._numbers]
            if new and self.size + len(new) > self.max_elements:
                cause = f'"{name}" has {len(new)} new keys, but the index has {self.size} of its max_elements'
                raise DataError(f"{cause}={self.max_elements}", "Raise max_elements, or add an IndexFreeze.")
            self._numbers.update({key: number for number, key in enumerate(new, self.size)})
            return np.array([self._numbers.get(key, 0) for key in items], np.int64).reshape(keys.shape)

    def replace(self, keys: Array, name: str) -> None:
        """Forget all, and number these keys."""
        items = self._items(keys, name)
        if len(items) > self.max_elements:
            raise DataError(f'"{name}" has {len(items)} keys, but the index has max_elements={self.max_elements}')
        numbers = {key: number for number, key in enumerate(items, 1)}
        if len(numbers) < len(items):
            repeated = next(key for number, key in enumerate(items, 1) if numbers[key] != number)
            raise DataError(f'"{name}" holds the key {repeated!r} more than once')
        with self._lock:
            self._numbers = numbers

    def _items(self, keys: Array, name: str) -> list[int | bytes]:
        if keys.dtype != self.dtype:
            raise ShapeError(f'"{name}" is {type_name(keys.dtype)}, but the index is for {type_name(self.dtype)} keys')
        items: list[int | bytes] = keys.ravel().tolist()
        return items


def _index(value: object, op: OperatorDef) -> Index:
    if not isinstance(value, Index):
        hint = "Make one with IntIndexCreate, LongIndexCreate or StringIndexCreate."
        raise DataError(f'"{op.input[0]}" is not an index', hint)
    return value


def _creation(*, max_elements: int = 2**31 - 1) -> Spec:
    return Spec((), OPAQUE)


for _prefix, _dtype in zip(("Int", "Long", "String"), KEYS, strict=True):
    operator(
        f"{_prefix}IndexCreate",
        f"An empty index for {type_name(_dtype)} keys. `max_elements` counts the entry 0, which no key gets.",
        outputs="index",
        host=functools.partial(Index, _dtype),
        pure=False,
        gradient=no_gradient,
        samples=[Sample(), Refused(max_elements=0, says="at least 1")],
    )(_creation)

_on_an_index = functools.partial(operator, pure=False, gradient=no_gradient)
_WITHOUT_KEYS = [Refused((1,), says="not an index")]
_WITH_KEYS = [Refused((1,), np.array([1]), says="not an index")]


@_on_an_index(types={"keys": KEYS}, samples=_WITH_KEYS)
def IndexGet(index: Spec, keys: Spec) -> Spec:
    """Each key's number, as int64. A new key gets the next number, or 0 if the index is frozen."""
    return keys.like(dtype=np.int64)


@IndexGet.on_host
def _(index: object, keys: Array, op: OperatorDef) -> Array:
    return _index(index, op).number(keys, op.input[1])


@_on_an_index(outputs="same_index", types={}, samples=_WITHOUT_KEYS)
def IndexFreeze(index: Spec) -> Spec:
    """Stops the index from taking new keys."""
    return Spec((), OPAQUE)


@IndexFreeze.on_host
def _(index: object, op: OperatorDef) -> object:
    _index(index, op).is_frozen = True
    return index


@_on_an_index(outputs="same_index", types={"keys": KEYS}, samples=_WITH_KEYS)
def IndexLoad(index: Spec, keys: Spec, *, skip_first_entry: bool = False) -> Spec:
    """Replaces the index's keys, which are numbered from 1. With `skip_first_entry`, the first stands for entry 0."""
    return Spec((), OPAQUE)


@IndexLoad.on_host
def _(index: object, keys: Array, skip_first_entry: bool, op: OperatorDef) -> object:
    if skip_first_entry and not keys.size:
        raise ShapeError(f'"{op.input[1]}" is empty, so it has no first entry to skip')
    _index(index, op).replace(keys.ravel()[int(skip_first_entry) :], op.input[1])
    return index


@_on_an_index(outputs="keys", types={}, host=lambda index, op: _index(index, op).keys(), samples=_WITHOUT_KEYS)
def IndexStore(index: Spec) -> Spec:
    """The index's keys, in the order of their numbers, as IndexLoad takes them."""
    raise ValuesNeeded("the keys are in the index")


@_on_an_index(types={}, host=lambda index, op: np.array(_index(index, op).size, np.int64), samples=_WITHOUT_KEYS)
def IndexSize(index: Spec) -> Spec:
    """The number of entries, with the entry 0, as one int64. That is the rows that an embedding table needs."""
    return Spec((), np.int64)
