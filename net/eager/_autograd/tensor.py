"""The tensor that users hold: a name for one term after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from netbrew.net.eager._autograd import functions, indexing
from netbrew.net.eager._autograd.backward import Gradient, added, dense, propagate
from netbrew.net.eager._autograd.contents import Contents
from netbrew.net.eager._autograd.functions import OPERANDS, Axes, operands
from netbrew.net.eager._autograd.operation import run
from netbrew.net.eager._autograd.sizes import SYMBOLIC, scalar_of
from netbrew.net.eager._autograd.state import current, switched
from netbrew.net.eager._autograd.terms import Holder, Leaf, Node, Term, as_array, term_of
from netbrew.ops import GradientError, ShapeError
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import SymFloat, new_lock, type_name, typical
from netbrew.ops.kit import Slices, is_float, kind_of

_Method = Callable[["Tensor", Any], "Tensor"]
_accumulating = new_lock()  # threads may share parameters


def _binary(function: str | Callable[[Any, Any], Term]) -> tuple[_Method, _Method]:
    """A Python operator and its reflected form, from a function or the name of an operator."""

    def compute(a: Any, b: Any) -> Any:
        if not (isinstance(a, OPERANDS) and isinstance(b, OPERANDS)):
            return NotImplemented
        return wrap(run(function, *operands(a, b)) if isinstance(function, str) else function(a, b))

    return compute, lambda self, other: compute(other, self)


def _augmented(method: _Method) -> _Method:
    """The in-place form of an operator. `w -= step` changes a parameter, and binds any other name anew."""

    def update(self: Tensor, other: Any) -> Any:
        if self._leaf is None or (current.mode.grad and not self.requires_grad):
            return method(self, other)
        if current.mode.grad:
            hint = "Update it under eager.no_grad(), or write x = x + y for a new tensor."
            raise GradientError(
                "a tensor that collects gradients can't be changed in place while they are recorded", hint
            )
        if (result := method(self, other)) is NotImplemented:
            return result
        self.set_data(result)
        return self

    return update


class Tensor(Contents):
    """A copy of `data`, on which operators run at once. Python's floats become float32, and an array keeps its type.

    With `requires_grad`, `backward` adds to its `grad`.
    """

    __slots__ = ("_grad", "_leaf")
    __array_priority__ = 100  # `array + tensor` is left to the tensor

    def __init__(self, data: Any, requires_grad: bool = False, *, dtype: DTypeLike | None = None) -> None:
        self._grad: Tensor | None = None
        self._leaf: Leaf | None = None  # a parameter has one, and keeps it while it is frozen
        self._term = _new_term(data, dtype)
        if requires_grad:
            self.requires_grad = True
        if trace := current.mode.trace:
            trace.add_local(self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return wrap(indexing.index(self._term, key))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self._term.origin is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        term = self._term
        if isinstance(term.origin, Node):
            raise GradientError("requires_grad can't be set on the result of an operator", "Set it on x.detach().")
        if wanted and not term.value.type.is_float:
            raise GradientError(f"only floats have gradients, and this tensor is {type_name(term.dtype)}")
        if bool(wanted) != self.requires_grad:
            self._leaf = self._leaf or Leaf(self)
            self._term = _renewed(term, self._leaf if wanted else None)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found since it was last set to None."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        self._grad = None if gradient is None else wrap(matching(self, gradient, "grad"))

    def backward(self, gradient: Any = None, keep_graph: bool = False, create_graph: bool = False) -> None:
        """Add to the `grad` of each tensor that this one came from. `gradient` is this one's, by default all ones.

        The graph is freed on the way, unless `keep_graph`. With `create_graph`, it is kept, and the gradients can be
        differentiated in turn.
        """
        found = propagate([self._seed(gradient)], keep_graph, create_graph)
        with switched(grad=create_graph), _accumulating:
            for (leaf, _), part in found.items():
                tensor = leaf.tensor() if isinstance(leaf, Leaf) else None
                if isinstance(tensor, Tensor) and tensor._term.origin is leaf:
                    earlier, like = tensor._grad, tensor._term
                    total = part if earlier is None else added(earlier._as_gradient(), part, like)
                    tensor._grad = gradient_tensor(total, like, create_graph)

    def detach(self) -> Tensor:
        """The same value, cut off from the graph."""
        return wrap(_stopped(self._term))

    def set_data(self, data: Any) -> None:
        """Hold another value of the same shape. Gradients of what was computed earlier still use the earlier value."""
        old = self._term
        if isinstance(old.origin, Node):
            hint = "Make a new tensor, or call set_data on x.detach()."
            raise GradientError("set_data can't change the result of an operator, whose gradient wouldn't match", hint)
        new = _stopped(matching(self, data, "set_data"))
        if trace := current.mode.trace:
            trace.before_change(self)
        self._term = _renewed(new, old.origin)

    def _seed(self, gradient: Any) -> tuple[Term, Term]:
        if (term := self._term).origin is None:
            hint = "It must come from a tensor with requires_grad=True, outside no_grad, by operators with gradients."
            raise GradientError("this tensor doesn't require a gradient", hint)
        if gradient is None:
            return term, term_of(np.ones(term.shape, term.dtype))
        return term, matching(self, gradient, "backward")

    def _as_gradient(self) -> Gradient:
        return self._term

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles have the value, and no graph or gradient."""
        is_frozen = self._leaf is not None and not self.requires_grad
        return Tensor, (self.numpy(), self._leaf is not None), (None, {"requires_grad": False}) if is_frozen else None

    def __repr__(self) -> str:
        contents = self._shown()
        if not isinstance(contents, np.ndarray):
            return f"Tensor({contents!r})"
        parts = [np.array2string(contents, separator=", ", prefix="Tensor(")]
        parts += [f"dtype={type_name(self.dtype)}"] * (self.dtype != np.float32)
        parts += ["requires_grad=True"] * self.requires_grad
        return f"Tensor({', '.join(parts)})"

    # Arithmetic

    __add__, __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary(functions.multiply)
    __truediv__, __rtruediv__ = _binary(functions.divide)
    __floordiv__, __rfloordiv__ = _binary(functions.floor_divide)
    __mod__, __rmod__ = _binary(functions.remainder)
    __matmul__, __rmatmul__ = _binary(functions.matmul)
    __pow__, __rpow__ = _binary(functions.power)
    __and__, __rand__ = _binary(functools.partial(functions.bitwise, "And"))
    __or__, __ror__ = _binary(functools.partial(functions.bitwise, "Or"))
    __xor__, __rxor__ = _binary(functools.partial(functions.bitwise, "Xor"))
    __iadd__, __isub__, __imul__, __itruediv__ = map(_augmented, (__add__, __sub__, __mul__, __truediv__))
    __ipow__, __imatmul__ = map(_augmented, (__pow__, __matmul__))
    __lt__, __le__, __gt__, __ge__ = (_binary(name)[0] for name in ("LT", "LE", "GT", "GE"))
    __eq__, __ne__ = _binary("EQ")[0], _binary("NE")[0]  # type: ignore[assignment]
    __hash__ = Holder.__hash__

    def __neg__(self) -> Tensor:
        return wrap(run("Negative", self._term))

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Tensor:
        return wrap(functions.absolute(self._term))

    def __invert__(self) -> Tensor:
        return wrap(functions.invert(self._term))

    def astype(self, dtype: DTypeLike) -> Tensor:
        """In another element type. A type from `netbrew.proto.quantized_type` quantizes, and a float dequantizes."""
        return wrap(functions.cast(self._term, dtype))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.reduce("ReduceSum", self._term, axis, keepdims))

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.reduce("ReduceMean", self._term, axis, keepdims))

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.reduce("ReduceMax", self._term, axis, keepdims))

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.reduce("ReduceMin", self._term, axis, keepdims))

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.position("ArgMax", self._term, axis, keepdims))

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return wrap(functions.position("ArgMin", self._term, axis, keepdims))

    # Shapes

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape. The sizes come one by one or in a tuple, and one may be -1."""
        return wrap(functions.reshape(self._term, _listed(shape)))

    def flatten(self, start: int = 0) -> Tensor:
        """With the axes from `start` on as one."""
        (first,) = functions.axes_of("Flatten", start, max(self.ndim, 1))
        return wrap(functions.flatten(self._term, first, self.ndim))

    def transpose(self, *axes: Any) -> Tensor:
        """With the axes in this order, or reversed."""
        return wrap(functions.transpose(self._term, _listed(axes) or range(self.ndim)[::-1]))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def swapaxes(self, first: int, second: int) -> Tensor:
        order = list(range(self.ndim))
        (a,), (b,) = (functions.axes_of("Transpose", axis, self.ndim) for axis in (first, second))
        order[a], order[b] = b, a
        return self.transpose(order)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Without these axes of size 1, or all such. In a trace, a free axis goes only if it is named."""
        if axis is None:
            axis = [at for at, size in enumerate(self.shape) if typical(size) == self._term.shape[at] == 1]
        dims = functions.axes_of("Squeeze", axis, self.ndim)
        return wrap(functions.move("Squeeze", self._term, dims=dims) if dims else self._term)


class SparseGradient(Tensor):
    """The `grad` of a table that only had rows picked from it. It becomes a full tensor when it is used as one."""

    __slots__ = ("_full", "_rows", "_shape")

    def __init__(self, rows: Slices, shape: tuple[int, ...]) -> None:
        self._grad = self._leaf = None
        self._rows: Slices | None = rows
        self._full: Term | None = None
        self._shape = shape

    @property
    def _term(self) -> Term:
        if self._full is None:
            with switched(grad=True):
                self._full = dense(self._as_gradient(), self._shape)
        return self._full

    @_term.setter
    def _term(self, term: Term) -> None:
        self._full, self._rows = term, None

    @property
    def rows(self) -> tuple[Tensor, Tensor] | None:
        """The rows' indices, which may repeat, and what is added to each. None once `set_data` has replaced them."""
        return self._rows and (wrap(self._rows.indices), wrap(self._rows.values))

    def _as_gradient(self) -> Gradient:
        return self._rows or self._term


def wrap(term: Term) -> Tensor:
    """A tensor for the result of an operator."""
    if term.origin is not None and (type(term.origin) is Leaf or not current.mode.grad):
        term = run("Copy", term)  # there was nothing to do, but the result mustn't pass for its input
    tensor = Tensor.__new__(Tensor)
    tensor._term, tensor._grad, tensor._leaf = term, None, None
    return tensor


def matching(tensor: Tensor, data: Any, place: str) -> Term:
    """The data in the tensor's shape and type. An array is converted, if it holds the same kind of number."""
    term = tensor._term
    if isinstance(data, Holder | Term):
        given = term_of(data)
    else:
        array = np.asarray(data)
        converts = kind_of(array.dtype) in "biuf" and (
            is_float(term.dtype) or np.can_cast(array.dtype, term.dtype, "same_kind")
        )
        given = Term(Storage.copy_of(as_array(array, term.dtype if converts else None), constant=True))
    if (given.shape, given.dtype) != (term.shape, term.dtype):
        have, got = (f"{type_name(each.dtype)} of shape {each.shape}" for each in (term, given))
        raise ShapeError(f"{place}: the tensor is {have}, but got {got}")
    return given


def is_parameter(item: object) -> bool:
    """Whether it is a tensor that collects gradients, or did until it was frozen."""
    return isinstance(item, Tensor) and item._leaf is not None


def gradient_of(tensor: Tensor) -> Gradient | None:
    """Its `grad`, which stays sparse if it is."""
    return None if tensor._grad is None else tensor._grad._as_gradient()


def set_gradient(tensor: Tensor, gradient: Gradient) -> None:
    """Replace its `grad` by one that may be sparse."""
    tensor._grad = gradient_tensor(gradient, tensor._term, recorded=False)


def gradient_tensor(gradient: Gradient, like: Term, recorded: bool) -> Tensor:
    def finished(term: Term) -> Term:
        return term if recorded or term.origin is None else Term(term.value)

    if isinstance(gradient, Slices):
        return SparseGradient(Slices(*map(finished, gradient)), like.shape)
    return wrap(finished(gradient))


def _new_term(data: Any, dtype: DTypeLike | None) -> Term:
    if isinstance(data, Holder):
        return _stopped(data._term if dtype is None else functions.cast(data._term, dtype))
    if isinstance(data, SYMBOLIC):
        return functions.cast(scalar_of(data), dtype or (np.float32 if isinstance(data, SymFloat) else np.int64))
    return Term(Storage.copy_of(as_array(data, dtype), constant=True))


def _stopped(term: Term) -> Term:
    trace = current.mode.trace
    if trace and trace.is_differentiable(term):
        with switched(grad=False, trace=trace):
            return run("StopGradient", term)
    return _renewed(term, None)


def _renewed(term: Term, origin: Leaf | None) -> Term:
    """The same value with another origin, which a trace takes for the same blob."""
    renewed = Term(term.value, origin)
    if trace := current.mode.trace:
        trace.alias(renewed, term)
    return renewed


def _listed(items: tuple[Any, ...]) -> Sequence[Any]:
    return functions.listed(items[0]) if len(items) == 1 else items


def grad(
    output: Tensor,
    inputs: Sequence[Tensor],
    gradient: Any = None,
    keep_graph: bool = False,
    create_graph: bool = False,
) -> list[Tensor | None]:
    """The gradient of `output` for each of the inputs, or None where it has none. No `.grad` is changed."""
    if isinstance(inputs, Tensor):
        raise TypeError("grad takes a list of tensors. Pass one tensor as [x].")
    terms = [tensor._term for tensor in inputs]
    edges = [(term.origin, term.index) for term in terms if term.origin]
    if len(edges) < len(terms):
        raise GradientError("grad: one of the inputs doesn't require a gradient")
    found = propagate([output._seed(gradient)], keep_graph, create_graph, set(edges))
    with switched(grad=create_graph):
        return [
            gradient_tensor(found[edge], term, create_graph) if edge in found else None
            for edge, term in zip(edges, terms, strict=True)
        ]
