"""All that a lowering may assume of a tensor."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Hashable
from typing import Any

from netbrew.ops._ir.tensor import View
from netbrew.ops._schema import (
    OPAQUE,
    STRING,
    Array,
    DType,
    Shape,
    Spec,
    is_float,
    is_same,
    is_static,
    key_of,
    layout_matters,
    text_of,
    type_name,
)
from netbrew.proto.quantized import quantization_of

_FIELDS = "shape", "dtype", "channels_last", "view", "value", "constant", "may_be_constant", "outer_axis"


class TensorType:
    """A tensor's shape, dtype and layout, and what is known of its value.

    Equal types are one object, so they are compared and hashed by identity. Make them with `of`.

    A type with a `view` isn't dense. One with a `value` follows from shapes and constants alone. What is computed from
    a `constant` tensor is worth keeping between runs. Whether a tensor that `may_be_constant` is so depends on earlier
    runs, so no bit of a result may.

    A tensor that grows along an axis is stored with that `outer_axis` first, so that its old elements needn't move.
    Its `view` follows from that.
    """

    __slots__ = (*_FIELDS, "__weakref__", "is_float", "is_quantized", "is_static", "nbytes", "sizes")

    shape: Shape
    dtype: DType
    channels_last: bool
    view: View | None
    value: Array | None
    constant: bool
    may_be_constant: bool
    outer_axis: int
    sizes: tuple[int, ...]  # all in it that may be symbolic
    nbytes: int
    is_float: bool
    is_quantized: bool
    is_static: bool

    @staticmethod
    def of(
        shape: Shape,
        dtype: DType,
        channels_last: bool = False,
        view: View | None = None,
        value: Array | None = None,
        constant: bool = False,
        may_be_constant: bool = False,
        outer_axis: int = 0,
    ) -> TensorType:
        channels_last = channels_last and layout_matters(shape)
        if outer_axis:
            outer, inner = math.prod(shape[:outer_axis]), math.prod(shape[outer_axis + 1 :])
            view = (outer, inner), (shape[outer_axis], outer * inner), (inner, 1)
            view = tuple(axis for axis in view if not is_same(axis[0], 1)) or None
        held = () if value is None or value.dtype != object else tuple(value.flat)
        sizes = (*shape, *itertools.chain(*view or ()), *held)
        contents = None if value is None or held else value.tobytes()
        key = (
            tuple(map(key_of, sizes)),
            len(shape),
            view and len(view),
            dtype,
            channels_last,
            contents,
            constant,
            may_be_constant,
            outer_axis,
        )
        if (found := _types.get(key)) is not None:
            return found
        new = TensorType()
        new.shape, new.dtype, new.channels_last, new.view, new.value = shape, dtype, channels_last, view, value
        new.constant, new.may_be_constant, new.outer_axis = constant, may_be_constant, outer_axis
        new.sizes, new.nbytes, new.is_static = sizes, math.prod(shape) * dtype.itemsize, is_static(*sizes)
        new.is_float, new.is_quantized = is_float(dtype), quantization_of(dtype) is not None
        return _types.setdefault(key, new)  # if two threads race, the loser's twin costs a plan, and no more

    def but(self, **changes: Any) -> TensorType:
        """The type with some fields changed. Another `view` takes the place of an `outer_axis`."""
        if "view" in changes:
            changes = {"outer_axis": 0} | changes
        return TensorType.of(**{name: getattr(self, name) for name in _FIELDS} | changes)

    def plain(self, shape: Shape | None = None) -> TensorType:
        """The type that a blob has if it holds such a value, perhaps in another shape."""
        return TensorType.of(shape or self.shape, self.dtype, self.channels_last, outer_axis=self.outer_axis)

    @property
    def is_native(self) -> bool:
        """Whether kernels can read such a tensor."""
        return self.dtype not in (STRING, OPAQUE)

    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.value)

    def specialized(self) -> TensorType:
        """The type with each symbolic size replaced by its hint. A guard holds the symbols to those."""
        view = self.view and tuple((int(size), int(stride)) for size, stride in self.view)
        value = None if self.value is None else self.spec().values()
        return self.but(shape=tuple(map(int, self.shape)), view=view, value=value)

    def __repr__(self) -> str:
        return f"{type_name(self.dtype)}[{', '.join(map(text_of, self.shape))}]" + " channels-last" * self.channels_last


_types: weakref.WeakValueDictionary[Hashable, TensorType] = weakref.WeakValueDictionary()
