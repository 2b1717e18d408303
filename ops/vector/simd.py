"""A vector type for kernels, with arithmetic, comparisons and bit operators.

Explicit vectors don't depend on LLVM's loop vectoriser, which gives up on in-place loops and on short rows. Every
vector has LANES lanes, whatever its element type. A scalar operand takes the vector's type, so `1 - x` stays float32.

    for i in range(start, stop, LANES):
        x = load(X, i, stop - i)
        store(Y, i, where(x > 0, x, 0.1 * x), stop - i)
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from netbrew.ops._cpu.emit import I32, LANES, call, freeze, llvm_type, load_lanes, prefetch_line, spread, store_lanes
from netbrew.ops._cpu.jit import implicit, inline, intrinsic
from netbrew.ops._cpu.target import TARGET

__all__ = [
    "LANES",
    "REGISTERS",
    "Vec",
    "VectorType",
    "bitcast",
    "ceil",
    "convert",
    "floor",
    "fma",
    "from_bfloat16",
    "from_half",
    "iota",
    "largest",
    "load",
    "maximum",
    "minimum",
    "prefetch",
    "quotient",
    "rint",
    "smallest",
    "splat",
    "sqrt",
    "store",
    "stream",
    "to_bfloat16",
    "to_half",
    "total",
    "where",
    "zeros",
]

REGISTERS = TARGET.registers
_PAGE_BYTES = 4096
Vec: TypeAlias = Any  # for annotations


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Vec`, as functions under `generic` and `intrinsic` see it."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype} x {LANES})")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(llvm_type(kind.dtype), LANES))


MASK = VectorType(types.boolean)


# Memory. `at` counts elements from the array's start, whatever its rank. A `count` over LANES means all lanes.


@intrinsic
def load(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """`count` elements of the array, and zeros in the other lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = load_lanes(builder, _element(context, builder, array, *args), args[2])
        return builder.icmp_unsigned("!=", stored, stored.type(None)) if array.dtype == types.boolean else stored

    return VectorType(array.dtype)(array, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any, count: Any) -> Any:
    """Write the first `count` lanes, converted to the array's type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _as_vector(context, builder, args[2], signature.args[2], array.dtype)
        if array.dtype == types.boolean:
            lanes = builder.zext(lanes, ir.VectorType(ir.IntType(8), LANES))
        store_lanes(builder, _element(context, builder, array, args[0], args[1], args[3]), lanes, args[3])
        return context.get_dummy_value()

    return types.void(array, types.int64, types.unliteral(value), types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring an element into the cache. Any position is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prefetch_line(builder, builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]]))
        return context.get_dummy_value()

    return types.void(array, types.int64), emit


@inline
def stream(array: Any, at: int) -> None:
    """A pass through the array has come to this element: fetch what lies ahead. The CPU stops at each page's end."""
    prefetch(array, at + _PAGE_BYTES // array.itemsize)


def _element(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        lanes = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
        with builder.if_then(builder.icmp_signed(">", lanes, count.type(0))):
            for index in at, builder.add(at, builder.sub(lanes, count.type(1))):
                cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [at])


# Making and converting vectors. `like` is an array, a vector or a NumPy scalar type such as np.int32.


@intrinsic
def splat(typing: Any, value: Any, like: Any) -> Any:
    """A scalar in every lane, or a vector lane by lane, in the element type of `like`. Floats truncate to ints."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], signature.args[0], like.dtype)

    return VectorType(like.dtype)(types.unliteral(value), like), emit


convert = splat


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    result = VectorType(like.dtype)
    return result(like), lambda context, builder, signature, args: context.get_value_type(result)(None)


@intrinsic
def iota(typing: Any) -> Any:
    """The lanes' numbers, as int32."""
    return VectorType(types.int32)(), lambda *_: ir.VectorType(I32, LANES)(list(range(LANES)))


@intrinsic
def bitcast(typing: Any, value: Any, like: Any) -> Any:
    """The same bits as another type of the same size."""
    result = VectorType(like.dtype)
    return result(value, like), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def _extend_half(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], ir.VectorType(ir.HalfType(), LANES))
        return builder.fpext(halves, ir.VectorType(ir.FloatType(), LANES))

    return VectorType(types.float32)(VectorType(types.uint16)), emit


@intrinsic
def _round_to_half(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = builder.fptrunc(args[0], ir.VectorType(ir.HalfType(), LANES))
        return builder.bitcast(halves, ir.VectorType(ir.IntType(16), LANES))

    return VectorType(types.uint16)(VectorType(types.float32)), emit


@inline
def _extend_half_by_bits(bits: Vec) -> Vec:
    wide = convert(bits, np.int32)
    shifted = (wide & 0x7FFF) << 13
    finite = bitcast(bitcast(shifted, np.float32) * 2.0**112, np.int32)  # the product mends the exponent's bias
    return bitcast(where(shifted >= 0x7C00 << 13, shifted | 0x7F800000, finite) | (wide & 0x8000) << 16, np.float32)


@inline
def _round_to_half_by_bits(value: Vec) -> Vec:
    size = abs(value)
    bits = bitcast(size, np.int32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13  # ties go to even
    tiny = bitcast(size + 0.5, np.int32) - 0x3F000000  # the sum rounds to multiples of 2^-24
    half = where(size != size, 0x7E00, where(size >= 65536, 0x7C00, where(size < 2.0**-14, tiny, normal)))
    return convert(half | bitcast(value, np.int32) >> 16 & 0x8000, np.uint16)


# Between float32 and the uint16 lanes that float16 travels in. Without instructions for that, LLVM would call a
# library that isn't loaded.
from_half = _extend_half if TARGET.has_half else _extend_half_by_bits
to_half = _round_to_half if TARGET.has_half else _round_to_half_by_bits


@inline
def from_bfloat16(bits: Vec) -> Vec:
    """float32 from the int16 lanes that bfloat16 travels in."""
    return bitcast(convert(bits, np.int32) << 16, np.float32)


@inline
def to_bfloat16(value: Vec) -> Vec:
    """float32 as the int16 lanes of the nearest bfloat16. Ties go to even, and a NaN stays one."""
    bits = bitcast(value, np.int32)
    return convert(where(value != value, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.int16)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if not isinstance(kind, VectorType):
        return spread(builder, context.cast(builder, value, kind, dtype))
    source, target = kind.dtype, ir.VectorType(llvm_type(dtype), LANES)
    signed = getattr(source, "signed", False)
    if source == dtype:
        return value
    if dtype == types.boolean:
        return _compare(builder, "!=", source, value, value.type(None))
    if isinstance(source, types.Float):
        if isinstance(dtype, types.Float):
            return (builder.fpext if dtype.bitwidth > source.bitwidth else builder.fptrunc)(value, target)
        # Frozen, a float out of the int's range converts to some number, and not to LLVM's poison.
        return freeze(builder, (builder.fptosi if dtype.signed else builder.fptoui)(value, target))
    if isinstance(dtype, types.Float):
        return (builder.sitofp if signed else builder.uitofp)(value, target)
    if dtype.bitwidth == value.type.element.width:
        return value
    if dtype.bitwidth < value.type.element.width:
        return builder.trunc(value, target)
    return (builder.sext if signed else builder.zext)(value, target)


# Lane by lane. Operands may be scalars, as long as one is a vector.


def _common(operands: tuple[Any, ...]) -> Any:
    """The element type of the vectors among the operands, or None if there is none or they differ."""
    found = {operand.dtype for operand in operands if isinstance(operand, VectorType)}
    fits = all(isinstance(operand, VectorType | types.Number | types.Boolean) for operand in operands)
    return found.pop() if fits and len(found) == 1 else None


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, list[Any]]:
    dtype = _common(kinds)
    return dtype, [_as_vector(context, builder, value, kind, dtype) for value, kind in zip(values, kinds, strict=True)]


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The definition of an intrinsic whose `emit(builder, dtype, *vectors)` keeps the element type."""
    if (dtype := _common(operands)) is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, dtype, *_operands(context, builder, signature.args, args)[1])

    return VectorType(dtype)(*map(types.unliteral, operands)), lower


def _compare(builder: Any, test: str, dtype: Any, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if test == "!=" else builder.fcmp_ordered)(test, a, b)
    return (builder.icmp_signed if getattr(dtype, "signed", False) else builder.icmp_unsigned)(test, a, b)


def _float_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *args: Any) -> Any:
        return call(builder, f"llvm.{name}.v{LANES}f{dtype.bitwidth}", args[0].type, *args)

    return emit


def _unary(name: str) -> Callable[..., Any]:
    return intrinsic(lambda typing, x: _lanewise(_float_function(name), x))


def _chooser(test: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: builder.select(_compare(builder, test, dtype, b, a), b, a)


sqrt, floor, ceil, rint = map(_unary, ("sqrt", "floor", "ceil", "rint"))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(_float_function("fmuladd"), a, b, c)


@intrinsic
def quotient(typing: Any, a: Any, b: Any) -> Any:
    """a / b. Signed integers round towards zero, and never trap: a / 0 is 0, and the least one over -1 wraps around."""

    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fdiv(a, b)
        one = spread(builder, b.type.element(1))
        trivial = builder.icmp_unsigned("<=", builder.add(b, one), one)  # -1 or 0
        return builder.select(trivial, builder.mul(a, b), builder.sdiv(a, builder.select(trivial, one, b)))

    return _lanewise(emit, a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """One instruction. A NaN in `a` is kept, and one in `b` is passed over."""
    return _lanewise(_chooser(">"), a, b)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """One instruction. A NaN in `a` is kept, and one in `b` is passed over."""
    return _lanewise(_chooser("<"), a, b)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` where the mask is set and `b` elsewhere. One of the two must be a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:])[1])

    dtype = _common((a, b))
    return (VectorType(dtype)(MASK, types.unliteral(a), types.unliteral(b)), emit) if dtype else None


# Across the lanes, always in the same order.


def _across(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, width = args[0], LANES
        while width := width // 2:
            upper = builder.shuffle_vector(lanes, lanes, ir.VectorType(I32, LANES)([i ^ width for i in range(LANES)]))
            lanes = combine(builder, signature.return_type, lanes, upper)
        return builder.extract_element(lanes, I32(0))

    return intrinsic(lambda typing, value: (value.dtype(value), emit))


def _arithmetic(for_floats: str, for_ints: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *args: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, for_floats)(*args, flags=("contract",))
        return getattr(builder, for_ints)(*args)

    return emit


total = _across(_arithmetic("fadd", "add"))
largest = _across(_chooser(">"))
smallest = _across(_chooser("<"))


# Python's operators.


def _absolute(builder: Any, dtype: Any, x: Any) -> Any:
    if isinstance(dtype, types.Float):
        return _float_function("fabs")(builder, dtype, x)
    zero = x.type(None)
    return builder.select(_compare(builder, "<", dtype, x, zero), builder.sub(zero, x), x)


def _negative(builder: Any, dtype: Any, x: Any) -> Any:
    return builder.fneg(x) if isinstance(dtype, types.Float) else builder.sub(x.type(None), x)


def _overload(function: Any, arity: int, emit: Callable[..., Any], kinds: Any = types.Type, result: Any = None) -> None:
    """Give vectors of `kinds` a Python operator. Typing and lowering it directly compiles faster than `overload`."""

    @implicit
    def typer(*operands: Any) -> Any:
        dtype = _common(operands)
        return result or VectorType(dtype) if isinstance(dtype, kinds) else None

    @implicit
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype, vectors = _operands(context, builder, signature.args, args)
        return emit(builder, dtype, *vectors)

    extending.type_callable(function)(lambda _: (lambda x: typer(x)) if arity == 1 else (lambda a, b: typer(a, b)))
    scalars = () if arity == 1 else (types.Number, types.Boolean)
    mixed = [pair for scalar in scalars for pair in ((VectorType, scalar), (scalar, VectorType))]
    for signature in [(VectorType,) * arity, *mixed]:
        extending.lower_builtin(function, *signature)(lower)


_BITS = (types.Integer, types.Boolean)
for _name, _emit, _kinds in (
    ("add", _arithmetic("fadd", "add"), types.Number),
    ("sub", _arithmetic("fsub", "sub"), types.Number),
    ("mul", _arithmetic("fmul", "mul"), types.Number),
    ("truediv", _arithmetic("fdiv", ""), types.Float),
    ("and", _arithmetic("", "and_"), _BITS),
    ("or", _arithmetic("", "or_"), _BITS),
    ("xor", _arithmetic("", "xor"), _BITS),
    ("lshift", _arithmetic("", "shl"), types.Integer),
    ("rshift", lambda builder, dtype, a, b: (builder.ashr if dtype.signed else builder.lshr)(a, b), types.Integer),
):
    for _form in f"__{_name}__", f"__i{_name}__":
        _overload(getattr(operator, _form), 2, _emit, _kinds)
for _name, _test in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _overload(getattr(operator, _name), 2, lambda builder, *args, t=_test: _compare(builder, t, *args), result=MASK)
_overload(operator.neg, 1, _negative, types.Number)
_overload(operator.invert, 1, lambda builder, dtype, x: builder.not_(x), _BITS)
_overload(abs, 1, _absolute, types.Number)
