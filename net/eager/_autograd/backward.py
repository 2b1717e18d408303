"""The backward pass. Each operator's own gradient rule says what to run, and what it says is kept as a recipe."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netbrew.net.eager._autograd.operation import Operation, apply, explained, run
from netbrew.net.eager._autograd.state import current, switched
from netbrew.net.eager._autograd.terms import Leaf, Node, Term
from netbrew.ops import GradientError, NetError
from netbrew.ops.kit import Backward, Slices
from netbrew.proto import caffe2_pb2, data_type_of

Gradient: TypeAlias = Term | Slices
Edge: TypeAlias = tuple[Node | Leaf, int]  # a term's origin and index


@dataclass
class _Slot:
    """Stands for a tensor while a rule is read."""

    number: int


class _Recipe:
    """The operators that a gradient rule emits, without those that only serve inputs which need no gradient.

    They work on a list of slots: the operator's inputs, its outputs, the parts of the outputs' gradients, and then
    their own results.
    """

    def __init__(self, forward: Operation, needed: Sequence[bool], given: Sequence[type], in_full: bool) -> None:
        slots = map(_Slot, itertools.count())
        emitted: list[tuple[caffe2_pb2.OperatorDef, list[int], list[int]]] = []

        def add(op_def: caffe2_pb2.OperatorDef, reads: Sequence[_Slot], count: int) -> list[_Slot]:
            writes = [next(slots) for _ in range(count)]
            op_def.input[:] = [f"_in{n}" for n in range(len(reads))]
            op_def.output[:] = [f"_out{n}" for n in range(count)]
            emitted.append((op_def, [slot.number for slot in reads], [slot.number for slot in writes]))
            return writes

        inputs, outputs = ([next(slots) for _ in names] for names in (needed, given))
        gradients = [
            Slices(next(slots), next(slots)) if kind is Slices else next(slots) if issubclass(kind, Term) else None
            for kind in given
        ]
        found = forward.call.differentiate(Backward(forward.op_def, add), inputs, outputs, gradients)
        self._size = next(slots).number
        self._results: list[tuple[int, Any]] = [
            (index, result) for index, result in enumerate(found) if result and needed[index]
        ]
        live = {slot.number for _, result in self._results for slot in _parts(result)}
        self._steps: list[tuple[Operation, list[int], list[int]]] = []
        for op_def, reads, writes in reversed(emitted):
            if not live.isdisjoint(writes):
                wanted = [in_full or slot in live for slot in writes]  # the gradient of a gradient may read any output
                made = list(itertools.compress(writes, wanted))
                self._steps.insert(0, (Operation(op_def, wanted=wanted), reads, made))
                live.update(reads)

    def follow(self, slots: list[Any], recording: bool) -> list[tuple[int, Gradient]]:
        """The gradients, each with the number of its input."""
        slots += [None] * (self._size - len(slots))
        for operation, reads, writes in self._steps:
            if recording:
                results = apply(operation, [slots[slot] for slot in reads])
            else:
                results = list(map(Term, operation.routine.run([slots[slot].value for slot in reads])))
            for slot, result in zip(writes, results, strict=True):
                slots[slot] = result
        return [
            (index, Slices(*(slots[part.number] for part in at)) if isinstance(at, Slices) else slots[at.number])
            for index, at in self._results
        ]


def _parts(gradient: Any) -> Sequence[Any]:
    return gradient if type(gradient) is Slices else () if gradient is None else (gradient,)


def _differentiate(node: Node, gradients: list[Gradient | None], recording: bool) -> list[tuple[Term, Gradient]]:
    operation, inputs = node.operation, node.inputs
    if inputs is None:
        hint = "Pass keep_graph=True to the earlier call, or compute the value again."
        raise GradientError("an earlier backward has already freed this part of the graph", hint)
    needed, given = tuple([term.origin is not None for term in inputs]), tuple(map(type, gradients))
    if (recipe := operation.recipes.get(key := (needed, given, recording))) is None:
        recipe = operation.recipes[key] = _Recipe(operation, needed, given, recording)
    outputs = [
        Term(value, node if recording and index in operation.differentiable and value.type.is_float else None, index)
        for index, value in enumerate(node.outputs)
    ]
    slots = [*inputs, *outputs, *[part for gradient in gradients for part in _parts(gradient)]]
    return [(inputs[index], gradient) for index, gradient in recipe.follow(slots, recording)]


def propagate(
    seeds: Sequence[tuple[Term, Term]], keep_graph: bool, create_graph: bool, watched: Collection[Edge] = ()
) -> dict[Edge, Gradient]:
    """From terms and their gradients to those of the leaves that they reach, or else of the `watched` edges."""
    if current.mode.trace:
        hint = "Trace the forward pass alone: the net gets its gradients from AddGradientOperators."
        raise GradientError("gradients can't be computed inside a trace", hint)
    pending: dict[Edge, list[Gradient]] = {}
    found: dict[Edge, Gradient] = {}
    queue: list[tuple[int, Node]] = []  # the latest first, so that a node comes after all its readers
    queued: set[Node] = set()
    arrived: Sequence[tuple[Term, Gradient]] = seeds
    needed = _leading_to(watched, [term for term, _ in seeds]) if watched else None
    with switched(grad=create_graph):
        while True:
            for term, gradient in arrived:
                if (origin := term.origin) is None:
                    continue
                _collect(pending.setdefault((origin, term.index), []), gradient, term)
                if type(origin) is Node and origin not in queued and (needed is None or origin in needed):
                    queued.add(origin)
                    heapq.heappush(queue, (-origin.number, origin))
            if not queue:
                return found | {edge: _total(parts) for edge, parts in pending.items()}
            _, node = heapq.heappop(queue)
            queued.remove(node)
            edges = [(node, index) for index in range(node.operation.made)]
            gradients = [_total(pending.pop(edge)) if edge in pending else None for edge in edges]
            if watched:
                found |= {edge: each for edge, each in zip(edges, gradients, strict=True) if each and edge in watched}
            try:
                arrived = _differentiate(node, gradients, create_graph)
            except NetError as error:
                raise explained(error, f"The gradient of {node.operation.type}", node) from error.__cause__
            if not (keep_graph or create_graph):
                node.inputs, node.outputs = None, []


def _leading_to(edges: Collection[Edge], ends: Sequence[Term]) -> set[Node]:
    """The nodes before the `ends` whose gradients could reach one of the edges. A freed one may have done so."""
    oldest = min(origin.number if type(origin) is Node else -1 for origin, _ in edges)
    seen: set[Node] = set()
    stack = [term.origin for term in ends]
    while stack:
        if type(node := stack.pop()) is Node and node.number > oldest and node not in seen:
            seen.add(node)
            stack += [term.origin for term in node.inputs or ()]
    found: set[Node] = set()
    for node in sorted(seen, key=lambda node: node.number):
        if node.inputs is None or any(t.origin in found or (t.origin, t.index) in edges for t in node.inputs):
            found.add(node)
    return found


def _collect(parts: list[Gradient], gradient: Gradient, term: Term) -> None:
    """Keep one dense sum, or else sparse parts only."""
    if isinstance(gradient, Term) and gradient.shape != term.shape:  # a bias's gradient operator knows only its size
        gradient = run("ResizeLike", gradient, term)
    if not parts or (type(gradient) is Slices and type(parts[0]) is Slices):
        parts.append(gradient)
    else:
        parts[:] = [added(_total(parts), gradient, term)]


def _total(parts: list[Any]) -> Gradient:
    return parts[0] if len(parts) == 1 else _joined(parts)


def added(first: Gradient, second: Gradient, like: Term) -> Gradient:
    """The sum of two gradients of `like`. It is sparse if both are."""
    if isinstance(first, Slices) and isinstance(second, Slices):
        return _joined([first, second])
    return run("Sum", dense(first, like.shape), dense(second, like.shape))


def dense(gradient: Gradient, shape: Sequence[int]) -> Term:
    if not isinstance(gradient, Slices):
        return gradient
    return run("SparseToDense", *gradient, output_first_dim=shape[0], wrap_indices=1)


def flattened(gradient: Slices) -> Slices:
    """The same rows, with the indices in a vector."""
    indices, values = gradient
    if indices.ndim == 1:
        return gradient
    indices = run("FlattenToVec", indices)
    return Slices(indices, run("Reshape", values, shape=[*indices.shape, *values.shape[gradient.indices.ndim :]]))


def _joined(parts: Sequence[Slices]) -> Slices:
    indices, values = zip(*map(flattened, parts), strict=True)
    if len({term.dtype for term in indices}) > 1:
        indices = tuple(run("Cast", term, to=data_type_of(np.dtype(np.int64))) for term in indices)
    return Slices(run("Concat", *indices, axis=0), run("Concat", *values, axis=0))
