"""Symbolic sizes as both directions use them. A converted model serves all sizes, so no guard may be left on one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from netbrew.net.onnx._errors import Refusal
from netbrew.ops._schema import ShapeEnv, SymInt, is_same

Dim: TypeAlias = int | SymInt
LOWEST = -(2**63)  # the bound of a symbol that stands for an integer tensor's element, and may be negative
MAX_ITEMS = 64  # of a tensor that may describe a shape


def are_same(a: Sequence[Dim | None] | None, b: Sequence[Dim | None] | None) -> bool:
    """Whether two shapes are known to be equal whatever the symbols are. `==` would go by the hints."""
    if a is None or b is None or len(a) != len(b):
        return False
    return all(m is not None and is_same(m, n) for m, n in zip(a, b, strict=True))


def dim_params(dims: Iterable[Dim | None] | None, symbols: dict[str, SymInt]) -> list[int | str | None] | None:
    """A shape for ONNX's inference. `symbols` collects what its names stand for."""
    shape: list[int | str | None] = []
    for dim in dims or ():
        if isinstance(dim, SymInt):
            symbols[name := f"size{dim.number}"] = dim
        shape.append(name if isinstance(dim, SymInt) else dim)
    return None if dims is None else shape


def refuse_guards(env: ShapeEnv) -> None:
    """Refuse a rule that has decided something by a hint, since its result would be wrong for other sizes."""
    if env.guards:
        conditions = " and ".join(map(str, env.guards))
        env.guards.clear()  # so that later rules aren't blamed
        raise Refusal(f"its conversion holds only where {conditions}; fix the sizes of the inputs")
