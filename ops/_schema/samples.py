"""Sample calls. They stand beside each operator, and the generic tests run them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netbrew.ops._schema.spec import Array, Shape
from netbrew.proto import caffe2_pb2
from netbrew.proto.arguments import make_argument

Draw: TypeAlias = Callable[[np.random.Generator], Any]


class Sample:
    """A call that works. An input is a shape (of float32 from about -2 to 2), an array, or a function of a generator.

    Keywords are the operator's arguments. `outputs` is their number, if it isn't the least that the operator takes.
    """

    def __init__(self, *inputs: Shape | Array | Draw, outputs: int | None = None, **arguments: Any) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.arguments = arguments

    def draw(self, rng: np.random.Generator) -> list[Any]:
        return [_spread(rng, item) if isinstance(item, tuple) else _copy_or_call(item, rng) for item in self.inputs]

    def op_def(self, type: str, default_outputs: int) -> caffe2_pb2.OperatorDef:
        return caffe2_pb2.OperatorDef(
            type=type,
            input=[f"in{index}" for index in range(len(self.inputs))],
            output=[f"out{index}" for index in range(default_outputs if self.outputs is None else self.outputs)],
            arg=[make_argument(name, value) for name, value in self.arguments.items()],
        )


class Refused(Sample):
    """A call that must raise an error with `says` in its message."""

    def __init__(self, *inputs: Shape | Array | Draw, says: str, outputs: int | None = None, **arguments: Any) -> None:
        super().__init__(*inputs, outputs=outputs, **arguments)
        self.says = says


def uniform(shape: Shape, low: float, high: float, dtype: DTypeLike = np.float32) -> Draw:
    """A sample's input, drawn evenly from `low` to `high`."""
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def positive(shape: Shape) -> Draw:
    """A sample's input of float32 from 0.5 to 2."""
    return uniform(shape, 0.5, 2)


def integers(shape: Shape, low: int, high: int, dtype: DTypeLike = np.int32) -> Draw:
    """Random integers from `low` up to, and without, `high`."""
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def _spread(rng: np.random.Generator, shape: Shape) -> Array:
    """Values that keep their distance from zero and from each other, so that finite differences meet no kinks."""
    size = int(np.prod(shape))
    magnitudes = (rng.permutation(size) + rng.uniform(0.3, 0.7, size)) * (2 / max(size, 1))
    return np.asarray((magnitudes * rng.choice([-1, 1], size)).reshape(shape), np.float32)


def _copy_or_call(item: Array | Draw, rng: np.random.Generator) -> Any:
    return item(rng) if callable(item) else np.array(item)
