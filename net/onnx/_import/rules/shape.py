"""Operators that report a shape, give another one, or join and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.arithmetic import exact_quotient, is_size, product, quotient
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import Dims, Value, constant
from netbrew.net.onnx._sizes import Dim, are_same
from netbrew.ops._schema import SymInt, clamp, is_same, is_static, is_zero


@rule()
def Identity(op: Builder, x: Value) -> Any:
    return x


@rule()
def Shape(op: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Any:
    return op.sizes.tensor(x.shape[start:end])


@rule()
def Size(op: Builder, x: Value) -> Any:
    return op.sizes.tensor(product(x.shape))


@rule()
def Reshape(op: Builder, x: Value, shape: Value, *, allowzero: Flag = 0) -> Any:
    wanted = op.sizes.elements(shape)
    if not allowzero:  # Caffe2's 0 keeps a size only if X isn't empty
        wanted = [_or_as_it_was(x, axis, dim) for axis, dim in enumerate(wanted)]
    if any(isinstance(dim, SymInt) and not is_size(dim) for dim in wanted):  # it may turn out to be -1
        result = op.Reshape(x, wanted)
        result.dims = tuple(dim if is_size(dim) else None for dim in wanted)
        return result
    if (open_axes := [axis for axis, dim in enumerate(wanted) if is_same(dim, -1)]) and x.dims is not None:
        rest = exact_quotient(product(x.shape), product(dim for dim in wanted if not is_same(dim, -1)))
        wanted[open_axes[0]] = -1 if rest is None else rest
    return _reshaped(op, x, tuple(wanted))


def _or_as_it_was(x: Value, axis: int, dim: Dim) -> Dim:
    """X's own size in place of a 0. A size that was worked out from shapes stays, so that it is still known."""
    if isinstance(dim, int):
        return dim or x.shape[x.axis(axis)]
    if is_size(dim) or x.dims is None or axis >= x.ndim:
        return dim
    sign = clamp(dim, -1, 1)
    result: Dim = dim + (1 - sign * sign) * x.shape[axis]
    return result


def _reshaped(op: Builder, x: Value, wanted: Dims) -> Value:
    """The new shape is an argument if -1 can say it. Caffe2's 0 ("as it was") is no help: it fails an empty X."""
    if are_same(wanted, x.dims):
        return x
    argument = [dim if isinstance(dim, int) else -1 for dim in wanted]
    if not wanted:
        result: Value = op.Squeeze(op.Reshape(x, shape=[1]), dims=[0])
    elif -1 not in argument or (argument.count(-1) == 1 and 0 not in argument):
        result = op.Reshape(x, shape=argument)
    else:
        result = op.Reshape(x, wanted)
    result.dims = tuple(None if is_same(dim, -1) else dim for dim in wanted)
    return result


def reshape(op: Builder, x: Value, sizes: Sequence[Dim]) -> Any:
    """For rules, whose sizes mean what they say: a 0 is a size too."""
    return op.onnx.Reshape(x, list(sizes), allowzero=1)


@rule()
def Flatten(op: Builder, x: Value, *, axis: int) -> Any:
    dims = product(x.shape[:axis]), product(x.shape[axis:])
    if x.array is not None:
        return reshape(op, x, dims)
    result = op.Flatten(x, axis=axis + x.ndim if axis < 0 else axis)
    result.dims = dims
    return result


@rule(constants="axes")
def Squeeze(op: Builder, x: Value, axes: Value | None) -> Any:
    chosen = axes.tolist() if axes else [axis for axis in range(x.ndim) if x.size(axis) == 1]
    return op.Squeeze(x, dims=sorted(map(x.axis, chosen))) if chosen else x


@rule(constants="axes")
def Unsqueeze(op: Builder, x: Value, axes: Value) -> Any:
    chosen = axes.tolist()
    dims = sorted(axis if axis >= 0 else axis + x.ndim + len(chosen) for axis in chosen)
    return op.ExpandDims(x, dims=dims) if dims else x


@rule()
def Transpose(op: Builder, x: Value, *, perm: list[int] | None = None) -> Any:
    order = perm or list(range(x.ndim))[::-1]
    if order == sorted(order):
        return x
    result = op.Transpose(x, axes=order)
    result.transposes = x if x.is_weight and x.ndim == 2 else None  # a dense layer then reads the weight itself
    return result


@rule()
def Concat(op: Builder, *xs: Value, axis: int) -> Any:
    at = xs[0].axis(axis)
    pieces = [x for x in xs if x.dims is None or not is_zero(x.shape[at])] or [xs[0]]
    if len(pieces) == 1:
        return pieces[0]
    result = op.Concat(*pieces, axis=at)
    if result.dims is None and all(x.dims is not None for x in pieces):
        # The other axes are equal, so the oldest of their sizes serves, which most other tensors have too.
        oldest = (min(sizes, key=_age) for sizes in zip(*(x.shape for x in pieces), strict=True))
        result.dims = tuple(None if axis == at else size for axis, size in enumerate(oldest))
    return result


def _age(size: Dim) -> int:
    return size.number if isinstance(size, SymInt) else -1


@rule()
def Split(op: Builder, x: Value, split: Value | None, *, axis: int, outputs: int, num_outputs: int = 0) -> Any:
    at = x.axis(axis)
    if num_outputs not in (0, outputs):
        raise Refusal(f"it has {outputs} outputs, but num_outputs={num_outputs}")
    if split:
        lengths = op.sizes.elements(split)
    else:
        piece = quotient(x.shape[at] + outputs - 1, outputs)
        lengths = [*[piece] * (outputs - 1), x.shape[at] - piece * (outputs - 1)]
    if is_static(*lengths):
        results = op.Split(x, outputs=outputs, axis=at, split=lengths)
    else:
        results = op.Split(x, lengths, outputs=outputs, axis=at)
    for result, length in zip(results, lengths, strict=False):
        result.dims = *x.shape[:at], length if is_size(length) else None, *x.shape[at + 1 :]
    return results


def expand(op: Builder, x: Value, shape: Dims) -> Value:
    """X broadcast against the shape."""
    target = op.sizes.broadcast(x.shape, shape)
    if are_same(target, x.shape):
        return x
    if x.scalar is not None or any(map(is_zero, target)):
        return op.filled(target, constant(x.scalar or 0, x.dtype))
    # Caffe2's Expand takes a size of 0 for 1, so X is first cut down to any size that may turn out to be 0.
    # An end is 0 or -1 by the asked size alone, so that layers which ask for the same share the arithmetic.
    have, asked = ((1,) * (len(target) - len(dims)) + tuple(dims) for dims in (x.shape, shape))
    axes = zip(have, asked, target, strict=True)
    ends = [-1 if is_static(size) or is_same(size, old) else -clamp(new, 0, 1) for old, new, size in axes]
    if not is_static(*ends):
        x = op.Slice(_reshaped(op, x, have), [0] * len(ends), ends)
    result: Value = op.Expand(x, shape)
    result.dims = target
    return result


def broadcast(op: Builder, *xs: Value) -> list[Value]:
    """The tensors in one shape, for Caffe2's operators that don't broadcast."""
    shape = op.sizes.broadcast(*(x.shape for x in xs))
    return [expand(op, x, shape) for x in xs]


@rule()
def Expand(op: Builder, x: Value, shape: Value) -> Any:
    return expand(op, x, tuple(op.sizes.elements(shape)))


@rule()
def Tile(op: Builder, x: Value, repeats: Value) -> Any:
    counts, result = op.sizes.elements(repeats), x
    if len(counts) != x.ndim:
        raise Refusal(f"it has {len(counts)} repeats for {x.ndim} axes")
    for axis, count in enumerate(counts):
        if not is_same(count, 1):
            result = (
                op.Tile(result, tiles=count, axis=axis) if isinstance(count, int) else op.Tile(result, count, [axis])
            )
    result.dims = tuple(map(product, zip(x.shape, counts, strict=True)))
    return result


@rule()
def DepthToSpace(op: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    batch, depth, height, width = x.shape
    channels, side = quotient(depth, blocksize**2), blocksize
    split = (side, side, channels) if mode == "DCR" else (channels, side, side)
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    moved = op.onnx.Transpose(reshape(op, x, [batch, *split, height, width]), perm=order)
    return reshape(op, moved, [batch, channels, height * side, width * side])


@rule()
def SpaceToDepth(op: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (batch, channels), side = x.shape[:2], blocksize
    height, width = (quotient(size, side) for size in x.shape[2:])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = op.onnx.Transpose(reshape(op, x, [batch, channels, height, side, width, side]), perm=order)
    return reshape(op, moved, [batch, channels * side * side, height, width])
