"""If and While as pieces of their parent's plan. Each nested net is laid out like a segment, and its code inlined.

That takes nets of native operators only, after which each blob has one type whichever way the run went. Any other
control flow is a host step.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from netbrew.net._runtime.hoisting import Hoisted
from netbrew.net._runtime.layout import Home, Layout
from netbrew.net._runtime.operation import Compiled, Operation
from netbrew.net._runtime.pieces import Pieces, Shared
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import Code, StepFailed, if_else, joined, schedule, while_loop
from netbrew.ops._ir import Buffer, Lowered, Steps, Tensor, TensorType, moves
from netbrew.ops._schema import Flat, NetError, Spec, ValuesNeeded, is_same, kernel

_ARGUMENTS = {"If": ("then_net", "else_net"), "While": ("cond_net", "loop_net")}


def may_be_native(program: Program, operation: Operation) -> bool:
    """Whether the operator may be planned, as far as that shows without its inputs' types."""
    if not operation.call.operator.host:
        return True
    return operation.call.operator.name in _ARGUMENTS and all(
        not inner.is_random and all(may_be_native(inner, each) for each in inner.operations)
        for inner in program.nested[operation.index].values()
    )


def add_operation(pieces: Pieces, program: Program, operation: Operation) -> None:
    """Add any operator that `may_be_native`, or else its parts. Raises ValuesNeeded if it has to be a host step."""
    try:
        if operation.call.operator.host:
            _Control(pieces, program, operation).add()
        else:
            pieces.add(operation)
    except NetError as error:
        if operation.call.operator.host:  # the net that is at fault may never run
            raise ValuesNeeded from None
        if not operation.parts:
            raise program.explain(error, operation.index) from error.__cause__
        for part in operation.parts:
            add_operation(pieces, program, part)


class _Body(NamedTuple):
    """A nested net's layout, and its place among the counts of runs."""

    layout: Layout
    number: int


class _Control:
    """One If or While. A blob that a net of it writes lies in that output's memory from start to end."""

    def __init__(self, pieces: Pieces, program: Program, operation: Operation) -> None:
        self._pieces, self._program, self._operation = pieces, program, operation
        self._is_loop = operation.call.operator.name == "While"
        self._nets = [program.nested[operation.index].get(name) for name in _ARGUMENTS[operation.call.operator.name]]
        self._written = {name: None for net in filter(None, self._nets) for name in net.written}
        self._given: dict[str, TensorType] = {}  # the values from before it that are needed
        self._results: dict[str, TensorType] = {}
        self._bodies: list[_Body | None] = []

    def add(self) -> None:
        """Append it to the pieces. Raises ValuesNeeded if it has to be a host step."""
        for net in self._nets:
            self._bodies.append(self._lay_out(net) if net else None)
        condition = self._type_within(self._operation.call.inputs[0])
        _require(condition.dtype == np.bool_ and is_same(condition.nbytes, 1))
        written_if = {name: self._writers(name) for name in self._results}
        for name in (name for name, writers in written_if.items() if writers and name in self._pieces.latest):
            self._type_before(name)
        for name in self._results.keys() & self._given.keys():
            _require(self._given[name].plain() is self._results[name])
            written_if[name] = frozenset()
        compiled, nested = self._compile()
        self._pieces.add_nested(self._operation, compiled, nested, list(self._given), written_if)

    def _lay_out(self, net: Program) -> _Body:
        pieces = Pieces(self._pieces.compiler, self._type_within, net.weights, self._pieces.counted)
        for operation in net.operations:
            add_operation(pieces, net, operation)
        layout = Layout(pieces, lambda name: True, net)
        for name, type in layout.results.items():
            _require(self._results.setdefault(name, type) is type and not type.outer_axis)
        pieces.counted.append(net)
        return _Body(layout, len(pieces.counted) - 1)

    def _type_within(self, name: str) -> TensorType:
        """The type that the next net finds. A loop's body follows its test."""
        if self._is_loop and self._bodies and _always_writes(self._bodies[0], name):
            return self._results[name]
        return self._type_before(name)

    def _type_before(self, name: str) -> TensorType:
        """The type in which the nets see a value from before the operator, which becomes one of its inputs."""
        type = self._pieces.type_of(name)
        _require(type.is_native)
        self._given[name] = type = type.but(view=None, constant=type.constant and not type.view)
        if name in self._written:
            return type.plain()
        is_weight = self._pieces.is_as_before(name) and (type.constant or self._program.once) and type.is_static
        return type.but(constant=is_weight and type.may_be_constant, may_be_constant=True)

    def _writers(self, name: str) -> frozenset[int]:
        """The nets of which one must have run for the blob to be written. Empty if it always is."""
        always = [_always_writes(body, name) for body in self._bodies]
        if always[0] if self._is_loop else all(always):
            return frozenset()
        bodies = (body for body in self._bodies if body and name in body.layout.results)
        return frozenset().union(*(body.layout.written_if.get(name, [body.number]) for body in bodies))

    def _compile(self) -> tuple[Compiled, _NestedNets]:
        threads = self._pieces.compiler.threads
        inputs, outputs = (
            {name: Tensor(type.spec(), Buffer(type.nbytes)) for name, type in types.items()}
            for types in (self._given, self._results)
        )
        steps, tensors = Steps(threads), inputs | outputs
        for name in (name for name in outputs if name in inputs):
            moves.copy(steps, inputs[name], outputs[name])
        buffers: dict[Home, Buffer] = {name: tensor.buffer for name, tensor in tensors.items()}
        shared: dict[Hoisted | Shared, Buffer] = {each: Buffer(0) for each in Shared}
        shared |= {each: Buffer(0) for body in filter(None, self._bodies) for each in body.layout.hoisted}
        first, second = (_inlined(body, buffers | shared, threads) for body in self._bodies)
        condition = tensors[self._operation.call.inputs[0]]
        flow = while_loop(first, condition, second) if self._is_loop else if_else(condition, first, second)
        code = joined(schedule(steps.nodes, threads).code, flow)

        tensor_lists = list(inputs.values()), list(outputs.values())
        lowered = Lowered([], *tensor_lists, list(self._given.values()), list(self._results.values()), {}, None)
        compiled, slots = Compiled(lowered, threads, code), {name: at for at, name in enumerate(inputs)}
        compiled.overwritable = [[slots[name]] if name in slots else [] for name in outputs]
        bodies = [(body.layout, part) for body, part in zip(self._bodies, (first, second), strict=True) if body]
        return compiled, _NestedNets({buffer: home for home, buffer in shared.items()}, code, bodies)


class _NestedNets:
    """Traces a step of the joined code back to its nested net. Implements `pieces.Nested`."""

    def __init__(self, homes: Mapping[Buffer, Hoisted | Shared], code: Code, bodies: list[tuple[Layout, Code]]) -> None:
        self.homes = homes
        self._layouts = [layout for layout, _ in bodies]
        numbers = {id(step.arguments): number for number, step in enumerate(code.steps)}
        self._starts: list[int] = []
        self._pieces: list[tuple[Layout, int]] = []
        for layout, own in bodies:
            start = numbers[id(own.steps[0].arguments)] + 1  # after the step that counts the run
            for at, piece in enumerate(layout.pieces):
                self._starts.append(start)
                self._pieces.append((layout, at))
                start += len(piece.compiled.code.steps)

    def error(self, failure: StepFailed) -> NetError:
        """The user's error, which names the nested operator."""
        layout, inner = self._locate(failure)
        return layout.error(inner)

    def left_behind(self, failure: StepFailed | None) -> Mapping[str, TensorType | None]:
        """What the nets have left in blobs after a failure, or else after an interruption at any step."""
        if failure is None:
            return dict.fromkeys(name for layout in self._layouts for name in layout.spoilable())
        layout, inner = self._locate(failure)
        return layout.left_behind(inner.piece, True, inner)

    def _locate(self, failure: StepFailed) -> tuple[Layout, StepFailed]:
        found = bisect.bisect(self._starts, failure.step) - 1
        layout, piece = self._pieces[found]
        return layout, failure.moved(piece, failure.step - self._starts[found])


def _inlined(body: _Body | None, buffers: Mapping[Home, Buffer], threads: int) -> Code:
    """A step that counts the run, and then the net's code with these buffers for its memory."""
    if body is None:
        return Code()
    steps, layout = Steps(threads), body.layout
    steps.run(_count_run, Tensor(Spec((1,), np.int64), buffers[Shared.RUN_COUNTS], 8 * body.number))
    homes = {**buffers, None: steps.scratch((layout.arena_bytes,), np.uint8).buffer}
    parts = (
        code.relocated({buffer: (homes[home], offset) for buffer, (home, offset) in places.items()})
        for code, places in zip(layout.codes(), layout.places(), strict=True)
    )
    return joined(schedule(steps.nodes, threads).code, *parts)


def _always_writes(body: _Body | None, name: str) -> bool:
    return body is not None and name in body.layout.results and name not in body.layout.written_if


def _require(holds: bool) -> None:
    if not holds:
        raise ValuesNeeded


@kernel
def _count_run(count: Flat) -> None:
    count[0] += 1
