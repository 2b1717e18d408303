"""An operator's arguments as a dict of Python values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np

from netbrew import ops
from netbrew.ops._schema import Operator, Parameter
from netbrew.proto import argument_value, caffe2_pb2, make_argument

# A window's settings have three spellings each: a list, one number for all axes, and a name for each axis.
_WINDOW = {
    "kernel": (None, ("kernel_h", "kernel_w")),
    "stride": (1, ("stride_h", "stride_w")),
    "dilation": (1, ("dilation_h", "dilation_w")),
    "pad": (0, ("pad_t", "pad_l", "pad_b", "pad_r")),
}
_SETTING_OF = {name: setting for setting, (_, axes) in _WINDOW.items() for name in (setting, f"{setting}s", *axes)}


class Arguments(MutableMapping[str, Any]):
    """A mapping that reads and edits an operator's arguments.

    `args["axis"]` has the type that the operator declares, and is its default if the argument is omitted.

    Iteration and `in` see only the arguments that are given. Assigning None removes one. A window's "kernel", "stride",
    "dilation" and "pad" stand for all their spellings: each is one number, or a tuple if the axes differ.
    """

    def __init__(self, op_def: caffe2_pb2.OperatorDef, on_change: Callable[[], None] = lambda: None) -> None:
        self._op = op_def
        self._on_change = on_change
        self._declared = _declared(ops.find_operator(op_def.type)) if ops.is_operator(op_def.type) else None

    def __getitem__(self, name: str) -> Any:
        if name not in _WINDOW or not self._has_window:
            return self._read(name)
        default, axes = _WINDOW[name]
        by_axis = tuple(map(self._read, axes))
        for sizes in (self._read(f"{name}s"), (self._read(name),), by_axis):
            if sizes and None not in sizes:
                return sizes[0] if len(set(sizes)) == 1 else sizes
        return default

    def __setitem__(self, name: str, value: Any) -> None:
        is_setting = name in _WINDOW and self._has_window
        spelling = f"{name}s" if is_setting and np.ndim(value) else name
        new = [] if value is None else [make_argument(spelling, value)]
        for index, old in reversed(list(enumerate(self._op.arg))):
            if (self.setting(old.name) if is_setting else old.name) == name:
                del self._op.arg[index]
        self._op.arg.extend(new)
        self._on_change()

    def __delitem__(self, name: str) -> None:
        self[name] = None

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self.setting(argument.name) for argument in self._op.arg))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return any(name in (argument.name, self.setting(argument.name)) for argument in self._op.arg)

    def __repr__(self) -> str:
        return repr(dict(self))

    def setting(self, name: str) -> str:
        """The one name for all spellings of an argument, such as "stride" for "strides"."""
        return _SETTING_OF.get(name, name) if self._has_window else name

    def default(self, name: str) -> Any:
        return Arguments(caffe2_pb2.OperatorDef(type=self._op.type)).get(name)

    def effective(self) -> dict[str, Any]:
        """The arguments that change the result: no tuning hints, and none that is at its default."""
        given = {name: self[name] for name in self if self.matters(name)}
        return {name: value for name, value in given.items() if not same(value, self.default(name))}

    def matters(self, name: str) -> bool:
        """Whether the operator reads this argument. An operator of an unknown type may read any."""
        if self._declared is None or name in self._declared:
            return True
        return any(key.replace("_N_", "_0_") in self for key in self._declared if "_N_" in key)  # numbered groups

    @property
    def _has_window(self) -> bool:
        return self._declared is not None and "kernel_h" in self._declared and "kernels" in self._declared

    def _read(self, name: str) -> Any:
        given = {argument.name: argument for argument in self._op.arg if argument.name == name}
        parameter = (self._declared or {}).get(name)
        if parameter and (given or parameter.default is not inspect.Parameter.empty):
            return parameter.read(given)
        if not given:
            raise KeyError(f'{self._op.type} has no argument "{name}"')
        value = argument_value(given[name])
        return tuple(value) if isinstance(value, list) else value


def same(first: Any, second: Any) -> bool:
    """Whether two argument values are equal once stored: floats are float32 there, and strings are bytes."""
    if first is None or second is None:
        return first is second
    a, b = (np.ravel(argument_value(make_argument("", value))) for value in (first, second))
    return np.array_equal(a, b)


@functools.cache
def _declared(operator: Operator) -> dict[str, Parameter]:
    return {leaf.argument: leaf for parameter in operator.arguments for leaf in parameter.leaves()}
