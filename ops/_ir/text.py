"""The lowered IR as text, for people to read."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netbrew.ops._ir.nodes import Alloc, Epilogue, KernelCall, Node
from netbrew.ops._ir.tensor import Buffer, Tensor
from netbrew.ops._ir.types import TensorType
from netbrew.ops._schema import SymFloat, SymInt, is_zero, text_of

_MOST_ELEMENTS = 8  # of an array that is written out


def lines_of(nodes: Sequence[Node], names: Mapping[Buffer, str]) -> Iterator[str]:
    """A line for each node, with a block's body indented. A field that has its default is left out."""
    return _Printer(names).block(nodes)


class _Printer:
    def __init__(self, names: Mapping[Buffer, str]) -> None:
        self._names = dict(names)
        self._given = len(names)

    def block(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, Alloc):
                yield f"{self._text(node.tensor)} = Alloc({TensorType.of(node.tensor.shape, node.tensor.dtype)})"
            elif isinstance(node, KernelCall):
                given = zip(node.kernel.parameters, node.arguments, strict=True)
                yield "KernelCall " + self._record(node.kernel.name, dict(given), dict.fromkeys(node.kernel.parameters))
            else:
                yield self._fields(node) + ":" * hasattr(node, "body")
                yield from (f"  {line}" for line in self.block(getattr(node, "body", ())))

    def _fields(self, item: Node | Epilogue) -> str:
        fields = [field for field in dataclasses.fields(item) if field.name not in ("body", "invariant", "cost")]
        values = {field.name: getattr(item, field.name) for field in fields}
        defaults = {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}
        return self._record(type(item).__name__, values, defaults)

    def _record(self, title: str, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
        texts = {name: self._text(value) for name, value in values.items()}
        shown = (name for name in texts if name not in defaults or texts[name] != self._text(defaults[name]))
        return f"{title}({', '.join(f'{name}={texts[name]}' for name in shown)})"

    def _text(self, item: Any) -> str:
        if isinstance(item, Tensor):
            name = self._names.setdefault(item.buffer, f"%{len(self._names) - self._given}")
            return name if is_zero(item.offset) else f"{name} + ({text_of(item.offset)} bytes)"
        if isinstance(item, SymInt | SymFloat):
            return text_of(item if isinstance(item, SymInt) else item.bits)
        if isinstance(item, Epilogue):
            return self._fields(item)
        if isinstance(item, np.ndarray):
            return self._text(item.tolist()) if item.size <= _MOST_ELEMENTS else f"array{list(item.shape)}"
        if hasattr(item, "_fields"):
            return self._record(type(item).__name__, item._asdict(), item._field_defaults)
        if isinstance(item, list | tuple):
            return f"[{', '.join(map(self._text, item))}]"
        return str(getattr(item, "name", item))
