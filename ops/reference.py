"""The operator reference, written from the registry: `python -m netbrew.ops.reference > docs/operators.md`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence

from netbrew.ops._schema import (
    ANY,
    FLOATS,
    INDICES,
    NUMBERS,
    PLAIN,
    TENSORS,
    Backward,
    Call,
    Operator,
    Parameter,
    Ref,
    Refused,
    Slots,
    Types,
    default_output_count,
    describe,
    find_operator,
    is_gradient_type,
    operator_names,
    type_name,
)
from netbrew.proto.caffe2_pb2 import OperatorDef

__all__ = ["families", "page"]

_FAMILIES = "netbrew.ops._library."
_GROUPS = {FLOATS: "floats", INDICES: "indices", NUMBERS: "numbers", PLAIN: "plain", ANY: "any"}
_INTRODUCTION = """\
# Operators

`make reference` writes this page from the operators' definitions. [Your own operators](own-operators.md) shows how to
add one.

A heading reads `Type(inputs) → outputs`. A name with `?` may be left out, and one with `*` stands for any number of
blobs. An argument is shown with its default, if it has one. A gradient of *second order* can be differentiated again;
asking that of a *first order* one is an error that names the operator. The backward pass *stops* at an operator whose
outputs don't change smoothly, and is refused at one whose gradient is *none*. Gradient operators are in brackets.

| Element types | Stand for |
| --- | --- |"""


def families() -> dict[str, list[Operator]]:
    """netbrew's own operators by family, without the gradient operators."""
    found: dict[str, list[Operator]] = {}
    for operator in map(find_operator, operator_names()):
        if (module := operator.rule.__module__).startswith(_FAMILIES) and not _is_gradient(operator.name):
            found.setdefault(module.removeprefix(_FAMILIES).partition(".")[0], []).append(operator)
    return dict(sorted(found.items()))


def page() -> str:
    """The reference, in Markdown."""
    grouped = families()
    lines = [_INTRODUCTION, *(f"| {name} | {', '.join(map(type_name, types))} |" for types, name in _GROUPS.items())]
    lines += ["", "| Family | Operators |", "| --- | --- |"]
    lines += [f"| [{name}](#{name}) | {', '.join(each.name for each in group)} |" for name, group in grouped.items()]
    for name, group in grouped.items():
        lines += ["", f"## {name.capitalize()}", *(line for operator in group for line in _entry(operator, group))]
    return "\n".join(lines) + "\n"


def _entry(operator: Operator, family: Sequence[Operator]) -> Iterator[str]:
    outputs = Slots.parse(operator.outputs) if isinstance(operator.outputs, str) else "as its arguments say"
    yield f"\n### `{operator.name}({operator.inputs}){f' → {outputs}' if str(outputs) else ''}`\n"
    yield " ".join(operator.doc.split())
    facts = {
        "Arguments": _arguments(operator, family),
        "Types": _types(operator),
        "Gradient": _gradient(operator),
    }
    yield "\n" + " ".join(f"**{title}:** {text}." for title, text in facts.items() if text)


def _arguments(operator: Operator, family: Sequence[Operator]) -> str:
    """A long list is given once."""
    leaves = [leaf for parameter in operator.arguments for leaf in parameter.leaves()]
    first = next(other for other in family if other.arguments == operator.arguments)
    return f"as for {first.name}" if first is not operator and len(leaves) > 5 else ", ".join(map(_argument, leaves))


def _argument(parameter: Parameter) -> str:
    name, default, kind = parameter.argument, parameter.default, describe(parameter.hint)
    if default is inspect.Parameter.empty:
        return f"`{name}` ({kind}, required)"
    if default in (None, ()):
        return f"`{name}` ({kind})"
    shown = list(default) if isinstance(default, tuple) else default.decode() if isinstance(default, bytes) else default
    return f"`{name}={shown!r}`" + (f" ({kind})" if " or " in kind else "")


def _types(operator: Operator) -> str:
    def names(types: Types) -> str:
        if types == TENSORS:
            return "any, or quantized"
        return _GROUPS.get(types) or " or ".join(map(type_name, types))

    if isinstance(operator.types, Mapping):
        return "; ".join(f"`{inputs}` {names(types)}" for inputs, types in operator.types.items())
    return names(operator.types) if str(operator.inputs) else ""


def _gradient(operator: Operator) -> str:
    """Found by differentiating the samples, which runs nothing."""
    if operator.gradient is None:
        return "none"
    emitted: set[str] = set()

    def add(op_def: OperatorDef, inputs: Sequence[Ref], outputs: int) -> list[Ref]:
        emitted.add(op_def.type)
        return ["made"] * outputs

    results = []
    for sample in operator.samples:
        if not isinstance(sample, Refused):
            op = sample.op_def(operator.name, default_output_count(operator.name, len(sample.inputs)) or 1)
            results += Call(op).differentiate(Backward(op, add), op.input, op.output, op.output)
    if not results and f"{operator.name}Gradient" in operator_names():
        return f"first order ({operator.name}Gradient)"
    if not any(results):
        return "stops"
    order = "second" if all(find_operator(name).gradient for name in emitted) else "first"
    named = ", ".join(sorted(filter(_is_gradient, emitted)))
    return f"{order} order ({named})" if named else f"{order} order"


def _is_gradient(name: str) -> bool:
    return is_gradient_type(name) or name.endswith("Grad")


if __name__ == "__main__":
    print(page(), end="")
