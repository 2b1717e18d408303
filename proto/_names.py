"""Protobuf reads a name that isn't UTF-8 as bytes, and can't write it. A net with such a name can only be looked at."""

from collections.abc import Iterable

from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import MAX_NESTING, too_deep


def require_utf8(net: NetDef, role: str = "net", depth: int = 0) -> None:
    """Refuse a net with a name that isn't UTF-8, or that nests too deep.

    The nets in its operators' arguments are checked too. `role` is what messages call it.
    """
    if depth > MAX_NESTING:
        raise too_deep(f"the {role}")
    _require_text([net.name, *net.external_input[:], *net.external_output[:]], role, None)
    for op in net.op:
        names = [op.type, *op.input[:], *op.output[:], *op.control_input[:]]
        for argument in op.arg[:]:
            names.append(argument.name)
            for nested in [argument.n] if argument.HasField("n") else argument.nets[:]:
                require_utf8(nested, role, depth + 1)
        _require_text(names, role, op.type)


def _require_text(names: Iterable[str | bytes], role: str, type: str | bytes | None) -> None:
    for name in names:
        if isinstance(name, bytes):
            place = f" at a {type}" if isinstance(type, str) else ""
            raise FormatError(f'in the {role}, the name "{repr(name)[2:-1]}"{place} is not UTF-8')
