"""A step net: its operators are checked and lowered once, and their kernel calls are repeated for each time step."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from netbrew.ops._schema.call import Call
from netbrew.ops._schema.errors import NetError
from netbrew.ops._ir.steps import Moving
from netbrew.ops._ir.tensor import Buffer
from netbrew.ops.kit import PLAIN, OperatorError, Spec, Steps, Tensor, ValuesNeeded, did_you_mean
from netbrew.ops._cpu import copying as moves
from netbrew.proto import caffe2_pb2


@dataclass(eq=False)
class Value:
    """One version of a step net's blob. With no `home`, it lasts for one time step."""

    spec: Spec
    home: Moving | None = None
    wanted: bool = False
    fixed: bool = False  # an input of the recurrent operator, and so the same in every time step

    def can_last(self, changing: Container[Buffer]) -> bool:
        """Whether all time steps' values can lie side by side until the loop has ended."""
        return self.home is None or (self.home.stride == self.spec.nbytes and self.home.tensor.buffer not in changing)

    def over_time(self, steps: Steps, length: int) -> Tensor:
        """All time steps' values, for one that `can_last`."""
        shape = length, *self.spec.shape
        self.home = self.home or Moving(steps.scratch(shape, self.spec.dtype), self.spec.nbytes)
        return Tensor(self.spec.like(shape), self.home.tensor.buffer, self.home.tensor.offset)


class Node(NamedTuple):
    call: Call
    inputs: list[Value]
    outputs: list[Value]


class StepNet:
    """`blobs` has the last version of each name. Give values their homes, and then `lower` it."""

    def __init__(self, net: caffe2_pb2.NetDef, name: str, given: Mapping[str, Value]) -> None:
        self.name = name
        self.blobs = dict(given)
        self.nodes: list[Node] = []
        for index, op_def in enumerate(net.op):
            with self._blaming(index, op_def.type):
                self.nodes.append(self._trace(Call(op_def)))
        self.made = {value for node in self.nodes for value in node.outputs}
        self.read = {value for node in self.nodes for value in node.inputs}

    def lower(self, body: Body) -> None:
        for index, node in enumerate(self.nodes):
            with self._blaming(index, node.call.operator.name):
                body.add(node)

    def _trace(self, call: Call) -> Node:
        if call.operator.host:
            raise OperatorError("runs in Python, which a step net's operators can't")
        for name in call.inputs:
            if name not in self.blobs:
                cause = f'reads "{name}", which is neither linked, nor an input, nor written earlier in the step'
                raise OperatorError(cause, did_you_mean(name, self.blobs))
        for name in call.outputs:
            if name in self.blobs and self.blobs[name].fixed:
                raise OperatorError(f'writes "{name}", which belongs to the outer net')
        inputs = [self.blobs[name] for name in call.inputs]
        try:
            outputs = [Value(spec) for spec in call.infer([value.spec for value in inputs])]
        except ValuesNeeded as need:
            if any(value.fixed and value.spec.value is None for value in inputs):
                raise  # the runtime comes back with the inputs' contents
            raise OperatorError(f"{need}, but a step net's shapes must be the same in every time step") from None
        if any(value.spec.dtype not in PLAIN for value in outputs):
            raise OperatorError("gives something other than numbers, which a step net's operators can't")
        for value in inputs:
            value.wanted = True
        self.blobs.update(zip(call.outputs, outputs, strict=False))
        return Node(call, inputs, outputs)

    @contextlib.contextmanager
    def _blaming(self, index: int, type: str) -> Iterator[None]:
        try:
            yield
        except NetError as error:
            raise error.at(f"{type} (op {index} of its {self.name})") from None


class Body:
    """The kernel calls of one time step. To them, all that stays the same between time steps is steady."""

    def __init__(self, outer: Steps) -> None:
        self.steps = Steps(outer.threads, outer.seed)
        self._outer = outer
        self._buffers: dict[Value, Buffer] = {}
        self._homes: dict[Buffer, Moving] = {}

    def tensor(self, value: Value) -> Tensor:
        if value not in self._buffers:
            if value.home is None:
                buffer = self.steps.scratch(value.spec.shape, value.spec.dtype).buffer
            else:
                buffer = Buffer(value.spec.nbytes, steady=value.fixed)
                self._homes[buffer] = value.home
            buffer.wanted = value.wanted
            self._buffers[value] = buffer
        return Tensor(value.spec, self._buffers[value])

    def add(self, node: Node) -> None:
        inputs, outputs = ([self.tensor(value) for value in values] for values in (node.inputs, node.outputs))
        last_in, last_out = node.call.layouts(inputs, outputs, [False] * len(inputs))
        sources, targets = list(map(self._staged, inputs, last_in)), list(map(self._staged, outputs, last_out))
        self._relayout(inputs, sources)
        node.call.lower(self.steps, sources, targets)
        self._relayout(targets, outputs)
        if self.steps.turn_buffer:
            raise OperatorError("draws random numbers, which a step net's operators can't")

    def repeat(self, times: range) -> None:
        self._outer.repeat(self.steps, times, self._homes)

    def _staged(self, tensor: Tensor, channels_last: bool) -> Tensor:
        if not channels_last:
            return tensor
        return Tensor(tensor, self.steps.scratch(tensor.shape, tensor.dtype).buffer, channels_last=True)

    def _relayout(self, sources: list[Tensor], targets: list[Tensor]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if source is not target:
                moves.relayout(self.steps, source, target)
