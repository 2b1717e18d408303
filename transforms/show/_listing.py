"""A net as text, an operator to a line."""

from __future__ import annotations

from collections.abc import Iterator

from netbrew import ops
from netbrew.transforms._net_defs import NetLike
from netbrew.transforms.show._flow import Flow, Shapes, Step, Version
from netbrew.transforms.show._text import abridged, counted, name_text, quoted, spec_text

_MOST_BLOBS = 12


def listing(net: NetLike, shapes: Shapes | None = None, *, init_net: NetLike | None = None) -> str:
    """The net's inputs, operators and outputs, with the shapes that follow from `shapes` and from the init net.

    Tuning hints and arguments at their defaults are left out, and long arguments are abridged.
    """
    flow = Flow(net, shapes, init_net).with_shapes()
    inputs = [version for version in flow.inputs.values() if not version.is_parameter]
    name = f"net {quoted(flow.net_def.name)}" if flow.net_def.name else "unnamed net"
    lines = [f"{name}, {counted(len(flow.steps), 'operator')}"]
    lines += [f"inputs: {_declarations(inputs)}"] if inputs else []
    lines += _body(flow, "")
    lines += [f"outputs: {_declarations(flow.outputs)}"] if flow.outputs else []
    return "\n".join(lines)


def step_text(step: Step) -> str:
    """As in `y: 8x10 = FC(x, w, b, axis=2)`."""
    reads = [abridged([name_text(version.name) for version in step.named_inputs], _MOST_BLOBS)] if step.op.input else []
    call = f"{name_text(step.type)}({', '.join([*reads, *settings_text(step)])})"
    return f"{_declarations(step.named_outputs)} = {call}" if step.op.output else call


def settings_text(step: Step) -> list[str]:
    return [f"{name}={setting}" for name, setting in step.settings.items()]


def _body(flow: Flow, indent: str) -> Iterator[str]:
    width = len(str(len(flow.steps) - 1)) + 2
    for step in flow.steps:
        remark = step.problem if ops.is_operator(step.type) else "not an operator of netbrew's"
        yield f"{indent}{step.index:{width}}  {step_text(step)}" + (f"  # {remark}" if remark else "")
        inner = indent + " " * (width + 4)
        for name, nested in step.nested.items():
            yield f"{inner}{name_text(name)}:" + ("" if nested.steps else " empty")
            yield from _body(nested, inner)


def _declarations(versions: list[Version]) -> str:
    return abridged([name_text(v.name) + (f": {spec_text(v.spec)}" if v.spec else "") for v in versions], _MOST_BLOBS)
