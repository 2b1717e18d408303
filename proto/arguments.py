"""Python values to and from an operator's `Argument`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from netbrew.proto._arrays import plain_array
from netbrew.proto._pool import own_message
from netbrew.proto._repeated import extend_floats, extend_integers, to_array
from netbrew.proto.caffe2_pb2 import Argument, NetDef
from netbrew.proto.limits import check_nesting

__all__ = ["argument_floats", "argument_value", "make_argument"]

_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (float, np.floating, *_INTEGERS)


def make_argument(name: str, value: object) -> Argument:
    """Store a number, string, message, or a list or array of one of those, in the field that suits it.

    Arrays are flattened, and a list with any float in it is a list of floats. As in Caffe2, a message other than
    a NetDef is stored as its bytes.
    """
    argument = Argument(name=name)
    try:
        _store(argument, own_message(value))
    except TypeError as error:
        raise TypeError(f'Argument "{name}": {error}') from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f'Argument "{name}": {error}') from None
    return argument


def argument_value(argument: Argument) -> Any:
    """The float, int, bytes, message or list that is set, or None. An empty list is stored as nothing."""
    for field in ("f", "i", "s", "n", "t"):
        if argument.HasField(field):
            return getattr(argument, field)
    for field in ("floats", "ints", "strings", "nets", "tensors", "qtensors"):
        if values := getattr(argument, field):
            return list(values)
    return None


def argument_floats(argument: Argument) -> NDArray[np.float32]:
    """The argument's list of numbers as a new, flat float32 array. Ints serve as floats."""
    if argument.floats:
        return to_array(argument.floats, np.float32)
    if argument.ints or argument_value(argument) is None:
        return to_array(argument.ints, np.int64).astype(np.float32)
    raise ValueError(f'Argument "{argument.name}" must be a list of numbers')


def _store(argument: Argument, value: object) -> None:
    if isinstance(value, _INTEGERS):
        argument.i = int(value)
    elif isinstance(value, _NUMBERS):
        argument.f = float(value)
    elif isinstance(value, NetDef):
        argument.n.CopyFrom(_nested(value))
    elif isinstance(value, str | bytes | Message):
        argument.s = _as_bytes(value)
    elif isinstance(value, np.ndarray | memoryview):
        _store_array(argument, plain_array(value))
    elif isinstance(value, Iterable) and not isinstance(value, Mapping):
        _store_list(argument, list(value))
    else:
        raise TypeError(f"expected a number, a string, a message or a list of those, got {type(value).__name__}")


def _store_array(argument: Argument, values: NDArray[Any]) -> None:
    if values.dtype.kind == "f":
        extend_floats(argument, "floats", values)
    elif values.dtype.kind in "iu":
        extend_integers(argument.ints, values)
    else:
        _store_list(argument, values.ravel().tolist())


def _store_list(argument: Argument, values: list[Any]) -> None:
    if values and isinstance(values[0], Message):
        values = list(map(own_message, values))
    types = set(map(type, values))

    def all_are(*allowed: type) -> bool:
        return all(issubclass(found, allowed) for found in types)

    if all_are(*_INTEGERS):
        argument.ints.extend(map(int, values))
    elif all_are(*_NUMBERS):
        argument.floats.extend(map(float, values))
    elif all_are(NetDef):
        argument.nets.extend(map(_nested, values))
    elif all_are(str, bytes) or all_are(Message):
        argument.strings.extend(map(_as_bytes, values))
    else:
        names = " and ".join(sorted(found.__name__ for found in types))
        cause = f"a list must be flat, and all numbers, all strings or all messages, but this one has {names}"
        raise TypeError(cause + "; give it as np.array(...)" * all_are(list, tuple, np.ndarray))


def _nested(net: NetDef) -> NetDef:
    check_nesting(net, "the net", depth=1)
    return net


def _as_bytes(value: str | bytes | Message) -> bytes:
    if isinstance(value, Message):
        return value.SerializeToString()
    return value.encode() if isinstance(value, str) else bytes(value)
