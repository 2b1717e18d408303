"""A product and the cheap operators after it, as one call: they are applied while each sum is still in a register."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from netbrew.ops._call import Call
from netbrew.ops._errors import ShapeError
from netbrew.ops._families.norm.batch import Settings, factor_and_offset
from netbrew.ops._native.kernel import Flat, kernel
from netbrew.ops._slots import call_by_name, parameters
from netbrew.ops._spec import Spec
from netbrew.ops._steps import Steps
from netbrew.ops._tensor import Tensor
from netbrew.ops.vector.product import Finish

T = TypeVar("T")


def _affine(steps: Steps, finish: Finish, Y: Tensor, scale: Tensor, bias: Tensor, order: str) -> Finish:
    if Y.ndim > 2 and Y.channels_last != (order == "NCHW"):
        raise ShapeError("its channels aren't the product's columns")
    if not finish.scale and not finish.bias:
        return replace(finish, scale=scale, bias=bias)
    with steps.derived_from(finish.scale, finish.bias, scale, bias):
        factor, offset = (steps.scratch((scale.size,), scale.dtype) for _ in range(2))
        steps.run(_compose, scale, bias, finish.scale, finish.bias, factor, offset)
    return replace(finish, scale=factor, bias=offset)


def _batch_norm(
    steps: Steps, finish: Finish, Y: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, settings: Settings
) -> Finish:
    return _affine(
        steps, finish, Y, *factor_and_offset(steps, scale, bias, mean, var, settings.epsilon), settings.order
    )


def _residual(steps: Steps, finish: Finish, Y: Tensor, others: list[Tensor]) -> Finish:
    others[0].require_shape(Y.shape)
    return replace(finish, addend=others[0])


# What can follow a product. A chain has any number of the first stage, and then at most one of each of the others.
_FOLLOWERS: dict[str, tuple[int, Callable[..., Finish]]] = {
    "SpatialBN": (0, _batch_norm),
    "AffineChannel": (0, _affine),
    "Sum": (1, _residual),
    "Add": (1, _residual),
    "Relu": (2, lambda steps, finish: replace(finish, low=0.0, high=math.inf)),
    "Clip": (2, lambda steps, finish, min, max: replace(finish, low=min, high=max)),
}


class Fused:
    """Stands in for a Call. Where the shapes don't suit it, it raises, and `shorter` and `last` must run apart."""

    def __init__(self, shorter: Call | Fused, last: Call, slot: int) -> None:
        """`last` reads the output of `shorter` as its input number `slot`."""
        self.shorter, self.last = shorter, last
        self._slot = slot
        self.operator: Any = shorter.operator
        self.inputs: list[str] = [*shorter.inputs, *last.inputs[:slot], *last.inputs[slot + 1 :]]
        self.outputs = last.outputs

    @staticmethod
    def can_lead(call: Call) -> bool:
        return call.operator.lower is not None and "finish" in parameters(call.operator.lower)

    @staticmethod
    def can_follow(chain: Call | Fused, call: Call, slot: int) -> bool:
        if call.operator.name not in _FOLLOWERS or len(call.outputs) != 1:  # SpatialBN has more while it trains
            return False
        stage = _FOLLOWERS[call.operator.name][0]
        reached = _FOLLOWERS[chain.last.operator.name][0] if isinstance(chain, Fused) else 0
        return (len(call.inputs) == 2 if stage == 1 else slot == 0) and (stage > reached or stage == reached == 0)

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        earlier, others = self._split(inputs)
        (product,) = self.shorter.infer(earlier)
        results = self.last.infer(self._beside(others, product))
        results[0].require_shape(product.shape)
        return results

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        earlier, others = self._split(inputs)
        last_in, last_out = self.shorter.layouts(earlier, outputs, self._split(channels_last)[0])
        return [*last_in, *(last_out[0] and spec.shape == outputs[0].shape for spec in others)], last_out

    def may_overwrite(self, output: int) -> list[int]:
        return []

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (head, own), *followers = self._members(inputs)
        finish = Finish(bias=head.operator.inputs.bind(own)["b"])
        for call, given in followers:
            others = [tensor for tensor in given if tensor is not None]
            named = call.arguments | call.operator.inputs.bind(given) | {"Y": outputs[0], "others": others}
            finish = call_by_name(_FOLLOWERS[call.operator.name][1], named, steps, finish)
        head.lower(steps, own, outputs, finish=finish)

    def _members(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Call, list[Any]]]:
        """Each operator with its inputs, of which the one that never reaches memory is None."""
        earlier, others = self._split(inputs)
        yield from self.shorter._members(earlier) if isinstance(self.shorter, Fused) else [(self.shorter, earlier)]
        yield self.last, self._beside(others, None)

    def _split(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        count = len(self.shorter.inputs)
        return list(items[:count]), list(items[count:])

    def _beside(self, others: list[Any], product: Any) -> list[Any]:
        return [*others[: self._slot], product, *others[self._slot :]]


@kernel
def _compose(scale: Flat, bias: Flat, first_scale: Flat, first_bias: Flat, factor: Flat, offset: Flat) -> None:
    for c in range(len(scale)):
        factor[c] = scale[c] * first_scale[c] if len(first_scale) else scale[c]
        offset[c] = scale[c] * first_bias[c] + bias[c] if len(first_bias) else bias[c]
