"""Outputs that a Predictor's caller feeds back, each time with more appended, such as a decoder's keys and values.

They stay in one piece of memory, in which a call writes only past the end of the arrays that were handed out before.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbrew.net._runtime.blob import Blob, array_in
from netbrew.ops._cpu import Memory
from netbrew.ops._ir import TensorType
from netbrew.ops._library import Append
from netbrew.ops._schema import PLAIN, Array, Call
from netbrew.proto import plain_array


class Appending(NamedTuple):
    """A Concat whose first input is what the blob `source` holds before a run, and whose result is left in `target`."""

    source: str
    target: str
    axis: int


def find_appends(
    calls: Sequence[Call], inputs: Container[str], results: Sequence[str], by_name: Container[str]
) -> dict[Call, Appending]:
    """The Concats that add to one of the net's inputs, and whose output replaces that input or is a result.

    Control flow may write the blobs in `by_name` without listing them, so those never share memory.
    """
    writers: dict[str, list[Call]] = {}
    for call in calls:
        for name in call.outputs:
            writers.setdefault(name, []).append(call)
    found: dict[str, tuple[Call, Appending]] = {}
    for call in calls:
        if (axis := Append.axis_of(call)) is None or (source := call.inputs[0]) not in inputs:
            continue
        made, updates = call.outputs[0], writers.get(source, [])
        if source in by_name or made in by_name or writers[made] != [call]:
            continue
        is_copied_back = [(each.operator.name, each.inputs) for each in updates] == [("Copy", [made])]
        is_handed_out = not updates and made in results and made not in inputs
        if updates == [call] or is_copied_back or is_handed_out:
            found.setdefault(source, (call, Appending(source, source if updates else made, axis)))
    return dict(found.values())


class _Base(np.ndarray[Any, Any]):
    """The base array of an output, by which `feed_back` recognises it."""

    memory: Memory | None = None  # if the output lies there, with room after it
    latest: list[tuple[weakref.ref[Array], TensorType]]  # whoever takes the entry may append to the memory

    @staticmethod
    def of(memory: Memory) -> _Base:
        base = memory.bytes.view(_Base).view(_Base)  # NumPy would skip a view whose own base is a plain array
        base.flags.writeable, base.memory, base.latest = False, memory, []
        return base


def feed_back(appending: Appending, value: Any, source: Blob, target: Blob) -> Callable[[], Any]:
    """Give both blobs one memory that holds the value. Returns the function that fetches the result."""
    base = value.base if type(value) is np.ndarray and type(value.base) is _Base else None
    if base is not None and (memory := base.memory) and (tensor := _claim(base, value, appending.axis)):
        source.lend(memory, tensor, value)
    elif isinstance(value, np.ndarray) and value.dtype in PLAIN and Append.suits(appending.axis, value.ndim):
        tensor = TensorType.of(value.shape, value.dtype, outer_axis=appending.axis % value.ndim)
        array = array_in(memory := Memory(value.nbytes * 2), tensor)
        array[...] = plain_array(value)
        source.lend(memory, tensor, array)
    else:
        source.feed(value)
        target.lend(Memory(0))
        return target.fetch
    if target.memory is not memory:
        target.lend(memory)
    return functools.partial(_copy_of, target) if base is None else functools.partial(_view_of, target, base)


def _copy_of(blob: Blob) -> Array:
    """A dense, writable copy of the result, for a caller who hasn't fed one back."""
    value = blob.peek()
    copy: Array = np.ndarray(value.shape, value.dtype, _Base(value.nbytes, np.uint8))
    copy[...] = value
    return copy


def _view_of(blob: Blob, base: _Base) -> Array:
    """A view of the result. It is read-only, since it shares its first part with the results before it."""
    base = base if base.memory is blob.memory else _Base.of(blob.memory)
    tensor = blob.require()
    result: Array = np.ndarray(tensor.shape, tensor.dtype, base, 0, blob.strides)
    base.latest.append((weakref.ref(result), tensor))
    return result


def _claim(base: _Base, value: Array, axis: int) -> TensorType | None:
    """Take the sole right to append to the value's memory, and return its type.

    None unless it is the latest output there, and has grown along this axis.
    """
    try:
        reference, tensor = base.latest.pop()
    except IndexError:
        return None
    is_latest = reference() is value and value.shape == tensor.shape and value.dtype == tensor.dtype
    return tensor if is_latest and axis in (tensor.outer_axis, tensor.outer_axis - value.ndim) else None
