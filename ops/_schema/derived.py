"""Gradient operators whose shape rules follow from their forward operators'."""

from __future__ import annotations

import inspect
from typing import Any, Unpack

from netbrew.ops._schema.errors import OperatorError, ShapeError
from netbrew.ops._schema.gradient import GradientOp
from netbrew.ops._schema.registry import Operator, Options, register
from netbrew.ops._schema.slots import Slots, call_by_name
from netbrew.ops._schema.spec import Spec, type_name


def gradient_operator(forward: Operator, reads: str, writes: str, **options: Unpack[Options]) -> Operator:
    """Define `<forward>Gradient`, and make it the forward operator's gradient.

    `reads` and `writes` are as in GradientOp, with `?` after optional names. It must read every required forward input:
    the forward rule then vouches for those, outputs and their gradients must match its results, and `dX` is like `X`.
    """
    inputs, outputs = Slots.parse(reads), Slots.parse(writes)
    needed = [*forward.inputs.names[: forward.inputs.least], *(name[1:] for name in outputs.names)]
    for name in (name for name in needed if name not in inputs):
        hint = f"For one that doesn't, define it with @operator, and give {forward.name} a GradientOp as its gradient."
        raise OperatorError(f"the gradient of {forward.name} must read {name}, since its shapes follow from that", hint)

    def rule(*specs: Spec | None, **arguments: Any) -> list[Spec]:
        named = inputs.bind(specs)
        result = call_by_name(forward.rule, forward.inputs.bind([]) | named | arguments | {"num_outputs": 1})
        results = Slots.parse(str(forward.outputs)).bind([result] if isinstance(result, Spec) else result)
        for name, expected in results.items():
            for given in filter(None, (named.get(name), named.get(f"d{name}"))):
                given.require_shape(expected.shape, f"to match the output of {forward.name}")
                if given.dtype != expected.dtype:
                    raise ShapeError(f"{given} is {type_name(given.dtype)}, but must be {type_name(expected.dtype)}")
        return [named[name[1:]].like() for name in outputs.names if named[name[1:]] is not None]

    kind = inspect.Parameter
    keywords = [p for p in inspect.signature(forward.rule).parameters.values() if p.kind is kind.KEYWORD_ONLY]
    positional = [
        kind(name, kind.POSITIONAL_OR_KEYWORD, default=kind.empty if index < inputs.least else None)
        for index, name in enumerate(inputs.names)
    ]
    rule.__signature__ = inspect.Signature(positional + keywords)  # type: ignore[attr-defined]
    rule.__wrapped__ = forward.rule  # type: ignore[attr-defined]  # where the arguments' annotations are resolved
    rule.__annotations__ = forward.rule.__annotations__

    forward.gradient = GradientOp(" ".join(inputs.names), " ".join(outputs.names), f"{forward.name}Gradient")
    defaults: Options = {"outputs": writes, "types": forward.types}
    return register(Operator(forward.gradient.type, rule, doc=f"The gradient of {forward.name}.", **defaults | options))
