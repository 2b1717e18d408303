"""How an operator says what its gradient is: by emitting other operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from netbrew.proto import caffe2_pb2
from netbrew.proto.arguments import make_argument

Ref: TypeAlias = Any  # a tensor of the graph that is being differentiated, to be passed on and nothing else

ZERO_FOR_INTEGERS = "zero_for_integers"
"""An argument of any gradient operator: for integers or bools that it can't take, it gives zeros and not an error."""

_OF_THE_FORWARD_PASS = ("NegateGradient", "StopGradient", "ZeroGradient")


def is_gradient_type(name: str) -> bool:
    """Whether operators of this type compute a gradient, as far as the name says."""
    return name.endswith("Gradient") and name not in _OF_THE_FORWARD_PASS


class Slices(NamedTuple):
    """A sparse gradient: `values` belong to the rows `indices`, and add up where a row repeats."""

    indices: Ref
    values: Ref


@dataclass(frozen=True)
class GradientOp:
    """A gradient that is one operator, which gets the forward operator's arguments.

    `reads` names the forward inputs and outputs, and `dY` for an output Y; `writes` has `dX` for an input X. Names of
    optional inputs that weren't given are left out. `type` is the forward type and "Gradient" by default.
    """

    reads: str
    writes: str
    type: str = ""


class Backward:
    """What a gradient function builds with: `g.Mul(dY, X)` adds that operator and returns its output."""

    def __init__(
        self, forward: caffe2_pb2.OperatorDef, add: Callable[[caffe2_pb2.OperatorDef, Sequence[Ref], int], list[Ref]]
    ) -> None:
        self.forward = forward
        self._add = add

    def emit(self, type: str, *inputs: Ref, outputs: int = 1, inherit: bool = False, **arguments: Any) -> Any:
        """Add an operator, and return its output, or a list of them if `outputs` isn't 1.

        With `inherit` it also gets the forward operator's arguments. Inputs and arguments that are None are left out.
        """
        op_def = caffe2_pb2.OperatorDef(type=type, name="", is_gradient_op=True)
        if inherit:
            op_def.arg.extend(argument for argument in self.forward.arg if argument.name not in arguments)
            if self.forward.engine:
                op_def.engine = self.forward.engine
        op_def.arg.extend(make_argument(name, value) for name, value in arguments.items() if value is not None)
        if self.forward.HasField("device_option"):
            op_def.device_option.CopyFrom(self.forward.device_option)
        results = self._add(op_def, [ref for ref in inputs if ref is not None], outputs)
        return results[0] if outputs == 1 else results

    def filled(self, like: Ref, value: float) -> Ref:
        """A tensor of `like`'s shape and float type, with one value throughout."""
        return self.emit("ConstantFill", like, value=float(value), dtype_from_input=1)

    def dense(self, gradient: Ref | Slices, like: Ref) -> Ref:
        """The gradient of `like` as a full tensor."""
        if not isinstance(gradient, Slices):
            return gradient
        return self.emit("SparseToDense", *gradient, like, wrap_indices=1)  # as Gather does

    def __getattr__(self, type: str) -> Callable[..., Any]:
        if not type[0].isupper():
            raise AttributeError(type)
        return lambda *inputs, **options: self.emit(type, *inputs, **options)


def no_gradient(g: Backward) -> tuple[()]:
    """The rule of an operator that isn't differentiable in any input: the backward pass stops there."""
    return ()
