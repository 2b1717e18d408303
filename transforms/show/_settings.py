"""The arguments of an operator that make a difference, in a form that can be compared and shown."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.ops._schema import HINTS, Operator
from netbrew.proto import argument_floats, argument_value, caffe2_pb2, make_argument
from netbrew.transforms._graph import Arguments
from netbrew.transforms.show._text import counted, decoded, name_text, quoted

_MOST_ITEMS = 8
_MOST_CHARACTERS = 48
_DEVICES = {number: name.removeprefix("PROTO_").lower() for name, number in caffe2_pb2.DeviceTypeProto.items()}


class Setting:
    """An argument's value. An int equals that float, one item equals the list of it, and NaN equals itself."""

    def __init__(self, argument: caffe2_pb2.Argument) -> None:
        self._argument = argument
        self._count = len(argument.floats) or len(argument.ints) or len(self._items())

    @functools.cached_property
    def key(self) -> Hashable:
        if self._count > _MOST_ITEMS and self._argument.floats:  # weights: too many for Python's floats
            return hashlib.sha256(argument_floats(self._argument).tobytes()).digest()
        return tuple(map(_comparable, self._items()))

    def is_default(self, default: object) -> bool:
        items = default if isinstance(default, tuple) else (default,)
        if self._count != len(items) or not all(isinstance(item, int | float | str | bytes) for item in items):
            return False
        return self.key == Setting(make_argument("", items)).key

    def change_to(self, new: Setting) -> str:
        if self._count == new._count > _MOST_ITEMS and self._argument.floats and new._argument.floats:
            before, after = argument_floats(self._argument), argument_floats(new._argument)
            differ = before.view(np.uint32) != after.view(np.uint32)
            with np.errstate(invalid="ignore"):
                largest = np.abs(after[differ].astype(np.float64) - before[differ]).max()
            return f"{differ.sum():,} of {self._count:,} differ, by up to {largest:.3g}"
        return f"{self} -> {new}" if str(self) != str(new) else f"{self} differs"

    def __str__(self) -> str:
        if self._count > _MOST_ITEMS:
            return f"<{counted(self._count, 'value')}>"
        texts = list(map(_item_text, self._items()))
        is_single = any(map(self._argument.HasField, ("f", "i", "s", "t")))
        return texts[0] if is_single else f"[{', '.join(texts)}]"

    def _items(self) -> list[Any]:
        value = argument_value(self._argument)
        return value if isinstance(value, list) else [] if value is None else [value]


def settings_of(op: caffe2_pb2.OperatorDef) -> dict[str, Setting]:
    """The operator's settings by name.

    All but nested nets, tuning hints and arguments at their defaults. A device other than the CPU counts as one.
    """
    defaults, hints = _declared(ops.find_operator(op.type) if ops.is_operator(op.type) else None)
    arguments, found = Arguments(op), {}
    for argument in op.arg:
        name = argument.name
        if name in hints or argument.HasField("n") or argument.nets:
            continue
        if (common := arguments.setting(name)) != name:  # "strides" and "stride_h" are spellings of "stride"
            with contextlib.suppress(ops.OperatorError, TypeError):
                name, argument = common, make_argument(common, arguments[common])
        if not (setting := Setting(argument)).is_default(defaults.get(name)):
            found[name_text(name)] = setting
    if (device := op.device_option).device_type or device.device_id:
        kind = _DEVICES.get(device.device_type, f"type {device.device_type}")
        found["device"] = Setting(make_argument("device", f"{kind}:{device.device_id}"))
    return found


@functools.cache
def _declared(operator: Operator | None) -> tuple[dict[str, Any], frozenset[str]]:
    if operator is None:  # these two are hints to most operators, but an unknown one may need them
        return {}, HINTS - {"order", "is_test"}
    omitted = Arguments(caffe2_pb2.OperatorDef(type=operator.name))
    defaults = {name: omitted.get(name) for name in operator.argument_names}
    return defaults, HINTS.union(operator.ignores.split()).difference(defaults)


def _comparable(item: Any) -> Hashable:
    if isinstance(item, int | float):  # as text, since Python gives -1 and -2 the same hash, and NaN equals nothing
        return str(int(item)) if isinstance(item, float) and item.is_integer() else str(item)
    return item if isinstance(item, bytes) else bytes(item.SerializeToString())


def _item_text(item: object) -> str:
    if isinstance(item, float):
        return str(np.float32(item))
    if isinstance(item, bytes):
        is_short = len(item) <= _MOST_CHARACTERS
        return quoted(item) if is_short else f"{quoted(decoded(item[:24]) + '...')} <{len(item):,} bytes>"
    return str(item) if isinstance(item, int) else f"<{type(item).__name__}>"
