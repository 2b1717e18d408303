"""The builder of ONNX nodes. It knows each value's type and rank, and its sizes as far as ONNX infers them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.values import Dims, Graph, Integer, Node, Value
from netbrew.net.onnx._sizes import MAX_ITEMS, Dim, are_same, dim_params
from netbrew.net.onnx._types import Inferred, element_code, read_type
from netbrew.ops import ShapeError
from netbrew.ops._schema import SymInt, is_same
from netbrew.ops.kit import Array, DType

OPSET, IR_VERSION = 21, 10
END = 2**63 - 1  # for slicing to the end of an axis

# These give the same whichever way their inputs are transposed.
_POINTWISE = frozenset(
    """Abs Add Cast Clip DequantizeLinear Div Elu Exp Gelu HardSigmoid LeakyRelu Max Min Mish Mul Pow QuantizeLinear
    Relu Selu Sigmoid Softplus Sqrt Sub Sum Tanh""".split()  # noqa: SIM905
)


class Builder:
    """Builds an ONNX graph: `g.Relu(x)` emits a node and gives its output. Keywords are attributes.

    But `dims` and `dtype` describe the output, where ONNX can't infer its shape or doesn't know it to be quantized.
    An input may be None if it is optional, an array, a list of Integers, or a number, which takes its neighbours' type.
    """

    def __init__(self) -> None:
        self.graph = Graph()
        self.trains = False  # whether the model has a backward pass, and so may have layers in training mode

    def __getattr__(self, type: str) -> Callable[..., Value]:
        if not type[0].isupper():
            raise AttributeError(type)
        return lambda *inputs, **attributes: self.emit(type, inputs, **attributes)[0]

    def emit(
        self,
        type: str,
        inputs: Sequence[Any],
        count: int = 1,
        dims: Sequence[Dim | None] | None = None,
        dtype: DType | None = None,
        **attributes: Any,
    ) -> list[Value]:
        values = [self._coerce(each, inputs) for each in inputs]
        while values[-1] is None:  # ONNX Runtime crashes on some empty names at the end
            values.pop()
        if type in _POINTWISE and (permutation := _shared_permutation(values)):
            # Transposes move down the graph until they cancel, which leaves the layers of an NHWC net in NCHW.
            sources = [each.transposes[0] if each and each.transposes else each for each in values]
            return [self.transpose(self.emit(type, sources, dtype=dtype, **attributes)[0], permutation)]
        outputs = [Value(self, *found) for found in _infer(type, values, count, attributes)]
        outputs[0].shape = outputs[0].shape if dims is None else tuple(dims)
        outputs[0].dtype = outputs[0].dtype if dtype is None else dtype
        self.graph.nodes.append(Node(type, values, outputs, attributes))
        return outputs

    def constant(self, contents: Any, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(contents, dtype)
        return Value(self, array.dtype, array.shape, array)

    def known(self, value: Value, role: str) -> Array:
        """The contents of an input that ONNX takes as an attribute, or that decides a rank."""
        if value.array is None:
            raise Refusal(f'its input {role} must be a constant, but "{value.blob}" is not')
        return value.array

    def vector(self, sizes: Sequence[Integer]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, np.int64)
        return self.Concat(*([size] if isinstance(size, int) else self.Unsqueeze(size, [0]) for size in sizes), axis=0)

    def integer(self, value: Value) -> Integer:
        """The one element of an integer tensor."""
        return self.cast(self.reshape(value, []), np.int64) if value.array is None else int(value.array.item())

    def cast(self, value: Integer, dtype: DTypeLike) -> Value:
        if isinstance(value, int):
            return self.constant(value, dtype)
        if value.dtype == dtype:
            return value
        return self.Cast(value, to=element_code(np.dtype(dtype)))

    def fill(self, sizes: Sequence[Integer], number: Any, dtype: DTypeLike) -> Value:
        return self.expand(self.constant(number, dtype), sizes)

    def expand(self, value: Value, sizes: Sequence[Integer]) -> Value:
        return self.Expand(value, list(sizes), dims=_dims(sizes), dtype=value.dtype)

    def count_to(self, size: Integer) -> Value:
        return self.Range(np.int64(0), self.cast(size, np.int64), np.int64(1), dims=_dims([size]))

    def reshape(self, value: Value, sizes: Sequence[Integer]) -> Value:
        """The value in this shape. A size of 0 means 0, and one may be -1 if no other is 0."""
        dims, numbers = _dims(sizes), [size for size in sizes if isinstance(size, int)]
        if value.array is not None and len(numbers) == len(sizes):
            return self._derived(value, value.array.reshape(numbers))
        if len(numbers) == len(sizes) - 1 and min(numbers, default=1) > 0:  # the usual case: only the batch is free
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
            pairs = zip(sizes, value.dims, strict=True)
            if len(dims) == value.ndim and all(size < 0 or is_same(size, have) for size, have in pairs):
                return value
        elif are_same(dims, value.shape):
            return value
        literal = {} if all(isinstance(size, int) and size for size in sizes) else {"allowzero": 1}
        return self.Reshape(value, list(sizes), dims=dims, dtype=value.dtype, **literal)

    def fold(self, value: Value, axis: int) -> Value:
        """The value as a matrix, whose rows the axes before `axis` count."""
        axis = axis if axis == value.ndim else value.axis(axis)
        if (axis, value.ndim) == (1, 2):
            return value
        return self.reshape(value, [math.prod(value.sizes[:axis]), math.prod(value.sizes[axis:])])

    def flat(self, value: Value) -> Value:
        return value if value.ndim == 1 else self.reshape(value, [math.prod(value.sizes)])

    def unsqueeze(self, value: Value, axes: Sequence[int]) -> Value:
        if value.array is not None:
            return self._derived(value, np.expand_dims(value.array, tuple(axes)))
        return self.Unsqueeze(value, list(axes), dtype=value.dtype) if axes else value

    def widen(self, value: Value, rank: int) -> Value:
        """The value with axes of size 1 at the end, so that it broadcasts against the first axes of another."""
        return self.unsqueeze(value, range(value.ndim, rank))

    def transpose(self, value: Value, permutation: Sequence[int]) -> Value:
        if sorted(permutation) != list(range(value.ndim)):
            raise ShapeError(
                f'the axes {list(permutation)} don\'t list each of the {value.ndim} of "{value.blob}" once'
            )
        if value.transposes:
            source, earlier = value.transposes
            return self.transpose(source, [earlier[axis] for axis in permutation])
        if list(permutation) == list(range(value.ndim)):
            return value
        if value.array is not None:
            return self._derived(value, value.array.transpose(permutation))
        result = self.Transpose(value, perm=list(permutation), dtype=value.dtype)
        result.transposes = value, tuple(permutation)
        return result

    def move_axis(self, value: Value, source: int, target: int) -> Value:
        others = [axis for axis in range(value.ndim) if axis != value.axis(source)]
        return self.transpose(value, [*others[: value.axis(target)], value.axis(source), *others[value.axis(target) :]])

    def to_nchw(self, value: Value, order: str) -> Value:
        return self.move_axis(value, -1, 1) if order == "NHWC" else value

    def from_nchw(self, value: Value, order: str) -> Value:
        return self.move_axis(value, 1, -1) if order == "NHWC" else value

    def slice(self, value: Value, axis: int, start: Integer, stop: Integer = END, step: int = 1) -> Value:
        """A slice along one axis, with Python's meaning of the bounds."""
        dims, axis = list(value.dims), value.axis(axis)
        if isinstance(start, int) and isinstance(stop, int) and isinstance(length := dims[axis], int):
            dims[axis] = len(range(length)[start:stop:step])
        else:
            dims[axis] = None
        return self.Slice(value, [start], [stop], [axis], [step], dims=dims, dtype=value.dtype)

    def frame(self, value: Value, first: int, starts: Sequence[Integer], sizes: Sequence[Integer]) -> Value:
        """A box along the axes from `first` on. It may reach out of the value on any side, and has zeros there."""
        axes = range(first, first + len(sizes))
        lows = [self.largest(-start, 0) for start in starts]
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        highs = [self.largest(end - value.size(axis), 0) for axis, end in zip(axes, ends, strict=True)]
        dims = (*value.dims[:first], *_dims(sizes), *value.dims[axes.stop :])
        if any(pad != 0 for pad in (*lows, *highs)):
            # ONNX Runtime mistakes a Pad that names its axes when it moves a Transpose past it.
            leading, trailing = [0] * first, [0] * (value.ndim - axes.stop)
            value = self.Pad(value, [*leading, *lows, *trailing, *leading, *highs, *trailing])
            value.shape = value.shape or (None,) * len(dims)
        if all(isinstance(start, int) and start <= 0 for start in starts) and are_same(value.shape, dims):
            return value
        starts, ends = ([at + low for at, low in zip(each, lows, strict=True)] for each in (starts, ends))
        return self.Slice(value, starts, ends, list(axes), dims=dims)

    def largest(self, first: Integer, second: Integer) -> Any:
        return max(first, second) if isinstance(first, int) and isinstance(second, int) else self.Max(first, second)

    def sum(self, value: Value, axes: Iterable[int], keepdims: bool = True) -> Value:
        """The sum over exactly these axes, which may be none."""
        chosen = sorted({value.axis(axis) for axis in axes})
        return self.ReduceSum(value, chosen, keepdims=int(keepdims)) if chosen else value

    def unbroadcast(self, full: Value, like: Value) -> Value:
        """Sum over the axes along which `like` is repeated to make `full`."""
        extra = full.ndim - like.ndim
        pairs = zip((*[1] * extra, *like.dims), full.dims, strict=True)
        differing = {axis: dim for axis, (dim, wide) in enumerate(pairs) if not are_same([dim], [wide])}
        if all(isinstance(dim, int) for dim in differing.values()):
            sums = self.sum(full, [axis for axis, dim in differing.items() if dim == 1])
        else:  # a free axis may turn out to be 1
            axes = self.positions(self.Equal(self.vector([*[1] * extra, *like.sizes]), 1))
            sums = self.ReduceSum(full, axes, noop_with_empty_axes=1, dims=[None] * full.ndim)
        return self.like(sums, like)

    def like(self, value: Value, other: Value) -> Value:
        """The value in the shape of another that has as many elements."""
        return value if are_same(value.shape, other.shape) else self.reshape(value, other.sizes)

    def assume(self, value: Value, other: Value) -> Value:
        """The value, which has the other's shape, with the sizes that ONNX left open taken from that."""
        pairs = zip(value.shape or other.dims, other.dims, strict=True)
        value.shape = tuple(known if dim is None else dim for dim, known in pairs)
        return value

    def scalar(self, value: Value, dtype: DTypeLike) -> Value:
        """The one element of a tensor, in this type."""
        return self.cast(self.reshape(value, []), dtype)

    def pick(self, value: Value, axis: int, index: int) -> Value:
        """One slice, without that axis."""
        return self.Gather(value, np.int64(index), axis=axis)

    def positions(self, mask: Value) -> Value:
        """Where a vector of bools is true."""
        return self.pick(self.NonZero(mask), 0, 0)

    @contextlib.contextmanager
    def inner(self) -> Iterator[Graph]:
        """A new graph, for a branch or a loop's body, that gets the nodes emitted in the block."""
        outer, self.graph = self.graph, Graph()
        try:
            yield self.graph
        finally:
            self.graph = outer

    def choose(self, condition: Value, then: Graph, otherwise: Graph) -> list[Value]:
        outputs = list(map(self._either, then.outputs, otherwise.outputs))
        self.graph.nodes.append(Node("If", [condition], outputs, {"then_branch": then, "else_branch": otherwise}))
        return outputs

    def loop(self, iterations: Integer, state: Sequence[Value], body: Callable[..., Sequence[Value]]) -> list[Value]:
        """Emit a Loop. `body(iteration, *state)` gives the next state, of the same types and ranks, if it runs."""

        def varying() -> list[Value]:
            return [Value(self, each.dtype, (None,) * each.ndim) for each in state]

        with self.inner() as graph:
            iteration, going_on = Value(self, np.dtype(np.int64), ()), Value(self, np.dtype(bool), ())
            graph.inputs = [iteration, going_on, *varying()]
            graph.outputs = [going_on, *body(iteration, *graph.inputs[2:])]
        outputs = varying()
        self.graph.nodes.append(Node("Loop", [self.cast(iterations, np.int64), None, *state], outputs, {"body": graph}))
        return outputs

    def _either(self, first: Value, second: Value) -> Value:
        if first.dtype != second.dtype:
            raise Refusal(f'"{first.blob}" is {first.dtype} after one branch, and {second.dtype} after the other')
        if first.shape is None or second.shape is None or first.ndim != second.ndim:
            ranks = (each.likely_rank if each.shape is None else each.ndim for each in (first, second))
            return Value(self, first.dtype, None, likely_rank=max(ranks))
        dims = tuple(a if is_same(a, b) else None for a, b in zip(first.dims, second.dims, strict=True))
        return Value(self, first.dtype, dims)

    def _coerce(self, given: Any, neighbours: Sequence[Any]) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, list):
            return self.vector(given)
        if isinstance(given, np.ndarray | np.generic):
            return self.constant(given)
        dtype = next(each.dtype for each in neighbours if isinstance(each, Value) and each.dtype != bool)
        with np.errstate(over="ignore"):
            return self.constant(given, dtype)

    def _derived(self, source: Value, array: Array) -> Value:
        return Value(self, source.dtype, array.shape, array, source.blob)


def _infer(type: str, inputs: Sequence[Value | None], count: int, attributes: dict[str, Any]) -> list[Inferred]:
    """The outputs' types, by ONNX's own rules, which also check the node."""
    symbols: dict[str, SymInt] = {}
    given = {f"in{index}": value for index, value in enumerate(inputs) if value}
    names = [f"in{index}" if value else "" for index, value in enumerate(inputs)]
    type = type.removesuffix("OrEqual")  # older onnx packages infer nothing for these
    node = helper.make_node(type, names, [f"out{index}" for index in range(count)], **attributes)
    types = {name: value.type_proto(dim_params(value.shape, symbols)) for name, value in given.items()}
    contents = {
        name: numpy_helper.from_array(value.array.view(value.storage))
        for name, value in given.items()
        if value.array is not None and value.array.size <= MAX_ITEMS
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(type, OPSET), node, types, contents)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ShapeError(f"ONNX's {type} can't take these inputs: {str(error).partition(chr(10))[0]}") from None
    return list(filter(None, (read_type(found[name], symbols) for name in node.output)))


def _dims(sizes: Sequence[Integer]) -> Dims:
    return tuple(size.measures if isinstance(size, Value) else None if size < 0 else size for size in sizes)


def _shared_permutation(values: Sequence[Value | None]) -> tuple[int, ...] | None:
    found = {value.transposes and value.transposes[1] for value in values if value and value.shape != ()}
    return found.pop() if len(found) == 1 else None
