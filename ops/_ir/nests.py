"""Nodes as nests of independent loops, which can be cut into tiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from netbrew.ops._ir.nodes import (
    Contraction,
    Copy,
    Epilogue,
    Fill,
    KernelCall,
    Loop,
    Map,
    Node,
    Reduce,
    count_iterations,
)
from netbrew.ops._ir.tensor import Strided, Tensor, dense_strides
from netbrew.ops._ir.views import exact_quotient, merge_axes
from netbrew.ops._schema import Rank, at_least, is_same, is_zero, typical

Axis: TypeAlias = tuple[int, ...]  # a size, and a stride in each operand


class Nest(NamedTuple):
    """A node's loops whose iterations don't depend on each other, outermost first.

    `build` makes the node for other loops over other memory. Each result has the bits that it has in the whole.
    """

    operands: Sequence[Tensor]
    results: Sequence[int]  # the operands that it writes
    axes: Sequence[Axis]
    build: Callable[[Sequence[Tensor], Sequence[Axis]], Node]
    condition: int = 1  # at other sizes, a tile would have other bits
    repeats_b: bool = False  # it is a product whose tiles each read all of B

    def split(self, count: int) -> tuple[list[Axis], list[Axis]] | None:
        """The outer loops that have `count` iterations in all, and the rest. None unless that is provable."""
        outer, inner = list[Axis](), merge_axes(self.axes)
        while inner and not is_same(count, 1):
            size, *strides = inner.pop(0)
            if (left := exact_quotient(count, size)) is not None:
                outer, count = [*outer, (size, *strides)], left
            elif (rest := exact_quotient(size, count)) is not None:
                return [*outer, (count, *(rest * stride for stride in strides))], [(rest, *strides), *inner]
            else:
                return None
        return (outer, inner) if is_same(count, 1) else None


def nest_of(node: Node) -> Nest | None:
    """The node as a nest, if it is one."""
    describe = _NESTS.get(type(node))
    nest = describe(node) if describe else None
    return nest if nest and all(is_same(at_least(each, 0), 1) for axis in nest.axes for each in axis) else None


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis[0] for axis in axes)


def _map(node: Map) -> Nest:
    def build(tensors: Sequence[Tensor], axes: Sequence[Axis]) -> Map:
        target, size = tensors[-1].part(0, _count(axes)), _count(axes)
        if not node.function.takes_strides:
            return replace(node, shape=(size,), sources=[Strided(each, (1,)) for each in tensors[:-1]], target=target)
        shape, *strides = zip(*axes, strict=True)
        sources = [Strided(tensors[at], strides[at], old.start) for at, old in enumerate(node.sources)]
        return replace(node, shape=shape, sources=sources, target=target)

    axes = zip(node.shape, *(source.strides for source in node.sources), dense_strides(node.shape), strict=True)
    return Nest([*(source.tensor for source in node.sources), node.target], [len(node.sources)], list(axes), build)


def _copy(node: Copy) -> Nest:
    def build(tensors: Sequence[Tensor], axes: Sequence[Axis]) -> Copy:
        shape, reads, writes = zip(*axes, strict=True)
        return Copy(
            shape, Strided(tensors[0], reads, node.source.start), Strided(tensors[1], writes, node.target.start)
        )

    axes = sorted(zip(node.shape, node.source.strides, node.target.strides, strict=True), key=lambda a: -typical(a[2]))
    return Nest([node.source.tensor, node.target.tensor], [1], axes, build)


def _fill(node: Fill) -> Nest | None:
    def build(tensors: Sequence[Tensor], axes: Sequence[Axis]) -> Fill:
        return Fill(node.value, tensors[0].part(0, _count(axes)))

    return None if node.value.ndim else Nest([node.target], [0], [(node.target.size, 1)], build)


def _reduce(node: Reduce) -> Nest | None:
    """The nest of a reduction along rows. None for any other."""
    shape = node.source.stored.shape
    kept = next((axis for axis, sizes in enumerate(zip(shape, node.kept, strict=True)) if not is_same(*sizes)), 0)
    rows, width = math.prod(shape[:kept]), math.prod(shape[kept:])

    def build(tensors: Sequence[Tensor], axes: Sequence[Axis]) -> Reduce:
        count = _count(axes)
        return Reduce(node.function, tensors[0].part(0, count, width), tensors[1].part(0, count), (count, 1))

    is_by_rows = kept and all(is_same(size, 1) for size in node.kept[kept:])
    return Nest([node.source, node.target], [1], [(rows, width, 1)], build) if is_by_rows else None


def _kernel_call(node: KernelCall) -> Nest | None:
    """The nest of a kernel that says which of its tensors have a row for each unit of its work."""
    kernel, given = node.kernel, dict(zip(node.kernel.parameters, node.arguments, strict=True))
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    if not kernel.rowwise or kernel.fault or kernel.split not in tensors:
        return None
    # Neither the threads' scratch nor a constant's rows can be cut into tiles. A single row stands for all.
    constants = (given[name] for name in kernel.rowwise if name not in tensors and given[name] is not None)
    if "thread" in kernel.names or any(len(constant) > 1 for constant in constants):
        return None
    whole = tensors[str(kernel.split)]
    rows = whole.size if kernel.parameters[str(kernel.split)] == Rank(1) else whole.stored.shape[0]
    found = {name: exact_quotient(each.size, rows) if name in kernel.rowwise else 0 for name, each in tensors.items()}
    widths = {name: width for name, width in found.items() if width is not None}
    if len(widths) < len(found):
        return None

    def build(operands: Sequence[Tensor], axes: Sequence[Axis]) -> KernelCall:
        count, arguments = _count(axes), dict(given)
        for (name, width), tensor in zip(widths.items(), operands, strict=True):
            shape = tensors[name].stored.shape
            if name in kernel.rowwise:
                shape = (count, *shape[1:]) if shape and is_same(shape[0], rows) else (count, width)
            arguments[name] = tensor.part(0, *shape)
        cost = None if node.cost is None else node.cost // rows * count
        return KernelCall(kernel, list(arguments.values()), cost, node.note)

    results = [at for at, name in enumerate(tensors) if name in kernel.writes]
    return Nest(list(tensors.values()), results, [(rows, *widths.values())], build)


def _contraction(node: Contraction) -> Nest | None:
    """The nest of a product whose B is either constant, and so packed once, or differs from tile to tile."""
    scale, bias, addend, low, high = node.epilogue.arguments
    loops = sorted((*node.batch, *node.rows), key=lambda loop: -typical(loop.c))
    moves_in_b = any(not is_zero(loop.b) and not is_same(loop.size, 1) for loop in loops)
    if node.columns.a or node.b_scales or node.bounds or not is_same(node.columns.c, 1):
        return None
    if moves_in_b == node.B.buffer.constant or (moves_in_b and (scale or bias)):
        return None
    others = [each for each in (scale, bias, addend) if each]

    def build(tensors: Sequence[Tensor], axes: Sequence[Axis]) -> Contraction:
        A, B, C, *rest = tensors
        own = [Loop(*axis[:4]) for axis in axes]
        batch, rows = [loop for loop in own if not is_zero(loop.b)], [loop for loop in own if is_zero(loop.b)]
        moved = Epilogue(scale and rest.pop(0), bias and rest.pop(0), addend and rest.pop(0), low, high)
        a_size = _count(axes) * count_iterations(node.K)
        tile = replace(node, A=A, B=B, C=C, batch=batch, rows=rows or [Loop(1)], epilogue=moved)
        return replace(tile, in_one_go=node.sums_in_one_go, a_size=a_size)

    axes = [(*loop, *(loop.c * (each is addend) for each in others)) for loop in loops]
    return Nest([node.A, node.B, node.C, *others], [2], axes, build, node.sums_in_one_go, not moves_in_b)


_NESTS: dict[type, Callable[[Any], Nest | None]] = {
    Contraction: _contraction,
    Copy: _copy,
    Fill: _fill,
    KernelCall: _kernel_call,
    Map: _map,
    Reduce: _reduce,
}
