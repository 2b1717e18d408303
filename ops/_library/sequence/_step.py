"""A step net: its operators are checked and lowered once, as the body of a loop over the time steps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir import Buffer, lower_inline
from netbrew.ops._schema import Call, Flat, NetError, kernel
from netbrew.ops.kit import PLAIN, OperatorError, Spec, Steps, Tensor, ValuesNeeded, did_you_mean
from netbrew.proto import caffe2_pb2


class Moving(NamedTuple):
    """A place that starts at `tensor`, and lies `stride` bytes further on in each time step."""

    tensor: Tensor
    stride: int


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
    """A recurrent network's step net, traced into nodes and values.

    `blobs` has the last version of each name. Give values their homes, and then add its `loop`. Random operators
    draw by `key`, the time step and their place in the net.
    """

    def __init__(self, net: caffe2_pb2.NetDef, name: str, given: Mapping[str, Value], key: Value | None = None) -> None:
        self.name = name
        self._key = key
        self.blobs = dict(given)
        self.nodes: list[Node] = []
        for index, op_def in enumerate(net.op):
            with self._blaming(index, op_def.type):
                self.nodes.append(self._trace(Call(op_def)))
        self.made = {value for node in self.nodes for value in node.outputs}
        self.read = {value for node in self.nodes for value in node.inputs}

    @contextlib.contextmanager
    def loop(self, steps: Steps, length: int, backwards: bool = False) -> Iterator[Callable[[Value], Tensor]]:
        """Add the loop over the time steps. The block may add to its body, and gets the function that finds a value."""
        with steps.loop(
            length, [value.home.tensor.buffer for value in self.read if value.fixed and value.home]
        ) as index:
            time = length - 1 - index if backwards else index

            @functools.cache
            def tensor(value: Value) -> Tensor:
                place, stride = value.home or (steps.scratch(value.spec.shape, value.spec.dtype), 0)
                return Tensor(value.spec, place.buffer, place.offset + time * stride, False, value.wanted)

            outer = steps.seed, steps.counter
            if self._key:
                counter = steps.scratch((1,), np.int64)
                steps.run(_rng_counter, tensor(self._key), time, counter)
                steps.counter = counter.buffer
            for at, node in enumerate(self.nodes):
                steps.seed = at
                with self._blaming(at, node.call.operator.name):
                    lower_inline(steps, node.call, list(map(tensor, node.inputs)), list(map(tensor, node.outputs)))
                    if steps.counter and not self._key:
                        cause = "draws random numbers, which only the step_net of an operator with a random_key can"
                        raise OperatorError(cause, "Build the operator with recurrent.recurrent_net.")
            steps.seed, steps.counter = outer
            yield tensor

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


@kernel
def _rng_counter(key: Flat, time: int, counter: Flat) -> None:
    counter[0] = (np.int64(key[0]) << 32) + key[1] + time
