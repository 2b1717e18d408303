"""NumPy's arithmetic, reductions and shapes, spelt in operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netbrew.net.eager._autograd.operation import explained, run
from netbrew.net.eager._autograd.sizes import SYMBOLIC, scalar_of, shape_of, size_along, vector_of
from netbrew.net.eager._autograd.terms import Holder, Literal, Term, as_array, number, require_no_gradient
from netbrew.ops import ShapeError
from netbrew.ops._cpu import Storage
from netbrew.ops._schema import SymFloat, SymInt, is_same, is_static
from netbrew.ops.kit import BFLOAT16, INDICES, DType, is_float, kind_of
from netbrew.proto import data_type_of, quantization_of

Axes: TypeAlias = int | Sequence[int] | None

OPERANDS = (Holder, *SYMBOLIC, int, float, np.ndarray, np.generic, list, tuple, str, bytes)
_FLOAT32 = np.dtype(np.float32)
_WIDTHS = {"b": 0, "u": 1, "i": 1, "f": 2}  # which kinds of number hold which


def refuse(place: str, problem: str) -> Exception:
    return explained(ShapeError(problem), place)


def cast(term: Term, dtype: DTypeLike) -> Term:
    """To another element type, which may be a quantized one."""
    if (wanted := np.dtype(dtype)) == term.dtype:
        return term
    if term.value.type.is_quantized:
        return cast(run("Int8Dequantize", term), wanted)
    if (found := quantization_of(wanted)) and found.storage == np.uint8:
        return run("Int8Quantize", cast(term, _FLOAT32), Y_scale=found.scale, Y_zero_point=found.zero_point)
    if {term.dtype.name, wanted.name} == {"float16", "float32"}:
        return run("FloatToHalf" if wanted == np.float16 else "HalfToFloat", term)
    return run("Cast", term, to=data_type_of(wanted))


def move(op_type: str, term: Term, *more: Term, **arguments: Any) -> Term:
    """Run an operator that only moves elements, and has no Int8 form. The way through floats loses nothing."""
    if term.value.type.is_quantized:
        return cast(run(op_type, cast(term, _FLOAT32), *more, **arguments), term.dtype)
    return run(op_type, term, *more, **arguments)


def _promoted(first: DType, second: DType) -> DType:
    """The common type of two. Floats beat integers whatever their sizes, so that float32 stays float32."""
    if first != second and {first, second} <= {BFLOAT16, np.dtype(np.float16)}:
        return _FLOAT32
    widths = _WIDTHS[kind_of(first)], _WIDTHS[kind_of(second)]
    return np.promote_types(first, second) if widths[0] == widths[1] else first if widths[0] > widths[1] else second


def _beside(item: Any, dtype: DType) -> Term:
    """A term for what isn't a tensor, in the other operand's type if it is the same kind of number or a narrower."""
    if isinstance(item, SymInt):
        return cast(scalar_of(item), dtype if kind_of(dtype) in "if" else np.int64)
    if isinstance(item, SymFloat):
        return cast(scalar_of(item), dtype if is_float(dtype) else _FLOAT32)
    as_float = is_float(dtype) and type(item) in (int, float)
    if as_float or (type(item) is int and dtype in INDICES and abs(item) < 2**31):
        return number(item, dtype)
    require_no_gradient(item)
    array = np.asarray(item)
    if kind_of(array.dtype) in _WIDTHS and kind_of(dtype) in _WIDTHS:
        if _WIDTHS[kind_of(array.dtype)] > _WIDTHS[kind_of(dtype)]:
            array = array.astype(np.float32 if is_float(array.dtype) else np.int64)
        else:
            with np.errstate(over="ignore"):
                narrow = array.astype(dtype)
            array = narrow if is_float(dtype) or np.array_equal(narrow, array) else array.astype(np.int64)
    return (Term if array.ndim else Literal)(Storage.copy_of(as_array(array)))


def operands(a: Any, b: Any) -> tuple[Term, Term]:
    """Two operands, of which one at least is a tensor, in one element type if both are numbers."""
    x = a._term if isinstance(a, Holder) else _beside(a, b._term.dtype)
    y = b._term if isinstance(b, Holder) else _beside(b, x.dtype)
    first, second = x.value.type.dtype, y.value.type.dtype
    if first == second or kind_of(first) not in _WIDTHS or kind_of(second) not in _WIDTHS:
        return x, y
    return cast(x, common := _promoted(first, second)), cast(y, common)


def _as_float(term: Term) -> Term:
    return cast(term, _FLOAT32) if term.dtype.kind in "biu" else term


def _fits_an_argument(item: Any, term: Term) -> bool:
    """Whether the number can be an argument. Those hold float32, too little for most beside a float64 tensor."""
    if type(item) not in (int, float) or not abs(item) < 1e38:
        return False
    return term.dtype == _FLOAT32 or (term.dtype == np.float64 and float(np.float32(item)) == item)


def multiply(a: Any, b: Any) -> Term:
    tensor, factor = (a, b) if isinstance(a, Holder) else (b, a)
    if _fits_an_argument(factor, tensor._term):
        return run("Scale", tensor._term, scale=float(factor))
    return run("Mul", *operands(a, b))


def divide(a: Any, b: Any) -> Term:
    return run("Div", *map(_as_float, operands(a, b)))


def floor_divide(a: Any, b: Any) -> Term:
    x, y = operands(a, b)
    if is_float(x.dtype):
        raise refuse("Div", "// and % take integers. For floats there is ops.Floor(x / y)")
    return floor_quotient(x, y)


def floor_quotient(x: Term, y: Term) -> Term:
    """`x // y` for integers. Div rounds towards zero."""
    quotient = run("Div", x, y)
    rest = run("Sub", x, run("Mul", quotient, y))
    is_above = run("LT", run("Mul", run("Sign", rest), run("Sign", y)), number(0, x.dtype))
    return run("Sub", quotient, run("Cast", is_above, to=data_type_of(x.dtype)))


def remainder(a: Any, b: Any) -> Term:
    x, y = operands(a, b)
    return run("Sub", x, run("Mul", floor_divide(a, b), y))


def absolute(term: Term) -> Term:
    return run("Mul", term, run("Sign", term)) if term.dtype in INDICES else run("Abs", term)


def invert(term: Term) -> Term:
    return run("Sub", number(-1, term.dtype), term) if term.dtype in INDICES else run("Not", term)


def power(a: Any, b: Any) -> Term:
    if isinstance(a, Holder) and a._term.dtype.kind == "i" and type(b) is int and b >= 0:
        result = base = a._term
        for bit in f"{b:b}"[1:]:
            result = run("Mul", result, result)
            result = run("Mul", result, base) if bit == "1" else result
        return result if b else run("ConstantFill", base, value=1, dtype=data_type_of(base.dtype))
    if isinstance(a, Holder) and _fits_an_argument(b, a._term):
        return run("Pow", a._term, exponent=float(b))
    x, y = operands(a, b)
    return run("Pow", x, y) if x.dtype in INDICES and type(b) is not int else run("Pow", _as_float(x), _as_float(y))


def bitwise(name: str, a: Any, b: Any) -> Term:
    x, y = operands(a, b)
    return run(name if x.dtype == np.bool_ else f"Bitwise{name}", x, y)


def matmul(a: Any, b: Any) -> Term:
    x, y = operands(a, b)
    if not x.ndim or not y.ndim:
        raise refuse("MatMul", f"{x.shape} and {y.shape} must each have an axis at least")
    if x.ndim == 1:
        return _without(_matmul(run("ExpandDims", x, dims=[0]), y), -2 if y.ndim > 1 else -1)
    return _matmul(x, y)


def _matmul(x: Term, y: Term) -> Term:
    if y.ndim == 1:
        return _without(_matmul(x, run("ExpandDims", y, dims=[1])), -1)
    if x.ndim == y.ndim == 2:
        return run("MatMul", x, y)
    rank = max(x.ndim, y.ndim)  # the gradient needs equal ranks
    x, y = (run("ExpandDims", t, dims=list(range(rank - t.ndim))) if t.ndim < rank else t for t in (x, y))
    return run("BatchMatMul", x, y, broadcast=1)


def _without(term: Term, axis: int) -> Term:
    return run("Squeeze", term, dims=[axis % term.ndim])


def listed(items: Any) -> list[Any]:
    """One size or axis, or several, as a sequence."""
    return list(items) if isinstance(items, Sequence) or getattr(items, "shape", ()) != () else [items]


def axes_of(place: str, axes: Axes, rank: int) -> list[int]:
    """The axes counted from the front, and all of them for None."""
    if axes is None:
        return list(range(rank))
    given = [operator.index(axis) for axis in listed(axes)]
    if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise refuse(place, f"a tensor of rank {rank} has no distinct axes {given}")
    return [axis % rank for axis in given]


def reduce(op_type: str, term: Term, axes: Axes, keepdims: bool) -> Term:
    if op_type == "ReduceMean":
        term = _as_float(term)
    elif op_type == "ReduceSum" and term.dtype.kind in "biu":
        term = cast(term, np.int64)
    chosen = axes_of(op_type, axes, term.ndim)
    return run(op_type, term, axes=chosen, keepdims=keepdims) if chosen else term


def position(op_type: str, term: Term, axis: int | None, keepdims: bool) -> Term:
    if axis is not None:
        return run(op_type, term, axis=axis, keepdims=keepdims)
    found = run(op_type, run("FlattenToVec", term), axis=0, keepdims=False)
    return reshape(found, [1] * term.ndim) if keepdims else found


def reshape(term: Term, shape: Sequence[Any]) -> Term:
    """Run Reshape. A symbolic size is left to the operator's own 0 or -1 where it can be."""
    example = [size.hint if type(size) is SymInt else operator.index(size) for size in shape]
    if 0 in example and 0 not in term.shape:  # the operator would keep the size that is there
        raise refuse("Reshape", f"{term.shape} has {math.prod(term.shape)} elements, which don't fill {tuple(shape)}")
    if not shape:
        if any(size != 1 for size in term.shape):
            raise refuse("Reshape", f"{term.shape} must have one element to become a scalar")
        return move("Squeeze", term, dims=list(range(term.ndim))) if term.ndim else term
    if is_static(*shape):
        return run("Reshape", term, shape=example)
    is_kept = [
        type(size) is SymInt and axis < term.ndim and is_same(size, size_along(term, axis))
        for axis, size in enumerate(shape)
    ]
    sizes = [0 if kept else size for kept, size in zip(is_kept, shape, strict=True)]
    free = [axis for axis, size in enumerate(sizes) if type(size) is SymInt or size == -1]
    if len(free) > 1 or 0 in term.shape:
        return run("Reshape", term, vector_of(shape))
    if free and type(sizes[free[0]]) is SymInt:
        if math.prod(example) != math.prod(term.shape):
            return run("Reshape", term, vector_of(shape))  # which says what is wrong
        sizes[free[0]] = -1
    return run("Flatten", term) if sizes == [0, -1] else run("Reshape", term, shape=sizes)


def flatten(term: Term, start: int, stop: int) -> Term:
    """Join the axes from `start` up to, and without, `stop`."""
    if (start, stop) == (0, term.ndim):
        return move("FlattenToVec", term)
    if (start, stop) == (1, term.ndim):
        return run("Flatten", term)
    shape = shape_of(term)
    return reshape(term, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


def transpose(term: Term, axes: Sequence[int]) -> Term:
    order = axes_of("Transpose", axes, term.ndim)
    return term if order == list(range(term.ndim)) else run("Transpose", term, axes=order)


def filled(shape: Sequence[Any], value: float, dtype: DTypeLike) -> Term:
    if quantization_of(dtype):
        return cast(filled(shape, value, _FLOAT32), dtype)
    kind = data_type_of(np.dtype(dtype))
    value = float(value) if is_float(np.dtype(dtype)) else value
    if not is_static(*shape):
        return run("ConstantFill", vector_of(shape), input_as_shape=1, value=value, dtype=kind)
    return run("ConstantFill", shape=list(map(operator.index, shape)), value=value, dtype=kind)


def count(*limits: Any) -> Term:
    """The integers of `range(*limits)`."""
    return run("Range", *map(scalar_of, limits))
