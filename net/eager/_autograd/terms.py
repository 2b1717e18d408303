"""The graph that gradients follow. Nothing in it can change, so nothing that happens later can spoil a gradient.

Links only point backwards, and so there are no cycles: a graph goes as soon as its last tensor does.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from netbrew.net.eager._autograd.state import current
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import as_tensor
from netbrew.ops.kit import TENSORS, Array, DType, Shape, is_among
from netbrew.proto import plain_array, quantization_of, quantize

if TYPE_CHECKING:
    from netbrew.net.eager._autograd.operation import Operation

_numbers = itertools.count()


class Term:
    """A tensor's value at one moment. Its gradient, if it needs one, goes to output number `index` of `origin`."""

    __slots__ = ("index", "origin", "value")

    def __init__(self, value: Storage, origin: Node | Leaf | None = None, index: int = 0) -> None:
        self.value = value
        self.origin = origin
        self.index = index

    @property
    def shape(self) -> Shape:
        return self.value.type.shape

    @property
    def ndim(self) -> int:
        return len(self.value.type.shape)

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype


class Literal(Term):
    """A number or an index from the program's text. A trace keeps it among its operators, and not with the weights."""

    __slots__ = ()


class Holder:
    """The base of Tensor, for the code below it: an object that has a term."""

    __slots__ = ("__weakref__", "_term")

    _term: Term


class Leaf:
    """Where a tensor that the user made collects its gradient, whichever of its values that comes from."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Holder) -> None:
        self.tensor = weakref.ref(tensor)


class Node:
    """One run of an operator, and the user's line that asked for it. The backward pass takes its `inputs` away."""

    __slots__ = ("code", "inputs", "line", "number", "operation", "outputs")

    def __init__(
        self, operation: Operation, inputs: list[Term], outputs: list[Storage], code: CodeType, line: int
    ) -> None:
        self.operation = operation
        self.inputs: list[Term] | None = inputs
        self.outputs = outputs
        self.code = code
        self.line = line
        self.number = next(_numbers)  # above those of the nodes that it reads from


def as_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """The data as a tensor's contents. Python's floats become float32, and an array keeps its type."""
    if dtype is not None and quantization_of(dtype) and getattr(data, "dtype", None) != dtype:
        return quantize(data, dtype)
    array = as_tensor(plain_array(data, dtype))
    if dtype is None and array.dtype == np.float64 and isinstance(data, float | list | tuple):
        array = array if isinstance(data, np.generic) else array.astype(np.float32)
    if not is_among(array.dtype, TENSORS):
        raise TypeError(f"a tensor can't hold {array.dtype}. Convert the array with .astype.")
    return array


def term_of(item: Any, dtype: DTypeLike | None = None) -> Term:
    """The term of a tensor, or one with a copy of other data, in the given type."""
    if isinstance(item, Holder):
        return item._term
    if isinstance(item, Term):
        return item
    require_no_gradient(item)
    return (Literal if np.isscalar(item) else Term)(Storage.copy_of(as_array(item, dtype)))


def set_term(tensor: Holder, term: Term) -> None:
    """Give the tensor another term, with none of `set_data`'s checks, and unseen by any trace."""
    tensor._term = term


def require_no_gradient(item: Any) -> None:
    """Refuse a list with tensors that need gradients: it is read as an array, which would cut them off."""
    if not isinstance(item, list | tuple) or not current.mode.grad:
        return
    for member in item:
        if isinstance(member, Holder) and member._term.origin is not None:
            raise TypeError("tensors in a list would get no gradient. Stack them with ops.Concat(axis=0, add_axis=1).")
        require_no_gradient(member)


def number(value: float, dtype: DType | type = np.int64) -> Term:
    """A literal with no axes. Those that were used lately are kept."""
    return _number(value, dtype, repr(value) if value == 0 else "")  # 0.0 equals -0.0


@functools.lru_cache(1024)
def _number(value: float, dtype: Any, sign: str) -> Term:
    with np.errstate(over="ignore"):
        return literal(value, dtype)


def literal(data: Any, dtype: DTypeLike = np.int64) -> Term:
    return Literal(Storage.copy_of(np.asarray(data, dtype)))
