"""A product and the cheap operators after it, as one call: they are applied while each sum is still in a register."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from netbrew.ops._ir import Epilogue, Steps, Tensor, lower_call
from netbrew.ops._library.fused.group import Group, Unsuited
from netbrew.ops._library.norm.batch import Settings, factor_and_offset
from netbrew.ops._schema import Call, Flat, Spec, call_by_name, kernel, parameters


def _affine(steps: Steps, epilogue: Epilogue, Y: Tensor, scale: Tensor, bias: Tensor, order: str) -> Epilogue:
    if Y.ndim > 2 and Y.channels_last != (order == "NCHW"):
        raise Unsuited  # its channels aren't the product's columns
    if not epilogue.scale and not epilogue.bias:
        return replace(epilogue, scale=scale, bias=bias)
    with steps.hoist(epilogue.scale, epilogue.bias, scale, bias):
        factor, offset = (steps.scratch((scale.size,), scale.dtype) for _ in range(2))
        steps.run(_compose, scale, bias, epilogue.scale, epilogue.bias, factor, offset)
    return replace(epilogue, scale=factor, bias=offset)


def _batch_norm(
    steps: Steps,
    epilogue: Epilogue,
    Y: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    settings: Settings,
) -> Epilogue:
    return _affine(
        steps, epilogue, Y, *factor_and_offset(steps, scale, bias, mean, var, settings.epsilon), settings.order
    )


def _residual(steps: Steps, epilogue: Epilogue, Y: Tensor, others: list[Tensor]) -> Epilogue:
    others[0].require_shape(Y.shape)
    return replace(epilogue, addend=others[0])


# What can follow a product. A chain has any number of the first stage, and then at most one of each of the others.
_FOLLOWERS: dict[str, tuple[int, Callable[..., Epilogue]]] = {
    "SpatialBN": (0, _batch_norm),
    "AffineChannel": (0, _affine),
    "Sum": (1, _residual),
    "Add": (1, _residual),
    "Relu": (2, lambda steps, epilogue: replace(epilogue, low=0.0, high=math.inf)),
    "Clip": (2, lambda steps, epilogue, min, max: replace(epilogue, low=min, high=max)),
}


class Chain(Group):
    """A product, and then followers that each read the output before them."""

    def __init__(self, *calls: Call) -> None:
        self.calls = calls
        super().__init__(*calls, lead=calls[0])
        self.fallback = (Chain(*calls[:-1]), calls[-1]) if len(calls) > 2 else calls

    @staticmethod
    def can_lead(call: Call) -> bool:
        return call.operator.lower is not None and "epilogue" in parameters(call.operator.lower)

    @staticmethod
    def can_follow(earlier: Sequence[Call], call: Call, slot: int) -> bool:
        """Whether `call` can join the earlier ones, whose output it reads as its input number `slot`."""
        if call.operator.name not in _FOLLOWERS or len(call.outputs) != 1:  # SpatialBN has more while it trains
            return False
        stage = _FOLLOWERS[call.operator.name][0]
        reached = _FOLLOWERS[earlier[-1].operator.name][0] if len(earlier) > 1 else 0
        return (len(call.inputs) == 2 if stage == 1 else slot == 0) and (stage > reached or stage == reached == 0)

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        flow = self.flow(inputs)
        if any(made[0].shape != flow[0][1][0].shape for _, made in flow):
            raise Unsuited
        return flow[-1][1]

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        """The product's layouts. A residual is stored like the output."""
        count = len(self.lead.inputs)
        last_in, last_out = self.lead.layouts(inputs[:count], outputs, channels_last[:count])
        return [*last_in, *(last_out[0] and spec.shape == outputs[0].shape for spec in inputs[count:])], last_out

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        own = inputs[: len(self.lead.inputs)]
        lower_call(steps, self.lead, own, outputs, epilogue=self.epilogue(steps, inputs, outputs[0]))

    def epilogue(self, steps: Steps, inputs: Sequence[Tensor], Y: Tensor) -> Epilogue:
        """The product's bias, and all that the followers do."""
        epilogue = Epilogue(bias=self.lead.operator.inputs.bind(inputs[: len(self.lead.inputs)])["b"])
        for call, sources in zip(self.calls[1:], self.sources[1:], strict=True):
            given = [inputs[source] if isinstance(source, int) else None for source in sources]
            others = [tensor for tensor in given if tensor is not None]
            named = call.arguments | call.operator.inputs.bind(given) | {"Y": Y, "others": others}
            epilogue = call_by_name(_FOLLOWERS[call.operator.name][1], named, steps, epilogue)
        return epilogue


@kernel
def _compose(scale: Flat, bias: Flat, first_scale: Flat, first_bias: Flat, factor: Flat, offset: Flat) -> None:
    for c in range(len(scale)):
        factor[c] = scale[c] * first_scale[c] if len(first_scale) else scale[c]
        offset[c] = scale[c] * first_bias[c] + bias[c] if len(first_bias) else bias[c]
