"""Operators that report a shape, give another one, or join and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.table import Flag, rule
from netbrew.net.onnx._import.values import Dim, Dims, Value, constant, is_size


@rule()
def Identity(op: Builder, x: Value) -> Any:
    return x


@rule()
def Shape(op: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Any:
    return op.sizes.tensor(x.shape[start:end])


@rule()
def Size(op: Builder, x: Value) -> Any:
    return op.sizes.tensor(op.sizes.product(x.shape))


@rule()
def Reshape(op: Builder, x: Value, shape: Value, *, allowzero: Flag = 0) -> Any:
    wanted = op.sizes.elements(shape)
    if not allowzero:  # Caffe2's 0 keeps a size only if X isn't empty
        wanted = [_or_as_it_was(op, x, axis, dim) for axis, dim in enumerate(wanted)]
    if any(isinstance(dim, Value) and not dim.is_size for dim in wanted):  # it may turn out to be -1
        result = op.Reshape(x, wanted)
        result.dims = tuple(dim if is_size(dim) else None for dim in wanted)
        return result
    if -1 in wanted and x.dims is not None:
        rest = op.sizes.exact_quotient(x.shape, [dim for dim in wanted if dim != -1])
        wanted[wanted.index(-1)] = -1 if rest is None else rest
    return _reshaped(op, x, tuple(wanted))


def _or_as_it_was(op: Builder, x: Value, axis: int, dim: Dim) -> Dim:
    """X's own size in place of a 0. A size that was worked out from shapes stays, so that it is still known."""
    if isinstance(dim, int):
        return dim or x.shape[x.axis(axis)]
    if dim.is_size or x.dims is None or axis >= x.ndim:
        return dim
    sizes = op.sizes
    sign = sizes.max(sizes.min(dim, 1), -1)
    return sizes.add(dim, sizes.mul(sizes.sub(1, sizes.mul(sign, sign)), x.shape[axis]))


def _reshaped(op: Builder, x: Value, wanted: Dims) -> Value:
    """The new shape is an argument if -1 can say it. Caffe2's 0 ("as it was") is no help: it fails an empty X."""
    if wanted == x.dims:
        return x
    free = [dim for dim in wanted if isinstance(dim, Value) or dim == -1]
    if not wanted:
        result: Value = op.Squeeze(op.Reshape(x, shape=[1]), dims=[0])
    elif not free or (len(free) == 1 and 0 not in wanted):
        result = op.Reshape(x, shape=[-1 if dim in free else dim for dim in wanted])
    else:
        result = op.Reshape(x, wanted)
    result.dims = tuple(None if dim == -1 else dim for dim in wanted)
    return result


def reshape(op: Builder, x: Value, sizes: Sequence[Dim]) -> Any:
    """For rules, whose sizes mean what they say: a 0 is a size too."""
    return op.onnx.Reshape(x, list(sizes), allowzero=1)


@rule()
def Flatten(op: Builder, x: Value, *, axis: int) -> Any:
    dims = op.sizes.product(x.shape[:axis]), op.sizes.product(x.shape[axis:])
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
    return x if order == sorted(order) else op.Transpose(x, axes=order)


@rule()
def Concat(op: Builder, *xs: Value, axis: int) -> Any:
    at = xs[0].axis(axis)
    pieces = [x for x in xs if x.dims is None or x.shape[at] != 0] or [xs[0]]
    return op.Concat(*pieces, axis=at) if len(pieces) > 1 else pieces[0]


@rule()
def Split(op: Builder, x: Value, split: Value | None, *, axis: int, outputs: int, num_outputs: int = 0) -> Any:
    at, sizes = x.axis(axis), op.sizes
    if num_outputs not in (0, outputs):
        raise Refusal(f"it has {outputs} outputs, but num_outputs={num_outputs}")
    if split:
        lengths = sizes.elements(split)
    else:
        piece = sizes.div(sizes.add(x.shape[at], outputs - 1), outputs)
        lengths = [*[piece] * (outputs - 1), sizes.sub(x.shape[at], sizes.mul(piece, outputs - 1))]
    if all(isinstance(length, int) for length in lengths):
        results = op.Split(x, outputs=outputs, axis=at, split=lengths)
    else:
        results = op.Split(x, lengths, outputs=outputs, axis=at)
    for result, length in zip(results, lengths, strict=False):
        result.dims = *x.shape[:at], length if is_size(length) else None, *x.shape[at + 1 :]
    return results


def expand(op: Builder, x: Value, shape: Dims) -> Value:
    """X broadcast against the shape."""
    target = op.sizes.broadcast(x.shape, shape)
    if target == x.shape:
        return x
    if x.scalar is not None or 0 in target:
        return op.filled(target, constant(x.scalar or 0, x.dtype))
    # Caffe2's Expand takes a size of 0 for 1, so X is first cut down to any size that may turn out to be 0.
    have = (1,) * (len(target) - x.ndim) + x.shape
    ends = [size if isinstance(size, Value) and size is not old else -1 for old, size in zip(have, target, strict=True)]
    if set(ends) != {-1}:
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
        if count != 1:
            result = (
                op.Tile(result, tiles=count, axis=axis) if isinstance(count, int) else op.Tile(result, count, [axis])
            )
    result.dims = tuple(map(op.sizes.mul, x.shape, counts))
    return result


@rule()
def DepthToSpace(op: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    batch, depth, height, width = x.shape
    channels, side = op.sizes.div(depth, blocksize**2), blocksize
    split = (side, side, channels) if mode == "DCR" else (channels, side, side)
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    moved = op.onnx.Transpose(reshape(op, x, [batch, *split, height, width]), perm=order)
    return reshape(op, moved, [batch, channels, op.sizes.mul(height, side), op.sizes.mul(width, side)])


@rule()
def SpaceToDepth(op: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    (batch, channels), side = x.shape[:2], blocksize
    height, width = (op.sizes.div(size, side) for size in x.shape[2:])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = op.onnx.Transpose(reshape(op, x, [batch, channels, height, side, width, side]), perm=order)
    return reshape(op, moved, [batch, op.sizes.mul(channels, side * side), height, width])
