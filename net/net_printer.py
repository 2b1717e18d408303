"""A net or a plan's steps as text that reads like the code which builds it. See also `transforms.show.listing`."""

from collections.abc import Iterable, Iterator
from typing import Any

from netbrew.net._runtime import as_net_def
from netbrew.net.core import ExecutionStep, Plan
from netbrew.proto import argument_value
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef

__all__ = ["to_string"]


def to_string(obj: object, factor_prefixes: bool = False, c2_syntax: bool = True) -> str:
    """The text of an operator, a net, an ExecutionStep or a Plan.

    A net's operators read `net.Relu(['x'], ['y'])`, or without `c2_syntax`, `y = Relu(x)`.
    """
    if factor_prefixes:
        raise NotImplementedError("to_string does not support factor_prefixes: leave it out")
    return "\n".join(_lines(obj, c2_syntax))


def _lines(obj: object, c2_syntax: bool) -> Iterator[str]:
    if isinstance(obj, OperatorDef):
        yield from _operator(obj, None)
    elif isinstance(obj, Plan):
        for step in obj.Steps():
            yield from _step(step, c2_syntax)
    elif isinstance(obj, ExecutionStep):
        yield from _step(obj, c2_syntax)
    else:
        yield from _net(as_net_def(obj), c2_syntax)


def _step(step: ExecutionStep, c2_syntax: bool) -> Iterator[str]:
    proto, nets = step.Proto(), {net.Name(): net for net in step.Nets()}
    body: list[str] = []
    for part in [*step.Substeps(), *(nets[name] for name in proto.network)]:
        lines = list(_lines(part, c2_syntax))
        body += _block(f"step({str(part)!r})", lines) if proto.concurrent_substeps else lines
        if proto.should_stop_blob and not proto.concurrent_substeps:
            body.append(f"stop_if({proto.should_stop_blob})")
    if proto.concurrent_substeps:
        body = _block("parallel()", body) + [f"stop_if({proto.should_stop_blob})"] * bool(proto.should_stop_blob)
    if proto.should_stop_blob:
        body = _block("run_once()" if proto.only_once else "loop()", body)
    elif proto.HasField("num_iter") and proto.num_iter != 1:
        body = _block(f"loop({proto.num_iter})", body)
    yield from _block(f"run_every({proto.run_every_ms})", body) if proto.run_every_ms else body


def _net(net: NetDef, c2_syntax: bool) -> Iterator[str]:
    name = net.name or "net"
    yield f"{name} = core.Net({name!r})" if c2_syntax else f"# net: {name}"
    for op in net.op:
        yield from _operator(op, name if c2_syntax else None)


def _operator(op: OperatorDef, net_name: str | None) -> Iterator[str]:
    """Its call, as a method of the named net or else as a function, and then the nets nested in it."""
    nested = [argument for argument in op.arg if argument.HasField("n")]
    keywords = [f"{each.name}={_readable(argument_value(each))!r}" for each in op.arg if not each.HasField("n")]
    if net_name:
        yield f"{net_name}.{op.type}({', '.join([repr(list(op.input)), repr(list(op.output)), *keywords])})"
    else:
        results = f"{', '.join(op.output)} = " if op.output else ""
        yield f"{results}{op.type}({', '.join([*op.input, *keywords])})"
    for argument in nested:
        yield from _block(f"arg({argument.name})", _net(argument.n, bool(net_name)))


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"with {head}:", *(f"    {line}" for line in lines)]
