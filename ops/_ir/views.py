"""Copy elimination: an output that is only a copy of an input becomes a view of it, and readers follow its strides."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from netbrew.ops._ir.nodes import Branch, Contraction, Copy, Hoist, Loop, Map, Node, buffers_in
from netbrew.ops._ir.tensor import Strided, Tensor, View, dense_strides
from netbrew.ops._schema import Shape, at_least, greatest, is_same, is_static, is_zero, typical

A = TypeVar("A", bound=tuple[Any, ...])


class Alias(NamedTuple):
    """An output that needs no memory, as it lies in an input, from `offset` bytes on."""

    input: int
    offset: int
    view: View | None  # None if it is dense there


class _Misaligned(Exception):
    """A node's loops can't follow a view's."""


def merge_axes(axes: Sequence[A]) -> list[A]:
    """The same walk in as few loops as is provable. Each is a size and then any number of strides, outermost first."""
    merged: list[Any] = []
    for axis in (axis for axis in axes if not is_same(axis[0], 1)):
        strides = zip(merged[-1][1:], axis[1:], strict=True) if merged else ()
        if merged and all(is_same(outer, axis[0] * inner) for outer, inner in strides):
            joined = axis[0] * merged.pop()[0], *axis[1:]
            axis = joined if type(axis) is tuple else type(axis)(*joined)  # type: ignore[assignment]
        merged.append(axis)
    return merged


def extent_of(tensor: Tensor, view: View) -> Tensor:
    """The run of memory that a view reaches into."""
    return tensor.part(0, greatest(0, 1 + sum((size - 1) * stride for size, stride in view)))


def take_alias(nodes: list[Node], inputs: Sequence[Tensor], output: Tensor) -> Alias | None:
    """If one Copy from an input makes all of the output, and nothing reads that, remove the Copy."""
    users = [node for node in nodes if output.buffer in buffers_in(node)]
    if len(users) != 1 or not isinstance(copy := users[0], Copy) or copy.target.tensor.buffer is not output.buffer:
        return None
    source, target = copy.source, copy.target
    slot = next((at for at, tensor in enumerate(inputs) if tensor.buffer is source.tensor.buffer), None)
    axes = sorted(zip(copy.shape, source.strides, target.strides, strict=True), key=lambda axis: -typical(axis[2]))
    written = merge_axes([(size, stride) for size, _, stride in axes]) or [(1, 1)]
    is_whole = len(written) == 1 and is_same(written[0][0], output.size) and is_same(written[0][1], 1)
    is_plain = source.tensor.dtype.itemsize == output.dtype.itemsize and all(_is_natural(axis[1]) for axis in axes)
    if slot is None or not is_whole or not is_plain:
        return None
    nodes.remove(copy)
    view = tuple(merge_axes([(size, stride) for size, stride, _ in axes]))
    is_dense = len(view) < 2 and all(is_same(stride, 1) for _, stride in view)
    return Alias(slot, source.tensor.offset + source.start * output.dtype.itemsize, None if is_dense else view)


def read_through(nodes: list[Node], tensor: Tensor, view: View) -> list[Node] | None:
    """The nodes, which take the tensor to be dense, for one that lies as the view says. None if some can't do that."""
    try:
        return _Reader(tensor, view).nodes(nodes)
    except _Misaligned:
        return None


def follow_view(tensor: Tensor, plain: Sequence[int]) -> tuple[Tensor, Sequence[View]]:
    """The memory of an operator's input, and a nest of loops for each of its axes. The `plain` axes have one loop.

    It is for a lowering that follows a view itself, as within a loop. It must then read the input in no other way.
    """
    dense = list(zip(tensor.shape, tensor.strides, strict=True))
    if view := tensor.buffer.view:
        with contextlib.suppress(_Misaligned):
            nests, base, _ = _Reader(tensor, view).follow(dense, 1, tensor, 0)
            if all(len(nests[axis]) == 1 for axis in plain):
                tensor.buffer.view = None
                return base, [tuple((size, stride) for size, stride in nest) for nest in nests]
    return tensor, [(axis,) for axis in dense]


class _Reader:
    """Rewrites the nodes that read a tensor as dense, so that they follow a view. Raises _Misaligned."""

    def __init__(self, tensor: Tensor, view: View) -> None:
        self._tensor, self._view = tensor, view
        self._units = dense_strides([size for size, _ in view])
        self._base = extent_of(tensor, view)

    def nodes(self, nodes: list[Node]) -> list[Node]:
        return [self._node(node) if self._reads(node) else node for node in nodes]

    def _reads(self, item: object) -> bool:
        return self._tensor.buffer in buffers_in(item)

    def _node(self, node: Node) -> Node:
        if isinstance(node, Hoist | Branch):
            return replace(node, body=self.nodes(node.body))
        if isinstance(node, Copy):
            shape, (source, target) = self._box(node.shape, [node.source, node.target])
            return Copy(shape, source, target)
        if isinstance(node, Map) and node.function.takes_strides:
            shape, sources = self._box(node.shape, node.sources)
            inner = merge_axes(list(zip(shape, *(source.strides for source in sources), strict=True)))[-1:]
            if all(is_same(stride, 0) or is_same(stride, 1) for axis in inner for stride in axis[1:]):
                return replace(node, shape=shape, sources=sources)
        if isinstance(node, Contraction) and not self._reads((node.epilogue, node.b_scales)) and not node.columns.a:
            return self._contraction(node, "a" if self._reads(node.A) else "b")
        raise _Misaligned

    def _box(self, shape: Shape, places: Sequence[Strided]) -> tuple[Shape, list[Strided]]:
        """A Copy's or Map's shape and places, following the view.

        A node has each input in a buffer of its own, so just one of the places is in this one.
        """
        (slot, *more) = (at for at, place in enumerate(places) if self._reads(place))
        if more:
            raise _Misaligned
        axes = list(zip(shape, *(place.strides for place in places), strict=True))
        nests, base, start = self.follow(axes, 1 + slot, places[slot].tensor, places[slot].start)
        sizes, *strides = zip(*itertools.chain(*nests), strict=True) if axes else [()] * (1 + len(places))
        moved = [place._replace(strides=own) for place, own in zip(places, strides, strict=True)]
        moved[slot] = Strided(base, strides[slot], start)
        return sizes, moved

    def _contraction(self, node: Contraction, side: str) -> Contraction:
        """The node with its operand "a" or "b" read through the view.

        The loops of K stay as they are, since they decide the order of the sums.
        """
        loops = [*node.batch, *node.rows, *node.K, node.columns]
        slot, operand = Loop._fields.index(side), getattr(node, side.upper())
        nests, base, start = self.follow(loops, slot, operand, node.start[slot])
        batch, rows, K, (columns,) = ([nests.pop(0) for _ in group] for group in (node.batch, node.rows, node.K, [0]))
        if len(K) > 1 or any(len(nest) > 1 for nest in (*K, columns)) or (self._reads(node.A) and self._reads(node.B)):
            raise _Misaligned
        changes: dict[str, Any] = {
            name: [Loop(*loop) for nest in group for loop in nest]
            for name, group in (("batch", batch), ("rows", rows), ("K", K))
        }
        # Its size stays, as that bears on how the sums are shared out, and so on their bits.
        changes |= {side.upper(): base, "start": node.start._replace(**{side: start}), "a_size": node.size_of_a}
        return replace(node, columns=Loop(*columns[0]), **changes)

    def follow(
        self, loops: Sequence[tuple[int, ...]], slot: int, tensor: Tensor, start: int
    ) -> tuple[list[list[tuple[int, ...]]], Tensor, int]:
        """Each loop as a nest with the view's strides at `slot`, the memory that those lie in, and the start there."""
        if tensor.dtype.itemsize != self._tensor.dtype.itemsize:
            raise _Misaligned
        reached = self._digits(start + tensor.offset // tensor.dtype.itemsize)
        start = sum(digit * stride for digit, (_, stride) in zip(reached, self._view, strict=True))
        nests = [self._split(loop, slot, reached) for loop in loops]
        # An index that ran past the end of an inner axis would carry into the next.
        if not all(_is_natural(size - 1 - most) for (size, _), most in zip(self._view[1:], reached[1:], strict=True)):
            raise _Misaligned
        return nests, self._base.view(tensor.dtype), start

    def _digits(self, position: int) -> list[int]:
        """A dense position as an index along each of the view's loops."""
        digits = []
        for unit in self._units:
            digit = position // unit if is_static(position, unit) else exact_quotient(position, unit)
            digits.append(0 if digit is None else digit)
            position -= digits[-1] * unit
        return digits

    def _split(self, loop: tuple[int, ...], slot: int, reached: list[int]) -> list[tuple[int, ...]]:
        """The loop as a nest in which each stays within one of the view's. `reached` gains how far they go in those."""
        size, stride = loop[0], loop[slot]
        if is_same(size, 1) or is_zero(stride):
            return [(*loop[:slot], 0, *loop[slot + 1 :])]
        at, step = next(
            (at, step) for at, unit in enumerate(self._units) if (step := exact_quotient(stride, unit)) is not None
        )
        length, own_stride = self._view[at]
        if not _is_natural(step):
            raise _Misaligned
        inner = size if at == 0 or _is_natural(length - 1 - (size - 1) * step) else exact_quotient(length, step)
        if inner is None or (outer := exact_quotient(size, inner)) is None:
            raise _Misaligned
        reached[at] += (inner - 1) * step
        own = inner, *loop[1:slot], step * own_stride, *loop[slot + 1 :]
        if is_same(outer, 1):
            return [own]
        if is_same(inner, 1):
            raise _Misaligned
        return [*self._split((outer, *(inner * each for each in loop[1:])), slot, reached), own]


def exact_quotient(a: int, b: int) -> int | None:
    """`a / b`, if that is provably whole."""
    return quotient if not is_zero(b) and is_same((quotient := a // b) * b, a) else None


def _is_natural(size: int) -> bool:
    return is_same(at_least(size, 0), 1)
